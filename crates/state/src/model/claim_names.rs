//! The names that relate a pod's volumes to claims.

use super::template::Hash;
use compact_str::CompactString;
use serde::Deserialize;
use std::collections::BTreeSet;

/// A set of claim templates' names. As text it is sorted and joined by commas, so equal sets have equal text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimNames(CompactString);

impl ClaimNames {
    /// Reads names that are joined by commas.
    pub fn parse(text: &str) -> ClaimNames {
        text.split_terminator(',').collect()
    }

    /// The names, sorted and joined by commas.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The names, in order.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_terminator(',')
    }

    /// Whether `name` is one of them.
    pub fn contains(&self, name: &str) -> bool {
        self.iter().any(|other| other == name)
    }

    /// The empty set has the default hash, so a pod with no claims costs no hashing.
    pub fn compute_hash(&self) -> Hash {
        if self.0.is_empty() { Hash::default() } else { Hash::of(&self.0) }
    }
}

impl<'a> FromIterator<&'a str> for ClaimNames {
    fn from_iter<I: IntoIterator<Item = &'a str>>(names: I) -> Self {
        ClaimNames(Vec::from_iter(BTreeSet::from_iter(names)).join(",").into())
    }
}

/// The name of the claim that a claim template gives a pod.
pub fn format_claim_name(claim_template: &str, pod: &str) -> String {
    format!("{claim_template}-{pod}")
}

/// A volume of a pod, read for the claim that it mounts.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Volume {
    /// The volume's name.
    pub name: CompactString,
    /// Set if it mounts a claim by name.
    pub persistent_volume_claim: Option<ClaimSource>,
    /// Set if it is a generic ephemeral volume, whose claim is named after the pod.
    pub ephemeral: Option<serde::de::IgnoredAny>,
}

/// The claim that a volume mounts.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClaimSource {
    /// The claim's name.
    pub claim_name: String,
}

impl Volume {
    /// Whether it mounts the claim that a claim template of its name would give `pod`.
    pub fn matches_claim_template(&self, pod: &str) -> bool {
        self.persistent_volume_claim
            .as_ref()
            .is_some_and(|source| source.claim_name == format_claim_name(&self.name, pod))
    }
}
