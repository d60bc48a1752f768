//! PersistentVolumeClaims and their templates.

use super::revision::InstanceRevision;
use serde::Deserialize;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};
use tapp_api::names::{annotation, label};
use tapp_state::model::{
    claim_names::format_claim_name,
    meta::{Identity, Metadata, Owner},
    pod_index::PodIndex,
    quantity::Quantity,
    template::{drop_nulls, items},
};

/// The pod that a claim template gives the claim to, if any.
pub fn parse_claim_index(claim_template: &str, tapp: &str, claim: &str) -> Option<PodIndex> {
    PodIndex::from_pod_name(tapp, claim.strip_prefix(claim_template)?.strip_prefix('-')?)
}

/// Kept as canonical JSON text, like a pod template.
#[derive(Debug)]
pub struct ClaimTemplate {
    /// The name of the volume, and the prefix of each claim's.
    pub name: String,
    /// The storage that it requests.
    pub size: Option<Quantity>,
    /// Its canonical JSON.
    pub text: Box<RawValue>,
}

impl PartialEq for ClaimTemplate {
    fn eq(&self, other: &Self) -> bool {
        self.text.get() == other.text.get()
    }
}

impl ClaimTemplate {
    /// None if `metadata.name` is not a volume name.
    pub fn new(mut json: Value) -> Option<ClaimTemplate> {
        drop_nulls(&mut json);
        json.sort_all_objects();
        Some(ClaimTemplate {
            name: json["metadata"]["name"].as_str().filter(|name| is_dns_label(name))?.to_owned(),
            size: Quantity::from_json(&json["spec"]["resources"]["requests"]["storage"]),
            text: to_raw_value(&json).ok()?,
        })
    }

    /// It can mount existing claims, and create none.
    pub fn from_name(name: &str) -> Option<ClaimTemplate> {
        ClaimTemplate::new(json!({ "metadata": { "name": name } }))
    }

    /// Whether it was made by `from_name`.
    pub fn is_name_only(&self) -> bool {
        ClaimTemplate::from_name(&self.name).as_ref() == Some(self)
    }

    /// Parses its text.
    pub fn to_json(&self) -> Value {
        serde_json::from_str(self.text.get()).unwrap_or_default()
    }

    /// The name of the claim that it gives the pod at `index`.
    pub fn format_claim_name(&self, tapp: &str, index: PodIndex) -> String {
        format_claim_name(&self.name, &index.format_pod_name(tapp))
    }

    /// The pod that it gives `claim` to, if any.
    pub fn parse_pod_index(&self, tapp: &str, claim: &str) -> Option<PodIndex> {
        parse_claim_index(&self.name, tapp, claim)
    }
}

/// The name becomes a volume's name, and part of a URL.
fn is_dns_label(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    (1..=63).contains(&name.len()) && name.bytes().all(allowed) && name.trim_matches('-') == name
}

/// What a pod does with the claim that has its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub enum ClaimUse {
    /// A container mounts it.
    Mounted,
    /// It is a volume of the pod, and no container mounts it.
    Unmounted,
    /// It is no volume of the pod.
    Detached,
}

/// What we record on a claim about the last pod of its name. It tells where an instance's data is once that is gone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimRecord {
    /// None if that pod went under an earlier controller.
    pub last_use: Option<ClaimUse>,
    /// What its instance last served on, in the annotation `last-template`. Set only while `last_use` differs from the current revision's.
    pub served_revision: Option<InstanceRevision>,
    /// The claim template that gave the claim, if an earlier controller left the pod on it and the spec lacks it.
    pub former_claim_template: Option<String>,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct Claim {
    /// Its name, UID and version.
    pub identity: Identity,
    /// The TApp that our label names.
    pub tapp: Option<String>,
    /// The UID of the last TApp whose pod had it.
    pub used_by: Option<String>,
    /// From its annotations.
    pub record: ClaimRecord,
    /// Its owner references.
    pub owners: Vec<Owner>,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// Whether its phase is Bound.
    pub bound: bool,
    /// The storage that its spec requests.
    pub requested: Option<Quantity>,
    /// The storage that its status reports.
    pub capacity: Option<Quantity>,
    /// What the storage system says about growing it.
    pub resize_error: Option<String>,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

impl From<Wire> for Claim {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let failed = |condition: &&Value| condition["type"].as_str().is_some_and(|kind| kind.ends_with("ResizeError"));
        let resize_error = items(&status["conditions"]).iter().find(failed);
        Claim {
            identity: metadata.identity(),
            tapp: metadata.label(label::NAME).map(String::from),
            used_by: metadata.annotation(annotation::USED_BY).map(String::from),
            record: ClaimRecord {
                last_use: metadata.annotation(annotation::LAST_USE).and_then(|text| text.parse().ok()),
                served_revision: metadata.annotation(annotation::LAST_TEMPLATE).and_then(InstanceRevision::parse),
                former_claim_template: metadata.annotation(annotation::FORMER_CLAIM_TEMPLATE).map(String::from),
            },
            terminating: metadata.deletion_timestamp.is_some(),
            owners: metadata.owner_references,
            bound: status["phase"] == "Bound",
            requested: Quantity::from_json(&spec["resources"]["requests"]["storage"]),
            capacity: Quantity::from_json(&status["capacity"]["storage"]),
            resize_error: resize_error.and_then(|condition| condition["message"].as_str()).map(String::from),
        }
    }
}
