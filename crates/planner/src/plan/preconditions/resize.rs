//! Whether a resize can work, as far as that is known before the pod is drained for it.

use crate::{
    action::{Action, RequestKey, Verb},
    cache::Snapshot,
    instance::Instance,
    plan::{
        block_reason::BlockReason,
        output::{CheckResult, StageOutput, enqueue_action},
    },
    tracking::NodeInfo,
};
use std::{sync::Arc, time::Duration};
use tapp_state::{
    diff::{PodUpdate, format_resource_updates},
    model::{
        pod::{Container, Pod},
        quantity::Quantity,
        resources::{ResourceField, ResourceUpdates},
    },
    state_machine::{DesiredPodState, Step, WaitReason, compute_next_step, needs_resize},
    tracked_pod::TrackedPod,
};

/// How often a node's allocatable resources are read again while a resize waits.
const NODE_REFRESH_INTERVAL: Duration = Duration::from_mins(1);
/// Added to the backoff of a resize that passed its dry run and then failed, since each retry drains the pod.
const DRAINED_RETRY_DELAY: Duration = Duration::from_secs(30);

pub fn check_resizes(snapshot: &Snapshot, instance: &Instance, updates: &[Arc<PodUpdate>]) -> CheckResult {
    let is_annotated =
        |tracked: &TrackedPod, update: &PodUpdate| tracked.pod.managed.resize.as_ref() == Some(&update.resources);
    let members = instance
        .pods
        .iter()
        .zip(updates)
        .filter(|(tracked, update)| needs_resize(tracked, update) && is_annotated(tracked, update));
    members.map(|(tracked, update)| check_resize(snapshot, tracked, update)).sum()
}

fn check_resize(snapshot: &Snapshot, tracked: &TrackedPod, update: &Arc<PodUpdate>) -> CheckResult {
    if tracked.is_resize_sent(&update.resources) {
        return match compute_next_step(tracked, &DesiredPodState::Updated(update, snapshot.spec.drain), snapshot.now) {
            Step::Wait { reason: WaitReason::ResizeRefused(cause), .. } => {
                CheckResult::block(report_refusal(tracked, update, &cause))
            }
            _ => CheckResult::default(),
        };
    }
    let restarts = tracked.pod.is_restarted_by(&update.resources);
    let mut result = CheckResult::default();
    if restarts {
        result = check_admission(snapshot, tracked, update).and_then(|| check_node_size(snapshot, tracked, update));
    }
    let failure = snapshot.tapp.requests.failures.get(&(RequestKey::Pod(tracked.index), Verb::ResizePod));
    if let Some(failure) = failure.filter(|failure| failure.is_lasting()) {
        let retry_at = (failure.retry_at + if restarts { DRAINED_RETRY_DELAY } else { Duration::ZERO })
            .filter_future(snapshot.now);
        let output = report_refusal(tracked, update, &failure.message) + StageOutput::from_requeue(retry_at);
        result = result + if retry_at.is_some() { CheckResult::block(output) } else { CheckResult::allow(output) };
    }
    result
}

fn check_admission(snapshot: &Snapshot, tracked: &TrackedPod, update: &PodUpdate) -> CheckResult {
    if tracked.resize_checked.as_ref() == Some(&update.resources) {
        return CheckResult::default();
    }
    let action = Action::CheckResize {
        index: tracked.index,
        pod: tracked.pod.clone(),
        resources: update.resources.clone(),
        to: update.to.hash,
    };
    match snapshot.tapp.requests.get_failure(&action).filter(|failure| failure.is_lasting()) {
        Some(failure) => {
            CheckResult::block(enqueue_action(snapshot, action) + report_refusal(tracked, update, &failure.message))
        }
        None => CheckResult::defer(
            enqueue_action(snapshot, action) + StageOutput::from_wait(tracked.index, BlockReason::DryRun),
        ),
    }
}

/// Before Kubernetes 1.36, admission does not compare the pod with its node.
fn check_node_size(snapshot: &Snapshot, tracked: &TrackedPod, update: &PodUpdate) -> CheckResult {
    let Some(node) = &tracked.pod.node else { return CheckResult::default() };
    let cached = snapshot.tapp.nodes.get(node);
    let output = match cached.and_then(|(_, read_at)| (*read_at + NODE_REFRESH_INTERVAL).filter_future(snapshot.now)) {
        None => enqueue_action(snapshot, Action::FetchNode(node.clone())),
        time => StageOutput::from_requeue(time),
    };
    let limits = match cached {
        None => return CheckResult::defer(output),
        Some((NodeInfo::NotFound | NodeInfo::Forbidden, _)) => return CheckResult::allow(output),
        Some((NodeInfo::Present { allocatable_cpu, allocatable_memory, .. }, _)) => {
            [(ResourceField::CpuRequest, *allocatable_cpu), (ResourceField::MemoryRequest, *allocatable_memory)]
        }
    };
    for (field, allocatable) in limits {
        let total = sum_requests(&tracked.pod, &update.resources, field);
        if let Some(allocatable) = allocatable.filter(|allocatable| total > *allocatable) {
            let cause = format!("the pod's {field} would be {total}, and node {node} has {allocatable} allocatable");
            return CheckResult::block(output + report_refusal(tracked, update, &cause));
        }
    }
    CheckResult::allow(output)
}

fn report_refusal(tracked: &TrackedPod, update: &PodUpdate, cause: &str) -> StageOutput {
    let (pod, resources) = (tracked.pod.name().into(), format_resource_updates(&update.resources));
    StageOutput::from_stall(BlockReason::ResizeRefused { pod, resources, cause: cause.into() })
}

/// The total of `field` over the pod's long-running containers, once `resources` is applied.
fn sum_requests(pod: &Pod, resources: &ResourceUpdates, field: ResourceField) -> Quantity {
    let get_request = |container: &Container| {
        let resized = resources.get(&container.name).and_then(|values| values.get(&field).copied());
        resized.or_else(|| container.resources.as_ref()?.get(field))
    };
    pod.list_long_running_containers().filter_map(get_request).fold(Quantity::default(), Quantity::saturating_add)
}
