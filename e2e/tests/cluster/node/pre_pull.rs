//! Changes that cannot work, or that take long to pull, take nothing down.

use crate::support::*;
use tapp_e2e::{
    cluster::{PRIVATE_REGISTRY, SLOW_REGISTRY},
    images::push_app,
};

#[test]
fn slow_pull_happens_before_the_drain() {
    let test = Test::start();
    let since = test.create(2, |_| {});
    push_app("slow-ahead", "v2").unwrap();
    test.roll_under_load(|| test.set_image(&format!("{SLOW_REGISTRY}/slow-ahead:v2")));
    let sightings = test.observer.sightings();
    let helpers: Vec<_> = sightings.iter().filter(|seen| is_helper(&seen.pod)).collect();
    let pulled =
        helpers.iter().find(|seen| !text(&seen.pod["status"]["containerStatuses"][0]["imageID"]).is_empty()).unwrap();
    assert!(pulled.at < test.observer.readiness("web-0", since)[0].0);
    assert!(
        helpers.iter().all(|seen| seen.pod["metadata"]["uid"] == pulled.pod["metadata"]["uid"]),
        "one pull serves the node"
    );
    assert!(helpers.iter().all(|seen| seen.pod["status"]["containerStatuses"][0]["state"]["running"].is_null()));
    let (labels, spec) = (&pulled.pod["metadata"]["labels"], &pulled.pod["spec"]);
    assert!(labels["app"].is_null() && labels["tapp.tkestack.io/name"].is_null() && spec["volumes"].is_null());
    assert_eq!((test.served(), test.helpers().len()), (vec!["v2".into(); 2], 0));
}

#[test]
fn mistyped_tag_takes_nothing_down_and_heals_when_pushed() {
    let test = Test::start();
    let since = test.create(2, |_| {});
    let typo = format!("{REGISTRY}/pushed-late:v2");
    test.set_image(&typo);
    assert_has(&test.wait_says("ImageUnpullable", &typo), "not found");
    assert_eq!((test.fewest_serving(since), test.served()), (2, vec!["v1".into(); 2]));
    push_app("pushed-late", "v2").unwrap();
    test.wait_complete();
    assert_eq!(test.served(), ["v2", "v2"]);
}

#[test]
fn helpers_go_after_a_retarget_a_crash_and_a_deletion() {
    let mut test = Test::start();
    test.create(1, |_| {});
    let pulling = |test: &Test| {
        test.helpers().iter().map(|pod| text(&pod["spec"]["containers"][0]["image"]).to_owned()).collect::<Vec<_>>()
    };
    for tag in ["missing-1", "missing-2"] {
        test.set_image(&image(tag));
        until_equal([image(tag)], || pulling(&test));
    }
    test.controller = None;
    test.set_image(&image("v1"));
    test.start_controller(&[]);
    until_equal(0, || test.helpers().len());

    test.set_image(&image("missing-3"));
    until_equal(1, || test.helpers().len());
    test.controller = None;
    test.delete("tapps/web");
    until_equal(0, || test.helpers().len());
}

#[test]
fn registry_that_needs_a_pull_secret() {
    let test = Test::start();
    test.kubectl(&format!("create secret docker-registry login --docker-server={PRIVATE_REGISTRY} --docker-username=lab --docker-password=secret"));
    ["v2", "v3"].into_iter().for_each(|tag| _ = push_app("private", tag).unwrap());
    let since = test.create(1, |_| {});
    test.set_image(&format!("{PRIVATE_REGISTRY}/private:v2"));
    test.wait_says("ImageUnpullable", "private:v2");
    assert_eq!(test.fewest_serving(since), 1);

    test.edit(|spec| spec["template"]["spec"]["imagePullSecrets"] = json!([{ "name": "login" }]));
    test.wait_complete();
    let before = test.identities();
    test.set_image(&format!("{PRIVATE_REGISTRY}/private:v3"));
    test.wait_complete();
    assert_eq!((test.served(), test.identities(), &test.status()["notes"]), (vec!["v3".into()], before, &Value::Null));
}

#[test]
fn restricted_namespace_with_a_full_quota() {
    let test = Test::start();
    test.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", test.namespace));
    until_equal(true, || test.try_pod().is_err());
    test.create(3, |spec| {
        spec["updateStrategy"]["maxUnavailable"] = 3.into();
        spec["template"]["spec"]["securityContext"] =
            json!({ "runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": { "type": "RuntimeDefault" } });
        app(spec)["securityContext"] =
            json!({ "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } });
        app(spec)["env"] = json!([{ "name": "PORT", "value": "8080" }]);
        app(spec)["readinessProbe"]["httpGet"]["port"] = 8080.into();
    });
    let before = test.identities();
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_eq!(test.status()["notes"], Value::Null, "Pod Security accepts the helper");

    until_equal(0, || test.helpers().len());
    test.post("resourcequotas", json!({ "metadata": { "name": "full" }, "spec": { "hard": { "pods": "3" } } }));
    until_equal("3", || test.get("resourcequotas/full")["status"]["used"]["pods"].take());
    test.set_image(&image("missing"));
    test.wait_says("InstancesFailing", "cannot pull");
    assert_eq!(test.served_on(8080), ["-", "v2", "v2"], "one goes first, whatever the budget");
    test.set_image(&image("v3"));
    test.wait_complete();
    assert_has(text(&test.status()["notes"][0]), "exceeded quota");
    assert_eq!((test.served_on(8080), test.identities()), (vec!["v3".into(); 3], before));

    test.edit_app(|app| app["workingDir"] = "/www".into());
    test.wait_complete();
    assert_eq!(test.each("/spec/containers/0/workingDir"), ["/www"; 3]);
}

#[test]
fn policy_that_refuses_the_image_drains_nothing() {
    let mut test = Test::start();
    test.webhook(|request| match request["object"]["spec"].to_string().contains("app:v2") {
        true => Admission::Deny("v2 is not signed".into()),
        false => Admission::Allow(vec![]),
    });
    let since = test.create(2, |_| {});
    test.set_image(&image("v2"));
    test.wait_says("TemplateRefused", "v2 is not signed");
    assert_eq!((test.fewest_serving(since), test.served()), (2, vec!["v1".into(); 2]));
}

#[test]
fn stuck_injected_container_skips_pre_pull() {
    let mut test = Test::start();
    test.webhook(|request| {
        let stuck = json!({ "op": "add", "path": "/spec/initContainers", "value": [sidecar("missing")] });
        Admission::Allow(
            (request["operation"] == "CREATE" && is_helper(&request["object"])).then_some(stuck).into_iter().collect(),
        )
    });
    test.create(1, |_| {});
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_has(text(&test.status()["notes"][0]), "an injected container");
    assert_eq!(test.served(), ["v2"]);
}

#[test]
fn helper_labels_and_resources_can_meet_a_policy() {
    let mut test = Test::without_controller();
    test.start_controller(&["--pre-pull-labels=team=platform", "--pre-pull-resources=limits.memory=48Mi"]);
    test.create(1, |_| {});
    test.set_image(&image("missing"));
    let helper = until("helper", || test.helpers().pop().context("none"));
    assert_eq!(helper["metadata"]["labels"]["team"], "platform");
    assert_eq!(helper["spec"]["containers"][0]["resources"]["limits"], json!({ "memory": "48Mi" }));
}
