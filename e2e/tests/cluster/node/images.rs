//! Changes of image, judged by what the pods serve.

use crate::support::*;
use std::sync::{Arc, Mutex};
use tapp_e2e::images::push_app;

#[test]
fn image_change_keeps_pods_and_requests() {
    let mut test = Test::without_controller();
    let writes = Arc::new(Mutex::new(Vec::new()));
    let log = writes.clone();
    test.proxy(move |seen| {
        log.lock()
            .unwrap()
            .extend((seen.method != "GET" && !seen.path.contains("dryRun")).then(|| seen.path.to_owned()));
        Verdict::Pass
    });
    let since = test.create(3, |_| {});
    let before = test.identities();
    writes.lock().unwrap().clear();

    test.roll_under_load(|| test.set_image(&image("v2")));
    assert_eq!(test.served(), ["v2", "v2", "v2"]);
    assert_eq!((test.identities(), test.restarts()), (before, vec![1, 1, 1]));
    assert_eq!(test.fewest_serving(since), 2);
    for pod in ["web-0", "web-1", "web-2"] {
        assert_eq!(
            writes.lock().unwrap().iter().filter(|path| path.contains(&format!("/pods/{pod}"))).count(),
            3,
            "{pod}"
        );
    }
    let fell = ["web-0", "web-1", "web-2"].map(|pod| test.observer.readiness(pod, since)[0].0);
    assert!(fell.is_sorted(), "lowest id first");
    until_equal(true, || {
        test.events().contains("SuccessfulUpdate: Update web-0") && test.events().contains("Complete: 3 of 3")
    });
    assert_eq!(test.list("controllerrevisions").len(), 2);
}

#[test]
fn ready_left_to_kubelet() {
    let test = Test::start();
    let since = test.create(1, |_| {});
    test.set_image(&image("v2"));
    test.wait_complete();
    let changes: Vec<_> = test.observer.readiness("web-0", since).into_iter().map(|(_, ready)| ready).collect();
    assert_eq!(changes, [false, true]);
    let fields = test.get("pods/web-0")["metadata"]["managedFields"].take();
    let ours: String =
        items(&fields).iter().filter(|fields| fields["manager"] == "tapp-controller").map(Value::to_string).collect();
    assert!(ours.contains(GATE) && !ours.contains("\\\"Ready\\\""), "{ours}");
}

#[test]
fn same_digest_new_tag() {
    let test = Test::start();
    test.create(2, |_| {});
    let before = test.identities();
    test.set_image(&image("v1-alias"));
    test.wait_complete();
    test.set_image(&format!("{REGISTRY}/app@{}", push_app("app", "v1").unwrap()));
    test.wait_complete();
    assert_eq!((test.identities(), test.restarts()), (before, vec![2, 2]));
    assert_eq!(test.served(), ["v1", "v1"]);
    assert_eq!(test.metric(&["tapp_updates_total", "same_digest"]), 4.0);
}

#[test]
fn crashing_release_stops_at_the_budget() {
    let test = Test::start();
    let since = test.create(3, |_| {});
    test.set_image(&image("crash"));
    assert_has(&test.wait_says("InstancesFailing", "exit code 3"), "web-0");
    assert_eq!(test.served(), ["-", "v1", "v1"]);
    assert_eq!(test.fewest_serving(since), 2);

    test.lose("web-2");
    assert_eq!(test.served(), ["-", "v1", "v1"]);
    let before = test.identities();
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_eq!(test.served(), ["v2", "v2", "v2"]);
    assert_eq!(test.identities(), before);
}

#[test]
fn release_that_is_ready_between_crashes_does_not_spread() {
    let test = Test::start();
    test.create(3, |spec| {
        app(spec)["readinessProbe"] = Value::Null;
        spec["updateStrategy"]["drainSeconds"] = 6.into();
    });
    test.set_image(&image("crash-late"));
    test.wait_says("InstancesFailing", "web-0");
    test.wait_pod("web-0", "crashing again", |pod| {
        pod["status"]["containerStatuses"][0]["restartCount"].as_u64() >= Some(3)
    });
    test.wait_pod("web-1", "serving", is_ready);
    assert_eq!(test.tags(), ["crash-late", "v1", "v1"]);
}

#[test]
fn revert_after_failed_pull() {
    let test = Test::start();
    let since = test.create(2, |spec| spec["updateStrategy"]["prePull"] = false.into());
    let before = test.identities();
    for next in ["v1", "v3"] {
        test.set_image(&image("missing"));
        test.wait_says("InstancesFailing", "cannot pull");
        test.set_image(&image(next));
        test.wait_complete();
        assert_eq!(test.served(), [next, next]);
    }
    assert_eq!((test.identities(), test.fewest_serving(since)), (before, 1));
}

#[test]
fn revert_during_drain() {
    let test = Test::start();
    test.create(2, |spec| spec["updateStrategy"]["drainSeconds"] = 600.into());
    test.set_image(&image("v2"));
    test.wait_pod("web-0", "drained", |pod| is_shut(pod) && !is_ready(pod));
    test.set_image(&image("v1"));
    test.wait_complete();
    assert_eq!((test.restarts(), test.served()), (vec![0, 0], vec!["v1".into(), "v1".into()]));
}

#[test]
fn retarget_while_unready() {
    let test = Test::start();
    let since = test.create(2, |_| {});
    test.set_image(&image("unready"));
    test.wait_pod("web-0", "restarted", |pod| {
        pod["status"]["containerStatuses"][0]["restartCount"] == 1 && !is_shut(pod)
    });
    test.set_image(&image("v3"));
    test.wait_complete();
    assert_eq!(test.served(), ["v3", "v3"]);
    assert_eq!((test.restarts(), test.fewest_serving(since)), (vec![2, 1], 1));
}

#[test]
fn unready_during_slow_pull() {
    let test = Test::start();
    let since = test.create(1, |spec| spec["updateStrategy"]["prePull"] = false.into());
    push_app("slow-unaided", "v2").unwrap();
    test.roll_under_load(|| test.set_image(&format!("{}/slow-unaided:v2", tapp_e2e::cluster::SLOW_REGISTRY)));
    let [(fell, false), (rose, true)] = test.observer.readiness("web-0", since)[..] else {
        panic!("Ready did not fall and rise once")
    };
    assert!(rose - fell > Duration::from_secs(10), "the pull was not slow");
    assert_eq!(test.served(), ["v2"]);
}

#[test]
fn other_changes_recreate_within_the_budget() {
    let test = Test::start();
    let since = test.create(2, |_| {});
    let before = test.identities();
    test.roll_under_load(|| test.edit_app(|app| app["env"] = json!([{ "name": "MODE", "value": "fast" }])));
    assert!(test.identities().iter().all(|identity| !before.contains(identity)));
    assert_eq!((test.exec("web-1", "echo $MODE").as_str(), test.fewest_serving(since)), ("fast", 1));
}

#[test]
fn rollback_from_broken() {
    let test = Test::start();
    test.create(2, |_| {});
    let spared = test.identities().remove(1);
    test.edit_app(|app| app["command"] = json!(["/no/such/program"]));
    test.wait_says("InstancesFailing", "web-0");
    test.edit_app(|app| app["command"] = Value::Null);
    test.wait_complete();
    assert_eq!((test.served(), test.identities().remove(1)), (vec!["v1".into(), "v1".into()], spared));
}

#[test]
fn init_image_change() {
    let test = Test::start();
    test.create(1, |spec| {
        let mount = json!([{ "name": "made", "mountPath": "/made" }]);
        app(spec)["volumeMounts"] = mount.clone();
        spec["template"]["spec"]["volumes"] = json!([{ "name": "made", "emptyDir": {} }]);
        spec["template"]["spec"]["initContainers"] =
            json!([{ "name": "prepare", "image": image("v1"), "command": ["cp", "/www/index.html", "/made/by"], "volumeMounts": mount }]);
        spec["updateStrategy"]["podUpdatePolicy"] = "InPlaceOnly".into();
    });
    let before = test.list_pod_snapshots();
    test.edit(|spec| spec["template"]["spec"]["initContainers"][0]["image"] = image("v2").into());
    test.wait_says("NotInPlace", "spec.initContainers[prepare].image");
    assert_eq!((test.list_pod_snapshots(), test.helpers().len()), (before, 0));

    test.edit(|spec| spec["updateStrategy"]["podUpdatePolicy"] = Value::Null);
    test.wait_complete();
    assert_eq!(test.exec("web-0", "cat /made/by"), "v2");
}

#[test]
fn image_change_never_restart() {
    let test = Test::start();
    test.create(1, |spec| spec["template"]["spec"]["restartPolicy"] = "Never".into());
    let before = test.identities();
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_ne!(test.identities(), before);
    assert_eq!((test.served(), &test.status()["statuses"]), (vec!["v2".into()], &json!({ "0": "Running" })));
}

#[test]
fn native_sidecar_updates_in_place_where_the_kubelet_can() {
    let test = Test::start();
    test.create(1, |spec| {
        spec["template"]["spec"]["initContainers"] = json!([sidecar("v1")]);
        spec["template"]["spec"]["initContainers"][0]["restartPolicy"] = "Always".into();
    });
    let before = test.identities();
    test.edit(|spec| spec["template"]["spec"]["initContainers"][0]["image"] = image("v2").into());
    test.wait_complete();
    until_equal(["v2"], || test.served_on(81));
    assert_eq!((test.identities() == before, test.restarts()), (test.is_at_least(32), vec![0]));
}

#[test]
fn restart_in_place_repeats_and_leaves_updates_unharmed() {
    let test = Test::start();
    test.create(1, |_| {});
    let before = test.identities();
    for round in 1..=3 {
        test.edit(|spec| {
            spec["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"] =
                format!("round {round}").into()
        });
        test.wait_complete();
        assert_eq!((test.restarts(), test.served()), (vec![round], vec!["v1".into()]));
    }
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_eq!((test.identities(), test.restarts(), test.served()), (before, vec![4], vec!["v2".into()]));
}
