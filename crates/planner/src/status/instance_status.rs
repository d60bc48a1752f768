//! The instance and app states of the Go controller's contract.

use tapp_api::InstanceStatus::*;

use crate::{
    cache::is_replaced_when_terminal,
    instance::{DesiredState, Instance},
    spec::Spec,
};
use std::collections::BTreeMap;
use tapp_api::{AppStatus, InstanceStatus};
use tapp_state::{
    model::{pod::PodPhase, pod_index::Ordinal},
    tracked_pod::TrackedPod,
};

/// From the furthest from running to the nearest to its end.
const MEMBER_STATUS_ORDER: [InstanceStatus; 8] = [Killing, Unknown, PodFailed, Failed, Pending, Running, PodSucc, Succ];

/// A group has the state of the member that is furthest from running.
pub(super) fn compute_instance_status(spec: &Spec, instance: &Instance) -> InstanceStatus {
    let statuses = instance.pods.iter().map(|tracked| compute_pod_status(spec, tracked));
    match statuses.min_by_key(|status| MEMBER_STATUS_ORDER.iter().position(|other| other == status)) {
        None if instance.state.desired == DesiredState::Killed => Killed,
        None => NotCreated,
        Some(Running | Succ) if !instance.state.has_all_members => Pending,
        Some(status) => status,
    }
}

fn compute_pod_status(spec: &Spec, tracked: &TrackedPod) -> InstanceStatus {
    let pod = &tracked.pod;
    match pod.phase {
        _ if pod.terminating => Killing,
        PodPhase::Running if pod.ready || pod.ready_index.is_none() => Running,
        PodPhase::Running | PodPhase::Pending => Pending,
        PodPhase::Failed if is_replaced_when_terminal(spec, tracked) => PodFailed,
        PodPhase::Succeeded if is_replaced_when_terminal(spec, tracked) => PodSucc,
        PodPhase::Failed => Failed,
        PodPhase::Succeeded => Succ,
        PodPhase::Unknown => Unknown,
    }
}

pub(super) fn compute_app_status(statuses: &BTreeMap<Ordinal, InstanceStatus>) -> AppStatus {
    let contains = |expected: InstanceStatus| statuses.values().any(|status| *status == expected);
    if statuses.is_empty() {
        AppStatus::Pending
    } else if statuses.values().any(|status| !matches!(status, Killed | Failed | Succ)) {
        AppStatus::Running
    } else if contains(Failed) {
        AppStatus::Failed
    } else if contains(Succ) {
        AppStatus::Succ
    } else {
        AppStatus::Killed
    }
}
