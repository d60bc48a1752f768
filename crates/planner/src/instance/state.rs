//! What the stages of a plan need to know about one instance.

use super::{
    availability::{Trust, compute_availability_times, is_outside_selector},
    failure::get_start_deadline,
};
use crate::{
    cache::{CachedTApp, Snapshot, follows_revision, get_actual_revision, has_all_members},
    spec::{InstanceRevision, Spec},
};
use tapp_state::{
    Time,
    model::{
        pod::{PodPhase, ReadinessGate},
        pod_index::Ordinal,
        time::select_earliest,
    },
    tracked_pod::{DisruptionLevel, TrackedPod},
};

/// What the spec and the record of finished instances ask of an ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DesiredState {
    /// It should have pods.
    Running,
    /// `spec.statuses` stops it.
    Killed,
    /// It has run to completion.
    Finished,
    /// Its ordinal is not below `spec.replicas`.
    Excess,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstanceState {
    pub desired: DesiredState,
    /// What the update revision gives it.
    pub update_revision: InstanceRevision,
    /// What its pods follow, if they all exist and agree.
    pub actual_revision: Option<InstanceRevision>,
    /// Whether the stable revision gives it something else.
    pub is_changed_by_update: bool,
    /// Whether its crashes on the update revision can fail the rollout: during it, or during its bake.
    pub is_in_rollout: bool,
    pub is_forced: bool,
    pub is_below_partition: bool,
    pub is_on_hold: bool,

    pub has_pods: bool,
    /// Every member exists, and none is being deleted.
    pub has_all_members: bool,
    pub is_ready: bool,
    /// Ready for long enough, selected, and not being updated. Status counts these.
    pub is_available: bool,
    /// Available for the budget, where a resize that stops nothing is no obstacle, and only our own clock counts.
    pub is_serving: bool,
    pub is_outside_selector: bool,
    pub is_kubelet_unresponsive: bool,
    /// A patched container has not started in time, and its kubelet says only that it is backing off.
    pub has_start_timed_out: bool,

    /// How far an update in place has got, on the pod that is furthest.
    pub disruption: DisruptionLevel,
    /// It runs the update revision, or is certain to: a write or a new pod is taking it there.
    pub is_on_update_revision: bool,
    /// Its pods follow the update revision, and no restart or resize is outstanding.
    pub is_up_to_date: bool,
    /// It stays as it is until its pods or the spec change, or an update begins on it.
    pub is_idle: bool,
}

impl InstanceState {
    pub fn is_desired(&self) -> bool {
        self.desired == DesiredState::Running
    }

    pub fn is_paused_or_partitioned(&self, spec: &Spec) -> bool {
        spec.paused || self.is_below_partition
    }

    pub fn is_updating(&self) -> bool {
        self.disruption > DisruptionLevel::None
    }

    /// Up to date, and no longer restarting for that.
    pub fn is_updated(&self) -> bool {
        self.is_up_to_date && self.disruption < DisruptionLevel::Stop
    }

    /// Whether it counts against the exposure limit before any update begins or continues in this plan.
    pub fn is_exposed(&self) -> bool {
        let is_unavailable = self.is_changed_by_update && !self.is_serving;
        let is_moving = self.is_updating() && !self.is_on_hold;
        self.is_desired()
            && self.is_on_update_revision
            && !self.is_kubelet_unresponsive
            && (is_unavailable || is_moving)
    }
}

/// Also returns when the state changes with no event.
pub(super) fn compute_instance_state(snapshot: &Snapshot, ordinal: Ordinal) -> (InstanceState, Option<Time>) {
    let Snapshot { tapp, spec, now, history, .. } = *snapshot;
    let (pods, stray_pods) = tapp.split_stray_pods(ordinal);
    let update_revision = spec.revision.get_instance_revision(ordinal);
    let actual_revision = get_actual_revision(pods);
    let has_all_members = has_all_members(pods);
    let is_ready =
        has_all_members && pods.iter().all(|tracked| tracked.pod.ready && tracked.pod.phase == PodPhase::Running);
    let disruption = pods.iter().map(TrackedPod::get_disruption).max().unwrap_or(DisruptionLevel::None);
    let is_changed_by_update = snapshot.is_changed_by_update(ordinal);
    let is_baking = history.bake_baseline.is_some() && snapshot.differs_from_update(history.bake_baseline, ordinal);
    let is_outside_selector = is_ready && pods.iter().any(|tracked| is_outside_selector(snapshot, &tracked.pod));

    let mut expires_at = None;
    let mut has_passed = |time: Option<Time>| {
        expires_at = select_earliest(expires_at, time.and_then(|time| time.filter_future(now)));
        time.is_some_and(|time| time <= now)
    };
    let is_proven = !is_baking && actual_revision == history.stable.map(|stable| stable.get_instance_revision(ordinal));
    let can_serve = is_ready && !is_outside_selector && disruption <= DisruptionLevel::Resize;
    let times = can_serve
        .then(|| compute_availability_times(snapshot, pods, if is_proven { Trust::Proven } else { Trust::Unproven }));
    let is_available = has_passed(times.map(|times| times.available_at)) && disruption == DisruptionLevel::None;
    let is_serving = has_passed(times.map(|times| times.serving_at));
    let is_kubelet_unresponsive = has_passed(pods.iter().filter_map(TrackedPod::get_kubelet_deadline).min());
    let has_start_timed_out = has_passed(pods.iter().filter_map(get_start_deadline).min());

    let is_up_to_date = !pods.is_empty()
        && pods.iter().all(|tracked| {
            follows_revision(tracked, update_revision)
                && !tracked.pod.managed.requires_update()
                && !tracked.pod.has_unapplied_image()
        });
    let mut state = InstanceState {
        desired: get_desired_state(tapp, ordinal),
        update_revision,
        actual_revision,
        is_changed_by_update,
        is_in_rollout: is_changed_by_update || is_baking,
        is_forced: spec.is_forced(ordinal),
        is_below_partition: spec.is_below_partition(ordinal),
        is_on_hold: pods.iter().any(|tracked| tracked.pod.managed.hold),
        has_pods: !pods.is_empty(),
        has_all_members,
        is_ready,
        is_available,
        is_serving,
        is_outside_selector,
        is_kubelet_unresponsive,
        has_start_timed_out,
        disruption,
        is_on_update_revision: is_on_update_revision(tapp, ordinal, has_all_members),
        is_up_to_date,
        is_idle: false,
    };
    state.is_idle =
        stray_pods.is_empty() && state.desired != DesiredState::Excess && is_idle(snapshot, ordinal, &state);
    (state, expires_at)
}

fn get_desired_state(tapp: &CachedTApp, ordinal: Ordinal) -> DesiredState {
    if ordinal >= tapp.spec.replicas {
        DesiredState::Excess
    } else if tapp.spec.killed.contains(&ordinal) {
        DesiredState::Killed
    } else if tapp.finished.contains_key(&ordinal) {
        DesiredState::Finished
    } else {
        DesiredState::Running
    }
}

fn is_on_update_revision(tapp: &CachedTApp, ordinal: Ordinal, has_all_members: bool) -> bool {
    let (pods, update) = (tapp.get_pods(ordinal), tapp.spec.revision.get_instance_revision(ordinal));
    if !has_all_members {
        let creating = tapp.pending_creations.get(&ordinal).copied();
        if let Some(revision) = creating.or_else(|| tapp.deletion_causes.get(&ordinal)?.get_revision()) {
            return revision == update;
        }
    }
    // A group whose first member is patched must be completed. A pending patch may be for any revision.
    let is_patched = |tracked: &TrackedPod| {
        (tracked.pod.managed.baseline.is_some() && follows_revision(tracked, update))
            || tracked.get_pending_disruption() == DisruptionLevel::Stop
    };
    !pods.is_empty() && (pods.iter().all(|tracked| follows_revision(tracked, update)) || pods.iter().any(is_patched))
}

fn is_idle(snapshot: &Snapshot, ordinal: Ordinal, state: &InstanceState) -> bool {
    let (tapp, spec) = (snapshot.tapp, snapshot.spec);
    if !state.has_pods {
        return !state.is_desired() || !(tapp.may_be_lost(ordinal) || state.is_on_update_revision);
    }
    // Whether a paused or partitioned group must move depends on the stored revisions too.
    let is_held_back = state.is_paused_or_partitioned(spec);
    let may_need_repair =
        !state.is_up_to_date && is_held_back && state.actual_revision.is_some_and(|revision| revision.size > 1);
    state.is_desired()
        && state.is_available
        && state.actual_revision.is_some()
        && !may_need_repair
        && tapp.get_pods(ordinal).iter().all(is_pod_idle)
}

fn is_pod_idle(tracked: &TrackedPod) -> bool {
    let (pod, managed) = (&tracked.pod, &tracked.pod.managed);
    (pod.gate == ReadinessGate::Open || !pod.has_gate)
        && tracked.unconfirmed_write.is_none()
        && tracked.refresh_at.is_none()
        && managed.settling_since.is_none()
        && managed.deferred_claim_templates.is_none()
        && !managed.requires_update()
        && (pod.group_size == 1 || pod.count_crashes() == 0)
        && pod.find_container_error().is_none()
}
