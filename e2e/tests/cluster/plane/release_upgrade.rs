//! The upgrade from 0.1.1, CRD included: from objects that it was recorded storing, and from a build of it.
//! `TAPP_RECORD=1 cargo lab test upgrade_from_a_running` makes the recording anew.

use super::upgrade::cluster_without_crd;
use crate::support::*;
use std::collections::BTreeMap;
use tapp_api::names::annotation;
use tapp_e2e::{cluster::simulated, process::run, repository};
use tapp_state::model::template::remove;

const RECORDING: &str = "e2e/recordings/0.1.1.jsonl";
/// Templates name it, so it is the same in every run.
const NODE: &str = "upgrade-node";
/// In the order in which they can be restored.
const RESOURCES: [&str; 4] = ["tapps", "controllerrevisions", "persistentvolumeclaims", "pods"];
/// TApps whose one pod is in that phase of an image update when the controller is upgraded.
const IN_MID_UPDATE: [&str; 4] = ["pulling", "draining", "restarting", "starting"];

fn build_manifest(tapp: &str, replicas: u32, customize: impl FnOnce(&mut Value)) -> Value {
    let pod = json!({ "nodeName": NODE, "terminationGracePeriodSeconds": 2, "containers": [container("app", "v1")] });
    let mut spec = json!({ "replicas": replicas, "template": { "spec": pod }, "updateStrategy": { "drainSeconds": 0, "prePull": false } });
    customize(&mut spec);
    json!({ "apiVersion": "apps.tkestack.io/v1", "kind": "TApp", "metadata": { "name": tapp }, "spec": spec })
}

fn with_claim_template(spec: &mut Value) {
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    spec["volumeClaimTemplates"] = json!([{ "metadata": { "name": "data" }, "spec": claim }]);
}

fn with_empty_dirs(spec: &mut Value, count: usize) {
    spec["template"]["spec"]["volumes"] = vec![json!({ "name": "data", "emptyDir": {} }); count].into();
}

fn with_claim_over_empty_dirs(spec: &mut Value, count: usize) {
    with_empty_dirs(spec, count);
    with_claim_template(spec);
}

fn apply(test: &Test, manifest: Value) {
    test.try_kubectl("apply --server-side --field-manager=chart -f -", &manifest.to_string()).unwrap();
}

fn install_crd(test: &Test, crd: &str) {
    test.try_kubectl("apply --server-side --force-conflicts -f -", crd).unwrap();
    until("TApp API", || test.lab.api.get(&test.path("tapps")));
}

fn wait_for_reason(test: &Test, tapp: &str, reason: &str) {
    until(&format!("{reason} of {tapp}"), || {
        let tapp = test.get(&format!("tapps/{tapp}"));
        let ready = get_condition(&tapp, "Ready");
        ensure!(ready["observedGeneration"] == tapp["metadata"]["generation"] && ready["reason"] == reason, "{ready}");
        Ok(())
    });
}

/// Pod name to its UID and its containers' restart count.
fn list_pod_states(test: &Test) -> BTreeMap<String, (Value, u64)> {
    let get_state = |pod: &Value| {
        let restarts =
            items(&pod["status"]["containerStatuses"]).iter().filter_map(|status| status["restartCount"].as_u64());
        (name(pod).to_owned(), (pod["metadata"]["uid"].clone(), restarts.sum()))
    };
    test.pods().iter().map(get_state).collect()
}

/// Starts with the CRD and objects of 0.1.1, and with no controller or kubelet running.
fn upgrade_and_check(test: &mut Test) {
    let (mut expected, revisions) = (list_pod_states(test), test.list("controllerrevisions").len());
    let finished = test.get("tapps/batch")["status"]["statuses"].take();
    assert_eq!(finished, json!({ "0": "Succ", "1": "Failed", "2": "Killed", "3": "Running" }));

    // Under the old CRD the managed fields cannot be migrated, and status says so.
    test.start_controller(&[]);
    until_equal(true, || test.get("tapps/applied")["status"]["notes"].to_string().contains("apply crds/tapps.yaml"));
    install_crd(test, &tapp_api::crd().to_string());
    let node = simulated::start(&test.lab, NODE, true).unwrap();
    test.patch("tapps/draining", json!({ "spec": { "updateStrategy": { "drainSeconds": 0 } } }));
    test.patch("tapps/starting", json!({ "spec": { "minReadySeconds": 0 } }));
    // The server takes a moment to use a changed schema, so the migration is tried by each new controller until it holds.
    until("migrated managed fields", || {
        test.start_controller(&[]);
        tapp_e2e::wait_for("item ownership", Duration::from_secs(5), || {
            for tapp in ["applied", "duplicate"] {
                ensure!(test.get(&format!("tapps/{tapp}"))["metadata"]["managedFields"].to_string().contains("k:{"));
            }
            Ok(())
        })
    });
    until_equal(true, || {
        let is_migrated =
            |revision: &Value| revision["metadata"]["annotations"][annotation::MIGRATED_CLAIM_TEMPLATES].is_string();
        test.list("controllerrevisions").iter().all(is_migrated)
    });
    for tapp in test.list("tapps") {
        wait_for_reason(test, name(&tapp), if name(&tapp) == "batch" { "FinishedWithFailure" } else { "Complete" });
    }

    let mut actual = list_pod_states(test);
    for tapp in IN_MID_UPDATE {
        expected.get_mut(&format!("{tapp}-0")).unwrap().1 = 1;
    }
    assert_ne!(actual.remove("terminating-0"), expected.remove("terminating-0"));
    if !test.is_at_least(34) {
        // There the simulated kubelet cannot resize.
        assert_ne!(actual.remove("resizing-0"), expected.remove("resizing-0"));
    }
    assert_eq!(actual, expected);
    assert_eq!(test.list("controllerrevisions").len(), revisions);
    assert_eq!(test.get("tapps/batch")["status"]["statuses"], finished);
    assert_has(&test.get("tapps/left")["status"]["notes"].to_string(), "pods left-0 differ");
    check_later_edits(test);
    drop(node);
}

fn check_later_edits(test: &Test) {
    // The first apply after the upgrade removes what the manifest has dropped.
    let without_sidecar = build_manifest("applied", 1, |spec| spec["template"]["spec"]["volumes"] = Value::Null);
    apply(test, without_sidecar.clone());
    assert_eq!(test.get("tapps/applied")["spec"], without_sidecar["spec"]);

    // A TApp with two volumes of one name can be edited, and dropping one restarts nothing.
    let before = list_pod_states(test).remove("duplicate-0");
    test.kubectl("tapp pause duplicate");
    test.kubectl("tapp resume duplicate");
    apply(test, build_manifest("duplicate", 1, |spec| with_claim_over_empty_dirs(spec, 1)));
    wait_for_reason(test, "duplicate", "Complete");
    assert_eq!(items(&test.get("tapps/duplicate")["spec"]["template"]["spec"]["volumes"]).len(), 1);
    assert_eq!(list_pod_states(test).remove("duplicate-0"), before);

    // The old history is whole, and its claim templates are protected.
    assert_has(&test.kubectl("tapp undo claims"), "app:v2 → localhost:5000/app:v1");
    wait_for_reason(test, "claims", "Complete");
    test.patch("tapps/claims", json!({ "spec": { "volumeClaimTemplates": null } }));
    wait_for_reason(test, "claims", "ClaimsWouldDetach");
    test.kubectl("tapp promote canary canary");
    wait_for_reason(test, "canary", "Complete");
}

/// Creates a recorded object. Returns its new UID.
fn restore_object(test: &Test, resource: &str, mut object: Value) -> String {
    let recorded = object.clone();
    for field in ["uid", "namespace", "resourceVersion", "deletionTimestamp", "managedFields"] {
        remove(&mut object["metadata"], field);
    }
    let (created, path) = (test.post(resource, object), format!("{resource}/{}", name(&recorded)));
    if resource == "pods" {
        // Status refers to the generation, which only a change of the spec raises.
        for step in 1..recorded["metadata"]["generation"].as_u64().unwrap_or(1) {
            test.patch(&path, json!({ "spec": { "activeDeadlineSeconds": 1_000_000 - step } }));
        }
    }
    if resource == "pods" || resource == "tapps" {
        test.patch(&format!("{path}/status"), json!({ "status": recorded["status"] }));
    }
    if resource == "tapps" {
        test.patch(&path, json!({ "metadata": { "managedFields": recorded["metadata"]["managedFields"] } }));
    }
    if recorded["metadata"]["deletionTimestamp"].is_string() {
        test.delete(&path);
    }
    text(&created["metadata"]["uid"]).to_owned()
}

#[test]
fn upgrade_from_recorded_objects_restarts_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let (_cluster, mut test) = cluster_without_crd(directory.path());
    let recording = std::fs::read_to_string(repository(RECORDING)).unwrap();
    let (crd, objects) = recording.split_once('\n').unwrap();
    install_crd(&test, crd);
    let mut new_uids = BTreeMap::<String, String>::new();
    for line in objects.lines() {
        let line = new_uids.iter().fold(line.to_owned(), |line, (old, new)| line.replace(old, new));
        let (resource, object): (String, Value) = serde_json::from_str(&line).unwrap();
        let old_uid = text(&object["metadata"]["uid"]).to_owned();
        new_uids.insert(old_uid, restore_object(&test, &resource, object));
    }
    upgrade_and_check(&mut test);
}

mod released_build {
    use super::*;

    fn set_image(test: &Test, tapp: &str) {
        test.kubectl(&format!("tapp set image {tapp} app={}", image("v2")));
    }

    fn create_settled_workloads(test: &Test) {
        let manifests = [
            build_manifest("settled", 2, |_| {}),
            build_manifest("group", 1, |spec| spec["group"]["size"] = 2.into()),
            build_manifest("claims", 2, with_claim_template),
            build_manifest("canary", 2, |_| {}),
            build_manifest("left", 1, |spec| with_empty_dirs(spec, 1)),
            build_manifest("duplicate", 1, |spec| with_claim_over_empty_dirs(spec, 2)),
            build_manifest("applied", 1, |spec| {
                spec["template"]["spec"]["containers"] = json!([container("app", "v1"), sidecar("v1")]);
                app(spec)["workingDir"] = "/www".into();
                with_empty_dirs(spec, 1);
            }),
            build_manifest("batch", 4, |spec| {
                (spec["template"]["spec"]["restartPolicy"], spec["statuses"]["2"]) = ("Never".into(), "Killed".into())
            }),
            build_manifest("pulling", 1, |spec| spec["updateStrategy"]["prePull"] = true.into()),
            build_manifest("draining", 1, |spec| spec["updateStrategy"]["drainSeconds"] = 3600.into()),
            build_manifest("restarting", 1, |spec| spec["updateStrategy"]["drainSeconds"] = 3600.into()),
            build_manifest("starting", 1, |_| {}),
            build_manifest("resizing", 1, |spec| app(spec)["resources"]["requests"]["cpu"] = "1".into()),
            build_manifest("pending", 0, |_| {}),
            build_manifest("terminating", 1, |_| {}),
        ];
        for manifest in manifests {
            let tapp = name(&manifest).to_owned();
            apply(test, manifest);
            wait_for_reason(test, &tapp, "Complete");
        }
        set_image(test, "claims");
        test.kubectl(&format!("tapp set image canary app={} --instances 1", image("v2")));
        apply(test, build_manifest("left", 1, |spec| with_claim_over_empty_dirs(spec, 1)));
        for tapp in ["claims", "canary", "left"] {
            wait_for_reason(test, tapp, "Complete");
        }
        test.patch("pods/batch-0/status", json!({ "status": { "phase": "Succeeded" } }));
        test.patch("pods/batch-1/status", json!({ "status": { "phase": "Failed", "reason": "Evicted" } }));
        until_equal(json!(["Succ", "Failed"]), || {
            let statuses = test.get("tapps/batch")["status"]["statuses"].take();
            json!([statuses["0"], statuses["1"]])
        });
    }

    /// Stops the kubelet on the way, so that each pod stays in its phase.
    fn put_a_pod_in_each_phase(test: &Test, node: simulated::SimulatedNode) {
        for tapp in ["draining", "restarting"] {
            set_image(test, tapp);
            test.wait_pod(&format!("{tapp}-0"), "drained", |pod| is_shut(pod) && !is_ready(pod));
        }
        set_image(test, "starting");
        test.wait_pod("starting-0", "restarted", |pod| {
            is_ready(pod) && pod["status"]["containerStatuses"][0]["restartCount"] == 1
        });
        test.patch("tapps/starting", json!({ "spec": { "minReadySeconds": 3600 } }));
        drop(node);

        test.patch("tapps/restarting", json!({ "spec": { "updateStrategy": { "drainSeconds": 0 } } }));
        test.wait_pod("restarting-0", "patched", |pod| pod["spec"]["containers"][0]["image"] == image("v2"));
        set_image(test, "pulling");
        until_equal(1, || test.helpers().len());
        apply(test, build_manifest("resizing", 1, |spec| app(spec)["resources"]["requests"]["cpu"] = "2".into()));
        test.wait_pod("resizing-0", "resizing", |pod| {
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "2"
                || pod["metadata"]["deletionTimestamp"].is_string()
        });
        test.kubectl("scale tapp pending --replicas=1");
        test.wait_pod("pending-0", "created", |_| true);
        test.delete("pods/terminating-0");
    }

    fn write_recording(test: &Test, crd: &str) {
        let mut recording = format!("{}\n", serde_saphyr::from_str::<Value>(crd).unwrap());
        for resource in RESOURCES {
            for mut object in test.list(resource) {
                if resource != "tapps" {
                    remove(&mut object["metadata"], "managedFields");
                }
                recording += &format!("{}\n", json!([resource, object]));
            }
        }
        std::fs::write(repository(RECORDING), recording).unwrap();
    }

    #[test]
    fn upgrade_from_a_running_controller_restarts_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let (_cluster, mut test) = cluster_without_crd(directory.path());
        let crd = run(std::process::Command::new(get_released_controller()).arg("--print-crd")).unwrap();
        install_crd(&test, &crd);
        let node = simulated::start(&test.lab, NODE, true).unwrap();
        test.start_released_controller();
        create_settled_workloads(&test);
        put_a_pod_in_each_phase(&test, node);
        test.controller = None;
        if std::env::var_os("TAPP_RECORD").is_some() {
            write_recording(&test, &crd);
        }
        upgrade_and_check(&mut test);
    }
}
