//! Containers that exit by themselves, and the kubelet's backoff before it restarts them.

use crate::kubelet::{format_container_id, get_started_image, has_behavior};
use serde_json::{Value, json};
use std::time::Duration;
use tapp_state::{
    Time,
    model::template::{items, text},
};

/// How long a `late…` image runs.
const LATE_CRASH_DELAY: Duration = Duration::from_secs(45);
const BACKOFF: Duration = Duration::from_secs(10);
/// A `crash…` image then stays in backoff, so that the simulation comes to rest.
const MAX_IMMEDIATE_EXITS: u64 = 5;

/// When the container next exits, or is restarted.
fn get_next_transition(status: &Value) -> Option<Time> {
    let (state, last_exit) = (&status["state"], &status["lastState"]["terminated"]);
    if has_behavior(get_started_image(status), "late") && state["running"].is_object() {
        return Some(Time::parse(text(&state["running"]["startedAt"]))? + LATE_CRASH_DELAY);
    }
    if state["waiting"]["reason"] == "CrashLoopBackOff" && last_exit["exitCount"].as_u64() < Some(MAX_IMMEDIATE_EXITS) {
        return Some(Time::parse(text(&last_exit["finishedAt"]))? + BACKOFF);
    }
    None
}

pub fn list_transitions(pod: &Value) -> impl Iterator<Item = Time> {
    items(&pod["status"]["containerStatuses"]).iter().filter_map(get_next_transition)
}

/// Makes the transition that is due for a container that runs its spec's image.
pub fn advance(status: &mut Value, now: &str) {
    if get_next_transition(status).is_none_or(|time| Some(time) > Time::parse(now)) {
        return;
    }
    if let Some(started_at) = status["state"]["running"]["startedAt"].as_str().map(String::from) {
        status["lastState"] =
            json!({ "terminated": { "exitCode": 1, "reason": "Error", "startedAt": started_at, "finishedAt": now } });
        (status["ready"], status["started"]) = (false.into(), false.into());
        status["state"] = json!({ "waiting": { "reason": "CrashLoopBackOff" } });
        return;
    }
    let restart_count = status["restartCount"].as_u64().unwrap_or(0) + 1;
    (status["containerID"], status["restartCount"]) =
        (format_container_id(get_started_image(status), restart_count).into(), restart_count.into());
    if has_behavior(get_started_image(status), "late") {
        (status["ready"], status["started"]) = (true.into(), true.into());
        status["state"] = json!({ "running": { "startedAt": now } });
    } else {
        let exit = &mut status["lastState"]["terminated"];
        (exit["exitCount"], exit["finishedAt"]) = ((exit["exitCount"].as_u64().unwrap_or(2) + 1).into(), now.into());
    }
}
