//! Whose an existing claim is. Its name alone does not tell: `data-us-db-0` fits the pods `db-0` and `us-db-0`.

use crate::{
    action::Action,
    cache::Snapshot,
    plan::{
        block_reason::BlockReason,
        output::{CheckResult, StageOutput, require_response},
    },
    spec::{Claim, ClaimTemplate},
};
use std::time::Duration;
use tapp_api::Reason;
use tapp_state::model::pod_index::PodIndex;

/// How long a list of the pods that mount claims is relied on.
const MOUNT_LIST_LIFETIME: Duration = Duration::from_secs(30);

/// Whether the claim records that a pod of this TApp has had it.
pub fn is_own_claim(snapshot: &Snapshot, claim: &Claim) -> bool {
    let uid = &snapshot.tapp.identity.uid;
    claim.used_by.as_ref() == Some(uid) || claim.owners.iter().any(|owner| owner.uid == *uid)
}

pub fn is_mounted_by_own_pod(snapshot: &Snapshot, template: &ClaimTemplate, index: PodIndex) -> bool {
    snapshot.tapp.get_pod(index).is_some_and(|tracked| tracked.pod.claim_volumes.contains(&template.name))
}

/// Whether an earlier TApp of this name owns it.
pub fn is_being_collected(snapshot: &Snapshot, claim: &Claim) -> bool {
    claim.owners.iter().any(|owner| {
        owner.is_tapp() && owner.name == *snapshot.tapp.key.name && owner.uid != snapshot.tapp.identity.uid
    })
}

/// Stalls if the claim that `template` gives the pod at `index` is another workload's.
pub fn check_claim_is_free(
    snapshot: &Snapshot,
    claim: &Claim,
    template: &ClaimTemplate,
    index: PodIndex,
) -> CheckResult {
    let name = &claim.identity.name;
    if let Some(tapp) = claim.tapp.clone().filter(|tapp| *tapp != snapshot.tapp.key.name) {
        return CheckResult::block(StageOutput::from_stall(BlockReason::ClaimOfOtherTApp {
            claim: name.clone(),
            tapp,
        }));
    }
    if is_own_claim(snapshot, claim) || is_mounted_by_own_pod(snapshot, template, index) {
        return CheckResult::default();
    }

    let mounts = &snapshot.tapp.claim_mounts;
    let result = match mounts
        .listed
        .as_ref()
        .and_then(|(_, listed_at)| (*listed_at + MOUNT_LIST_LIFETIME).filter_future(snapshot.now))
    {
        None => {
            let action = Action::ListClaimMounts { continue_token: mounts.continue_token.clone() };
            require_response(snapshot, action, Reason::ClaimRefused, "cannot list the pods that mount its claims")
        }
        expires_at => CheckResult::allow(StageOutput::from_requeue(expires_at)),
    };
    // If a pod of our pod's name mounts it too, that one is adopted, or is itself reported as taking the name.
    if let Some(pods) = mounts.listed.as_ref().and_then(|(pods_by_claim, _)| pods_by_claim.get(name))
        && let Some(pod) = pods.first().cloned()
        && !pods.contains(&snapshot.format_pod_name(index))
    {
        return result
            + CheckResult::block(StageOutput::from_stall(BlockReason::ClaimOfOtherPod { claim: name.clone(), pod }));
    }
    result
}
