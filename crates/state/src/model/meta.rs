//! The metadata that every object has.

use super::own_keys::{OwnKeys, PodLabels};
use compact_str::CompactString;
use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};
use std::collections::BTreeMap;
use tapp_api::names;

/// Label keys to values.
pub type Labels = BTreeMap<String, String>;

/// Orders the versions of objects of one kind. The API server issues them as growing integers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u128);

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        CompactString::deserialize(deserializer)?.parse().map(Version).map_err(serde::de::Error::custom)
    }
}

/// `metadata`, with labels read as `Keys` and managed fields as `ManagedFields`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata<Keys = PodLabels, ManagedFields = IgnoredAny> {
    /// `metadata.name`.
    pub name: CompactString,
    /// `metadata.namespace`.
    pub namespace: CompactString,
    /// `metadata.uid`.
    pub uid: String,
    /// `metadata.resourceVersion`.
    pub resource_version: Version,
    /// `metadata.generation`.
    pub generation: i64,
    /// As RFC 3339 text.
    pub creation_timestamp: Option<CompactString>,
    /// Set once it is being deleted.
    pub deletion_timestamp: Option<String>,
    /// Zero once only finalizers keep it.
    pub deletion_grace_period_seconds: Option<i64>,
    /// `metadata.finalizers`.
    pub finalizers: Vec<String>,
    /// None if the object has no such map, which a JSON Patch must then create.
    pub labels: Option<Keys>,
    /// Only ours. None if the object has no such map.
    pub annotations: Option<OwnKeys>,
    /// `metadata.ownerReferences`.
    pub owner_references: Vec<Owner>,
    /// Skipped, except of a TApp.
    pub managed_fields: ManagedFields,
}

impl Metadata {
    /// The value of one of our labels.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key)
    }

    /// The value of one of our annotations.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key)
    }
}

impl<Keys, ManagedFields> Metadata<Keys, ManagedFields> {
    /// The owner that controls the object.
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    /// Its name, UID and version.
    pub fn identity(&self) -> Identity {
        Identity {
            namespace: self.namespace.clone(),
            name: self.name.to_string(),
            uid: self.uid.clone(),
            version: self.resource_version,
        }
    }
}

/// An owner reference.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    /// The owner's group and version.
    pub api_version: CompactString,
    /// The owner's kind.
    pub kind: CompactString,
    /// The owner's name.
    pub name: CompactString,
    /// The owner's UID.
    pub uid: String,
    /// Whether the owner controls the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    /// Kept, so that a patch can test the reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl Owner {
    /// A controlling reference to `tapp`.
    pub fn tapp(tapp: &Identity) -> Owner {
        Owner {
            api_version: names::API_VERSION.into(),
            kind: names::KIND.into(),
            name: tapp.name.as_str().into(),
            uid: tapp.uid.clone(),
            controller: Some(true),
            block_owner_deletion: None,
        }
    }

    /// Whether the owner is a TApp, of any name.
    pub fn is_tapp(&self) -> bool {
        self.kind == names::KIND && self.api_version == names::API_VERSION
    }
}

/// One version of one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Identity {
    /// Its namespace.
    pub namespace: CompactString,
    /// Its name.
    pub name: String,
    /// Its UID, which tells it from an earlier object of that name.
    pub uid: String,
    /// Its `resourceVersion`.
    pub version: Version,
}

impl Identity {
    /// Whether this replaces the `cached` object of its name. The newer version wins, from a watch or a response.
    pub fn supersedes(&self, cached: Option<&Identity>) -> bool {
        cached.is_none_or(|cached| self.version > cached.version)
    }

    /// Whether the deletion of `deleted` covers this object, which has its name and is no newer.
    pub fn is_deleted_by(&self, deleted: &Identity) -> bool {
        self.name == deleted.name && self.version <= deleted.version
    }
}

/// The namespace and name of a TApp.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The TApp's namespace.
    pub namespace: CompactString,
    /// The TApp's name.
    pub name: CompactString,
}

impl Key {
    /// The key of the TApp `name` in `namespace`.
    pub fn new(namespace: &str, name: &str) -> Key {
        Key { namespace: namespace.into(), name: name.into() }
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Any object, read for its metadata alone.
#[derive(Debug, Deserialize)]
pub struct Object {
    /// Its metadata, with all of its labels.
    pub metadata: Metadata<Labels>,
}
