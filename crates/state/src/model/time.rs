//! Points in time, and backoff.

use std::{ops::Add, time::Duration};

/// Milliseconds since the Unix epoch, on the caller's clock, which must never step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub u64);

impl Time {
    /// The time from `earlier` to this. Zero if `earlier` is later.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    /// This time, if it is after `now`: the time to requeue at while waiting for it.
    pub fn filter_future(self, now: Time) -> Option<Time> {
        (self > now).then_some(self)
    }

    /// Reads RFC 3339 text.
    pub fn parse(text: &str) -> Option<Time> {
        text.parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok().map(Time)
    }

    /// As RFC 3339 text, in whole seconds.
    pub fn format_rfc3339(self) -> String {
        jiff::Timestamp::from_second((self.0 / 1000) as i64).unwrap_or_default().to_string()
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, delay: Duration) -> Time {
        Time(self.0.saturating_add(delay.as_secs().saturating_mul(1000)).saturating_add(delay.subsec_millis().into()))
    }
}

/// The earlier of two optional times.
pub fn select_earliest(a: Option<Time>, b: Option<Time>) -> Option<Time> {
    a.into_iter().chain(b).min()
}

/// `initial`, doubled for each of `retry_count` retries, up to `max`.
pub fn compute_backoff(initial: Duration, retry_count: u32, max: Duration) -> Duration {
    initial.saturating_mul(1 << retry_count.min(20)).min(max)
}
