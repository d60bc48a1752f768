//! Actions as text, for logs and events.

use super::{Action, PullResult};
use crate::manifest::NewPod;

/// Why a claim is deleted.
pub const SCALED_AWAY: &str = "scaled down, and persistentVolumeClaimRetentionPolicy.whenScaled is Delete";

impl Action {
    /// The object that the action is about, for people.
    pub fn format_subject(&self, tapp: &str) -> String {
        match self {
            Self::Normalize(NewPod { index, .. })
            | Self::CheckCreate(NewPod { index, .. })
            | Self::CheckPatch { index, .. } => index.format_pod_name(tapp),
            _ => self.get_key().format_subject(tapp),
        }
    }

    /// Why the action is taken, for people.
    pub fn format_reason(&self) -> String {
        match self {
            Self::CreatePod(new) => format!("missing; template {}", new.template.hash),
            Self::AdoptPod { .. } => "it has our name and labels, and no other controller".into(),
            Self::Write { pod, write, .. } => write.format_reason(pod),
            Self::CreatePrePullPod { node, .. } => format!("node {node} may lack a new image"),
            Self::DeletePrePullPod { result: Some(PullResult::Pulled), .. } => "pulled".into(),
            Self::DeletePrePullPod { result: Some(PullResult::Skipped { cause, .. }), .. } => {
                format!("skipped: {cause}")
            }
            Self::DeletePrePullPod { .. } => "no longer needed".into(),
            Self::CreateClaim { .. } => "missing".into(),
            Self::KeepClaim { claim, record, .. } if claim.record != *record => "to record its use".into(),
            Self::KeepClaim { .. } => "the retention policy".into(),
            Self::DeleteClaim(_) => SCALED_AWAY.into(),
            Self::GrowClaim { size, .. } => format!("its template asks for {size}"),
            Self::CreateRevision { number, .. } | Self::KeepRevision { number, .. } => format!("revision {number}"),
            Self::MigrateRevision(_) => "format 1 has no claim templates".into(),
            Self::AnnotateRevision { stored, record } => match (record.failed_number, stored.record.failed_number) {
                (Some(_), _) => "its rollout has failed".into(),
                (None, Some(_)) => "its rollout is no longer failed".into(),
                (None, None) => "it is the stable revision".into(),
            },
            Self::RestoreRevision(_) => "it was deleted while in use".into(),
            Self::DeleteRevision(_) => "revisionHistoryLimit".into(),
            Self::MigrateManagedFields { .. } => "they were written while lists were atomic".into(),
            Self::PrunePool(names) => format!("unused: {}", names.join(", ")),
            _ => String::new(),
        }
    }
}
