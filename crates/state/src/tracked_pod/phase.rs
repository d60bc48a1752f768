//! The phases that the plugin and the metrics show.

use crate::model::pod::Pod;

/// Where a pod or an instance is. No decision depends on it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::IntoStaticStr,
    strum::EnumIter,
    serde::Serialize,
)]
pub enum Phase {
    /// Ready, and not being updated.
    Serving,
    /// Serving, while a pre-pull pod runs on its node.
    Pulling,
    /// Serving, while its resources change.
    Resizing,
    /// Its readiness gate is closed, and its containers are untouched.
    Draining,
    /// Its images are patched.
    Restarting,
    /// Updated, and not yet available.
    Starting,
    /// Not Ready, and not because of an update.
    Pending,
    /// Being deleted.
    Terminating,
    /// The instance has no pod.
    Missing,
    /// `spec.statuses` says that the instance has no pod.
    Killed,
    /// The instance has run to completion.
    Finished,
}

impl Phase {
    /// The phase of `pod`, whose last version was in `previous`.
    pub fn from_pod(pod: &Pod, previous: Phase) -> Phase {
        if pod.terminating {
            Phase::Terminating
        } else if pod.managed.baseline.is_some() {
            Phase::Restarting
        } else if pod.gate.is_closed() {
            Phase::Draining
        } else if pod.managed.resize.is_some() {
            Phase::Resizing
        } else if pod.ready {
            Phase::Serving
        } else if previous.is_update() {
            Phase::Starting
        } else {
            Phase::Pending
        }
    }

    /// Whether it is a step of an update in place.
    pub fn is_update(self) -> bool {
        matches!(self, Phase::Resizing | Phase::Draining | Phase::Restarting | Phase::Starting)
    }
}
