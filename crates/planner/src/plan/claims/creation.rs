//! Creates a pod's claims before the pod.

use super::{
    ownership::{check_claim_is_free, is_being_collected},
    usage::get_claim_use_by,
};
use crate::{
    action::{Action, RequestKey},
    cache::Snapshot,
    plan::{
        block_reason::BlockReason,
        output::{CheckResult, StageOutput, enqueue_write},
    },
    spec::{ClaimTemplate, ClaimUse, Revision},
};
use std::sync::Arc;
use tapp_state::model::pod_index::PodIndex;

/// Allows once every claim that `revision` gives the pod at `index` can be used. Requests those that are missing.
pub fn ensure_claims(snapshot: &Snapshot, revision: &Revision, index: PodIndex) -> CheckResult {
    let mut result = CheckResult::default();
    for template in &revision.claims {
        // An edit of a claim template reaches new claims at once, whichever revision their pod follows.
        let template = snapshot.spec.claims.iter().find(|edited| edited.name == template.name).unwrap_or(template);
        // A claim may be created ahead of the recreate that mounts it.
        let claim_use = match snapshot.tapp.get_pod(index) {
            Some(tracked) => get_claim_use_by(snapshot, tracked, &template.name),
            None => revision.get_claim_use(index, &template.name),
        };
        result = result + ensure_claim(snapshot, template, index, claim_use);

        let claim = template.format_claim_name(&snapshot.tapp.key.name, index);
        if claim_use != ClaimUse::Detached
            && let Some(tracked) = snapshot.tapp.get_pod(index)
            && snapshot.dependents.claims.get(&claim).is_some_and(|claim| claim.terminating)
        {
            result.output +=
                StageOutput::from_stall(BlockReason::ClaimTerminating { pod: tracked.pod.name().into(), claim });
        }
    }
    result
}

pub fn ensure_claim(
    snapshot: &Snapshot,
    template: &Arc<ClaimTemplate>,
    index: PodIndex,
    last_use: ClaimUse,
) -> CheckResult {
    let name = template.format_claim_name(&snapshot.tapp.key.name, index);
    let output = match snapshot.dependents.claims.get(&name) {
        Some(claim) => {
            let result = check_claim_is_free(snapshot, claim, template, index);
            if result.is_allowed() && !claim.terminating && !is_being_collected(snapshot, claim) {
                return result;
            }
            result.output
        }
        None if snapshot.tapp.requests.unobserved.contains(&RequestKey::Claim(name.clone())) => {
            enqueue_write(snapshot, Action::FetchClaim(name.clone()))
        }
        None if template.is_name_only() && !snapshot.spec.claims.contains(template) => {
            StageOutput::from_stall(BlockReason::ClaimTemplateUnknown {
                claim: name.clone(),
                template: template.name.clone(),
            })
        }
        None => enqueue_write(
            snapshot,
            Action::CreateClaim { name: name.clone(), index, template: template.clone(), last_use },
        ),
    };
    match snapshot.tapp.get_pod(index) {
        Some(_) => CheckResult::block(output),
        None => CheckResult::block(output + StageOutput::from_wait(index, BlockReason::Claim(name))),
    }
}
