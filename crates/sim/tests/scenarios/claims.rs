//! Edits of claim templates.

use crate::support::*;
use serde_json::{Value, json};
use tapp_api::names::{annotation, label};
use tapp_planner::cache::Kind;
use tapp_sim::world::{World, template};
use tapp_state::model::template::remove;

fn start_with_bound_claims(replicas: u32) -> World {
    let claims = build_claim_templates(&["data"]);
    let mut world =
        start_with_spec(json!({ "replicas": replicas, "template": template(&["v1"]), "volumeClaimTemplates": claims }));
    bind_claims(&mut world);
    world
}

#[test]
fn lost_and_new_pods_get_the_old_claims_while_a_rename_is_stalled() {
    let mut world = start_with_bound_claims(2);
    set_claim_templates(&mut world, &["storage"]);
    world.server.remove(Kind::Pod, "web-0");
    world.edit(|spec| spec["replicas"] = 3.into());
    world.restart();
    world.run_for(30 * MINUTE, true);
    assert_eq!(world.get_reason(), "ClaimsWouldDetach");
    assert_eq!(list_mounted_claims(&world), ["data-web-0", "data-web-1", "data-web-2"]);
    assert_eq!(world.server.list_names(Kind::PersistentVolumeClaim), list_mounted_claims(&world));
}

#[test]
fn rename_at_zero_replicas_is_stalled_too() {
    let mut world = start_with_bound_claims(1);
    world.edit(|spec| spec["replicas"] = 0.into());
    world.run_for(MINUTE, true);
    set_claim_templates(&mut world, &["storage"]);
    assert_eq!(world.get_reason(), "ClaimsWouldDetach");
    world.edit(|spec| spec["replicas"] = 1.into());
    world.run_for(MINUTE, true);
    assert_eq!((world.get_reason(), list_mounted_claims(&world)), ("ClaimsWouldDetach", vec!["data-web-0"]));
}

#[test]
fn rename_is_stalled_after_the_revisions_were_deleted() {
    let mut world = start_with_bound_claims(2);
    let uids = list_uids(&world);
    for name in world.server.list_names(Kind::ControllerRevision) {
        world.server.remove(Kind::ControllerRevision, &name);
    }
    set_claim_templates(&mut world, &["storage"]);
    assert_eq!((world.get_reason(), list_uids(&world)), ("ClaimsWouldDetach", uids));
}

#[test]
fn only_a_revision_that_was_stable_needs_no_listing() {
    let mut world = start(2);
    set_tag(&mut world, "v2");
    run_to_completion(&mut world);
    set_claim_templates(&mut world, &["data"]);
    bind_claims(&mut world);
    world.restart();

    set_tag(&mut world, "v3");
    set_claim_templates(&mut world, &[]);
    assert_eq!((world.get_reason(), list_mounted_claims(&world).len()), ("ClaimsWouldDetach", 2));
    set_tag(&mut world, "v1");
    run_to_completion(&mut world);
    assert_eq!(world.server.list_names(Kind::PersistentVolumeClaim), ["data-web-0", "data-web-1"]);
}

#[test]
fn edit_of_a_claim_template_reaches_new_claims_and_no_pod() {
    let mut world = start_with_bound_claims(1);
    let first = get_uid(&world, "web-0");
    world.edit(|spec| {
        spec["replicas"] = 2.into();
        spec["volumeClaimTemplates"][0]["spec"]["storageClassName"] = "fast".into();
    });
    run_to_completion(&mut world);
    let claim = world.server.get(Kind::PersistentVolumeClaim, "data-web-1").unwrap();
    assert_eq!((&claim["spec"]["storageClassName"], get_uid(&world, "web-0")), (&json!("fast"), first));
}

#[test]
fn volume_of_the_template_is_no_claim_template() {
    let mut own = template(&["v1"]);
    own["spec"]["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data-web-0" } }]);
    let mut world = World::new(json!({ "replicas": 1, "template": own }), NEW_MINOR);
    world.server.put(Kind::PersistentVolumeClaim, json!({ "metadata": { "name": "data-web-0" } }));
    world.run_for(MINUTE, true);
    let uids = list_uids(&world);
    world.server.change(Kind::Pod, "web-0", |pod| pod["metadata"]["annotations"] = json!({}));
    world.run_for(MINUTE, true);
    assert_eq!((world.get_reason(), list_uids(&world)), ("Complete", uids));
}

#[test]
fn added_claim_template_does_not_take_another_workloads_claim() {
    let mut world = start(1);
    let uids = list_uids(&world);
    let volumes = json!([{ "name": "other", "persistentVolumeClaim": { "claimName": "data-web-0" } }]);
    world.server.put(Kind::PersistentVolumeClaim, json!({ "metadata": { "name": "data-web-0" } }));
    world.server.put(Kind::Pod, json!({ "metadata": { "name": "other" }, "spec": { "volumes": volumes } }));
    set_claim_templates(&mut world, &["data"]);
    let claim = world.server.get(Kind::PersistentVolumeClaim, "data-web-0").unwrap();
    assert_eq!(
        (world.get_reason(), &get_uid(&world, "web-0"), claim["metadata"].get("labels")),
        ("NameTaken", &uids[0], None)
    );
    world.server.remove(Kind::Pod, "other");
    run_to_completion(&mut world);
}

#[test]
fn instance_that_has_moved_to_a_claim_stays_on_it_while_the_rollout_is_paused() {
    let mut world = start(2);
    world.edit(|spec| spec["minReadySeconds"] = 60.into());
    world.run_for(2 * MINUTE, true);
    world.edit(|spec| spec["volumeClaimTemplates"] = build_claim_templates(&["data"]));
    world.run_for(MINUTE / 2, true);
    world.edit(|spec| spec["updateStrategy"]["paused"] = true.into());
    bind_claims(&mut world);
    world.run_for(MINUTE, true);
    assert_eq!(
        (list_mounted_claims(&world), world.server.list_names(Kind::PersistentVolumeClaim).len()),
        (vec!["data-web-0"], 2)
    );

    let before = get_uid(&world, "web-0");
    world.server.change(Kind::Pod, "web-0", |pod| {
        pod["status"]["containerStatuses"][0]["state"] = json!({ "waiting": { "reason": "CrashLoopBackOff" } })
    });
    world.relist(Kind::Pod);
    world.run_for(MINUTE, false);
    assert_eq!(get_uid(&world, "web-0"), before, "a broken pod is not healed off its claim");

    // Both pods are lost while no controller runs. The claim of web-1 was made ahead, and never mounted.
    for pod in ["web-0", "web-1"] {
        world.server.remove(Kind::Pod, pod);
    }
    world.restart();
    world.run_for(MINUTE, true);
    assert_eq!((list_mounted_claims(&world), world.list_pod_names().len()), (vec!["data-web-0"], 2));
}

#[test]
fn moving_the_mount_to_another_claim_template_is_a_detach() {
    let claims = build_claim_templates(&["data"]);
    let mut world = start_with_spec(
        json!({ "replicas": 2, "template": build_template("data", false), "volumeClaimTemplates": claims }),
    );
    bind_claims(&mut world);
    let second = get_uid(&world, "web-1");
    world.edit(|spec| spec["template"] = build_template("storage", false));
    set_claim_templates(&mut world, &["data", "storage"]);
    world.server.remove(Kind::Pod, "web-0");
    world.restart();
    world.run_for(MINUTE, true);
    assert_eq!((world.get_reason(), get_uid(&world, "web-1")), ("ClaimsWouldDetach", second));
    assert_eq!(list_mounted_claims(&world), ["data-web-0", "data-web-1"]);

    world.edit(|spec| spec["updateStrategy"]["detachClaims"] = json!(["data"]));
    run_to_completion(&mut world);
}

fn get_data_volume<'a>(world: &'a World, pod: &str) -> &'a Value {
    &world.get_pod(pod)["spec"]["containers"][0]["volumeMounts"][0]["name"]
}

#[test]
fn instance_does_not_return_to_a_claim_that_it_has_left() {
    for claim_templates in [&["new"][..], &["old", "new"]] {
        let mut world = start_with_mounts(2, &["old", "new"], |_| {});
        world.edit(|spec| {
            spec["template"] = build_template_with_mounts(&["new"]);
            spec["updateStrategy"] = json!({ "partition": 1, "detachClaims": ["old"] });
        });
        set_claim_templates(&mut world, claim_templates);
        world.edit(|spec| spec["updateStrategy"]["paused"] = true.into());
        world.run_for(MINUTE, true);

        let mut broken = world.clone();
        broken.server.change(Kind::Pod, "web-1", |pod| {
            pod["status"]["containerStatuses"][0]["state"] = json!({ "waiting": { "reason": "CrashLoopBackOff" } })
        });
        broken.relist(Kind::Pod);
        broken.run_for(MINUTE, false);
        assert_eq!(get_uid(&broken, "web-1"), get_uid(&world, "web-1"));

        for pod in ["web-0", "web-1"] {
            world.server.remove(Kind::Pod, pod);
        }
        world.restart();
        world.run_for(MINUTE, true);
        assert_eq!([get_data_volume(&world, "web-0"), get_data_volume(&world, "web-1")], ["old", "new"]);
    }
}

#[test]
fn dropped_mount_is_a_detach_for_a_pod_of_an_unknown_template() {
    let mut world = start_with_mounts(1, &["data"], |_| {});
    let uids = list_uids(&world);
    for name in world.server.list_names(Kind::ControllerRevision) {
        world.server.remove(Kind::ControllerRevision, &name);
    }
    world.server.change(Kind::Pod, "web-0", |pod| _ = remove(&mut pod["metadata"]["labels"], label::TEMPLATE_HASH));
    world.edit(|spec| spec["template"] = template(&["v1"]));
    world.restart();
    world.run_for(MINUTE, true);
    assert_eq!((world.get_reason(), list_uids(&world)), ("ClaimsWouldDetach", uids));
    world.server.remove(Kind::Pod, "web-0");
    world.run_for(MINUTE, true);
    assert_eq!((world.get_reason(), world.list_pod_names().len()), ("ClaimsWouldDetach", 0));
}

#[test]
fn new_instance_on_a_template_with_no_mount_detaches_nothing() {
    let mut world = start_with_mounts(1, &["data"], |_| {});
    world.edit(|spec| {
        (spec["replicas"], spec["minReadySeconds"], spec["templates"]) = (2.into(), 90.into(), json!({ "1": "proxy" }));
        spec["templatePool"]["proxy"] = template(&["v1"]);
    });
    world.run_for(MINUTE, true);
    bind_claims(&mut world);
    world.server.remove(Kind::Pod, "web-1");
    run_to_completion(&mut world);
}

#[test]
fn unpinning_an_instance_that_was_scaled_away_detaches_nothing() {
    let mut world = start_with_mounts(2, &["data"], |spec| {
        spec["templatePool"]["db"] = std::mem::replace(&mut spec["template"], template(&["v1"]));
        spec["templates"] = json!({ "1": "db" });
    });
    world.edit(|spec| (spec["replicas"], spec["templates"]) = (1.into(), Value::Null));
    run_to_completion(&mut world);
}

#[test]
fn lost_pod_waits_for_its_mount_whichever_revision_is_stored() {
    let mut world = start_with_mounts(1, &["data", "extra"], |_| {});
    for name in world.server.list_names(Kind::ControllerRevision) {
        world.server.remove(Kind::ControllerRevision, &name);
    }
    world.edit(|spec| spec["template"] = build_template_with_mounts(&["extra"]));
    world.restart();
    world.run_for(MINUTE, true);
    world.edit(|spec| spec["template"]["spec"]["containers"][0]["image"] = "app:v2".into());
    world.run_for(MINUTE, true);
    world.server.remove(Kind::Pod, "web-0");
    world.run_for(MINUTE, true);
    assert_eq!((world.get_reason(), world.list_pod_names().len()), ("ClaimsWouldDetach", 0));
}

#[test]
fn claim_with_no_record_of_its_use_moves_no_instance() {
    let mut world = start_with_mounts(2, &["data"], |_| {});
    world.edit(|spec| {
        spec["template"] = build_template_with_mounts(&["data", "extra"]);
        spec["updateStrategy"]["paused"] = true.into();
    });
    set_claim_templates(&mut world, &["data", "extra"]);
    // 0.1.1 created the claims of every instance at once.
    let annotations = json!({ annotation::USED_BY: world.get_tapp()["metadata"]["uid"] });
    let metadata = json!({ "name": "extra-web-1", "labels": { label::NAME: "web" }, "annotations": annotations });
    world.server.put(Kind::PersistentVolumeClaim, json!({ "metadata": metadata, "status": { "phase": "Bound" } }));
    world.server.remove(Kind::Pod, "web-1");
    world.restart();
    world.run_for(MINUTE, true);
    assert_eq!(list_mounted_claims(&world), ["data-web-0", "data-web-1"]);
}
