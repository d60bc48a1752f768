//! What proves that the kubelet has carried out an update.

use crate::{
    model::{
        managed_metadata::BaselineContainer,
        pod::{Container, Pod, ReadinessGate},
        resources::{ResourceField, ResourceUpdates},
        time::Time,
    },
    timeouts::UNCHANGED_CONTAINERS_MARGIN,
};

/// Whether the kubelet has acted on a pod's latest spec.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UpdateCompletion {
    /// The next Ready is that of the final containers.
    Complete,
    /// A container is still to be replaced.
    Incomplete,
    /// Complete at this time, if the containers stay the same until then.
    CompleteAt(Time),
}

/// Compares the baseline with each container's image, `imageID` and `containerID`, which last changed at `changed_at`.
pub fn check_update_completed(pod: &Pod, changed_at: Time) -> UpdateCompletion {
    if !pod.list_patched_containers().all(is_replaced) {
        return UpdateCompletion::Incomplete;
    }
    let unchanged_containers =
        UpdateCompletion::CompleteAt(changed_at + pod.grace_period + UNCHANGED_CONTAINERS_MARGIN);
    let may_inherit_started = |(container, _): (&Container, &BaselineContainer)| {
        container.startup_period_seconds.is_some() && container.names_spec_image() != Some(true)
    };
    match (pod.observed, &pod.managed.baseline) {
        (Some(false), _) => UpdateCompletion::Incomplete,
        // After a second patch another restart may follow, and that container would inherit `started` behind an open gate.
        (Some(true), Some(baseline))
            if baseline.patches > 1 && pod.list_patched_containers().any(may_inherit_started) =>
        {
            unchanged_containers
        }
        (Some(true), _) => UpdateCompletion::Complete,
        // Before Kubernetes 1.34, the kubelet does not report which generation it has observed.
        (None, Some(baseline)) if baseline.patches == 1 && pod.list_patched_containers().all(has_new_image) => {
            UpdateCompletion::Complete
        }
        (None, None) if pod.gate != ReadinessGate::ClosedExternally => UpdateCompletion::Complete,
        (None, _) => unchanged_containers,
    }
}

fn is_replaced((container, baseline): (&Container, &BaselineContainer)) -> bool {
    let has_new_id = !container.id().is_empty() && container.id() != baseline.container_id;
    has_new_id && (container.is_running() || baseline.superseded.as_deref() != Some(container.id()))
}

fn has_new_image((container, baseline): (&Container, &BaselineContainer)) -> bool {
    container.get_image_id() != baseline.image_id || container.names_spec_image() == Some(true)
}

/// Whether the containers named in `resources` run with the values in the pod's spec.
pub fn is_resize_applied(pod: &Pod, resources: &ResourceUpdates) -> bool {
    if pod.observed == Some(false) || pod.resize_obstacle.is_some() {
        return false;
    }
    // A kubelet that enforces no CPU limit never reports the new one.
    let ignores_cpu_limit = pod.observed == Some(true) && !pod.resize_in_progress;
    resources.iter().filter_map(|(name, values)| Some((pod.container(name)?, values))).all(|(container, values)| {
        let desired = container.resources.as_ref();
        let actual = container.status.as_ref().and_then(|status| status.resources.as_ref());
        values.keys().all(|field| {
            (*field == ResourceField::CpuLimit && ignores_cpu_limit)
                || desired.and_then(|set| set.get(*field)) == actual.and_then(|set| set.get(*field))
        })
    })
}

/// What a restart has changed. It is a metric label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum RestartOutcome {
    /// A container runs another digest.
    NewDigest,
    /// The containers restarted on the digests that they had.
    SameDigest,
    /// The images were patched back.
    Withdrawn,
}

/// The outcome of the restart that is ending.
pub fn compute_restart_outcome(pod: &Pod) -> RestartOutcome {
    match pod.list_patched_containers().map(|(container, baseline)| container.get_image_id() != baseline.image_id).max()
    {
        Some(true) => RestartOutcome::NewDigest,
        Some(false) => RestartOutcome::SameDigest,
        None => RestartOutcome::Withdrawn,
    }
}
