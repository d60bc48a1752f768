//! What `plan` and events say about claims.

use crate::support::*;

fn build_manifest(test: &Test, replicas: u32, claim_template: &str) -> Value {
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "storageClassName": "none", "resources": { "requests": { "storage": "1Gi" } } });
    test.manifest(replicas, |spec| {
        spec["volumeClaimTemplates"] = json!([{ "metadata": { "name": claim_template }, "spec": claim }])
    })
}

/// The exit code of `plan --fail-on delete`, and its claims as `ACTION NAME`.
fn plan_claims(test: &Test, manifest: &Value) -> (i32, Vec<String>) {
    let file = test.lab.folder.join(format!("{}.json", test.namespace));
    std::fs::write(&file, manifest.to_string()).unwrap();
    let arguments = ["plan", "--fail-on=delete", "-o=json", "-n", &test.namespace, "-f"];
    let output = test.lab.command("kubectl-tapp").args(arguments).arg(file).output().unwrap();
    let plans: Value = serde_json::from_slice(&output.stdout).unwrap();
    let claims =
        items(&plans[0]["claims"]).iter().map(|claim| format!("{} {}", text(&claim["action"]), text(&claim["name"])));
    (output.status.code().unwrap(), claims.collect())
}

#[test]
fn deleted_claims_are_planned_and_reported() {
    let test = Test::simulated();
    test.try_kubectl("apply -f -", &build_manifest(&test, 5, "data").to_string()).unwrap();
    test.wait_complete();
    let mut manifest = build_manifest(&test, 3, "data");
    test.try_kubectl("apply -f -", &manifest.to_string()).unwrap();
    test.wait_complete();
    assert_eq!(plan_claims(&test, &manifest), (0, vec![]));

    manifest["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({ "whenScaled": "Delete" });
    assert_eq!(plan_claims(&test, &manifest), (2, vec!["delete data-web-3".into(), "delete data-web-4".into()]));
    assert_has(&test.try_kubectl("tapp plan -f -", &manifest.to_string()).unwrap(), "data-web-4  delete  scaled down");
    test.try_kubectl("apply -f -", &manifest.to_string()).unwrap();
    until_equal(["data-web-0", "data-web-1", "data-web-2"], || test.list_claims());
    until_equal([1, 1], || {
        [3, 4].map(|id| test.events().matches(&format!("SuccessfulDelete: Delete claim data-web-{id}:")).count())
    });
}

#[test]
fn created_and_detached_claims_are_planned() {
    let test = Test::simulated();
    let manifest = build_manifest(&test, 2, "data");
    // A claim that exists already, as a StatefulSet's would, is not created.
    let claim_spec = &manifest["spec"]["volumeClaimTemplates"][0]["spec"];
    test.post("persistentvolumeclaims", json!({ "metadata": { "name": "data-web-0" }, "spec": claim_spec }));
    assert_eq!(plan_claims(&test, &manifest), (0, vec!["create data-web-1".into()]));
    test.try_kubectl("apply -f -", &manifest.to_string()).unwrap();
    test.wait_complete();

    let mut renamed = build_manifest(&test, 2, "storage");
    let claims =
        ["create storage-web-0", "create storage-web-1", "detach data-web-0", "detach data-web-1"].map(String::from);
    assert_eq!(plan_claims(&test, &renamed), (1, claims.to_vec()), "it would stall");
    renamed["spec"]["updateStrategy"]["detachClaims"] = json!(["data"]);
    assert_eq!(plan_claims(&test, &renamed), (2, claims.to_vec()));
    assert_has(
        &test.try_kubectl("tapp plan -f -", &renamed.to_string()).unwrap(),
        "recreate  spec.volumeClaimTemplates",
    );
}

#[test]
fn claims_of_dropped_workers_are_planned() {
    let test = Test::simulated();
    let mut manifest = build_manifest(&test, 1, "data");
    manifest["spec"]["group"]["size"] = 3.into();
    test.try_kubectl("apply -f -", &manifest.to_string()).unwrap();
    test.wait_complete();
    manifest["spec"]["group"]["size"] = 2.into();
    assert_eq!(plan_claims(&test, &manifest), (2, vec!["detach data-web-0-2".into()]));
}
