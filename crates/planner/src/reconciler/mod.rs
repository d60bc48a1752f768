//! Decides which TApp is planned when, and whose request is sent next. The controller and the simulation both run it.

mod requeue_timers;
mod server_load;
mod status_throttle;
mod work_queue;

use crate::{
    action::{Action, ActionResult, Request},
    cache::Cache,
    plan::{PlanMemory, plan},
    spec::Settings,
    status::{Summary, compute_summary, count_phases},
};
use requeue_timers::RequeueTimers;
use server_load::ServerLoad;
use status_throttle::StatusThrottle;
use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};
use tapp_state::{Key, Time, tracked_pod::Phase};
use work_queue::WorkQueue;

/// The limits on requests.
#[derive(Clone, Copy, Debug)]
pub struct ConcurrencyLimits {
    /// Requests in flight.
    pub max_in_flight: usize,
    /// TApps that have requests in flight.
    pub max_active_tapps: usize,
}

/// An action whose request has been taken from the queue.
#[derive(Clone, Debug)]
pub struct DispatchedAction {
    /// Its TApp.
    pub key: Key,
    /// The UID of that TApp.
    pub uid: String,
    /// The generation that it was planned for.
    pub generation: i64,
    /// What the request does.
    pub action: Action,
}

/// What is kept between the plans of one TApp.
#[derive(Clone, Debug, Default)]
struct TAppMemory {
    uid: String,
    /// The generation of the latest plan.
    generation: i64,
    plan: PlanMemory,
    status_throttle: StatusThrottle,
    summary: Summary,
}

/// The controller's loop, without its I/O.
#[derive(Clone, Debug)]
pub struct Reconciler {
    /// The caller feeds it the watches' events.
    pub cache: Cache,
    /// The caller keeps them up to date.
    pub settings: Settings,
    limits: ConcurrencyLimits,
    memories: HashMap<Key, TAppMemory>,
    timers: RequeueTimers,
    queue: WorkQueue,
    load: ServerLoad,
}

impl Reconciler {
    /// It knows nothing until its cache has listed every kind.
    pub fn new(settings: Settings, limits: ConcurrencyLimits) -> Reconciler {
        Reconciler {
            cache: Cache::default(),
            settings,
            limits,
            memories: HashMap::new(),
            timers: RequeueTimers::default(),
            queue: WorkQueue::new(limits.max_in_flight, limits.max_active_tapps),
            load: ServerLoad::default(),
        }
    }

    /// Plans one TApp that has changed or whose timer is due. Returns the plan's effort, or None if there is none.
    pub fn plan_next(&mut self, now: Time) -> Option<usize> {
        if !self.cache.has_listed_all() {
            return None;
        }
        self.schedule_changed_tapps(now);
        let key = self.timers.pop_due(now)?;
        let Some(tapp) = self.cache.get_tapp_mut(&key).filter(|tapp| !tapp.terminating) else {
            self.memories.remove(&key);
            self.queue.forget(&key);
            return Some(0);
        };
        tapp.expire_entries(now);
        let changed_ordinals = std::mem::take(&mut tapp.changed_ordinals);
        let memory = self.memories.entry(key.clone()).or_default();
        if memory.uid != tapp.identity.uid {
            *memory = TAppMemory { uid: tapp.identity.uid.clone(), ..TAppMemory::default() };
        }
        memory.generation = tapp.generation;

        let snapshot = self.cache.get_snapshot(&key, &self.settings, now)?;
        memory.plan.instance_states.invalidate(&snapshot, changed_ordinals);
        let mut plan = plan(snapshot, &memory.plan);
        memory.summary = compute_summary(&plan);
        let output = memory.status_throttle.plan_status_write(&plan, &memory.summary, &self.load)
            + std::mem::take(&mut plan.output);
        let effort = plan.effort;
        memory.plan.record_plan(plan);

        self.queue.replace_actions(&key, output.actions);
        self.timers.delay_next_plan(&key, effort, self.queue.has_backlog(&key), now);
        if let Some(time) = output.requeue_at {
            self.timers.request_plan(&key, time);
        }
        Some(effort)
    }

    /// Actions that were planned for an earlier spec are dropped at once, though the next plan may be delayed.
    fn schedule_changed_tapps(&mut self, now: Time) {
        for key in self.cache.take_changed_keys() {
            let tapp = self.cache.get(&key).map(|(tapp, _)| tapp).filter(|tapp| !tapp.terminating);
            let planned = self.memories.get(&key).map(|memory| (&memory.uid, memory.generation));
            if planned != tapp.map(|tapp| (&tapp.identity.uid, tapp.generation)) {
                self.queue.replace_actions(&key, Vec::new());
            }
            self.timers.request_plan(&key, now);
        }
    }

    /// Whether a request can be sent now.
    pub fn can_dispatch(&mut self, now: Time) -> bool {
        self.queue.peek(now).is_some()
    }

    /// Takes the next action from the queue. The caller sends its request, and reports the result to `complete`.
    pub fn dispatch(&mut self, now: Time) -> Option<(DispatchedAction, Request)> {
        loop {
            let (key, action) = self.queue.pop(now)?;
            let Some((tapp, _)) = self.cache.get(&key) else {
                self.queue.record_completion(&key, &action);
                continue;
            };
            let request = tapp.build_request(&action, &self.settings, now);
            let (uid, generation) = (tapp.identity.uid.clone(), tapp.generation);
            self.load.record_send(now);
            self.cache.begin_action(&key, &action, now);
            if let (Action::WriteStatus(_), Some(memory)) = (&action, self.memories.get_mut(&key)) {
                memory.status_throttle.record_sync(now);
            }
            return Some((DispatchedAction { key, uid, generation, action }, request));
        }
    }

    /// Takes the result of a request, which took `latency`.
    pub fn complete(&mut self, dispatched: &DispatchedAction, result: &ActionResult, latency: Duration, now: Time) {
        let DispatchedAction { key, uid, action, .. } = dispatched;
        self.load.record_latency(latency);
        self.queue.record_completion(key, action);
        self.timers.request_plan(key, now);
        self.cache.apply_action_result(key, uid, action, result, now);
    }

    /// When `plan_next` has something to do with no event.
    pub fn get_plan_timer(&self) -> Option<Time> {
        self.timers.get_next_timer().filter(|_| self.cache.has_listed_all())
    }

    /// When `dispatch` has something to do with no event.
    pub fn get_dispatch_timer(&self) -> Option<Time> {
        self.queue.get_next_timer()
    }

    /// How long to let responses gather, with `in_flight_count` requests in flight.
    pub fn compute_batch_delay(&self, in_flight_count: usize) -> Duration {
        self.load.compute_batch_delay(in_flight_count)
    }

    /// The actions that wait for a free slot.
    pub fn count_queued_actions(&self) -> usize {
        self.queue.count_actions()
    }

    /// The summary of each TApp's latest plan.
    pub fn list_summaries(&self) -> impl Iterator<Item = (&Key, &Summary)> {
        self.memories.iter().map(|(key, memory)| (key, &memory.summary))
    }

    /// For each phase: how many instances of the TApp are in it, and since when the first of them has been.
    pub fn count_phases(&self, key: &Key, now: Time) -> BTreeMap<Phase, (u32, Time)> {
        self.cache.get_snapshot(key, &self.settings, now).map_or_default(|snapshot| count_phases(&snapshot))
    }

    /// Makes the next plans look at every instance and claim. They must plan the same actions.
    pub fn clear_plan_caches(&mut self) {
        for memory in self.memories.values_mut() {
            (memory.plan.instance_states, memory.plan.last_claim_check) = Default::default();
        }
    }

    /// Forgets everything, requests in flight included, as after a restore of etcd.
    pub fn reset(&mut self) {
        *self = Reconciler::new(self.settings.clone(), self.limits);
    }
}
