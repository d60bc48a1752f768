//! Which pods mount the claims that a TApp could name. Other workloads' pods are not watched, so they are listed.

use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use tapp_state::{Time, model::claim_names::Volume};

/// Claim name to the names of the pods, not terminal, that mount it.
pub type PodsByClaim = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Debug, Default)]
pub struct ClaimMounts {
    /// The last complete list, and when it ended.
    pub listed: Option<(PodsByClaim, Time)>,
    /// Where the list in progress goes on. Empty before its first page.
    pub continue_token: String,
    partial: PodsByClaim,
}

/// One page of a list of pods.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PodPage {
    metadata: PageMetadata,
    items: Vec<ListedPod>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageMetadata {
    r#continue: String,
}

#[derive(Deserialize)]
struct ListedPod {
    metadata: PodMetadata,
    spec: PodSpec,
}

#[derive(Deserialize)]
struct PodMetadata {
    name: String,
}

#[derive(Deserialize)]
struct PodSpec {
    #[serde(default)]
    volumes: Vec<Volume>,
}

impl ClaimMounts {
    /// Takes the page that was requested with `token`. Only claims that have the name `tapp` in theirs are kept.
    pub fn add_page(&mut self, tapp: &str, token: &str, page: PodPage, now: Time) {
        if token != self.continue_token {
            return;
        }
        for ListedPod { metadata, spec } in page.items {
            for volume in spec.volumes {
                let claim = match (volume.persistent_volume_claim, volume.ephemeral) {
                    (Some(source), _) => source.claim_name,
                    (None, Some(_)) => format!("{}-{}", metadata.name, volume.name),
                    (None, None) => continue,
                };
                if claim.contains(tapp) {
                    self.partial.entry(claim).or_default().insert(metadata.name.clone());
                }
            }
        }
        self.continue_token = page.metadata.r#continue;
        if self.continue_token.is_empty() {
            self.listed = Some((std::mem::take(&mut self.partial), now));
        }
    }

    /// Discards the list in progress, whose token may have expired.
    pub fn restart_list(&mut self) {
        self.continue_token.clear();
        self.partial.clear();
    }
}
