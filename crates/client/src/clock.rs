use anyhow::{Result, anyhow};
use std::{sync::LazyLock, time::Duration};
use tapp_state::Time;
use tokio::time::Instant;

/// The wall clock is read once, so that setting it never shortens a drain.
static START: LazyLock<(Instant, Time)> =
    LazyLock::new(|| (Instant::now(), Time(jiff::Timestamp::now().as_millisecond().unsigned_abs())));

pub fn now() -> Time {
    START.1 + START.0.elapsed()
}

pub fn instant(time: Time) -> Instant {
    // Far enough to be never, and near enough not to overflow.
    START.0 + time.since(START.1).min(Duration::from_secs(1 << 32))
}

/// Reads the value of a flag.
pub fn duration(text: &str) -> Result<Duration> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    Ok(text.parse::<jiff::SignedDuration>().map_err(|_| anyhow!("expected a time such as 90s or 5m"))?.try_into()?)
}
