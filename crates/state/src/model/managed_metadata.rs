//! What we record on a pod, in labels and annotations. Users can edit these, so reading never fails.

use super::{claim_names::ClaimNames, meta::Metadata, resources::ResourceUpdates, template::Hash, time::Time};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use tapp_api::names::{annotation, label};

/// Our labels and annotations on one pod.
#[derive(Clone, Debug, Default)]
pub struct ManagedMetadata {
    /// The template that the pod follows.
    pub template: Option<Hash>,
    /// The claim templates that it was created with. None if 0.1.1 or another controller created it.
    pub claim_templates: Option<ClaimNames>,
    /// Claim templates that it counts as following, though only its next pod gets them.
    pub deferred_claim_templates: Option<ClaimNames>,
    /// Whether the labels by which we and the scale selector find the pod are there.
    pub labelled: bool,
    /// As written, since a patch must test it to the letter.
    pub sequence: Option<String>,
    /// Set from the first image patch of an update until the gate reopens.
    pub baseline: Option<Box<Baseline>>,
    /// Values that we set, or are about to set, apart from the template that the pod follows.
    pub resize: Option<ResourceUpdates>,
    /// How many of the containers' restarts are not crashes.
    pub planned_restarts: u32,
    /// Since when a group's member may exit without that being a crash.
    pub settling_since: Option<Time>,
    /// Whether a user has put it on hold.
    pub hold: bool,
    /// A user's request, which we remove when we act on it.
    pub restart: Option<RestartRequest>,
}

/// The value of the annotation `tapp.tkestack.io/restart`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum RestartRequest {
    /// Restart its containers.
    InPlace,
    /// Replace the pod.
    Recreate,
}

/// The containers as they were before the first image patch of an update.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    /// By name.
    pub containers: BTreeMap<String, BaselineContainer>,
    /// The number of image patches since.
    pub patches: u32,
    /// The sum of restart counts, if every container was ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restarts: Option<u32>,
}

/// One container before the first image patch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BaselineContainer {
    /// From the pod's spec.
    pub image: String,
    /// From its status.
    #[serde(rename = "imageID")]
    pub image_id: String,
    /// From its status. Empty if it had not started.
    #[serde(rename = "containerID")]
    pub container_id: String,
    /// The container that a later patch replaced. Its errors are not the new image's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub superseded: Option<String>,
}

impl ManagedMetadata {
    /// Reads them from `metadata`. A member of a group, `grouped`, needs one more label.
    pub fn read(metadata: &Metadata, grouped: bool) -> ManagedMetadata {
        let get_annotation = |key| metadata.annotation(key);
        ManagedMetadata {
            template: metadata.label(label::TEMPLATE_HASH).and_then(Hash::parse),
            claim_templates: get_annotation(annotation::CLAIM_TEMPLATES).map(ClaimNames::parse),
            deferred_claim_templates: get_annotation(annotation::DEFERRED_CLAIM_TEMPLATES).map(ClaimNames::parse),
            labelled: [label::INSTANCE, label::NAME]
                .into_iter()
                .chain(grouped.then_some(label::ROLE))
                .all(|key| metadata.label(key).is_some()),
            sequence: get_annotation(annotation::SEQUENCE).map(String::from),
            baseline: get_annotation(annotation::BASELINE).and_then(|json| serde_json::from_str(json).ok()),
            resize: get_annotation(annotation::RESIZE).and_then(|json| serde_json::from_str(json).ok()),
            planned_restarts: get_annotation(annotation::PLANNED_RESTARTS)
                .and_then(|count| count.parse().ok())
                .unwrap_or(0),
            settling_since: get_annotation(annotation::SETTLING_SINCE).and_then(Time::parse),
            hold: get_annotation(annotation::HOLD).is_some_and(|value| !value.eq_ignore_ascii_case("false")),
            restart: get_annotation(annotation::RESTART).and_then(|value| value.parse().ok()),
        }
    }

    /// Whether the pod needs an update, whatever its template.
    pub fn requires_update(&self) -> bool {
        self.resize.is_some() || self.restart.is_some() || !self.labelled
    }

    /// The sequence number that the next write sets.
    pub fn compute_next_sequence(&self) -> String {
        let current: u64 = self.sequence.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0);
        current.wrapping_add(1).to_string()
    }
}
