//! Which instances are updated now, and in what order.

use super::{
    block_reason::BlockReason,
    claims::legacy_volumes::needs_claim_deferral,
    context::PlanContext,
    output::{CheckResult, StageOutput, Verdict},
    pod_steps::{compute_pod_steps, enqueue_steps, get_step_disruption},
    pod_updates::{compute_pod_updates, is_known_to_disrupt, note_limitations},
    preconditions::{
        ProposedUpdate,
        budget_request::{build_budget_request, check_budget, compute_update_budget, is_recovery},
        check_preconditions,
        pre_pull::{Cleanup, PrePullWindow, delete_pre_pull_pods, note_skipped_pulls},
        update_budget::{BudgetRequest, Health, UpdateBudget},
    },
    target_revision::{UpdateCandidates, is_on_stable_revision},
};
use crate::{cache::Snapshot, instance::Instance, spec::Revision};
use std::{collections::BTreeSet, sync::Arc};
use tapp_state::{
    diff::PodUpdate,
    model::pod_index::Ordinal,
    state_machine::{needs_drain, needs_resize},
    tracked_pod::DisruptionLevel,
};

/// Counted apart from other actions, so that a plan also has room for those that bring pods back.
const MAX_NEW_DISRUPTIONS: usize = 96;

#[derive(Default)]
pub struct Updates {
    pub output: StageOutput,
    /// The instances whose readiness gates an update needs as they are.
    pub ordinals: BTreeSet<Ordinal>,
    pub effort: usize,
}

/// From first to last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    Updating,
    Recovery,
    /// Unready on an earlier release that never became stable.
    Superseded,
    Broken,
    Unready,
    Unavailable,
    Available,
}

/// By priority, then forced before rolling, then by ordinal.
pub fn sort_update_candidates<'a>(
    snapshot: &Snapshot,
    mut candidates: Vec<UpdateCandidates<'a>>,
) -> Vec<UpdateCandidates<'a>> {
    candidates.sort_by_cached_key(|UpdateCandidates { instances, target }| {
        let (instance, state) = (&instances.first, instances.first.state);
        let priority = if state.is_updating() {
            Priority::Updating
        } else if state.is_available {
            Priority::Available
        } else if state.is_ready {
            Priority::Unavailable
        } else if is_recovery(snapshot, instance, target) {
            Priority::Recovery
        } else if !is_on_stable_revision(snapshot, instance) {
            Priority::Superseded
        } else if instance.is_broken() {
            Priority::Broken
        } else {
            Priority::Unready
        };
        (priority, !state.is_forced)
    });
    candidates
}

pub fn update_instances(context: &PlanContext, candidates: &[UpdateCandidates]) -> Updates {
    let (mut updates, mut budget) = (Updates::default(), compute_update_budget(context, candidates));
    let mut pulls = PrePullWindow::new(context);
    let (mut disruption_count, mut is_incomplete) = (0, false);
    // The budget only shrinks during a plan, so once it blocks an idle instance it blocks all in the same state.
    let mut blocked_states = Vec::new();
    for &UpdateCandidates { instances, target } in candidates {
        for instance in instances.iter() {
            if blocked_states.contains(&instance.state) {
                break;
            }
            updates.effort += 1;
            let is_new_disruption = instance.state.is_ready && !instance.state.is_updating();
            let is_full = updates.output.is_full() || (is_new_disruption && disruption_count >= MAX_NEW_DISRUPTIONS);
            let request = build_budget_request(context, &instance, target);
            let update = if is_full {
                // What a full plan leaves out waits for the next one, and must not be undone meanwhile.
                InstanceUpdate::from(CheckResult::defer(StageOutput::default()))
            } else {
                update_instance(context, &instance, target, request, &budget, &mut pulls)
            };

            let InstanceUpdate { result: CheckResult { verdict, output }, disruption, keeps_gates } = update;
            let is_over_budget = output.block_reasons.iter().any(|(_, reason)| reason.is_waiting_for_others());
            let is_short_of_availability =
                output.block_reasons.iter().any(|(_, reason)| *reason == BlockReason::AvailabilityLimit);
            // One that serves while it waits for others must not keep those from their update.
            let is_moving = disruption > DisruptionLevel::None
                || instance.state.disruption >= DisruptionLevel::Drain
                || (instance.state.is_updating() && !is_short_of_availability);
            if is_moving && instance.state.is_kubelet_unresponsive {
                budget.record_availability(&BudgetRequest { disruption, ..request });
            } else if is_moving {
                budget.record(&BudgetRequest { disruption, ..request });
                pulls.record_trial(target.get_instance_revision(instance.ordinal));
            }
            if keeps_gates && (verdict == Verdict::Allowed || instance.state.is_updating()) {
                updates.ordinals.insert(instance.ordinal);
            }
            disruption_count += output.actions.iter().filter(|action| action.is_disruption()).count();
            is_incomplete |= verdict == Verdict::Pending;
            updates.output += output;
            if is_full {
                break;
            }
            if is_over_budget && instance.state.is_idle && !pulls.is_open(context, request.limit) {
                blocked_states.push(instance.state);
            }
        }
    }
    updates.output += delete_pre_pull_pods(
        context,
        &pulls,
        if is_incomplete { Cleanup::Finished } else { Cleanup::FinishedAndUnused },
    );
    updates.output += note_skipped_pulls(context);
    updates
}

/// What one instance does in this plan.
struct InstanceUpdate {
    result: CheckResult,
    /// The most that the preconditions have allowed.
    disruption: DisruptionLevel,
    keeps_gates: bool,
}

impl From<CheckResult> for InstanceUpdate {
    fn from(result: CheckResult) -> Self {
        InstanceUpdate { keeps_gates: result.verdict == Verdict::Pending, result, disruption: DisruptionLevel::None }
    }
}

fn update_instance(
    context: &PlanContext,
    instance: &Instance,
    target: &Revision,
    request: BudgetRequest,
    budget: &UpdateBudget,
    pulls: &mut PrePullWindow,
) -> InstanceUpdate {
    let (state, revision) = (instance.state, target.get_instance_revision(instance.ordinal));
    // Most instances of a rollout stop here, before anything is computed for them.
    if !state.is_updating()
        && !pulls.is_open(context, request.limit)
        && is_known_to_disrupt(context, instance, revision)
    {
        let result =
            check_budget(context, instance, budget, &BudgetRequest { disruption: DisruptionLevel::Resize, ..request });
        if !result.is_allowed() {
            return result.into();
        }
    }
    if instance.is_running_to_completion() {
        return CheckResult::default().into();
    }
    let is_target_stored = context.history.is_update_stored || target.hash != context.spec.revision.hash;
    if !is_target_stored || instance.pods.iter().any(|tracked| needs_claim_deferral(context, tracked)) {
        return CheckResult::defer(StageOutput::default()).into();
    }
    let updates = match compute_pod_updates(context, instance, target) {
        Ok(updates) => updates,
        Err(result) => return result.into(),
    };
    let steps = compute_pod_steps(context, instance, &updates);
    let members = || instance.pods.iter().zip(&updates);
    let mut disruption = get_step_disruption(instance.pods, &steps);
    // An update that will need a drain does not begin unless the budget allows one.
    if !state.is_updating() && members().any(|(tracked, update)| update.stops_containers(&tracked.pod)) {
        disruption = disruption.max(DisruptionLevel::Drain);
    }

    let proposal =
        ProposedUpdate { instance, target, updates: &updates, request: BudgetRequest { disruption, ..request } };
    let mut result = check_preconditions(context, &proposal, budget, pulls);
    if result.verdict == Verdict::Pending && request.health == Health::Drained {
        return InstanceUpdate { result, disruption: DisruptionLevel::Drain, keeps_gates: true };
    }
    if !result.is_allowed() {
        return result.into();
    }
    result.output += members().map(|(tracked, update)| note_limitations(context, &tracked.pod, update)).sum();
    result.output += enqueue_steps(context, instance.pods, steps, Some(revision));
    InstanceUpdate { result, disruption, keeps_gates: needs_closed_gates(instance, &updates) }
}

/// False while the update only patches metadata, or waits for a resize that restarts nothing.
fn needs_closed_gates(instance: &Instance, updates: &[Arc<PodUpdate>]) -> bool {
    let mut resizing =
        instance.pods.iter().zip(updates).filter(|(tracked, update)| needs_resize(tracked, update)).peekable();
    if updates.iter().all(|update| update.recreate.is_none()) && resizing.peek().is_some() {
        return resizing.any(|(tracked, update)| needs_drain(tracked, update));
    }
    updates.iter().any(|update| update.is_disruptive())
}
