//! Promise 2: a pod is Ready only on containers that have started and that are to stay.

use super::{Checker, exemptions::Exemption, objects::*};
use crate::{
    kubelet::{get_condition, get_started_image},
    server::Event,
    startup_probe::is_listening,
};
use std::time::Duration;
use tapp_api::names::GATE;
use tapp_state::{Time, model::template::items};

/// How long the controller is documented to wait for Ready to follow an open gate.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct PodTimers {
    /// Since when its gate has been closed and it has not been Ready.
    pub drained_since: Option<Time>,
    /// When that first held since its gate closed.
    pub first_drained_at: Option<Time>,
    /// Whether an image was patched since its gate closed.
    pub is_patched: bool,
    /// Since when its gate has been open and it has not been Ready.
    opened_since: Option<Time>,
    /// Whether its gate was ever closed with the last opening unanswered for `KUBELET_TIMEOUT`.
    pub has_slow_kubelet: bool,
}

impl Checker {
    pub(super) fn check_readiness(&mut self, event: &Event, now: Time) {
        let (pod, name) = (&*event.object, get_name(&event.object));
        if event.deleted {
            self.pod_timers.remove(name);
            return;
        }
        let timers = self.pod_timers.entry(name.to_owned()).or_default();
        timers.is_patched &= is_gate_closed(pod);
        if is_gate_closed(pod) && !is_ready(pod) {
            timers.drained_since.get_or_insert(now);
        } else {
            timers.drained_since = None;
        }
        timers.first_drained_at = timers.first_drained_at.or(timers.drained_since).filter(|_| is_gate_closed(pod));
        if get_condition(pod, GATE)["status"] == "True" && !is_ready(pod) {
            timers.opened_since.get_or_insert(now);
        } else if let Some(opened_since) = timers.opened_since.take() {
            timers.has_slow_kubelet |= is_gate_closed(pod) && now.since(opened_since) >= KUBELET_TIMEOUT;
        }
        if !is_ready(pod) {
            return;
        }

        let is_outdated_report =
            is_spec_unobserved(pod) && timers.first_drained_at.is_some_and(|since| now.since(since) >= KUBELET_TIMEOUT);
        let exemptions = [(Exemption::SlowKubelet, timers.has_slow_kubelet || is_outdated_report)];
        let mut containers = items(&pod["spec"]["containers"]).iter().zip(items(&pod["status"]["containerStatuses"]));
        let runs_its_images = containers.all(|(container, status)| get_started_image(status) == container["image"]);
        self.require_unless(runs_its_images, &exemptions, || {
            format!("promise 2: {name} is Ready on a container that is about to be replaced")
        });
        self.require_unless(is_listening(pod, now), &exemptions, || {
            format!("promise 2: {name} is Ready before its container has started")
        });
    }
}
