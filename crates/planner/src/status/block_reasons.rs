//! `status.blockReasons`: what the plan's stages said that pods wait for.

use crate::plan::{Plan, progress::find_wait};
use std::collections::BTreeSet;
use tapp_api::PodBlockReason;

const MAX_LISTED_INSTANCES: usize = 10;
/// Enough for a container's error with its image. A stall's condition has a longer message.
const MAX_REASON_LENGTH: usize = 300;

/// One for each of the lowest ordinals that wait, and then one for the next instance that waits for others.
pub(super) fn list_block_reasons(plan: &Plan) -> Vec<PodBlockReason> {
    let (context, output) = (&plan.context, &plan.output);
    let pod_reasons = || output.block_reasons.iter().filter_map(|(index, reason)| Some(((*index)?, reason)));
    let unavailable = context.instances.filter(|state| state.is_desired() && state.has_pods && !state.is_available);
    let ordinals: BTreeSet<_> = pod_reasons()
        .filter(|(_, reason)| !reason.is_waiting_for_others())
        .map(|(index, _)| index.ordinal)
        .chain(unavailable.take(MAX_LISTED_INSTANCES).map(|instance| instance.ordinal))
        .collect();
    let mut reasons: Vec<_> = ordinals
        .iter()
        .filter_map(|ordinal| find_wait(&context.instances.get(*ordinal)?, output))
        .take(MAX_LISTED_INSTANCES)
        .collect();
    if let Some((index, reason)) = pod_reasons().find(|(_, reason)| reason.is_waiting_for_others()) {
        reasons.retain(|(other, _)| other.ordinal != index.ordinal);
        reasons.push((index, reason.clone()));
    }

    let mut listed = Vec::new();
    for (index, reason) in reasons {
        let mut message = reason.to_string();
        message.truncate(message.floor_char_boundary(MAX_REASON_LENGTH));
        listed.push(PodBlockReason { pod: context.format_pod_name(index), message });
    }
    listed
}
