//! What the controller must still know, or must not, after a relist, a restart or an edit of its marks.

use crate::support::*;
use serde_json::json;
use tapp_api::names::{annotation, label};
use tapp_planner::{
    action::{FailureKind, Verb},
    cache::Kind,
};
use tapp_sim::{
    kubelet,
    world::{World, template},
};
use tapp_state::model::template::remove;

fn image<'a>(world: &'a World, pod: &str) -> &'a str {
    world.get_pod(pod)["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}

#[test]
fn response_after_a_relist_does_not_restore_deleted_pod() {
    let mut world = start(1);
    world.server.change(Kind::Pod, "web-0", |pod| kubelet::end(pod, false));
    run_until_sent(&mut world, Verb::DeletePod);
    world.advance_request(0);
    world.settle_kubelets();
    world.relist(Kind::Pod);
    run_to_completion(&mut world);
}

#[test]
fn pod_lost_while_no_controller_ran_comes_back_on_the_old_release() {
    let mut world = start(2);
    set_tag(&mut world, "unready");
    world.run_for(MINUTE, true);
    world.server.remove(Kind::Pod, "web-1");
    world.restart();
    // Status is written before the pod is, as when its claim is slow.
    world.plan(1);
    assert_eq!(world.in_flight[0].get_verb(), Verb::WriteStatus);
    world.run_for(MINUTE, true);
    assert_eq!([image(&world, "web-0"), image(&world, "web-1")], ["app:unready", "app:v1"]);
}

#[test]
fn restarted_group_does_not_take_a_bad_worker_template_for_its_own() {
    let spec = json!({
        "replicas": 2, "template": template(&["v1"]), "templatePool": { "worker": template(&["v2"]) },
        "group": { "size": 2, "workerTemplates": { "default": "worker" } },
    });
    let mut world = World::new(spec, NEW_MINOR);
    run_to_completion(&mut world);
    world.edit(|spec| spec["templatePool"]["worker"] = template(&["unready"]));
    world.run_for(MINUTE, true);
    world.server.change(Kind::Pod, "web-1", kubelet::crash);
    world.run_for(MINUTE, true);
    assert_eq!([image(&world, "web-0-1"), image(&world, "web-1-1")], ["app:unready", "app:v2"]);
}

#[test]
fn pod_that_we_restarted_is_taken_over_as_it_runs() {
    let mut world = start(1);
    for count in 1..=2 {
        world.edit(|spec| {
            spec["template"]["metadata"]["annotations"][annotation::RESTARTED_AT] = count.to_string().into()
        });
        run_to_completion(&mut world);
        world.server.change(Kind::Pod, "web-0", |pod| _ = remove(&mut pod["metadata"]["labels"], label::TEMPLATE_HASH));
        run_to_completion(&mut world);
        assert_eq!(list_restart_counts(&world), [count]);
    }
}

#[test]
fn group_gets_its_time_to_settle_after_a_slow_update() {
    let mut world =
        World::new(json!({ "replicas": 1, "group": { "size": 2 }, "template": template(&["v1"]) }), NEW_MINOR);
    run_to_completion(&mut world);
    let before = get_uid(&world, "web-0");
    patch_before_kubelet_sync(&mut world, "v2");
    world.run_for(11 * MINUTE, false);
    world.settle_kubelets();
    world.settle_controller();
    world.server.change(Kind::Pod, "web-0", kubelet::crash);
    run_to_completion(&mut world);
    assert_eq!(get_uid(&world, "web-0"), before);
}

#[test]
fn old_not_found_response_does_not_remove_a_new_pod() {
    let mut world = start(1);
    world.server.remove(Kind::Pod, "web-0");
    run_until_sent(&mut world, Verb::CreatePod);
    let late = world.fail_request(0, FailureKind::Refused);
    run_until_sent(&mut world, Verb::FetchPod);
    world.advance_request(0);
    world.apply_request(&late);
    world.deliver_all();
    run_to_completion(&mut world);
}

#[test]
fn group_that_regains_a_member_is_not_given_the_failing_release() {
    let group = json!({ "size": 2, "restartPolicy": "None" });
    let mut world = World::new(json!({ "replicas": 2, "group": group, "template": template(&["v1"]) }), NEW_MINOR);
    run_to_completion(&mut world);
    // No rollout of v2 is ever complete.
    world.edit(|spec| (spec["template"], spec["updateStrategy"]) = (template(&["v2"]), json!({ "partition": 1 })));
    world.run_for(MINUTE, true);
    world.edit(|spec| (spec["template"], spec["updateStrategy"]) = (template(&["unready"]), json!({})));
    world.run_for(MINUTE, true);
    world.server.remove(Kind::Pod, "web-1-1");
    world.run_for(MINUTE, true);
    assert_eq!(["web-0", "web-1", "web-1-1"].map(|pod| image(&world, pod)), ["app:unready", "app:v2", "app:v2"]);
}
