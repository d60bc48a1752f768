//! From Kubernetes 1.35, a container that replaces a running one inherits its `started: true` until the startup probe's
//! next period (kubernetes/kubernetes#141155). Ready can then be True before the new container has started.

use crate::{
    model::{
        pod::{Container, Pod},
        time::Time,
    },
    timeouts::PROBE_MARGIN,
};
use std::time::Duration;

/// The containers whose `started: true` may be inherited: the name, and the time by which the kubelet has reset it.
#[derive(Clone, Debug, Default)]
pub struct UnverifiedStarts(Vec<(String, Time)>);

impl UnverifiedStarts {
    /// For a pod that we see for the first time. Behind a closed gate, any container may just have been replaced.
    pub fn from_pod(pod: &Pod, now: Time) -> Self {
        let mut starts = Self::default();
        if pod.gate.is_closed() || pod.managed.baseline.is_some() {
            pod.list_long_running_containers().for_each(|container| starts.insert_if_started(pod, container, now));
        }
        starts
    }

    /// Takes a newer version of the pod. Once a container has shown `started: false`, only its probe can set it.
    pub fn update(&mut self, old: &Pod, new: &Pod, now: Time) {
        self.0.retain(|(name, deadline)| *deadline > now && new.container(name).is_some_and(Container::has_started));
        for (before, container) in old.containers.iter().zip(&new.containers) {
            if !before.id().is_empty() && before.id() != container.id() {
                self.insert_if_started(new, container, now);
            }
        }
    }

    /// From when every `started` in the pod's status is its container's own.
    pub fn get_deadline(&self) -> Option<Time> {
        self.0.iter().map(|(_, deadline)| *deadline).max()
    }

    fn insert_if_started(&mut self, pod: &Pod, container: &Container, now: Time) {
        // A kubelet that reports no generation is older than this behaviour.
        if let Some(period) = container.startup_period_seconds
            && container.has_started()
            && pod.observed.is_some()
        {
            self.0.push((container.name.clone(), now + Duration::from_secs(period.into()) + PROBE_MARGIN));
        }
    }
}
