use crate::support::*;

/// Static volumes in a storage class named after the namespace.
pub fn provide_volumes(test: &Test, count: usize, expandable: bool) {
    let class = json!({ "metadata": { "name": test.namespace }, "provisioner": "kubernetes.io/no-provisioner", "allowVolumeExpansion": expandable });
    test.lab.api.create("/apis/storage.k8s.io/v1/storageclasses", &class).unwrap();
    for index in 0..count {
        let name = format!("{}-{index}", test.namespace);
        let spec = json!({
            "storageClassName": test.namespace, "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteOnce"],
            "hostPath": { "path": test.lab.folder.join("volumes").join(&name), "type": "DirectoryOrCreate" },
        });
        test.lab
            .api
            .create("/api/v1/persistentvolumes", &json!({ "metadata": { "name": name }, "spec": spec }))
            .unwrap();
    }
}

/// Fits the spec of a TApp and of a StatefulSet.
pub fn with_claim(test: &Test, spec: &mut Value) {
    let claim = json!({ "storageClassName": test.namespace, "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    spec["volumeClaimTemplates"] = json!([{ "metadata": { "name": "data" }, "spec": claim }]);
    app(spec)["volumeMounts"] = json!([{ "name": "data", "mountPath": "/data" }]);
}

#[test]
fn data_outlives_pods_and_the_tapp() {
    let test = Test::start();
    provide_volumes(&test, 2, false);
    test.create(2, |spec| with_claim(&test, spec));
    test.exec("web-1", "echo kept >/data/file");

    test.edit_app(|app| app["workingDir"] = "/www".into());
    test.wait_complete();
    assert_eq!(test.exec("web-1", "pwd; cat /data/file"), "/www\nkept");
    for replicas in [1, 2] {
        test.kubectl(&format!("scale tapp web --replicas={replicas}"));
        test.wait_complete();
        assert_eq!(test.pods().len(), replicas);
    }
    assert_eq!(test.exec("web-1", "cat /data/file"), "kept");
    test.kubectl("delete tapp web --cascade=foreground");
    test.create(2, |spec| with_claim(&test, spec));
    assert_eq!(test.exec("web-1", "cat /data/file"), "kept");
    let annotations = test.get("persistentvolumeclaims/data-web-1")["metadata"]["annotations"].take();
    assert_eq!(annotations["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
}

#[test]
fn retention_policy_reaches_existing_claims() {
    let test = Test::start();
    provide_volumes(&test, 3, false);
    test.create(3, |spec| with_claim(&test, spec));
    let owners = || {
        test.list("persistentvolumeclaims")
            .iter()
            .map(|claim| items(&claim["metadata"]["ownerReferences"]).len())
            .collect::<Vec<_>>()
    };
    let set_policy = |policy: Value| test.edit(|spec| spec["persistentVolumeClaimRetentionPolicy"] = policy.clone());
    set_policy(json!({ "whenDeleted": "Delete" }));
    until_equal([1, 1, 1], owners);
    set_policy(json!({ "whenScaled": "Delete" }));
    until_equal([0, 0, 0], owners);

    test.edit(|spec| (spec["replicas"], spec["statuses"]) = (2.into(), json!({ "0": "Killed" })));
    until_equal(["data-web-0", "data-web-1"], || test.list_claims());
    test.wait_complete();
    assert_eq!((test.pods().len(), test.list_claims().len()), (1, 2), "a killed instance keeps its claim");
    set_policy(json!({ "whenDeleted": "Delete" }));
    until_equal([1, 1], owners);
    test.delete("tapps/web");
    until_equal(0, || test.list_claims().len());
}

#[test]
fn claim_template_grows() {
    let test = Test::start();
    provide_volumes(&test, 1, false);
    test.create(1, |spec| with_claim(&test, spec));
    let (before, claim) = (test.identities(), test.get("persistentvolumeclaims/data-web-0"));
    test.edit(|spec| spec["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] = "1.5Gi".into());
    assert_has(&test.wait_says("ClaimRefused", "data-web-0"), "must support resize");

    test.lab
        .api
        .patch(
            &format!("/apis/storage.k8s.io/v1/storageclasses/{}", test.namespace),
            MERGE,
            &json!({ "allowVolumeExpansion": true }),
        )
        .unwrap();
    test.wait_complete();
    let grown = test.get("persistentvolumeclaims/data-web-0");
    assert_eq!(
        (&grown["spec"]["resources"]["requests"]["storage"], &grown["metadata"]["uid"]),
        (&json!("1536Mi"), &claim["metadata"]["uid"])
    );
    until_equal(true, || text(&test.status()["notes"][0]).contains("has not grown to 1536Mi yet"));
    assert_eq!(test.identities(), before);
}
