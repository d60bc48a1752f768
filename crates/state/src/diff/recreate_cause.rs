//! Why a pod cannot be updated in place.

/// Why a pod cannot be updated in place.
#[derive(Clone, Debug, PartialEq, strum::Display, strum::EnumIter)]
pub enum RecreateCause {
    /// The field at this path is immutable.
    #[strum(to_string = "{0} changed")]
    Field(String),
    /// The label or annotation at this path is read only at start.
    #[strum(to_string = "{0} is read only when a pod starts")]
    StartOnly(String),
    /// The field at this path belongs to an init container.
    #[strum(to_string = "{0} changed, and an init container runs only once")]
    InitContainer(String),
    /// The image at this path changes the pull policy, which is immutable.
    #[strum(to_string = "{0} changes the implied imagePullPolicy to Always")]
    PullPolicy(String),
    /// A resize cannot make this change.
    #[strum(to_string = "{0}, which a resize cannot do")]
    Unresizable(String),
    /// The cluster or the kubelet cannot resize.
    #[strum(to_string = "resources changed, and this cluster cannot resize the pod")]
    NoResize,
    /// The kubelet would not restart a container.
    #[strum(to_string = "a container must restart, and spec.restartPolicy is not Always")]
    RestartPolicy,
    /// This container stays stopped.
    #[strum(to_string = "container {0} has exited, and its own restartPolicy never starts it again")]
    ExitedContainer(String),
    /// This sidecar would not restart.
    #[strum(to_string = "sidecar {0} must restart, which its kubelet cannot do (or we may not read its node)")]
    Sidecar(String),
    /// This container has no other spelling of its image.
    #[strum(to_string = "container {0} must restart, and its tag is pulled Always or its digest is unknown")]
    Unrestartable(String),
    /// Admission has renamed or removed this container.
    #[strum(to_string = "the pod has no container {0}")]
    MissingContainer(String),
    /// No container has run, so a new pod loses nothing.
    #[strum(to_string = "the pod never started")]
    NeverStarted,
    /// Our readiness gate would not take it out of service.
    #[strum(to_string = "the pod cannot be drained: it lacks our readiness gate, or has an AWS load balancer's")]
    Undrainable,
    /// The environment of every member changes.
    #[strum(to_string = "spec.group.size changed")]
    GroupSize,
    /// A pod's volumes are immutable.
    #[strum(to_string = "spec.volumeClaimTemplates changed from [{old}] to [{new}]")]
    ClaimTemplates {
        /// The names of the pod's claim templates.
        old: String,
        /// The names of the target's claim templates.
        new: String,
    },
    /// A terminal pod cannot be updated.
    #[strum(to_string = "a member of its group has ended")]
    Ended,
    /// The user prefers new pods.
    #[strum(to_string = "podUpdatePolicy is Recreate")]
    Policy,
    /// By `restart --recreate`.
    #[strum(to_string = "a new pod was asked for")]
    Requested,
}

impl RecreateCause {
    /// A word for metrics, with nothing of the user's in it.
    pub fn get_metric_label(&self) -> &'static str {
        match self {
            Self::Field(_) => "field",
            Self::StartOnly(_) => "start_only_metadata",
            Self::InitContainer(_) => "init_container",
            Self::PullPolicy(_) => "pull_policy",
            Self::Unresizable(_) | Self::NoResize => "unresizable",
            Self::RestartPolicy | Self::ExitedContainer(_) => "restart_policy",
            Self::Sidecar(_) => "sidecar",
            Self::Unrestartable(_) => "unrestartable",
            Self::MissingContainer(_) => "missing_container",
            Self::NeverStarted => "never_started",
            Self::Undrainable => "undrainable",
            Self::GroupSize => "group_size",
            Self::ClaimTemplates { .. } => "claim_templates",
            Self::Ended => "member_ended",
            Self::Policy => "policy",
            Self::Requested => "requested",
        }
    }
}
