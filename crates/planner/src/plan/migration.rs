//! Migrates what 0.1.1, or a controller that we take over from, has left. It restarts nothing.
//!
//! Those gave the spec's claim templates to every new pod and to no running one. So a running pod that has others is
//! only annotated: it may hold data in an emptyDir that a claim replaces.

use super::{
    claims::legacy_volumes::needs_claim_deferral,
    context::PlanContext,
    output::{StageOutput, enqueue_action, enqueue_write},
    pod_steps::enqueue_pod_write,
};
use crate::{action::Action, cache::Snapshot, instance::InstanceRange};
use tapp_state::{patch::PodWrite, tracked_pod::TrackedPod};

pub fn migrate_managed_fields(snapshot: &Snapshot) -> StageOutput {
    let Some(managed_fields) = snapshot.tapp.migrated_managed_fields.clone() else { return StageOutput::default() };
    let action = Action::MigrateManagedFields { version: snapshot.tapp.identity.version, managed_fields };
    let failure = snapshot.tapp.requests.get_failure(&action).filter(|failure| failure.is_lasting());
    let note = failure.map(|failure| format!("cannot migrate metadata.managedFields: {}", failure.message));
    enqueue_action(snapshot, action) + note.map_or_default(StageOutput::from_note)
}

pub fn migrate_claim_templates(context: &PlanContext) -> StageOutput {
    let mut output = StageOutput::default();
    for stored in context.dependents.revisions.values().filter(|stored| stored.needs_migration && !stored.is_deleted) {
        output += enqueue_write(context, Action::MigrateRevision(stored.clone()));
    }
    let update = &context.spec.revision;
    let has_other_claims = |tracked: &TrackedPod| {
        tracked.pod.followed_claims != update.get_instance_revision(tracked.index.ordinal).claims
    };
    let instances = context
        .instances
        .filter_ranges(|state| state.has_pods)
        .filter(|range| range.first.pods.iter().any(has_other_claims));
    for tracked in instances.flat_map(InstanceRange::iter).flat_map(|instance| instance.pods) {
        if needs_claim_deferral(context, tracked) && !output.is_full() {
            output += enqueue_pod_write(context, tracked, PodWrite::DeferClaims(update.claim_names.clone()));
        }
    }
    output
}
