//! How far each watch has come, and whether it can be relied on.

use crate::spec::{Claim, StoredRevision, TApp};
use serde::{Deserialize, Deserializer};
use std::{collections::HashSet, time::Duration};
use tapp_state::{
    Time,
    model::{
        meta::{Identity, Version},
        pod::Pod,
    },
};

/// A right to list without one to watch shows only after the list, so recovery from a refusal takes this long.
const REFUSAL_RECOVERY_DELAY: Duration = Duration::from_secs(2);

/// A kind that we watch. It is a metric label.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    std::hash::Hash,
    strum::Display,
    strum::EnumIter,
    strum::FromRepr,
)]
#[repr(u8)]
pub enum Kind {
    /// Our custom resource.
    TApp,
    /// Pods with our instance label.
    Pod,
    /// ControllerRevisions with our name label.
    ControllerRevision,
    /// Every claim.
    PersistentVolumeClaim,
}

/// An object from a list, a watch or a response.
#[derive(Clone, Debug)]
pub enum WatchedObject {
    /// A TApp.
    TApp(Box<TApp>),
    /// A pod.
    Pod(Box<Pod>),
    /// A ControllerRevision.
    Revision(Box<StoredRevision>),
    /// A PersistentVolumeClaim.
    Claim(Box<Claim>),
}

impl WatchedObject {
    /// Reads an object of `kind` from `json`.
    pub fn parse(kind: Kind, json: &[u8]) -> serde_json::Result<WatchedObject> {
        Self::deserialize(kind, &mut serde_json::Deserializer::from_slice(json))
    }

    /// Reads an object of `kind`.
    pub fn deserialize<'de, D: Deserializer<'de>>(kind: Kind, deserializer: D) -> Result<WatchedObject, D::Error> {
        Ok(match kind {
            Kind::TApp => WatchedObject::TApp(Deserialize::deserialize(deserializer)?),
            Kind::Pod => WatchedObject::Pod(Deserialize::deserialize(deserializer)?),
            Kind::ControllerRevision => WatchedObject::Revision(Deserialize::deserialize(deserializer)?),
            Kind::PersistentVolumeClaim => WatchedObject::Claim(Deserialize::deserialize(deserializer)?),
        })
    }

    /// Its kind, and its name, UID and version.
    pub fn get_identity(&self) -> (Kind, &Identity) {
        match self {
            WatchedObject::TApp(tapp) => (Kind::TApp, &tapp.identity),
            WatchedObject::Pod(pod) => (Kind::Pod, &pod.identity),
            WatchedObject::Revision(revision) => (Kind::ControllerRevision, &revision.identity),
            WatchedObject::Claim(claim) => (Kind::PersistentVolumeClaim, &claim.identity),
        }
    }
}

/// Why a list or a watch could not be started.
#[derive(Clone, Debug)]
pub struct WatchError {
    /// For status and the log.
    pub message: String,
    /// Whether the server answered with 401 or 403, which no retry mends.
    pub is_refusal: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct WatchFailure {
    pub error: WatchError,
    /// Since when it has failed in this way.
    pub since: Time,
    /// Set once a list has succeeded.
    pub recovers_at: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct WatchState {
    pub has_listed: bool,
    /// A response that is no newer than this has nothing to add, and its object may be gone.
    pub version: Version,
    /// The newest version from the watch or a response, now and when the last list began.
    pub newest_version: Version,
    pub newest_version_before_list: Version,
    /// During a list: the UIDs that it has shown, or that we have created since it began.
    pub listed_uids: Option<HashSet<String>>,
    failure: Option<WatchFailure>,
}

impl WatchState {
    pub fn get_failure(&self, now: Time) -> Option<&WatchFailure> {
        self.failure.as_ref().filter(|failure| failure.recovers_at.is_none_or(|time| time > now))
    }

    /// When its last failure ended. None while that lasts.
    pub fn get_healthy_since(&self) -> Option<Time> {
        self.failure.as_ref().map_or(Some(Time::default()), |failure| failure.recovers_at)
    }

    /// Whether events may have been missed.
    pub fn is_stale(&self, now: Time) -> bool {
        !self.has_listed || self.listed_uids.is_some() || self.get_failure(now).is_some()
    }

    /// Returns whether the failure is a new one.
    pub(super) fn record_failure(&mut self, error: WatchError, now: Time) -> bool {
        let earlier = self.get_failure(now).filter(|failure| failure.error.is_refusal == error.is_refusal);
        let since = earlier.map(|failure| failure.since);
        self.failure = Some(WatchFailure { error, since: since.unwrap_or(now), recovers_at: None });
        since.is_none()
    }

    /// Returns the UIDs that exist.
    pub(super) fn end_list(&mut self, now: Time) -> Option<HashSet<String>> {
        let uids = self.listed_uids.take()?;
        self.has_listed = true;
        if let Some(failure) = self.failure.as_mut().filter(|failure| failure.recovers_at.is_none()) {
            failure.recovers_at = Some(if failure.error.is_refusal { now + REFUSAL_RECOVERY_DELAY } else { now });
        }
        Some(uids)
    }
}
