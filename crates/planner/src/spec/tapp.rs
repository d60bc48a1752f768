//! A TApp as the server sends it. Nothing that a user can store makes this fail to parse.

use serde::Deserialize;
use serde_json::value::RawValue;
use tapp_api::TAppStatus;
use tapp_state::model::{
    meta::{Identity, Metadata},
    own_keys::OwnKeys,
};

/// One version of a TApp.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct TApp {
    /// Its name, UID and version.
    pub identity: Identity,
    /// The generation of `spec`.
    pub generation: i64,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// Parsed only when the generation changes.
    pub spec: Option<Box<RawValue>>,
    /// `metadata.managedFields`, for their migration.
    pub managed_fields: Option<Box<RawValue>>,
    /// The default if it cannot be read.
    pub status: TAppStatus,
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata<OwnKeys, Option<Box<RawValue>>>,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

impl From<Wire> for TApp {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        TApp {
            identity: metadata.identity(),
            generation: metadata.generation,
            terminating: metadata.deletion_timestamp.is_some(),
            spec,
            managed_fields: metadata.managed_fields,
            status: status.and_then(|status| serde_json::from_str(status.get()).ok()).unwrap_or_default(),
        }
    }
}
