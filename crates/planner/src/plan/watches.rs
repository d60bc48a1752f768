//! Reports a watch that keeps failing.

use super::{block_reason::BlockReason, output::StageOutput};
use crate::cache::{Kind, Snapshot, WatchFailure};
use std::time::Duration;
use tapp_state::Time;

/// A right that is being granted takes a moment to reach every API server, and tools take a stall as final.
const REFUSAL_STALL_DELAY: Duration = Duration::from_secs(10);
/// Longer than a watch's backoff, so that every watch has been retried after an outage of the API server.
const ERROR_STALL_DELAY: Duration = Duration::from_mins(1);

pub fn check_watches(snapshot: &Snapshot) -> StageOutput {
    let mut output = StageOutput::default();
    for (kind, failure) in snapshot.list_watch_failures() {
        output += StageOutput::from_requeue(failure.recovers_at);
        output += match get_stall_time(snapshot, failure) {
            Some(time) if time <= snapshot.now => {
                StageOutput::from_stall(BlockReason::WatchFailing { kind, message: failure.error.message.clone() })
            }
            time => StageOutput::from_requeue(time),
        };
    }
    output
}

/// None during an outage of the API server, which the watch of TApps shows. A stall would be written only after it.
fn get_stall_time(snapshot: &Snapshot, failure: &WatchFailure) -> Option<Time> {
    if failure.error.is_refusal {
        return Some(failure.since + REFUSAL_STALL_DELAY);
    }
    let reachable_since = snapshot.get_watch(Kind::TApp).get_healthy_since()?;
    Some(failure.since.max(reachable_since) + ERROR_STALL_DELAY)
}
