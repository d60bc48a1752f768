//! Reads pods and specs.

use crate::{
    kubelet::{compute_image_id, get_condition},
    server::MIRROR,
};
use serde_json::Value;
use std::{collections::BTreeSet, time::Duration};
use tapp_api::names::{GATE, annotation, label};
use tapp_state::model::{
    quantity::Quantity,
    template::{containers, items, text},
};

pub fn get_name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn get_ordinal(pod: &Value) -> Option<u64> {
    text(&pod["metadata"]["labels"][label::INSTANCE]).parse().ok()
}

pub fn get_member_index(pod: &Value) -> u64 {
    text(&pod["metadata"]["labels"][label::MEMBER_INDEX]).parse().unwrap_or(0)
}

/// The size of the group that the pod was created in.
pub fn get_pod_group_size(pod: &Value) -> u64 {
    text(&pod["metadata"]["labels"][label::GROUP_SIZE]).parse().unwrap_or(1)
}

pub fn is_ready(pod: &Value) -> bool {
    get_condition(pod, "Ready")["status"] == "True"
}

pub fn is_gate_closed(pod: &Value) -> bool {
    get_condition(pod, GATE)["status"] == "False"
}

/// Whether the pod's status is of an older generation than its spec.
pub fn is_spec_unobserved(pod: &Value) -> bool {
    let observed_generation = pod["status"]["observedGeneration"].as_u64();
    observed_generation.is_some_and(|observed| Some(observed) < pod["metadata"]["generation"].as_u64())
}

pub fn is_on_hold(pod: &Value) -> bool {
    pod["metadata"]["annotations"][annotation::HOLD].as_str().is_some_and(|value| value != "false")
}

pub fn is_resizing(pod: &Value) -> bool {
    pod["metadata"]["annotations"][annotation::RESIZE].is_string()
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn list_images(pod: &Value) -> Vec<&str> {
    containers(pod).map(|container| text(&container["image"]).trim_start_matches(MIRROR)).collect()
}

pub fn has_unknown_field(pod: &Value) -> bool {
    !pod["spec"]["containers"][0]["misspelt"].is_null()
}

pub fn get_cpu_request(pod: &Value) -> Option<Quantity> {
    Quantity::from_json(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"])
}

/// The fields of a pod or a template that the simulation edits.
#[derive(Debug, PartialEq)]
pub struct EditedFields<'a> {
    /// Digests, since a restart leaves the digest's spelling in the pod.
    image_ids: Vec<String>,
    cpu_request: Option<Quantity>,
    optional_fields: [&'a Value; 4],
}

impl<'a> EditedFields<'a> {
    pub fn read(pod: &'a Value) -> Self {
        let (container, metadata) = (&pod["spec"]["containers"][0], &pod["metadata"]);
        EditedFields {
            image_ids: list_images(pod).into_iter().map(compute_image_id).collect(),
            cpu_request: get_cpu_request(pod),
            optional_fields: [
                &container["workingDir"],
                &container["misspelt"],
                &metadata["labels"]["tier"],
                &metadata["annotations"][annotation::RESTARTED_AT],
            ],
        }
    }

    /// Whether it equals `template`, apart from optional fields that `template` does not set.
    pub fn contains(&self, template: &EditedFields) -> bool {
        let mut pairs = self.optional_fields.iter().zip(template.optional_fields);
        (&self.image_ids, self.cpu_request) == (&template.image_ids, template.cpu_request)
            && pairs.all(|(actual, expected)| expected.is_null() || *actual == expected)
    }
}

pub fn get_group_size(spec: &Value) -> u64 {
    spec["group"]["size"].as_u64().unwrap_or(1)
}

pub fn is_desired(spec: &Value, ordinal: u64) -> bool {
    Some(ordinal) < spec["replicas"].as_u64() && spec["statuses"][ordinal.to_string()] != "Killed"
}

pub fn list_desired_ordinals(spec: &Value) -> impl Iterator<Item = u64> {
    (0..spec["replicas"].as_u64().unwrap_or(0)).filter(|ordinal| is_desired(spec, *ordinal))
}

pub fn is_pinned(spec: &Value, ordinal: u64) -> bool {
    spec["templates"][ordinal.to_string()].is_string()
}

pub fn is_paused_or_partitioned(spec: &Value, ordinal: u64) -> bool {
    spec["updateStrategy"]["paused"] == true
        || (Some(ordinal) < spec["updateStrategy"]["partition"].as_u64() && !is_pinned(spec, ordinal))
}

pub fn get_drain_duration(spec: &Value) -> Duration {
    Duration::from_secs(spec["updateStrategy"]["drainSeconds"].as_u64().unwrap_or(2))
}

pub fn get_min_ready(spec: &Value) -> Duration {
    Duration::from_secs(spec["minReadySeconds"].as_u64().unwrap_or(0))
}

pub fn is_in_crash_loop(pod: &Value) -> bool {
    items(&pod["status"]["containerStatuses"])
        .iter()
        .any(|status| status["state"]["waiting"]["reason"] == "CrashLoopBackOff")
}

pub fn get_template(spec: &Value, ordinal: u64, member_index: u64) -> &Value {
    let pinned = spec["templates"][ordinal.to_string()].as_str();
    let leader = pinned.or(spec["defaultTemplateName"].as_str()).unwrap_or("default");
    let name = match spec["group"]["workerTemplates"][leader].as_str() {
        Some(worker) if member_index > 0 => worker,
        _ => leader,
    };
    if name == "default" { &spec["template"] } else { &spec["templatePool"][name] }
}

/// The `maxUnavailable` that applies to the instance, as a number.
pub fn get_max_unavailable(spec: &Value, ordinal: u64) -> usize {
    let strategy = &spec["updateStrategy"];
    let rolling = strategy["template"].as_str().or(spec["defaultTemplateName"].as_str()).unwrap_or("default");
    let is_forced = spec["templates"][ordinal.to_string()].as_str().is_some_and(|pinned| pinned != rolling);
    let forced = &strategy["forceUpdate"]["maxUnavailable"];
    match if is_forced && !forced.is_null() { forced } else { &strategy["maxUnavailable"] } {
        Value::String(percent) => {
            let percent: usize = percent.trim_end_matches('%').parse().unwrap_or(0);
            (percent * list_desired_ordinals(spec).count()).div_ceil(100)
        }
        number => number.as_u64().unwrap_or(1) as usize,
    }
}

pub fn list_claim_templates(spec: &Value) -> BTreeSet<&str> {
    items(&spec["volumeClaimTemplates"]).iter().map(get_name).collect()
}

/// The names of the volumes that mount a claim.
pub fn list_claim_volumes(pod: &Value) -> BTreeSet<&str> {
    let volumes = items(&pod["spec"]["volumes"]).iter().filter(|volume| volume["persistentVolumeClaim"].is_object());
    volumes.map(|volume| text(&volume["name"])).collect()
}

/// The volumes of a pod or a template that no claim template of `spec` replaces.
pub fn list_other_volumes<'a>(pod: &'a Value, spec: &Value) -> Vec<&'a Value> {
    let replaced = list_claim_templates(spec);
    items(&pod["spec"]["volumes"]).iter().filter(|volume| !replaced.contains(text(&volume["name"]))).collect()
}
