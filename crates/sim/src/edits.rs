//! Random specs, and random edits of every field.

use crate::world::template;
use fastrand::Rng;
use serde_json::{Value, json};
use tapp_api::names::annotation;
use tapp_state::model::template::{containers_mut, entry, remove};

/// The longest `progressDeadlineSeconds`.
pub const DEADLINE: u64 = 60;

fn build_sized_template(tags: &[&str]) -> Value {
    let mut template = template(tags);
    template["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "1".into();
    template
}

pub fn generate_spec(rng: &mut Rng) -> Value {
    let tags = &["v1", "v1"][..rng.usize(1..=2)];
    let mut spec = json!({
        "replicas": rng.u8(1..=4),
        "progressDeadlineSeconds": DEADLINE,
        "template": build_sized_template(tags),
        "templatePool": { "other": build_sized_template(tags) },
        "updateStrategy": { "drainSeconds": rng.u8(0..=2), "prePull": rng.u8(..3) > 0 },
    });
    if rng.u8(..4) == 0 {
        spec["replicas"] = 2.into();
        spec["group"] = json!({ "size": 2, "restartPolicy": if rng.bool() { "None" } else { "RecreateGroup" } });
    }
    if rng.u8(..40) == 0 {
        spec["replicas"] = rng.u8(6..=if spec["group"].is_object() { 12 } else { 30 }).into();
    }
    if rng.u8(..6) == 0 {
        spec["volumeClaimTemplates"] = build_claim_templates(&["data"], "1Gi");
        set_in_both_templates(&mut spec, |pod| {
            pod["containers"][0]["volumeMounts"] = json!([{ "name": "data", "mountPath": "/data" }])
        });
    }
    if rng.u8(..6) == 0 {
        let sidecar = json!({ "name": "proxy", "image": "app:v1", "restartPolicy": "Always" });
        set_in_both_templates(&mut spec, |pod| {
            pod["initContainers"] = json!([{ "name": "init", "image": "app:v1" }, sidecar])
        });
    }
    spec
}

fn set_in_both_templates(spec: &mut Value, change_pod_spec: impl Fn(&mut Value)) {
    change_pod_spec(&mut spec["template"]["spec"]);
    change_pod_spec(&mut spec["templatePool"]["other"]["spec"]);
}

fn build_claim_templates(names: &[&str], size: &str) -> Value {
    let claim =
        |name| json!({ "metadata": { "name": name }, "spec": { "resources": { "requests": { "storage": size } } } });
    names.iter().map(claim).collect()
}

/// Makes the pods ones that can run to their end.
pub fn make_batch(rng: &mut Rng, spec: &mut Value) {
    let policy = ["Never", "OnFailure"][rng.usize(..2)];
    for path in [&["template", "spec", "restartPolicy"][..], &["templatePool", "other", "spec", "restartPolicy"]] {
        *entry(spec, path) = policy.into();
    }
}

/// Gives some seeds' first container a startup probe, a resize that restarts it, or its own `restartPolicy`.
pub fn add_container_settings(rng: &mut Rng, spec: &mut Value, minor: u32) {
    let (field, value) = match rng.u8(..10) {
        0 => ("startupProbe", json!({ "periodSeconds": 10 })),
        1 => ("resizePolicy", json!([{ "resourceName": "cpu", "restartPolicy": "RestartContainer" }])),
        2 if minor >= 35 => ("restartPolicy", "Never".into()),
        _ => return,
    };
    set_in_both_templates(spec, |pod| pod["containers"][0][field] = value.clone());
}

/// Puts back the pool entry that `autoDeleteUnusedTemplate` removed, as applying a manifest would.
pub fn refill_pool(spec: &mut Value) {
    if spec["templatePool"]["other"].is_null() {
        spec["templatePool"]["other"] = spec["template"].clone();
    }
}

/// A change to a template. With `may_be_bad`, it may be one that cannot work. `number` makes it unlike any before.
pub fn edit_template(rng: &mut Rng, spec: &mut Value, number: usize, may_be_bad: bool) -> String {
    let (which, template) = if rng.u8(..4) > 0 {
        ("default", &mut spec["template"])
    } else {
        ("other", &mut spec["templatePool"]["other"])
    };
    let index = rng.usize(..template["spec"]["containers"].as_array().map_or(1, Vec::len));
    let image = format!("/spec/containers/{index}/image");
    let init_image = ["/spec/initContainers/0/image", "/spec/initContainers/1/image"][rng.usize(..2)];
    let (field_path, value): (&str, Value) = match rng.u8(..if may_be_bad { 13 } else { 9 }) {
        2 if template["spec"]["initContainers"].is_array() => (init_image, format!("app:v{number}").into()),
        0..=2 => (&image, format!("app:v{number}").into()),
        3 => (&image, ["app:v1", "app:v1-alias"][rng.usize(..2)].into()),
        4 => ("/spec/containers/0/workingDir", format!("/{number}").into()),
        5 => ("/metadata/labels/tier", rng.bool().then(|| format!("t{number}")).into()),
        6 | 7 => ("/spec/containers/0/resources/requests/cpu", ["1", "2", "3000m"][rng.usize(..3)].into()),
        8 => ("restart", number.to_string().into()),
        9 | 10 => (&image, format!("app:{}-{number}", ["crash", "unready", "missing", "late"][rng.usize(..4)]).into()),
        11 => ("/spec/containers/0/resources/requests/cpu", "1000".into()),
        _ => ("/spec/containers/0/misspelt", rng.bool().then_some(true).into()),
    };
    let field = match field_path {
        "restart" => &mut template["metadata"]["annotations"][annotation::RESTARTED_AT],
        _ => field_path.split('/').skip(1).fold(template, |node, key| {
            if let Ok(index) = key.parse::<usize>() { &mut node[index] } else { &mut node[key] }
        }),
    };
    *field = value;
    format!("{which} {field_path} = {field}")
}

/// A change to anything but a template.
pub fn edit_setting(rng: &mut Rng, spec: &mut Value) -> String {
    let (id, grouped) = (rng.u8(..4).to_string(), spec["group"].is_object());
    let budget: Value = [json!(1), json!(2), json!("50%"), json!("100%")][rng.usize(..4)].clone();
    let (path, value): (Vec<&str>, Value) = match rng.u8(..24) {
        0 | 1 => (vec!["replicas"], rng.u8(0..=if grouped { 3 } else { 5 }).into()),
        2 | 3 => (vec!["templates"], json!({ id: "other" })),
        4 => (vec!["statuses"], if rng.bool() { json!({ id: "Killed" }) } else { json!({}) }),
        5 => (vec!["updateStrategy", "maxUnavailable"], budget),
        6 => (vec!["updateStrategy", "forceUpdate", "maxUnavailable"], budget),
        7 => (vec!["updateStrategy", "paused"], rng.bool().into()),
        8 => (vec!["updateStrategy", "partition"], rng.u8(..3).into()),
        9 => (
            vec!["updateStrategy", "podUpdatePolicy"],
            ["InPlaceIfPossible", "InPlaceOnly", "Recreate"][rng.usize(..3)].into(),
        ),
        10 => (vec!["defaultTemplateName"], ["default", "other"][rng.usize(..2)].into()),
        11 => (vec!["podManagementPolicy"], ["Parallel", "OrderedReady"][rng.usize(..2)].into()),
        12 if grouped => (vec!["group", "size"], rng.u8(1..=3).into()),
        13 if grouped => (vec!["group", "workerTemplates", "default"], "other".into()),
        12 => (vec!["revisionHistoryLimit"], 0.into()),
        13 | 14 => (vec!["minReadySeconds"], rng.u8(..3).into()),
        _ => pick_rare_setting(rng, grouped),
    };
    *entry(spec, &path) = value.clone();
    format!("{} = {value}", path.join("."))
}

fn pick_rare_setting(rng: &mut Rng, grouped: bool) -> (Vec<&'static str>, Value) {
    const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";
    let (flag, retention) = (rng.u8(..3) > 0, ["Retain", "Delete"][rng.usize(..2)]);
    // The second selector matches no template, which makes the spec invalid.
    let app = if flag { "web" } else { "misspelt" };
    match rng.u8(..19) {
        0 => (vec!["updateStrategy", "drainSeconds"], rng.u8(..3).into()),
        1 => (vec!["updateStrategy", "prePull"], flag.into()),
        2 => (vec!["updateStrategy", "recreateOn"], if flag { json!(["tier"]) } else { json!([]) }),
        3 => (vec!["updateStrategy", "template"], if flag { "other" } else { "default" }.into()),
        4 => (vec![RETENTION, "whenScaled"], retention.into()),
        5 => (vec![RETENTION, "whenDeleted"], retention.into()),
        15 => (vec!["updateStrategy", "detachClaims"], json!(["data", "logs"][..rng.usize(..=2)])),
        6 | 16 => (
            vec!["volumeClaimTemplates"],
            build_claim_templates(&["data", "logs"][..rng.usize(..=2)], if flag { "2Gi" } else { "1Gi" }),
        ),
        17 => (vec!["updateStrategy", "failureThreshold"], rng.u8(1..=4).into()),
        18 => (vec!["updateStrategy", "bakeSeconds"], (if flag { DEADLINE } else { 0 }).into()),
        7 => (vec!["forceDeletePod"], flag.into()),
        8 => (vec!["neverMigrate"], flag.into()),
        9 => (vec!["autoDeleteUnusedTemplate"], flag.into()),
        10 => (vec!["serviceName"], if flag { "web" } else { "" }.into()),
        11 => (vec!["selector", "matchLabels"], json!({ "app": app })),
        12 => (vec!["selector", "matchExpressions"], json!([{ "key": "app", "operator": "In", "values": [app] }])),
        13 if grouped => (vec!["group", "restartPolicy"], if flag { "None" } else { "RecreateGroup" }.into()),
        _ => (vec!["progressDeadlineSeconds"], (if flag { DEADLINE } else { DEADLINE / 2 }).into()),
    }
}

/// Undoes whatever keeps the spec from being rolled out.
pub fn correct_spec(spec: &mut Value) {
    remove(spec, "selector");
    let strategy = &mut spec["updateStrategy"];
    (strategy["paused"], strategy["partition"], strategy["podUpdatePolicy"]) =
        (false.into(), 0.into(), "InPlaceIfPossible".into());
    strategy["detachClaims"] = json!(["data", "logs"]);
    for pointer in ["/template", "/templatePool/other"] {
        for container in spec.pointer_mut(pointer).into_iter().flat_map(containers_mut) {
            remove(container, "misspelt");
            if !container["image"].as_str().is_some_and(|image| image.starts_with("app:v")) {
                container["image"] = "app:v1".into();
            }
            if container["resources"]["requests"]["cpu"] == "1000" {
                container["resources"]["requests"]["cpu"] = "1".into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    /// The schema's fields, down to but not into templates.
    fn collect_fields(schema: &Value, path: String, found: &mut BTreeSet<String>) {
        match schema["properties"].as_object().filter(|_| path != "/template") {
            Some(children) => {
                children.iter().for_each(|(name, child)| collect_fields(child, format!("{path}/{name}"), found))
            }
            None => _ = found.insert(path),
        }
    }

    #[test]
    fn every_field_of_the_spec_is_edited() {
        let (crd, mut unedited) = (tapp_api::crd(), BTreeSet::new());
        collect_fields(
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"],
            String::new(),
            &mut unedited,
        );
        assert!(unedited.contains("/updateStrategy/forceUpdate/maxUnavailable"));
        let mut rng = Rng::with_seed(0);
        for number in 0..5000 {
            let before = generate_spec(&mut rng);
            let mut after = before.clone();
            edit_template(&mut rng, &mut after, number, true);
            edit_setting(&mut rng, &mut after);
            unedited.retain(|field| before.pointer(field) == after.pointer(field));
        }
        assert_eq!(unedited, BTreeSet::new());
    }
}
