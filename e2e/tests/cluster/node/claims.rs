//! Edits of claim templates, and claims that are not ours, judged by the data in the pods.

use super::storage::{provide_volumes, with_claim};
use crate::support::*;
use tapp_api::names::annotation;

fn with_empty_dir(spec: &mut Value) {
    spec["template"]["spec"]["volumes"] = json!([{ "name": "data", "emptyDir": {} }]);
    app(spec)["volumeMounts"] = json!([{ "name": "data", "mountPath": "/data" }]);
}

fn rename_claim_template(spec: &mut Value) {
    spec["volumeClaimTemplates"][0]["metadata"]["name"] = "storage".into();
    app(spec)["volumeMounts"][0]["name"] = "storage".into();
}

fn assert_data_outlives_pod(test: &Test, pod: &str) {
    test.exec(pod, "echo kept >/data/next");
    test.lose(pod);
    assert_eq!(test.exec(pod, "cat /data/next"), "kept");
}

/// A pod of no TApp that mounts the claim.
fn start_pod_on_claim(test: &Test, pod: &str, claim: &str) {
    let mut spec = test.template("v1")["spec"].take();
    spec["volumes"] = json!([{ "name": "theirs", "persistentVolumeClaim": { "claimName": claim } }]);
    spec["containers"][0]["volumeMounts"] = json!([{ "name": "theirs", "mountPath": "/data" }]);
    test.post("pods", json!({ "metadata": { "name": pod }, "spec": spec }));
    test.wait_pod(pod, "Ready", is_ready);
}

#[test]
fn claim_template_over_an_empty_dir_recreates_the_pods() {
    let test = Test::start();
    provide_volumes(&test, 2, false);
    let since = test.create(2, with_empty_dir);
    test.edit(|spec| with_claim(&test, spec));
    test.wait_complete();
    assert_eq!(test.each("/spec/volumes/0/persistentVolumeClaim/claimName"), ["data-web-0", "data-web-1"]);
    assert_eq!(test.fewest_serving(since), 1);
    assert_data_outlives_pod(&test, "web-1");
}

#[test]
fn renamed_claim_template_stalls_until_it_is_listed() {
    let test = Test::start();
    provide_volumes(&test, 4, false);
    let since = test.create(2, |spec| with_claim(&test, spec));
    test.exec("web-0", "echo kept >/data/file");
    let snapshots = test.list_pod_snapshots();

    test.edit(rename_claim_template);
    assert_has(&test.wait_says("ClaimsWouldDetach", "data-web-0, data-web-1"), "detachClaims");
    assert_eq!((test.list_pod_snapshots(), test.fewest_serving(since)), (snapshots, 2));
    test.lose("web-0");
    assert_eq!(test.exec("web-0", "cat /data/file"), "kept");
    assert_eq!(test.list_claims(), ["data-web-0", "data-web-1"]);

    // The claim template alone does not bring the data back to the container.
    let renamed = test.get("tapps/web")["spec"]["volumeClaimTemplates"][0].take();
    test.edit(|spec| {
        spec["volumeClaimTemplates"] = json!([renamed, renamed]);
        spec["volumeClaimTemplates"][0]["metadata"]["name"] = "data".into();
    });
    test.wait_says("ClaimsWouldDetach", "volumeMounts");
    assert_has(
        &test.try_kubectl("tapp plan -f -", &test.get("tapps/web").to_string()).unwrap_err().to_string(),
        "no container mounts data",
    );

    test.edit(|spec| spec["updateStrategy"]["detachClaims"] = json!(["data"]));
    test.wait_complete();
    assert_eq!(test.exec("web-0", "ls /data"), "");

    // The way back needs no listing of `storage`.
    test.kubectl("tapp undo web --to-revision 1");
    test.wait_complete();
    assert_eq!(test.exec("web-0", "cat /data/file"), "kept");
    assert_eq!(test.list_claims(), ["data-web-0", "data-web-1", "storage-web-0", "storage-web-1"]);
}

#[test]
fn lost_pod_does_not_return_to_the_claim_that_its_data_was_copied_from() {
    let test = Test::start();
    provide_volumes(&test, 4, false);
    test.create(2, |spec| {
        with_claim(&test, spec);
        spec["volumeClaimTemplates"] = vec![spec["volumeClaimTemplates"][0].clone(); 2].into();
        spec["volumeClaimTemplates"][1]["metadata"]["name"] = "storage".into();
        app(spec)["volumeMounts"] =
            json!([{ "name": "data", "mountPath": "/data" }, { "name": "storage", "mountPath": "/new" }]);
    });
    test.edit(|spec| {
        app(spec)["volumeMounts"] = json!([{ "name": "storage", "mountPath": "/data" }]);
        spec["updateStrategy"] = json!({ "partition": 1, "detachClaims": ["data"] });
    });
    test.wait_says("Partitioned", "");
    test.kubectl("tapp pause web");
    assert_data_outlives_pod(&test, "web-1");
}

#[test]
fn claim_of_another_workload_is_left_alone() {
    let test = Test::start();
    provide_volumes(&test, 1, false);
    let mut manifest = test.manifest(1, |spec| with_claim(&test, spec));
    manifest["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({ "whenDeleted": "Delete" });
    let claim_spec = &manifest["spec"]["volumeClaimTemplates"][0]["spec"];
    test.post("persistentvolumeclaims", json!({ "metadata": { "name": "data-web-0" }, "spec": claim_spec }));
    start_pod_on_claim(&test, "db-0", "data-web-0");
    let claim = test.get("persistentvolumeclaims/data-web-0");

    test.post("tapps", manifest.clone());
    test.wait_says("NameTaken", "claim data-web-0 is mounted by pod db-0");
    let error = test.try_kubectl("tapp plan -f -", &manifest.to_string()).unwrap_err().to_string();
    assert_has(&error, "NameTaken: claim data-web-0 is mounted by pod db-0");
    assert_eq!((test.get("persistentvolumeclaims/data-web-0"), test.pods().len()), (claim, 1));

    // Once that pod has gone the claim is ours, and then a backup job that mounts it blocks nothing.
    test.delete("pods/db-0");
    test.wait_complete();
    start_pod_on_claim(&test, "backup", "data-web-0");
    assert_data_outlives_pod(&test, "web-0");
}

#[test]
fn adopted_pod_is_not_replaced_without_its_claim() {
    let test = Test::start();
    provide_volumes(&test, 4, false);
    let mut manifest = test.manifest(2, |spec| {
        with_claim(&test, spec);
        (spec["serviceName"], spec["selector"]) = ("web".into(), json!({ "matchLabels": { "app": "web" } }));
    });
    let spec = manifest["spec"].clone();
    test.post("statefulsets", json!({ "metadata": { "name": "web" }, "spec": spec }));
    test.wait_pod("web-1", "ready", is_ready);
    test.exec("web-0", "echo kept >/data/file");
    let second = test.identities().remove(1);
    test.kubectl("delete statefulset web --cascade=orphan");

    rename_claim_template(&mut manifest["spec"]);
    test.post("tapps", manifest.clone());
    test.wait_says("ClaimsWouldDetach", "data-web-0, data-web-1");
    let plan = test.try_kubectl("tapp plan -f -", &manifest.to_string()).unwrap_err().to_string();
    assert_has(&plan, "claim template data is removed");
    let restart = test.try_kubectl("tapp restart web --recreate --instances 0", "").unwrap_err().to_string();
    assert_has(&restart, "nothing restarts while it is stalled");

    until_equal("data", || {
        let claim = test.get("persistentvolumeclaims/data-web-0");
        claim["metadata"]["annotations"][annotation::FORMER_CLAIM_TEMPLATE].clone()
    });
    test.kubectl("delete pod web-0");
    until_equal("NotCreated", || test.status()["statuses"]["0"].take());
    test.wait_says("ClaimsWouldDetach", "data-web-0, data-web-1");

    test.edit(|edited| *edited = spec.clone());
    test.wait_complete();
    assert_eq!((test.exec("web-0", "cat /data/file"), &test.identities()[1]), ("kept".into(), &second));
}

mod released_build {
    use super::*;

    #[test]
    fn pod_behind_a_partition_returns_on_the_claim_that_was_renamed() {
        let mut test = Test::without_controller();
        provide_volumes(&test, 4, false);
        test.start_released_controller();
        test.create(2, |spec| with_claim(&test, spec));
        test.exec("web-0", "echo kept >/data/file");
        test.edit(|spec| {
            rename_claim_template(spec);
            spec["updateStrategy"]["partition"] = 1.into();
        });
        test.wait_says("Partitioned", "");
        let identities = test.identities();

        test.start_controller(&[]);
        test.wait_says("ClaimsWouldDetach", "claims data-web-0:");
        assert_eq!(test.identities(), identities);
        test.lose("web-0");
        assert_eq!(test.exec("web-0", "cat /data/file"), "kept");
        assert_has(&test.try_kubectl("tapp undo web", "").unwrap_err().to_string(), "holds only the name");
    }

    #[test]
    fn pod_left_on_an_empty_dir_is_named_and_keeps_running() {
        let mut test = Test::without_controller();
        provide_volumes(&test, 1, false);
        test.start_released_controller();
        test.create(1, with_empty_dir);
        test.edit(|spec| with_claim(&test, spec));
        test.wait_complete();
        test.exec("web-0", "echo kept >/data/file");
        let identities = test.identities();

        test.start_controller(&[]);
        until_equal(true, || {
            text(&test.status()["notes"][0]).contains("pods web-0 differ from spec.volumeClaimTemplates")
        });
        test.wait_complete();
        assert_eq!((&test.identities(), test.restarts()), (&identities, vec![0]));
        test.set_image(&image("v2"));
        test.wait_complete();
        test.edit_app(|app| app["workingDir"] = "/www".into());
        test.wait_says("NotInPlace", "its volume data is not its claim");
        assert_eq!((test.identities(), test.exec("web-0", "cat /data/file")), (identities, "kept".into()));

        test.kubectl("tapp restart web --recreate --instances 0");
        test.wait_pod("web-0", "on its claim", |pod| is_ready(pod) && pod["spec"]["volumes"][0]["emptyDir"].is_null());
        until_equal(Value::Null, || test.status()["notes"].take());
        assert_data_outlives_pod(&test, "web-0");
    }
}
