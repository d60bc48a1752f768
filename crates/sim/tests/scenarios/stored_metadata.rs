//! The labels, annotations and conditions that the controller stores. Later releases must read them, so none may change.

use crate::support::*;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use tapp_planner::cache::Kind;
use tapp_sim::world::{World, template};
use tapp_state::model::template::items;

/// Every key of `field` that any version of an object of that kind has had.
fn list_metadata_keys<'a>(world: &'a World, kind: Kind, field: &str) -> Vec<&'a str> {
    let events = world.server.events.iter().filter(|event| event.kind == kind);
    let maps = events.filter_map(|event| event.object["metadata"][field].as_object());
    Vec::from_iter(BTreeSet::from_iter(maps.flat_map(|map| map.keys().map(String::as_str))))
}

/// A group that is resized, restarted, and then moved to a new claim.
fn run_each_kind_of_update() -> World {
    let mut spec = json!({ "replicas": 2, "group": { "size": 2 }, "template": template(&["v1"]) });
    spec["updateStrategy"]["prePull"] = false.into();
    spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1".into();
    let mut world = start_with_spec(spec);
    world.edit(|spec| {
        let container = &mut spec["template"]["spec"]["containers"][0];
        (container["image"], container["resources"]["requests"]["cpu"]) = ("app:v2".into(), "2".into());
    });
    run_to_completion(&mut world);
    world.edit(|spec| {
        (spec["volumeClaimTemplates"], spec["minReadySeconds"]) = (build_claim_templates(&["data"]), 15.into())
    });
    run_to_completion(&mut world);
    world
}

#[test]
fn stored_keys_do_not_change() {
    let world = run_each_kind_of_update();
    let expected = [
        (
            Kind::Pod,
            "app apps.kubernetes.io/pod-index statefulset.kubernetes.io/pod-name tapp.tkestack.io/group-size
             tapp.tkestack.io/member-index tapp.tkestack.io/name tapp.tkestack.io/role tapp.tkestack.io/template-hash
             tapp_instance_key",
            "tapp.tkestack.io/baseline tapp.tkestack.io/claim-templates tapp.tkestack.io/planned-restarts
             tapp.tkestack.io/resize tapp.tkestack.io/sequence tapp.tkestack.io/settling-since",
        ),
        (
            Kind::PersistentVolumeClaim,
            "tapp.tkestack.io/name tapp_instance_key",
            "argocd.argoproj.io/compare-options argocd.argoproj.io/sync-options tapp.tkestack.io/last-template
             tapp.tkestack.io/last-use tapp.tkestack.io/used-by",
        ),
        (Kind::ControllerRevision, "tapp.tkestack.io/name", "tapp.tkestack.io/completed-at tapp.tkestack.io/stable"),
    ];
    for (kind, labels, annotations) in expected {
        assert_eq!(list_metadata_keys(&world, kind, "labels"), Vec::from_iter(labels.split_whitespace()), "{kind}");
        assert_eq!(
            list_metadata_keys(&world, kind, "annotations"),
            Vec::from_iter(annotations.split_whitespace()),
            "{kind}"
        );
    }
}

#[test]
fn stored_gate_conditions_do_not_change() {
    let world = run_each_kind_of_update();
    let conditions = world.server.events.iter().flat_map(|event| items(&event.object["status"]["conditions"]));
    let gates = conditions.filter(|condition| condition["type"] == "tkestack.io/InPlaceUpdate");
    let format_gate = |gate: &Value| json!([gate["status"], gate["reason"]]).to_string();
    let states = Vec::from_iter(BTreeSet::from_iter(gates.map(format_gate)));
    assert_eq!(states, [r#"["False","Draining"]"#, r#"["True",null]"#]);
}
