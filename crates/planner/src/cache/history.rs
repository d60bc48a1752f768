//! Which of a TApp's revisions is the stable one, and what is recorded of the update revision.

use super::{dependents::DependentObjects, pods::follows_revision, tapp::CachedTApp};
use crate::spec::{Revision, StoredRevision};
use std::sync::Arc;
use tapp_api::RolloutPhase;
use tapp_state::Time;

#[derive(Clone, Copy)]
pub(crate) struct RevisionHistory<'a> {
    /// The ControllerRevision of the spec's revision. One of format 1 keeps the name that 0.1.1 gave it.
    pub update_stored: Option<&'a Arc<StoredRevision>>,
    /// Whether that exists and is ours, so that pods may follow it.
    pub is_update_stored: bool,
    /// Whether status or the revision's annotation says that its rollout has failed.
    pub is_failure_recorded: bool,
    pub stable_stored: Option<&'a Arc<StoredRevision>>,
    /// That of `stable_stored`. Before any rollout has completed, the oldest other one that an instance serves on.
    pub stable: Option<&'a Revision>,
    /// The revision that was stable before `stable_stored`.
    pub previous_stored: Option<&'a Arc<StoredRevision>>,
    /// That of `previous_stored`, while the update revision is stable and can still fail.
    pub bake_baseline: Option<&'a Revision>,
}

impl<'a> RevisionHistory<'a> {
    pub fn new(tapp: &'a CachedTApp, dependents: &'a DependentObjects, now: Time) -> Self {
        let (spec, status) = (&tapp.spec, &tapp.status);
        let copies = dependents.iter_revisions().filter(|(_, revision)| revision.hash == spec.revision.hash);
        let update_stored = copies.map(|(stored, _)| stored).max_by_key(|stored| stored.number);
        let update_stored = update_stored.or_else(|| dependents.revisions.get(&spec.revision_name));

        let failed_name = status
            .rollout
            .as_ref()
            .filter(|rollout| rollout.phase == RolloutPhase::Failed)
            .map(|rollout| &rollout.revision);
        let has_failed = |stored: &StoredRevision| stored.has_failed() || failed_name == Some(&stored.identity.name);
        let find_last_completed = |except: Option<&String>| {
            let completed = dependents.iter_revisions().map(|(stored, _)| stored).filter(|stored| {
                stored.record.completed_at.is_some() && !has_failed(stored) && Some(&stored.identity.name) != except
            });
            completed.max_by_key(|stored| stored.record.completed_at)
        };
        let stable_stored = match status.current_revision.as_ref().map(|name| dependents.revisions.get(name)) {
            Some(Some(stored)) if has_failed(stored) => find_last_completed(None),
            Some(stored) => stored.filter(|stored| stored.revision.is_some()),
            None => find_last_completed(None),
        };
        let stable = stable_stored.and_then(|stored| stored.revision.as_ref());
        let previous_stored = stable_stored.and_then(|stable| find_last_completed(Some(&stable.identity.name)));

        let is_baking = |stable: &Arc<StoredRevision>| {
            let completed_at = get_completion_time(stable, previous_stored).unwrap_or(now);
            update_stored.is_some_and(|update| Arc::ptr_eq(update, stable)) && now < completed_at + spec.bake
        };
        let bake_baseline = previous_stored
            .filter(|_| stable_stored.is_some_and(is_baking))
            .and_then(|previous| previous.revision.as_ref());

        // A revision that is applied again is renumbered, which voids its annotation.
        let is_newest =
            |stored: &StoredRevision| dependents.iter_revisions().all(|(other, _)| other.number <= stored.number);
        let update_name = update_stored.map_or(&spec.revision_name, |stored| &stored.identity.name);
        RevisionHistory {
            update_stored,
            is_update_stored: update_stored
                .is_some_and(|stored| !stored.is_deleted && stored.is_owned_by(&tapp.identity.uid)),
            is_failure_recorded: failed_name == Some(update_name)
                || update_stored.is_some_and(|stored| stored.has_failed() && is_newest(stored)),
            stable_stored,
            stable: stable.or_else(|| find_oldest_serving_revision(tapp, dependents)),
            previous_stored,
            bake_baseline,
        }
    }

    /// Whether `stored` completed no earlier than the stable revision. If it has failed, that was in its bake.
    pub fn has_completed_last(&self, stored: &StoredRevision) -> bool {
        let stable_completed_at = self.stable_stored.and_then(|stable| stable.record.completed_at);
        stored.record.completed_at.is_some() && stored.record.completed_at >= stable_completed_at
    }
}

/// When `stable` became the stable revision. None until that is recorded: an older time is of an earlier rollout.
pub(crate) fn get_completion_time(stable: &StoredRevision, previous: Option<&Arc<StoredRevision>>) -> Option<Time> {
    stable.record.completed_at.filter(|time| Some(*time) > previous.and_then(|previous| previous.record.completed_at))
}

fn find_oldest_serving_revision<'a>(tapp: &CachedTApp, dependents: &'a DependentObjects) -> Option<&'a Revision> {
    let is_serving = |revision: &Revision| {
        let mut pods = tapp.instances.values().flatten();
        pods.any(|tracked| {
            tracked.pod.ready && follows_revision(tracked, revision.get_instance_revision(tracked.index.ordinal))
        })
    };
    let mut oldest_first = dependents.list_revisions().rev();
    let found = oldest_first.find(|(stored, revision)| {
        revision.hash != tapp.spec.revision.hash && !stored.has_failed() && is_serving(revision)
    });
    found.map(|(_, revision)| revision)
}
