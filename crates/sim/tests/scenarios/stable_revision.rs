//! Which revision is stable, when a rollout fails, and which revision a missing instance gets.

use crate::support::*;
use serde_json::{Value, json};
use std::time::Duration;
use tapp_planner::{action::Verb, cache::Kind};
use tapp_sim::world::{World, template};
use tapp_state::Time;
use tapp_state::model::template::remove;

fn get_stable_name(world: &World) -> Value {
    world.get_tapp()["status"]["currentRevision"].clone()
}

fn roll_out(world: &mut World, tag: &str) {
    set_tag(world, tag);
    world.run_for(2 * MINUTE, true);
}

fn lose_pods(world: &mut World, pods: &[&str]) {
    pods.iter().for_each(|pod| world.server.remove(Kind::Pod, pod));
    world.run_for(MINUTE, true);
}

fn set_paused(world: &mut World, is_paused: bool) {
    world.edit(|spec| spec["updateStrategy"]["paused"] = is_paused.into());
    world.run_for(5 * MINUTE, true);
}

/// As from a backup of the TApp and its revisions.
fn restore_without_status_or_pods(world: &mut World) {
    world.server.change(Kind::TApp, "web", |tapp| _ = remove(tapp, "status"));
    world.list_pod_names().iter().for_each(|pod| world.server.remove(Kind::Pod, pod));
    world.restart();
    world.run_for(2 * MINUTE, true);
}

#[test]
fn instances_that_are_removed_and_added_return_on_the_stable_revision() {
    let edits = [("replicas", json!(2), json!(4)), ("statuses", json!({ "2": "Killed", "3": "Killed" }), json!({}))];
    for (field, removed, restored) in edits {
        let mut world = start(4);
        world.edit(|spec| spec["updateStrategy"]["maxUnavailable"] = 1.into());
        roll_out(&mut world, "crash");
        world.edit(|spec| spec[field] = removed);
        run_until_sent(&mut world, Verb::DeletePod);
        world.settle_controller();
        world.edit(|spec| spec[field] = restored);
        world.run_for(MINUTE, true);
        assert_eq!(list_tags(&world), ["crash", "v1", "v1", "v1"], "{field}");
    }
}

#[test]
fn instance_that_ran_the_update_revision_returns_on_it() {
    let mut world = start(3);
    roll_out(&mut world, "crash");
    lose_pods(&mut world, &["web-0", "web-1"]);
    assert_eq!(list_tags(&world), ["crash", "v1", "v1"]);
    for statuses in [json!({ "0": "Killed" }), json!({})] {
        world.edit(|spec| spec["statuses"] = statuses);
        world.run_for(MINUTE, true);
    }
    assert_eq!(list_tags(&world), ["crash", "v1", "v1"]);
}

#[test]
fn new_instance_gets_the_update_revision_once_that_serves() {
    for (tag, expected) in [("v2", "v2"), ("unready", "v1")] {
        let mut world = start(2);
        world.edit(|spec| (spec["template"], spec["updateStrategy"]["partition"]) = (template(&[tag]), 1.into()));
        world.run_for(MINUTE, true);
        world.edit(|spec| spec["replicas"] = 4.into());
        world.run_for(MINUTE, true);
        assert_eq!(
            (list_tags(&world), &list_restart_counts(&world)[2..]),
            (vec!["v1", tag, expected, expected], &[0, 0][..])
        );
    }
}

#[test]
fn instance_that_is_added_with_its_pin_runs_only_that_template() {
    let mut world = start(1);
    world.edit(|spec| {
        (spec["replicas"], spec["templatePool"]["other"], spec["templates"]["1"]) =
            (2.into(), template(&["v2"]), "other".into())
    });
    run_to_completion(&mut world);
    assert_eq!(list_restart_counts(&world), [0, 0]);
}

#[test]
fn ordered_ready_replaces_lost_instances_behind_a_crashing_one() {
    for restarts_controller in [false, true] {
        let mut world = start_with_spec(
            json!({ "replicas": 3, "podManagementPolicy": "OrderedReady", "template": template(&["v1"]) }),
        );
        roll_out(&mut world, "crash");
        ["web-1", "web-2"].into_iter().for_each(|pod| world.server.remove(Kind::Pod, pod));
        if restarts_controller {
            world.restart();
        }
        world.edit(|spec| spec["replicas"] = 4.into());
        world.run_for(MINUTE, true);
        assert_eq!(list_tags(&world), ["crash", "v1", "v1"]);
    }
}

#[test]
fn hold_does_not_keep_a_release_from_becoming_stable() {
    let mut world = start(3);
    set_hold(&mut world, "web-0", true);
    ["v2", "v3"].into_iter().for_each(|tag| roll_out(&mut world, tag));
    world.edit(|spec| (spec["template"], spec["updateStrategy"]) = (template(&["missing"]), json!({})));
    world.run_for(MINUTE, true);
    lose_pods(&mut world, &["web-1"]);
    assert_eq!(list_tags(&world)[..3], ["v1", "v3", "v3"]);
}

#[test]
fn template_that_no_instance_has_run_is_not_stable() {
    let mut world = start(3);
    let stable = get_stable_name(&world);
    world.edit(|spec| spec["replicas"] = 0.into());
    roll_out(&mut world, "crash");
    assert_eq!((world.get_reason(), get_stable_name(&world)), ("Complete", stable));
    world.edit(|spec| spec["replicas"] = 3.into());
    world.run_for(5 * MINUTE, true);
    assert_eq!(list_tags(&world), ["crash", "v1", "v1"]);
}

#[test]
fn restore_without_status_keeps_the_partition() {
    let mut world = start(3);
    roll_out(&mut world, "v2");
    world.edit(|spec| (spec["template"], spec["updateStrategy"]["partition"]) = (template(&["v3"]), 2.into()));
    world.run_for(MINUTE, true);
    restore_without_status_or_pods(&mut world);
    assert_eq!((list_tags(&world), world.get_reason()), (vec!["v2", "v2", "v3"], "Partitioned"));
}

#[test]
fn restore_without_status_keeps_the_stable_revision_after_an_undo() {
    let mut world = start(2);
    ["v2", "v1"].into_iter().for_each(|tag| roll_out(&mut world, tag));
    restore_without_status_or_pods(&mut world);
    assert_eq!((list_tags(&world), list_restart_counts(&world)), (vec!["v1"; 2], vec![0; 2]));
}

#[test]
fn restore_without_status_keeps_the_failure() {
    let mut world = start(3);
    roll_out(&mut world, "crash");
    restore_without_status_or_pods(&mut world);
    assert_eq!(list_tags(&world), ["v1"; 3]);
    assert!(get_message(&world).contains("has failed") && world.get_tapp()["status"]["rollout"]["phase"] == "Failed");
}

#[test]
fn failed_revision_that_is_applied_again_is_tried_again() {
    let mut world = start(2);
    ["crash", "v1", "crash"].into_iter().for_each(|tag| roll_out(&mut world, tag));
    assert_eq!((list_tags(&world), world.get_reason()), (vec!["crash", "v1"], "InstancesFailing"));
}

#[test]
fn failure_ends_when_its_cause_does() {
    let mut world = start(3);
    patch_before_kubelet_sync(&mut world, "v2");
    world.server.set_probes_fail(true);
    world.run_for(11 * MINUTE, true);
    assert_eq!(world.get_tapp()["status"]["rollout"]["phase"], "Failed");
    world.server.set_probes_fail(false);
    run_to_completion(&mut world);
}

#[test]
fn rollout_fails_at_the_failure_threshold() {
    // The image exits twice at once, and then every 10 s.
    for (threshold, seconds) in [(Value::Null, 10), (5.into(), 30)] {
        let mut world = start(2);
        world.edit(|spec| {
            (spec["template"], spec["updateStrategy"]["failureThreshold"]) = (template(&["crash"]), threshold)
        });
        world.run_for(Duration::from_secs(seconds), true);
        assert_eq!(world.get_reason(), "Updating");
        world.run_for(Duration::from_secs(5), true);
        assert_reports(&world, "InstancesFailing", "web-0");
    }
}

#[test]
fn first_install_that_crashes_stalls_only_at_the_deadline() {
    let mut world = World::new(json!({ "replicas": 2, "template": template(&["crash"]) }), NEW_MINOR);
    world.run_for(9 * MINUTE, true);
    assert_eq!(world.get_reason(), "Scaling");
    world.run_for(2 * MINUTE, true);
    assert_reports(&world, "ProgressDeadlineExceeded", "exit code 1");
}

#[test]
fn release_that_crashes_during_its_bake_is_no_longer_stable() {
    for (bake_seconds, fails) in [(Value::Null, true), (60.into(), false)] {
        let mut world = start(2);
        let previous = get_stable_name(&world);
        world.edit(|spec| {
            (spec["template"], spec["updateStrategy"]["bakeSeconds"], spec["revisionHistoryLimit"]) =
                (template(&["late"]), bake_seconds, 0.into())
        });
        world.run_for(Duration::from_secs(10), true);
        assert!(world.get_reason() == "Complete" && get_stable_name(&world) != previous);
        world.run_for(5 * MINUTE, true);
        assert_eq!((get_stable_name(&world) == previous, world.get_reason() == "InstancesFailing"), (fails, fails));

        let first_event = world.server.events.len();
        world.edit(|spec| spec["replicas"] = 3.into());
        world.run_for(20 * MINUTE, true);
        let has_completed =
            world.server.events[first_event..].iter().any(|event| event.object.to_string().contains("Complete"));
        assert_eq!((list_tags(&world)[2], has_completed), if fails { ("v1", false) } else { ("late", true) });
    }
}

#[test]
fn pause_does_not_downgrade_a_release_that_fails_in_its_bake() {
    let mut world = start(3);
    set_tag(&mut world, "late");
    world.run_for(Duration::from_secs(15), true);
    assert_eq!(world.get_reason(), "Complete");
    set_paused(&mut world, true);
    assert_eq!(world.get_tapp()["status"]["rollout"]["phase"], "Failed");
    world.restart();
    roll_out(&mut world, "v3");
    assert_eq!(list_tags(&world), ["late"; 3]);
}

#[test]
fn resuming_retries_a_failed_rollout_that_a_pause_has_reverted() {
    let mut world = start(3);
    roll_out(&mut world, "crash");
    set_paused(&mut world, true);
    assert_eq!((list_tags(&world), world.get_reason()), (vec!["v1"; 3], "Paused"));
    set_paused(&mut world, false);
    assert_eq!((list_tags(&world), world.get_reason()), (vec!["crash", "v1", "v1"], "InstancesFailing"));
}

#[test]
fn deadline_that_an_earlier_release_recorded_fails_the_rollout() {
    let mut world = start(3);
    roll_out(&mut world, "unready");
    world.run_for(10 * MINUTE, true);
    world.server.change(Kind::TApp, "web", |tapp| _ = remove(&mut tapp["status"], "rollout"));
    for name in world.server.list_names(Kind::ControllerRevision) {
        let remove_failure = |revision: &mut Value| {
            _ = remove(&mut revision["metadata"]["annotations"], tapp_api::names::annotation::FAILED)
        };
        world.server.change(Kind::ControllerRevision, &name, remove_failure);
    }
    world.restart();
    world.run_for(MINUTE, true);
    assert_eq!(world.get_tapp()["status"]["rollout"]["phase"], "Failed");
}

#[test]
fn revisions_in_use_are_written_again() {
    let mut world = start(3);
    roll_out(&mut world, "crash");
    let names = world.server.list_names(Kind::ControllerRevision);
    names.iter().for_each(|name| world.server.remove(Kind::ControllerRevision, name));
    world.run_for(MINUTE, true);
    assert_eq!(world.server.list_names(Kind::ControllerRevision), names);
    world.restart();
    lose_pods(&mut world, &["web-1"]);
    assert_eq!(list_tags(&world), ["crash", "v1", "v1"]);
}

#[test]
fn deleting_the_revisions_of_a_tapp_with_no_pods_starts_all_on_the_new_template() {
    let mut world = start(3);
    world.edit(|spec| spec["replicas"] = 0.into());
    roll_out(&mut world, "v2");
    world
        .server
        .list_names(Kind::ControllerRevision)
        .iter()
        .for_each(|name| world.server.remove(Kind::ControllerRevision, name));
    world.edit(|spec| spec["replicas"] = 3.into());
    run_to_completion(&mut world);
    assert_eq!(list_restart_counts(&world), [0; 3]);
}

#[test]
fn foreign_revision_with_our_label_is_ignored() {
    let mut world = start(1);
    let metadata = json!({ "name": "theirs", "labels": { tapp_api::names::label::NAME: "web" } });
    let foreign = world
        .server
        .put(Kind::ControllerRevision, json!({ "metadata": metadata, "revision": 7, "data": { "spec": {} } }));
    set_tag(&mut world, "v2");
    run_to_completion(&mut world);
    assert_eq!(world.server.get(Kind::ControllerRevision, "theirs"), Some(&foreign));
}

#[test]
fn recreated_group_must_outlast_its_last_run() {
    let spec = json!({ "replicas": 6, "group": { "size": 2 }, "minReadySeconds": 30, "template": template(&["v1"]) });
    let mut world = start_with_spec(spec);
    set_tag(&mut world, "late");
    // The second group begins before the first has crashed.
    world.run_for(9 * MINUTE, true);
    assert_eq!(list_tags(&world)[4..], ["v1"; 8]);
}

#[test]
fn controller_restart_between_two_crashes_does_not_end_a_failure() {
    let mut world = start_with_spec(json!({ "replicas": 3, "minReadySeconds": 30, "template": template(&["v1"]) }));
    set_tag(&mut world, "late");
    world.run_for(5 * MINUTE, true);
    let tags = list_tags(&world).join(",");
    for _ in 0..20 {
        assert_eq!(
            (world.get_tapp()["status"]["rollout"]["phase"].as_str(), list_tags(&world).join(",")),
            (Some("Failed"), tags.clone())
        );
        world.restart();
        world.run_for(MINUTE * 2 / 3, true);
    }
}

#[test]
fn stopping_every_instance_keeps_the_failure() {
    let mut world = start(3);
    set_tag(&mut world, "crash");
    for replicas in [3, 0, 3] {
        world.edit(|spec| spec["replicas"] = replicas.into());
        world.run_for(5 * MINUTE, true);
        assert_eq!(world.get_tapp()["status"]["rollout"]["phase"], "Failed");
        assert_eq!(world.get_reason() == "Complete", replicas == 0);
    }
    assert_eq!(list_tags(&world)[1..], ["v1"; 2]);
}

#[test]
fn group_that_is_recreated_before_its_container_restarts_must_outlast_its_last_run() {
    let mut world = start_with_spec(json!({ "replicas": 1, "group": { "size": 2 }, "template": template(&["v1"]) }));
    set_tag(&mut world, "v2");
    world.run_for(2 * MINUTE, true);
    // As a real kubelet first reports a crash.
    let [started_at, finished_at] = [Time(world.now.0 - 100_000), world.now].map(Time::format_rfc3339);
    world.server.change(Kind::Pod, "web-0", |pod| {
        let exit = json!({ "exitCode": 1, "startedAt": started_at, "finishedAt": finished_at });
        pod["status"]["containerStatuses"][0]["state"] = json!({ "terminated": exit });
        tapp_sim::kubelet::set_unready(pod);
    });
    world.run_for(MINUTE * 3 / 2, true);
    assert_reports(&world, "InstancesUnavailable", "Ready, but not for long enough");
    run_to_completion(&mut world);
}

#[test]
fn failed_rollout_ends_when_its_last_instance_succeeds() {
    let mut spec = json!({ "replicas": 1, "template": template(&["v1"]) });
    spec["template"]["spec"]["restartPolicy"] = "OnFailure".into();
    let mut world = start_with_spec(spec);
    world.edit(|spec| spec["template"]["spec"]["containers"][0]["image"] = "app:unready".into());
    world.run_for(15 * MINUTE, true);
    assert_eq!(world.get_tapp()["status"]["rollout"]["phase"], "Failed");
    world.server.change(Kind::Pod, "web-0", |pod| tapp_sim::kubelet::end(pod, true));
    world.run_for(MINUTE, true);
    assert_eq!(world.get_reason(), "Complete");
}
