//! Why an instance, or a whole TApp, is not progressing. Status shows the text.

use crate::{cache::Kind, spec::SpecError};
use tapp_api::Reason;
use tapp_state::{diff::RecreateCause, state_machine::WaitReason};

const MAX_LISTED_NAMES: usize = 10;

#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum BlockReason {
    // One pod waits. The text follows its name.
    #[strum(to_string = "{0}")]
    Step(WaitReason),
    #[strum(to_string = "waiting for a dry run")]
    DryRun,
    #[strum(to_string = "pulling the new image on node {0}")]
    Pull(String),
    #[strum(to_string = "node {0} cannot pull the new image")]
    PullFailed(String),
    #[strum(to_string = "Ready, but not for long enough")]
    MinReady,
    #[strum(to_string = "its labels no longer match spec.selector")]
    OutsideSelector,
    #[strum(to_string = "its kubelet does not respond")]
    KubeletUnresponsive,
    #[strum(to_string = "has ended, and the rest of its group has not")]
    RestOfGroup,
    #[strum(to_string = "terminating on node {0}; no other pod takes its place until it is gone")]
    Terminating(String),
    #[strum(to_string = "deleted, and kept by the finalizers {0}")]
    Finalizers(String),
    #[strum(to_string = "an earlier pod of this name is still being deleted")]
    Predecessor,
    #[strum(to_string = "waiting for its claim {0}")]
    Claim(String),
    #[strum(to_string = "waiting to be created")]
    Create,
    #[strum(to_string = "backing off before it is replaced")]
    Backoff,
    #[strum(to_string = "{0}")]
    PodError(String),
    #[strum(to_string = "retrying after an error: {0}")]
    Retry(String),

    // One instance waits for others.
    #[strum(to_string = "updating it would leave more than maxUnavailable instances unavailable")]
    AvailabilityLimit,
    #[strum(to_string = "maxUnavailable instances are already moving to the new revision, or are unavailable on it")]
    ExposureLimit,
    #[strum(to_string = "another instance goes first, because the new image could not be pulled ahead")]
    ImageTrial,

    // The TApp is stalled.
    #[strum(to_string = "the controller cannot watch {kind} objects, and disrupts no pod until it can: {message}")]
    WatchFailing { kind: Kind, message: String },
    #[strum(to_string = "{0}")]
    InvalidSpec(SpecError),
    #[strum(
        to_string = "the update would take pods off the Bound claims {claims}: restore {templates} in spec.volumeClaimTemplates and in volumeMounts, or list {templates} in spec.updateStrategy.detachClaims. No claim is deleted for it"
    )]
    ClaimsWouldDetach { claims: String, templates: String },
    #[strum(to_string = "{subject}: {problem}: {message}")]
    CheckFailed { reason: Reason, subject: String, problem: &'static str, message: String },
    #[strum(to_string = "cannot {verb} ({subject}): {message}")]
    WriteFailed { reason: Reason, verb: String, subject: String, message: String },
    #[strum(to_string = "{pod} is not updated: node {node} cannot use {message}")]
    ImageUnpullable { pod: String, node: String, message: String },
    #[strum(to_string = "{pod} needs a new pod, and podUpdatePolicy is InPlaceOnly: {cause}")]
    NotInPlace { pod: String, cause: RecreateCause },
    #[strum(to_string = "{pod} needs a new pod, and its volume {volume} is not its claim: {advice}")]
    UnclaimedVolume { pod: String, volume: String, advice: String },
    #[strum(
        to_string = "cannot resize pod {pod} ({resources}): {cause}. Lower the values, free capacity or quota, or set spec.updateStrategy.podUpdatePolicy=Recreate to let the pod move"
    )]
    ResizeRefused { pod: String, resources: String, cause: String },
    #[strum(to_string = "{0}")]
    InstancesFailing(String),
    #[strum(
        to_string = "the rollout of {revision} has failed: correct the template, or pause and resume to retry it{detail}"
    )]
    RolloutFailed { reason: Reason, revision: String, detail: String },
    #[strum(to_string = "pod {pod} {cause}, so it is left alone")]
    PodNameTaken { pod: String, cause: String },
    #[strum(to_string = "claim {claim} belongs to TApp {tapp}")]
    ClaimOfOtherTApp { claim: String, tapp: String },
    #[strum(to_string = "claim {claim} is mounted by pod {pod}, which is not of this TApp, so it is left alone")]
    ClaimOfOtherPod { claim: String, pod: String },
    #[strum(to_string = "cannot create claim {claim}: its revision has only the name of claim template {template}")]
    ClaimTemplateUnknown { claim: String, template: String },
    #[strum(
        to_string = "{pod} needs a new pod, and its claim {claim} is being deleted: deleting the pod would release the claim and lose its data. Copy the data, then delete the pod"
    )]
    ClaimTerminating { pod: String, claim: String },
    #[strum(
        to_string = "{0} failed on the new template, and is not run again. It holds a place in the budget until the template changes or its pod is deleted"
    )]
    FailedOnUpdate(String),
    #[strum(to_string = "{0} failed, and is not run again")]
    FinishedWithFailure(String),
    #[strum(to_string = "no progress for {seconds}s{detail}")]
    ProgressDeadlineExceeded { seconds: u64, detail: String },
}

/// Why a TApp is stalled.
#[derive(Clone, Debug, PartialEq)]
pub struct Stall {
    /// The reason of its conditions.
    pub reason: Reason,
    /// Names the object and the cause.
    pub message: String,
}

impl BlockReason {
    /// None if it is a wait that usually ends by itself.
    pub fn get_stall_reason(&self) -> Option<Reason> {
        Some(match self {
            Self::CheckFailed { reason, .. }
            | Self::WriteFailed { reason, .. }
            | Self::RolloutFailed { reason, .. } => *reason,
            Self::WatchFailing { .. } => Reason::WatchFailing,
            Self::InvalidSpec(_) => Reason::InvalidSpec,
            Self::ClaimsWouldDetach { .. } => Reason::ClaimsWouldDetach,
            Self::ImageUnpullable { .. } => Reason::ImageUnpullable,
            Self::NotInPlace { .. } | Self::UnclaimedVolume { .. } => Reason::NotInPlace,
            Self::ResizeRefused { .. } => Reason::ResizeDoesNotFit,
            Self::InstancesFailing(_) => Reason::InstancesFailing,
            Self::PodNameTaken { .. } | Self::ClaimOfOtherTApp { .. } | Self::ClaimOfOtherPod { .. } => {
                Reason::NameTaken
            }
            Self::ClaimTemplateUnknown { .. } | Self::ClaimTerminating { .. } => Reason::ClaimRefused,
            Self::FailedOnUpdate(_) | Self::FinishedWithFailure(_) => Reason::FinishedWithFailure,
            Self::ProgressDeadlineExceeded { .. } => Reason::ProgressDeadlineExceeded,
            _ => return None,
        })
    }

    /// Whether the instance itself is fine, and only waits for others.
    pub fn is_waiting_for_others(&self) -> bool {
        matches!(self, Self::AvailabilityLimit | Self::ExposureLimit | Self::ImageTrial)
    }
}

/// The first few `names`, joined by commas, and how many more there are.
pub fn format_name_list(names: &[String]) -> String {
    match names.split_at_checked(MAX_LISTED_NAMES) {
        Some((listed, rest)) if !rest.is_empty() => format!("{} and {} more", listed.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
