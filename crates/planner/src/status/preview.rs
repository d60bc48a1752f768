//! Views of a snapshot for people and for metrics, made by the code that plans.

use crate::{
    cache::{CachedTApp, PrePullPod, Snapshot},
    instance::{Instance, InstanceStateCache, compute_instance_states},
};
use std::collections::{BTreeMap, BTreeSet};
use tapp_state::{
    Time,
    model::{image::Image, pod_index::Ordinal},
    tracked_pod::Phase,
};

/// One instance, as the plugin shows it.
#[derive(Clone, Debug)]
pub struct InstanceView {
    /// Its ordinal.
    pub ordinal: Ordinal,
    /// Whether it should have pods.
    pub is_desired: bool,
    /// The phase of the pod that is furthest from serving.
    pub phase: Phase,
    /// When we saw that phase begin. None if it has no pod.
    pub phase_since: Option<Time>,
    /// Whether it follows the update revision, and is no longer restarting for that.
    pub updated: bool,
}

/// Every instance, in order of ordinal.
pub fn compute_preview(snapshot: Snapshot) -> Vec<InstanceView> {
    let instances = compute_instance_states(&snapshot, &InstanceStateCache::default());
    let build_view = |instance: Instance| {
        let (phase, phase_since) = get_phase_with_pulls(snapshot.tapp, &instance);
        let (is_desired, updated) = (instance.state.is_desired(), instance.state.is_updated());
        InstanceView { ordinal: instance.ordinal, is_desired, phase, phase_since, updated }
    };
    instances.filter(|_| true).map(build_view).collect()
}

/// The pre-pull pod that a serving instance waits for.
fn find_pre_pull_pod<'a>(tapp: &'a CachedTApp, instance: &Instance) -> Option<&'a PrePullPod> {
    if instance.state.is_up_to_date || instance.get_phase() != Phase::Serving {
        return None;
    }
    tapp.pre_pull_pods
        .values()
        .find(|pre_pull| instance.pods.iter().any(|tracked| tracked.pod.node == pre_pull.pod.node))
}

/// Also returns since when.
fn get_phase_with_pulls(tapp: &CachedTApp, instance: &Instance) -> (Phase, Option<Time>) {
    match find_pre_pull_pod(tapp, instance) {
        Some(pre_pull) => (Phase::Pulling, Some(pre_pull.since)),
        None => (instance.get_phase(), instance.pods.iter().map(|tracked| tracked.phase_since).max()),
    }
}

/// For each phase: how many instances are in it, and since when the first of them has been.
pub(crate) fn count_phases(snapshot: &Snapshot) -> BTreeMap<Phase, (u32, Time)> {
    let mut phases = BTreeMap::new();
    for instance in compute_instance_states(snapshot, &InstanceStateCache::default()).filter(|_| true) {
        let (phase, entered_at) = get_phase_with_pulls(snapshot.tapp, &instance);
        let (count, since) = phases.entry(phase).or_insert((0, snapshot.now));
        *count += 1;
        *since = entered_at.unwrap_or(snapshot.now).min(*since);
    }
    phases
}

/// The number of image references that run under more than one digest.
pub fn count_digest_skew(tapp: &CachedTApp) -> usize {
    let mut digests = BTreeMap::<_, BTreeSet<_>>::new();
    let pods = tapp.instances.values().flatten().filter(|member| !member.is_updating()).map(|member| &member.pod);
    for container in pods.flat_map(|pod| pod.list_long_running_containers()).filter(|container| container.is_running())
    {
        digests.entry(&container.image).or_default().extend(Image::parse(container.get_image_id()).digest);
    }
    digests.values().filter(|digests| digests.len() > 1).count()
}
