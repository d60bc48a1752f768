//! What a rollout would do to each instance, by the code that would do it.

use super::claim_forecast::{ClaimChange, forecast_claims};
use crate::{
    action::Action,
    cache::Snapshot,
    instance::{DesiredState, Instance},
    plan::{
        PlanMemory,
        block_reason::Stall,
        claims::{legacy_volumes::has_deferred_claims, usage::select_fallback_revision},
        context::PlanContext,
        output::{CheckResult, StageOutput, Verdict},
        pod_updates::compute_pod_updates,
        preconditions::dry_run::{QuotaUse, check_creation, check_dry_runs},
        target_revision::select_target_revision,
    },
    spec::Revision,
};
use tapp_api::Reason;
use tapp_state::{diff::PodUpdate, model::pod_index::Ordinal};

/// From the mildest to the most drastic.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
    serde::Serialize,
    strum::EnumIter,
)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum ActionKind {
    /// The instance stays as it is.
    Nothing,
    /// It gets its first pods.
    Create,
    /// Only labels or annotations change.
    Patch,
    /// CPU or memory changes, and nothing restarts.
    Resize,
    /// A container restarts in place.
    Restart,
    /// Its pods are replaced.
    Recreate,
    /// Its pods are deleted.
    Delete,
    /// The change cannot be made.
    Stall,
}

/// What a rollout would do to one instance.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedChange {
    /// The most drastic part of it.
    pub kind: ActionKind,
    /// Why, for people.
    pub because: String,
    /// Whether an instance that is in service leaves it for the update.
    pub goes_down: bool,
}

/// What a rollout would do.
#[derive(Debug, Default)]
pub struct Forecast {
    /// None where an answer is still needed.
    pub instances: Vec<(Ordinal, Option<PlannedChange>)>,
    /// The claims that are created, detached or deleted.
    pub claims: Vec<ClaimChange>,
    /// Reads and dry runs. With their results in the cache, the next forecast knows more.
    pub requests: Vec<Action>,
    /// Set if it would stall.
    pub stall: Option<Stall>,
    /// The most instances that would be down at once.
    pub max_down: u32,
}

/// Runs the plan's stages for every instance, without the budget.
pub fn compute_forecast(snapshot: Snapshot) -> Forecast {
    let context = PlanContext::new(snapshot, &PlanMemory::default());
    let (spec, mut output) = (context.spec, context.get_initial_output());
    if spec.error.is_some() {
        return Forecast { stall: output.find_stall(), ..Forecast::default() };
    }
    let mut instances = Vec::new();
    for instance in context.instances.filter(|_| true) {
        let change = match forecast_instance(&context, &instance) {
            Ok(change) => Some(change),
            Err(result) => {
                let own_reason = result.output.find_stall().map(|stall| stall.reason);
                let reason = own_reason.or(context.detach_check.awaits_approval().then_some(Reason::ClaimsWouldDetach));
                output += result.output;
                (result.verdict == Verdict::Blocked)
                    .then(|| PlannedChange::new(ActionKind::Stall, reason.map_or("", Into::into)))
            }
        };
        instances.push((instance.ordinal, change));
    }
    let (claims, claim_output) = forecast_claims(&context, &mut instances);
    output += claim_output;
    output.deduplicate_actions();

    let disrupted = instances.iter().filter(|(_, change)| change.as_ref().is_some_and(|change| change.goes_down));
    let forced_count = disrupted.clone().filter(|(ordinal, _)| spec.is_forced(*ordinal)).count() as u32;
    let total_count = disrupted.count() as u32;
    let [forced_limit, rolling_limit] =
        [spec.forced_budget, spec.rolling_budget].map(|limit| limit.resolve(context.desired_count));
    let max_down =
        forced_count.min(forced_limit).max(if total_count > forced_count { total_count.min(rolling_limit) } else { 0 });
    Forecast { instances, claims, stall: output.find_stall(), requests: output.actions, max_down }
}

impl PlannedChange {
    fn new(kind: ActionKind, because: &str) -> PlannedChange {
        PlannedChange { kind, because: because.into(), goes_down: false }
    }
}

fn get_action_kind(update: &PodUpdate) -> ActionKind {
    if update.recreate.is_some() {
        ActionKind::Recreate
    } else if !update.images.is_empty() {
        ActionKind::Restart
    } else if !update.resources.is_empty() {
        ActionKind::Resize
    } else if update.diff.labels.is_empty() && update.diff.annotations.is_empty() {
        ActionKind::Nothing
    } else {
        ActionKind::Patch
    }
}

fn forecast_instance(context: &PlanContext, instance: &Instance) -> Result<PlannedChange, CheckResult> {
    let state = instance.state;
    let (kind, because) = match state.desired {
        DesiredState::Excess if state.is_on_hold => (ActionKind::Nothing, "on hold"),
        DesiredState::Excess => (ActionKind::Delete, "spec.replicas"),
        DesiredState::Killed if state.has_pods => (ActionKind::Delete, "spec.statuses says Killed"),
        DesiredState::Killed => (ActionKind::Nothing, "spec.statuses says Killed"),
        DesiredState::Finished => (ActionKind::Nothing, "it has finished"),
        DesiredState::Running if !state.has_pods => return forecast_creation(context, instance),
        DesiredState::Running if let Some(target) = select_target_revision(context, instance) => {
            return forecast_update(context, instance, target);
        }
        DesiredState::Running => (ActionKind::Nothing, explain_no_update(context, instance)?),
    };
    Ok(PlannedChange::new(kind, because))
}

fn explain_no_update(context: &PlanContext, instance: &Instance) -> Result<&'static str, CheckResult> {
    if instance.state.is_up_to_date {
        let is_deferred = instance.pods.iter().any(|tracked| has_deferred_claims(context, tracked));
        Ok(if is_deferred { "its volumes differ from spec.volumeClaimTemplates until it is recreated" } else { "" })
    } else if context.detach_check.awaits_approval() {
        Err(CheckResult::block(StageOutput::default()))
    } else if instance.state.is_on_hold {
        Ok("on hold")
    } else if context.spec.paused {
        Ok("spec.updateStrategy.paused")
    } else {
        Ok("spec.updateStrategy.partition")
    }
}

fn forecast_update(
    context: &PlanContext,
    instance: &Instance,
    target: &Revision,
) -> Result<PlannedChange, CheckResult> {
    let updates = compute_pod_updates(context, instance, target)?;
    check_dry_runs(context, instance, target, &updates).into_result()?;
    let Some(update) = updates.iter().rev().max_by_key(|update| get_action_kind(update)) else {
        return Ok(PlannedChange::new(ActionKind::Nothing, ""));
    };
    let stops = instance.pods.iter().zip(&updates).any(|(tracked, update)| update.stops_containers(&tracked.pod));
    let kind = if stops { get_action_kind(update).max(ActionKind::Restart) } else { get_action_kind(update) };
    let because = if kind == ActionKind::Nothing { String::new() } else { update.format_description() };
    Ok(PlannedChange { kind, because, goes_down: stops && instance.state.is_ready })
}

/// The revision that a missing instance ends on.
pub(super) fn select_revision_for_missing<'a>(context: &PlanContext<'a>, instance: &Instance) -> &'a Revision {
    let is_held_back = context.is_held_back(instance.state) && instance.state.is_changed_by_update;
    is_held_back
        .then(|| select_fallback_revision(context, instance.ordinal))
        .flatten()
        .unwrap_or(&context.spec.revision)
}

fn forecast_creation(context: &PlanContext, instance: &Instance) -> Result<PlannedChange, CheckResult> {
    let revision = select_revision_for_missing(context, instance);
    if revision
        .list_pod_indexes(instance.ordinal)
        .any(|index| context.detach_check.would_lack_claim(context, revision, index))
    {
        return Err(CheckResult::block(StageOutput::default()));
    }
    check_creation(context, revision, instance.ordinal, QuotaUse::More).into_result()?;
    Ok(PlannedChange::new(
        ActionKind::Create,
        &format!("template {}", revision.get_template_name(instance.get_leader_index())),
    ))
}
