//! Which release a lost instance returns on, after it has moved to other claims than the current revision's.

use crate::support::*;
use serde_json::{Value, json};
use std::time::Duration;
use tapp_api::names::{annotation, label};
use tapp_planner::cache::Kind;
use tapp_sim::{kubelet::get_condition, world::World};
use tapp_state::model::template::text;

/// Applies a release that adds the claim template `extra`.
fn apply_release_with_extra_claim(world: &mut World, tag: &str, partition: u32) {
    world.edit(|spec| {
        spec["template"] = build_template_with_mounts(&["data", "extra"]);
        spec["template"]["spec"]["containers"][0]["image"] = format!("app:{tag}").into();
        spec["volumeClaimTemplates"] = build_claim_templates(&["data", "extra"]);
        spec["updateStrategy"]["partition"] = partition.into();
    });
}

/// Deletes the pod both with and without a controller that sees it go, and asserts the image of its replacement.
fn assert_pod_returns_on(world: &World, pod: &str, expected_image: &str, case: &str) {
    for restarts_controller in [false, true] {
        let mut world = world.clone();
        world.server.remove(Kind::Pod, pod);
        if restarts_controller {
            world.restart();
        }
        world.run_for(MINUTE, true);
        let image = &world.get_pod(pod)["spec"]["containers"][0]["image"];
        assert_eq!(image, expected_image, "{case}, restarts_controller: {restarts_controller}");
    }
}

#[test]
fn moved_instance_returns_on_the_release_that_it_last_served_on() {
    // Each release is a tag and a partition. In each case `web-1` must return on v2.
    let cases: [&[(&str, u32)]; 6] = [
        &[("missing", 1), ("v2", 1), ("v3", 2)],
        &[("v2", 1), ("missing", 1)],
        &[("v3", 1), ("v2", 1), ("v4", 2)],
        &[("v2", 1), ("crash", 1), ("v2", 2)],
        &[("v2", 1), ("crash", 1), ("v3", 2)],
        &[("v2", 1), ("unready", 1), ("v3", 2)],
    ];
    for releases in cases {
        let mut world = start_with_mounts(2, &["data"], |spec| spec["revisionHistoryLimit"] = 0.into());
        for (tag, partition) in releases {
            apply_release_with_extra_claim(&mut world, tag, *partition);
            world.run_for(MINUTE, true);
            bind_claims(&mut world);
        }
        assert_pod_returns_on(&world, "web-1", "app:v2", &format!("{releases:?}"));
    }
}

#[test]
fn release_that_was_ready_only_briefly_has_not_served() {
    let mut world = start_with_moved_instance(|_| {});
    apply_release_with_extra_claim(&mut world, "v3", 1);
    world.run_for(Duration::from_secs(8), true);
    let pod = world.get_pod("web-1");
    assert_eq!([&pod["spec"]["containers"][0]["image"], &get_condition(pod, "Ready")["status"]], ["app:v3", "True"]);
    apply_release_with_extra_claim(&mut world, "v4", 2);
    assert_pod_returns_on(&world, "web-1", "app:v2", "v3 was Ready for under 10 s");
}

#[test]
fn moved_group_returns_on_the_release_that_all_its_members_served_on() {
    // The leader's next tag, and the partition that the bad worker release is applied with.
    for (leader_tag, partition) in [("v2", 2), ("v3", 2), ("v2", 1), ("v3", 1)] {
        let mut world = start_with_mounts(2, &["data"], |spec| {
            spec["group"] = json!({ "size": 2, "workerTemplates": { "default": "worker" } });
            spec["templatePool"]["worker"] = spec["template"].clone();
        });
        for (leader_tag, worker_tag, partition) in [("v2", "v2", 1), (leader_tag, "unready", partition)] {
            apply_release_with_extra_claim(&mut world, leader_tag, partition);
            world.edit(|spec| {
                spec["templatePool"]["worker"] = spec["template"].clone();
                spec["templatePool"]["worker"]["spec"]["containers"][0]["image"] = format!("app:{worker_tag}").into();
            });
            world.run_for(MINUTE, true);
            bind_claims(&mut world);
        }
        // A further release, since an instance that ran the update revision returns on that.
        apply_release_with_extra_claim(&mut world, "v4", 2);
        world.run_for(MINUTE, true);
        assert_pod_returns_on(&world, "web-1-1", "app:v2", &format!("leader {leader_tag}, partition {partition}"));
    }
}

/// Two instances, of which `web-1` has served on v2 with the new claim `extra`.
fn start_with_moved_instance(customize: impl FnOnce(&mut Value)) -> World {
    let mut world = start_with_mounts(2, &["data"], customize);
    apply_release_with_extra_claim(&mut world, "v2", 1);
    world.run_for(MINUTE, true);
    bind_claims(&mut world);
    world
}

#[test]
fn moved_instance_that_has_not_served_does_not_get_a_held_back_release() {
    let mut world = start_with_mounts(2, &["data"], |_| {});
    for (tag, partition) in [("unready", 1), ("v3", 2)] {
        apply_release_with_extra_claim(&mut world, tag, partition);
        world.run_for(MINUTE, true);
        bind_claims(&mut world);
    }
    assert_pod_returns_on(&world, "web-1", "app:unready", "v3 is behind the partition");
}

#[test]
fn moved_instance_keeps_its_release_through_a_held_back_undo() {
    for next_claims in [&["data"][..], &["data", "extra"]] {
        let mut world = start_with_moved_instance(|_| {});
        for (tag, claims, partition) in [("v1", &["data"][..], 2), ("v3", next_claims, 2)] {
            world.edit(|spec| {
                (spec["template"], spec["updateStrategy"]["partition"]) =
                    (build_template_with_mounts(claims), partition.into());
                spec["template"]["spec"]["containers"][0]["image"] = format!("app:{tag}").into();
            });
            set_claim_templates(&mut world, claims);
        }
        assert_pod_returns_on(&world, "web-1", "app:v2", &format!("v3 has {next_claims:?}"));
    }
}

#[test]
fn moved_instance_does_not_get_a_held_back_group_size_or_claim() {
    let edits: [fn(&mut Value); 2] = [
        |spec| spec["group"]["size"] = 3.into(),
        |spec| spec["volumeClaimTemplates"] = build_claim_templates(&["data", "extra", "logs"]),
    ];
    for edit in edits {
        let mut world = start_with_moved_instance(|spec| spec["group"]["size"] = 2.into());
        let claims_before = list_mounted_claims(&world).join(",");
        world.edit(|spec| spec["updateStrategy"]["paused"] = true.into());
        world.edit(edit);
        world.run_for(MINUTE, true);
        // A second edit, so that the first one's revision is not the spec's.
        world.edit(|spec| spec["template"]["spec"]["containers"][0]["image"] = "app:v3".into());
        world.run_for(MINUTE, true);
        for pod in ["web-1", "web-1-1"] {
            world.server.remove(Kind::Pod, pod);
        }
        world.restart();
        world.run_for(MINUTE, true);
        assert_eq!(list_mounted_claims(&world).join(","), claims_before);
    }
}

#[test]
fn claim_of_a_removed_instance_holds_no_revision_after_the_rollout() {
    let mut world = start_with_moved_instance(|spec| spec["revisionHistoryLimit"] = 0.into());
    world.edit(|spec| spec["replicas"] = 1.into());
    apply_release_with_extra_claim(&mut world, "v3", 0);
    run_to_completion(&mut world);
    // The stable revision and the previous one, but not v2.
    assert_eq!(world.server.list_names(Kind::ControllerRevision).len(), 2);
}

#[test]
fn claim_records_a_release_only_while_its_instance_has_moved() {
    let mut world = start_with_mounts(2, &["data"], |_| {});
    let get_record = |world: &World| {
        let claim = world.server.get(Kind::PersistentVolumeClaim, "extra-web-1").unwrap();
        claim["metadata"]["annotations"][annotation::LAST_TEMPLATE].clone()
    };
    // The second release is an update in place, during which no pod or claim comes or goes.
    for tag in ["v2", "v3"] {
        apply_release_with_extra_claim(&mut world, tag, 1);
        world.run_for(MINUTE, true);
        let hash = text(&world.get_pod("web-1")["metadata"]["labels"][label::TEMPLATE_HASH]);
        // The last part is the hash of the names `data,extra`.
        assert_eq!(get_record(&world), format!("{hash},{hash},1,e27e517c4d2882ca"));
    }
    world.edit(|spec| spec["updateStrategy"]["partition"] = 0.into());
    run_to_completion(&mut world);
    assert_eq!(get_record(&world), Value::Null);
}

#[test]
fn pinning_a_moved_instance_does_not_prune_its_release() {
    let mut world = start_with_moved_instance(|spec| spec["revisionHistoryLimit"] = 0.into());
    for tag in ["app:v3", "app:v4"] {
        world.edit(|spec| {
            (spec["updateStrategy"]["paused"], spec["templates"]["1"]) = (true.into(), "canary".into());
            spec["templatePool"]["canary"] = spec["template"].clone();
            spec["templatePool"]["canary"]["spec"]["containers"][0]["image"] = tag.into();
        });
        world.run_for(MINUTE, true);
    }
    assert_pod_returns_on(&world, "web-1", "app:v2", "the pin is paused");
}

#[test]
fn claim_of_a_dropped_member_does_not_bring_back_its_release() {
    let mut world = start_with_mounts(2, &["data"], |spec| spec["group"]["size"] = 2.into());
    for (tag, size) in [("v2", 3), ("v3", 2)] {
        apply_release_with_extra_claim(&mut world, tag, 1);
        world.edit(|spec| spec["group"]["size"] = size.into());
        world.run_for(MINUTE, true);
        bind_claims(&mut world);
    }
    world.edit(|spec| spec["updateStrategy"]["paused"] = true.into());
    world.run_for(MINUTE, true);
    world.server.remove(Kind::Pod, "web-1-1");
    assert_pod_returns_on(&world, "web-1", "app:v3", "v2 had a third member");
}
