//! The results of the first stages, which all later ones read.

use super::{
    PlanMemory,
    block_reason::BlockReason,
    claims::detach::{DetachCheck, check_detached_claims},
    output::StageOutput,
};
use crate::{
    cache::Snapshot,
    instance::{InstanceState, InstanceStates, compute_instance_states},
    rollout::{Rollout, evaluate_rollout},
};
use tapp_state::model::{pod_index::Ordinal, time::select_earliest};

/// It extends the snapshot, and reads like one.
pub struct PlanContext<'a> {
    snapshot: Snapshot<'a>,
    pub instances: InstanceStates<'a>,
    pub detach_check: DetachCheck,
    pub rollout: Rollout,
    /// How many instances should have pods.
    pub desired_count: u32,
}

impl<'a> std::ops::Deref for PlanContext<'a> {
    type Target = Snapshot<'a>;

    fn deref(&self) -> &Self::Target {
        &self.snapshot
    }
}

impl<'a> PlanContext<'a> {
    pub fn new(snapshot: Snapshot<'a>, memory: &PlanMemory) -> Self {
        let instances = compute_instance_states(&snapshot, &memory.instance_states);
        let detach_check = check_detached_claims(&snapshot, &instances);
        let rollout = evaluate_rollout(&snapshot, &instances, detach_check.awaits_approval(), &memory.rollout);
        PlanContext {
            snapshot,
            desired_count: instances.count(InstanceState::is_desired),
            instances,
            detach_check,
            rollout,
        }
    }

    /// The timers and stalls of the first stages.
    pub fn get_initial_output(&self) -> StageOutput {
        let output = StageOutput::from_requeue(select_earliest(self.instances.requeue_at, self.rollout.requeue_at));
        let stall = self.spec.error.clone().map(BlockReason::InvalidSpec).or(self.detach_check.stall.clone());
        output + stall.map_or_default(StageOutput::from_stall)
    }

    /// Whether the spec keeps the update revision from the instance for now.
    pub fn is_held_back(&self, state: &InstanceState) -> bool {
        state.is_paused_or_partitioned(self.spec) || self.spec.error.is_some() || self.detach_check.awaits_approval()
    }

    pub fn get_max_unavailable(&self, ordinal: Ordinal) -> u32 {
        self.spec.get_max_unavailable(ordinal, self.desired_count)
    }
}
