//! The kubelet's startup probes. They run at multiples of their period, and a probed container listens 9 s after its start.

use crate::kubelet::{get_started_image, has_behavior};
use serde_json::Value;
use std::time::Duration;
use tapp_state::{
    Time,
    model::template::{items, text},
};

const LISTEN_DELAY: Duration = Duration::from_secs(9);

/// The times that decide a running container's `started` flag.
struct Schedule {
    listens_at: Time,
    /// The probe's first run, which finds a new container and resets the flag, inherited or not.
    resets_at: Time,
    passes_at: Time,
}

/// None unless the container runs and has a startup probe.
fn compute_schedule(container: &Value, status: &Value) -> Option<Schedule> {
    let period = container.get("startupProbe")?["periodSeconds"].as_u64().unwrap_or(10) * 1000;
    let started_at = Time::parse(text(&status["state"]["running"]["startedAt"]))?;
    let find_next_run = |after: Time| Time((after.0 / period + 1) * period);
    let (listens_at, resets_at) = (started_at + LISTEN_DELAY, find_next_run(started_at));
    Some(Schedule { listens_at, resets_at, passes_at: find_next_run(listens_at.max(resets_at)) })
}

/// Each with its container's index.
fn list_schedules(pod: &Value) -> impl Iterator<Item = (usize, Schedule)> {
    let pairs = items(&pod["spec"]["containers"]).iter().zip(items(&pod["status"]["containerStatuses"]));
    pairs.enumerate().filter_map(|(index, (container, status))| Some((index, compute_schedule(container, status)?)))
}

/// Sets `started` and `ready` as the probes have left them by `now`.
pub fn run_probes(pod: &mut Value, now: &str) {
    for (index, schedule) in Vec::from_iter(list_schedules(pod)) {
        let Some(now) = Time::parse(now).filter(|now| *now >= schedule.resets_at) else { continue };
        let (status, started) = (&mut pod["status"]["containerStatuses"][index], now >= schedule.passes_at);
        (status["started"], status["ready"]) =
            (started.into(), (started && !has_behavior(get_started_image(status), "unready")).into());
    }
}

pub fn has_probe(pod: &Value) -> bool {
    list_schedules(pod).next().is_some()
}

/// The first time after `now` at which a probe changes the pod's status.
pub fn find_next_change(pod: &Value, now: Time) -> Option<Time> {
    list_schedules(pod).flat_map(|(_, schedule)| [schedule.resets_at, schedule.passes_at]).filter(|at| *at > now).min()
}

/// Whether every probed container accepts connections.
pub fn is_listening(pod: &Value, now: Time) -> bool {
    list_schedules(pod).all(|(_, schedule)| now >= schedule.listens_at)
}
