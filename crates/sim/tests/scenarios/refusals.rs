//! What the cluster refuses or withholds, and how status names it.

use crate::support::*;
use serde_json::json;
use tapp_planner::{
    action::{FailureKind, Verb},
    cache::Kind,
};
use tapp_sim::world::template;

#[test]
fn pod_whose_deletion_is_refused_serves_again() {
    let edits: [fn(&mut serde_json::Value); 2] = [
        |spec| spec["template"]["spec"]["containers"][0]["workingDir"] = "/new".into(),
        |spec| spec["replicas"] = 1.into(),
    ];
    for edit in edits {
        let mut world = start(2);
        world.server.refuses_pod_deletions = true;
        world.edit(edit);
        world.run_for(MINUTE, true);
        let first_event = world.server.events.len();
        world.run_for(30 * MINUTE, true);
        assert_reports(&world, "WriteRefused", "ValidatingAdmissionPolicy 'keep'");
        assert_eq!((list_gates(&world), world.server.events.len()), (vec!["True"; 2], first_event));
        world.server.refuses_pod_deletions = false;
        run_to_completion(&mut world);
    }
}

#[test]
fn invalid_label_is_tried_once() {
    let mut world = start(40);
    let write_count = world.writes;
    world.edit(|spec| spec["template"]["metadata"]["labels"]["tier"] = "not valid".into());
    for _ in 0..3 {
        run_until_sent(&mut world, Verb::CheckPatch);
        assert_eq!(world.in_flight.len(), 1);
        world.fail_request(0, FailureKind::Invalid);
    }
    run_until_sent(&mut world, Verb::CheckPatch);
    assert_reports(&world, "TemplateRefused", "the new labels or annotations are refused");
    assert!(world.writes - write_count < 10 && world.get_pod("web-0")["metadata"]["labels"]["tier"].is_null());
}

#[test]
fn stray_pod_is_deleted_alone() {
    let mut world = start(2);
    let before = list_uids(&world);
    let mut stray = world.get_pod("web-1").clone();
    stray["metadata"]["name"] = "web-1-1".into();
    stray["metadata"]["labels"][tapp_api::names::label::INSTANCE] = "stray".into();
    world.server.put(Kind::Pod, stray);
    run_to_completion(&mut world);
    assert_eq!(list_uids(&world), before);
}

#[test]
fn excess_pod_on_hold_does_not_hide_an_unavailable_one() {
    let mut world = start(2);
    set_hold(&mut world, "web-1", true);
    world.edit(|spec| spec["replicas"] = 1.into());
    world.run_for(MINUTE, true);
    assert_reports(&world, "Held", "web-1 has the annotation");
    world.server.change(Kind::Pod, "web-0", |pod| {
        let status = &mut pod["status"]["containerStatuses"][0];
        (status["ready"], status["started"]) = (false.into(), false.into());
        (status["state"], status["lastState"]) =
            (json!({ "waiting": { "reason": "CrashLoopBackOff" } }), json!({ "terminated": { "exitCode": 7 } }));
    });
    world.run_for(11 * MINUTE, true);
    assert_reports(
        &world,
        "ProgressDeadlineExceeded",
        "web-0: container app is in back-off after its last exit: exit code 7",
    );
}

#[test]
fn terminating_claim_is_named_before_its_pod_is_deleted() {
    let mut world = start_with_mounts(1, &["data"], |_| {});
    let before = list_uids(&world);
    world.server.change(Kind::PersistentVolumeClaim, "data-web-0", |claim| {
        claim["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into()
    });
    world.edit(|spec| spec["template"]["spec"]["containers"][0]["workingDir"] = "/new".into());
    world.run_for(MINUTE, true);
    assert_reports(
        &world,
        "ClaimRefused",
        "its claim data-web-0 is being deleted: deleting the pod would release the claim and lose its data",
    );
    assert_eq!((list_uids(&world), list_gates(&world)), (before, vec!["True"]));
}

#[test]
fn finalizer_that_keeps_a_pod_is_named() {
    let mut world = start_with_spec(json!({ "replicas": 1, "template": template(&["v1"]) }));
    world.server.begin_deleting_pod("web-0");
    world.server.change(Kind::Pod, "web-0", |pod| {
        (pod["metadata"]["finalizers"], pod["metadata"]["deletionGracePeriodSeconds"]) =
            (json!(["example.com/backup"]), 0.into())
    });
    world.run_for(MINUTE, false);
    assert_reports(&world, "InstancesUnavailable", "web-0: deleted, and kept by the finalizers example.com/backup");
}

#[test]
fn pod_of_an_unknown_template_whose_deletion_was_refused_returns_on_the_stable_revision() {
    let mut world = start(1);
    world.server.refuses_pod_deletions = true;
    world.server.change(Kind::Pod, "web-0", |pod| {
        tapp_state::model::template::remove(&mut pod["metadata"]["labels"], tapp_api::names::label::TEMPLATE_HASH);
    });
    world.edit(|spec| {
        spec["template"] = template(&["v2"]);
        spec["template"]["spec"]["containers"][0]["workingDir"] = "/new".into();
    });
    world.run_for(MINUTE, true);
    world.server.begin_deleting_pod("web-0");
    world.run_for(MINUTE, true);
    assert_eq!(list_tags(&world), ["v1"]);
}
