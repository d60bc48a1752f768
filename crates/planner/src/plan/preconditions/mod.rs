//! What must hold before the state machine's writes are sent. It is checked in every plan, so when a readiness gate
//! closes, and again just before the write that stops a container.

pub mod budget_request;
pub mod dry_run;
pub mod pre_pull;
mod resize;
pub mod update_budget;

use super::{
    block_reason::BlockReason,
    claims::creation::ensure_claims,
    context::PlanContext,
    output::{CheckResult, StageOutput, Verdict},
    target_revision::is_on_stable_revision,
};
use crate::{cache::Snapshot, instance::Instance, spec::Revision};
use budget_request::check_budget;
use dry_run::{check_deletion, check_dry_runs};
use pre_pull::PrePullWindow;
use resize::check_resizes;
use std::{sync::Arc, time::Duration};
use tapp_state::diff::PodUpdate;
use update_budget::{BudgetRequest, UpdateBudget};

/// How long an instance that has come back on the stable revision gets to start, before it counts as needing a fix.
const STARTUP_GRACE_PERIOD: Duration = Duration::from_secs(30);

pub struct ProposedUpdate<'a> {
    pub instance: &'a Instance<'a>,
    pub target: &'a Revision,
    /// One for each of the instance's pods.
    pub updates: &'a [Arc<PodUpdate>],
    pub request: BudgetRequest,
}

/// The budget comes last, so that dry runs and pulls run ahead of it.
pub fn check_preconditions(
    context: &PlanContext,
    proposal: &ProposedUpdate,
    budget: &UpdateBudget,
    pulls: &mut PrePullWindow,
) -> CheckResult {
    let ProposedUpdate { instance, target, updates, request } = *proposal;
    let result = check_dry_runs(context, instance, target, updates);
    if !updates.iter().any(|update| update.is_disruptive()) {
        return result;
    }
    let is_recreate = updates.iter().any(|update| update.recreate.is_some());
    let result = result
        .and_then(|| {
            if is_recreate {
                check_recreate(context, instance, target)
            } else {
                check_resizes(context, instance, updates)
            }
        })
        .and_then(|| pulls.check_images(context, proposal));
    if !result.is_allowed() {
        return result;
    }
    let result = result
        .and_then(|| check_instance_can_begin(context, instance))
        .and_then(|| check_budget(context, instance, budget, &request));
    if result.verdict == Verdict::Blocked {
        pulls.record_waiting_instance();
    }
    result
}

/// A dry run of a pod does not look at its claims, so they are created before the old pod is deleted.
fn check_recreate(snapshot: &Snapshot, instance: &Instance, target: &Revision) -> CheckResult {
    let claims = target.list_pod_indexes(instance.ordinal).map(|index| ensure_claims(snapshot, target, index));
    claims.sum::<CheckResult>().and_then(|| check_deletion(snapshot, instance.pods))
}

fn check_instance_can_begin(snapshot: &Snapshot, instance: &Instance) -> CheckResult {
    let state = instance.state;
    if state.is_updating() {
        return CheckResult::default();
    }
    // Its kubelet would apply the update at an unknown time, outside the budget.
    if state.is_kubelet_unresponsive {
        return CheckResult::block(StageOutput::from_wait(
            instance.get_leader_index(),
            BlockReason::KubeletUnresponsive,
        ));
    }
    let is_starting = state.is_changed_by_update
        && !state.is_ready
        && !instance.is_broken()
        && is_on_stable_revision(snapshot, instance);
    let started_at = instance.pods.iter().map(|tracked| tracked.gate_since).max().unwrap_or_default();
    match (started_at + STARTUP_GRACE_PERIOD).filter_future(snapshot.now) {
        Some(time) if is_starting => CheckResult::block(StageOutput::from_requeue(Some(time))),
        _ => CheckResult::default(),
    }
}
