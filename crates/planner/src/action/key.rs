//! What an action is about, and what it does.

use super::Action;
use crate::manifest::format_pre_pull_pod_name;
use tapp_state::{
    model::{pod_index::PodIndex, template::Hash},
    patch::PodWrite,
};

/// A dry run whose result holds for every pod of a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Check {
    /// The server's spelling of the template.
    Normalize(Hash),
    /// A new pod.
    Create(Hash),
    /// A patch of a running pod.
    Patch(Hash),
}

/// What an action is about. One request at a time is sent for each.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RequestKey {
    /// One of our pods.
    Pod(PodIndex),
    /// A template.
    Check(Check),
    /// A pre-pull pod, by the hash in its name.
    PrePullPod(Hash),
    /// A node, by name.
    Node(String),
    /// A claim, by name.
    Claim(String),
    /// The list of the pods that mount claims.
    ClaimMounts,
    /// A ControllerRevision, by name.
    Revision(String),
    /// The TApp's spec or metadata.
    Spec,
    /// The TApp's status.
    Status,
}

/// What an action does. It is a metric label and a word in the log, so its text never changes.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::IntoStaticStr, strum::EnumIter,
)]
#[strum(serialize_all = "snake_case")]
pub enum Verb {
    /// Creates a pod.
    CreatePod,
    /// Reads a pod.
    FetchPod,
    /// Takes ownership of a pod.
    AdoptPod,
    /// Closes a readiness gate.
    #[strum(serialize = "shut_gate")]
    CloseGate,
    /// Opens a readiness gate.
    OpenGate,
    /// Fences an unconfirmed write.
    FencePod,
    /// Ends a group's time to settle.
    SettlePod,
    /// Patches images or metadata.
    PatchPod,
    /// Annotates a resize.
    MarkResize,
    /// Resizes a pod.
    ResizePod,
    /// Withdraws a deferred resize.
    WithdrawResize,
    /// Deletes a pod.
    DeletePod,
    /// Dry-runs a pod, to compare a live one with.
    ComparePod,
    /// Dry-runs a PodTemplate.
    NormalizeTemplate,
    /// Dry-runs a new pod.
    CheckCreate,
    /// Dry-runs a patch.
    CheckPatch,
    /// Dry-runs a resize.
    CheckResize,
    /// Dry-runs a deletion.
    CheckDelete,
    /// Creates a pre-pull pod.
    CreatePrePull,
    /// Deletes a pre-pull pod.
    DeletePrePull,
    /// Reads a node.
    FetchNode,
    /// Creates a claim.
    CreateClaim,
    /// Reads a claim.
    FetchClaim,
    /// Lists the namespace's pods.
    ListPods,
    /// Patches a claim's metadata.
    KeepClaim,
    /// Grows a claim.
    GrowClaim,
    /// Deletes a claim.
    DeleteClaim,
    /// Creates a ControllerRevision.
    CreateRevision,
    /// Patches a ControllerRevision.
    KeepRevision,
    /// Deletes a ControllerRevision.
    DeleteRevision,
    /// Removes unused pool entries.
    PrunePool,
    /// Replaces the TApp's managed fields.
    MigrateManagedFields,
    /// Writes status.
    WriteStatus,
}

impl RequestKey {
    /// The name of the object, for people.
    pub fn format_subject(self, tapp: &str) -> String {
        match self {
            Self::Pod(index) => index.format_pod_name(tapp),
            Self::PrePullPod(key) => format_pre_pull_pod_name(tapp, key),
            Self::Node(name) | Self::Claim(name) | Self::Revision(name) => name,
            Self::Check(_) | Self::ClaimMounts | Self::Spec | Self::Status => tapp.to_owned(),
        }
    }
}

impl Action {
    /// What the action is about.
    pub fn get_key(&self) -> RequestKey {
        match self {
            Self::CreatePod(new) | Self::Compare { new, .. } => RequestKey::Pod(new.index),
            Self::FetchPod(index)
            | Self::Inspect(index)
            | Self::AdoptPod { index, .. }
            | Self::Write { index, .. }
            | Self::CheckDelete { index, .. }
            | Self::CheckResize { index, .. } => RequestKey::Pod(*index),
            Self::Normalize(new) => RequestKey::Check(Check::Normalize(new.template.hash)),
            Self::CheckCreate(new) => RequestKey::Check(Check::Create(new.template.hash)),
            Self::CheckPatch { update, .. } => RequestKey::Check(Check::Patch(update.to.hash)),
            Self::CreatePrePullPod { key, .. } | Self::DeletePrePullPod { key, .. } => RequestKey::PrePullPod(*key),
            Self::FetchNode(name) => RequestKey::Node(name.clone()),
            Self::CreateClaim { name, .. } | Self::FetchClaim(name) => RequestKey::Claim(name.clone()),
            Self::KeepClaim { claim, .. } | Self::GrowClaim { claim, .. } | Self::DeleteClaim(claim) => {
                RequestKey::Claim(claim.identity.name.clone())
            }
            Self::ListClaimMounts { .. } => RequestKey::ClaimMounts,
            Self::CreateRevision { spec, .. } => RequestKey::Revision(spec.revision_name.clone()),
            Self::LabelRevision(name) => RequestKey::Revision(name.clone()),
            Self::KeepRevision { stored, .. }
            | Self::MigrateRevision(stored)
            | Self::AnnotateRevision { stored, .. }
            | Self::RestoreRevision(stored)
            | Self::DeleteRevision(stored) => RequestKey::Revision(stored.identity.name.clone()),
            Self::PrunePool(_) | Self::MigrateManagedFields { .. } => RequestKey::Spec,
            Self::WriteStatus(_) => RequestKey::Status,
        }
    }

    /// What the action does.
    pub fn get_verb(&self) -> Verb {
        match self {
            Self::CreatePod(_) => Verb::CreatePod,
            Self::FetchPod(_) | Self::Inspect(_) => Verb::FetchPod,
            Self::AdoptPod { .. } => Verb::AdoptPod,
            Self::Write { write, .. } => match write {
                PodWrite::CloseGate => Verb::CloseGate,
                PodWrite::OpenGate => Verb::OpenGate,
                PodWrite::Fence => Verb::FencePod,
                PodWrite::Settle => Verb::SettlePod,
                PodWrite::Patch(_) | PodWrite::DeferClaims(_) => Verb::PatchPod,
                PodWrite::AnnotateResize(_) => Verb::MarkResize,
                PodWrite::Resize { .. } => Verb::ResizePod,
                PodWrite::WithdrawResize { .. } => Verb::WithdrawResize,
                PodWrite::Delete(_) => Verb::DeletePod,
            },
            Self::Compare { .. } => Verb::ComparePod,
            Self::Normalize(_) => Verb::NormalizeTemplate,
            Self::CheckCreate(_) => Verb::CheckCreate,
            Self::CheckPatch { .. } => Verb::CheckPatch,
            Self::CheckResize { .. } => Verb::CheckResize,
            Self::CheckDelete { .. } => Verb::CheckDelete,
            Self::CreatePrePullPod { .. } => Verb::CreatePrePull,
            Self::DeletePrePullPod { .. } => Verb::DeletePrePull,
            Self::FetchNode(_) => Verb::FetchNode,
            Self::CreateClaim { .. } => Verb::CreateClaim,
            Self::FetchClaim(_) => Verb::FetchClaim,
            Self::ListClaimMounts { .. } => Verb::ListPods,
            Self::KeepClaim { .. } => Verb::KeepClaim,
            Self::GrowClaim { .. } => Verb::GrowClaim,
            Self::DeleteClaim(_) => Verb::DeleteClaim,
            Self::CreateRevision { .. } | Self::RestoreRevision(_) => Verb::CreateRevision,
            Self::KeepRevision { .. }
            | Self::LabelRevision(_)
            | Self::MigrateRevision(_)
            | Self::AnnotateRevision { .. } => Verb::KeepRevision,
            Self::DeleteRevision(_) => Verb::DeleteRevision,
            Self::PrunePool(_) => Verb::PrunePool,
            Self::MigrateManagedFields { .. } => Verb::MigrateManagedFields,
            Self::WriteStatus(_) => Verb::WriteStatus,
        }
    }
}
