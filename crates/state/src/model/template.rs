//! Pod templates: canonical JSON, known by its hash.

use super::meta::Labels;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use sha2::{Digest, Sha256};
use std::fmt;
use tapp_api::names::{annotation, label};

/// The first 64 bits of a SHA-256.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash(u64);

impl Hash {
    /// The hash of `text`.
    pub fn of(text: &str) -> Hash {
        Hash(Sha256::digest(text).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte)))
    }

    /// Reads 16 hexadecimal digits.
    pub fn parse(text: &str) -> Option<Hash> {
        u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16).map(Hash)
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Kept as text, which takes a tenth of the memory of a parsed tree.
#[derive(Debug)]
pub struct Template {
    /// Of its canonical text. It is the value of the pod's label.
    pub hash: Hash,
    /// `spec.restartPolicy`.
    pub restart_policy: RestartPolicy,
    /// Of init containers and containers.
    pub images: Vec<String>,
    mounted_volumes: Vec<String>,
    text: Box<RawValue>,
}

/// A pod's `restartPolicy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RestartPolicy {
    /// Containers restart whatever their exit code.
    #[default]
    Always,
    /// Containers restart after an error.
    OnFailure,
    /// No container restarts.
    Never,
}

/// The lists of a pod's spec that hold containers.
pub const CONTAINER_LISTS: [&str; 2] = ["initContainers", "containers"];

/// Keys that describe one pod, and that a template copied from a pod may have picked up.
const PER_POD_LABELS: [&str; 3] = [label::GO_HASHES[0], label::GO_HASHES[1], label::TEMPLATE_HASH];
const PER_POD_ANNOTATIONS: [&str; 9] = [
    annotation::CLAIM_TEMPLATES,
    annotation::DEFERRED_CLAIM_TEMPLATES,
    annotation::SEQUENCE,
    annotation::BASELINE,
    annotation::RESIZE,
    annotation::PLANNED_RESTARTS,
    annotation::SETTLING_SINCE,
    annotation::HOLD,
    annotation::RESTART,
];

impl Template {
    /// Drops nulls and the keys that describe one pod, and sorts the rest.
    pub fn new(mut json: Value) -> Template {
        drop_nulls(&mut json);
        if let Some(metadata) = json.get_mut("metadata") {
            for (map, keys) in [("labels", &PER_POD_LABELS[..]), ("annotations", &PER_POD_ANNOTATIONS[..])] {
                if let Some(Value::Object(entries)) = metadata.get_mut(map) {
                    entries.retain(|key, _| !keys.contains(&key.as_str()));
                }
                drop_if_empty(metadata, map);
            }
        }
        drop_if_empty(&mut json, "metadata");
        json.sort_all_objects();
        let text = to_raw_value(&json).unwrap_or_default();
        let restart_policy = match json["spec"]["restartPolicy"].as_str() {
            Some("Never") => RestartPolicy::Never,
            Some("OnFailure") => RestartPolicy::OnFailure,
            _ => RestartPolicy::Always,
        };
        let images = containers(&json).filter_map(|container| container["image"].as_str()).map(String::from).collect();
        let mounted_volumes = containers(&json)
            .flat_map(|container| items(&container["volumeMounts"]).iter().chain(items(&container["volumeDevices"])))
            .filter_map(|mount| mount["name"].as_str().map(String::from))
            .collect();
        Template { hash: Hash::of(text.get()), restart_policy, images, mounted_volumes, text }
    }

    /// Its canonical text.
    pub fn raw(&self) -> &RawValue {
        &self.text
    }

    /// Parses its text.
    pub fn json(&self) -> Value {
        serde_json::from_str(self.text.get()).unwrap_or_default()
    }

    /// Whether one of the template's own volumes mounts the claim.
    pub fn mounts_claim(&self, claim: &str) -> bool {
        // The search of the text spares nearly every call a parse.
        self.text.get().contains(claim)
            && items(&self.json()["spec"]["volumes"])
                .iter()
                .any(|volume| volume["persistentVolumeClaim"]["claimName"] == claim)
    }

    /// Whether a container mounts the volume of this name.
    pub fn mounts_volume(&self, name: &str) -> bool {
        self.mounted_volumes.iter().any(|mounted| mounted == name)
    }

    /// The volumes that a container mounts, and that the template leaves to a claim template or to admission.
    pub fn list_undefined_volumes(&self) -> Vec<&str> {
        let json = self.json();
        let is_defined = |name: &str| items(&json["spec"]["volumes"]).iter().any(|volume| volume["name"] == name);
        self.mounted_volumes.iter().map(String::as_str).filter(|name| !is_defined(name)).collect()
    }

    /// `metadata.labels`.
    pub fn labels(&self) -> Labels {
        string_map(&self.json()["metadata"]["labels"])
    }
}

/// The init containers and containers of a template or pod.
pub fn containers(template: &Value) -> impl Iterator<Item = &Value> {
    CONTAINER_LISTS.into_iter().flat_map(|list| items(&template["spec"][list]))
}

/// Like `containers`, for editing them.
pub fn containers_mut(template: &mut Value) -> impl Iterator<Item = &mut Value> {
    let lists = template.get_mut("spec").and_then(Value::as_object_mut).into_iter().flatten();
    lists
        .filter(|(key, _)| CONTAINER_LISTS.contains(&key.as_str()))
        .filter_map(|(_, list)| list.as_array_mut())
        .flatten()
}

/// The container or init container of that name, or null.
pub fn container<'a>(template: &'a Value, name: &str) -> &'a Value {
    containers(template).find(|container| container["name"] == name).unwrap_or(&Value::Null)
}

/// The items of `list`. Empty if it is no list.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The text of `value`. Empty if it is no string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The entries of `map` that are strings.
pub fn string_map(map: &Value) -> Labels {
    let entries = map.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned()))).collect()
}

/// The value at `path`, made on the way. Unlike indexing, it cannot panic on a user's JSON.
pub fn entry<'a>(root: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(root, |node, key| {
        if !node.is_object() {
            *node = Value::Null;
        }
        &mut node[*key]
    })
}

/// Removes `key`, if `node` is a map that has it.
pub fn remove(node: &mut Value, key: &str) -> Option<Value> {
    node.as_object_mut()?.remove(key)
}

/// Removes every key whose value is null, at any depth.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, child| !child.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(list) => list.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Removes `key` if its value is an empty map.
pub fn drop_if_empty(parent: &mut Value, key: &str) {
    if parent[key].as_object().is_some_and(|map| map.is_empty()) {
        remove(parent, key);
    }
}
