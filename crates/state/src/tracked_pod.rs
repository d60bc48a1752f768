//! A pod, with the times of its transitions on our own clock and the writes that it does not show yet.

mod phase;
mod unverified_starts;

pub use phase::Phase;
pub use unverified_starts::UnverifiedStarts;

use crate::{
    model::{
        pod::{Pod, ReadinessGate},
        pod_index::PodIndex,
        resources::ResourceUpdates,
        template::{Hash, Template},
        time::Time,
    },
    timeouts::KUBELET_TIMEOUT,
};
use serde_json::Value;
use std::sync::Arc;

/// What a write does to a pod's service, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DisruptionLevel {
    /// Nothing.
    None,
    /// It changes the resources of containers that keep running.
    Resize,
    /// It takes the pod out of service, reversibly.
    Drain,
    /// It stops a container.
    Stop,
    /// It deletes the pod.
    Delete,
}

/// What a pod of no known template runs.
#[derive(Clone, Debug)]
pub enum Inspection {
    /// The whole pod, as read from the server.
    Fetched(Arc<Value>),
    /// The result of comparing it with a dry run.
    Compared {
        /// The template of the dry run.
        against: Hash,
        /// That template, with the pod's own values wherever it differs.
        follows: Arc<Template>,
    },
}

/// A pod and what we remember about it. `docs/architecture.md` gives the value of each fact once it is lost.
#[derive(Clone, Debug)]
pub struct TrackedPod {
    /// Its ordinal and member index.
    pub index: PodIndex,
    /// The newest version that we have.
    pub pod: Arc<Pod>,
    /// Since when it has been Ready with no crash. For a pod that was Ready when first seen, on the kubelet's clock.
    pub ready_since: Time,
    /// When we first saw it.
    pub tracked_since: Time,
    /// When the readiness gate last changed.
    pub gate_since: Time,
    /// Since when the readiness gate and Ready have both been False.
    pub drained_since: Option<Time>,
    /// When an image or a container id last changed, or the kubelet observed a new spec.
    pub containers_since: Time,
    /// When an image in its spec last changed, or the kubelet observed that.
    pub images_since: Time,
    /// Since when the kubelet has owed a status update.
    kubelet_lag_since: Option<Time>,
    /// Whether it was Ready when its gate last closed. True if that is unknown.
    pub was_ready_before_drain: bool,
    /// Whether it has been Ready since it last got new containers of another template. True if that is unknown.
    pub has_served: bool,
    /// Of its crashes, those that precede its present template.
    inherited_crash_count: u32,
    /// The containers whose `started` flag may be inherited.
    pub unverified_starts: UnverifiedStarts,
    /// For the plugin and the metrics.
    pub phase: Phase,
    /// When `phase` last changed.
    pub phase_since: Time,
    /// Since when an update in place has kept it from serving.
    pub out_of_service_since: Option<Time>,
    /// A write that has been sent, and has no response yet.
    pub in_flight_write: Option<DisruptionLevel>,
    /// A write whose result is unknown. It counts as applied until the pod's sequence number changes.
    pub unconfirmed_write: Option<DisruptionLevel>,
    /// When to read the pod by name, because the watch may not report it.
    pub refresh_at: Option<Time>,
    /// The resize that passed its dry run, and that the server has not refused since.
    pub resize_checked: Option<ResourceUpdates>,
    /// The resize that the server accepted, whatever admission made of its values.
    pub resize_accepted: Option<ResourceUpdates>,
    /// Whether the server refused to delete it, and no dry run of that has passed since.
    pub is_deletion_refused: bool,
    /// Set while its template is unknown.
    pub inspection: Option<Inspection>,
}

impl TrackedPod {
    /// Starts to track a pod that we see for the first time.
    pub fn new(index: PodIndex, pod: Pod, now: Time) -> TrackedPod {
        TrackedPod {
            index,
            ready_since: pod.ready_since.unwrap_or(now).min(now),
            tracked_since: now,
            gate_since: now,
            drained_since: is_drained(&pod).then_some(now),
            containers_since: now,
            images_since: now,
            kubelet_lag_since: is_kubelet_behind(&pod).then_some(now),
            was_ready_before_drain: true,
            has_served: true,
            inherited_crash_count: if pod.ready { pod.count_crashes() } else { 0 },
            unverified_starts: UnverifiedStarts::from_pod(&pod, now),
            phase: Phase::from_pod(&pod, Phase::Serving),
            phase_since: now,
            out_of_service_since: None,
            in_flight_write: None,
            unconfirmed_write: None,
            refresh_at: None,
            resize_checked: None,
            resize_accepted: None,
            is_deletion_refused: false,
            inspection: None,
            pod: Arc::new(pod),
        }
    }

    /// Takes a newer version of the same pod.
    pub fn update(&mut self, pod: Pod, now: Time) {
        let old = std::mem::replace(&mut self.pod, Arc::new(pod));
        self.record_transitions(&old, now);
        self.record_phase(&old, now);

        let pod = &self.pod;
        let is_fenced = pod.managed.sequence != old.managed.sequence;
        if pod.terminating || (is_fenced && self.unconfirmed_write != Some(DisruptionLevel::Delete)) {
            self.unconfirmed_write = None;
        }
        if pod.managed.resize.is_none() {
            (self.resize_checked, self.resize_accepted) = (None, None);
        }
        if pod.managed.template != old.managed.template {
            self.inspection = None;
            self.has_served &= pod.managed.baseline.is_none();
            self.inherited_crash_count = if pod.managed.baseline.is_some() { 0 } else { pod.count_crashes() };
        }
        self.inherited_crash_count = self.inherited_crash_count.min(pod.count_crashes());
        self.has_served |= pod.ready && pod.managed.baseline.is_none();
    }

    fn record_transitions(&mut self, old: &Pod, now: Time) {
        let pod = &self.pod;
        // The watch may skip the versions in which it was not Ready.
        let was_interrupted = pod.ready_since != old.ready_since || pod.count_crashes() > old.count_crashes();
        if pod.ready && (!old.ready || was_interrupted) {
            self.ready_since = now;
        }
        if pod.gate != old.gate {
            self.gate_since = now;
            self.was_ready_before_drain = old.ready || old.are_containers_ready();
        }
        self.drained_since = is_drained(pod).then(|| self.drained_since.unwrap_or(now));
        self.kubelet_lag_since = is_kubelet_behind(pod).then(|| self.kubelet_lag_since.unwrap_or(now));
        let is_newly_observed = old.observed == Some(false) && pod.observed == Some(true);
        let list_pairs = || old.containers.iter().zip(&pod.containers);
        let has_new_image = list_pairs().any(|(a, b)| a.image != b.image);
        if is_newly_observed || has_new_image || list_pairs().any(|(a, b)| a.id() != b.id()) {
            self.containers_since = now;
        }
        if has_new_image || (is_newly_observed && pod.managed.baseline.is_some()) {
            self.images_since = now;
        }
        self.unverified_starts.update(old, pod, now);
    }

    fn record_phase(&mut self, old: &Pod, now: Time) {
        let phase = Phase::from_pod(&self.pod, self.phase);
        if phase != self.phase {
            (self.phase, self.phase_since) = (phase, now);
        }
        self.out_of_service_since = match phase {
            Phase::Draining | Phase::Restarting => self.out_of_service_since.or(old.ready.then_some(now)),
            Phase::Starting => self.out_of_service_since,
            _ => None,
        };
    }

    /// The restarts after a crash since it got its present template.
    pub fn count_crashes_on_template(&self) -> u32 {
        if self.pod.managed.baseline.is_some() { 0 } else { self.pod.count_crashes() - self.inherited_crash_count }
    }

    /// Whether it is Ready, or would be but for a drain of ours that can still be reversed.
    pub fn is_healthy(&self) -> bool {
        let pod = &self.pod;
        if pod.managed.baseline.is_some() || self.get_pending_disruption() >= DisruptionLevel::Stop || pod.is_terminal()
        {
            return false;
        }
        let can_be_ready = pod.ready || (pod.are_containers_ready() && pod.other_gates_open);
        can_be_ready && (!pod.gate.is_closed() || self.was_ready_before_drain)
    }

    /// The level of the writes that may have been applied, and that the pod does not show.
    pub fn get_pending_disruption(&self) -> DisruptionLevel {
        self.in_flight_write.max(self.unconfirmed_write).unwrap_or(DisruptionLevel::None)
    }

    /// Whether it is terminating, or may be.
    pub fn is_being_deleted(&self) -> bool {
        self.pod.terminating || self.get_pending_disruption() == DisruptionLevel::Delete
    }

    /// How far an update in place has disrupted it, pending writes included.
    pub fn get_disruption(&self) -> DisruptionLevel {
        let applied = if self.pod.managed.baseline.is_some() {
            DisruptionLevel::Stop
        } else if self.pod.gate.is_closed() {
            DisruptionLevel::Drain
        } else if self.pod.managed.resize.is_some() {
            DisruptionLevel::Resize
        } else {
            DisruptionLevel::None
        };
        applied.max(self.get_pending_disruption().min(DisruptionLevel::Stop))
    }

    /// Whether an update has begun on it, and has not ended.
    pub fn is_updating(&self) -> bool {
        self.get_disruption() > DisruptionLevel::None
    }

    /// From when its kubelet counts as unresponsive. None if it owes no status update.
    pub fn get_kubelet_deadline(&self) -> Option<Time> {
        self.kubelet_lag_since.map(|since| since + KUBELET_TIMEOUT)
    }

    /// Whether the server has accepted a resize to `resources`.
    pub fn is_resize_sent(&self, resources: &ResourceUpdates) -> bool {
        self.resize_accepted.as_ref() == Some(resources)
            || resources.iter().all(|(name, values)| {
                let in_spec = self.pod.container(name).and_then(|container| container.resources.as_ref());
                in_spec.is_some_and(|in_spec| in_spec.has(values))
            })
    }
}

fn is_drained(pod: &Pod) -> bool {
    pod.gate.is_closed() && (!pod.ready || !pod.drainable)
}

/// Whether the pod's status lags its spec, or Ready contradicts the gates and the containers, as on a lost node.
fn is_kubelet_behind(pod: &Pod) -> bool {
    let should_be_ready = pod.gate == ReadinessGate::Open && pod.other_gates_open && pod.are_containers_ready();
    let should_be_unready = pod.gate.is_closed() && pod.has_gate;
    pod.observed == Some(false) || if pod.ready { should_be_unready } else { should_be_ready }
}
