//! Server-side apply by more than one manager.

use crate::support::*;

fn apply_as(test: &Test, manager: &str, spec: Value) {
    let manifest = test.manifest(0, |whole| *whole = spec).to_string();
    test.try_kubectl(&format!("apply --server-side --force-conflicts --field-manager={manager} -f -"), &manifest)
        .unwrap();
}

#[test]
fn second_manager_changes_only_what_it_applies() {
    let test = Test::without_controller();
    let mut template = test.template("v1");
    let mut app = container("app", "v1");
    (app["resources"]["limits"]["memory"], app["fieldOfALaterVersion"]) = ("64Mi".into(), true.into());
    template["spec"]["containers"] = json!([app, sidecar("v1")]);
    template["spec"]["initContainers"] = json!([container("first", "v1"), container("second", "v1")]);
    template["spec"]["volumes"] = json!([{ "name": "a", "emptyDir": {} }, { "name": "b", "emptyDir": {} }]);
    let mut expected = json!({ "replicas": 0, "template": template, "templatePool": { "other": template } });
    apply_as(&test, "chart", expected.clone());

    let partial = json!({ "spec": {
        "containers": [{ "name": "app", "image": "new" }],
        "initContainers": [{ "name": "second", "image": "new" }],
        "volumes": [{ "name": "b", "emptyDir": { "medium": "Memory" } }],
    }});
    apply_as(&test, "image-updater", json!({ "template": partial, "templatePool": { "other": partial } }));
    for pointer in ["/template/spec", "/templatePool/other/spec"] {
        let pod = expected.pointer_mut(pointer).unwrap();
        (pod["containers"][0]["image"], pod["initContainers"][1]["image"]) = ("new".into(), "new".into());
        pod["volumes"][1]["emptyDir"]["medium"] = "Memory".into();
    }
    assert_eq!(test.get("tapps/web")["spec"], expected);
}

#[test]
fn null_lists_of_a_chart_are_accepted() {
    let test = Test::simulated();
    let mut spec = test.manifest(1, |_| {})["spec"].take();
    (spec["template"]["spec"]["initContainers"], spec["template"]["spec"]["volumes"]) = (Value::Null, Value::Null);
    apply_as(&test, "chart", spec);
    test.wait_complete();
}

#[test]
fn plan_applies_as_the_manager_of_the_manifest() {
    let test = Test::simulated();
    let manifest = test.manifest(1, |_| {});
    let mut spec = manifest["spec"].clone();
    app(&mut spec)["workingDir"] = "/www".into();
    apply_as(&test, "chart", spec);
    let partial = json!({ "template": { "spec": { "containers": [{ "name": "app", "image": image("v1") }] } } });
    apply_as(&test, "image-updater", partial.clone());
    test.wait_complete();

    assert_has(&test.try_kubectl("tapp plan -f -", &manifest.to_string()).unwrap(), "workingDir changed");
    let partial = test.manifest(0, |spec| *spec = partial).to_string();
    assert_has(
        &test.try_kubectl("tapp plan --field-manager=image-updater -f -", &partial).unwrap(),
        "0          nothing",
    );
}

#[test]
fn plan_of_a_client_side_manifest_is_not_applied_as_a_second_manager() {
    let test = Test::simulated();
    let manifest = test.manifest(1, |spec| app(spec)["workingDir"] = "/www".into());
    test.try_kubectl("apply -f -", &manifest.to_string()).unwrap();
    let partial = json!({ "template": { "spec": { "containers": [{ "name": "app", "image": image("v1") }] } } });
    // Not with kubectl, which would hand every field of a client-side apply to the new manager.
    let path = test.path("tapps/web?fieldManager=image-updater");
    test.lab.api.patch(&path, "application/apply-patch+yaml", &test.manifest(0, |spec| *spec = partial)).unwrap();
    test.wait_complete();
    assert_has(
        &test.try_kubectl("tapp plan -f -", &test.manifest(1, |_| {}).to_string()).unwrap(),
        "workingDir changed",
    );
}
