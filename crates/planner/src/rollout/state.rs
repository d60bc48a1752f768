//! The state machine of a rollout: the move from the stable revision to the update revision.

/// Where the rollout of the update revision is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RolloutState {
    /// Instances may move to the update revision.
    Progressing,
    /// It has just served on every instance, and becomes the stable revision.
    Completed,
    /// It is stable, and can still fail by crashes.
    Baking,
    /// It is stable, and past its bake.
    Stable,
    /// No instance moves to it.
    Failed,
    /// The cause of its failure has ended. It progresses once the records of the failure are removed.
    Recovered,
}

/// What status and the ControllerRevisions record of the update revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordedState {
    /// There is no stable revision to protect, so nothing is recorded as failed. It stalls at the deadline.
    FirstInstall,
    Progressing,
    Baking,
    Stable,
    Failed,
}

/// What the instances show of the update revision.
#[derive(Clone, Copy, Debug, Default)]
pub struct RolloutObservation {
    /// As many instances as may be on it at once have each crashed `failureThreshold` times.
    pub has_reached_crash_limit: bool,
    /// An instance has been unavailable on it for `progressDeadlineSeconds`.
    pub has_overdue_instance: bool,
    /// Every instance that is not on hold is available on it, and at least one is.
    pub has_served_everywhere: bool,
    /// No instance is unavailable on it, and one is available on it or none may move to it.
    pub is_healthy: bool,
}

/// The first row that matches applies.
pub fn compute_rollout_state(recorded: RecordedState, observed: &RolloutObservation) -> RolloutState {
    let is_failing = observed.has_reached_crash_limit || observed.has_overdue_instance;
    match recorded {
        RecordedState::FirstInstall | RecordedState::Progressing if observed.has_served_everywhere => {
            RolloutState::Completed
        }
        RecordedState::FirstInstall => RolloutState::Progressing,
        RecordedState::Progressing if is_failing => RolloutState::Failed,
        RecordedState::Progressing => RolloutState::Progressing,
        RecordedState::Baking if observed.has_reached_crash_limit => RolloutState::Failed,
        RecordedState::Baking => RolloutState::Baking,
        RecordedState::Stable => RolloutState::Stable,
        RecordedState::Failed if observed.is_healthy && !is_failing => RolloutState::Recovered,
        RecordedState::Failed => RolloutState::Failed,
    }
}

impl RolloutState {
    /// Whether an instance that is not on the update revision may move to it.
    pub fn allows_updates(self) -> bool {
        !matches!(self, Self::Failed | Self::Recovered)
    }
}

#[cfg(test)]
mod tests {
    use super::{RecordedState as Recorded, RolloutState::*, *};

    #[test]
    fn each_recorded_state_has_its_transitions() {
        let none = RolloutObservation::default();
        let observations = [
            none,
            RolloutObservation { has_reached_crash_limit: true, ..none },
            RolloutObservation { has_overdue_instance: true, ..none },
            RolloutObservation { is_healthy: true, ..none },
            RolloutObservation { is_healthy: true, has_served_everywhere: true, ..none },
            RolloutObservation { is_healthy: true, has_reached_crash_limit: true, ..none },
        ];
        let table = [
            (Recorded::FirstInstall, [Progressing, Progressing, Progressing, Progressing, Completed, Progressing]),
            (Recorded::Progressing, [Progressing, Failed, Failed, Progressing, Completed, Failed]),
            (Recorded::Baking, [Baking, Failed, Baking, Baking, Baking, Failed]),
            (Recorded::Stable, [Stable; 6]),
            (Recorded::Failed, [Failed, Failed, Failed, Recovered, Recovered, Failed]),
        ];
        for (recorded, expected) in table {
            assert_eq!(
                observations.map(|observed| compute_rollout_state(recorded, &observed)),
                expected,
                "{recorded:?}"
            );
        }
    }
}
