//! Pods that an earlier controller left with other volumes than the claim templates give.

use crate::{migration::convert_to_format_1, support::*};
use serde_json::{Value, json};
use tapp_api::names::annotation;
use tapp_planner::{
    action::{Action, Verb},
    cache::Kind,
};
use tapp_sim::world::{World, template};
use tapp_state::model::template::remove;

fn start_on_claims(template: Value) -> World {
    let claims = build_claim_templates(&["data"]);
    let mut world = start_with_spec(json!({ "replicas": 2, "template": template, "volumeClaimTemplates": claims }));
    bind_claims(&mut world);
    world
}

/// The pod goes while no controller runs, so that only the cluster's objects tell what it had.
fn lose_pod(world: &mut World, pod: &str) {
    world.server.remove(Kind::Pod, pod);
    world.restart();
    world.run_for(MINUTE, true);
}

fn set_working_directory(world: &mut World) {
    world.edit(|spec| spec["template"]["spec"]["containers"][0]["workingDir"] = "/new".into());
    world.run_for(MINUTE, true);
}

#[test]
fn lost_pod_returns_on_the_claim_that_its_old_revision_mounts() {
    let mut world = start_on_claims(build_template("data", false));
    world.edit(|spec| {
        spec["template"] = build_template("storage", false);
        spec["volumeClaimTemplates"] = build_claim_templates(&["storage"]);
        spec["updateStrategy"]["partition"] = 1.into();
        spec["updateStrategy"]["detachClaims"] = json!(["data"]);
    });
    world.run_for(MINUTE, true);
    bind_claims(&mut world);
    world.edit(|spec| spec["updateStrategy"]["detachClaims"] = Value::Null);
    let uids = list_uids(&world);
    convert_to_format_1(&mut world, &["storage"]);
    world.run_for(MINUTE, true);
    assert_eq!((world.get_reason(), list_uids(&world)), ("ClaimsWouldDetach", uids));

    lose_pod(&mut world, "web-0");
    lose_pod(&mut world, "web-1");
    assert_eq!(list_mounted_claims(&world), ["data-web-0", "storage-web-1"]);
    world.edit(|spec| {
        (spec["replicas"], spec["updateStrategy"]) = (3.into(), json!({ "detachClaims": ["data"], "partition": 3 }))
    });
    world.run_for(MINUTE, true);
    assert!(world.get_tapp()["status"]["conditions"].to_string().contains("only the name of claim template data"));
    world.edit(|spec| spec["updateStrategy"]["partition"] = 0.into());
    run_to_completion(&mut world);
}

#[test]
fn mount_with_no_claims_of_its_name_is_no_claim_template() {
    let mut world = start_with_spec(json!({ "replicas": 1, "template": build_template("injected", false) }));
    convert_to_format_1(&mut world, &[]);
    run_to_completion(&mut world);
    lose_pod(&mut world, "web-0");
    assert_eq!((world.get_reason(), world.server.list_names(Kind::ControllerRevision).len()), ("Complete", 1));
}

/// Two pods on claims that the spec lacks: as 0.1.1 left them, and as orphans of another controller.
fn list_worlds_on_former_claims() -> [World; 2] {
    let mut upgraded = start_on_claims(build_template("data", true));
    convert_to_format_1(&mut upgraded, &[]);
    let mut adopted = upgraded.clone();
    for name in adopted.server.list_names(Kind::ControllerRevision) {
        adopted.server.remove(Kind::ControllerRevision, &name);
    }
    for kind in [Kind::Pod, Kind::PersistentVolumeClaim] {
        for name in adopted.server.list_names(kind) {
            adopted.server.change(kind, &name, |object| {
                remove(&mut object["metadata"], "ownerReferences");
                remove(&mut object["metadata"], "annotations");
                object["metadata"]["labels"] = template(&["v1"])["metadata"]["labels"].take();
            });
        }
    }
    adopted.restart();
    [upgraded, adopted]
}

#[test]
fn pod_on_a_former_claim_is_neither_recreated_nor_replaced_without_it() {
    for mut world in list_worlds_on_former_claims() {
        let uids = list_uids(&world);
        world.run_for(MINUTE, true);
        assert_eq!(world.get_reason(), "ClaimsWouldDetach");
        assert!(world.get_tapp()["status"]["conditions"].to_string().contains("data-web-0, data-web-1"));
        set_working_directory(&mut world);
        assert_eq!((world.get_reason(), list_uids(&world)), ("ClaimsWouldDetach", uids));

        lose_pod(&mut world, "web-0");
        lose_pod(&mut world, "web-1");
        assert_eq!((world.get_reason(), world.list_pod_names().len()), ("ClaimsWouldDetach", 0));

        let mut restored = world.clone();
        restored.edit(|spec| spec["volumeClaimTemplates"] = build_claim_templates(&["data"]));
        let Action::CreatePod(first) = run_until_sent(&mut restored, Verb::CreatePod).dispatched.action else {
            panic!()
        };
        assert_eq!(first.claims.as_str(), "data");
        run_to_completion(&mut restored);
        assert_eq!(list_mounted_claims(&restored), ["data-web-0", "data-web-1"]);

        world.edit(|spec| spec["updateStrategy"]["detachClaims"] = json!(["data"]));
        run_to_completion(&mut world);
        world.edit(|spec| spec["updateStrategy"]["detachClaims"] = Value::Null);
        run_to_completion(&mut world);
    }
}

#[test]
fn restoring_a_former_claim_template_restarts_nothing() {
    for mut world in list_worlds_on_former_claims() {
        let uids = list_uids(&world);
        world.run_for(MINUTE, true);
        world.edit(|spec| spec["volumeClaimTemplates"] = build_claim_templates(&["data"]));
        run_to_completion(&mut world);
        assert_eq!((list_uids(&world), list_restart_counts(&world)), (uids, vec![0, 0]));
    }
}

#[test]
fn pod_left_on_an_empty_dir_is_recreated_only_on_request() {
    let mut world = start_with_spec(json!({ "replicas": 2, "template": build_template("data", true) }));
    convert_to_format_1(&mut world, &["data"]);
    world.run_for(MINUTE, true);
    let uids = list_uids(&world);
    set_working_directory(&mut world);
    assert_eq!((world.get_reason(), &list_uids(&world)), ("NotInPlace", &uids));

    world
        .server
        .change(Kind::Pod, "web-1", |pod| pod["metadata"]["annotations"][annotation::RESTART] = "recreate".into());
    world.run_for(MINUTE, true);
    assert_eq!((world.get_reason(), &get_uid(&world, "web-0")), ("NotInPlace", &uids[0]));
    assert_eq!(list_mounted_claims(&world), ["", "data-web-1"]);

    // Neither a request in the template, which `undo` can restore, nor a rename moves the other pod.
    let mut renamed = world.clone();
    world.edit(|spec| spec["template"]["metadata"]["annotations"][annotation::RECREATED_AT] = "earlier".into());
    renamed.edit(|spec| {
        spec["template"] = build_template("storage", true);
        spec["volumeClaimTemplates"] = build_claim_templates(&["storage"]);
        spec["updateStrategy"]["detachClaims"] = json!(["data"]);
    });
    for mut world in [world, renamed] {
        world.run_for(MINUTE, true);
        assert_eq!((world.get_reason(), &get_uid(&world, "web-0")), ("NotInPlace", &uids[0]));
    }
}

#[test]
fn former_claim_template_must_be_restored_with_its_mount() {
    for mut world in list_worlds_on_former_claims() {
        let uids = list_uids(&world);
        world.run_for(MINUTE, true);
        world.edit(|spec| {
            spec["template"] = build_template("storage", false);
            spec["volumeClaimTemplates"] = build_claim_templates(&["data", "storage"]);
        });
        world.run_for(MINUTE, true);
        assert_eq!((world.get_reason(), list_uids(&world)), ("ClaimsWouldDetach", uids));
        lose_pod(&mut world, "web-0");
        assert_eq!((world.get_reason(), world.list_pod_names().len()), ("ClaimsWouldDetach", 1));
    }
}

#[test]
fn lost_pod_that_had_no_former_claim_is_replaced_during_the_stall() {
    for mut world in list_worlds_on_former_claims() {
        world
            .server
            .change(Kind::Pod, "web-1", |pod| pod["spec"]["volumes"] = json!([{ "name": "data", "emptyDir": {} }]));
        world.restart();
        world.run_for(MINUTE, true);
        lose_pod(&mut world, "web-1");
        assert_eq!((world.get_reason(), world.list_pod_names().len()), ("ClaimsWouldDetach", 2));
    }
}

#[test]
fn listed_former_claim_of_a_removed_instance_needs_no_further_listing() {
    for mut world in list_worlds_on_former_claims() {
        world.run_for(MINUTE, true);
        world.edit(|spec| (spec["replicas"], spec["updateStrategy"]["detachClaims"]) = (0.into(), json!(["data"])));
        run_to_completion(&mut world);
        world.edit(|spec| (spec["replicas"], spec["updateStrategy"]["detachClaims"]) = (2.into(), Value::Null));
        run_to_completion(&mut world);
    }
}
