//! A plan skips the instances that are idle.

use crate::support::*;
use serde_json::json;
use tapp_planner::{action::Verb, cache::Kind};
use tapp_sim::world::{World, template};

fn with_claims(replicas: u32, size: u32) -> World {
    let spec = json!({
        "replicas": replicas, "group": { "size": size }, "revisionHistoryLimit": 0,
        "template": template(&["v1"]), "templatePool": { "other": template(&["v1-alias"]) },
        "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": {} }],
    });
    let mut world = World::new(spec, NEW_MINOR);
    run_to_completion(&mut world);
    world
}

#[test]
fn effort_does_not_grow_with_the_tapp() {
    for size in [1, 2] {
        let efforts = [10, 60].map(|replicas| {
            let mut world = with_claims(replicas, size);
            set_tag(&mut world, "v2");
            run_until_sent(&mut world, Verb::PatchPod);
            world.last_plan_effort
        });
        assert_eq!(efforts[0], efforts[1], "groups of {size}");
    }
}

#[test]
fn long_ranges_give_the_plans_of_a_full_pass() {
    let mut world = with_claims(24, 1);
    world.compares_plans = true;
    world.edit(|spec| {
        spec["template"] = template(&["v2"]);
        (spec["replicas"], spec["templates"], spec["statuses"]) =
            (30.into(), json!({ "3": "other", "17": "other" }), json!({ "9": "Killed" }));
        spec["updateStrategy"] = json!({ "partition": 6, "maxUnavailable": 3 });
    });
    world.run_for(5 * MINUTE, true);
    assert_eq!(world.get_reason(), "Partitioned");
    world.edit(|spec| (spec["replicas"], spec["updateStrategy"]["partition"]) = (20.into(), 0.into()));
    run_to_completion(&mut world);
}

#[test]
fn plan_with_many_pods_to_drain_still_replaces_a_lost_one() {
    let strategy = json!({ "maxUnavailable": "100%", "prePull": false });
    let mut world =
        World::new(json!({ "replicas": 200, "template": template(&["v1"]), "updateStrategy": strategy }), NEW_MINOR);
    run_to_completion(&mut world);
    set_tag(&mut world, "v2");
    run_until_sent(&mut world, Verb::CreateRevision);
    world.advance_request(0);
    world.advance_request(0);
    world.server.remove(Kind::Pod, "web-199");
    world.deliver_all();
    // A large plan delays the next.
    world.advance_time(std::time::Duration::from_millis(200));
    world.plan(usize::MAX);
    let verbs: Vec<_> = world.in_flight.iter().map(|sent| sent.get_verb()).collect();
    assert!(verbs.contains(&Verb::CloseGate) && verbs.contains(&Verb::CreatePod), "{verbs:?}");
}
