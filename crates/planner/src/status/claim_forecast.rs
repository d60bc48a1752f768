//! What a rollout would do to claims.

use super::forecast::{ActionKind, PlannedChange, select_revision_for_missing};
use crate::{
    action::SCALED_AWAY,
    instance::{DesiredState, Instance},
    plan::{
        claims::{
            detach::{list_claims_left_by, list_detached_claims},
            legacy_volumes::has_deferred_claims,
            maintenance::{find_claim_template, is_managed_claim, is_scaled_away},
            ownership::check_claim_is_free,
            usage::DetachedClaims,
        },
        context::PlanContext,
        output::{StageOutput, Verdict},
        target_revision::select_target_revision,
    },
    spec::Revision,
};
use std::collections::BTreeMap;
use tapp_state::model::{claim_names::format_claim_name, pod_index::Ordinal};

/// What happens to a claim. Its text is part of the plugin's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, serde::Serialize, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "lowercase")]
pub enum ClaimAction {
    /// It does not exist yet.
    Create,
    /// The claim is kept, and its pod no longer mounts it.
    Detach,
    /// The retention policy deletes it.
    Delete,
}

/// One row of the plugin's table of claims.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct ClaimChange {
    /// The claim's name.
    pub name: String,
    /// What happens to it.
    pub action: ClaimAction,
    /// Why, for people.
    pub because: String,
}

/// Claim name to its action and the cause. A later entry replaces an earlier one.
type ClaimChanges = BTreeMap<String, (ClaimAction, String)>;

/// `planned` has an entry for each instance, which is cleared while the check of its claims needs an answer.
/// What a pause or a stall only delays is listed too.
pub(super) fn forecast_claims(
    context: &PlanContext,
    planned: &mut [(Ordinal, Option<PlannedChange>)],
) -> (Vec<ClaimChange>, StageOutput) {
    let mut detached = list_detached_claims(context, &context.instances, &[]);
    detached.extend(context.detach_check.former_claims.clone());
    let (mut changes, mut output) = (ClaimChanges::new(), StageOutput::default());
    for (instance, (_, change)) in context.instances.filter(|_| true).zip(planned) {
        let Some(revision) = select_next_revision(context, &instance, change.as_ref()) else { continue };
        detached.extend(instance.pods.iter().flat_map(|tracked| list_claims_left_by(context, tracked, revision)));
        changes.extend(list_claims_of_dropped_members(&instance, revision));
        for (index, template) in revision
            .list_pod_indexes(instance.ordinal)
            .flat_map(|index| revision.claims.iter().map(move |template| (index, template)))
        {
            let name = template.format_claim_name(&context.tapp.key.name, index);
            let Some(claim) = context.dependents.claims.get(&name) else {
                changes.insert(name, (ClaimAction::Create, format!("claim template {}", template.name)));
                continue;
            };
            let result = check_claim_is_free(context, claim, template, index);
            output += result.output;
            if result.verdict == Verdict::Pending {
                *change = None;
            }
        }
    }
    changes.extend(describe_detached_claims(context, detached));
    changes.extend(list_claims_to_delete(context));

    let mut changes: Vec<_> =
        changes.into_iter().map(|(name, (action, because))| ClaimChange { name, action, because }).collect();
    // By length first, so that `data-web-9` comes before `data-web-10`.
    changes.sort_by_key(|change| (change.action as u8, change.name.len()));
    (changes, output)
}

/// The revision whose claims the instance is to get. None if it keeps its claims.
fn select_next_revision<'a>(
    context: &PlanContext<'a>,
    instance: &Instance,
    change: Option<&PlannedChange>,
) -> Option<&'a Revision> {
    if instance.state.desired != DesiredState::Running {
        return None;
    }
    let target = &context.spec.revision;
    match change.map(|change| change.kind) {
        Some(ActionKind::Create) => Some(select_revision_for_missing(context, instance)),
        Some(ActionKind::Recreate) => Some(select_target_revision(context, instance).unwrap_or(target)),
        _ if instance.state.is_up_to_date
            || instance.pods.iter().all(|tracked| has_deferred_claims(context, tracked)) =>
        {
            None
        }
        _ => Some(target),
    }
}

fn describe_detached_claims(context: &PlanContext, detached: DetachedClaims) -> ClaimChanges {
    let describe = |claim_template: &str| {
        if context.spec.revision.claim_names.contains(claim_template) {
            format!("no container mounts {claim_template}; the claim is kept")
        } else {
            format!("claim template {claim_template} is removed; the claim is kept")
        }
    };
    detached.into_iter().map(|(name, claim)| (name, (ClaimAction::Detach, describe(&claim.claim_template)))).collect()
}

fn list_claims_to_delete(context: &PlanContext) -> ClaimChanges {
    let mut changes = ClaimChanges::new();
    for (name, claim) in context.dependents.claims.iter().filter(|(_, claim)| is_managed_claim(context, claim)) {
        if find_claim_template(context, claim).is_some_and(|(_, index)| is_scaled_away(context.spec, index)) {
            changes.insert(name.clone(), (ClaimAction::Delete, SCALED_AWAY.into()));
        }
    }
    changes
}

/// The claims of the members that a smaller `spec.group.size` removes.
fn list_claims_of_dropped_members(instance: &Instance, revision: &Revision) -> ClaimChanges {
    let mut changes = ClaimChanges::new();
    for tracked in instance.pods.iter().filter(|tracked| revision.get_template(tracked.index).is_none()) {
        for claim_template in tracked.pod.claim_volumes.iter() {
            let change = (ClaimAction::Detach, "spec.group.size drops its pod; the claim is kept".into());
            changes.insert(format_claim_name(claim_template, tracked.pod.name()), change);
        }
    }
    changes
}
