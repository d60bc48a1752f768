//! A ControllerRevision, and what its annotations record.

use super::revision::{Data, FORMAT, FORMAT_WITHOUT_CLAIMS, Revision};
use serde::Deserialize;
use serde_json::value::RawValue;
use tapp_api::names::{annotation, label};
use tapp_state::{
    Time,
    model::meta::{Identity, Metadata, Owner},
};

/// A ControllerRevision.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct StoredRevision {
    /// Its name, UID and version.
    pub identity: Identity,
    /// The TApp that our label names.
    pub tapp: Option<String>,
    /// Its owner references.
    pub owners: Vec<Owner>,
    /// Its `revision`, which orders the history.
    pub number: i64,
    /// When it was created.
    pub created: Option<Time>,
    /// None if the data is not in a format that we know.
    pub revision: Option<Revision>,
    /// Whether it is of format 1, and has no record of its claim templates yet. Meanwhile they are inferred.
    pub needs_migration: bool,
    /// From its annotations.
    pub record: RevisionRecord,
    /// Whether it has been deleted while in use, so that only our copy exists.
    pub is_deleted: bool,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    #[serde(default)]
    revision: i64,
    /// Raw, so that no one revision can fail the list that it is in.
    data: Option<Box<RawValue>>,
}

impl From<Wire> for StoredRevision {
    fn from(Wire { metadata, revision, data }: Wire) -> Self {
        let data = data.as_deref().and_then(|data| serde_json::from_str::<Data>(data.get()).ok());
        let migrated_claims =
            metadata.annotation(annotation::MIGRATED_CLAIM_TEMPLATES).and_then(|json| serde_json::from_str(json).ok());
        let (data, needs_migration) = match (data, migrated_claims) {
            (Some(data @ Data { format: FORMAT, .. }), _) => (Some(data), false),
            (Some(data @ Data { format: FORMAT_WITHOUT_CLAIMS, .. }), Some(claim_templates)) => {
                (Some(Data { claim_templates, ..data }), false)
            }
            (Some(data @ Data { format: FORMAT_WITHOUT_CLAIMS, .. }), None) => (Some(data), true),
            _ => (None, false),
        };
        let parsed = data.and_then(Revision::from_data);
        StoredRevision {
            needs_migration: needs_migration && parsed.is_some(),
            record: RevisionRecord {
                stability: metadata.annotation(annotation::STABLE).and_then(|value| value.parse().ok()),
                completed_at: metadata.annotation(annotation::COMPLETED_AT).and_then(Time::parse),
                failed_number: metadata.annotation(annotation::FAILED).and_then(|number| number.parse().ok()),
            },
            is_deleted: false,
            identity: metadata.identity(),
            tapp: metadata.label(label::NAME).map(String::from),
            created: metadata.creation_timestamp.as_deref().and_then(Time::parse),
            owners: metadata.owner_references,
            number: revision,
            revision: parsed,
        }
    }
}

/// What became of a revision's rollouts. It outlasts status, which a restore from backup may lack.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RevisionRecord {
    /// None if it has never been the stable revision.
    pub stability: Option<Stability>,
    /// When it last became the stable revision. None if that was under 0.1.2 or earlier.
    pub completed_at: Option<Time>,
    /// Its number when its rollout failed.
    pub failed_number: Option<i64>,
}

/// The value of a revision's `stable` annotation.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
pub enum Stability {
    /// It is or was the stable revision.
    #[strum(serialize = "true")]
    Stable,
    /// It was, and then failed in its bake.
    #[strum(serialize = "revoked")]
    Revoked,
}

impl StoredRevision {
    /// Whether it is or was the stable revision, and did not fail in its bake.
    pub fn was_stable(&self) -> bool {
        self.record.stability == Some(Stability::Stable)
    }

    /// Whether its latest rollout has failed. Applying a revision again renumbers it, which starts a new rollout.
    pub fn has_failed(&self) -> bool {
        self.record.failed_number == Some(self.number)
    }

    /// Whether the object with this `uid` owns it.
    pub fn is_owned_by(&self, uid: &str) -> bool {
        self.owners.iter().any(|owner| owner.uid == uid)
    }
}
