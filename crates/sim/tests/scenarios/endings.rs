//! Pods that run to their end.

use crate::support::*;
use serde_json::{Value, json};
use tapp_planner::{
    action::{FailureKind, Verb},
    cache::Kind,
};
use tapp_sim::{
    kubelet,
    world::{World, template},
};

fn job(tag: &str, policy: &str) -> Value {
    let mut job = template(&[tag]);
    job["spec"]["restartPolicy"] = policy.into();
    job
}

fn start_jobs(replicas: u32, size: u32, policy: &str) -> World {
    let group = json!({ "size": size, "restartPolicy": "None" });
    let mut world =
        World::new(json!({ "replicas": replicas, "group": group, "template": job("v1", policy) }), NEW_MINOR);
    run_to_completion(&mut world);
    world
}

fn succeed(world: &mut World, pod: &str) {
    world.server.change(Kind::Pod, pod, |pod| kubelet::end(pod, true));
}

fn statuses(world: &World) -> &Value {
    &world.get_tapp()["status"]["statuses"]
}

#[test]
fn release_that_fails_terminally_stops_at_the_budget() {
    for keeps_finished_pods in [true, false] {
        let mut world = start_jobs(3, 1, "Never");
        world.reconciler.settings.keep_finished_pods = keeps_finished_pods;
        world.edit(|spec| spec["template"] = job("crash", "Never"));
        world.run_for(30 * MINUTE, true);
        assert_eq!(statuses(&world), &json!({ "0": "Failed", "1": "Running", "2": "Running" }));
        assert_eq!(world.get_reason(), "FinishedWithFailure");
        assert!(world.get_tapp()["status"].to_string().contains("It holds a place in the budget"));

        world.edit(|spec| spec["template"] = job("v2", "Never"));
        world.run_for(5 * MINUTE, true);
        assert_eq!(world.get_tapp()["status"]["updatedReplicas"], 2);
    }
}

#[test]
fn group_has_not_succeeded_while_a_member_is_missing() {
    let mut world = start_jobs(1, 2, "OnFailure");
    succeed(&mut world, "web-0");
    world.server.policy = Some(|_, object| (object["kind"] == "Pod").then_some("exceeded quota"));
    world.server.remove(Kind::Pod, "web-0-1");
    world.run_for(MINUTE, true);
    assert_eq!(statuses(&world), &json!({ "0": "Pending" }));
}

#[test]
fn partly_terminal_group_keeps_running_unless_the_rest_is_broken() {
    for (tag, recreated) in [("v1", false), ("crash", true), ("unready", false)] {
        let mut world =
            World::new(json!({ "replicas": 1, "group": { "size": 2 }, "template": job(tag, "OnFailure") }), NEW_MINOR);
        world.run_for(MINUTE, true);
        succeed(&mut world, "web-0");
        let before = get_uid(&world, "web-0");
        world.edit(|spec| spec["template"] = job("v2", "OnFailure"));
        world.run_for(5 * MINUTE, true);
        assert_eq!(
            (get_uid(&world, "web-0") != before, world.get_reason() == "Complete"),
            (recreated, recreated),
            "{tag}"
        );
    }
}

#[test]
fn worker_that_succeeds_is_not_rerun_because_its_group_is_to_shrink() {
    let mut world = start_jobs(1, 2, "Never");
    world.edit(|spec| (spec["group"]["size"], spec["updateStrategy"]) = (1.into(), json!({ "paused": true })));
    ["web-0", "web-0-1"].into_iter().for_each(|pod| succeed(&mut world, pod));
    world.run_for(MINUTE, true);
    assert_eq!(statuses(&world), &json!({ "0": "Succ" }));
}

#[test]
fn late_status_write_does_not_erase_that_an_instance_finished() {
    let mut world = start_jobs(1, 1, "Never");
    world.edit(|spec| spec["minReadySeconds"] = 1.into());
    run_until_sent(&mut world, Verb::WriteStatus);
    let late = world.fail_request(0, FailureKind::Unknown);
    succeed(&mut world, "web-0");
    world.run_for(MINUTE, true);
    world.apply_request(&late);
    world.restart();
    world.run_for(MINUTE, true);
    assert_eq!((statuses(&world), world.list_pod_names()), (&json!({ "0": "Succ" }), vec![]));
}

#[test]
fn outdated_group_whose_last_member_is_exiting_succeeds() {
    let mut world = start_jobs(1, 2, "Never");
    succeed(&mut world, "web-0");
    world.edit(|spec| spec["template"] = job("v2", "Never"));
    world.run_for(MINUTE, true);
    // A kubelet shows the containers' end before the pod's.
    succeed(&mut world, "web-0-1");
    world.server.change(Kind::Pod, "web-0-1", |pod| pod["status"]["phase"] = "Running".into());
    world.relist(Kind::Pod);
    world.run_for(MINUTE, false);
    succeed(&mut world, "web-0-1");
    world.run_for(MINUTE, true);
    assert_eq!(statuses(&world), &json!({ "0": "Succ" }));
}

#[test]
fn interrupted_pod_runs_again_whatever_its_exit_code() {
    let evict = |pod: &mut Value| {
        kubelet::end(pod, false);
        pod["status"]["reason"] = "Evicted".into();
    };
    let lose_container = |pod: &mut Value| {
        kubelet::end(pod, false);
        pod["status"]["containerStatuses"][0]["state"]["terminated"]["reason"] = "ContainerStatusUnknown".into();
    };
    for policy in ["OnFailure", "Never"] {
        for interrupt in [kubelet::preempt, evict, lose_container] {
            let mut world = start_jobs(1, 1, policy);
            let before = get_uid(&world, "web-0");
            world.server.change(Kind::Pod, "web-0", interrupt);
            run_to_completion(&mut world);
            assert_ne!(get_uid(&world, "web-0"), before);
        }
    }
}

#[test]
fn interrupted_pod_that_may_not_migrate_has_failed() {
    let mut world = start_jobs(1, 1, "OnFailure");
    world.edit(|spec| spec["neverMigrate"] = true.into());
    world.run_for(MINUTE, true);
    world.server.change(Kind::Pod, "web-0", kubelet::preempt);
    world.run_for(MINUTE, true);
    assert_eq!(statuses(&world), &json!({ "0": "Failed" }));
}

#[test]
fn pod_that_reaches_its_active_deadline_has_failed() {
    let mut world = start_jobs(1, 1, "Never");
    world.server.change(Kind::Pod, "web-0", |pod| {
        kubelet::end(pod, false);
        pod["status"]["reason"] = "DeadlineExceeded".into();
    });
    world.run_for(MINUTE, true);
    assert_eq!(statuses(&world), &json!({ "0": "Failed" }));
}

#[test]
fn finished_pod_stays_finished_when_its_node_is_drained() {
    let mut world = start_jobs(2, 1, "OnFailure");
    succeed(&mut world, "web-0");
    world.run_for(MINUTE, true);
    let eviction = json!({ "type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI" });
    world.server.change(Kind::Pod, "web-0", |pod| pod["status"]["conditions"].as_array_mut().unwrap().push(eviction));
    world.restart();
    world.run_for(MINUTE, true);
    assert_eq!(statuses(&world), &json!({ "0": "Succ", "1": "Running" }));
}

#[test]
fn failed_group_holds_the_budget_until_its_last_pod_is_deleted() {
    let mut world = start_jobs(2, 2, "Never");
    world.edit(|spec| spec["template"] = job("crash", "Never"));
    world.run_for(MINUTE, true);
    world.server.remove(Kind::Pod, "web-0");
    world.run_for(MINUTE, true);
    assert_eq!(statuses(&world), &json!({ "0": "Failed", "1": "Running" }));
}
