//! The pipeline that plans one TApp. Each stage is a function from values to a `StageOutput`.

mod adoption;
pub mod block_reason;
pub mod claims;
pub mod context;
mod creation;
mod migration;
pub mod output;
pub mod pod_steps;
pub mod pod_updates;
pub mod preconditions;
pub mod progress;
mod removal;
mod revisions;
pub mod target_revision;
mod updates;
mod watches;

use crate::{cache::Snapshot, instance::InstanceStateCache, rollout::RolloutProgress};
use claims::{
    legacy_volumes::note_deferred_claims,
    maintenance::{ClaimCheck, maintain_claims},
};
use context::PlanContext;
use creation::create_missing_pods;
use migration::{migrate_claim_templates, migrate_managed_fields};
use output::StageOutput;
use pod_steps::{resolve_pending_writes, restore_instances};
use progress::{Progress, ProgressTracker, check_progress};
use removal::{Removals, remove_pods};
use revisions::{maintain_revisions, restore_deleted_revisions};
use target_revision::select_target_revisions;
use updates::{Updates, sort_update_candidates, update_instances};
use watches::check_watches;

/// What one plan leaves for the next.
#[derive(Clone, Debug, Default)]
pub struct PlanMemory {
    pub instance_states: InstanceStateCache,
    pub rollout: RolloutProgress,
    pub deadline: ProgressTracker,
    pub last_claim_check: Option<ClaimCheck>,
}

pub struct Plan<'a> {
    pub context: PlanContext<'a>,
    /// Its actions are most urgent first. Sending only some of them is safe, and the next plan replaces the rest.
    pub output: StageOutput,
    pub progress: Progress,
    pub claim_check: Option<ClaimCheck>,
    /// How many instances and claims were handled one by one.
    pub effort: usize,
}

pub fn plan<'a>(snapshot: Snapshot<'a>, memory: &PlanMemory) -> Plan<'a> {
    // compute_instance_states, check_detached_claims and evaluate_rollout.
    let context = PlanContext::new(snapshot, memory);
    let mut output = context.get_initial_output();
    output += check_watches(&context);
    output += resolve_pending_writes(&context);
    output += migrate_managed_fields(&context);
    output += restore_deleted_revisions(&context);

    // While the spec is invalid, no running pod is touched.
    let (mut removals, mut updates) = (Removals::default(), Updates::default());
    if context.spec.error.is_none() {
        output += migrate_claim_templates(&context);
        output += maintain_revisions(&context);
        output += note_deferred_claims(&context);
        removals = remove_pods(&context);
        let candidates = sort_update_candidates(&context, select_target_revisions(&context));
        // For each: compute_pod_updates, compute_pod_steps and check_preconditions.
        updates = update_instances(&context, &candidates);
    }
    output += removals.output;
    output += updates.output;
    output += restore_instances(&context, &(&removals.ordinals | &updates.ordinals));
    output += create_missing_pods(&context, &removals.ordinals);

    let claims = maintain_claims(&context, memory.last_claim_check);
    output += claims.output;
    let progress = check_progress(&context, &output, memory.deadline);
    output += progress.output.clone();
    output.deduplicate_actions();

    let effort = context.instances.count_ranges() + updates.effort + claims.effort + output.actions.len();
    Plan { context, output, progress, claim_check: claims.check, effort }
}

impl PlanMemory {
    pub fn record_plan(&mut self, plan: Plan) {
        self.instance_states.extend(plan.context.instances.newly_idle);
        self.rollout = plan.context.rollout.progress;
        self.deadline = plan.progress.tracker;
        self.last_claim_check = plan.claim_check;
    }
}
