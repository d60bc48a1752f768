//! What the controller reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use strum::{Display, EnumIter, IntoStaticStr};

/// What the controller last saw. Counts are of instances, not pods.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TAppStatus {
    /// The generation that this status describes, or -1 before the controller has seen one.
    pub observed_generation: i64,
    /// Instances in any state but `NotCreated`, so killed and surplus ones too.
    pub replicas: u32,
    /// Instances that are `Running`.
    pub ready_replicas: u32,
    /// Instances that have been Ready for `minReadySeconds` and are not being updated.
    pub available_replicas: u32,
    /// Instances that run the template which the spec gives them.
    pub updated_replicas: u32,
    /// The stable revision: the last that served on every instance that is not on hold, and on at least one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_revision: Option<String>,
    /// The revision of the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub update_revision: Option<String>,
    /// The move from `currentRevision` to `updateRevision`, while there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    /// The selector of the scale subresource. It picks one pod of each instance.
    pub scale_label_selector: String,
    /// The state of the whole TApp.
    pub app_status: AppStatus,
    /// Instance id to state.
    // Atomic, or the server tracks a manager for each key, which doubles the cost of a write.
    #[schemars(with = "BTreeMap<String, InstanceStatus>", extend("x-kubernetes-map-type" = "atomic"))]
    pub statuses: BTreeMap<u32, InstanceStatus>,
    /// Template name to the instances that should follow it.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub templates: BTreeMap<String, TemplateStatus>,
    /// Safeguards that were left out, such as a skipped pre-pull, and instances on hold.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What pods wait for, for at most 10 instances, and for the next one that the budget blocks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub block_reasons: Vec<PodBlockReason>,
    /// `Ready`, `Reconciling` and `Stalled`.
    pub conditions: Vec<Condition>,
}

impl TAppStatus {
    pub fn condition(&self, kind: ConditionType) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// The condition, if it is True.
    pub fn holds(&self, kind: ConditionType) -> Option<&Condition> {
        self.condition(kind).filter(|condition| condition.status == ConditionStatus::True)
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The revision that it moves to.
    pub revision: String,
    /// `Progressing`, or `Failed`: no more instances move to the revision.
    #[schemars(with = "String")]
    pub phase: RolloutPhase,
    /// Whether no instance has been available since it began.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub total_outage: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum RolloutPhase {
    Progressing,
    Failed,
    /// Written by another release of the controller.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct PodBlockReason {
    /// The pod's name. It need not exist.
    pub pod: String,
    /// What it waits for. The wording may change between releases.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateStatus {
    /// Their ids, such as `0,2-5`.
    pub instances: String,
    /// How many of them run it.
    pub updated_replicas: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, Display)]
pub enum InstanceStatus {
    NotCreated,
    Pending,
    Running,
    Updating,
    PodFailed,
    PodSucc,
    Killing,
    Killed,
    Failed,
    Succ,
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum AppStatus {
    #[default]
    Pending,
    Running,
    Failed,
    Succ,
    Killed,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: ConditionType,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, in a word.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// Why, naming the pod and the cause.
    pub message: String,
    /// When `status` last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
    /// The generation that this condition describes.
    pub observed_generation: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ConditionType {
    Ready,
    Reconciling,
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
}

/// The reason of a condition. Stalls come first, the most telling at the top.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, Display, IntoStaticStr, EnumIter,
)]
pub enum Reason {
    WatchFailing,
    InvalidSpec,
    ClaimsWouldDetach,
    TemplateRefused,
    ImageUnpullable,
    NotInPlace,
    ResizeDoesNotFit,
    InstancesFailing,
    NameTaken,
    WriteRefused,
    ClaimRefused,
    FinishedWithFailure,
    ProgressDeadlineExceeded,
    Complete,
    Partitioned,
    Paused,
    Held,
    Updating,
    Scaling,
    InstancesUnavailable,
    /// Written by another release of the controller.
    #[serde(other)]
    Unknown,
}

impl Reason {
    pub fn is_stall(self) -> bool {
        self < Self::Complete
    }
}
