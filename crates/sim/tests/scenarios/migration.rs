//! The migration from format 1, interrupted at every step.

use crate::support::*;
use serde_json::{Value, json};
use tapp_api::names::{annotation, label};
use tapp_planner::{cache::Kind, spec::StoredRevision};
use tapp_sim::world::{World, template};
use tapp_state::model::template::remove;

/// Rewrites the objects as 0.1.1 would have stored them, had the spec last been given `claim_templates`.
pub fn convert_to_format_1(world: &mut World, claim_templates: &[&str]) {
    let mut tapp = world.get_tapp().to_string();
    for name in world.server.list_names(Kind::ControllerRevision) {
        let mut object = (**world.server.get(Kind::ControllerRevision, &name).unwrap()).clone();
        let stored: StoredRevision = serde_json::from_str(&object.to_string()).unwrap();
        let old_name = stored.revision.unwrap().compute_format_1_name("web");
        tapp = tapp.replace(&name, &old_name);
        (object["metadata"]["name"], object["data"]["format"]) = (old_name.into(), 1.into());
        remove(&mut object["data"], "claimTemplates");
        remove(&mut object["metadata"], "annotations");
        world.server.remove(Kind::ControllerRevision, &name);
        world.server.put(Kind::ControllerRevision, object);
    }
    for pod in world.list_pod_names() {
        world.server.change(Kind::Pod, &pod, |pod| {
            _ = remove(&mut pod["metadata"]["annotations"], annotation::CLAIM_TEMPLATES)
        });
    }
    for claim in world.server.list_names(Kind::PersistentVolumeClaim) {
        world.server.change(Kind::PersistentVolumeClaim, &claim, |claim| {
            _ = remove(&mut claim["metadata"]["annotations"], annotation::LAST_USE)
        });
    }
    let mut tapp: Value = serde_json::from_str(&tapp).unwrap();
    tapp["spec"]["volumeClaimTemplates"] = build_claim_templates(claim_templates);
    world.server.put(Kind::TApp, tapp);
    world.restart();
}

/// Two groups, of which the second is a canary behind a partition.
fn start_canary(claim_templates: &[&str]) -> World {
    let claims = build_claim_templates(claim_templates);
    let mut world = start_with_spec(
        json!({ "replicas": 2, "group": { "size": 2 }, "template": template(&["v1"]), "volumeClaimTemplates": claims }),
    );
    world.edit(|spec| (spec["template"], spec["updateStrategy"]["partition"]) = (template(&["v2"]), 1.into()));
    world.run_for(MINUTE, true);
    world
}

#[test]
fn migration_restarts_nothing_whenever_the_controller_crashes() {
    let (none, data): (&[&str], &[&str]) = (&[], &["data"]);
    for (of_pods, of_spec) in [(none, none), (data, data), (none, data), (data, none)] {
        let mut before = start_canary(of_pods);
        convert_to_format_1(&mut before, of_spec);
        for write_count in 0..8 {
            let mut world = before.clone();
            for _ in 0..write_count {
                world.deliver_all();
                world.plan(1);
                while !world.in_flight.is_empty() {
                    world.advance_request(0);
                }
            }
            world.restart();
            world.run_for(30 * MINUTE, true);
            assert_eq!(
                (list_uids(&world), list_restart_counts(&world)),
                (list_uids(&before), list_restart_counts(&before))
            );
            assert_eq!(
                world.server.list_names(Kind::ControllerRevision),
                before.server.list_names(Kind::ControllerRevision)
            );
            assert_eq!(
                world.get_reason(),
                if of_pods.len() > of_spec.len() { "ClaimsWouldDetach" } else { "Partitioned" }
            );
            let notes = world.get_tapp()["status"]["notes"].to_string();
            assert_eq!(
                notes.contains("web-0, web-0-1, web-1, web-1-1 differ"),
                of_pods.len() < of_spec.len(),
                "{notes}"
            );
        }
    }
}

#[test]
fn migrated_revision_keeps_its_claim_templates() {
    let mut world = start_canary(&["data"]);
    convert_to_format_1(&mut world, &["data"]);
    world.run_for(MINUTE, true);
    world.edit(|spec| spec["volumeClaimTemplates"] = build_claim_templates(&["storage"]));
    world.server.remove(Kind::Pod, "web-0");
    world.restart();
    world.run_for(MINUTE, true);
    assert_eq!(world.get_reason(), "ClaimsWouldDetach");
    assert_eq!(list_mounted_claims(&world), ["data-web-0", "data-web-0-1", "data-web-1", "data-web-1-1"]);
}

#[test]
fn pod_that_was_left_without_its_claim_moves_only_when_it_is_recreated() {
    let mut world = start(2);
    convert_to_format_1(&mut world, &["data"]);
    world.run_for(MINUTE, true);
    let uids = list_uids(&world);
    set_tag(&mut world, "v2");
    world.run_for(MINUTE, true);
    assert_eq!((world.get_reason(), list_uids(&world)), ("Complete", uids));

    world.edit(|spec| spec["template"]["metadata"]["annotations"][annotation::RECREATED_AT] = "now".into());
    run_to_completion(&mut world);
    assert_eq!(world.get_tapp()["status"].get("notes"), None);
}

#[test]
fn claim_template_that_never_reached_a_pod_can_be_removed() {
    let mut world = start(1);
    convert_to_format_1(&mut world, &["data"]);
    let claim = json!({ "name": "data-web-0", "labels": { label::NAME: "web" }, "annotations": { annotation::USED_BY: world.get_tapp()["metadata"]["uid"] } });
    world.server.put(Kind::PersistentVolumeClaim, json!({ "metadata": claim, "status": { "phase": "Bound" } }));
    world.run_for(MINUTE, true);
    let uids = list_uids(&world);
    world.edit(|spec| (spec["volumeClaimTemplates"], spec["template"]) = (Value::Null, template(&["v2"])));
    run_to_completion(&mut world);
    assert_eq!((list_uids(&world), world.get_tapp()["status"].get("notes")), (uids, None));
}

#[test]
fn takeover_does_not_recreate_a_pod_that_was_left_without_its_claim() {
    for keeps_template_label in [false, true] {
        let mut world = start(2);
        convert_to_format_1(&mut world, &["data"]);
        for name in world.server.list_names(Kind::ControllerRevision) {
            world.server.remove(Kind::ControllerRevision, &name);
        }
        for pod in world.list_pod_names() {
            world.server.change(Kind::Pod, &pod, |pod| {
                remove(&mut pod["metadata"], "ownerReferences");
                if !keeps_template_label {
                    remove(&mut pod["metadata"]["labels"], label::TEMPLATE_HASH);
                }
            });
        }
        let uids = list_uids(&world);
        world.restart();
        world.run_for(MINUTE, true);
        assert_eq!((world.get_reason(), list_uids(&world)), ("Complete", uids));
        assert!(world.get_tapp()["status"]["notes"].to_string().contains("web-0, web-1 differ"));
    }
}
