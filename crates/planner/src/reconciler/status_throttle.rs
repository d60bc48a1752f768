//! When status is worth a write.

use super::server_load::ServerLoad;
use crate::{
    action::{Action, Freshness},
    plan::{
        Plan,
        output::{StageOutput, enqueue_action},
    },
    status::{Summary, compute_status, compute_status_header},
};
use std::{sync::Arc, time::Duration};
use tapp_api::Reason;
use tapp_state::Time;

/// Counts change with every pod, so they are written at most this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// While pod writes keep the API server busy, counts may lag by this much.
const CONGESTED_STATUS_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct StatusThrottle {
    /// When status was last sent, or found to be up to date.
    synced_at: Time,
    /// The first plan since then.
    unsynced_since: Option<Time>,
}

impl StatusThrottle {
    pub fn record_sync(&mut self, now: Time) {
        *self = StatusThrottle { synced_at: now, unsynced_since: None };
    }

    /// The write of status, if it has changed and is due.
    pub fn plan_status_write(&mut self, plan: &Plan, summary: &Summary, load: &ServerLoad) -> StageOutput {
        let (context, now) = (&plan.context, plan.context.now);
        let header = compute_status_header(plan, summary);
        // A stale cache has nothing to report but why it is stale.
        let is_watch_stalled = summary.stall.as_ref().is_some_and(|stall| stall.reason == Reason::WatchFailing);
        if !context.is_fresh(Freshness::All) && !is_watch_stalled {
            return StageOutput::default();
        }
        let unsynced_since = *self.unsynced_since.get_or_insert(now);
        let due_at = if load.is_congested(now) {
            unsynced_since + CONGESTED_STATUS_DELAY
        } else {
            self.synced_at + STATUS_INTERVAL
        };
        if due_at > now && header.matches(&context.tapp.status) {
            return StageOutput::from_requeue(Some(due_at));
        }
        let status = compute_status(plan, summary, header);
        if status == context.tapp.status {
            self.record_sync(now);
            return StageOutput::default();
        }
        enqueue_action(context, Action::WriteStatus(Arc::new(status)))
    }
}
