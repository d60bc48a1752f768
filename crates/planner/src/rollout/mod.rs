//! The rollout of the update revision: whether it has completed or failed, and what it may do during an outage.

mod state;

pub use state::RolloutState;

use crate::{
    cache::Snapshot,
    instance::{DesiredState, Instance, InstanceFailure, InstanceState, InstanceStates},
    spec::{InstanceRevision, Spec},
};
use state::{RecordedState, RolloutObservation, compute_rollout_state};
use std::{collections::BTreeSet, time::Duration};
use tapp_api::{ConditionType, InstanceStatus, Reason};
use tapp_state::{
    Time,
    model::{pod_index::Ordinal, template::Hash},
};

/// During a total outage, one more unready instance is updated at this interval. It gives the last one time to start.
const OUTAGE_UPDATE_INTERVAL: Duration = Duration::from_secs(30);

/// What one plan leaves for the next about a rollout.
#[derive(Clone, Debug, Default)]
pub struct RolloutProgress {
    /// The update revision that the other fields are about.
    revision: Option<Hash>,
    /// Whether no instance has been available since the rollout began.
    pub is_total_outage: bool,
    /// Since when each exposed instance has been so, in order of ordinal.
    exposed_since: Vec<(Ordinal, Time)>,
}

/// The result of `evaluate_rollout`.
pub struct Rollout {
    pub state: RolloutState,
    pub progress: RolloutProgress,
    /// The instances on the update revision that have an error.
    pub failures: Vec<(Ordinal, InstanceFailure)>,
    /// Those that have failed on it, and are not run again.
    pub terminal_failures: Vec<Ordinal>,
    /// The first that has been unavailable on it until the progress deadline.
    pub overdue_ordinal: Option<Ordinal>,
    /// What the update revision gives the instances that are available on it.
    pub proven_revisions: BTreeSet<InstanceRevision>,
    /// Whether it is a total outage in which every instance that awaits the update is crashing.
    pub is_crashing_everywhere: bool,
    /// Whether the total-outage exception allows one more instance now.
    pub allows_outage_update: bool,
    pub requeue_at: Option<Time>,
}

/// Observes the instances, and takes the rollout's next transition. `awaits_approval` says whether the update revision
/// would take a pod off a claim that `detachClaims` does not list.
pub fn evaluate_rollout(
    snapshot: &Snapshot,
    instances: &InstanceStates,
    awaits_approval: bool,
    previous: &RolloutProgress,
) -> Rollout {
    let (spec, now) = (snapshot.spec, snapshot.now);
    let progress = compute_progress(snapshot, instances, previous);
    // The status of a pod whose kubelet does not respond is outdated.
    let list_unavailable = || {
        instances.filter(|state| {
            is_in_rollout(state)
                && state.is_on_update_revision
                && state.has_pods
                && !state.is_available
                && !state.is_serving
                && !state.is_kubelet_unresponsive
        })
    };
    let failures: Vec<_> =
        list_unavailable().filter_map(|instance| Some((instance.ordinal, instance.find_failure(snapshot)?))).collect();
    let finished = instances.filter(|state| state.desired == DesiredState::Finished && state.has_pods);
    let terminal_failures: Vec<_> =
        finished.filter(|instance| instance.has_failed_terminally(snapshot)).map(|instance| instance.ordinal).collect();
    let proven = instances.filter_ranges(|state| state.is_desired() && state.is_up_to_date && state.is_available);
    let proven_revisions = proven.map(|range| range.first.state.update_revision).collect();

    let unavailable = instances
        .filter(|state| state.is_exposed() && is_in_rollout(state) && state.is_up_to_date && !state.is_available);
    let deadlines = unavailable.filter_map(|instance| {
        Some((progress.get_exposed_since(instance.ordinal)? + spec.progress_deadline, instance.ordinal))
    });
    let first_deadline = deadlines.min();
    let overdue_ordinal = first_deadline.filter(|(deadline, _)| *deadline <= now).map(|(_, ordinal)| ordinal);

    // Members of a quorum may crash until all have the fix, so crashes then say nothing about it.
    let is_crashing_everywhere = progress.is_total_outage && are_remaining_instances_crashing(snapshot, instances);
    let last_exposed_at = progress.exposed_since.iter().map(|(_, since)| *since).max();
    // The first exits of a group that is settling are no failure, but they are no reason to go on either.
    let has_error =
        |instance: Instance| instance.pods.iter().any(|tracked| tracked.pod.find_container_error().is_some());
    let is_outage_exception = progress.is_total_outage
        && (is_crashing_everywhere || (failures.is_empty() && !list_unavailable().any(has_error)));
    let outage_update_at = last_exposed_at.filter(|_| is_outage_exception).map(|time| time + OUTAGE_UPDATE_INTERVAL);

    let observation = RolloutObservation {
        has_reached_crash_limit: !is_crashing_everywhere && has_reached_crash_limit(snapshot, instances, &failures),
        has_overdue_instance: overdue_ordinal.is_some(),
        has_served_everywhere: terminal_failures.is_empty()
            && !awaits_approval
            && has_served_everywhere(snapshot, instances, &proven_revisions),
        is_healthy: is_healthy(spec, instances),
    };
    let timers = [first_deadline.map(|(deadline, _)| deadline), outage_update_at];
    Rollout {
        state: compute_rollout_state(get_recorded_state(snapshot), &observation),
        progress,
        failures,
        terminal_failures,
        overdue_ordinal,
        proven_revisions,
        is_crashing_everywhere,
        allows_outage_update: outage_update_at.is_some_and(|time| time <= now),
        requeue_at: timers.into_iter().flatten().filter(|time| *time > now).min(),
    }
}

impl RolloutProgress {
    fn get_exposed_since(&self, ordinal: Ordinal) -> Option<Time> {
        let position = self.exposed_since.binary_search_by_key(&ordinal, |(ordinal, _)| *ordinal).ok()?;
        Some(self.exposed_since[position].1)
    }
}

fn get_recorded_state(snapshot: &Snapshot) -> RecordedState {
    let history = &snapshot.history;
    match history.stable {
        None => RecordedState::FirstInstall,
        Some(_) if history.is_failure_recorded => RecordedState::Failed,
        Some(stable) if stable.hash != snapshot.spec.revision.hash => RecordedState::Progressing,
        Some(_) if history.bake_baseline.is_some() => RecordedState::Baking,
        Some(_) => RecordedState::Stable,
    }
}

fn compute_progress(snapshot: &Snapshot, instances: &InstanceStates, previous: &RolloutProgress) -> RolloutProgress {
    let (spec, status) = (snapshot.spec, &snapshot.tapp.status);
    let is_same_rollout = previous.revision == Some(spec.revision.hash);
    // After a restore without status, only its ControllerRevision shows that the rollout has begun.
    let was_begun_by_earlier_controller = match &status.update_revision {
        Some(name) => name == snapshot.get_update_name(),
        None => snapshot.history.is_update_stored,
    };
    let was_total_outage = if is_same_rollout {
        previous.is_total_outage
    } else if previous.revision.is_none() && was_begun_by_earlier_controller {
        status.rollout.as_ref().is_some_and(|rollout| rollout.total_outage)
    } else {
        true
    };
    // Up to 0.1.2, only the `Stalled` condition records that a rollout has missed its deadline.
    let is_overdue = previous.revision.is_none() && status.rollout.is_none() && is_overdue_in_status(snapshot);
    let first_seen_at = if is_overdue { Time::default() } else { snapshot.now };
    // A pause restarts the clock of the deadline.
    let get_since = |ordinal| {
        previous.get_exposed_since(ordinal).filter(|_| is_same_rollout && !spec.paused).unwrap_or(first_seen_at)
    };
    RolloutProgress {
        revision: Some(spec.revision.hash),
        is_total_outage: was_total_outage && !instances.any(|state| state.is_available || state.is_serving),
        exposed_since: instances
            .filter(InstanceState::is_exposed)
            .map(|instance| (instance.ordinal, get_since(instance.ordinal)))
            .collect(),
    }
}

/// Whether an earlier controller has found that this revision missed its deadline.
pub fn is_overdue_in_status(snapshot: &Snapshot) -> bool {
    let status = &snapshot.tapp.status;
    status.holds(ConditionType::Stalled).is_some_and(|stall| stall.reason == Reason::ProgressDeadlineExceeded)
        && status.update_revision.as_ref() == Some(snapshot.get_update_name())
}

/// Whether the instance can make the rollout fail.
fn is_in_rollout(state: &InstanceState) -> bool {
    state.is_desired() && state.is_in_rollout && !state.is_on_hold
}

/// Whether the update has still to reach the instance, and may.
pub fn is_awaiting_update(spec: &Spec, state: &InstanceState) -> bool {
    is_in_rollout(state) && state.has_pods && !state.is_on_update_revision && !state.is_paused_or_partitioned(spec)
}

fn are_remaining_instances_crashing(snapshot: &Snapshot, instances: &InstanceStates) -> bool {
    let mut remaining = instances.filter(|state| is_awaiting_update(snapshot.spec, state)).peekable();
    remaining.peek().is_some() && remaining.all(|instance| instance.is_crashing(snapshot.now))
}

fn has_reached_crash_limit(
    snapshot: &Snapshot,
    instances: &InstanceStates,
    failures: &[(Ordinal, InstanceFailure)],
) -> bool {
    let spec = snapshot.spec;
    let crashed: Vec<_> =
        failures.iter().filter(|(_, failure)| failure.crash_count >= spec.failure_threshold).collect();
    let Some((first_ordinal, _)) = crashed.first() else { return false };
    let eligible_count = instances
        .count(|state| (is_in_rollout(state) && state.is_on_update_revision) || is_awaiting_update(spec, state));
    let limit = spec.get_max_unavailable(*first_ordinal, instances.count(InstanceState::is_desired));
    crashed.len() as u32 >= limit.min(eligible_count)
}

fn has_served_everywhere(
    snapshot: &Snapshot,
    instances: &InstanceStates,
    proven_revisions: &BTreeSet<InstanceRevision>,
) -> bool {
    let is_outstanding = |state: &InstanceState| {
        // An instance on hold is passed over, unless no other has tried what the revision gives it.
        let is_passed_over =
            state.is_on_hold && (!state.is_changed_by_update || proven_revisions.contains(&state.update_revision));
        state.is_desired() && !(state.is_up_to_date && state.is_available) && !is_passed_over
    };
    let has_succeeded =
        |instance: Instance| snapshot.tapp.finished.get(&instance.ordinal) == Some(&InstanceStatus::Succ);
    let mut finished = instances.filter(|state| state.desired == DesiredState::Finished && state.is_up_to_date);
    snapshot.history.is_update_stored
        && !instances.any(is_outstanding)
        && (!proven_revisions.is_empty() || finished.any(has_succeeded))
}

fn is_healthy(spec: &Spec, instances: &InstanceStates) -> bool {
    // With no instance on the revision, nothing can prove it. A pause then ends the failure, so that resuming retries.
    // Stopping every instance does not.
    let may_move =
        |state: &InstanceState| state.is_desired() && state.is_in_rollout && !state.is_paused_or_partitioned(spec);
    let is_on_update = |state: &InstanceState| is_in_rollout(state) && state.is_on_update_revision;
    let is_stopped = !instances.any(|state| matches!(state.desired, DesiredState::Running | DesiredState::Finished));
    let is_held_back = spec.paused || (!is_stopped && !instances.any(may_move));
    !instances.any(|state| is_on_update(state) && !state.is_serving && !state.is_kubelet_unresponsive)
        && (instances.any(|state| is_on_update(state) && state.is_serving) || is_held_back)
}
