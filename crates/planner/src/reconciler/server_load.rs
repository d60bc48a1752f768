//! How busy we are keeping the API server.

use std::{collections::VecDeque, time::Duration};
use tapp_state::Time;

/// This many requests within `CONGESTION_WINDOW` are congestion.
const CONGESTION_REQUEST_COUNT: usize = 100;
const CONGESTION_WINDOW: Duration = Duration::from_secs(3);

/// With fewer in flight, a delay would seldom gather a second response.
const MIN_IN_FLIGHT_FOR_BATCHING: usize = 8;
/// The batch delay is the requests' latency divided by this, so that it adds little to each.
const BATCH_DELAY_DIVISOR: u32 = 2;
const MAX_BATCH_DELAY: Duration = Duration::from_millis(40);

#[derive(Clone, Debug, Default)]
pub(super) struct ServerLoad {
    recent_send_times: VecDeque<Time>,
    /// A moving average.
    latency: Duration,
}

impl ServerLoad {
    pub fn record_send(&mut self, now: Time) {
        if self.recent_send_times.len() == CONGESTION_REQUEST_COUNT {
            self.recent_send_times.pop_front();
        }
        self.recent_send_times.push_back(now);
    }

    pub fn record_latency(&mut self, latency: Duration) {
        self.latency = (self.latency * 7 + latency) / 8;
    }

    pub fn is_congested(&self, now: Time) -> bool {
        self.recent_send_times.len() == CONGESTION_REQUEST_COUNT
            && self.recent_send_times.front().is_some_and(|first| now.since(*first) < CONGESTION_WINDOW)
    }

    pub fn compute_batch_delay(&self, in_flight_count: usize) -> Duration {
        if in_flight_count < MIN_IN_FLIGHT_FOR_BATCHING {
            Duration::ZERO
        } else {
            (self.latency / BATCH_DELAY_DIVISOR).min(MAX_BATCH_DELAY)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batch_delay_is_a_fraction_of_the_latency_and_only_for_many_requests() {
        let mut load = ServerLoad::default();
        (0..100).for_each(|_| load.record_latency(Duration::from_millis(7)));
        assert_eq!((load.compute_batch_delay(1), load.compute_batch_delay(24).as_millis()), (Duration::ZERO, 3));
        load.record_latency(Duration::from_secs(15));
        assert_eq!(load.compute_batch_delay(24), MAX_BATCH_DELAY);
    }
}
