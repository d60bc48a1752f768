//! No way of removing the controller removes a workload. Each test has a cluster of its own.

use super::upgrade::{CRDS, cluster_without_crd};
use crate::support::*;
use std::{path::Path, process::Command};
use tapp_e2e::{cluster::Cluster, process::run, repository};

const CRD_PATH: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/tapps.apps.tkestack.io";
const POD_SECURITY_LABEL_PATH: &str = "/metadata/labels/pod-security.kubernetes.io~1enforce";
const REFUSAL: &str = "would delete its TApps and their pods";

/// A cluster with a copy of the manifests in `directory/tapp`, where an overlay can list them.
fn start_cluster(directory: &Path) -> (Cluster, Test) {
    let (cluster_directory, copy) = (directory.join("cluster"), directory.join("tapp"));
    for path in [&cluster_directory, &copy] {
        std::fs::create_dir(path).unwrap();
    }
    run(Command::new("cp").arg("-r").args([repository("crds"), repository("deploy"), copy])).unwrap();
    cluster_without_crd(&cluster_directory)
}

/// Writes an overlay of `resources` that puts the controller in the namespace of the test's workload.
fn write_overlay(test: &Test, directory: &Path, resources: &[&str]) {
    let overlay = json!({
        "namespace": test.namespace,
        "resources": Vec::from_iter(resources.iter().map(|path| format!("tapp/{path}"))),
        "labels": [{ "pairs": { "applied-set": "tapp" } }],
        "namePrefix": "prefixed-",
        // The test's pods do not pass the `restricted` level.
        "patches": [{
            "target": { "kind": "Namespace" },
            "patch": json!([{ "op": "remove", "path": POD_SECURITY_LABEL_PATH }]).to_string(),
        }],
    });
    std::fs::write(directory.join("kustomization.yaml"), overlay.to_string()).unwrap();
}

fn run_kustomize(test: &Test, directory: &Path, arguments: &str) -> Result<String> {
    run(test.lab.command("kubectl").args(arguments.split(' ')).arg("-k").arg(directory))
}

/// Returns the identities of the TApp's pods.
fn create_workload(test: &mut Test) -> Vec<String> {
    until("TApp API", || test.lab.api.get(&test.path("tapps")));
    test.start_controller(&[]);
    test.create(1, |_| {});
    test.identities()
}

/// The API server loads a new policy within about a second.
fn wait_for_policy(test: &Test) {
    until_equal(true, || {
        let result = test.try_kubectl("delete crd tapps.apps.tkestack.io --dry-run=server", "");
        result.is_err_and(|error| error.to_string().contains(REFUSAL))
    });
}

fn assert_workload_is_intact(test: &Test, identities: &[String]) {
    for path in [CRD_PATH, &format!("/api/v1/namespaces/{}", test.namespace), &test.path("tapps/web")] {
        assert_eq!(test.lab.api.get(path).unwrap()["metadata"]["deletionTimestamp"], Value::Null, "{path}");
    }
    assert_eq!(test.identities(), identities);
}

fn assert_controller_is_removed(test: &Test) {
    assert_eq!(test.kubectl("get deployments -o name"), "");
}

#[test]
fn deleting_the_kustomize_base_leaves_every_workload() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, (_cluster, mut test)) = (directory.path(), start_cluster(directory.path()));
    run_kustomize(&test, &repository("crds"), "apply").unwrap();
    write_overlay(&test, directory, &["deploy/kustomize"]);
    run_kustomize(&test, directory, "apply").unwrap();
    let identities = create_workload(&mut test);
    wait_for_policy(&test);

    for _ in 0..2 {
        let error = run_kustomize(&test, directory, "delete --wait=false --ignore-not-found").unwrap_err();
        assert_has(&error.to_string(), REFUSAL);
        assert_controller_is_removed(&test);
        assert_workload_is_intact(&test, &identities);
    }
    test.kubectl("create namespace other");
    test.kubectl("delete namespace other --wait=false");

    // The documented way to delete the workloads too.
    test.kubectl("label crd tapps.apps.tkestack.io tapp.tkestack.io/deletion-protection=false");
    run_kustomize(&test, &repository("crds"), "delete").unwrap();
    assert!(test.lab.api.get(CRD_PATH).is_err());
}

#[test]
fn deleting_an_overlay_that_lists_the_crd_leaves_every_workload() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, (_cluster, mut test)) = (directory.path(), start_cluster(directory.path()));
    write_overlay(&test, directory, &["deploy/kustomize", "crds"]);
    run_kustomize(&test, directory, "apply").unwrap();
    let identities = create_workload(&mut test);
    wait_for_policy(&test);

    assert_has(&run_kustomize(&test, directory, "delete --wait=false").unwrap_err().to_string(), REFUSAL);
    assert_controller_is_removed(&test);
    assert_workload_is_intact(&test, &identities);
}

/// The changelog's step for `kubectl apply --prune`, which reads none of the annotations that keep an object.
#[test]
fn upgrade_step_does_not_prune_the_crd() {
    let directory = tempfile::tempdir().unwrap();
    let (directory, (_cluster, mut test)) = (directory.path(), start_cluster(directory.path()));
    let kinds = ["apiextensions.k8s.io/v1/CustomResourceDefinition", "core/v1/Namespace", "core/v1/ConfigMap"];
    let apply = format!("apply --prune -l applied-set=tapp --prune-allowlist={}", kinds.join(" --prune-allowlist="));
    // The applied set of 0.1.1 has its CRD, which is the first recorded object. The ConfigMap shows that pruning is on.
    let recording = std::fs::read_to_string(repository("e2e/recordings/0.1.1.jsonl")).unwrap();
    let mut crd: Value = serde_json::from_str(recording.lines().next().unwrap()).unwrap();
    crd["metadata"] = json!({ "name": crd["metadata"]["name"], "annotations": crd["metadata"]["annotations"] });
    let config_map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "obsolete" } });
    std::fs::write(directory.join("tapp/old.yaml"), format!("{crd}\n---\n{config_map}")).unwrap();
    write_overlay(&test, directory, &["deploy/kustomize", "old.yaml"]);
    run_kustomize(&test, directory, &apply).unwrap();
    let identities = create_workload(&mut test);

    run_kustomize(&test, &repository("crds"), "apply").unwrap();
    test.kubectl("label crd tapps.apps.tkestack.io applied-set-");
    write_overlay(&test, directory, &["deploy/kustomize"]);
    assert_has(&run_kustomize(&test, directory, &apply).unwrap(), "obsolete pruned");

    // A rollback puts the CRD back in the applied set. The policy then refuses the prune, however often it is tried.
    wait_for_policy(&test);
    write_overlay(&test, directory, &["deploy/kustomize", "old.yaml"]);
    run_kustomize(&test, directory, &apply).unwrap();
    write_overlay(&test, directory, &["deploy/kustomize"]);
    for _ in 0..2 {
        assert_has(&run_kustomize(&test, directory, &apply).unwrap_err().to_string(), REFUSAL);
    }
    assert_workload_is_intact(&test, &identities);
}

#[test]
fn deleting_the_rendered_chart_leaves_every_workload() {
    let directory = tempfile::tempdir().unwrap();
    let (_cluster, mut test) = cluster_without_crd(directory.path());
    let arguments = ["template", "tapp", "-n", &test.namespace];
    let manifests = run(test.lab.command("helm").args(arguments).arg(repository("deploy/helm/tapp"))).unwrap();
    test.try_kubectl("apply -f -", &manifests).unwrap();
    let identities = create_workload(&mut test);
    wait_for_policy(&test);

    assert_has(&test.lab.api.delete(CRDS).unwrap_err().to_string(), REFUSAL);
    assert_has(&test.try_kubectl("delete --wait=false -f -", &manifests).unwrap_err().to_string(), REFUSAL);
    assert_controller_is_removed(&test);
    assert_workload_is_intact(&test, &identities);
}
