//! The four rules of the budget.

use crate::support::*;
use serde_json::json;
use std::time::Duration;
use tapp_api::names::label;
use tapp_planner::cache::Kind;
use tapp_sim::kubelet::PROBE_FAILURE;
use tapp_sim::{
    kubelet,
    world::{World, template},
};
use tapp_state::model::template::remove;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn outage_does_not_spread_a_release_that_never_turns_ready() {
    // Before the deadline the exposure limit holds it, and after it the failure does too.
    for minutes_before_outage in [1, 15] {
        let mut world = start(4);
        world.run_for(15 * MINUTE, true);
        set_tag(&mut world, "unready");
        world.run_for(minutes_before_outage * MINUTE, true);
        world.server.set_probes_fail(true);
        world.run_for(100 * SECOND, true);
        world.restart();
        world.run_for(100 * SECOND, true);
        world.server.set_probes_fail(false);
        world.run_for(10 * MINUTE, true);
        assert_eq!(
            (list_tags(&world), &world.get_tapp()["status"]["availableReplicas"]),
            (vec!["unready", "v1", "v1", "v1"], &json!(3))
        );
        assert_reports(&world, "ProgressDeadlineExceeded", "web-0");
    }
}

#[test]
fn ready_that_flickers_takes_no_other_instance_down() {
    for minutes_before in [1, 15] {
        let mut world = start(4);
        set_tag(&mut world, "unready");
        world.run_for(minutes_before * MINUTE, true);
        let reason = world.get_reason().to_owned();
        for _ in 0..3 {
            let now = world.now.format_rfc3339();
            world.server.change(Kind::Pod, "web-0", |pod| kubelet::show_ready(pod, &now));
            world.run_for(Duration::from_millis(800), false);
            world.run_for(MINUTE, true);
        }
        assert_eq!(
            (list_tags(&world), list_gates(&world), world.get_reason()),
            (vec!["unready", "v1", "v1", "v1"], vec!["True"; 4], &*reason)
        );
    }
}

#[test]
fn budget_that_shrinks_during_a_drain_reopens_the_other_gates() {
    let mut world = start(4);
    world
        .edit(|spec| (spec["template"], spec["updateStrategy"]["maxUnavailable"]) = (template(&["unready"]), 3.into()));
    world.run_for(SECOND, true);
    assert_eq!(list_gates(&world), ["False", "False", "False", "True"]);
    world.edit(|spec| spec["updateStrategy"]["maxUnavailable"] = 1.into());
    world.run_for(SECOND / 2, true);
    assert_eq!(list_gates(&world), ["False", "True", "True", "True"]);
    world.run_for(MINUTE, true);
    assert_eq!(list_tags(&world), ["unready", "v1", "v1", "v1"]);
}

#[test]
fn instance_that_goes_down_during_a_drain_reopens_the_gate() {
    let mut world = start(2);
    set_tag(&mut world, "v2");
    world.run_for(SECOND, true);
    world.server.dead_node = Some("node-1".into());
    world.server.begin_deleting_pod("web-1");
    world.run_for(MINUTE, true);
    assert_eq!((list_tags(&world)[0], list_gates(&world)[0]), ("v1", "True"));
}

#[test]
fn undo_brings_crashing_instances_back_together() {
    let mut world = start(5);
    world.edit(|spec| (spec["template"], spec["updateStrategy"]["maxUnavailable"]) = (template(&["crash"]), 5.into()));
    world.run_for(2 * MINUTE, true);
    assert_reports(&world, "InstancesFailing", "(and 4 more)");
    world.edit(|spec| (spec["template"], spec["updateStrategy"]["maxUnavailable"]) = (template(&["v1"]), 1.into()));
    world.run_for(3 * SECOND, true);
    assert_eq!(world.get_reason(), "Complete");
}

#[test]
fn release_that_never_served_is_replaced_on_all_instances_at_once() {
    let mut world = World::new(json!({ "replicas": 5, "template": template(&["unready"]) }), NEW_MINOR);
    world.run_for(MINUTE, true);
    set_tag(&mut world, "unready-until-all");
    world.run_for(5 * SECOND, true);
    assert_eq!(list_restart_counts(&world), [1; 5]);
}

/// Four instances that have served, and are now all unready.
fn start_in_outage() -> World {
    let mut world = start(4);
    world.server.set_probes_fail(true);
    world.run_for(MINUTE, true);
    world
}

#[test]
fn total_outage_allows_one_more_instance_every_30_seconds() {
    let mut world = start_in_outage();
    set_tag(&mut world, "v2");
    world.run_for(20 * SECOND, true);
    assert_eq!(list_restart_counts(&world), [1, 0, 0, 0]);
    world.run_for(30 * SECOND, true);
    assert_eq!(list_restart_counts(&world), [1, 1, 0, 0]);
    // The next controller knows from status that no instance has been available.
    world.restart();
    world.run_for(70 * SECOND, true);
    assert_eq!(list_restart_counts(&world), [1; 4]);
}

#[test]
fn total_outage_exception_stops_at_a_crash() {
    let mut world = start_in_outage();
    world.edit(|spec| {
        (spec["template"], spec["updateStrategy"]["failureThreshold"]) = (template(&["crash"]), 100.into())
    });
    world.run_for(5 * MINUTE, true);
    assert_eq!(list_tags(&world), ["crash", "v1", "v1", "v1"]);
}

#[test]
fn restart_before_an_outage_does_not_let_a_crashing_release_spread() {
    for minutes_before_outage in [1, 60] {
        let mut world = start(4);
        world.list_pod_names().iter().for_each(|pod| world.crash_container(pod));
        world.run_for(minutes_before_outage * MINUTE, true);
        world.server.set_probes_fail(true);
        world.run_for(MINUTE, true);
        set_tag(&mut world, "crash");
        world.run_for(5 * MINUTE, true);
        assert_eq!(list_tags(&world), ["crash", "v1", "v1", "v1"]);
    }
}

#[test]
fn fix_reaches_a_quorum_whose_members_crash_until_all_have_it() {
    let mut world = start_in_outage();
    world.list_pod_names().iter().for_each(|pod| world.crash_container(pod));
    set_tag(&mut world, "crash-until-all");
    world.run_for(3 * MINUTE, true);
    assert_eq!(list_tags(&world), ["crash-until-all"; 4]);
}

#[test]
fn instance_on_a_lost_node_does_not_keep_a_fix_from_a_broken_one() {
    let mut world = start(2);
    patch_before_kubelet_sync(&mut world, "v2");
    world.server.dead_node = Some("node-0".into());
    world.server.set_probes_fail(true);
    world.run_for(50 * SECOND, true);
    assert_eq!(list_tags(&world), ["v2", "v1"]);
    world.run_for(MINUTE, true);
    assert_eq!(list_tags(&world), ["v2", "v2"]);
}

#[test]
fn instance_on_hold_with_a_resize_that_does_not_fit_blocks_no_other() {
    let mut spec = json!({ "replicas": 3, "template": template(&["v1"]) });
    let set_cpu = |spec: &mut serde_json::Value, cpu: &str| {
        spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = cpu.into()
    };
    set_cpu(&mut spec, "1");
    let mut world = World::new(spec, 34);
    run_to_completion(&mut world);
    world.edit(|spec| set_cpu(spec, "1000"));
    world.run_for(MINUTE, true);
    assert_reports(&world, "ResizeDoesNotFit", "web-0");
    set_hold(&mut world, "web-0", true);
    world.edit(|spec| set_cpu(spec, "2"));
    world.run_for(MINUTE, true);
    assert_reports(&world, "Held", "2 of 3 updated");
}

#[test]
fn pod_outside_the_selector_is_unavailable() {
    let mut world = start_with_spec(
        json!({ "replicas": 2, "selector": { "matchLabels": { "app": "web" } }, "template": template(&["v1"]) }),
    );
    world.server.change(Kind::Pod, "web-1", |pod| pod["metadata"]["labels"]["app"] = "debug".into());
    world.run_for(MINUTE, true);
    assert_reports(&world, "InstancesUnavailable", "1 available; web-1: its labels no longer match spec.selector");
    set_tag(&mut world, "v2");
    world.run_for(MINUTE, true);
    assert_eq!((list_restart_counts(&world)[0], list_gates(&world)[0]), (0, "True"));
    world.server.change(Kind::Pod, "web-1", |pod| pod["metadata"]["labels"]["app"] = "web".into());
    run_to_completion(&mut world);
}

#[test]
fn new_selector_rolls_out_with_its_labels() {
    let mut world = start_with_spec(
        json!({ "replicas": 2, "selector": { "matchLabels": { "app": "web" } }, "template": template(&["v1"]) }),
    );
    world.edit(|spec| {
        spec["template"] = template(&["v2"]);
        (spec["selector"]["matchLabels"]["tier"], spec["template"]["metadata"]["labels"]["tier"]) =
            ("a".into(), "a".into());
    });
    run_to_completion(&mut world);
}

#[test]
fn clock_that_is_ahead_does_not_shorten_min_ready_seconds() {
    let mut world = start(2);
    world.edit(|spec| (spec["template"], spec["minReadySeconds"]) = (template(&["v2"]), 30.into()));
    world.run_for(5 * SECOND, true);
    assert_eq!(list_restart_counts(&world), [1, 0]);
    world.clock_skew = 10 * MINUTE;
    world.restart();
    world.run_for(25 * SECOND, true);
    assert_eq!((list_restart_counts(&world), list_gates(&world)), (vec![1, 0], vec!["True"; 2]));
    run_to_completion(&mut world);
}

#[test]
fn failing_watch_stops_disruptions_and_says_so() {
    let mut world = start(3);
    world.fail_watch(Kind::Pod);
    world.server.remove(Kind::Pod, "web-2");
    set_tag(&mut world, "v2");
    world.run_for(MINUTE, true);
    assert_reports(&world, "WatchFailing", "cannot watch Pod objects");
    assert_eq!(list_gates(&world), ["True"; 2]);
    world.restore_watch();
    run_to_completion(&mut world);
}

#[test]
fn watch_that_fails_with_server_errors_stalls_after_a_minute() {
    for (kind, expected) in [(Kind::ControllerRevision, "WatchFailing"), (Kind::TApp, "Complete")] {
        let mut world = start(2);
        world.fail_watch_with(kind, tapp_planner::cache::WatchError { message: "timeout".into(), is_refusal: false });
        world.run_for(MINUTE / 2, true);
        assert_eq!(world.get_reason(), "Complete");
        world.run_for(MINUTE, true);
        assert_eq!(world.get_reason(), expected);
        world.restore_watch();
        run_to_completion(&mut world);
    }
}

#[test]
fn failing_watch_of_claims_does_not_block_a_tapp_with_none() {
    let mut world = start(2);
    world.fail_watch(Kind::PersistentVolumeClaim);
    set_tag(&mut world, "v2");
    run_to_completion(&mut world);
}

#[test]
fn unready_instance_that_needs_only_a_label_counts_as_exposed() {
    let mut world = start(2);
    set_tag(&mut world, "unready");
    world.run_for(10 * SECOND, true);
    world.server.set_probes_fail(true);
    world.settle_kubelets();
    world.edit(|spec| spec["template"]["metadata"]["labels"]["tier"] = "front".into());
    world.run_for(20 * SECOND, true);
    assert_eq!((list_tags(&world), list_gates(&world)), (vec!["unready", "v1"], vec!["True"; 2]));
    assert_eq!(world.get_pod("web-0")["metadata"]["labels"]["tier"], "front");
}

fn remove_template_label(world: &mut World, pod: &str) {
    world.server.change(Kind::Pod, pod, |pod| _ = remove(&mut pod["metadata"]["labels"], label::TEMPLATE_HASH));
}

#[test]
fn exposed_instance_that_loses_its_template_label_still_counts() {
    let mut world = start(3);
    set_tag(&mut world, "unready");
    world.run_for(10 * SECOND, true);
    world.server.change(Kind::Pod, "web-1", |pod| pod["metadata"]["annotations"][PROBE_FAILURE] = "true".into());
    world.run_for(MINUTE, true);
    let before = world.get_pod("web-1").clone();
    remove_template_label(&mut world, "web-0");
    world.settle_controller();
    assert_eq!(*world.get_pod("web-1"), before, "its gate is not closed, even for a moment");
    world.run_for(MINUTE, true);
    assert_eq!(list_tags(&world), ["unready", "v1", "v1"]);
}

#[test]
fn new_instance_that_loses_its_template_label_is_no_recovery() {
    let mut world = start(2);
    set_tag(&mut world, "unready");
    world.run_for(10 * SECOND, true);
    world.edit(|spec| spec["replicas"] = 3.into());
    world.settle_controller();
    remove_template_label(&mut world, "web-2");
    world.run_for(SECOND, false);
    world.run_for(MINUTE, true);
    assert_eq!(list_tags(&world), ["unready", "v1", "v1"]);
}

#[test]
fn restore_without_status_does_not_turn_a_later_outage_into_a_total_one() {
    let mut world = start(3);
    set_tag(&mut world, "unready");
    world.run_for(MINUTE, true);
    world.server.set_probes_fail(true);
    world.run_for(MINUTE, true);
    world.server.change(Kind::TApp, "web", |tapp| _ = remove(tapp, "status"));
    world.restart();
    world.run_for(5 * MINUTE, true);
    assert_eq!(list_tags(&world), ["unready", "v1", "v1"]);
}

#[test]
fn total_outage_exception_stops_while_a_settling_group_crashes() {
    let group = json!({ "size": 2, "restartPolicy": "None" });
    let strategy = json!({ "prePull": false });
    let mut world = start_with_spec(
        json!({ "replicas": 2, "group": group, "template": template(&["v1", "v1"]), "updateStrategy": strategy }),
    );
    world.server.set_probes_fail(true);
    world.run_for(MINUTE, true);
    world.edit(|spec| spec["template"] = template(&["crash", "v1"]));
    world.run_for(20 * SECOND, true);
    // The next update makes the earlier exits planned restarts.
    world.edit(|spec| spec["template"] = template(&["crash", "v2"]));
    world.run_for(2 * MINUTE, true);
    assert_eq!(list_tags(&world), ["crash", "crash", "v1", "v1"]);
}

#[test]
fn drain_of_an_instance_whose_kubelet_does_not_respond_counts_as_unavailable() {
    let sized_template = |cpu: &str, directory: &str| {
        let mut template = template(&["v1"]);
        let container = &mut template["spec"]["containers"][0];
        (container["resources"]["requests"]["cpu"], container["workingDir"]) = (cpu.into(), directory.into());
        template
    };
    let mut world = start_with_spec(json!({ "replicas": 2, "template": sized_template("1", "/a") }));
    world.server.dead_node = Some("node-0".into());
    world.edit(|spec| spec["template"] = sized_template("2", "/a"));
    world.run_for(2 * MINUTE, true);
    world.edit(|spec| spec["template"] = sized_template("2", "/b"));
    world.run_for(SECOND, true);
    assert_eq!(list_gates(&world), ["False", "True"]);
}

#[test]
fn status_lists_what_pods_wait_for() {
    let mut world = start(3);
    set_tag(&mut world, "unready");
    world.run_for(MINUTE, true);
    let budget = "maxUnavailable instances are already moving to the new revision, or are unavailable on it";
    assert_eq!(
        world.get_tapp()["status"]["blockReasons"],
        json!([{ "pod": "web-0", "message": "waiting to become Ready" }, { "pod": "web-1", "message": budget }])
    );
    world.server.change(Kind::Pod, "web-2", |pod| pod["metadata"]["annotations"][PROBE_FAILURE] = "true".into());
    world.run_for(MINUTE, true);
    let next = &world.get_tapp()["status"]["blockReasons"][1];
    assert!(next["pod"] == "web-2" && next["message"].to_string().contains("maxUnavailable"), "{next}");
    world.server.set_probes_fail(false);
    set_tag(&mut world, "v1");
    run_to_completion(&mut world);
    assert_eq!(world.get_tapp()["status"].get("blockReasons"), None);

    world.server.set_probes_fail(true);
    world.edit(|spec| (spec["replicas"], spec["podManagementPolicy"]) = (30.into(), "Parallel".into()));
    world.run_for(MINUTE, true);
    assert_eq!(world.get_tapp()["status"]["blockReasons"].as_array().map(Vec::len), Some(10));
}
