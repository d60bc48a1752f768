//! What a TApp is doing, and the stalls that only the whole of it shows: failures and the progress deadline.

use super::{
    block_reason::BlockReason,
    context::PlanContext,
    output::StageOutput,
    pod_steps::{describe_container_error, describe_termination},
};
use crate::{
    cache::Snapshot,
    instance::{DesiredState, Instance, InstanceFailure, InstanceRange, InstanceState},
    rollout::{RolloutState, is_awaiting_update, is_overdue_in_status},
};
use tapp_api::{ConditionType, InstanceStatus, Reason};
use tapp_state::{
    Time,
    model::{
        pod_index::{Ordinal, PodIndex, format_ranges},
        template::Hash,
    },
    state_machine::WaitReason,
};

/// From the one that is reported first.
const ACTIVITY_ORDER: [Reason; 6] = [
    Reason::Updating,
    Reason::Scaling,
    Reason::InstancesUnavailable,
    Reason::Held,
    Reason::Paused,
    Reason::Partitioned,
];

/// The clock of `progressDeadlineSeconds`.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProgressTracker {
    /// The revision and generation of the last plan.
    spec: Option<(Hash, i64)>,
    /// None while there is nothing to do.
    progressed_at: Option<Time>,
    /// The most that has been achieved, so that a flapping pod is no progress.
    best_score: i64,
}

pub struct Progress {
    /// The reason of the conditions, unless the TApp is stalled.
    pub reason: Reason,
    /// The instance that best explains it.
    pub cause_ordinal: Option<Ordinal>,
    pub tracker: ProgressTracker,
    pub output: StageOutput,
}

/// `planned` is the output of all other stages.
pub fn check_progress(context: &PlanContext, planned: &StageOutput, previous: ProgressTracker) -> Progress {
    let (reason, cause_ordinal) = find_activity(context, planned);
    let tracker = track_progress(context, planned, reason, previous);
    let mut output = report_failures(context, planned) + note_held_instances(context);
    if let Some(deadline) = tracker.progressed_at.map(|time| time + context.spec.progress_deadline) {
        output += match deadline.filter_future(context.now) {
            None => report_deadline(context, planned, cause_ordinal),
            time => StageOutput::from_requeue(time),
        };
    }
    Progress { reason, cause_ordinal, tracker, output }
}

/// None if nothing is left to do for the instance.
fn get_activity(context: &PlanContext, state: &InstanceState) -> Option<Reason> {
    let is_outdated = state.has_pods && !state.is_up_to_date;
    Some(match state.desired {
        DesiredState::Excess if state.is_on_hold => Reason::Held,
        DesiredState::Excess | DesiredState::Killed if state.has_pods => Reason::Scaling,
        DesiredState::Excess | DesiredState::Killed | DesiredState::Finished => return None,
        DesiredState::Running if state.is_updating() && !(state.is_on_hold && state.is_serving) => Reason::Updating,
        DesiredState::Running if is_outdated && !context.is_held_back(state) && !state.is_on_hold => Reason::Updating,
        DesiredState::Running if !state.is_available && !state.is_serving => get_reason_for_unavailable(context),
        DesiredState::Running if !is_outdated => return None,
        DesiredState::Running if state.is_below_partition => Reason::Partitioned,
        DesiredState::Running if context.is_held_back(state) => Reason::Paused,
        DesiredState::Running => Reason::Held,
    })
}

/// The last instances of an update or a scale-up look like any that are down, so the reason stays until they are up.
fn get_reason_for_unavailable(snapshot: &Snapshot) -> Reason {
    let (status, stable) = (&snapshot.tapp.status, snapshot.history.stable);
    if stable.is_some_and(|stable| stable.hash != snapshot.spec.revision.hash) && !snapshot.spec.paused {
        return Reason::Updating;
    }
    match status.holds(ConditionType::Reconciling).map(|condition| condition.reason) {
        _ if status.observed_generation != snapshot.tapp.generation => Reason::Scaling,
        Some(reason @ (Reason::Updating | Reason::Scaling)) => reason,
        _ if stable.is_some() => Reason::InstancesUnavailable,
        _ => Reason::Scaling,
    }
}

fn find_activity(context: &PlanContext, planned: &StageOutput) -> (Reason, Option<Ordinal>) {
    let instances = &context.instances;
    let Some(reason) =
        ACTIVITY_ORDER.into_iter().find(|reason| instances.any(|state| get_activity(context, state) == Some(*reason)))
    else {
        let is_complete = context.history.is_update_stored
            && !context.detach_check.awaits_approval()
            && (context.rollout.state.allows_updates() || is_stopped(context));
        return (if is_complete { Reason::Complete } else { Reason::Updating }, None);
    };
    let find_first = |predicate: &dyn Fn(&InstanceState) -> bool| {
        instances.filter(predicate).next().map(|instance| instance.ordinal)
    };
    let is_unavailable = |state: &InstanceState| state.is_desired() && !state.is_available;
    let has_reason = |state: &InstanceState| get_activity(context, state) == Some(reason);
    // An update that the budget blocks is explained by whatever fills the budget.
    let cause = if reason == Reason::Updating {
        find_first(&|state| is_unavailable(state) && state.is_updating())
            .or_else(|| find_first(&|state| is_unavailable(state) && state.is_exposed()))
            .or_else(|| find_first(&is_unavailable))
            .or_else(|| list_waits(planned).map(|(index, _)| index.ordinal).min())
    } else {
        find_first(&|state| has_reason(state) && !state.is_available)
    };
    (reason, cause.or_else(|| find_first(&has_reason)))
}

fn track_progress(
    context: &PlanContext,
    planned: &StageOutput,
    reason: Reason,
    previous: ProgressTracker,
) -> ProgressTracker {
    let instances = &context.instances;
    let updated_count = instances.count(|state| state.is_desired() && state.is_updated());
    let done_count = instances.count(|state| state.is_available && state.is_up_to_date);
    let undesired_count = instances.count(|state| !state.is_desired() && state.has_pods);
    // Removing an instance must outweigh what it counted for.
    let score = i64::from(updated_count + done_count) - 3 * i64::from(undesired_count);
    let is_only_pulling = list_waits(planned).any(|(_, reason)| matches!(reason, BlockReason::Pull(_)))
        && instances.count(|state| state.is_available) >= context.desired_count;
    let is_active =
        matches!(reason, Reason::Updating | Reason::Scaling | Reason::InstancesUnavailable) && !is_only_pulling;

    let (revision, generation) = (context.spec.revision.hash, context.tapp.generation);
    // An edit that keeps the revision, such as an autoscaler's, changes the score and is no progress.
    let (progressed_at, best_score) = match previous.spec {
        None if is_overdue_in_status(context) => (Some(Time::default()), score),
        Some(spec) if spec == (revision, generation) && score <= previous.best_score => {
            (previous.progressed_at, previous.best_score)
        }
        Some(spec) if spec.0 == revision && spec.1 != generation => (previous.progressed_at, score),
        _ => (None, score),
    };
    ProgressTracker {
        spec: Some((revision, generation)),
        progressed_at: is_active.then(|| progressed_at.unwrap_or(context.now)),
        best_score: if progressed_at.is_some() { best_score } else { score },
    }
}

/// A TApp that should run nothing is not stalled by a failed rollout, though the failure stays on record.
fn is_stopped(context: &PlanContext) -> bool {
    context.desired_count == 0 && context.tapp.finished.is_empty()
}

fn report_deadline(context: &PlanContext, planned: &StageOutput, ordinal: Option<Ordinal>) -> StageOutput {
    let seconds = context.spec.progress_deadline.as_secs();
    StageOutput::from_stall(BlockReason::ProgressDeadlineExceeded {
        seconds,
        detail: format_cause(context, planned, ordinal),
    })
}

fn report_failures(context: &PlanContext, planned: &StageOutput) -> StageOutput {
    let (rollout, mut output) = (&context.rollout, StageOutput::default());
    let format_leader_name = |ordinal: &Ordinal| context.format_pod_name(PodIndex::for_leader(*ordinal));
    if let Some(ordinal) = rollout.terminal_failures.first() {
        output += StageOutput::from_stall(BlockReason::FailedOnUpdate(format_leader_name(ordinal)));
    }
    if let Some((ordinal, _)) = context.tapp.finished.iter().find(|(_, status)| **status == InstanceStatus::Failed) {
        output += StageOutput::from_stall(BlockReason::FinishedWithFailure(format_leader_name(ordinal)));
    }
    if context.spec.error.is_some() || is_stopped(context) {
        return output;
    }
    if let Some(message) = describe_blocking_failures(context, planned) {
        output += StageOutput::from_stall(BlockReason::InstancesFailing(message));
    } else if rollout.state == RolloutState::Failed && rollout.overdue_ordinal.is_some() {
        output += report_deadline(context, planned, rollout.overdue_ordinal);
    } else if rollout.state == RolloutState::Failed {
        // The pods that showed the failure are gone, or an earlier controller timed it.
        let stalled = context.tapp.status.holds(ConditionType::Stalled).map(|condition| condition.reason);
        let reason =
            stalled.filter(|reason| *reason == Reason::InstancesFailing).unwrap_or(Reason::ProgressDeadlineExceeded);
        let exposed = context.instances.filter(InstanceState::is_exposed).next().map(|instance| instance.ordinal);
        let (revision, detail) = (context.get_update_name().clone(), format_cause(context, planned, exposed));
        output += StageOutput::from_stall(BlockReason::RolloutFailed { reason, revision, detail });
    }
    output
}

/// The first lasting error on the update revision, if such errors leave the rollout no way forward.
fn describe_blocking_failures(context: &PlanContext, planned: &StageOutput) -> Option<String> {
    let (spec, rollout) = (context.spec, &context.rollout);
    let has_awaiting_instance = context.instances.any(|state| is_awaiting_update(spec, state));
    // An application may crash until all of its instances have started.
    let is_first_install = context.history.stable.is_none() && !has_awaiting_instance;
    let counts_crashes = !is_first_install && !rollout.is_crashing_everywhere;
    let is_lasting = |failure: &InstanceFailure| {
        failure.is_permanent || (counts_crashes && failure.crash_count >= spec.failure_threshold)
    };
    let lasting: Vec<_> = rollout.failures.iter().filter(|(_, failure)| is_lasting(failure)).collect();
    let (ordinal, first) = lasting.first()?;
    let is_blocking = rollout.state == RolloutState::Failed
        || (rollout.state == RolloutState::Progressing
            && (lasting.len() as u32 >= context.get_max_unavailable(*ordinal)
                || !has_awaiting_instance
                || planned.block_reasons.iter().any(|(_, reason)| *reason == BlockReason::ImageTrial)));
    let others = if lasting.len() > 1 { format!(" (and {} more)", lasting.len() - 1) } else { String::new() };
    is_blocking.then(|| format!("{}{others}", first.message))
}

fn note_held_instances(context: &PlanContext) -> StageOutput {
    let held = context.instances.filter_ranges(|state| get_activity(context, state) == Some(Reason::Held));
    match format_ranges(held.flat_map(InstanceRange::get_ordinals)) {
        ordinals if ordinals.is_empty() => StageOutput::default(),
        ordinals => StageOutput::from_note(format!("instances on hold: {ordinals}")),
    }
}

fn list_waits(planned: &StageOutput) -> impl Iterator<Item = (PodIndex, &BlockReason)> {
    planned
        .block_reasons
        .iter()
        .filter(|(_, reason)| !reason.is_waiting_for_others())
        .filter_map(|(index, reason)| Some(((*index)?, reason)))
}

/// What the instance waits for, as the end of a message.
pub fn format_cause(context: &PlanContext, planned: &StageOutput, ordinal: Option<Ordinal>) -> String {
    let wait = ordinal.and_then(|ordinal| find_wait(&context.instances.get(ordinal)?, planned));
    wait.map_or_default(|(index, reason)| format!("; {}: {reason}", context.format_pod_name(index)))
}

/// What a stage has said that the instance waits for, or else why it is unavailable.
pub fn find_wait(instance: &Instance, planned: &StageOutput) -> Option<(PodIndex, BlockReason)> {
    let own_waits = list_waits(planned).filter(|(index, _)| index.ordinal == instance.ordinal);
    if let Some((index, reason)) = own_waits.min_by_key(|(index, _)| *index) {
        return Some((index, reason.clone()));
    }
    let state = instance.state;
    if state.is_available || state.desired == DesiredState::Finished {
        return None;
    }
    let tracked = instance.pods.iter().min_by_key(|tracked| (tracked.pod.are_containers_ready(), tracked.pod.ready))?;
    let pod = &tracked.pod;
    let reason = match describe_container_error(pod).or(pod.rejection.clone().map(BlockReason::PodError)) {
        _ if pod.terminating => describe_termination(pod)?,
        Some(error) => error,
        None if pod.is_terminal() && instance.pods.len() > 1 => BlockReason::RestOfGroup,
        None if pod.managed.baseline.is_some() => BlockReason::Step(WaitReason::Restart),
        None if pod.managed.resize.is_some() => BlockReason::Step(WaitReason::Resize),
        None if state.is_updating() && pod.ready => BlockReason::Step(WaitReason::StillReady),
        None if state.is_updating() => BlockReason::Step(WaitReason::Drain),
        None if state.is_outside_selector => BlockReason::OutsideSelector,
        None if state.is_kubelet_unresponsive => BlockReason::KubeletUnresponsive,
        None if state.is_ready => BlockReason::MinReady,
        None => BlockReason::Step(WaitReason::Ready),
    };
    Some((tracked.index, reason))
}
