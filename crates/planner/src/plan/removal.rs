//! Deletes the pods that should not run, and those that must be replaced.

use super::{
    block_reason::BlockReason,
    context::PlanContext,
    output::{StageOutput, Verdict, enqueue_write},
    pod_steps::{describe_termination, enqueue_pod_write, enqueue_steps},
    preconditions::dry_run::check_deletion,
    target_revision::{find_followed_revision, is_being_recreated},
};
use crate::{
    action::Action,
    cache::{Snapshot, is_replaced_when_terminal},
    instance::{DesiredState, Instance, InstanceState},
    spec::Spec,
    tracking::NodeInfo,
};
use std::{collections::BTreeSet, time::Duration};
use tapp_api::{GroupRestartPolicy, PodManagementPolicy};
use tapp_state::{
    Time,
    group::compute_deletion_steps,
    model::{pod::ReadinessGate, pod_index::Ordinal, template::RestartPolicy, time::compute_backoff},
    patch::{DeletionReason, PodWrite},
    tracked_pod::TrackedPod,
};

/// How old our copy of a node may be when a pod there is force-deleted.
const MAX_NODE_AGE: Duration = Duration::from_secs(5);
/// The backoff between replacements of one instance. The maximum is the kubelet's for a container.
const INITIAL_REPLACEMENT_BACKOFF: Duration = Duration::from_secs(2);
const MAX_REPLACEMENT_BACKOFF: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Removals {
    pub output: StageOutput,
    /// The instances whose pods are all being deleted.
    pub ordinals: BTreeSet<Ordinal>,
}

impl Removals {
    fn drain_and_delete(&mut self, snapshot: &Snapshot, instance: &Instance, reason: DeletionReason) {
        if !self.output.is_full() {
            let result = check_deletion(snapshot, instance.pods);
            self.output += result.output;
            if result.verdict != Verdict::Allowed {
                return;
            }
            let steps = compute_deletion_steps(instance.pods, &reason, snapshot.spec.drain, snapshot.now);
            self.output += enqueue_steps(snapshot, instance.pods, steps, None);
        }
        self.ordinals.insert(instance.ordinal);
    }
}

pub fn remove_pods(context: &PlanContext) -> Removals {
    let mut removals = Removals::default();
    for instance in select_excess_instances(context) {
        removals.drain_and_delete(context, &instance, DeletionReason::Excess);
    }
    for instance in context.instances.list_active() {
        let stray_pods = context.tapp.split_stray_pods(instance.ordinal).1;
        for tracked in stray_pods.iter().filter(|tracked| !tracked.is_being_deleted()) {
            removals.output += enqueue_pod_write(context, tracked, PodWrite::Delete(DeletionReason::Stray));
        }
        for tracked in instance.pods.iter().filter(|tracked| tracked.pod.terminating) {
            removals.output += await_termination(context, tracked);
        }
        match instance.state.desired {
            _ if !instance.state.has_pods => {}
            DesiredState::Killed => removals.drain_and_delete(context, &instance, DeletionReason::Killed),
            DesiredState::Finished if should_delete_finished(context, &instance) => {
                removals.drain_and_delete(context, &instance, DeletionReason::Finished)
            }
            DesiredState::Running if !removals.output.is_full() => {
                let replacement = replace_pods(context, &instance);
                removals.output += replacement.output;
                removals.ordinals.extend(replacement.ordinals);
            }
            _ => {}
        }
    }
    removals
}

/// Highest first. While an update is under way, no available one goes that the availability limit needs.
fn select_excess_instances<'a>(context: &'a PlanContext) -> Vec<Instance<'a>> {
    let instances = &context.instances;
    let is_excess = |state: &InstanceState| state.desired == DesiredState::Excess;
    let is_updating = instances.any(|state| state.is_desired() && (state.is_updating() || state.is_exposed()))
        && context.history.stable.is_some();
    let available_count = instances.count(|state| state.is_available && (state.is_desired() || is_excess(state)));
    let min_available =
        context.desired_count.saturating_sub(context.spec.rolling_budget.resolve(context.desired_count));
    let mut spare_count = if is_updating { available_count.saturating_sub(min_available) } else { u32::MAX };

    let mut selected = Vec::new();
    for instance in instances.filter(|state| is_excess(state) && !(state.is_on_hold && state.has_all_members)).rev() {
        if instance.state.is_available {
            let Some(rest) = spare_count.checked_sub(1) else { continue };
            spare_count = rest;
        }
        selected.push(instance);
        if context.spec.management_policy == PodManagementPolicy::OrderedReady {
            break;
        }
    }
    selected
}

fn should_delete_finished(context: &PlanContext, instance: &Instance) -> bool {
    let (tapp, ordinal) = (context.tapp, &instance.ordinal);
    // Status is the only record once the pods are gone, so it is written first.
    let is_recorded = tapp.status.statuses.get(ordinal) == tapp.finished.get(ordinal);
    is_recorded
        && (context.desired_count == 0
            || !(context.settings.keep_finished_pods || instance.has_failed_terminally(context)))
}

/// Deletes terminal pods that run again, and groups that have lost a member or crashed.
fn replace_pods(snapshot: &Snapshot, instance: &Instance) -> Removals {
    let (spec, pods, mut removals) = (snapshot.spec, instance.pods, Removals::default());
    let list_remaining = || pods.iter().filter(|tracked| !tracked.is_being_deleted());
    let list_terminal =
        || list_remaining().filter(|tracked| tracked.pod.is_terminal() && is_replaced_when_terminal(spec, tracked));
    let is_group = pods.iter().any(|tracked| tracked.pod.group_size > 1);
    let restarts_as_group = is_group && spec.group_restart == GroupRestartPolicy::RecreateGroup;
    let was_complete = pods.iter().any(|tracked| tracked.pod.gate != ReadinessGate::Unset);
    // Once one member has been deleted for an update, the rest must follow, whatever the policy.
    let is_broken_up = is_group
        && !instance.state.has_all_members
        && ((restarts_as_group && was_complete)
            || is_being_recreated(snapshot, instance)
            || cannot_be_completed(snapshot, instance));
    let has_terminal_pod = list_terminal().next().is_some();
    let deletes_group = is_broken_up || (restarts_as_group && (has_terminal_pod || has_crashed_member(spec, instance)));
    if !deletes_group && !has_terminal_pod {
        return removals;
    }

    if let Some(time) = get_backoff_deadline(snapshot, instance) {
        removals.output += StageOutput::from_wait(instance.get_leader_index(), BlockReason::Backoff)
            + StageOutput::from_requeue(Some(time));
        removals.ordinals.extend(is_broken_up.then_some(instance.ordinal));
    } else if deletes_group {
        removals.output += list_remaining()
            .map(|tracked| enqueue_pod_write(snapshot, tracked, PodWrite::Delete(DeletionReason::GroupRestart)))
            .sum();
        removals.ordinals.insert(instance.ordinal);
    } else {
        removals.output += list_terminal()
            .map(|tracked| enqueue_pod_write(snapshot, tracked, PodWrite::Delete(DeletionReason::Ended)))
            .sum();
    }
    removals
}

/// None if the instance may be replaced now, or its replacement has begun.
fn get_backoff_deadline(snapshot: &Snapshot, instance: &Instance) -> Option<Time> {
    let is_deleting = snapshot.tapp.deletion_causes.contains_key(&instance.ordinal)
        && instance.pods.iter().any(TrackedPod::is_being_deleted);
    if is_deleting || is_being_recreated(snapshot, instance) {
        return None;
    }
    let earlier = snapshot.tapp.replacements.get(&instance.ordinal)?;
    (earlier.last_at + compute_backoff(INITIAL_REPLACEMENT_BACKOFF, earlier.count - 1, MAX_REPLACEMENT_BACKOFF))
        .filter_future(snapshot.now)
}

fn has_crashed_member(spec: &Spec, instance: &Instance) -> bool {
    let is_settling = instance.state.is_updating()
        || instance.pods.iter().any(|tracked| tracked.pod.managed.settling_since.is_some());
    let template = spec.revision.get_template(instance.get_leader_index());
    !is_settling
        && template.is_some_and(|template| template.restart_policy == RestartPolicy::Always)
        && instance.has_crashed()
}

/// Whether no revision has the missing members of the group.
fn cannot_be_completed(snapshot: &Snapshot, instance: &Instance) -> bool {
    let update = &snapshot.spec.revision;
    let is_adopted = |tracked: &TrackedPod| {
        tracked.pod.managed.template.is_none() && tracked.pod.group_size == update.layout.group_size
    };
    !instance.pods.iter().all(is_adopted) && find_followed_revision(snapshot, instance, update).is_none()
}

fn await_termination(snapshot: &Snapshot, tracked: &TrackedPod) -> StageOutput {
    let pod = &tracked.pod;
    let wait = describe_termination(pod).map_or_default(|reason| StageOutput::from_wait(tracked.index, reason));
    let Some(node) = pod.node.as_ref().filter(|_| snapshot.spec.force_delete && !pod.force_deleted) else {
        return wait;
    };
    let cached = snapshot.tapp.nodes.get(node).map(|(info, read_at)| (info, *read_at + MAX_NODE_AGE));
    wait + match cached.filter(|(_, expires_at)| *expires_at > snapshot.now) {
        None => enqueue_write(snapshot, Action::FetchNode(node.clone())),
        Some((NodeInfo::NotFound | NodeInfo::Present { ready: false, .. }, _)) => {
            enqueue_pod_write(snapshot, tracked, PodWrite::Delete(DeletionReason::NodeLost))
        }
        Some((NodeInfo::Forbidden, expires_at)) => {
            StageOutput::from_note("the controller may not read nodes, so forceDeletePod does nothing")
                + StageOutput::from_requeue(Some(expires_at))
        }
        Some((NodeInfo::Present { .. }, expires_at)) => StageOutput::from_requeue(Some(expires_at)),
    }
}
