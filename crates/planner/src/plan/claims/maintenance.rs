//! Keeps existing claims as the spec asks: recorded, owned, grown, and deleted only as the retention policy says.

use super::{
    creation::ensure_claim,
    legacy_volumes::has_legacy_volumes,
    ownership::{is_being_collected, is_mounted_by_own_pod, is_own_claim},
    usage::{ClaimPod, compute_claim_record, find_claim_pod, get_claim_use_by},
};
use crate::{
    action::Action,
    cache::{Snapshot, get_actual_revision},
    plan::{
        context::PlanContext,
        output::{CheckResult, StageOutput, Verdict, enqueue_write},
    },
    spec::{Claim, ClaimTemplate, ClaimUse, Spec},
};
use std::{cmp::Ordering, sync::Arc};
use tapp_api::Retention;
use tapp_state::model::{meta::Owner, pod_index::PodIndex, quantity::Quantity, template::Hash};

/// Everything that the claims' desired state depends on. While it stays the same, they are not checked again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClaimCheck {
    generation: i64,
    stable: Option<Hash>,
    claim_change_count: u64,
    pod_turnover_count: u64,
    /// Only while an instance has moved to other claims, since those record its template.
    template_change_count: Option<u64>,
}

#[derive(Default)]
pub struct ClaimMaintenance {
    pub output: StageOutput,
    /// Set if every claim is as it should be.
    pub check: Option<ClaimCheck>,
    pub effort: usize,
}

pub fn maintain_claims(context: &PlanContext, last_check: Option<ClaimCheck>) -> ClaimMaintenance {
    let (tapp, claims) = (context.tapp, &context.dependents.claims);
    let mut check = ClaimCheck {
        generation: tapp.generation,
        stable: context.history.stable.map(|stable| stable.hash),
        claim_change_count: context.dependents.claim_change_count,
        pod_turnover_count: tapp.pod_turnover_count,
        template_change_count: last_check
            .and_then(|last| last.template_change_count)
            .map(|_| tapp.template_change_count),
    };
    let unknown_names =
        Vec::from_iter(context.detach_check.former_claims.keys().filter(|name| !claims.contains_key(*name)));
    let has_legacy_pod = context
        .instances
        .list_active()
        .flat_map(|instance| instance.pods)
        .any(|tracked| has_legacy_volumes(context, tracked));
    if context.spec.error.is_some() || (last_check == Some(check) && !has_legacy_pod) {
        return ClaimMaintenance { check: last_check, ..ClaimMaintenance::default() };
    }

    let mut result = ensure_mounted_claims(context);
    for name in unknown_names {
        result = result + CheckResult::defer(enqueue_write(context, Action::FetchClaim(name.clone())));
    }
    check.template_change_count = None;
    for claim in claims.values().filter(|claim| is_managed_claim(context, claim)) {
        if result.output.is_full() {
            break;
        }
        let pod = find_claim_pod(context, &context.detach_check.former_claims, claim);
        if pod.as_ref().is_some_and(|pod| pod.has_moved) {
            check.template_change_count = Some(tapp.template_change_count);
        }
        result = result + maintain_claim(context, claim, pod);
    }
    ClaimMaintenance { check: result.is_allowed().then_some(check), output: result.output, effort: claims.len() }
}

/// The claims of a pod that we adopted are unknown to us, and a pod that has not started may have lost one.
fn ensure_mounted_claims(context: &PlanContext) -> CheckResult {
    let mut result = CheckResult::default();
    for template in &context.spec.claims {
        for tracked in
            context.instances.filter(|state| state.is_desired() && state.has_pods).flat_map(|instance| instance.pods)
        {
            let claim_use = get_claim_use_by(context, tracked, &template.name);
            if tracked.is_being_deleted() || result.output.is_full() {
                result.verdict = Verdict::Pending;
            } else if claim_use != ClaimUse::Detached {
                result = result + ensure_claim(context, template, tracked.index, claim_use);
            }
        }
    }
    result
}

/// The spec's claim template that gives a pod this claim, and that pod.
pub fn find_claim_template<'a>(snapshot: &Snapshot<'a>, claim: &Claim) -> Option<(&'a ClaimTemplate, PodIndex)> {
    let (tapp, name) = (&snapshot.tapp.key.name, &claim.identity.name);
    snapshot.spec.claims.iter().find_map(|template| Some((&**template, template.parse_pod_index(tapp, name)?)))
}

/// Whether the retention policy reaches the claim. One that only has the right name is ours once our pod mounts it.
pub fn is_managed_claim(context: &PlanContext, claim: &Claim) -> bool {
    let is_mounted = || {
        claim.tapp.as_deref().is_none_or(|tapp| tapp == context.tapp.key.name)
            && (context.detach_check.former_claims.contains_key(&claim.identity.name)
                || find_claim_template(context, claim)
                    .is_some_and(|(template, index)| is_mounted_by_own_pod(context, template, index)))
    };
    !claim.terminating && !is_being_collected(context, claim) && (is_own_claim(context, claim) || is_mounted())
}

/// Whether `whenScaled` deletes the claims of the pod at `index`, once its instance has no pod.
pub fn is_scaled_away(spec: &Spec, index: PodIndex) -> bool {
    index.ordinal >= spec.replicas && spec.claims_when_scaled == Retention::Delete
}

/// Allows if the claim needs nothing, now or after a timer.
fn maintain_claim(context: &PlanContext, claim: &Arc<Claim>, pod: Option<ClaimPod>) -> CheckResult {
    let (tapp, spec) = (context.tapp, context.spec);
    let template = find_claim_template(context, claim);
    if template.is_some_and(|(_, index)| is_scaled_away(spec, index) && !tapp.instances.contains_key(&index.ordinal)) {
        return CheckResult::defer(enqueue_write(context, Action::DeleteClaim(claim.clone())));
    }

    let record = compute_claim_record(context, &context.detach_check.former_claims, claim, pod.as_ref());
    let unrecorded =
        pod.filter(|pod| pod.has_moved && record.served_revision != get_actual_revision(tapp.get_pods(pod.ordinal)));
    let result = unrecorded.map_or_default(|pod| {
        CheckResult::defer(StageOutput::from_requeue(pod.served_at.and_then(|time| time.filter_future(context.now))))
    });

    let (ours, others): (Vec<_>, Vec<_>) =
        claim.owners.iter().cloned().partition(|owner| owner.uid == tapp.identity.uid);
    let has_other_controller = others.iter().any(|owner| owner.controller == Some(true));
    let should_own = spec.claims_when_deleted == Retention::Delete && template.is_some() && !has_other_controller;
    let is_marked = claim.tapp.is_some() && claim.used_by.as_ref() == Some(&tapp.identity.uid);
    if ours.is_empty() == should_own || record != claim.record || !is_marked {
        let owner = should_own.then(|| ours.into_iter().next().unwrap_or_else(|| Owner::tapp(&tapp.identity)));
        let owners = others.into_iter().chain(owner).collect();
        return result
            + CheckResult::defer(enqueue_write(context, Action::KeepClaim { claim: claim.clone(), record, owners }));
    }
    let size = template.filter(|(_, index)| index.ordinal < spec.replicas).and_then(|(template, _)| template.size);
    result + size.and_then(|size| grow_claim(context, claim, size)).map_or_default(CheckResult::defer)
}

/// None if the claim has `size`.
fn grow_claim(snapshot: &Snapshot, claim: &Arc<Claim>, size: Quantity) -> Option<StageOutput> {
    let name = &claim.identity.name;
    Some(match claim.requested.cmp(&Some(size)) {
        Ordering::Greater => {
            StageOutput::from_note(format!("claims cannot shrink to {size}; only new ones get that size"))
        }
        Ordering::Less if !claim.bound => {
            StageOutput::from_note(format!("claim {name} grows to {size} once it is bound"))
        }
        Ordering::Less => enqueue_write(snapshot, Action::GrowClaim { claim: claim.clone(), size }),
        Ordering::Equal if claim.bound && claim.capacity < Some(size) => {
            let cause = claim.resize_error.as_deref().unwrap_or("waiting for its storage driver");
            StageOutput::from_note(format!("claim {name} has not grown to {size} yet: {cause}"))
        }
        Ordering::Equal => return None,
    })
}
