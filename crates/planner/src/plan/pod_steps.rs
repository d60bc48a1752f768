//! Runs the pods' state machine for an instance, and turns its steps into output.

use super::{
    block_reason::BlockReason,
    context::PlanContext,
    output::{StageOutput, enqueue_action, enqueue_write},
};
use crate::{action::Action, cache::Snapshot, instance::Instance, spec::InstanceRevision};
use std::{collections::BTreeSet, sync::Arc};
use tapp_state::{
    diff::PodUpdate,
    group::{compute_deletion_steps, compute_ready_steps, compute_update_steps},
    model::{pod::Pod, pod_index::Ordinal},
    patch::{DeletionReason, PodWrite},
    state_machine::{Step, WaitReason, resolve_pending_write},
    timeouts::GROUP_SETTLE_TIME,
    tracked_pod::{DisruptionLevel, TrackedPod},
};

/// The steps that apply `updates`, one for each of the instance's pods.
pub fn compute_pod_steps(snapshot: &Snapshot, instance: &Instance, updates: &[Arc<PodUpdate>]) -> Vec<Step> {
    let (drain, now) = (snapshot.spec.drain, snapshot.now);
    match updates.iter().find_map(|update| update.recreate.clone()) {
        Some(cause) => compute_deletion_steps(instance.pods, &DeletionReason::Update(cause), drain, now),
        None => compute_update_steps(instance.pods, updates, drain, now),
    }
}

/// The most that `steps` do, or are in the middle of doing, to `pods`.
pub fn get_step_disruption(pods: &[TrackedPod], steps: &[Step]) -> DisruptionLevel {
    let get_level = |(tracked, step): (&TrackedPod, &Step)| match step {
        Step::Write(write) => write.get_disruption_level(&tracked.pod),
        Step::Wait { reason: WaitReason::Ready | WaitReason::StillReady | WaitReason::Drain, .. } => {
            DisruptionLevel::Drain
        }
        Step::Wait { .. } | Step::Done => DisruptionLevel::None,
    };
    pods.iter().zip(steps).map(get_level).max().unwrap_or(DisruptionLevel::None)
}

/// `target` is the revision that the steps move the instance to, if they are an update's.
pub fn enqueue_steps(
    snapshot: &Snapshot,
    pods: &[TrackedPod],
    steps: Vec<Step>,
    target: Option<InstanceRevision>,
) -> StageOutput {
    let mut output = StageOutput::default();
    for (tracked, step) in pods.iter().zip(steps) {
        output += match step {
            // `check_resizes` reports its failure, with advice.
            Step::Write(write @ PodWrite::Resize { .. }) => {
                enqueue_action(snapshot, build_write_action(tracked, write, target))
            }
            Step::Write(write) => enqueue_write(snapshot, build_write_action(tracked, write, target)),
            Step::Wait { reason: WaitReason::Response, .. } | Step::Done => continue,
            Step::Wait { reason, requeue_at } => {
                let error = describe_container_error(&tracked.pod).filter(|_| reason == WaitReason::Restart);
                StageOutput::from_wait(tracked.index, error.unwrap_or(BlockReason::Step(reason)))
                    + StageOutput::from_requeue(requeue_at)
            }
        };
    }
    output
}

fn build_write_action(tracked: &TrackedPod, write: PodWrite, target: Option<InstanceRevision>) -> Action {
    Action::Write { index: tracked.index, pod: tracked.pod.clone(), write, target }
}

/// A write that is no step of an update.
pub fn enqueue_pod_write(snapshot: &Snapshot, tracked: &TrackedPod, write: PodWrite) -> StageOutput {
    enqueue_write(snapshot, build_write_action(tracked, write, None))
}

pub fn describe_container_error(pod: &Pod) -> Option<BlockReason> {
    let (container, error) = pod.find_container_error()?;
    Some(BlockReason::PodError(format!("container {} {error}", container.name)))
}

/// Reads the pods that the watch may have missed, and fences unconfirmed writes. These displace all other writes.
pub fn resolve_pending_writes(context: &PlanContext) -> StageOutput {
    let mut output = StageOutput::default();
    for instance in context.instances.list_active() {
        for tracked in instance.pods.iter().chain(context.tapp.split_stray_pods(instance.ordinal).1) {
            if tracked.refresh_at.is_some_and(|time| time <= context.now) {
                output += enqueue_write(context, Action::FetchPod(tracked.index));
            } else if let Some(Step::Write(write)) = resolve_pending_write(tracked) {
                output += enqueue_pod_write(context, tracked, write);
            }
            output += StageOutput::from_requeue(tracked.refresh_at.and_then(|time| time.filter_future(context.now)));
        }
        if output.is_full() {
            break;
        }
    }
    output
}

/// Brings every instance into service, but for those in `excluded`, whose gates must stay as they are.
pub fn restore_instances(context: &PlanContext, excluded: &BTreeSet<Ordinal>) -> StageOutput {
    let mut output = StageOutput::default();
    // A group's gates first open once it has all its members, so an open gate shows that a missing one was lost.
    for instance in context.instances.filter(|state| !state.is_idle && state.has_all_members) {
        if !excluded.contains(&instance.ordinal) && !output.is_full() {
            output += enqueue_steps(context, instance.pods, compute_ready_steps(instance.pods, context.now), None);
            output += settle_group(context, &instance);
        }
    }
    output
}

/// Ends the time after an update in which a group's exits are no crashes.
fn settle_group(snapshot: &Snapshot, instance: &Instance) -> StageOutput {
    let settling_since = instance.pods.iter().filter_map(|tracked| tracked.pod.managed.settling_since).max();
    let Some(settling_since) = settling_since.filter(|_| !instance.state.is_updating()) else {
        return StageOutput::default();
    };
    let settled_at = match instance.pods.iter().map(|tracked| tracked.ready_since).max() {
        Some(ready_since) if instance.state.is_ready => ready_since + GROUP_SETTLE_TIME,
        _ => settling_since + snapshot.spec.progress_deadline,
    };
    if settled_at > snapshot.now {
        return StageOutput::from_requeue(Some(settled_at));
    }
    let settling = instance.pods.iter().filter(|tracked| tracked.pod.managed.settling_since.is_some());
    settling.map(|tracked| enqueue_pod_write(snapshot, tracked, PodWrite::Settle)).sum()
}

/// What a terminating pod waits for. The kubelet sets its grace period to zero once its containers have stopped.
pub fn describe_termination(pod: &Pod) -> Option<BlockReason> {
    if !pod.finalizers.is_empty() && (pod.force_deleted || pod.node.is_none()) {
        return Some(BlockReason::Finalizers(pod.finalizers.join(", ")));
    }
    pod.node.clone().map(BlockReason::Terminating)
}
