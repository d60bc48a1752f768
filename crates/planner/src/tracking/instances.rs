//! What we remember about an instance whose pods are missing.

use crate::spec::InstanceRevision;
use std::{sync::Arc, time::Duration};
use tapp_state::{
    Time,
    model::meta::{Labels, Metadata},
};

/// Replacements further apart than this do not add to the backoff.
const REPLACEMENT_WINDOW: Duration = Duration::from_mins(10);

/// Why an instance lacks a pod, which decides the revision of the next one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeletionCause {
    /// We deleted it to move it to this revision.
    Update(InstanceRevision),
    /// It was evicted, or was terminal, or its group restarted.
    Lost { revision: Option<InstanceRevision>, was_ready: bool },
    /// It was scaled away or stopped during a rollout, after it had moved to this revision.
    Removed(InstanceRevision),
    /// It had no pod when the controller started, and may never have had one.
    Unknown,
}

impl DeletionCause {
    /// The revision that the instance ran, or was deleted for.
    pub fn get_revision(self) -> Option<InstanceRevision> {
        match self {
            Self::Update(revision) | Self::Removed(revision) => Some(revision),
            Self::Lost { revision, .. } => revision,
            Self::Unknown => None,
        }
    }
}

/// How often an instance has recently been replaced after failing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replacements {
    pub count: u32,
    pub last_at: Time,
    /// How long the replaced instance ran before it crashed, in seconds. None if it was only interrupted.
    pub last_run_seconds: Option<u32>,
}

impl Replacements {
    pub fn count_recent(self, now: Time) -> u32 {
        if now.since(self.last_at) < REPLACEMENT_WINDOW { self.count } else { 0 }
    }
}

/// A pod that has the name of one of ours, and that we do not watch.
#[derive(Clone, Debug)]
pub enum ConflictingPod {
    Unread,
    Read { metadata: Arc<Metadata<Labels>>, first_read_at: Time, last_read_at: Time },
}
