//! The checker fails a scenario that never asks for its verdict.

use crate::support::*;
use serde_json::json;
use tapp_planner::{action::Verb, cache::Kind};
use tapp_sim::kubelet::get_condition;

#[test]
#[should_panic(expected = "promise 2: web-0 is Ready on a container that is about to be replaced")]
fn violation_in_the_last_step_fails_the_scenario() {
    let mut world = start(1);
    world.server.change(Kind::Pod, "web-0", |pod| pod["spec"]["containers"][0]["image"] = "app:v2".into());
}

#[test]
#[should_panic(expected = "generation 2 is Complete, but it never served on 0")]
fn false_completion_in_status_is_a_violation() {
    let mut world = start(1);
    set_tag(&mut world, "unready");
    world.run_for(MINUTE, true);
    assert_eq!(get_condition(world.get_tapp(), "Ready")["observedGeneration"], 2);
    let conditions = json!([{ "type": "Ready", "reason": "Complete", "observedGeneration": 2 }]);
    world.server.change(Kind::TApp, "web", |tapp| tapp["status"]["conditions"] = conditions);
}

#[test]
#[should_panic(expected = "availability limit: 0 is disrupted while [1] are down")]
fn disruption_beside_a_known_outage_is_a_violation() {
    let mut world = start(2);
    set_tag(&mut world, "v2");
    let mut sent = run_until_sent(&mut world, Verb::CloseGate);
    world.server.remove(Kind::Pod, "web-1");
    // As if the controller had planned the write after it observed the deletion.
    sent.observed = world.server.events.len();
    world.apply_request(&sent);
}
