//! Which TApp is planned when.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};
use tapp_state::{Key, Time};

/// After a plan that took more effort, the next comes later and takes in more changes at once.
const DELAY_PER_EFFORT: Duration = Duration::from_micros(80);
/// With a backlog, a later plan keeps the API server just as busy.
const BACKLOG_MULTIPLIER: u32 = 10;
/// Queued actions are no older than this when they are sent.
const MAX_DELAY: Duration = Duration::from_millis(120);

#[derive(Clone, Debug, Default)]
struct PlanTimes {
    plan_at: Option<Time>,
    not_before: Time,
}

#[derive(Clone, Debug, Default)]
pub(super) struct RequeueTimers {
    tapps: HashMap<Key, PlanTimes>,
    timers: BTreeSet<(Time, Key)>,
}

impl RequeueTimers {
    /// Requests a plan at `at`, unless one is due earlier.
    pub fn request_plan(&mut self, key: &Key, at: Time) {
        let times = self.tapps.entry(key.clone()).or_default();
        let at = at.max(times.not_before);
        if times.plan_at.is_none_or(|planned| at < planned) {
            if let Some(planned) = times.plan_at.replace(at) {
                self.timers.remove(&(planned, key.clone()));
            }
            self.timers.insert((at, key.clone()));
        }
    }

    pub fn get_next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// The TApp is forgotten, until it is named again.
    pub fn pop_due(&mut self, now: Time) -> Option<Key> {
        self.get_next_timer().filter(|at| *at <= now)?;
        let (_, key) = self.timers.pop_first()?;
        self.tapps.remove(&key);
        Some(key)
    }

    pub fn delay_next_plan(&mut self, key: &Key, effort: usize, has_backlog: bool, now: Time) {
        let multiplier = if has_backlog { BACKLOG_MULTIPLIER } else { 1 };
        let delay = (DELAY_PER_EFFORT * multiplier * effort as u32).min(MAX_DELAY);
        self.tapps.entry(key.clone()).or_default().not_before = now + delay;
    }
}
