//! What steers a rollout. The API server is real, and the kubelet simulated.

use crate::support::*;

fn strategy(test: &Test, field: &str, value: Value) {
    test.edit(|spec| spec["updateStrategy"][field] = value.clone());
}

#[test]
fn labels_and_annotations_are_patched_and_removed() {
    let test = Test::simulated();
    let odd = "example.com/a.b";
    let since = test.create(2, |spec| {
        spec["template"]["metadata"] = json!({ "labels": { "app": "web", "tier": "a" }, "annotations": { odd: "1", "tkestack.io/portmapping": "mine" } });
    });
    let before = test.identities();
    test.patch(
        "pods/web-0",
        json!({ "metadata": { "annotations": { "tkestack.io/portmapping": "galaxy's" }, "labels": { "tier": null } } }),
    );
    test.edit(|spec| {
        spec["template"]["metadata"] =
            json!({ "labels": { "app": "web", odd: "2" }, "annotations": { "note": "\"quoted\" ~/ 中文\n" } })
    });
    test.wait_complete();
    let metadata = test.get("pods/web-0")["metadata"].take();
    assert_eq!((&metadata["labels"][odd], &metadata["annotations"][odd]), (&json!("2"), &Value::Null));
    assert_eq!(
        (&metadata["annotations"]["note"], &metadata["annotations"]["tkestack.io/portmapping"]),
        (&json!("\"quoted\" ~/ 中文\n"), &json!("galaxy's"))
    );
    assert_eq!(test.each("/metadata/labels/tier"), [Value::Null, Value::Null]);
    assert_eq!((test.identities(), test.restarts(), test.fewest_serving(since)), (before, vec![0, 0], 2));
}

#[test]
fn metadata_read_at_start_recreates() {
    let test = Test::simulated();
    test.create(1, |spec| {
        spec["updateStrategy"]["recreateOn"] = json!(["example.com/"]);
        app(spec)["env"] =
            json!([{ "name": "ZONE", "valueFrom": { "fieldRef": { "fieldPath": "metadata.labels['zone']" } } }]);
    });
    for (map, key) in [
        ("annotations", "checksum/config"),
        ("labels", "zone"),
        ("annotations", "example.com/mine"),
        ("annotations", "linkerd.io/inject"),
    ] {
        let before = test.identities();
        test.edit(|spec| spec["template"]["metadata"][map][key] = "new".into());
        test.wait_complete();
        assert_ne!(test.identities(), before, "{key}");
    }
}

#[test]
fn spelling_restarts_nothing() {
    let test = Test::simulated();
    let since = test.create(2, |spec| {
        app(spec)["image"] = "nginx:1.27".into();
        app(spec)["resources"] = json!({ "limits": { "cpu": 0.5, "memory": "1Gi", "ephemeral-storage": "1Gi" } });
        app(spec)["ports"] = json!([{ "containerPort": 80 }]);
    });
    let before = test.identities();
    test.edit(|spec| {
        (spec["template"]["spec"]["restartPolicy"], spec["template"]["spec"]["volumes"]) = ("Always".into(), json!([]));
        let app = app(spec);
        app["image"] = "docker.io/library/nginx:1.27".into();
        app["resources"] = json!({ "limits": { "cpu": "500m", "memory": "1024Mi", "ephemeral-storage": "1024Mi" }, "requests": { "cpu": "0.5" } });
        (app["env"], app["imagePullPolicy"], app["ports"][0]["protocol"]) = (json!([]), "IfNotPresent".into(), "TCP".into());
    });
    test.wait_complete();
    assert_eq!((test.identities(), test.restarts(), test.fewest_serving(since)), (before, vec![0, 0], 2));
}

#[test]
fn invalid_template_stalls_and_names_the_field() {
    let test = Test::simulated();
    test.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=baseline", test.namespace));
    let mistakes = [
        (
            "volumeMounts",
            json!([{ "name": "undeclared", "mountPath": "/x" }]),
            "volumeMounts[0].name: Not found: \"undeclared\"",
        ),
        ("livenesProbe", json!({}), "containers[0].livenesProbe"),
        ("securityContext", json!({ "capabilities": { "add": ["SYS_ADMIN"] } }), "securityContext.capabilities.add"),
    ];
    test.post("tapps", test.manifest(2, |spec| app(spec)["comand"] = json!(["x"])));
    test.wait_says("TemplateRefused", "containers[0].comand");
    assert!(test.pods().is_empty());
    test.edit_app(|app| app["comand"] = Value::Null);
    test.wait_complete();

    for (field, value, words) in mistakes {
        let (since, before) = (Instant::now(), test.identities());
        test.edit_app(|app| app[field] = value.clone());
        test.wait_says("TemplateRefused", words);
        assert_eq!((test.identities(), test.fewest_serving(since)), (before, 2));
        assert_ne!(test.lose("web-1")["spec"]["containers"][0][field], value);
        test.edit_app(|app| app[field] = Value::Null);
        test.wait_complete();
    }
}

#[test]
fn budget_may_be_a_percentage() {
    let test = Test::simulated();
    let since = test.create(10, |spec| spec["updateStrategy"]["maxUnavailable"] = "25%".into());
    test.set_image(&image("unready"));
    until_equal(3, || test.tags().iter().filter(|tag| *tag == "unready").count());
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_eq!((test.tags(), test.fewest_serving(since)), (vec!["v2".into(); 10], 7));
}

#[test]
fn partition_and_pause_hold_instances_back() {
    let test = Test::simulated();
    test.create(4, |spec| spec["updateStrategy"]["partition"] = 2.into());
    test.set_image(&image("v2"));
    test.wait_says("Partitioned", "2 of 4 updated");
    test.lose("web-0");
    assert_eq!(test.tags(), ["v1", "v1", "v2", "v2"]);

    test.edit(|spec| {
        (spec["updateStrategy"]["paused"], spec["updateStrategy"]["partition"], spec["replicas"]) =
            (true.into(), 0.into(), 5.into())
    });
    test.wait_says("Paused", "5 available");
    assert_eq!(test.tags(), ["v1", "v1", "v2", "v2", "v1"]);
    strategy(&test, "paused", false.into());
    test.wait_complete();
    assert_eq!(test.tags(), ["v2"; 5]);
}

#[test]
fn pausing_heals_a_broken_instance() {
    let test = Test::simulated();
    // The simulated kubelet restarts a crashing container once.
    test.create(2, |spec| spec["updateStrategy"]["failureThreshold"] = 2.into());
    test.set_image(&image("crash"));
    test.wait_says("InstancesFailing", "web-0");
    strategy(&test, "paused", true.into());
    test.wait_says("Paused", "2 available");
    assert_eq!(test.tags(), ["v1", "v1"]);
}

#[test]
fn hold_passes_an_instance_by() {
    let mut test = Test::simulated();
    test.create(3, |_| {});
    for pod in ["pods/web-0", "pods/web-2"] {
        test.patch(pod, json!({ "metadata": { "annotations": { "tapp.tkestack.io/hold": "true" } } }));
    }
    // Its watches are not ordered against each other, and a new controller lists what is there.
    test.start_controller(&[]);
    test.edit(|spec| (spec["replicas"], app(spec)["image"]) = (2.into(), image("v2").into()));
    test.wait_says("Held", "web-0 has the annotation tapp.tkestack.io/hold");
    assert_eq!(
        (test.tags(), &test.status()["notes"]),
        (vec!["v1".into(), "v2".into(), "v1".into()], &json!(["instances on hold: 0,2"]))
    );
    test.kubectl("annotate pods --all tapp.tkestack.io/hold-");
    test.wait_complete();
    assert_eq!(test.tags(), ["v2", "v2"]);
}

#[test]
fn status_converges() {
    let mut test = Test::simulated();
    test.create(2, |_| {});
    test.kubectl("annotate pods --all tapp.tkestack.io/hold=true");
    test.start_controller(&[]);
    test.set_image(&image("v2"));
    test.wait_says("Held", "");
    ["web-0", "web-1"].into_iter().for_each(|pod| _ = test.lose(pod));
    test.wait_complete();
    let status = test.status();
    assert_eq!(
        (&status["currentRevision"], &status["updatedReplicas"], &status["readyReplicas"]),
        (&status["updateRevision"], &json!(2), &json!(2))
    );

    // Each of these makes the controller plan again.
    let (version, plans) = (
        test.get("tapps/web")["metadata"]["resourceVersion"].take(),
        test.metric(&["tapp_reconcile_duration_seconds_count"]),
    );
    until_equal(true, || {
        test.patch("pods/web-0", json!({ "metadata": { "annotations": { "poke": format!("{:?}", Instant::now()) } } }));
        test.metric(&["tapp_reconcile_duration_seconds_count"]) > plans + 20.0
    });
    assert_eq!(test.get("tapps/web")["metadata"]["resourceVersion"], version);
}

#[test]
fn timer_wakes_rollout() {
    let test = Test::simulated();
    let since =
        test.create(2, |spec| (spec["minReadySeconds"], spec["updateStrategy"]["drainSeconds"]) = (3.into(), 1.into()));
    test.set_image(&image("v2"));
    test.wait_complete();
    let (back, next_down) =
        (test.observer.readiness("web-0", since)[1].0, test.observer.readiness("web-1", since)[0].0);
    assert!(next_down - back > Duration::from_secs(2), "minReadySeconds was not waited for");
}

#[test]
fn progress_deadline_names_the_pod() {
    let test = Test::simulated();
    test.create(2, |_| {});
    test.edit(|spec| (spec["progressDeadlineSeconds"], app(spec)["image"]) = (2.into(), image("unready").into()));
    test.wait_says("ProgressDeadlineExceeded", "web-0: waiting to become Ready");
    assert_eq!(test.lose("web-1")["spec"]["containers"][0]["image"], image("v1"));
    until_equal(true, || test.events().contains("ProgressDeadlineExceeded: no progress for 2s"));
    test.set_image(&image("v2"));
    test.wait_complete();
}

#[test]
fn pinned_instance_edit() {
    let test = Test::simulated();
    test.create(3, |spec| (spec["templatePool"]["own"], spec["templates"]["1"]) = (test.template("v1"), "own".into()));
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_eq!((test.tags(), test.restarts()), (vec!["v2".into(), "v1".into(), "v2".into()], vec![1, 0, 1]));
    test.edit(|spec| spec["templatePool"]["own"] = test.template("v3"));
    test.wait_complete();
    assert_eq!((test.tags(), test.restarts()), (vec!["v2".into(), "v3".into(), "v2".into()], vec![1, 1, 1]));
    let followers = json!({ "default": { "instances": "0,2", "updatedReplicas": 2 }, "own": { "instances": "1", "updatedReplicas": 1 } });
    assert_eq!(test.status()["templates"], followers);
}

#[test]
fn only_pinned_instances_use_the_forced_budget() {
    let test = Test::simulated();
    let since = test.create(4, |spec| {
        spec["templatePool"] = json!({ "next": test.template("v2"), "forced": test.template("unready") });
        (spec["updateStrategy"]["template"], spec["updateStrategy"]["forceUpdate"]) =
            ("default".into(), json!({ "maxUnavailable": "100%" }));
    });
    test.edit(|spec| spec["defaultTemplateName"] = "next".into());
    test.wait_complete();
    assert_eq!((test.tags(), test.fewest_serving(since)), (vec!["v2".into(); 4], 3));
    test.edit(|spec| spec["templates"] = json!({ "1": "forced", "2": "forced", "3": "forced" }));
    until_equal(["v2", "unready", "unready", "unready"], || test.tags());
}

#[test]
fn ordered_ready_goes_one_by_one() {
    let test = Test::simulated();
    test.post(
        "tapps",
        test.manifest(3, |spec| {
            spec["podManagementPolicy"] = "OrderedReady".into();
            (spec["templatePool"]["slow"], spec["templates"]["1"]) = (test.template("unready"), "slow".into());
        }),
    );
    test.wait_says("Scaling", "web-1: waiting to become Ready");
    assert_eq!(test.status()["statuses"], json!({ "0": "Running", "1": "Pending", "2": "NotCreated" }));
    test.edit(|spec| spec["templates"] = Value::Null);
    test.wait_complete();
    test.edit(|spec| spec["replicas"] = 0.into());
    test.wait_complete();
    let gone = || {
        test.observer
            .sightings()
            .iter()
            .filter(|seen| seen.deleted && !is_helper(&seen.pod))
            .map(|seen| name(&seen.pod).to_owned())
            .collect::<Vec<_>>()
    };
    until_equal(["web-2", "web-1", "web-0"], gone);
}

#[test]
fn recreate_policy_never_updates_in_place() {
    let test = Test::simulated();
    let since = test.create(2, |spec| spec["updateStrategy"]["podUpdatePolicy"] = "Recreate".into());
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_eq!((test.tags(), test.restarts(), test.fewest_serving(since)), (vec!["v2".into(); 2], vec![0, 0], 1));
}

#[test]
fn history_is_pruned_and_a_rollback_reuses_its_revision() {
    let test = Test::simulated();
    test.create(1, |spec| (spec["revisionHistoryLimit"], app(spec)["args"]) = (1.into(), json!(["a && b <c"])));
    let numbers = || {
        let mut numbers: Vec<_> =
            test.list("controllerrevisions").iter().filter_map(|revision| revision["revision"].as_u64()).collect();
        numbers.sort();
        numbers
    };
    for (tag, expected) in [("v2", [1, 2]), ("v3", [2, 3]), ("v2", [3, 4])] {
        test.set_image(&image(tag));
        test.wait_complete();
        until_equal(expected, numbers);
    }
}
