//! When a Ready instance counts as available.

use crate::cache::Snapshot;
use std::time::Duration;
use tapp_state::{
    Time,
    model::{own_keys::is_managed_label, pod::Pod},
    timeouts::MIN_READY_AFTER_CRASH,
    tracked_pod::TrackedPod,
};

/// Added to the time that a container ran before its crash, since neither that time nor its next crash is exact.
const CRASH_INTERVAL_MARGIN: Duration = Duration::from_secs(5);

/// Whether an instance runs the stable revision, past its bake.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Trust {
    Proven,
    Unproven,
}

#[derive(Clone, Copy, Default)]
pub(super) struct AvailabilityTimes {
    pub available_at: Time,
    /// No earlier than `available_at`. A pod's timestamps are on another clock, so this counts from our first sight.
    pub serving_at: Time,
}

/// For `pods` that are all Ready, if they stay so.
pub(super) fn compute_availability_times(snapshot: &Snapshot, pods: &[TrackedPod], trust: Trust) -> AvailabilityTimes {
    let (spec, mut times) = (snapshot.spec, AvailabilityTimes::default());
    let is_unproven = trust == Trust::Unproven;
    let is_failed = is_unproven && snapshot.history.is_failure_recorded;
    for tracked in pods {
        let (pod, mut min_ready) = (&tracked.pod, spec.min_ready);
        // A kubelet that restarts shows its pods Ready for a moment, which must not end a failure.
        if pod.count_crashes() > 0 || is_failed {
            min_ready = min_ready.max(MIN_READY_AFTER_CRASH);
        }
        // A controller that has restarted cannot tell on which template a pod crashed, but it knows of the failure.
        let crash_count = if is_failed { pod.count_crashes() } else { tracked.count_crashes_on_template() };
        // A group that crashes is recreated, and its new pods show nothing of that.
        let replaced = snapshot.tapp.replacements.get(&tracked.index.ordinal);
        let replaced = replaced.filter(|replaced| replaced.count_recent(snapshot.now) > 0);
        let last_run_seconds = (crash_count > 0)
            .then_some(pod.last_run_seconds)
            .max(replaced.and_then(|replaced| replaced.last_run_seconds));
        if is_unproven && let Some(seconds) = last_run_seconds {
            let last_run = Duration::from_secs(seconds.into()) + CRASH_INTERVAL_MARGIN;
            min_ready = min_ready.max(MIN_READY_AFTER_CRASH).max(last_run.min(spec.progress_deadline / 2));
        }
        times.available_at = times.available_at.max(tracked.ready_since + min_ready);
        times.serving_at = times.serving_at.max(times.available_at).max(tracked.tracked_since + spec.min_ready);
    }
    times
}

/// Whether `spec.selector` matches the pod's template and not the pod, whose labels someone has therefore edited.
pub(super) fn is_outside_selector(snapshot: &Snapshot, pod: &Pod) -> bool {
    let Some(selector) = &snapshot.spec.selector else { return false };
    let mut labels = pod.labels.to_map();
    if selector.matches(&labels) {
        return false;
    }
    let Some(mut expected) = snapshot.dependents.get_pod_template(pod).map(|template| template.labels()) else {
        return false;
    };
    let matches_template = selector.matches(&expected);
    labels.extend(expected.extract_if(.., |key, _| is_managed_label(key)));
    matches_template && !selector.matches(&labels)
}
