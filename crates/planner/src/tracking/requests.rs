//! The requests in flight, and the backoff of those that failed.

use crate::action::{Action, FailureKind, RequestKey, Verb};
use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};
use tapp_state::{Time, model::time::compute_backoff};

/// A stale copy is usually replaced within milliseconds.
const INITIAL_STALE_BACKOFF: Duration = Duration::from_millis(10);
const INITIAL_BACKOFF: Duration = Duration::from_millis(500);
/// Short enough that a corrected policy or quota takes effect soon.
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// A failure whose request has not been retried for this long is no longer needed.
const FAILURE_LIFETIME: Duration = Duration::from_mins(5);
/// From this many attempts, an error that is usually transient counts as lasting.
pub(crate) const MAX_TRANSIENT_ATTEMPTS: u32 = 4;

/// A request that did not succeed.
#[derive(Clone, Debug)]
pub struct Failure {
    /// Why it failed.
    pub kind: FailureKind,
    /// The server's message.
    pub message: String,
    /// How often in a row it has failed.
    pub attempts: u32,
    /// When it last failed.
    pub at: Time,
    /// When it is retried, if it is still needed.
    pub retry_at: Time,
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, message: String, earlier_attempts: u32, now: Time) -> Failure {
        let initial = if kind == FailureKind::Stale { INITIAL_STALE_BACKOFF } else { INITIAL_BACKOFF };
        let retry_at = now + compute_backoff(initial, earlier_attempts, MAX_BACKOFF);
        Failure { kind, message, attempts: earlier_attempts + 1, at: now, retry_at }
    }

    /// For a request that the server accepted, and that did not have its effect.
    pub(crate) fn new_refusal(message: &str, now: Time, retry_delay: Duration) -> Failure {
        Failure { retry_at: now + retry_delay, ..Failure::new(FailureKind::Refused, message.into(), 0, now) }
    }

    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.kind, FailureKind::OverQuota | FailureKind::Invalid | FailureKind::Refused)
    }

    pub(crate) fn is_lasting(&self) -> bool {
        self.is_refusal() || (self.kind == FailureKind::Unknown && self.attempts >= MAX_TRANSIENT_ATTEMPTS)
    }
}

/// The requests of one TApp.
#[derive(Clone, Debug, Default)]
pub struct RequestTracker {
    pub(crate) in_flight: HashSet<RequestKey>,
    /// The last failure of each request.
    pub failures: HashMap<(RequestKey, Verb), Failure>,
    /// Claims and revisions that exist, though the watch has not shown them.
    pub(crate) unobserved: HashSet<RequestKey>,
}

impl RequestTracker {
    pub(crate) fn get_failure(&self, action: &Action) -> Option<&Failure> {
        self.failures.get(&(action.get_key(), action.get_verb()))
    }

    pub(crate) fn expire_failures(&mut self, now: Time) {
        self.failures.retain(|_, failure| now.since(failure.retry_at) < FAILURE_LIFETIME);
    }
}
