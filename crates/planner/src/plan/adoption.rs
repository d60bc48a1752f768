//! A pod that has the name of a missing one: it is adopted, or reported and left alone.

use super::{
    block_reason::BlockReason,
    output::{StageOutput, enqueue_write},
};
use crate::{action::Action, cache::Snapshot, spec::Selector, tracking::ConflictingPod};
use std::time::Duration;
use tapp_state::model::{
    meta::{Labels, Metadata},
    pod_index::PodIndex,
};

/// We do not watch a pod that has our pod's name, so we read it, less often as time goes by.
const MIN_CONFLICT_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_CONFLICT_POLL_INTERVAL: Duration = Duration::from_secs(30);

/// Whether a pod that has the name of a missing one may be adopted.
enum Adoption {
    Allowed,
    /// It is being deleted.
    Terminating,
    Refused(String),
}

pub fn resolve_conflict(snapshot: &Snapshot, index: PodIndex, conflict: &ConflictingPod) -> StageOutput {
    let ConflictingPod::Read { metadata, first_read_at, last_read_at } = conflict else {
        return enqueue_write(snapshot, Action::FetchPod(index));
    };
    let output = match check_adoption(snapshot, index, metadata) {
        Adoption::Allowed if snapshot.spec.error.is_some() => StageOutput::default(),
        Adoption::Allowed => return enqueue_write(snapshot, Action::AdoptPod { index, metadata: metadata.clone() }),
        Adoption::Terminating => StageOutput::from_wait(index, BlockReason::Predecessor),
        Adoption::Refused(cause) => {
            StageOutput::from_stall(BlockReason::PodNameTaken { pod: metadata.name.to_string(), cause })
        }
    };
    let interval =
        (last_read_at.since(*first_read_at) / 4).clamp(MIN_CONFLICT_POLL_INTERVAL, MAX_CONFLICT_POLL_INTERVAL);
    output
        + match (*last_read_at + interval).filter_future(snapshot.now) {
            None => enqueue_write(snapshot, Action::FetchPod(index)),
            time => StageOutput::from_requeue(time),
        }
}

fn check_adoption(snapshot: &Snapshot, index: PodIndex, pod: &Metadata<Labels>) -> Adoption {
    match pod.controller() {
        _ if pod.deletion_timestamp.is_some() => return Adoption::Terminating,
        Some(owner) if owner.uid == snapshot.tapp.identity.uid => return Adoption::Allowed,
        Some(owner) if owner.is_tapp() && owner.name == *snapshot.tapp.key.name => return Adoption::Terminating,
        Some(owner) => return Adoption::Refused(format!("belongs to {} {}", owner.kind, owner.name)),
        None => {}
    }
    let select_by_template = || Some(Selector::from_labels(snapshot.spec.revision.get_template(index)?.labels()));
    match snapshot.spec.selector.clone().or_else(select_by_template) {
        Some(selector) if selector.matches(&pod.labels.clone().unwrap_or_default()) => Adoption::Allowed,
        selector => Adoption::Refused(format!("exists, and its labels do not match {}", selector.unwrap_or_default())),
    }
}
