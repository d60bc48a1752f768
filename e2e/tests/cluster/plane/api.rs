//! The schema, and what other programs read.

use crate::support::*;

#[test]
fn bad_specs_are_refused_at_apply() {
    let test = Test::without_controller();
    let cases = [
        ("/spec/templates", json!({ "1": "absent" }), "spec.templates: Invalid value"),
        ("/spec/defaultTemplateName", json!("absent"), "\"absent\" names a template that is not in templatePool"),
        ("/spec/template", json!({ "metadata": {} }), "needs spec.containers"),
        ("/spec/template/spec/containers", json!([]), "at least 1 items"),
        ("/spec/template/metadata/labels/version", json!(1.5), "must be of type string"),
        ("/spec/updateStrategy", json!({ "maxUnavailable": 0 }), "a number from 1 up"),
        ("/spec/updateStrategy", json!({ "maxUnavailable": "abc" }), "a number from 1 up"),
        ("/spec/updateStrategy", json!({ "forceUpdate": { "maxUnavailable": "0%" } }), "a number from 1 up"),
        ("/spec/replicas", json!(-1), "greater than or equal to 0"),
        ("/spec/replicas", json!(10_001), "less than or equal to 10000"),
        ("/spec/group", json!({ "size": 6000 }), "replicas times group.size"),
        ("/spec/group", json!({ "workerTemplates": { "default": "absent" } }), "not in templatePool"),
        ("/spec/statuses", json!({ "0": "killed" }), "Unsupported value"),
        ("/spec/DefaultTemplateName", json!("default"), "unknown field"),
        ("/metadata/name", json!("w".repeat(62)), "metadata.name is too long"),
    ];
    for (pointer, value, words) in cases {
        let mut manifest = test.manifest(2, |_| {});
        *tapp_state::model::template::entry(&mut manifest, &pointer.split('/').skip(1).collect::<Vec<_>>()) = value;
        assert_has(&test.try_kubectl("apply -f -", &manifest.to_string()).unwrap_err().to_string(), words);
    }
}

#[test]
fn bad_spec_that_the_schema_admits_stalls_alone() {
    let test = Test::simulated();
    test.create(2, |_| {});
    let mut other = test.manifest(1, |_| {});
    other["metadata"]["name"] = "other".into();
    let versions = test.each("/metadata/resourceVersion");
    for (field, value, words) in [
        ("selector", json!({ "matchLabels": { "app": "typo" } }), "app=typo does not match"),
        ("templates", json!({ "web-1": "default" }), "\"web-1\" is not an instance id"),
    ] {
        test.edit(|spec| {
            (spec["selector"], spec[field], app(spec)["image"]) = (Value::Null, value.clone(), image("v2").into())
        });
        test.wait_says("InvalidSpec", words);
        assert_eq!(test.each("/metadata/resourceVersion"), versions);
    }
    assert_eq!(test.lose("web-1")["spec"]["containers"][0]["image"], image("v1"));
    test.post("tapps", other);
    test.kubectl("wait tapp/other --for=condition=Ready --timeout=100s");
}

#[test]
fn go_contract_for_consumers() {
    let test = Test::simulated();
    test.create(3, |spec| {
        (spec["serviceName"], spec["statuses"]["1"]) = ("peers".into(), "Killed".into());
        spec["selector"] = json!({ "matchLabels": { "app": "web" }, "matchExpressions": [{ "key": "tier", "operator": "NotIn", "values": ["a", "b"] }] });
    });
    let (status, pod) = (test.status(), test.get("pods/web-2"));
    assert_eq!(status["statuses"], json!({ "0": "Running", "1": "Killed", "2": "Running" }));
    assert_eq!(json!([status["replicas"], status["readyReplicas"], status["appStatus"]]), json!([3, 2, "Running"]));
    assert_eq!(test.get("tapps/web/scale")["status"]["selector"], "app=web,tier notin (a,b)");
    let owner = json!({ "apiVersion": "apps.tkestack.io/v1", "kind": "TApp", "name": "web", "uid": test.get("tapps/web")["metadata"]["uid"], "controller": true });
    let read = json!([
        pod["metadata"]["ownerReferences"],
        pod["metadata"]["generateName"],
        pod["metadata"]["labels"]["tapp_instance_key"],
        pod["spec"]["hostname"],
        pod["spec"]["subdomain"]
    ]);
    assert_eq!(read, json!([[owner], "web-", "2", "web-2", "peers"]));
    let row = test.kubectl("get tapp --no-headers");
    assert_eq!(row.split_whitespace().take(6).collect::<Vec<_>>(), ["web", "3", "2", "2", "2", "Complete"]);

    // As TKE's console does it.
    test.patch("tapps/web", json!({ "spec": { "statuses": null, "templatePool": { "web-0": test.template("v2") }, "templates": { "0": "web-0" } } }));
    test.wait_complete();
    assert_eq!(test.tags(), ["v2", "v1", "v1"]);
    test.patch(
        "tapps/web",
        json!({ "spec": { "templates": null, "statuses": { "0": "Killed", "1": "Killed", "2": "Killed" } } }),
    );
    test.wait_complete();
    assert_eq!((test.status()["appStatus"].take(), test.pods().len()), ("Killed".into(), 0));
    until_equal(true, || {
        ["SuccessfulCreate", "SuccessfulUpdate", "SuccessfulDelete"].iter().all(|reason| test.events().contains(reason))
    });
    assert_eq!(test.get("tapps/web")["metadata"]["generation"], 3, "the controller never wrote the spec");
}

#[test]
fn unused_templates_are_deleted_when_asked() {
    let test = Test::simulated();
    test.create(2, |spec| {
        spec["templatePool"] = ["pinned", "rolling", "main", "worker", "un/used~", "default"]
            .into_iter()
            .map(|name| (name, test.template("v1")))
            .collect();
        (spec["templates"]["1"], spec["updateStrategy"]["template"], spec["defaultTemplateName"]) =
            ("pinned".into(), "rolling".into(), "main".into());
        (spec["autoDeleteUnusedTemplate"], spec["group"]["workerTemplates"]["main"]) = (true.into(), "worker".into());
    });
    let pool =
        || test.get("tapps/web")["spec"]["templatePool"].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    until_equal(["main", "pinned", "rolling", "worker"], pool);
}

#[test]
fn ended_pods_migrate_unless_told_not_to() {
    let mut test = Test::simulated();
    test.create(2, |_| {});
    let fail = |test: &Test, pod: &str| {
        test.patch(&format!("pods/{pod}/status"), json!({ "status": { "phase": "Failed", "reason": "Evicted" } }))
    };
    let old = test.get("pods/web-0");
    fail(&test, "web-0");
    test.wait_pod("web-0", "replaced", |pod| pod["metadata"]["uid"] != old["metadata"]["uid"] && is_ready(pod));

    test.edit(|spec| spec["neverMigrate"] = true.into());
    test.wait_complete();
    fail(&test, "web-1");
    test.wait_says("FinishedWithFailure", "web-1");
    assert_eq!((test.status()["statuses"]["1"].take(), test.pods().len()), ("Failed".into(), 2));
    test.start_controller(&["--delete-pod-after-app-finish=false"]);
    until_equal(1, || test.pods().len());
    assert_eq!(test.status()["statuses"]["1"], "Failed");
}

#[test]
fn node_lost_no_duplicate() {
    let mut test = Test::simulated();
    test.create(1, |_| {});
    let (node, old) = (format!("/api/v1/nodes/{}/status", test.namespace), test.get("pods/web-0"));
    let set_ready = |test: &Test, ready: &str| {
        test.lab
            .api
            .patch(&node, STRATEGIC, &json!({ "status": { "conditions": [{ "type": "Ready", "status": ready }] } }))
            .unwrap()
    };
    test.simulated_node = None;
    test.delete("pods/web-0?gracePeriodSeconds=300");
    test.wait_says("InstancesUnavailable", "web-0: terminating on node");
    assert_eq!(test.status()["statuses"]["0"], "Killing");

    // A kubelet that is merely slow is no reason to force.
    test.edit(|spec| spec["forceDeletePod"] = true.into());
    until_equal(true, || test.metric(&["tapp_api_requests_total", "fetch_node"]) >= 2.0);
    assert_eq!(test.each("/metadata/uid"), [old["metadata"]["uid"].clone()]);
    set_ready(&test, "Unknown");
    test.wait_pod("web-0", "replaced", |pod| pod["metadata"]["uid"] != old["metadata"]["uid"]);
    test.lab.api.delete(node.trim_end_matches("/status")).unwrap();
}

#[test]
fn autoscaler_counts_groups() {
    let test = Test::simulated();
    test.create(2, |spec| spec["group"]["size"] = 3.into());
    let target = json!({ "apiVersion": "apps.tkestack.io/v1", "kind": "TApp", "name": "web" });
    test.post("horizontalpodautoscalers", json!({ "metadata": { "name": "web" }, "spec": { "scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 4 } }));
    until_equal(9, || test.pods().len());
    test.wait_complete();
    let scale = test.get("tapps/web/scale");
    let selected = test.list(&format!("pods?labelSelector={}", text(&scale["status"]["selector"]))).len();
    assert_eq!(json!([scale["spec"]["replicas"], scale["status"]["replicas"], selected]), json!([3, 3, 3]));
}

#[test]
fn name_that_another_tapp_has_is_never_taken() {
    let test = Test::simulated();
    let mut other = test.manifest(2, |_| {});
    other["metadata"]["name"] = "web-0".into();
    test.post("tapps", other);
    let theirs = test.wait_pod("web-0-1", "ready", is_ready);
    test.post("tapps", test.manifest(1, |spec| spec["group"]["size"] = 2.into()));
    test.wait_says("NameTaken", "pod web-0-1 belongs to TApp web-0");
    assert_eq!(test.get("pods/web-0-1"), theirs);
    test.delete("tapps/web-0");
    test.wait_complete();
}

#[test]
fn losing_our_labels_and_revisions_restarts_nothing() {
    let test = Test::simulated();
    let since = test.create(3, |_| {});
    let before = test.identities();
    test.kubectl("delete controllerrevisions --all");
    test.kubectl("label pod web-0 tapp_instance_key- tapp.tkestack.io/name-");
    test.kubectl("label pod web-1 --overwrite tapp.tkestack.io/template-hash=0123456789abcdef");
    test.patch(
        "pods/web-2",
        json!({ "metadata": { "annotations": null, "labels": { "tapp.tkestack.io/name": null } } }),
    );
    let repaired = format!(
        "pods?labelSelector=tapp_instance_key,tapp.tkestack.io/name=web,tapp.tkestack.io/template-hash={}",
        text(&test.get("pods/web-0")["metadata"]["labels"]["tapp.tkestack.io/template-hash"])
    );
    until_equal(3, || test.list(&repaired).len());
    test.wait_complete();
    assert_eq!((test.identities(), test.restarts(), test.fewest_serving(since)), (before, vec![0, 0, 0], 3));
}
