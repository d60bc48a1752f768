//! The next step that brings one pod to its desired state. `docs/updates.md` has the phases of a restart as a table.
//!
//! A step is only a proposal: the planner decides whether the write may be sent now.

use crate::{
    completion::{UpdateCompletion, check_update_completed, is_resize_applied},
    diff::PodUpdate,
    model::{
        image::Image,
        pod::{Container, Pod, ReadinessGate},
        resources::ResourceUpdates,
        time::Time,
    },
    patch::{DeletionReason, PodWrite},
    timeouts::{DRAIN_TIMEOUT, READINESS_TIMEOUT, UNCHANGED_CONTAINERS_MARGIN},
    tracked_pod::{DisruptionLevel, TrackedPod},
};
use std::{collections::BTreeMap, sync::Arc, time::Duration};

/// What a pod should become. Each `Duration` is how long it must be unready before a container is stopped.
#[derive(Clone, Copy, Debug)]
pub enum DesiredPodState<'a> {
    /// In service, with the containers that its spec has.
    Ready,
    /// Resized and patched. `Ready` then brings it back into service.
    Updated(&'a Arc<PodUpdate>, Duration),
    /// Terminating or gone.
    Deleted(&'a DeletionReason, Duration),
}

/// What a pod needs next.
#[derive(Clone, Debug)]
pub enum Step {
    /// A request.
    Write(PodWrite),
    /// An event, or the passing of time.
    Wait {
        /// What it waits for.
        reason: WaitReason,
        /// When the wait ends even with no event.
        requeue_at: Option<Time>,
    },
    /// It is in the desired state.
    Done,
}

/// What a pod waits for. Status shows it after the pod's name.
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum WaitReason {
    /// A write is in flight.
    #[strum(to_string = "waiting for the API server")]
    Response,
    /// The gate is closed, and Ready is still True.
    #[strum(to_string = "waiting for the kubelet to mark it unready")]
    StillReady,
    /// `drainSeconds` has not passed.
    #[strum(to_string = "draining")]
    Drain,
    /// A patched container has not been replaced.
    #[strum(to_string = "waiting for the new container to start")]
    Restart,
    /// See `UpdateCompletion::CompleteAt`.
    #[strum(
        to_string = "waiting for its containers to stay the same, as its status does not show that the last image change is applied"
    )]
    UnchangedContainers,
    /// See `UnverifiedStarts`.
    #[strum(to_string = "waiting for the kubelet to run the new container's startup probe")]
    StartupProbe,
    /// A resize has been sent.
    #[strum(to_string = "waiting for the kubelet to resize it")]
    Resize,
    /// The kubelet cannot apply a resize, for this reason.
    #[strum(to_string = "waiting for the kubelet to resize it")]
    ResizeRefused(String),
    /// The gate is open, and Ready is False.
    #[strum(to_string = "waiting to become Ready")]
    Ready,
}

/// The first row that matches applies.
pub fn compute_next_step(tracked: &TrackedPod, desired: &DesiredPodState, now: Time) -> Step {
    use DesiredPodState::{Deleted, Ready, Updated};
    let pod = &*tracked.pod;
    match *desired {
        _ if let Some(step) = resolve_pending_write(tracked) => step,
        _ if pod.terminating => Step::Done,

        Ready if pod.is_terminal() => Step::Done,
        Ready if pod.gate == ReadinessGate::Unset && pod.has_gate && pod.managed.baseline.is_none() => {
            // The patch needs a list of conditions to add to.
            if pod.has_conditions { Step::Write(PodWrite::OpenGate) } else { Step::Done }
        }
        Ready if !pod.gate.is_closed() && pod.managed.baseline.is_none() => Step::Done,
        Ready if let Some(step) = wait_for_restart(tracked, now) => step,
        Ready if let Some(step) = wait_for_startup_probe(tracked, now) => step,
        Ready if let Some(step) = wait_for_unready(tracked, now) => step,
        Ready => Step::Write(PodWrite::OpenGate),

        // A resize comes before any image patch, so that one which does not fit leaves the pod serving.
        Updated(update, _) if needs_resize_annotation(tracked, update) => {
            Step::Write(PodWrite::AnnotateResize(update.resources.clone()))
        }
        Updated(update, _) if needs_resize(tracked, update) && tracked.is_resize_sent(&update.resources) => {
            wait_for_resize(pod, update)
        }
        Updated(update, _) if let Some(step) = wait_for_digest(tracked, update, now) => step,
        Updated(update, drain)
            if needs_drain(tracked, update)
                && let Some(step) = drain_pod(tracked, drain, now) =>
        {
            step
        }
        Updated(update, _) if needs_resize(tracked, update) => {
            Step::Write(PodWrite::Resize { resources: update.resources.clone(), to: update.to.hash })
        }
        Updated(update, _) if !update.is_pending(pod) => Step::Done,
        Updated(update, _)
            if has_unverified_digest(pod, update)
                && let Some(step) = wait_for_restart(tracked, now) =>
        {
            step
        }
        Updated(update, _) => Step::Write(PodWrite::Patch(update.clone())),

        Deleted(_, drain) if let Some(step) = drain_before_deletion(tracked, drain, now) => step,
        Deleted(reason, _) => Step::Write(PodWrite::Delete(reason.clone())),
    }
}

fn wait_for_event(reason: WaitReason) -> Step {
    Step::Wait { reason, requeue_at: None }
}

/// None once `time` has come.
fn wait_until(time: Time, reason: WaitReason, now: Time) -> Option<Step> {
    (time > now).then_some(Step::Wait { reason, requeue_at: Some(time) })
}

/// The rows that come first in every desired state. None if the result of every write is known.
pub fn resolve_pending_write(tracked: &TrackedPod) -> Option<Step> {
    match (tracked.in_flight_write, tracked.unconfirmed_write) {
        (Some(_), _) => Some(wait_for_event(WaitReason::Response)),
        // DELETE cannot test the sequence annotation, so retry it until the API server confirms the result.
        (None, Some(DisruptionLevel::Delete)) => Some(Step::Write(PodWrite::Delete(DeletionReason::Unconfirmed))),
        (None, Some(_)) => Some(Step::Write(PodWrite::Fence)),
        (None, None) => None,
    }
}

fn wait_for_restart(tracked: &TrackedPod, now: Time) -> Option<Step> {
    match check_update_completed(&tracked.pod, tracked.containers_since) {
        UpdateCompletion::Complete => None,
        UpdateCompletion::Incomplete => Some(wait_for_event(WaitReason::Restart)),
        UpdateCompletion::CompleteAt(time) => wait_until(time, WaitReason::UnchangedContainers, now),
    }
}

fn wait_for_startup_probe(tracked: &TrackedPod, now: Time) -> Option<Step> {
    wait_until(tracked.unverified_starts.get_deadline()?, WaitReason::StartupProbe, now)
}

/// Ready must turn False before the gate reopens, or it could do so after the next pod has been drained.
fn wait_for_unready(tracked: &TrackedPod, now: Time) -> Option<Step> {
    if !tracked.pod.gate.is_closed() || tracked.drained_since.is_some() {
        return None;
    }
    wait_until(tracked.gate_since + READINESS_TIMEOUT, WaitReason::StillReady, now)
}

/// Whether `update` has a resize that the kubelet has not applied.
pub fn needs_resize(tracked: &TrackedPod, update: &PodUpdate) -> bool {
    let resources = &update.resources;
    !(resources.is_empty() || (tracked.is_resize_sent(resources) && is_resize_applied(&tracked.pod, resources)))
}

pub(crate) fn needs_resize_annotation(tracked: &TrackedPod, update: &PodUpdate) -> bool {
    needs_resize(tracked, update) && tracked.pod.managed.resize.as_ref() != Some(&update.resources)
}

/// Whether the next part of `update`, the resize or else the patch, stops a container.
pub fn needs_drain(tracked: &TrackedPod, update: &PodUpdate) -> bool {
    if needs_resize(tracked, update) {
        tracked.pod.is_restarted_by(&update.resources)
    } else {
        !update.images.is_empty()
    }
}

fn wait_for_resize(pod: &Pod, update: &PodUpdate) -> Step {
    match pod.resize_obstacle.clone() {
        None => wait_for_event(WaitReason::Resize),
        Some(cause)
            if cause.starts_with("Deferred")
                && pod.is_restarted_by(&update.resources)
                && let Some(resources) = get_running_resources(pod, &update.resources) =>
        {
            Step::Write(PodWrite::WithdrawResize { resources, cause })
        }
        Some(cause) => wait_for_event(WaitReason::ResizeRefused(cause)),
    }
}

/// The running values of the fields in `resources`.
fn get_running_resources(pod: &Pod, resources: &ResourceUpdates) -> Option<ResourceUpdates> {
    let get_values = |(name, values): (&String, &BTreeMap<_, _>)| {
        let running = pod.container(name)?.status.as_ref()?.resources.as_ref()?;
        Some((name.clone(), values.keys().map(|field| Some((*field, running.get(*field)?))).collect::<Option<_>>()?))
    };
    resources.iter().map(get_values).collect()
}

/// The containers that `update` only restarts, by another spelling of the image that they run.
fn list_respelled_containers<'a>(pod: &'a Pod, update: &'a PodUpdate) -> impl Iterator<Item = &'a Container> {
    update.images.keys().filter(|name| !update.diff.images.contains_key(*name)).filter_map(|name| pod.container(name))
}

/// Whether `update` restarts a container on its running digest, which an earlier patch may be about to replace.
fn has_unverified_digest(pod: &Pod, update: &PodUpdate) -> bool {
    pod.managed.baseline.is_some()
        && pod.find_container_in_backoff().is_none()
        && list_respelled_containers(pod, update).any(Container::is_running)
}

/// A restart pins the running digest. If status names another image than the spec, that is an alias, or a container that
/// crashed just before the kubelet replaces it. Only time tells which.
pub(crate) fn wait_for_digest(tracked: &TrackedPod, update: &PodUpdate, now: Time) -> Option<Step> {
    let pod = &tracked.pod;
    let may_be_outdated = |container: &Container| {
        container.is_running()
            && Image::parse(&container.image).digest.is_none()
            && container.names_spec_image() == Some(false)
    };
    if !list_respelled_containers(pod, update).any(may_be_outdated) {
        return None;
    }
    let verified_at = tracked.images_since + pod.grace_period + UNCHANGED_CONTAINERS_MARGIN;
    wait_until(verified_at, WaitReason::UnchangedContainers, now)
}

/// None once the pod has been out of service for `drain`.
pub(crate) fn drain_pod(tracked: &TrackedPod, drain: Duration, now: Time) -> Option<Step> {
    let pod = &tracked.pod;
    // Until the kubelet has acted on the last opening, Ready may still turn True behind a gate that we close.
    let is_turning_ready = pod.gate == ReadinessGate::Open && !pod.ready && pod.are_containers_ready();
    match tracked.drained_since {
        Some(_) if pod.managed.baseline.is_some() => None,
        Some(since) => wait_until(since + drain, WaitReason::Drain, now),
        None if pod.gate.is_closed() => Some(wait_for_event(WaitReason::StillReady)),
        None if is_turning_ready
            && let Some(step) = wait_until(tracked.gate_since + READINESS_TIMEOUT, WaitReason::Ready, now) =>
        {
            Some(step)
        }
        None => Some(Step::Write(PodWrite::CloseGate)),
    }
}

/// Deletion stops containers at once, while load balancers still send to them, so a serving pod is drained first.
fn drain_before_deletion(tracked: &TrackedPod, drain: Duration, now: Time) -> Option<Step> {
    let pod = &tracked.pod;
    if drain.is_zero() || !pod.drainable || pod.is_terminal() || !(pod.ready || pod.gate.is_closed()) {
        return None;
    }
    if pod.gate.is_closed() && tracked.drained_since.is_none() {
        return wait_until(tracked.gate_since + drain + DRAIN_TIMEOUT, WaitReason::StillReady, now);
    }
    drain_pod(tracked, drain, now)
}
