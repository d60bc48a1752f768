//! Running pods of the Go controller, a StatefulSet or an earlier TApp become ours with no restart.

use super::storage::{provide_volumes, with_claim};
use crate::support::*;
use tapp_e2e::images::push_app;

/// Redirects images, and rewrites probes as meshes do.
fn meddle(test: &mut Test) {
    ["v1", "v2", "v3"].into_iter().for_each(|tag| _ = push_app("mirror", tag).unwrap());
    test.webhook(|request| {
        let mut patch = mirror_images(request);
        if request["operation"] == "CREATE" && !is_helper(&request["object"]) {
            patch.push(json!({ "op": "add", "path": "/spec/containers/0/readinessProbe/httpGet/path", "value": "/index.html" }));
            patch.push(json!({ "op": "add", "path": "/spec/containers/0/env", "value": [{ "name": "INJECTED", "value": "yes" }] }));
        }
        Admission::Allow(patch)
    });
}

fn set_gate(test: &Test, pod: &str, status: &str) {
    let patch = json!({ "status": { "conditions": [{ "type": GATE, "status": status }] } });
    test.lab.api.patch(&test.path(&format!("pods/{pod}/status")), STRATEGIC, &patch).unwrap();
}

/// A pod and its claim, as the Go controller makes them.
fn create_as_go_does(test: &Test, tapp: &Value, id: u32, tag: &str, gated: bool) {
    let name = format!("web-{id}");
    let owners = json!([{ "apiVersion": "apps.tkestack.io/v1", "kind": "TApp", "name": "web", "uid": tapp["metadata"]["uid"], "controller": true }]);
    let claim = json!({ "name": format!("data-{name}"), "labels": { "app": "web" }, "ownerReferences": owners });
    test.post(
        "persistentvolumeclaims",
        json!({ "metadata": claim, "spec": tapp["spec"]["volumeClaimTemplates"][0]["spec"] }),
    );
    let mut spec = tapp["spec"]["template"]["spec"].clone();
    spec["containers"][0]["image"] = image(tag).into();
    spec["volumes"] = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": claim["name"] } }]);
    spec["readinessGates"] = if gated { json!([{ "conditionType": GATE }]) } else { Value::Null };
    let labels = json!({ "app": "web", "tapp_instance_key": id.to_string(), "tapp_template_hash_key": "13101", "tapp_uniq_hash_key": "16050" });
    test.post("pods", json!({ "metadata": { "name": name, "generateName": "web-", "labels": labels, "ownerReferences": owners }, "spec": spec }));
    if gated {
        set_gate(test, &name, "True");
    }
    test.wait_pod(&name, "ready", is_ready);
}

fn go_tapp(test: &Test, replicas: u32) -> Value {
    provide_volumes(test, 4, false);
    let written_back = |spec: &mut Value| {
        with_claim(test, spec);
        spec["selector"] = json!({ "matchLabels": { "app": "web" } });
        spec["defaultTemplateName"] = "default".into();
        spec["updateStrategy"] =
            json!({ "template": "default", "maxUnavailable": 1, "forceUpdate": { "maxUnavailable": "100%" } });
        spec["template"]["metadata"]["creationTimestamp"] = Value::Null;
        spec["template"]["metadata"]["labels"]["tapp_template_hash_key"] = "stale".into();
        app(spec)["resources"] = json!({ "requests": { "cpu": "0.001" } });
    };
    test.post("tapps", test.manifest(replicas, written_back))
}

#[test]
fn from_the_go_controller() {
    let mut test = Test::without_controller();
    meddle(&mut test);
    let tapp = go_tapp(&test, 3);
    for (id, tag, gated) in [(0, "v1", true), (1, "v1", false), (2, "v3", true), (3, "v1", true)] {
        create_as_go_does(&test, &tapp, id, tag, gated);
    }
    // Scaled down long ago: its claim still belongs to the TApp.
    test.kubectl("delete pod web-3");
    let before = test.identities();
    test.start_controller(&[]);
    test.wait_complete();
    assert_eq!(
        (test.identities(), test.restarts(), test.served()),
        (before.clone(), vec![0, 0, 1], vec!["v1".into(); 3])
    );
    assert_eq!(
        test.kubectl("get pods -l tapp.tkestack.io/name=web,apps.kubernetes.io/pod-index -o name").lines().count(),
        3
    );
    until_equal(4, || {
        test.list("persistentvolumeclaims")
            .iter()
            .filter(|claim| claim["metadata"]["ownerReferences"].is_null())
            .count()
    });

    test.set_image(&image("v2"));
    test.wait_complete();
    let kept: Vec<_> = test.identities().iter().map(|identity| before.contains(identity)).collect();
    assert_eq!(kept, [true, false, true], "the pod with no gate cannot be drained, so it is recreated");
}

#[test]
fn from_the_go_controller_stuck_in_an_update() {
    let mut test = Test::without_controller();
    let tapp = go_tapp(&test, 2);
    (0..2).for_each(|id| create_as_go_does(&test, &tapp, id, "v1", true));
    test.set_image(&image("missing"));
    set_gate(&test, "web-0", "False");
    let patch = json!({ "metadata": { "annotations": { "tkestack.io/inplace-update-state": "true" } }, "spec": { "containers": [{ "name": "app", "image": image("missing") }] } });
    test.lab.api.patch(&test.path("pods/web-0"), STRATEGIC, &patch).unwrap();
    let before = test.identities();

    test.start_controller(&[]);
    test.wait_says("ImageUnpullable", "missing");
    until_equal(["-", "v1"], || test.served());
    test.set_image(&image("v1"));
    test.wait_complete();
    assert_eq!((test.identities(), test.restarts()[1], test.served()), (before, 0, vec!["v1".into(); 2]));
}

#[test]
fn from_a_statefulset() {
    let mut test = Test::start();
    meddle(&mut test);
    provide_volumes(&test, 2, false);
    let manifest = test.manifest(2, |spec| {
        with_claim(&test, spec);
        (spec["serviceName"], spec["selector"]) = ("web".into(), json!({ "matchLabels": { "app": "web" } }));
    });
    test.post("statefulsets", json!({ "metadata": { "name": "web" }, "spec": manifest["spec"] }));
    let old = test.wait_pod("web-1", "ready", is_ready);
    test.exec("web-1", "echo kept >/data/file");
    let (before, snapshots) = (test.identities(), test.list_pod_snapshots());

    test.post("tapps", manifest);
    test.wait_says("NameTaken", "pod web-0 belongs to StatefulSet web");
    assert_eq!(test.list_pod_snapshots(), snapshots);
    assert!(test.list("persistentvolumeclaims?labelSelector=tapp.tkestack.io/name").is_empty());
    test.kubectl("delete statefulset web --cascade=orphan");
    test.wait_complete();
    assert_eq!((test.identities(), test.restarts()), (before, vec![0, 0]));
    assert_eq!(test.each("/metadata/ownerReferences/0/kind"), ["TApp", "TApp"]);

    test.post(
        "pods/web-1/eviction",
        json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": "web-1" } }),
    );
    let new = test.wait_pod("web-1", "back", |pod| pod["metadata"]["uid"] != old["metadata"]["uid"] && is_ready(pod));
    for same in [
        "/spec/hostname",
        "/spec/subdomain",
        "/spec/volumes/0",
        "/metadata/labels/statefulset.kubernetes.io~1pod-name",
        "/metadata/labels/apps.kubernetes.io~1pod-index",
    ] {
        assert!(new.pointer(same).is_some() && new.pointer(same) == old.pointer(same), "{same}");
    }
    assert_eq!(test.exec("web-1", "cat /data/file"), "kept");
}

#[test]
fn from_an_orphaning_tapp() {
    let mut test = Test::start();
    meddle(&mut test);
    // The garbage collector must be able to patch a revision that has these characters.
    let annotate = |spec: &mut Value| spec["template"]["metadata"]["annotations"] = json!({ "note": "a && b > c" });
    test.create(2, annotate);
    let before = test.identities();
    test.kubectl("delete tapp web --cascade=orphan --timeout=100s");
    let since = test.create(2, annotate);
    assert_eq!((test.identities(), test.restarts()), (before.clone(), vec![0, 0]));

    test.kubectl("delete tapp web --cascade=orphan --timeout=100s");
    test.create(2, |spec| app(spec)["image"] = image("v2").into());
    assert_eq!((test.identities(), test.served(), test.fewest_serving(since)), (before, vec!["v2".into(); 2], 1));
}
