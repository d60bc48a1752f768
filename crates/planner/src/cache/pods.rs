//! How a TApp's pods enter and leave the cache.

use super::{
    tapp::CachedTApp,
    terminal_pods::{compute_final_status, keeps_recorded_finish},
};
use crate::{manifest::PULL_CONTAINER, spec::InstanceRevision, tracking::DeletionCause};
use std::{sync::Arc, time::Duration};
use tapp_state::{
    Time,
    model::{
        meta::{Identity, Version},
        pod::{ContainerErrorKind, Pod},
        pod_index::{Ordinal, PodIndex},
        template::Hash,
    },
    tracked_pod::{Phase, TrackedPod},
};

/// A duration that has just ended, for metrics.
#[derive(Clone, Copy, Debug)]
pub enum Timing {
    /// The time that a pod spent in a phase of an update.
    Phase(Phase, Duration),
    /// The time from a drain to Ready.
    OutOfService(Duration),
}

#[derive(Clone, Debug)]
pub(crate) struct PrePullPod {
    pub pod: Arc<Pod>,
    pub since: Time,
    /// Kept, because the kubelet replaces the registry's message with its own while it backs off.
    pub pull_error: Option<String>,
}

impl CachedTApp {
    pub(super) fn upsert_pod(&mut self, mut pod: Pod, now: Time) -> Vec<Timing> {
        if pod.labels != self.shared_labels {
            self.shared_labels = pod.labels;
        }
        pod.labels = self.shared_labels.clone();
        if let Some(index) = PodIndex::from_pod_name(&self.key.name, pod.name()) {
            return self.upsert_instance_pod(index, pod, now);
        }
        if let Some(key) = pod.pre_pull {
            self.upsert_pre_pull_pod(key, pod, now);
        }
        Vec::new()
    }

    fn upsert_pre_pull_pod(&mut self, key: Hash, pod: Pod, now: Time) {
        let cached = self.pre_pull_pods.get(&key);
        if !pod.identity.supersedes(cached.map(|cached| &cached.pod.identity)) {
            return;
        }
        let cached = cached.filter(|cached| cached.pod.identity.uid == pod.identity.uid);
        let find_error = |kind| {
            pod.containers.iter().filter(|container| container.name.starts_with(PULL_CONTAINER)).find_map(|container| {
                let error = container.get_error().filter(|error| error.kind == kind)?;
                Some(format!("{}: {}", container.image, error.detail))
            })
        };
        let earlier_error = cached.and_then(|cached| cached.pull_error.clone());
        let pull_error = find_error(ContainerErrorKind::Pull)
            .or(earlier_error)
            .or_else(|| find_error(ContainerErrorKind::PullBackOff));
        let since = cached.map_or(now, |cached| cached.since);
        self.pre_pull_pods.insert(key, PrePullPod { pod: Arc::new(pod), since, pull_error });
    }

    fn upsert_instance_pod(&mut self, index: PodIndex, pod: Pod, now: Time) -> Vec<Timing> {
        self.conflicting_pods.remove(&index);
        let cached = self.find_any_pod(index).map(|tracked| tracked.pod.clone());
        if !pod.identity.supersedes(cached.as_ref().map(|cached| &cached.identity)) {
            return Vec::new();
        }
        self.changed_ordinals.insert(index.ordinal);
        cached.iter().for_each(|cached| self.node_templates.remove(cached));
        self.node_templates.add(&pod);

        let mut timings = Vec::new();
        match cached.filter(|cached| cached.identity.uid == pod.identity.uid) {
            Some(old) => {
                self.template_change_count += u64::from(old.managed.template != pod.managed.template);
                if pod.terminating {
                    self.record_lost_pod(index);
                }
                timings = self.get_pod_mut(index).map_or_default(|tracked| update_pod(tracked, pod, now));
            }
            None => self.insert_pod(index, pod, now),
        }
        self.record_finish(index.ordinal);
        timings
    }

    fn insert_pod(&mut self, index: PodIndex, pod: Pod, now: Time) {
        let ordinal = index.ordinal;
        let (is_terminating, group_size) = (pod.terminating, pod.group_size);
        let mut tracked = TrackedPod::new(index, pod, now);
        // The predecessor of a lost pod may have served on the same revision.
        let is_for_update = matches!(self.deletion_causes.get(&ordinal), Some(DeletionCause::Update(_)));
        tracked.has_served = tracked.pod.has_started() || (self.may_be_lost(ordinal) && !is_for_update);

        let pods = self.instances.entry(ordinal).or_insert_with(|| Vec::with_capacity(1));
        match pods.binary_search_by_key(&index, |other| other.index) {
            Ok(position) => pods[position] = tracked,
            Err(position) => pods.insert(position, tracked),
        }
        self.pod_turnover_count += 1;
        if is_terminating {
            self.record_lost_pod(index);
        } else if self.get_pod(index).is_some() {
            self.deletion_causes.remove(&ordinal);
            self.dry_runs.uncreatable.remove(&ordinal);
        }
        if self.get_pods(ordinal).len() >= group_size as usize {
            self.pending_creations.remove(&ordinal);
        }
    }

    /// Returns whether the pod was, or had the name of, one of ours.
    pub(super) fn remove_pod(&mut self, deleted: &Identity) -> bool {
        let Some(index) = PodIndex::from_pod_name(&self.key.name, &deleted.name) else {
            return self.pre_pull_pods.extract_if(.., |_, cached| cached.pod.identity.is_deleted_by(deleted)).count()
                > 0;
        };
        self.conflicting_pods.remove(&index);
        let cached = self.find_any_pod(index).map(|tracked| tracked.pod.clone());
        if let Some(pod) = cached.filter(|pod| pod.identity.is_deleted_by(deleted)) {
            self.record_lost_pod(index);
            self.changed_ordinals.insert(index.ordinal);
            self.node_templates.remove(&pod);
            self.pod_turnover_count += 1;
            let pods = self.instances.entry(index.ordinal).or_default();
            pods.retain(|tracked| tracked.index != index);
            if pods.is_empty() {
                self.instances.remove(&index.ordinal);
            }
        }
        true
    }

    /// The watch has shown the pod at `version`, so it need not be read by name.
    pub(super) fn confirm_pod(&mut self, index: PodIndex, version: Version) {
        let is_confirmed =
            |tracked: &TrackedPod| tracked.refresh_at.is_some() && tracked.pod.identity.version <= version;
        if self.find_any_pod(index).is_some_and(is_confirmed)
            && let Some(tracked) = self.get_pod_mut(index)
        {
            tracked.refresh_at = None;
        }
    }

    /// Records what the instance ran, unless the cause of the deletion is already known.
    pub(super) fn record_lost_pod(&mut self, index: PodIndex) {
        let Some(tracked) = self.get_pod(index) else { return };
        let cause = DeletionCause::Lost {
            revision: get_actual_revision(self.get_pods(index.ordinal)),
            was_ready: tracked.pod.ready,
        };
        self.record_deletion_cause(index.ordinal, cause);
    }

    /// A pod that is deleted also ends as Succeeded or Failed, so only one that ended by itself counts.
    pub(super) fn record_finish(&mut self, ordinal: Ordinal) {
        let (spec, pods) = (&self.spec, self.get_pods(ordinal));
        if spec.error.is_some() || !spec.is_desired(ordinal) || pods.iter().any(TrackedPod::is_being_deleted) {
            return;
        }
        if self.finished.get(&ordinal).is_some_and(|recorded| keeps_recorded_finish(spec, pods, *recorded)) {
            return;
        }
        match compute_final_status(spec, pods) {
            Some(status) => _ = self.finished.insert(ordinal, status),
            // Deleting a finished group's pods one by one must not erase the record.
            None if pods.len() < spec.revision.layout.group_size as usize => {}
            None => _ = self.finished.remove(&ordinal),
        }
    }

    /// Pre-pull pods and stray pods included.
    pub(super) fn list_all_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        let pods = self.instances.values().flatten().map(|tracked| &tracked.pod);
        pods.chain(self.pre_pull_pods.values().map(|pre_pull| &pre_pull.pod))
    }
}

fn update_pod(tracked: &mut TrackedPod, pod: Pod, now: Time) -> Vec<Timing> {
    let (phase, phase_since, out_of_service_since) = (tracked.phase, tracked.phase_since, tracked.out_of_service_since);
    tracked.update(pod, now);
    let mut timings = Vec::new();
    if tracked.phase != phase && phase.is_update() {
        timings.push(Timing::Phase(phase, now.since(phase_since)));
    }
    if let Some(since) = out_of_service_since
        && tracked.pod.ready
        && !tracked.phase.is_update()
    {
        timings.push(Timing::OutOfService(now.since(since)));
    }
    timings
}

/// Whether the pod has the template, group size and claim templates that `revision` gives it.
pub(crate) fn follows_revision(tracked: &TrackedPod, revision: InstanceRevision) -> bool {
    let pod = &tracked.pod;
    pod.managed.template == Some(revision.get_template_hash(tracked.index.member))
        && pod.group_size == revision.size
        && pod.followed_claims == revision.claims
}

/// What the pods of an instance follow, if they all exist and agree.
pub(crate) fn get_actual_revision(pods: &[TrackedPod]) -> Option<InstanceRevision> {
    let (leader, last) = (&pods.first()?.pod, &pods.last()?.pod);
    let revision = InstanceRevision {
        leader: leader.managed.template?,
        worker: last.managed.template?,
        size: leader.group_size,
        claims: leader.followed_claims,
    };
    (pods.len() == revision.size as usize && pods.iter().all(|tracked| follows_revision(tracked, revision)))
        .then_some(revision)
}

/// Whether every member exists, and none is being deleted.
pub(crate) fn has_all_members(pods: &[TrackedPod]) -> bool {
    pods.first().is_some_and(|first| first.pod.group_size as usize == pods.len())
        && !pods.iter().any(TrackedPod::is_being_deleted)
}
