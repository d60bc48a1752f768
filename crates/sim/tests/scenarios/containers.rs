//! What kubelets do to containers from Kubernetes 1.35.

use crate::support::*;
use serde_json::{Value, json};
use std::time::Duration;
use tapp_planner::{action::Verb, cache::Kind};
use tapp_sim::{
    kubelet,
    world::{World, template},
};

fn get_app(spec: &mut Value) -> &mut Value {
    &mut spec["template"]["spec"]["containers"][0]
}

/// Two instances of two containers. `fields` are added to the first container.
fn start_with_fields(minor: u32, fields: Value) -> World {
    let mut spec =
        json!({ "replicas": 2, "template": template(&["v1", "v1"]), "updateStrategy": { "prePull": false } });
    json_patch::merge(get_app(&mut spec), &fields);
    let mut world = World::new(spec, minor);
    run_to_completion(&mut world);
    world
}

fn build_restarting_resize() -> Value {
    let policy = json!([{ "resourceName": "cpu", "restartPolicy": "RestartContainer" }]);
    json!({ "resizePolicy": policy, "resources": { "requests": { "cpu": "1" } } })
}

/// The checker fails a pod that is Ready before its probed container listens.
#[test]
fn gate_opens_only_after_a_real_start() {
    let mut fields = build_restarting_resize();
    fields["startupProbe"] = json!({ "periodSeconds": 10 });
    let edits = [json!({ "image": "app:v2" }), json!({ "resources": { "requests": { "cpu": "2" } } })];
    for edit in &edits {
        for crash_after_seconds in 0..30 {
            let mut world = start_with_fields(NEW_MINOR, fields.clone());
            world.edit(|spec| json_patch::merge(get_app(spec), edit));
            world.run_for(Duration::from_secs(crash_after_seconds), true);
            world.restart();
            run_to_completion(&mut world);
            assert_eq!(list_restart_counts(&world), [1, 1]);
        }
    }
}

#[test]
fn container_that_never_restarts_is_updated_in_place_only_while_it_runs() {
    let mut world = start_with_fields(NEW_MINOR, json!({ "restartPolicy": "Never" }));
    let before = list_uids(&world);
    world.edit(|spec| get_app(spec)["image"] = "app:crash".into());
    world.run_for(MINUTE, true);
    assert_eq!((world.get_reason(), &list_uids(&world)), ("InstancesFailing", &before));
    world.edit(|spec| get_app(spec)["image"] = "app:v2".into());
    run_to_completion(&mut world);
    assert_eq!([get_uid(&world, "web-0") == before[0], get_uid(&world, "web-1") == before[1]], [false, true]);
}

#[test]
fn container_that_exits_just_before_its_patch_is_recreated() {
    let mut world = start_with_fields(NEW_MINOR, json!({ "restartPolicy": "Never" }));
    let before = get_uid(&world, "web-0");
    world.edit(|spec| get_app(spec)["image"] = "app:v2".into());
    run_until_sent(&mut world, Verb::PatchPod);
    world.server.change(Kind::Pod, "web-0", |pod| {
        let status = &mut pod["status"]["containerStatuses"][0];
        (status["ready"], status["state"]) = (false.into(), json!({ "terminated": { "exitCode": 0 } }));
    });
    run_to_completion(&mut world);
    assert_ne!(get_uid(&world, "web-0"), before);
}

#[test]
fn resize_that_admission_refuses_never_drains() {
    let mut world = start_with_fields(NEW_MINOR, build_restarting_resize());
    let first_event = world.server.events.len();
    world.edit(|spec| get_app(spec)["resources"]["requests"]["cpu"] = "1000".into());
    world.run_for(30 * MINUTE, true);
    assert_eq!(world.get_reason(), "ResizeDoesNotFit");
    assert!(world.server.events[first_event..].iter().all(|event| !event.object.to_string().contains("Draining")));
    world.edit(|spec| get_app(spec)["resources"]["requests"]["cpu"] = "2".into());
    run_to_completion(&mut world);
}

#[test]
fn restart_of_all_containers_is_a_failure_only_when_it_repeats() {
    let rules = json!([{ "action": "RestartAllContainers", "exitCodes": { "operator": "In", "values": [42] } }]);
    let mut world = start_with_fields(NEW_MINOR, json!({ "restartPolicy": "Always", "restartPolicyRules": rules }));
    world.edit(|spec| (get_app(spec)["image"], spec["updateStrategy"]["partition"]) = ("app:v2".into(), 1.into()));
    world.run_for(MINUTE, true);
    for expected_stall in [false, false, true] {
        world.server.change(Kind::Pod, "web-1", kubelet::restart_all_containers);
        world.relist(Kind::Pod);
        world.run_for(Duration::from_secs(5), false);
        world.run_for(Duration::from_secs(5), true);
        let stalled = world.server.events.iter().any(|event| event.object.to_string().contains("InstancesFailing"));
        assert_eq!(stalled, expected_stall);
    }
}

#[test]
fn restart_of_a_member_for_a_second_patch_is_no_crash() {
    let mut world = start_with_spec(json!({ "replicas": 1, "group": { "size": 2 }, "template": template(&["v1"]) }));
    world.edit(|spec| spec["updateStrategy"]["prePull"] = false.into());
    patch_before_kubelet_sync(&mut world, "v2");
    // The kubelet has read the first patch, and acts on it only after the second.
    (0..2).for_each(|_| _ = world.step_kubelet("web-0"));
    set_tag(&mut world, "v3");
    world.settle_controller();
    while world.step_kubelet("web-0-1") {}
    while world.step_kubelet("web-0") {
        world.settle_controller();
    }
    let planned = &world.get_pod("web-0")["metadata"]["annotations"][tapp_api::names::annotation::PLANNED_RESTARTS];
    assert_eq!((list_restart_counts(&world)[0], planned.as_str()), (2, Some("2")));
}

#[test]
fn restart_does_not_pin_the_digest_of_a_container_that_is_about_to_be_replaced() {
    let mut world = start(1);
    patch_before_kubelet_sync(&mut world, "v2");
    world.crash_container("web-0");
    world.edit(|spec| {
        spec["template"]["metadata"]["annotations"][tapp_api::names::annotation::RESTARTED_AT] = "now".into()
    });
    while world.step_kubelet("web-0") {
        world.settle_controller();
    }
    run_to_completion(&mut world);
    let status = &world.get_pod("web-0")["status"]["containerStatuses"][0];
    assert_eq!(status["imageID"], tapp_sim::kubelet::compute_image_id("app:v2"));
}

#[test]
fn gate_stays_closed_between_two_restarts_of_a_container_with_a_startup_probe() {
    let mut spec = json!({ "replicas": 1, "template": template(&["v1"]), "updateStrategy": { "prePull": false } });
    spec["template"]["spec"]["containers"][0]["startupProbe"] = json!({ "periodSeconds": 10 });
    let mut world = start_with_spec(spec);
    let set_image = |world: &mut World, image: &str| {
        world.edit(|spec| spec["template"]["spec"]["containers"][0]["image"] = image.into())
    };
    set_image(&mut world, "app:v2");
    run_until_sent(&mut world, Verb::PatchPod);
    world.settle_controller();
    // The controller sees the first new container only once that has passed its probe.
    for _ in 0..30 {
        world.settle_kubelets();
        world.advance_time(Duration::from_secs(1));
    }
    set_image(&mut world, "app:v3");
    world.run_for(Duration::from_secs(40), false);
    while world.step_kubelet("web-0") {
        world.settle_controller();
    }
    run_to_completion(&mut world);
}

#[test]
fn restart_of_an_alias_waits_before_the_drain() {
    for size in [1, 2] {
        let mut world =
            start_with_spec(json!({ "replicas": 1, "group": { "size": size }, "template": template(&["v1"]) }));
        set_tag(&mut world, "v1-alias");
        run_to_completion(&mut world);
        world.restart();
        world.edit(|spec| {
            spec["template"]["metadata"]["annotations"][tapp_api::names::annotation::RESTARTED_AT] = "now".into()
        });
        world.run_for(Duration::from_secs(9), true);
        assert_eq!((list_gates(&world), list_restart_counts(&world)), (vec!["True"; size], vec![1; size]));
        run_to_completion(&mut world);
        assert_eq!(list_restart_counts(&world), vec![2; size]);
    }
}
