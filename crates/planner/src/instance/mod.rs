//! The state of each instance, from one pass over them.
//!
//! The state of an idle instance is cached until its pods change, and equal neighbours share an entry. So the cost of
//! a plan follows the instances that are changing, and not the size of the TApp.

mod availability;
mod failure;
mod state;

pub use {failure::*, state::*};

use crate::cache::{CachedTApp, Snapshot};
use rangemap::RangeMap;
use std::{collections::BTreeSet, ops::RangeInclusive};
use tapp_state::{
    Time,
    model::{
        pod_index::{Ordinal, PodIndex},
        template::Hash,
        time::select_earliest,
    },
    tracked_pod::{Phase, TrackedPod},
};

/// One instance.
#[derive(Clone, Copy)]
pub struct Instance<'a> {
    pub ordinal: Ordinal,
    pub pods: &'a [TrackedPod],
    pub state: &'a InstanceState,
}

/// The states of a TApp's instances, in order of ordinal. A predicate sees only the state, so it runs once a range.
pub struct InstanceStates<'a> {
    tapp: &'a CachedTApp,
    /// Only idle instances share a range.
    ranges: Vec<(RangeInclusive<Ordinal>, InstanceState)>,
    /// When a state changes with no event.
    pub requeue_at: Option<Time>,
    /// What to add to the cache.
    pub newly_idle: Vec<(Ordinal, InstanceState)>,
}

/// Everything outside an instance that its state depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct CacheKey {
    generation: i64,
    stable: Option<Hash>,
    bake_baseline: Option<Hash>,
    is_failure_recorded: bool,
}

/// The states of idle instances, from earlier plans.
#[derive(Clone, Debug, Default)]
pub struct InstanceStateCache {
    key: CacheKey,
    states: RangeMap<Ordinal, InstanceState>,
}

impl InstanceStateCache {
    /// Drops the entries that `snapshot` outdates. `changed` has the instances that changed since the last call.
    pub fn invalidate(&mut self, snapshot: &Snapshot, changed: BTreeSet<Ordinal>) {
        let history = &snapshot.history;
        let key = CacheKey {
            generation: snapshot.tapp.generation,
            stable: history.stable.map(|revision| revision.hash),
            bake_baseline: history.bake_baseline.map(|revision| revision.hash),
            is_failure_recorded: history.is_failure_recorded,
        };
        if key != self.key {
            *self = InstanceStateCache { key, states: RangeMap::new() };
        }
        for ordinal in changed.into_iter().filter(|ordinal| *ordinal < snapshot.spec.replicas) {
            self.states.remove(ordinal..ordinal + 1);
        }
    }

    pub fn extend(&mut self, states: Vec<(Ordinal, InstanceState)>) {
        self.states.extend(states.into_iter().map(|(ordinal, state)| (ordinal..ordinal + 1, state)));
    }
}

/// The state of every ordinal below `spec.replicas`, and of every other that has a pod.
pub fn compute_instance_states<'a>(snapshot: &Snapshot<'a>, cache: &InstanceStateCache) -> InstanceStates<'a> {
    let (tapp, replicas) = (snapshot.tapp, snapshot.spec.replicas);
    let mut states = InstanceStates { tapp, ranges: Vec::new(), requeue_at: None, newly_idle: Vec::new() };
    let mut next_ordinal = 0;
    for (range, state) in cache.states.iter() {
        (next_ordinal..range.start).for_each(|ordinal| states.push_computed(snapshot, ordinal));
        states.ranges.push((range.start..=range.end - 1, *state));
        next_ordinal = range.end;
    }
    let excess = tapp.instances.range(replicas..).map(|(ordinal, _)| *ordinal);
    (next_ordinal..replicas).chain(excess).for_each(|ordinal| states.push_computed(snapshot, ordinal));
    states
}

impl InstanceStates<'_> {
    fn push_computed(&mut self, snapshot: &Snapshot, ordinal: Ordinal) {
        let (state, expires_at) = compute_instance_state(snapshot, ordinal);
        self.requeue_at = select_earliest(self.requeue_at, expires_at);
        if state.is_idle && expires_at.is_none() {
            self.newly_idle.push((ordinal, state));
        }
        self.ranges.push((ordinal..=ordinal, state));
    }

    pub fn count(&self, predicate: impl Fn(&InstanceState) -> bool) -> u32 {
        let matching = self.ranges.iter().filter(|(_, state)| predicate(state));
        matching.map(|(ordinals, _)| ordinals.end() - ordinals.start() + 1).sum()
    }

    pub fn any(&self, predicate: impl Fn(&InstanceState) -> bool) -> bool {
        self.ranges.iter().any(|(_, state)| predicate(state))
    }

    /// The matching instances, lazily.
    pub fn filter(&self, predicate: impl Fn(&InstanceState) -> bool) -> impl DoubleEndedIterator<Item = Instance<'_>> {
        self.filter_ranges(predicate).flat_map(InstanceRange::iter)
    }

    pub fn get(&self, ordinal: Ordinal) -> Option<Instance<'_>> {
        let (ordinals, state) =
            self.ranges.get(self.ranges.partition_point(|(ordinals, _)| *ordinals.end() < ordinal))?;
        ordinals.contains(&ordinal).then(|| Instance { ordinal, pods: self.tapp.get_pods(ordinal), state })
    }

    /// The pods of desired instances that match `predicate`. It may depend only on what a pod follows and should
    /// follow, or be false for every idle pod, since a range is skipped if its first instance has no match.
    pub fn filter_desired_pods(&self, predicate: impl Fn(&TrackedPod) -> bool) -> Vec<&TrackedPod> {
        let ranges =
            self.filter_ranges(InstanceState::is_desired).filter(|range| range.first.pods.iter().any(&predicate));
        ranges
            .flat_map(InstanceRange::iter)
            .flat_map(|instance| instance.pods)
            .filter(|tracked| predicate(tracked))
            .collect()
    }

    /// The instances that are not idle.
    pub fn list_active(&self) -> impl DoubleEndedIterator<Item = Instance<'_>> {
        self.filter(|state| !state.is_idle)
    }

    pub fn filter_ranges(
        &self,
        predicate: impl Fn(&InstanceState) -> bool,
    ) -> impl DoubleEndedIterator<Item = InstanceRange<'_>> {
        self.ranges.iter().filter(move |(_, state)| predicate(state)).map(|(ordinals, state)| {
            let (ordinal, last) = (*ordinals.start(), *ordinals.end());
            InstanceRange {
                first: Instance { ordinal, pods: self.tapp.get_pods(ordinal), state },
                last,
                tapp: self.tapp,
            }
        })
    }

    /// How many states this plan has handled one by one.
    pub fn count_ranges(&self) -> usize {
        self.ranges.len()
    }
}

/// Neighbouring instances with the same state.
#[derive(Clone, Copy)]
pub struct InstanceRange<'a> {
    pub first: Instance<'a>,
    last: Ordinal,
    tapp: &'a CachedTApp,
}

impl<'a> InstanceRange<'a> {
    pub fn get_ordinals(self) -> RangeInclusive<Ordinal> {
        self.first.ordinal..=self.last
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = Instance<'a>> {
        self.get_ordinals().map(move |ordinal| Instance { ordinal, pods: self.tapp.get_pods(ordinal), ..self.first })
    }
}

impl Instance<'_> {
    pub fn get_leader_index(&self) -> PodIndex {
        PodIndex::for_leader(self.ordinal)
    }

    /// The phase of the pod that is furthest from serving.
    pub fn get_phase(&self) -> Phase {
        let phases = self.pods.iter().map(|tracked| tracked.phase);
        match (self.state.desired, phases.max_by_key(|phase| (*phase == Phase::Terminating, phase.is_update(), *phase)))
        {
            (DesiredState::Finished, _) => Phase::Finished,
            (DesiredState::Killed, None) => Phase::Killed,
            (_, None) => Phase::Missing,
            (_, Some(Phase::Serving)) if !self.state.has_all_members => Phase::Pending,
            (_, Some(Phase::Serving)) if !self.state.is_available => Phase::Starting,
            (_, Some(phase)) => phase,
        }
    }
}
