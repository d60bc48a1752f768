//! Status, and the plugin's views. They describe what the plan's stages found, and decide nothing.

mod block_reasons;
mod claim_forecast;
mod forecast;
mod instance_status;
mod preview;

pub use crate::plan::block_reason::Stall;
pub use {
    claim_forecast::{ClaimAction, ClaimChange},
    forecast::*,
    preview::*,
};

use crate::{
    action::Freshness,
    cache::Snapshot,
    instance::DesiredState,
    plan::{Plan, context::PlanContext, progress::format_cause},
    rollout::RolloutState,
};
use block_reasons::list_block_reasons;
use instance_status::{compute_app_status, compute_instance_status};
use std::collections::{BTreeMap, BTreeSet};
use tapp_api::{
    Condition, ConditionStatus, ConditionType, InstanceStatus, Reason, RolloutPhase, RolloutStatus, TAppStatus,
    TemplateStatus,
    names::{annotation, label},
};
use tapp_state::model::pod_index::{PodIndex, format_ranges};

const MAX_NOTES: usize = 10;
/// A registry's or a webhook's message can be of any length.
const MAX_MESSAGE_LENGTH: usize = 1500;

/// The counts of one plan, for metrics.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// Instances that should run.
    pub desired: u32,
    /// Instances that are Ready.
    pub ready: u32,
    /// Instances that are available.
    pub available: u32,
    /// Desired instances that run the update revision.
    pub updated: u32,
    /// The most significant stall.
    pub stall: Option<Stall>,
}

/// The part of status that is cheap to compute, and whose change is written at once.
pub(crate) struct StatusHeader {
    generation: i64,
    reason: Reason,
    current_revision: Option<String>,
    rollout: Option<RolloutStatus>,
}

pub(crate) fn compute_summary(plan: &Plan) -> Summary {
    let instances = &plan.context.instances;
    Summary {
        desired: plan.context.desired_count,
        ready: instances.count(|state| state.is_ready),
        available: instances.count(|state| state.is_available),
        updated: instances.count(|state| state.is_desired() && state.is_updated()),
        stall: plan.output.find_stall(),
    }
}

pub(crate) fn compute_status_header(plan: &Plan, summary: &Summary) -> StatusHeader {
    let (context, stored) = (&plan.context, &plan.context.tapp.status);
    let reason = summary.stall.as_ref().map_or(plan.progress.reason, |stall| stall.reason);
    let (current_revision, rollout) = if context.spec.error.is_some() || !context.is_fresh(Freshness::All) {
        (stored.current_revision.clone(), stored.rollout.clone())
    } else {
        (get_stable_name(context).cloned(), compute_rollout_status(context))
    };
    StatusHeader { generation: context.tapp.generation, reason, current_revision, rollout }
}

fn get_stable_name<'a>(context: &PlanContext<'a>) -> Option<&'a String> {
    let history = &context.history;
    let stable = match context.rollout.state {
        RolloutState::Completed => return Some(context.get_update_name()),
        RolloutState::Failed if history.bake_baseline.is_some() => history.previous_stored,
        _ => history.stable_stored,
    };
    stable.map(|stored| &stored.identity.name).or(context.tapp.status.current_revision.as_ref())
}

fn compute_rollout_status(context: &PlanContext) -> Option<RolloutStatus> {
    let phase = match context.rollout.state {
        _ if context.tapp.pruned_status_fields.rollout => return None,
        RolloutState::Progressing | RolloutState::Recovered => RolloutPhase::Progressing,
        RolloutState::Failed => RolloutPhase::Failed,
        RolloutState::Completed | RolloutState::Baking | RolloutState::Stable => return None,
    };
    let has_outdated_instance =
        context.instances.any(|state| state.is_desired() && state.has_pods && !state.is_on_update_revision);
    let total_outage = context.rollout.progress.is_total_outage && has_outdated_instance;
    Some(RolloutStatus { revision: context.get_update_name().clone(), phase, total_outage })
}

impl StatusHeader {
    pub fn matches(&self, status: &TAppStatus) -> bool {
        let conditions = status.conditions.iter().map(|condition| (condition.kind, condition.status, condition.reason));
        status.observed_generation == self.generation
            && (&status.current_revision, &status.rollout) == (&self.current_revision, &self.rollout)
            && conditions.eq(compute_condition_statuses(self.reason).map(|(kind, status)| (kind, status, self.reason)))
    }
}

pub(crate) fn compute_status(plan: &Plan, summary: &Summary, header: StatusHeader) -> TAppStatus {
    let context = &plan.context;
    let mut statuses = BTreeMap::new();
    for range in context.instances.filter_ranges(|_| true) {
        statuses
            .extend(range.get_ordinals().zip(std::iter::repeat(compute_instance_status(context.spec, &range.first))));
    }
    // An unreadable spec lists no instances, and must not erase the record of those that finished.
    statuses.extend(&context.tapp.finished);
    let notes: BTreeSet<_> = plan.output.notes.iter().collect();
    TAppStatus {
        observed_generation: header.generation,
        replicas: statuses.values().filter(|status| **status != InstanceStatus::NotCreated).count() as u32,
        ready_replicas: statuses.values().filter(|status| **status == InstanceStatus::Running).count() as u32,
        available_replicas: summary.available,
        updated_replicas: summary.updated,
        current_revision: header.current_revision,
        update_revision: context.spec.error.is_none().then(|| context.get_update_name().clone()),
        rollout: header.rollout,
        scale_label_selector: format_scale_selector(context),
        app_status: compute_app_status(&statuses),
        statuses,
        templates: compute_template_statuses(context),
        notes: notes.into_iter().take(MAX_NOTES).map(|note| truncate_message(note).into()).collect(),
        block_reasons: if context.tapp.pruned_status_fields.block_reasons {
            Vec::new()
        } else {
            list_block_reasons(plan)
        },
        conditions: compute_conditions(plan, summary, header.reason),
    }
}

fn truncate_message(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE_LENGTH)]
}

fn compute_template_statuses(context: &PlanContext) -> BTreeMap<String, TemplateStatus> {
    let mut followers = BTreeMap::<_, (Vec<_>, u32)>::new();
    for range in
        context.instances.filter_ranges(|state| state.desired != DesiredState::Excess && context.spec.error.is_none())
    {
        for ordinal in range.get_ordinals() {
            let (ordinals, updated_count) =
                followers.entry(context.spec.revision.get_template_name(PodIndex::for_leader(ordinal))).or_default();
            ordinals.push(ordinal);
            *updated_count += u32::from(range.first.state.is_updated());
        }
    }
    let build_status = |(name, (ordinals, updated_replicas)): (&str, _)| {
        (name.to_owned(), TemplateStatus { instances: format_ranges(ordinals), updated_replicas })
    };
    followers.into_iter().map(build_status).collect()
}

fn format_scale_selector(snapshot: &Snapshot) -> String {
    let (tapp, spec) = (snapshot.tapp, snapshot.spec);
    if spec.error.is_some() {
        return tapp.status.scale_label_selector.clone();
    }
    let pods = spec.selector.as_ref().map_or_else(|| format!("{}={}", label::NAME, tapp.key.name), ToString::to_string);
    if spec.revision.layout.group_size > 1 { format!("{pods},{}=leader", label::ROLE) } else { pods }
}

fn compute_conditions(plan: &Plan, summary: &Summary, reason: Reason) -> Vec<Condition> {
    let (context, progress) = (&plan.context, &plan.progress);
    let Summary { desired, available, updated, .. } = summary;
    let counts = format!("{updated} of {desired} updated, {available} available");
    let message = match (&summary.stall, progress.cause_ordinal) {
        (Some(stall), _) => stall.message.clone(),
        (None, Some(ordinal)) if reason == Reason::Held => {
            format!(
                "{counts}; {} has the annotation {}",
                context.format_pod_name(PodIndex::for_leader(ordinal)),
                annotation::HOLD
            )
        }
        (None, ordinal) => counts + &format_cause(context, &plan.output, ordinal),
    };
    let build_condition = |(kind, status)| {
        let unchanged = context.tapp.status.condition(kind).filter(|old| old.status == status);
        let has_message = status == ConditionStatus::True || kind == ConditionType::Ready;
        Condition {
            kind,
            status,
            reason,
            message: if has_message { truncate_message(&message).into() } else { String::new() },
            last_transition_time: unchanged
                .map_or_else(|| context.now.format_rfc3339(), |old| old.last_transition_time.clone()),
            observed_generation: context.tapp.generation,
        }
    };
    compute_condition_statuses(reason).map(build_condition).into()
}

fn compute_condition_statuses(reason: Reason) -> [(ConditionType, ConditionStatus); 3] {
    let is_ready = matches!(reason, Reason::Complete | Reason::Partitioned);
    let is_reconciling = !is_ready && !reason.is_stall() && reason != Reason::Paused;
    [
        (ConditionType::Ready, is_ready),
        (ConditionType::Reconciling, is_reconciling),
        (ConditionType::Stalled, reason.is_stall()),
    ]
    .map(|(kind, is_true)| (kind, if is_true { ConditionStatus::True } else { ConditionStatus::False }))
}
