//! Webhooks, other writers, autoscalers and disruption budgets.

use crate::support::*;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};
use tapp_e2e::images::push_app;

#[test]
fn injected_sidecar_survives() {
    let mut test = Test::start();
    test.webhook(|request| {
        let inject = json!({ "op": "add", "path": "/spec/containers/0", "value": sidecar("v3") });
        Admission::Allow((request["operation"] == "CREATE").then_some(inject).into_iter().collect())
    });
    test.create(2, |_| {});
    let sidecars = || test.each("/status/containerStatuses/1");
    let before = sidecars();
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_eq!((test.served(), test.served_on(81)), (vec!["v2".into(); 2], vec!["v3".into(); 2]));
    assert!(
        before
            .iter()
            .zip(sidecars())
            .all(|(old, new)| new["name"] == "side" && new["containerID"] == old["containerID"])
    );
}

#[test]
fn image_rewritten_by_admission() {
    let mut test = Test::start();
    ["v1", "v2"].into_iter().for_each(|tag| _ = push_app("mirror", tag).unwrap());
    test.webhook(|request| Admission::Allow(mirror_images(request)));
    test.create(2, |_| {});
    let before = test.identities();
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_eq!(test.metric(&["tapp_api_requests_total", "patch_pod"]), 2.0);

    // A new controller, made to plan, finds nothing to do either.
    test.start_controller(&[]);
    test.edit(|spec| spec["revisionHistoryLimit"] = 5.into());
    test.wait_complete();
    assert_eq!(test.metric(&["tapp_api_requests_total"]), test.metric(&["tapp_api_requests_total", "write_status"]));
    assert_eq!(test.each("/spec/containers/0/image"), vec![format!("{REGISTRY}/mirror:v2"); 2]);
    assert_eq!((test.identities(), test.restarts(), test.served()), (before, vec![1, 1], vec!["v2".into(); 2]));
}

#[test]
fn foreign_webhook_outage() {
    let mut test = Test::start();
    let down = Arc::new(AtomicBool::new(false));
    let is_down = down.clone();
    test.webhook(move |_| if is_down.load(Ordering::SeqCst) { Admission::Hang } else { Admission::Allow(vec![]) });
    let since = test.create(2, |spec| spec["updateStrategy"]["drainSeconds"] = 4.into());
    let before = test.identities();
    test.set_image(&image("v2"));
    test.wait_pod("web-0", "draining", is_shut);
    down.store(true, Ordering::SeqCst);
    test.wait_says("TemplateRefused", "failed calling webhook");
    until_equal(true, || test.pods().iter().all(is_ready));

    down.store(false, Ordering::SeqCst);
    test.wait_complete();
    assert_eq!((test.identities(), test.restarts(), test.fewest_serving(since)), (before, vec![1, 1], 1));
}

#[test]
fn other_writer_meets_no_conflict_and_loses_nothing() {
    let test = Test::start();
    test.create(2, |spec| spec["template"]["metadata"]["labels"]["old"] = "yes".into());
    let write = |round: usize| {
        for pod in ["web-0", "web-1"] {
            let key = format!("scheduling.k8s.io/round-{round}");
            test.patch(
                &format!("pods/{pod}"),
                json!({ "metadata": { "labels": { &key: "x" }, "annotations": { &key: "x" } } }),
            );
            let status = json!({ "status": { "conditions": [{ "type": "example.com/Other", "status": "True", "message": key }] } });
            test.lab.api.patch(&test.path(&format!("pods/{pod}/status")), STRATEGIC, &status).unwrap();
        }
    };
    write(0);
    test.edit(|spec| {
        app(spec)["image"] = image("v2").into();
        spec["template"]["metadata"]["labels"] = json!({ "app": "web", "new": "yes" });
    });
    let mut rounds = 0;
    until_equal(true, || {
        rounds += 1;
        write(rounds);
        test.tags() == ["v2", "v2"] && get_condition(&test.get("tapps/web"), "Ready")["status"] == "True"
    });
    for pod in test.pods() {
        let theirs = |map: &str| {
            pod["metadata"][map].as_object().unwrap().keys().filter(|key| key.starts_with("scheduling")).count()
        };
        assert_eq!((theirs("labels"), theirs("annotations")), (rounds + 1, rounds + 1));
        assert_eq!(get_condition(&pod, "example.com/Other")["message"], format!("scheduling.k8s.io/round-{rounds}"));
        assert_eq!(
            (&pod["metadata"]["labels"]["new"], &pod["metadata"]["labels"]["old"]),
            (&json!("yes"), &Value::Null)
        );
    }
    assert!(rounds > 10);
    assert_eq!((test.metric(&["tapp_api_errors_total"]), test.served()), (0.0, vec!["v2".into(); 2]));
}

#[test]
fn autoscaler_raises_replicas_in_mid_rollout() {
    let test = Test::start();
    let since = test.create(2, |_| {});
    let before = test.identities();
    test.set_image(&image("v2"));
    test.wait_pod("web-0", "draining", is_shut);
    let target = json!({ "apiVersion": "apps.tkestack.io/v1", "kind": "TApp", "name": "web" });
    test.post("horizontalpodautoscalers", json!({ "metadata": { "name": "web" }, "spec": { "scaleTargetRef": target, "minReplicas": 4, "maxReplicas": 5 } }));
    until_equal(4, || test.pods().len());
    test.wait_complete();
    assert_eq!(test.served(), ["v2"; 4]);
    assert_eq!((&test.identities()[..2], &test.restarts()[..2]), (&before[..], &[1, 1][..]));
    // The new instances start on v1 unless v2 already serves, and are then updated once.
    assert!(test.restarts()[2..].iter().all(|count| *count <= 1));
    assert!(test.fewest_serving(since) >= 1);
}

#[test]
fn disruption_budget_allows_and_refuses_evictions() {
    let test = Test::start();
    test.create(3, |spec| spec["updateStrategy"]["drainSeconds"] = 600.into());
    test.post("poddisruptionbudgets", json!({ "metadata": { "name": "web" }, "spec": { "maxUnavailable": 1, "selector": { "matchLabels": { "app": "web" } } } }));
    let allowed = || test.get("poddisruptionbudgets/web")["status"]["disruptionsAllowed"].take();
    let evict = || {
        test.lab.api.create(
            &test.path("pods/web-2/eviction"),
            &json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": "web-2" } }),
        )
    };
    until_equal(1, allowed);
    test.set_image(&image("v2"));
    until_equal(0, allowed);
    assert_has(&evict().unwrap_err().to_string(), "disruption budget");

    test.set_image(&image("v1"));
    until_equal(1, allowed);
    let old = test.get("pods/web-2");
    evict().unwrap();
    test.wait_pod("web-2", "back", |pod| pod["metadata"]["uid"] != old["metadata"]["uid"] && is_ready(pod));
}

#[test]
fn examples_run() {
    for entry in std::fs::read_dir(tapp_e2e::repository("examples")).unwrap() {
        let (test, path) = (Test::start(), entry.unwrap().path());
        let manifest = std::fs::read_to_string(&path)
            .unwrap()
            .replace("# storageClassName: standard", &format!("storageClassName: {}", test.namespace));
        super::storage::provide_volumes(&test, 3, false);
        test.try_kubectl("apply -f -", &manifest).unwrap();
        let waited = test.try_kubectl("wait tapp --all --for=condition=Ready --timeout=150s", "");
        assert!(waited.is_ok(), "{path:?}: {waited:?}\n{}", test.kubectl("get tapp -o wide"));
    }
}
