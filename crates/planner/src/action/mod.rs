//! What a plan asks for. Each action is one request, and holds all that the request needs.

mod description;
mod http;
mod key;
mod request;
mod response;

pub use crate::manifest::NewPod;
pub(crate) use description::SCALED_AWAY;
pub use {self::http::*, key::*, request::*, response::*};

use crate::spec::{
    Claim, ClaimRecord, ClaimTemplate, ClaimUse, InstanceRevision, RevisionRecord, Spec, StoredRevision,
};
use serde_json::Value;
use std::sync::Arc;
use tapp_api::TAppStatus;
use tapp_state::{
    diff::PodUpdate,
    model::{
        meta::{Labels, Metadata, Owner, Version},
        pod::Pod,
        pod_index::PodIndex,
        quantity::Quantity,
        resources::ResourceUpdates,
        template::Hash,
    },
    patch::{DeletionReason, PodWrite},
};

/// One request.
#[derive(Clone, Debug)]
pub enum Action {
    /// Creates a pod of an instance.
    CreatePod(NewPod),
    /// Reads a pod that the watch does not show, or may have missed.
    FetchPod(PodIndex),
    /// Takes ownership of a pod that has our name and labels.
    AdoptPod {
        /// The pod's ordinal and member index.
        index: PodIndex,
        /// The pod's metadata, as last read.
        metadata: Arc<Metadata<Labels>>,
    },
    /// A step of the pod's state machine.
    Write {
        /// The pod's ordinal and member index.
        index: PodIndex,
        /// The version of the pod that it was planned for.
        pod: Arc<Pod>,
        /// What is written.
        write: PodWrite,
        /// The revision that the write moves the instance to, if it is part of an update.
        target: Option<InstanceRevision>,
    },
    /// Reads the whole of a pod whose template is unknown.
    Inspect(PodIndex),
    /// Dry-runs the pod that we would create, to compare it with `live`.
    Compare {
        /// The pod to dry-run.
        new: NewPod,
        /// The whole of the running pod.
        live: Arc<Value>,
    },
    /// Dry-runs the template as a PodTemplate, to get the server's spelling of it.
    Normalize(NewPod),
    /// Dry-runs a new pod.
    CheckCreate(NewPod),
    /// Dry-runs a patch.
    CheckPatch {
        /// The pod's ordinal and member index.
        index: PodIndex,
        /// The version of the pod that it was planned for.
        pod: Arc<Pod>,
        /// What the patch would change.
        update: Arc<PodUpdate>,
    },
    /// Dry-runs a resize that restarts containers, before the pod is drained for it.
    CheckResize {
        /// The pod's ordinal and member index.
        index: PodIndex,
        /// The version of the pod that it was planned for.
        pod: Arc<Pod>,
        /// The new values.
        resources: ResourceUpdates,
        /// The template that they come from.
        to: Hash,
    },
    /// Dry-runs a deletion that the server has refused, before the pod is drained for it again.
    CheckDelete {
        /// The pod's ordinal and member index.
        index: PodIndex,
        /// The version of the pod that it was planned for.
        pod: Arc<Pod>,
    },
    /// Pulls images on a node.
    CreatePrePullPod {
        /// The hash in the pre-pull pod's name.
        key: Hash,
        /// The node's name.
        node: String,
        /// What it is built from.
        spec: Arc<Value>,
    },
    /// Deletes a pre-pull pod.
    DeletePrePullPod {
        /// The hash in the pre-pull pod's name.
        key: Hash,
        /// The version of the pod that it was planned for.
        pod: Arc<Pod>,
        /// None if it was no longer needed before it ended.
        result: Option<PullResult>,
    },
    /// Reads a node by name.
    FetchNode(String),
    /// Creates the claim that a claim template gives a pod.
    CreateClaim {
        /// The claim's name.
        name: String,
        /// The pod's ordinal and member index.
        index: PodIndex,
        /// Its claim template.
        template: Arc<ClaimTemplate>,
        /// What the pod does with it.
        last_use: ClaimUse,
    },
    /// Reads a claim by name.
    FetchClaim(String),
    /// Reads one page of the namespace's pods, to see which of them mount a claim that is not ours.
    ListClaimMounts {
        /// Empty for the first page.
        continue_token: String,
    },
    /// Labels a claim as ours, gives it the owners that the retention policy calls for, and records its use.
    KeepClaim {
        /// The claim, as last seen.
        claim: Arc<Claim>,
        /// What its annotations should say.
        record: ClaimRecord,
        /// All the owners that it should have.
        owners: Vec<Owner>,
    },
    /// Raises the storage that a claim requests.
    GrowClaim {
        /// The claim, as last seen.
        claim: Arc<Claim>,
        /// The new request.
        size: Quantity,
    },
    /// Deletes the claim of an instance that was scaled away.
    DeleteClaim(Arc<Claim>),
    /// Stores the update revision.
    CreateRevision {
        /// What it is built from.
        spec: Arc<Spec>,
        /// Its position in the history.
        number: i64,
    },
    /// Gives a revision back the label by which we watch it.
    LabelRevision(String),
    /// Adopts or renumbers a revision.
    KeepRevision {
        /// The ControllerRevision, as last seen.
        stored: Arc<StoredRevision>,
        /// Its position in the history.
        number: i64,
    },
    /// Records on a revision of format 1 the claim templates that its data lacks.
    MigrateRevision(Arc<StoredRevision>),
    /// Records what became of a revision's rollout.
    AnnotateRevision {
        /// The ControllerRevision, as last seen.
        stored: Arc<StoredRevision>,
        /// What its annotations should say.
        record: RevisionRecord,
    },
    /// Creates a revision again that was deleted while in use.
    RestoreRevision(Arc<StoredRevision>),
    /// Prunes the history.
    DeleteRevision(Arc<StoredRevision>),
    /// Removes these entries of `spec.templatePool`.
    PrunePool(Vec<String>),
    /// Replaces the managed fields of this version of the TApp.
    MigrateManagedFields {
        /// The version that they were read from.
        version: Version,
        /// Their new value.
        managed_fields: Arc<Value>,
    },
    /// Replaces the whole of status.
    WriteStatus(Arc<TAppStatus>),
}

impl Action {
    /// Whether the action only reads or dry-runs.
    pub fn is_read_only(&self) -> bool {
        use Verb::*;
        matches!(
            self.get_verb(),
            FetchPod
                | ComparePod
                | NormalizeTemplate
                | CheckCreate
                | CheckPatch
                | CheckResize
                | CheckDelete
                | FetchNode
                | FetchClaim
                | ListPods
        )
    }

    /// Whether the action takes a pod out of service, for an update or to drain it.
    pub fn is_disruption(&self) -> bool {
        let Self::Write { pod, write, .. } = self else { return false };
        pod.ready && matches!(write, PodWrite::CloseGate | PodWrite::Delete(DeletionReason::Update(_)))
    }

    /// Whether acting on an outdated copy of the TApp could lose data: a new owner that is already gone
    /// has its dependents collected. The TApp is then read again first.
    pub fn needs_fresh_tapp(&self) -> bool {
        match self {
            Self::AdoptPod { .. } | Self::DeleteClaim(_) => true,
            Self::KeepClaim { owners, .. } => owners.iter().any(Owner::is_tapp),
            Self::KeepRevision { stored, .. } => stored.owners.is_empty(),
            _ => false,
        }
    }

    /// Which watches must be up to date for the action to be safe.
    pub(crate) fn get_freshness(&self) -> Freshness {
        match self {
            _ if self.is_read_only() => Freshness::None,
            // These test the sequence number, and only return a pod to service or repeat an earlier request.
            Self::Write {
                write: PodWrite::OpenGate | PodWrite::Fence | PodWrite::Delete(DeletionReason::Unconfirmed),
                ..
            }
            | Self::WriteStatus(_) => Freshness::None,
            // The server refuses a name that is taken.
            Self::CreatePod(_) | Self::CreateClaim { .. } => Freshness::AllButPods,
            _ => Freshness::All,
        }
    }
}

/// A set of watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Freshness {
    None,
    AllButPods,
    All,
}

/// How a pre-pull ended.
#[derive(Clone, Debug, PartialEq)]
pub enum PullResult {
    /// The images are on the node.
    Pulled,
    /// The pre-pull pod could not run.
    Skipped {
        /// The node's name.
        node: String,
        /// Why it could not run.
        cause: String,
    },
}
