//! Stores the update revision, records what became of rollouts, and prunes old revisions.

use super::{
    context::PlanContext,
    output::{StageOutput, enqueue_write},
};
use crate::{
    action::Action,
    cache::{Snapshot, get_completion_time},
    rollout::RolloutState,
    spec::{Revision, RevisionRecord, Stability, StoredRevision},
};
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// `completed-at` has whole seconds, and orders the stable revisions.
const COMPLETION_TIME_RESOLUTION: Duration = Duration::from_secs(1);

/// Creates the revisions again that were deleted while in use.
pub fn restore_deleted_revisions(snapshot: &Snapshot) -> StageOutput {
    let deleted = snapshot.dependents.revisions.values().filter(|stored| stored.is_deleted);
    deleted
        .map(|stored| create_revision(snapshot, Action::RestoreRevision(stored.clone()), &stored.identity.name))
        .sum()
}

pub fn maintain_revisions(context: &PlanContext) -> StageOutput {
    let mut output = StageOutput::default();
    for stored in context.dependents.revisions.values() {
        // A TApp that was deleted with `--cascade=orphan` leaves its revisions to the next of that name.
        let is_adoptable = stored.owners.is_empty()
            && (stored.revision.is_some() || stored.identity.name == context.spec.revision_name);
        if is_adoptable {
            output += enqueue_write(context, Action::KeepRevision { stored: stored.clone(), number: stored.number });
        }
    }
    output += store_update_revision(context);
    for (stored, _) in context.dependents.iter_revisions().filter(|(stored, _)| !stored.is_deleted) {
        let record = compute_revision_record(context, stored);
        if record != stored.record {
            output += enqueue_write(context, Action::AnnotateRevision { stored: stored.clone(), record });
        }
    }
    if context.history.is_update_stored {
        output += prune_revisions(context);
        if !context.spec.unused_templates.is_empty() {
            output += enqueue_write(context, Action::PrunePool(context.spec.unused_templates.clone()));
        }
    }
    output
}

/// One that exists though we do not see it has lost the label by which we watch it.
fn create_revision(snapshot: &Snapshot, creation: Action, name: &str) -> StageOutput {
    let is_unlabelled = snapshot.tapp.requests.unobserved.contains(&creation.get_key());
    enqueue_write(snapshot, if is_unlabelled { Action::LabelRevision(name.into()) } else { creation })
}

/// Creates the update revision, or gives it the highest number.
fn store_update_revision(snapshot: &Snapshot) -> StageOutput {
    let name = snapshot.get_update_name();
    let others = snapshot.dependents.iter_revisions().filter(|(stored, _)| stored.identity.name != *name);
    let number = others.map(|(stored, _)| stored.number).max().unwrap_or(0).saturating_add(1);
    match snapshot.history.update_stored {
        None => create_revision(snapshot, Action::CreateRevision { spec: snapshot.tapp.spec.clone(), number }, name),
        Some(stored) if snapshot.history.is_update_stored && stored.number < number => {
            enqueue_write(snapshot, Action::KeepRevision { stored: stored.clone(), number })
        }
        Some(_) => StageOutput::default(),
    }
}

fn compute_revision_record(context: &PlanContext, stored: &Arc<StoredRevision>) -> RevisionRecord {
    let (history, mut record) = (&context.history, stored.record);
    let is_same = |other: Option<&Arc<StoredRevision>>| other.is_some_and(|other| Arc::ptr_eq(other, stored));
    if is_same(history.update_stored) {
        record.failed_number = (context.rollout.state == RolloutState::Failed).then_some(stored.number);
        if record.failed_number.is_some() && history.has_completed_last(stored) {
            return RevisionRecord { stability: Some(Stability::Revoked), completed_at: None, ..record };
        }
    }
    // The annotation follows status, so that the two cannot undo each other.
    if is_same(history.stable_stored) && context.tapp.status.current_revision.as_ref() == Some(&stored.identity.name) {
        let previous_completed_at =
            history.previous_stored.and_then(|previous| previous.record.completed_at).unwrap_or_default();
        let earliest = previous_completed_at + COMPLETION_TIME_RESOLUTION;
        record.stability = Some(Stability::Stable);
        record.completed_at = get_completion_time(stored, history.previous_stored).or(Some(context.now.max(earliest)));
    }
    record
}

fn prune_revisions(context: &PlanContext) -> StageOutput {
    let (dependents, history, mut output) = (context.dependents, &context.history, StageOutput::default());
    // While pods are missing, they may yet be adopted, and follow anything.
    if dependents.revisions.len() <= context.spec.history_limit + 1 || !context.tapp.conflicting_pods.is_empty() {
        return output;
    }
    let previous = history.previous_stored.and_then(|stored| stored.revision.as_ref());
    let is_live = |revision: &Revision| {
        [Some(&context.spec.revision), history.stable].into_iter().flatten().any(|live| live.hash == revision.hash)
    };
    let pods = context
        .instances
        .filter_ranges(|state| state.has_pods)
        .flat_map(|range| range.first.pods)
        .map(|tracked| &tracked.pod);
    let mut with_claims: BTreeSet<_> =
        pods.filter_map(|pod| Some((pod.managed.template?, pod.followed_claims))).collect();
    let mut templates: BTreeSet<_> = with_claims.iter().map(|(template, _)| *template).collect();
    let mut kept_count = 0;
    for (stored, revision) in dependents.list_revisions() {
        // An instance that has moved to other claims may return on any revision that has what it served on.
        let mut is_needed = previous.is_some_and(|previous| previous.hash == revision.hash)
            || revision.list_instance_revisions().any(|served| dependents.is_served_revision(served));
        // A pod needs the newest revision with its template, and the newest with its claim templates too.
        let claims = revision.claim_names.compute_hash();
        for template in revision.templates.values() {
            is_needed |= templates.remove(&template.hash) | with_claims.remove(&(template.hash, claims));
        }
        if is_live(revision) || stored.is_deleted || !stored.is_owned_by(&context.tapp.identity.uid) {
            continue;
        }
        if kept_count >= context.spec.history_limit && !is_needed {
            output += enqueue_write(context, Action::DeleteRevision(stored.clone()));
        }
        kept_count += 1;
    }
    output
}
