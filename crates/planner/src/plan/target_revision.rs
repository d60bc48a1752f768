//! Which revision an instance that has pods should move to.

use super::{
    claims::{detach::list_claims_left_by, usage::has_moved_to_other_claims},
    context::PlanContext,
};
use crate::{
    cache::{Snapshot, follows_revision},
    instance::{Instance, InstanceRange},
    spec::{Revision, Stability},
    tracking::DeletionCause,
};

/// Instances in the same state, and the revision that they should move to.
#[derive(Clone, Copy)]
pub struct UpdateCandidates<'a> {
    pub instances: InstanceRange<'a>,
    pub target: &'a Revision,
}

pub fn select_target_revisions<'a>(context: &'a PlanContext) -> Vec<UpdateCandidates<'a>> {
    // Drained pods return to service until the watch has caught up.
    if context.list_watch_failures().next().is_some() {
        return Vec::new();
    }
    let ranges = context
        .instances
        .filter_ranges(|state| state.is_desired() && state.has_all_members && !(state.is_idle && state.is_up_to_date));
    let select_target = |instances: InstanceRange<'a>| {
        let (target, state) = (select_target_revision(context, &instances.first)?, instances.first.state);
        let is_new_move =
            target.hash == context.spec.revision.hash && state.is_changed_by_update && !state.is_on_update_revision;
        (!is_new_move || context.rollout.state.allows_updates()).then_some(UpdateCandidates { instances, target })
    };
    ranges.filter_map(select_target).collect()
}

/// None if the instance stays as it is, however the rollout goes.
pub fn select_target_revision<'a>(context: &PlanContext<'a>, instance: &Instance) -> Option<&'a Revision> {
    if context.spec.error.is_some() || context.detach_check.awaits_approval() || instance.state.is_on_hold {
        return None;
    }
    if !context.is_held_back(instance.state) {
        return (!instance.state.is_up_to_date).then_some(&context.spec.revision);
    }
    let stable = context.history.stable?;
    (needs_repair(context, instance, stable) && !would_change_claims(context, instance, stable)).then_some(stable)
}

/// Whether an instance that is paused or partitioned cannot stay as it is.
fn needs_repair(snapshot: &Snapshot, instance: &Instance, stable: &Revision) -> bool {
    if instance.pods.iter().any(|tracked| tracked.pod.managed.resize.is_some()) {
        return true;
    }
    if instance.pods.iter().any(|tracked| tracked.pod.managed.template.is_none())
        || is_on_stable_revision(snapshot, instance)
        || is_on_revoked_revision(snapshot, instance)
    {
        return false;
    }
    // A group that was paused between its members' patches must not stay on two revisions.
    instance.is_broken() || (instance.pods.len() > 1 && find_followed_revision(snapshot, instance, stable).is_none())
}

/// Whether the instance follows a revision that failed in its bake. That served everywhere, and may have migrated the
/// data, so only an edit of the spec takes an instance off it.
fn is_on_revoked_revision(snapshot: &Snapshot, instance: &Instance) -> bool {
    snapshot.dependents.iter_revisions().any(|(stored, revision)| {
        // The annotation is written after the failure.
        let is_revoked =
            stored.record.stability == Some(Stability::Revoked) || snapshot.history.has_completed_last(stored);
        is_revoked && instance.state.actual_revision == Some(revision.get_instance_revision(instance.ordinal))
    })
}

/// Only an edit of the spec takes a pod off its claims, or back to those that it has left.
fn would_change_claims(snapshot: &Snapshot, instance: &Instance, stable: &Revision) -> bool {
    let leaves_claim = |tracked| list_claims_left_by(snapshot, tracked, stable).values().any(|claim| claim.bound);
    instance.state.is_changed_by_update
        && (instance.pods.iter().any(leaves_claim) || has_moved_to_other_claims(snapshot, instance.ordinal))
}

/// A member that has lost its template's label is taken to be where the rest of its group is.
pub fn is_on_stable_revision(snapshot: &Snapshot, instance: &Instance) -> bool {
    let Some(stable) = snapshot.history.stable else { return false };
    let mut labelled = instance.pods.iter().filter(|tracked| tracked.pod.managed.template.is_some()).peekable();
    labelled.peek().is_some()
        && labelled.all(|tracked| follows_revision(tracked, stable.get_instance_revision(instance.ordinal)))
}

/// A revision that all of the instance's pods follow. What is left of a group may fit several: best is the one that it
/// ran or is being created on, then `preferred`, then the stable one, and worst the update revision.
pub fn find_followed_revision<'a>(
    snapshot: &Snapshot<'a>,
    instance: &Instance,
    preferred: &'a Revision,
) -> Option<&'a Revision> {
    let (tapp, ordinal) = (snapshot.tapp, instance.ordinal);
    let expected =
        tapp.pending_creations.get(&ordinal).copied().or_else(|| tapp.deletion_causes.get(&ordinal)?.get_revision());
    let revisions = [preferred].into_iter().chain(snapshot.dependents.list_revisions().map(|(_, revision)| revision));
    let followed = revisions.filter(|revision| {
        instance.pods.iter().all(|tracked| follows_revision(tracked, revision.get_instance_revision(ordinal)))
    });
    followed.min_by_key(|revision| {
        (
            expected != Some(revision.get_instance_revision(ordinal)),
            revision.hash != preferred.hash,
            snapshot.history.stable.is_none_or(|stable| stable.hash != revision.hash),
            revision.hash == snapshot.spec.revision.hash,
        )
    })
}

/// Whether we have deleted a pod of the instance for an update, and not yet created the next.
pub fn is_being_recreated(snapshot: &Snapshot, instance: &Instance) -> bool {
    !instance.state.has_all_members
        && matches!(snapshot.tapp.deletion_causes.get(&instance.ordinal), Some(DeletionCause::Update(_)))
}
