//! Which kind of change each edit is, for a pod that is running.

use serde_json::{Value, json};
use std::sync::Arc;
use tapp_api::PodUpdatePolicy;
use tapp_state::{
    diff::{Capabilities, PodUpdate, compute_pod_update, diff_templates, inferred_template::infer_template},
    model::template::{Template, containers, entry},
};

const DIGEST: &str = "sha256:abc";

fn base() -> Value {
    json!({
        "metadata": { "labels": { "app": "web" }, "annotations": { "note": "a" } },
        "spec": {
            "initContainers": [{ "name": "init", "image": "init:1" }, { "name": "side", "image": "side:1", "restartPolicy": "Always" }],
            "containers": [{ "name": "app", "image": "app:1", "resources": { "requests": { "cpu": "500m" }, "limits": { "memory": "1Gi" } } }],
        },
    })
}

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    *entry(object.pointer_mut(parent).unwrap(), &[&key.replace("~1", "/")]) = value;
    object
}

fn running(template: &Value) -> Value {
    let status = |container: &Value| {
        let repository = container["image"].as_str().unwrap().split([':', '@']).next().unwrap();
        json!({ "name": container["name"], "containerID": "c://1", "imageID": format!("{repository}@{DIGEST}"), "started": true, "resources": {}, "state": { "running": {} } })
    };
    let mut pod = template.clone();
    pod["spec"]["readinessGates"] = json!([{ "conditionType": "tkestack.io/InPlaceUpdate" }]);
    pod["status"]["containerStatuses"] = containers(template).map(status).collect();
    pod
}

fn work(from: &Value, to: &Value, pod: Value, policy: PodUpdatePolicy) -> PodUpdate {
    let to = Arc::new(Template::new(to.clone()));
    let change = Arc::new(diff_templates(&Template::new(from.clone()), &to, None, &[]));
    let abilities = Capabilities { policy, resizes: true, resize_refusal: None, restarts_sidecars: true };
    compute_pod_update(&serde_json::from_value(pod).unwrap(), to, change, &abilities)
}

#[test]
fn each_edit_has_its_kind() {
    let app = "/spec/containers/0";
    let cases = [
        (format!("{app}/image"), json!("app:2"), "app: image app:2"),
        (format!("{app}/image"), json!("docker.io/library/app:1"), "it already matches the template"),
        (
            format!("{app}/image"),
            json!("app"),
            "spec.containers[app].image changes the implied imagePullPolicy to Always",
        ),
        ("/spec/initContainers/1/image".into(), json!("side:2"), "side: image side:2"),
        (
            "/spec/initContainers/0/image".into(),
            json!("init:2"),
            "spec.initContainers[init].image changed, and an init container runs only once",
        ),
        (format!("{app}/resources/requests/cpu"), json!(0.5), "it already matches the template"),
        (format!("{app}/resources/requests/memory"), json!("1024Mi"), "it already matches the template"),
        (format!("{app}/resources/requests/cpu"), json!("1"), "app: requests.cpu 1"),
        (
            format!("{app}/resources/limits/memory"),
            json!("1.5Gi"),
            "app: requests.memory 1536Mi, app: limits.memory 1536Mi",
        ),
        (
            format!("{app}/resources/requests"),
            Value::Null,
            "spec.containers[app].resources.requests.cpu is removed, which a resize cannot do",
        ),
        (
            format!("{app}/resources/limits/nvidia.com~1gpu"),
            json!(1),
            "spec.containers[app].resources.limits.nvidia.com/gpu changed",
        ),
        (format!("{app}/env"), json!([{ "name": "A", "value": "b" }]), "spec.containers[app].env changed"),
        ("/spec/newerThanUs".into(), json!(true), "spec.newerThanUs changed"),
        ("/metadata/finalizers".into(), json!(["a/b"]), "metadata.finalizers changed"),
        ("/metadata/labels/tier".into(), json!("a"), "label tier"),
        ("/metadata/annotations/note".into(), Value::Null, "annotation note"),
        ("/metadata/labels/tapp_template_hash_key".into(), json!("1"), "it already matches the template"),
        (
            "/metadata/annotations/checksum~1config".into(),
            json!("1"),
            "metadata.annotations[checksum/config] is read only when a pod starts",
        ),
        (
            "/metadata/annotations/kubectl.kubernetes.io~1restartedAt".into(),
            json!("now"),
            "app: restart, side: restart",
        ),
    ];
    for (pointer, value, expected) in cases {
        let to = with(base(), &pointer, value);
        assert_eq!(
            work(&base(), &to, running(&base()), PodUpdatePolicy::default()).format_description(),
            expected,
            "{pointer}"
        );
    }
}

#[test]
fn a_change_of_qos_class_recreates() {
    let plain = json!({ "spec": { "containers": [{ "name": "app", "image": "app:1" }] } });
    let sized = with(plain.clone(), "/spec/containers/0/resources", json!({ "requests": { "cpu": 1 } }));
    assert!(
        work(&plain, &sized, running(&plain), PodUpdatePolicy::default()).format_description().contains("QoS class")
    );
}

#[test]
fn the_pod_can_rule_out_an_update_in_place() {
    let to = with(base(), "/spec/containers/0/image", json!("app:2"));
    let aws = json!([{ "conditionType": "tkestack.io/InPlaceUpdate" }, { "conditionType": "target-health.elbv2.k8s.aws/web" }]);
    let cause = |pointer, value, policy| {
        work(&base(), &to, with(running(&base()), pointer, value), policy)
            .recreate
            .map(|cause| cause.get_metric_label())
    };
    assert_eq!(cause("/spec/readinessGates", json!([]), PodUpdatePolicy::InPlaceIfPossible), Some("undrainable"));
    assert_eq!(cause("/spec/readinessGates", aws.clone(), PodUpdatePolicy::InPlaceIfPossible), Some("undrainable"));
    assert_eq!(cause("/spec/readinessGates", aws, PodUpdatePolicy::InPlaceOnly), None);
    assert_eq!(
        cause("/status/containerStatuses", json!([]), PodUpdatePolicy::InPlaceIfPossible),
        Some("never_started")
    );
}

#[test]
fn a_restart_alternates_spellings_of_the_running_digest() {
    let to = with(base(), "/metadata/annotations/kubectl.kubernetes.io~1restartedAt", json!("now"));
    let restart = |pointer, value| {
        let work = work(&base(), &to, with(running(&base()), pointer, json!(value)), PodUpdatePolicy::default());
        work.recreate.map_or_else(|| work.images["app"].clone(), |cause| cause.get_metric_label().into())
    };
    assert_eq!(restart("/spec/containers/0/image", "app:1"), "app:1@sha256:abc");
    assert_eq!(restart("/spec/containers/0/image", "app:1@sha256:abc"), "app@sha256:abc");
    assert_eq!(restart("/spec/containers/0/image", "app@sha256:abc"), "app:1@sha256:abc");
    assert_eq!(restart("/spec/containers/0/imagePullPolicy", "Always"), "unrestartable");
    assert_eq!(restart("/status/containerStatuses/2/imageID", "elsewhere/app@sha256:abc"), "unrestartable");
    assert_eq!(restart("/status/containerStatuses/2/imageID", "sha256:abc"), "unrestartable");
}

#[test]
fn a_pod_taken_over_differs_only_where_admission_does_not_explain_it() {
    let template = with(base(), "/spec/tolerations", json!([{ "key": "gpu", "operator": "Exists" }]));
    let target = Template::new(template.clone());
    let admit = |template: &Value| {
        let mut pod = with(
            template.clone(),
            "/spec/containers/0/image",
            json!(format!("mirror/{}", template["spec"]["containers"][0]["image"].as_str().unwrap())),
        );
        pod["spec"]["containers"].as_array_mut().unwrap().insert(0, json!({ "name": "injected", "image": "proxy:1" }));
        pod["spec"]["tolerations"].as_array_mut().unwrap().insert(0, json!({ "key": "not-ready" }));
        with(pod, "/spec/dnsPolicy", json!("ClusterFirst"))
    };
    let compare = |pointer, value| {
        let follows = infer_template(&target, &admit(&template), &admit(&with(template.clone(), pointer, value)));
        work(&follows.json(), &template, running(&template), PodUpdatePolicy::default()).format_description()
    };
    assert_eq!(compare("/spec/nodeName", json!("node")), "it already matches the template");
    assert_eq!(
        compare("/spec/containers/0/resources/limits/memory", json!("1073741824")),
        "it already matches the template"
    );
    assert_eq!(compare("/spec/containers/0/image", json!("app:0")), "app: image app:1");
    assert_eq!(compare("/spec/containers/0/resources/requests/cpu", json!("1")), "app: requests.cpu 500m");
    assert_eq!(compare("/spec/tolerations/0/key", json!("other")), "spec.tolerations changed");
    assert_eq!(compare("/metadata/annotations", Value::Null), "annotation note");
}
