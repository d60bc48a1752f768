//! The controller's copy of the cluster stops being true.

use crate::support::*;
use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};
use tapp_e2e::cluster::{Cluster, Controllers};

/// A control plane of its own, and a test on it.
fn start_own_cluster() -> (tempfile::TempDir, Cluster, Test) {
    let directory = tempfile::tempdir().unwrap();
    let cluster = Cluster::start(directory.path(), None, Controllers::Bare).unwrap();
    let mut test = Test::on(cluster.lab.clone());
    test.start_controller(&[]);
    test.add_simulated_node();
    (directory, cluster, test)
}

#[test]
fn revoked_watch_stops_disruptions_and_says_so() {
    let (_directory, mut cluster, test) = start_own_cluster();
    let since = test.create(3, |_| {});
    let path = "/apis/rbac.authorization.k8s.io/v1/clusterroles/lab-tapp-controller";
    let rules = test.lab.api.get(path).unwrap()["rules"].take();
    let mut revoked = rules.clone();
    let pod_rule = revoked.as_array_mut().unwrap().iter_mut().find(|rule| rule["resources"][0] == "pods").unwrap();
    pod_rule["verbs"].as_array_mut().unwrap().retain(|verb| verb != "watch");
    test.lab.api.patch(path, MERGE, &json!({ "rules": revoked })).unwrap();
    // An open watch is not authorized again.
    cluster.restart_api_server(|| {}).unwrap();
    test.wait_says("WatchFailing", "cannot watch Pod objects");

    test.delete("pods/web-2?gracePeriodSeconds=0");
    test.set_image(&image("v2"));
    test.wait_says("WatchFailing", "is forbidden");
    assert_eq!(test.metric(&["tapp_stalled", "WatchFailing"]), 1.0);
    assert!(test.controller.as_ref().unwrap().get("/readyz").is_err());
    assert!(!test.has_drained_since(since) && test.tags()[..2] == ["v1", "v1"]);

    test.lab.api.patch(path, MERGE, &json!({ "rules": rules })).unwrap();
    test.wait_says("Complete", "3 of 3");
    assert_eq!(test.tags(), ["v2"; 3]);
    test.controller.as_ref().unwrap().get("/readyz").unwrap();
}

#[test]
fn restore_that_takes_versions_backwards_is_noticed() {
    let (_directory, mut cluster, test) = start_own_cluster();
    test.create(3, |_| {});
    let (before, snapshot) = (test.identities(), cluster.snapshot_etcd().unwrap());
    for tag in ["v2", "v3"] {
        test.edit(|spec| (spec["replicas"], app(spec)["image"]) = (1.into(), image(tag).into()));
        test.wait_says("Complete", "1 of 1");
    }
    cluster.restore_etcd(&snapshot, None, || {}).unwrap();

    test.delete("pods/web-2?gracePeriodSeconds=0");
    test.edit(|spec| spec["replicas"] = 4.into());
    test.wait_says("Complete", "4 of 4");
    assert_eq!((test.tags(), &test.identities()[..2]), (vec!["v1".into(); 4], &before[..2]));
}

#[test]
fn restore_with_a_raised_revision_deletes_nothing() {
    let (_directory, mut cluster, mut test) = start_own_cluster();
    // The watch of TApps recovers last: a few of its retries after the pods have been listed.
    let (is_delayed, has_listed_pods, retry_count) =
        (Arc::new(AtomicBool::new(false)), AtomicBool::new(false), AtomicUsize::new(0));
    let delays = is_delayed.clone();
    test.proxy(move |seen| {
        if !delays.load(Ordering::SeqCst) {
            return Verdict::Pass;
        }
        has_listed_pods.fetch_or(seen.path.contains("/pods?") && seen.path.contains("limit=250"), Ordering::SeqCst);
        let is_tapp_read = seen.method == "GET" && seen.path.contains("/tapps?");
        if is_tapp_read && retry_count.fetch_add(has_listed_pods.load(Ordering::SeqCst).into(), Ordering::SeqCst) < 3 {
            return Verdict::Answer(503, None);
        }
        Verdict::Pass
    });
    test.create(5, |_| {});
    let (before, snapshot) = (test.identities(), cluster.snapshot_etcd().unwrap());
    test.edit(|spec| spec["replicas"] = 1.into());
    test.wait_says("Complete", "1 of 1");
    let version = text(&test.get("tapps/web")["metadata"]["resourceVersion"]).parse::<u64>().unwrap();
    let (deletion_count, desired_count) =
        (|| test.metric(&["tapp_api_requests_total", "delete_pod"]), || test.metric(&["tapp_instances_desired"]));
    let deletions_before = deletion_count();
    cluster.restore_etcd(&snapshot, Some(version + 200), || is_delayed.store(true, Ordering::SeqCst)).unwrap();

    until_equal(5.0, desired_count);
    assert_eq!((test.identities(), deletion_count()), (before, deletions_before));
}

#[test]
fn name_that_looks_like_a_refusal_is_recreated() {
    let test = Test::simulated();
    let mut manifest = test.manifest(1, |_| {});
    manifest["metadata"]["name"] = "access-denied".into();
    test.post("tapps", manifest.clone());
    test.wait_pod("access-denied-0", "Ready", is_ready);
    app(&mut manifest["spec"])["workingDir"] = "/new".into();
    test.patch("tapps/access-denied", json!({ "spec": manifest["spec"] }));
    test.wait_pod("access-denied-0", "recreated", |pod| {
        pod["spec"]["containers"][0]["workingDir"] == "/new" && is_ready(pod)
    });
}

#[test]
fn invalid_label_is_tried_once() {
    let test = Test::simulated();
    test.create(20, |_| {});
    test.edit(|spec| spec["template"]["metadata"]["labels"]["tier"] = "not valid".into());
    test.wait_says("TemplateRefused", "not valid");
    assert_eq!(test.metric(&["tapp_api_requests_total", "patch_pod"]), 0.0);
}

#[test]
fn pod_whose_deletion_is_refused_serves_again() {
    let test = Test::simulated();
    test.create(2, |spec| spec["updateStrategy"]["drainSeconds"] = 1.into());
    let group = "/apis/admissionregistration.k8s.io/v1";
    let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"] });
    let policy = json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [{ "expression": "false", "message": "pods stay" }] });
    let selector = json!({ "matchLabels": { "kubernetes.io/metadata.name": test.namespace } });
    let binding = json!({ "policyName": test.namespace, "validationActions": ["Deny"], "matchResources": { "namespaceSelector": selector } });
    let objects = [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)];
    for (resource, spec) in &objects {
        test.lab
            .api
            .create(&format!("{group}/{resource}"), &json!({ "metadata": { "name": test.namespace }, "spec": spec }))
            .unwrap();
    }
    until_equal(true, || test.lab.api.delete(&test.path("pods/web-0?dryRun=All")).is_err());

    test.edit_app(|app| app["workingDir"] = "/new".into());
    test.wait_says("WriteRefused", "pods stay");
    until_equal(2, || test.status()["availableReplicas"].take());
    let since = Instant::now();
    until_equal(true, || test.metric(&["tapp_api_requests_total", "check_delete"]) >= 3.0);
    assert!(!test.has_drained_since(since));

    objects
        .iter()
        .for_each(|(resource, _)| _ = test.lab.api.delete(&format!("{group}/{resource}/{}", test.namespace)).unwrap());
    test.wait_complete();
}

#[test]
fn watch_that_keeps_expiring_relists_the_other_kinds_once() {
    let mut test = Test::simulated();
    let [expiry_count, pod_list_count] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let (expiries, pod_lists) = (expiry_count.clone(), pod_list_count.clone());
    test.proxy(move |seen| {
        if seen.path.contains("/persistentvolumeclaims?") && seen.path.contains("watch=true") {
            expiries.fetch_add(1, Ordering::SeqCst);
            return Verdict::Answer(410, None);
        }
        pod_lists.fetch_add((seen.path.contains("/pods?") && seen.path.contains("limit=250")).into(), Ordering::SeqCst);
        Verdict::Pass
    });
    until_equal(true, || expiry_count.load(Ordering::SeqCst) >= 5);
    // The first list may be cut short by the first expiry.
    assert!((1..=2).contains(&pod_list_count.load(Ordering::SeqCst)), "{pod_list_count:?} lists of pods");
}
