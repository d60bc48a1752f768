//! Protects the data of pods that an earlier controller left with other volumes than the claim templates give.
//!
//! No revision describes such a pod, so its replacement cannot have those volumes.

use super::{
    detach::{list_claims_left_by, list_mounted_claim_templates},
    usage::{DetachedClaim, DetachedClaims, is_attached},
};
use crate::{
    cache::Snapshot,
    instance::{Instance, InstanceStates},
    plan::{
        block_reason::{BlockReason, format_name_list},
        context::PlanContext,
        output::{CheckResult, StageOutput},
    },
    spec::{Revision, parse_claim_index},
};
use tapp_state::{
    model::{claim_names::ClaimNames, managed_metadata::RestartRequest, pod_index::Ordinal},
    tracked_pod::{Inspection, TrackedPod},
};

/// A quick test, with the same answer for every idle pod that follows the same revision.
fn may_have_legacy_volumes(snapshot: &Snapshot, tracked: &TrackedPod) -> bool {
    tracked.pod.managed.deferred_claim_templates.is_some()
        || tracked.pod.followed_claims != snapshot.spec.revision.get_instance_revision(tracked.index.ordinal).claims
}

pub fn has_legacy_volumes(snapshot: &Snapshot, tracked: &TrackedPod) -> bool {
    tracked.pod.managed.deferred_claim_templates.is_some() || needs_claim_deferral(snapshot, tracked)
}

/// The claims that such pods mount, or did when they were lost, and that the spec does not give them.
/// One that `detachClaims` lists counts only until its pod has gone.
pub fn list_former_claims(snapshot: &Snapshot, instances: &InstanceStates) -> DetachedClaims {
    let target = &snapshot.spec.revision;
    let mut former = DetachedClaims::new();
    for claim in snapshot.dependents.former_claim_names.iter().filter_map(|name| snapshot.dependents.claims.get(name)) {
        let name = &claim.identity.name;
        if let Some(claim_template) = claim.record.former_claim_template.clone()
            && let Some(index) = parse_claim_index(&claim_template, &snapshot.tapp.key.name, name)
            && is_attached(snapshot, claim, &claim_template, index)
            && (snapshot.tapp.get_pod(index).is_some() || !snapshot.spec.detach_claims.contains(&claim_template))
            && !claim.terminating
            && !target.attaches_claim(index, &claim_template, name)
        {
            former.insert(name.clone(), DetachedClaim { claim_template, index, bound: claim.bound });
        }
    }

    for tracked in instances.filter_desired_pods(|tracked| may_have_legacy_volumes(snapshot, tracked)) {
        if snapshot.spec.error.is_none() && has_legacy_volumes(snapshot, tracked) {
            former.extend(list_claims_left_by(snapshot, tracked, target));
        }
    }
    former
}

/// Stalls a recreate that nobody asked for, if a pod holds data that the spec says is on a claim.
pub fn check_legacy_volumes(snapshot: &Snapshot, instance: &Instance, target: &Revision) -> CheckResult {
    // A request in the template does not count: `undo` or an old manifest can bring an earlier one back.
    for tracked in instance.pods.iter().filter(|tracked| tracked.pod.managed.restart != Some(RestartRequest::Recreate))
    {
        if let Some(volume) = find_unclaimed_volume(snapshot, tracked, target) {
            let advice = format_recreate_advice(snapshot, instance.ordinal);
            return CheckResult::block(StageOutput::from_stall(BlockReason::UnclaimedVolume {
                pod: tracked.pod.name().into(),
                volume,
                advice,
            }));
        }
    }
    CheckResult::default()
}

/// A claim template, of `target` or of the spec that the pod was left with, whose name the pod mounts, but not from its claim.
fn find_unclaimed_volume(snapshot: &Snapshot, tracked: &TrackedPod, target: &Revision) -> Option<String> {
    if tracked.pod.is_terminal() || !has_legacy_volumes(snapshot, tracked) {
        return None;
    }
    let inspected = match &tracked.inspection {
        Some(Inspection::Compared { follows, .. }) => Some(follows),
        _ => None,
    };
    let template = snapshot.dependents.get_pod_template(&tracked.pod).or(inspected)?;
    let deferred = tracked.pod.managed.deferred_claim_templates.iter().flat_map(ClaimNames::iter);
    let mut names = target.claim_names.iter().chain(deferred);
    names.find(|name| template.mounts_volume(name) && !tracked.pod.claim_volumes.contains(name)).map(String::from)
}

pub fn note_deferred_claims(context: &PlanContext) -> StageOutput {
    let deferred = context.instances.filter_desired_pods(|tracked| may_have_legacy_volumes(context, tracked));
    let deferred: Vec<_> = deferred.into_iter().filter(|tracked| has_deferred_claims(context, tracked)).collect();
    // That stall has advice of its own, and recreates no pod.
    let Some(first) = deferred.first().filter(|_| !context.detach_check.awaits_approval()) else {
        return StageOutput::default();
    };
    let advice = format_recreate_advice(context, first.index.ordinal);
    let pods = format_name_list(&Vec::from_iter(deferred.iter().map(|tracked| tracked.pod.name().to_owned())));
    StageOutput::from_note(format!(
        "the volumes of pods {pods} differ from spec.volumeClaimTemplates until they are recreated. For each instance, {advice}"
    ))
}

fn format_recreate_advice(snapshot: &Snapshot, ordinal: Ordinal) -> String {
    format!(
        "copy any data that is not on a claim, then run kubectl tapp restart {} --recreate --instances {ordinal}",
        snapshot.tapp.key.name
    )
}

/// Whether an earlier controller left the pod with other claims than the spec's, and it is yet to be annotated.
/// If a stored revision has the pod's claim templates, then the spec was edited since, and that edit applies.
pub fn needs_claim_deferral(snapshot: &Snapshot, tracked: &TrackedPod) -> bool {
    let (target, pod) = (&snapshot.spec.revision, &tracked.pod);
    if pod.managed.claim_templates.is_some()
        || pod.managed.deferred_claim_templates.is_some()
        || pod.followed_claims == target.get_instance_revision(tracked.index.ordinal).claims
        || pod.terminating
        || !pod.has_started()
    {
        return false;
    }
    let mounted = list_mounted_claim_templates(snapshot, tracked, target);
    let is_followed = |revision: &Revision| {
        revision.claim_names == mounted
            && pod.managed.template
                == Some(revision.get_instance_revision(tracked.index.ordinal).get_template_hash(tracked.index.member))
    };
    mounted != target.claim_names
        && !snapshot.dependents.revisions.values().filter_map(|stored| stored.revision.as_ref()).any(is_followed)
}

/// Whether the pod counts as following the spec's claim templates, though it does not have them.
pub fn has_deferred_claims(snapshot: &Snapshot, tracked: &TrackedPod) -> bool {
    tracked.pod.managed.deferred_claim_templates.as_ref() == Some(&snapshot.spec.revision.claim_names)
        || needs_claim_deferral(snapshot, tracked)
}
