//! The barriers that keep the pods of a group in step. A pod on its own is a group of one.
//!
//! Each function returns one step for each of `pods`. A pod that waits at a barrier gets `Step::Done`.

use crate::{
    diff::PodUpdate,
    model::time::Time,
    patch::{DeletionReason, PodWrite},
    state_machine::{
        DesiredPodState, Step, compute_next_step, drain_pod, needs_drain, needs_resize, needs_resize_annotation,
        resolve_pending_write, wait_for_digest,
    },
    tracked_pod::TrackedPod,
};
use std::{sync::Arc, time::Duration};

/// No gate opens until all can.
pub fn compute_ready_steps(pods: &[TrackedPod], now: Time) -> Vec<Step> {
    let steps = pods.iter().map(|tracked| compute_next_step(tracked, &DesiredPodState::Ready, now));
    apply_barrier(steps.collect(), |write| matches!(write, PodWrite::OpenGate))
}

/// No pod is deleted until all are drained.
pub fn compute_deletion_steps(pods: &[TrackedPod], reason: &DeletionReason, drain: Duration, now: Time) -> Vec<Step> {
    let compute_step = |tracked: &TrackedPod| {
        if tracked.is_being_deleted() {
            return Step::Done;
        }
        compute_next_step(tracked, &DesiredPodState::Deleted(reason, drain), now)
    };
    apply_barrier(pods.iter().map(compute_step).collect(), |write| matches!(write, PodWrite::Delete(_)))
}

/// The parts of an update, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    AnnotateResize,
    Resize,
    Patch,
}

fn get_stage(tracked: &TrackedPod, update: &PodUpdate) -> Stage {
    if needs_resize_annotation(tracked, update) {
        Stage::AnnotateResize
    } else if needs_resize(tracked, update) {
        Stage::Resize
    } else {
        Stage::Patch
    }
}

/// No pod is patched until all are resized, and no container is stopped until all pods are drained.
pub fn compute_update_steps(pods: &[TrackedPod], updates: &[Arc<PodUpdate>], drain: Duration, now: Time) -> Vec<Step> {
    let members = || pods.iter().zip(updates);
    let stage = members().map(|(tracked, update)| get_stage(tracked, update)).min();
    let is_in_stage = |tracked, update| Some(get_stage(tracked, update)) == stage;
    let stops_container = members().any(|(tracked, update)| {
        let is_unsent = stage == Some(Stage::Patch) || !tracked.is_resize_sent(&update.resources);
        stage != Some(Stage::AnnotateResize)
            && is_in_stage(tracked, update)
            && is_unsent
            && needs_drain(tracked, update)
    });
    if stops_container {
        let waits: Vec<_> = members().map(|(tracked, update)| wait_for_digest(tracked, update, now)).collect();
        if waits.iter().any(Option::is_some) {
            return waits.into_iter().map(|step| step.unwrap_or(Step::Done)).collect();
        }
        let drain_member = |tracked| resolve_pending_write(tracked).or_else(|| drain_pod(tracked, drain, now));
        let steps: Vec<_> = pods.iter().map(drain_member).collect();
        if steps.iter().any(Option::is_some) {
            return steps.into_iter().map(|step| step.unwrap_or(Step::Done)).collect();
        }
    }
    let mut steps = Vec::with_capacity(pods.len());
    for (tracked, update) in members() {
        let desired = DesiredPodState::Updated(update, drain);
        steps.push(if is_in_stage(tracked, update) { compute_next_step(tracked, &desired, now) } else { Step::Done });
    }
    steps
}

/// Withholds the writes that match `is_final` while any pod has an earlier step left.
fn apply_barrier(mut steps: Vec<Step>, is_final: impl Fn(&PodWrite) -> bool) -> Vec<Step> {
    let is_at_barrier = |step: &Step| matches!(step, Step::Write(write) if is_final(write));
    if steps.iter().any(|step| !matches!(step, Step::Done) && !is_at_barrier(step)) {
        steps.iter_mut().filter(|step| is_at_barrier(step)).for_each(|step| *step = Step::Done);
    }
    steps
}
