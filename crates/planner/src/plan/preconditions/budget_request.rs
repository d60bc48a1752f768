//! The inputs of the budget, from the instances' states.

use super::update_budget::{BudgetRequest, BudgetVerdict, Health, UpdateBudget};
use crate::{
    cache::Snapshot,
    instance::{Instance, InstanceState},
    plan::{
        context::PlanContext,
        output::{CheckResult, StageOutput},
        pod_updates::{compute_pod_updates, is_known_to_disrupt},
        target_revision::{UpdateCandidates, is_on_stable_revision},
    },
    spec::Revision,
};
use std::time::Duration;
use tapp_state::{
    Time,
    timeouts::READINESS_TIMEOUT,
    tracked_pod::{DisruptionLevel, TrackedPod},
};

/// How long past its drain an instance may wait for others to return to service: they turn unready, and then Ready.
const MAX_DEFERRAL: Duration = READINESS_TIMEOUT.saturating_mul(2);

pub fn compute_update_budget(context: &PlanContext, candidates: &[UpdateCandidates]) -> UpdateBudget {
    let instances = &context.instances;
    let is_unavailable = |state: &InstanceState| state.is_desired() && !state.is_serving;
    let is_returning = |instance: &Instance| {
        let is_reopened =
            |tracked: &TrackedPod| !tracked.pod.ready && context.now < tracked.gate_since + READINESS_TIMEOUT;
        match compute_health(context, instance) {
            Health::Drained => true,
            Health::Ready => !instance.state.is_updating() && instance.pods.iter().any(is_reopened),
            Health::Serving | Health::Unready => false,
        }
    };
    let returning = instances.filter(|state| is_unavailable(state) && state.has_all_members).filter(is_returning);
    let exposed_count = instances.count(InstanceState::is_exposed)
        + context.rollout.terminal_failures.len() as u32
        + candidates.iter().filter(|candidates| is_exposed_without_label(context, candidates)).count() as u32;
    UpdateBudget {
        unavailable_count: instances.count(is_unavailable),
        returning_count: returning.count() as u32,
        exposed_count,
        outage_limit: if context.rollout.allows_outage_update { exposed_count + 1 } else { 0 },
    }
}

/// Whether an unavailable instance runs the update revision's containers, or may, though its label does not say so: only
/// metadata differs, or the label is lost. No rule limits the patch that corrects the label, so it counts beforehand.
fn is_exposed_without_label(snapshot: &Snapshot, candidates: &UpdateCandidates) -> bool {
    // An unavailable instance with pods is not idle, so it is alone in its range.
    let (instance, state) = (&candidates.instances.first, candidates.instances.first.state);
    if state.is_serving
        || state.is_on_update_revision
        || state.is_updating()
        || state.is_kubelet_unresponsive
        || !state.is_changed_by_update
        || candidates.target.hash != snapshot.spec.revision.hash
        || is_known_to_disrupt(snapshot, instance, state.update_revision)
    {
        return false;
    }
    match compute_pod_updates(snapshot, instance, candidates.target) {
        Ok(updates) => !updates.iter().any(|update| update.is_disruptive()),
        Err(_) => instance.pods.iter().any(|tracked| tracked.pod.managed.template.is_none()),
    }
}

/// The request of an instance that should move to `target`, with no disruption yet.
pub fn build_budget_request(context: &PlanContext, instance: &Instance, target: &Revision) -> BudgetRequest {
    let health = compute_health(context, instance);
    BudgetRequest {
        disruption: DisruptionLevel::None,
        limit: context.get_max_unavailable(instance.ordinal),
        health,
        is_exposed: instance.state.is_exposed(),
        is_recovery: health == Health::Unready && is_recovery(context, instance, target),
    }
}

pub fn check_budget(
    snapshot: &Snapshot,
    instance: &Instance,
    budget: &UpdateBudget,
    request: &BudgetRequest,
) -> CheckResult {
    match budget.check(request) {
        BudgetVerdict::Allowed => CheckResult::default(),
        BudgetVerdict::Deferred => {
            CheckResult::defer(StageOutput::from_requeue(get_deferral_deadline(snapshot, instance)))
        }
        BudgetVerdict::Blocked(reason) => {
            CheckResult::block(StageOutput::from_wait(instance.get_leader_index(), reason))
        }
    }
}

fn get_deferral_deadline(snapshot: &Snapshot, instance: &Instance) -> Option<Time> {
    let closed = instance.pods.iter().filter(|tracked| tracked.pod.gate.is_closed());
    closed.map(|tracked| tracked.gate_since + snapshot.spec.drain + MAX_DEFERRAL).min()
}

fn compute_health(snapshot: &Snapshot, instance: &Instance) -> Health {
    let is_drain_pending =
        instance.pods.iter().any(|tracked| tracked.get_pending_disruption() >= DisruptionLevel::Drain);
    if instance.state.is_serving {
        Health::Serving
    } else if !instance.state.has_all_members || !instance.pods.iter().all(TrackedPod::is_healthy) {
        Health::Unready
    } else if !is_drain_pending
        && get_deferral_deadline(snapshot, instance).is_some_and(|deadline| deadline > snapshot.now)
    {
        Health::Drained
    } else {
        Health::Ready
    }
}

/// Whether `target` gives the instance what is or once was stable, or it is on a revision that never served there and is
/// known not to be the stable one.
pub fn is_recovery(snapshot: &Snapshot, instance: &Instance, target: &Revision) -> bool {
    let revision = target.get_instance_revision(instance.ordinal);
    let mut stable_revisions = snapshot.list_stable_revisions().chain(snapshot.history.stable);
    stable_revisions.any(|stable| stable.get_instance_revision(instance.ordinal) == revision)
        || (instance.pods.iter().any(|tracked| !tracked.has_served)
            && instance.pods.iter().any(|tracked| tracked.pod.managed.template.is_some())
            && !is_on_stable_revision(snapshot, instance))
}
