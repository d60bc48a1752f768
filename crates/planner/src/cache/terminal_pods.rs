//! Pods that have failed or succeeded: whether they run again.

use crate::spec::Spec;
use tapp_api::InstanceStatus;
use tapp_state::{
    model::{pod::PodPhase, template::RestartPolicy},
    tracked_pod::TrackedPod,
};

/// Whether an ended pod is deleted and created again.
pub fn is_replaced_when_terminal(spec: &Spec, tracked: &TrackedPod) -> bool {
    let pod = &tracked.pod;
    let refused_by_kubelet = pod.node.is_some() && pod.containers.iter().all(|container| container.status.is_none());
    !spec.never_migrate && (refused_by_kubelet || pod.interrupted || is_rerun_by_policy(spec, tracked, pod.phase))
}

fn is_rerun_by_policy(spec: &Spec, tracked: &TrackedPod, phase: PodPhase) -> bool {
    match spec.revision.get_nearest_template(tracked.index).map_or_default(|template| template.restart_policy) {
        RestartPolicy::Always => true,
        RestartPolicy::OnFailure => phase == PodPhase::Failed,
        RestartPolicy::Never => false,
    }
}

/// Whether the `recorded` end of an instance stands though a pod of it reads as interrupted.
/// Draining a node marks even the pods that had already finished there.
pub fn keeps_recorded_finish(spec: &Spec, pods: &[TrackedPod], recorded: InstanceStatus) -> bool {
    let phase = if recorded == InstanceStatus::Succ { PodPhase::Succeeded } else { PodPhase::Failed };
    pods.iter()
        .any(|tracked| tracked.pod.interrupted && (spec.never_migrate || !is_rerun_by_policy(spec, tracked, phase)))
}

/// `Failed` or `Succ`, if the instance has run to its end.
pub fn compute_final_status(spec: &Spec, pods: &[TrackedPod]) -> Option<InstanceStatus> {
    let has_finished_as =
        |tracked: &TrackedPod, phase| tracked.pod.phase == phase && !is_replaced_when_terminal(spec, tracked);
    let has_all_members = pods.first().is_some_and(|first| pods.len() == first.pod.group_size as usize);
    if pods.iter().any(|tracked| has_finished_as(tracked, PodPhase::Failed)) {
        Some(InstanceStatus::Failed)
    } else {
        (has_all_members && pods.iter().all(|tracked| has_finished_as(tracked, PodPhase::Succeeded)))
            .then_some(InstanceStatus::Succ)
    }
}
