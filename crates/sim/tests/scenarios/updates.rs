//! Updates, and what can happen in the middle of one.

use crate::support::*;
use serde_json::{Value, json};
use std::time::Duration;
use tapp_api::names::annotation;
use tapp_planner::{
    action::{FailureKind, Verb},
    cache::Kind,
};
use tapp_sim::{
    kubelet::{self, get_condition},
    world::{World, template},
};
use tapp_state::model::template::text;

#[test]
fn status_names_other_tag() {
    for minor in [NEW_MINOR, OLD_MINOR] {
        let mut world = start_on(minor, 2);
        set_tag(&mut world, "v1-alias");
        run_to_completion(&mut world);
        assert_eq!(
            (&world.get_pod("web-1")["status"]["containerStatuses"][0]["image"], list_restart_counts(&world)),
            (&json!("app:v1"), vec![1, 1])
        );
    }
}

#[test]
fn observed_but_not_restarted() {
    let mut world = start(2);
    patch_before_kubelet_sync(&mut world, "v2");
    while world.get_pod("web-0")["status"]["observedGeneration"] != 2 {
        world.step_kubelet("web-0");
    }
    assert_eq!(world.get_pod("web-0")["status"]["containerStatuses"][0]["ready"], true);
    world.run_for(5 * MINUTE, false);
    assert_eq!(
        (list_gates(&world), &world.get_tapp()["status"]["updatedReplicas"]),
        (vec!["False", "True"], &json!(0))
    );
    run_to_completion(&mut world);
}

#[test]
fn crash_is_not_completion() {
    for minor in [NEW_MINOR, OLD_MINOR] {
        let mut world = start_on(minor, 2);
        set_tag(&mut world, "v2");
        run_until_sent(&mut world, Verb::PatchPod);
        world.server.change(Kind::Pod, "web-0", kubelet::crash);
        world.run_for(Duration::from_secs(5), false);
        assert_eq!(list_gates(&world), ["False", "True"]);
        // The controller reacts to each small step, and the checker sees any Ready on the old image.
        while world.step_kubelet("web-0") && get_condition(world.get_pod("web-0"), "Ready")["status"] == "False" {
            world.settle_controller();
            assert_eq!(list_gates(&world)[1], "True");
        }
        run_to_completion(&mut world);
    }
}

#[test]
fn revert_before_kubelet_acts() {
    for minor in [NEW_MINOR, OLD_MINOR] {
        let mut world = start_on(minor, 2);
        patch_before_kubelet_sync(&mut world, "v2");
        set_tag(&mut world, "v1");
        world.settle_controller();
        run_to_completion(&mut world);
        assert_eq!(list_restart_counts(&world), [0, 0]);
    }
}

#[test]
fn ready_ignores_gate() {
    let mut world = start(2);
    set_tag(&mut world, "v2");
    world.run_for(5 * MINUTE, false);
    assert_eq!(
        (list_gates(&world), &world.get_pod("web-0")["spec"]["containers"][0]["image"]),
        (vec!["False", "True"], &json!("app:v1"))
    );
    assert!(
        text(&get_condition(world.get_tapp(), "Reconciling")["message"])
            .ends_with("web-0: waiting for the kubelet to mark it unready")
    );
    world.run_for(6 * MINUTE, false);
    assert_eq!(world.get_reason(), "ProgressDeadlineExceeded");
    run_to_completion(&mut world);
}

#[test]
fn stale_cache_keeps_drain() {
    let mut world = start(1);
    set_tag(&mut world, "v2");
    run_until_sent(&mut world, Verb::PatchPod);
    world.fail_request(0, FailureKind::Refused);
    run_until_sent(&mut world, Verb::OpenGate);
    // The gate reopens, and neither the reply nor the watch says so.
    world.advance_request(0);
    world.fail_request(0, FailureKind::Unknown);
    world.settle_kubelets();
    for _ in 0..100 {
        world.plan(usize::MAX);
        while !world.in_flight.is_empty() {
            world.advance_request(0);
        }
        world.advance_time(Duration::from_secs(1));
    }
    assert_eq!(world.get_pod("web-0")["spec"]["containers"][0]["image"], "app:v1");
    run_to_completion(&mut world);
}

#[test]
fn conflict_never_deletes() {
    let mut world = start(1);
    let before = get_uid(&world, "web-0");
    set_tag(&mut world, "v2");
    for _ in 0..12 {
        run_until_sent(&mut world, Verb::PatchPod);
        world.fail_request(0, FailureKind::Stale);
    }
    run_to_completion(&mut world);
    assert_eq!((get_uid(&world, "web-0"), list_restart_counts(&world)), (before, vec![1]));
}

#[test]
fn lost_delete_event() {
    let mut world = start(1);
    world.edit(|spec| spec["replicas"] = 2.into());
    run_until_sent(&mut world, Verb::CreatePod);
    world.advance_request(0);
    world.server.remove(Kind::Pod, "web-1");
    // The list shows neither the pod nor its end, and the reply comes after it.
    world.relist(Kind::Pod);
    run_to_completion(&mut world);
}

#[test]
fn response_that_arrives_after_the_deletion_event_is_ignored() {
    let mut world = start(1);
    world.edit(|spec| spec["replicas"] = 2.into());
    run_until_sent(&mut world, Verb::CreatePod);
    world.advance_request(0);
    world.server.remove(Kind::Pod, "web-1");
    world.deliver_all();
    world.advance_request(0);
    world.advance_time(std::time::Duration::from_secs(1));
    world.plan(usize::MAX);
    let verbs: Vec<_> = world.in_flight.iter().map(|sent| sent.get_verb()).collect();
    assert!(verbs.contains(&Verb::CreatePod) && !verbs.contains(&Verb::OpenGate), "{verbs:?}");
    run_to_completion(&mut world);
}

#[test]
fn late_response_does_not_restore_deleted_pod() {
    let mut world = start(1);
    set_tag(&mut world, "v2");
    run_until_sent(&mut world, Verb::CloseGate);
    world.advance_request(0);
    world.server.remove(Kind::Pod, "web-0");
    world.deliver_all();
    world.settle_controller();
    assert!(get_uid(&world, "web-0").is_string(), "it is replaced with no time passing");
    run_to_completion(&mut world);
}

#[test]
fn upgrade_rolls_nothing() {
    let mut world = start(2);
    let events = world.server.events.len();
    world.edit(|spec| {
        (spec["template"]["metadata"]["creationTimestamp"], spec["template"]["metadata"]["annotations"]) =
            (Value::Null, json!({}));
        (spec["template"]["spec"]["containers"][0]["env"], spec["defaultTemplateName"]) =
            (Value::Null, "default".into());
    });
    world.restart();
    run_to_completion(&mut world);
    assert!(world.server.events[events..].iter().all(|event| event.kind == Kind::TApp));
}

#[test]
fn unready_pods_paced() {
    let mut world = start(5);
    world.server.set_probes_fail(true);
    world.run_for(MINUTE, true);
    // As members of a quorum would, they stay unready until all have the fix.
    world.edit(|spec| (spec["template"], spec["updateStrategy"]["maxUnavailable"]) = (template(&["v2"]), 2.into()));
    world.run_for(Duration::from_secs(20), true);
    assert_eq!(list_restart_counts(&world), [1, 1, 0, 0, 0]);
    world.run_for(2 * MINUTE, true);
    assert_eq!(list_restart_counts(&world), [1; 5]);
}

#[test]
fn scale_down_keeps_what_an_update_leaves_serving() {
    let mut world = start(4);
    world.edit(|spec| {
        (spec["template"], spec["updateStrategy"]["maxUnavailable"]) = (template(&["unready"]), "50%".into())
    });
    world.run_for(MINUTE, true);
    world.edit(|spec| spec["replicas"] = 2.into());
    world.run_for(MINUTE, true);
    assert_eq!(world.list_pod_names(), ["web-0", "web-1", "web-2"]);
    set_tag(&mut world, "v2");
    run_to_completion(&mut world);
}

#[test]
fn slow_node_delays_only_its_own_pods() {
    let mut world = start(8);
    world.server.dead_node = Some("node-0".into());
    world.edit(|spec| (spec["template"], spec["updateStrategy"]) = (template(&["v2"]), Value::Null));
    world.run_for(5 * MINUTE, true);
    assert_eq!(
        (list_restart_counts(&world), list_gates(&world)[..8].to_vec()),
        (vec![0, 1, 0, 1, 0, 1, 0, 1], vec!["True"; 8])
    );
    world.server.dead_node = None;
    run_to_completion(&mut world);
}

#[test]
fn pulls_stay_within_a_window() {
    let mut world = World::new(json!({ "replicas": 0, "template": template(&["v1"]) }), NEW_MINOR);
    let on_own_node = |tag: &str, spec: &mut Value| {
        for id in 0..20 {
            spec["templatePool"][format!("t{id}")] = template(&[tag]);
            spec["templatePool"][format!("t{id}")]["spec"]["nodeName"] = format!("own-{id}").into();
            (spec["templates"][id.to_string()], spec["replicas"]) = (format!("t{id}").into(), 20.into());
        }
    };
    world.edit(|spec| on_own_node("v1", spec));
    run_to_completion(&mut world);
    world.edit(|spec| on_own_node("missing", spec));
    world.run_for(60 * MINUTE, true);
    assert_eq!((world.get_reason(), world.list_pod_names().len()), ("ImageUnpullable", 23));
}

#[test]
fn edits_of_managed_metadata_cause_no_panic_and_no_restart() {
    let keys = [
        annotation::SEQUENCE,
        annotation::BASELINE,
        annotation::RESIZE,
        annotation::PLANNED_RESTARTS,
        annotation::SETTLING_SINCE,
        annotation::RESTART,
    ];
    let labels = [
        "tapp.tkestack.io/name",
        "tapp.tkestack.io/template-hash",
        "tapp.tkestack.io/group-size",
        "tapp.tkestack.io/pre-pull",
    ];
    let values = [
        "",
        "0",
        "-1",
        "2",
        "18446744073709551615",
        "null",
        "{}",
        "[]",
        "é",
        "0123456789abcdef",
        r#"{"containers":{},"patches":4294967295}"#,
        r#"{"ghost":{"limits.cpu":"1"}}"#,
    ];
    for (map, key) in keys.map(|key| ("annotations", key)).into_iter().chain(labels.map(|key| ("labels", key))) {
        for value in values.into_iter().map(Some).chain([None]) {
            let mut world = start(2);
            let before = [get_uid(&world, "web-0"), get_uid(&world, "web-1")];
            for name in ["web-0", "web-1"] {
                world.server.change(Kind::Pod, name, |pod| match value {
                    Some(value) => pod["metadata"][map][key] = value.into(),
                    None => _ = tapp_state::model::template::remove(&mut pod["metadata"][map], key),
                });
            }
            world.run_for(5 * MINUTE, true);
            let after = [get_uid(&world, "web-0"), get_uid(&world, "web-1")];
            assert_eq!(
                (after, list_restart_counts(&world), world.get_reason()),
                (before, vec![0, 0], "Complete"),
                "{key} = {value:?}"
            );
        }
    }
}

#[test]
fn first_seeds_pass() {
    (0..25).for_each(|seed| _ = tapp_sim::fault_injector::run_seed(seed));
}

#[test]
fn no_shape_of_template_causes_a_panic() {
    let places = [
        "metadata",
        "metadata/labels",
        "metadata/annotations",
        "spec/volumes",
        "spec/readinessGates",
        "spec/initContainers",
        "spec/resources",
    ];
    let in_container = ["image", "env", "resources", "resources/requests", "resources/requests/cpu", "securityContext"];
    let odd = [json!(1), json!("text"), json!([]), json!([1]), json!([{}]), json!({ "a": [] }), json!(true)];
    for (place, inside) in places.map(|place| (place, false)).into_iter().chain(in_container.map(|place| (place, true)))
    {
        for value in &odd {
            let mut world = start(1);
            world.edit(|spec| {
                (spec["group"]["size"], spec["updateStrategy"], spec["volumeClaimTemplates"]) =
                    (2.into(), Value::Null, json!([{ "metadata": { "name": "data", "labels": value } }]));
                let root = spec.pointer_mut(if inside { "/template/spec/containers/0" } else { "/template" }).unwrap();
                *tapp_state::model::template::entry(root, &place.split('/').collect::<Vec<_>>()) = value.clone();
            });
            // A real server would refuse these, so every request is rendered and then refused.
            for _ in 0..5 {
                world.deliver_all();
                world.plan(usize::MAX);
                while let Some(sent) = world.in_flight.first() {
                    match sent.get_verb() {
                        Verb::WriteStatus | Verb::CreateRevision => world.advance_request(0),
                        _ => _ = world.fail_request(0, FailureKind::Invalid),
                    }
                }
            }
            assert!(!["", "Complete"].contains(&world.get_reason()), "{place} = {value}");
        }
    }
}

fn cpus(pod: &Value) -> u64 {
    text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]).parse().unwrap_or(0)
}

#[test]
fn lost_pod_that_the_old_revision_cannot_replace_takes_the_fix() {
    let mut world = start(2);
    world.server.policy = Some(|_, pod| {
        (pod["kind"] == "Pod" && pod["spec"]["serviceAccountName"] != "renamed").then_some("no such account")
    });
    world.server.remove(Kind::Pod, "web-1");
    world.run_for(MINUTE, true);
    assert_eq!(world.get_reason(), "WriteRefused");
    world.edit(|spec| spec["template"]["spec"]["serviceAccountName"] = "renamed".into());
    run_to_completion(&mut world);
}

#[test]
fn orphans_are_adopted_under_a_full_quota() {
    let mut world = start(12);
    let before = get_uid(&world, "web-11");
    world.server.policy = Some(|_, object| (object["kind"] == "Pod").then_some("exceeded quota"));
    world.list_pod_names().iter().for_each(|pod| {
        world.server.change(Kind::Pod, pod, |pod| {
            _ = tapp_state::model::template::remove(&mut pod["metadata"], "ownerReferences")
        })
    });
    run_to_completion(&mut world);
    assert_eq!(get_uid(&world, "web-11"), before);
}

#[test]
fn no_pod_is_deleted_before_its_replacement_has_its_claims() {
    let mut world = start(1);
    let before = get_uid(&world, "web-0");
    world.server.policy = Some(|_, object| (object["kind"] == "PersistentVolumeClaim").then_some("exceeded quota"));
    world.edit(|spec| {
        (spec["volumeClaimTemplates"], spec["template"]["spec"]["containers"][0]["workingDir"]) =
            (json!([{ "metadata": { "name": "data" } }]), "/data".into())
    });
    world.run_for(MINUTE, true);
    assert_eq!(
        (world.get_reason(), get_uid(&world, "web-0"), list_gates(&world)),
        ("ClaimRefused", before, vec!["True"])
    );
    world.server.policy = None;
    run_to_completion(&mut world);
}

#[test]
fn larger_pods_stop_at_the_quota_with_all_serving() {
    let mut world = start(4);
    world.server.policy = Some(|server, pod| {
        (server.list_objects(Kind::Pod).map(|pod| cpus(pod)).sum::<u64>() + cpus(pod) > 5).then_some("exceeded quota")
    });
    world.edit(|spec| spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2".into());
    world.run_for(5 * MINUTE, true);
    assert_eq!(
        (world.get_reason(), list_gates(&world), &world.get_tapp()["status"]["updatedReplicas"]),
        ("TemplateRefused", vec!["True"; 4], &json!(2))
    );
}

#[test]
fn scaling_does_not_clear_a_stall() {
    let mut world = start(2);
    set_tag(&mut world, "unready");
    world.run_for(11 * MINUTE, true);
    for replicas in [3, 4] {
        world.edit(|spec| spec["replicas"] = replicas.into());
        world.run_for(MINUTE, true);
        world.restart();
        assert_eq!(
            (world.get_reason(), &world.get_tapp()["status"]["availableReplicas"]),
            ("ProgressDeadlineExceeded", &json!(replicas - 1))
        );
    }
}

#[test]
fn claims_that_an_earlier_tapp_left_are_not_scaled_away() {
    let claims = json!([{ "metadata": { "name": "data" } }]);
    let spec = json!({ "replicas": 1, "template": template(&["v1"]), "volumeClaimTemplates": claims, "persistentVolumeClaimRetentionPolicy": { "whenScaled": "Delete" } });
    let mut world = World::new(spec, NEW_MINOR);
    let left = json!({ "name": "data-web-3", "labels": { "tapp.tkestack.io/name": "web" }, "annotations": { annotation::USED_BY: "earlier" } });
    world.server.put(Kind::PersistentVolumeClaim, json!({ "metadata": left }));
    run_to_completion(&mut world);
    assert_eq!(world.server.list_objects(Kind::PersistentVolumeClaim).count(), 2);
}

#[test]
fn one_crash_does_not_take_a_held_instance_back() {
    let mut world = start(2);
    world.edit(|spec| (spec["template"], spec["updateStrategy"]["partition"]) = (template(&["v2"]), 1.into()));
    world.run_for(MINUTE, true);
    world.edit(|spec| spec["updateStrategy"]["paused"] = true.into());
    for _ in 0..3 {
        world.server.change(Kind::Pod, "web-1", |pod| {
            kubelet::crash(pod);
            pod["status"]["conditions"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .filter(|c| c["type"] == "Ready")
                .for_each(|ready| ready["status"] = "False".into());
        });
        world.run_for(MINUTE, false);
        world.run_for(MINUTE, true);
    }
    assert_eq!(world.get_pod("web-1")["spec"]["containers"][0]["image"], "app:v2");
}

#[test]
fn deferred_resize_that_restarts_is_withdrawn_before_the_gate_opens() {
    let mut sized = template(&["v1"]);
    sized["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1".into();
    sized["spec"]["containers"][0]["resizePolicy"] =
        json!([{ "resourceName": "cpu", "restartPolicy": "RestartContainer" }]);
    let mut world = World::new(json!({ "replicas": 1, "template": sized }), NEW_MINOR);
    run_to_completion(&mut world);
    world.edit(|spec| spec["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2".into());
    run_until_sent(&mut world, Verb::ResizePod);
    world.settle_controller();
    let deferred =
        json!({ "type": "PodResizePending", "status": "True", "reason": "Deferred", "observedGeneration": 2 });
    world.server.change(Kind::Pod, "web-0", |pod| pod["status"]["conditions"].as_array_mut().unwrap().push(deferred));
    world.settle_controller();
    world.run_for(MINUTE, true);
    assert_eq!(
        (world.get_reason(), cpus(world.get_pod("web-0")), list_gates(&world)),
        ("ResizeDoesNotFit", 1, vec!["True"])
    );
    run_to_completion(&mut world);
}

#[test]
fn unconfirmed_write_counts_against_the_budget() {
    let mut world = start(2);
    set_tag(&mut world, "v2");
    run_until_sent(&mut world, Verb::CloseGate);
    let late = world.fail_request(0, FailureKind::Unknown);
    // The rollout now wants the other pod, and the first write may still land.
    world.edit(|spec| spec["updateStrategy"]["partition"] = 1.into());
    world.run_for(Duration::from_secs(1), true);
    world.apply_request(&late);
    assert_eq!(list_gates(&world), ["True", "False"]);
}

#[test]
fn event_older_than_a_response_is_ignored() {
    let mut world = start(2);
    set_tag(&mut world, "v2");
    run_until_sent(&mut world, Verb::CloseGate);
    world.server.change(Kind::Pod, "web-0", |pod| pod["metadata"]["labels"]["theirs"] = "x".into());
    world.advance_request(0);
    world.advance_request(0);
    world.deliver(Kind::Pod);
    assert!(world.reconciler.cache.list_tapps().next().unwrap().get_pods(0)[0].is_updating());
}

#[test]
fn edit_during_a_creation_adds_no_member_of_another_revision() {
    let strategy = json!({ "prePull": false, "drainSeconds": 0 });
    let mut world = start_with_spec(
        json!({ "replicas": 1, "group": { "size": 2 }, "template": template(&["v1"]), "updateStrategy": strategy }),
    );
    world.edit(|spec| spec["group"]["size"] = 1.into());
    run_until_sent(&mut world, Verb::CreatePod);
    let creation = world.in_flight.remove(0);
    set_tag(&mut world, "v2");
    world.run_for(MINUTE, false);
    assert_eq!(world.list_pod_names(), [""; 0]);
    world.in_flight.push(creation);
    run_to_completion(&mut world);
}
