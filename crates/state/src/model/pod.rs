//! A pod, reduced to the facts that decisions need. They are derived once, when it arrives.

use super::{
    claim_names::ClaimNames,
    managed_metadata::ManagedMetadata,
    meta::{Identity, Owner},
    own_keys::UserLabels,
    resources::{ResourceField, ResourceUpdates, Resources},
    template::Hash,
    time::Time,
};
use compact_str::CompactString;
use std::{fmt, time::Duration};

/// One version of a pod.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(from = "super::pod_wire::Wire")]
pub struct Pod {
    /// Its name, UID and version.
    pub identity: Identity,
    /// The controlling owner, if it is a TApp.
    pub owner: Option<TAppRef>,
    /// Our labels and annotations.
    pub managed: ManagedMetadata,
    /// From its environment, which nobody can edit as they can a label. 1 for a pod on its own.
    pub group_size: u32,
    /// The volumes that mount the claim `<volume>-<pod>`, as those of claim templates do.
    pub claim_volumes: ClaimNames,
    /// Those of `claim_volumes` that a container mounts.
    pub mounted_claim_volumes: ClaimNames,
    /// The hash of the claim templates' names that it follows: from its annotations, or else `claim_volumes`.
    pub followed_claims: Hash,
    /// For a pre-pull pod, what it pulls for.
    pub pre_pull: Option<Hash>,
    /// Whether it has that map, which a JSON Patch must otherwise create.
    pub has_annotations: bool,
    /// For matching `spec.selector`.
    pub labels: UserLabels,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// Its finalizers, once it is terminating.
    pub finalizers: Box<[String]>,
    /// Deleted with no grace period: only a finalizer keeps it.
    pub force_deleted: bool,
    /// `terminationGracePeriodSeconds`.
    pub grace_period: Duration,
    /// None until it is scheduled.
    pub node: Option<String>,
    /// Failed if it was interrupted, whatever its containers' exit codes.
    pub phase: PodPhase,
    /// Whether it was ended from outside, as by an eviction, a preemption or its node's shutdown.
    pub interrupted: bool,
    /// Whether its spec lists our readiness gate.
    pub has_gate: bool,
    /// Whether closing our gate takes it out of service.
    pub drainable: bool,
    /// The condition of our readiness gate.
    pub gate: ReadinessGate,
    /// Whether every readiness gate other than ours is True.
    pub other_gates_open: bool,
    /// The position of our gate among the conditions.
    pub gate_index: Option<usize>,
    /// Whether it has that list, which the gate's patch adds to.
    pub has_conditions: bool,
    /// Whether the condition Initialized is True.
    pub initialized: bool,
    /// Whether the condition Ready is True.
    pub ready: bool,
    /// The position of Ready among the conditions.
    pub ready_index: Option<usize>,
    /// On the kubelet's clock.
    pub ready_since: Option<Time>,
    /// Whether the kubelet has seen the latest spec. None if it does not say.
    pub observed: Option<bool>,
    /// Why the scheduler or the kubelet will not run it.
    pub rejection: Option<String>,
    /// Whether it has the condition PodResizeInProgress.
    pub resize_in_progress: bool,
    /// Why the kubelet cannot apply the latest resize, as `reason: message`.
    pub resize_obstacle: Option<String>,
    /// How a container last failed.
    pub last_exit: Option<String>,
    /// When a container last exited, on the kubelet's clock. None if the pod has since been Ready, and no longer is.
    pub last_exit_at: Option<Time>,
    /// How long the container that exited last had run, in seconds.
    pub last_run_seconds: u32,
    /// The sum of the containers' restart counts.
    pub restarts: u32,
    /// Whether a `RestartAllContainers` rule lets one exit restart every container.
    pub restarts_all_containers: bool,
    /// Init containers first.
    pub containers: Vec<Container>,
}

/// The TApp that controls a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct TAppRef {
    /// The TApp's name.
    pub name: CompactString,
    /// The TApp's UID.
    pub uid: String,
}

impl From<&Owner> for TAppRef {
    fn from(owner: &Owner) -> Self {
        TAppRef { name: owner.name.clone(), uid: owner.uid.clone() }
    }
}

/// `status.phase`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
pub enum PodPhase {
    /// A container has not started.
    #[default]
    Pending,
    /// It is bound to a node, and its containers have been created.
    Running,
    /// Every container has exited with 0, and none restarts.
    Succeeded,
    /// Every container has exited, one with an error, or it was interrupted.
    Failed,
    /// Its node does not report it, or the phase is newer than this program.
    #[serde(other)]
    Unknown,
}

/// The state of our readiness gate's condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadinessGate {
    /// The condition does not exist yet.
    Unset,
    /// True: the pod may be Ready.
    Open,
    /// False, set by us.
    Closed,
    /// By another controller, so we do not know what was patched behind it.
    ClosedExternally,
}

/// The `reason` of a gate that we closed.
pub const GATE_CLOSED_REASON: &str = "Draining";

impl ReadinessGate {
    /// Whether it is False, whoever set it.
    pub fn is_closed(self) -> bool {
        matches!(self, ReadinessGate::Closed | ReadinessGate::ClosedExternally)
    }
}

/// A container's spec and status.
#[derive(Clone, Debug)]
pub struct Container {
    /// Its name.
    pub name: String,
    /// Which list it is in, and whether it keeps running.
    pub kind: ContainerKind,
    /// The position in its list.
    pub index: usize,
    /// From the pod's spec, so as admission has left it.
    pub image: String,
    /// Whether `imagePullPolicy` is `Always`.
    pub pulls_always: bool,
    /// None if the spec has no `resources` field at all.
    pub resources: Option<Box<Resources>>,
    /// Whether `resizePolicy` restarts it for a change of CPU.
    pub restarts_on_cpu: bool,
    /// Whether `resizePolicy` restarts it for a change of memory.
    pub restarts_on_memory: bool,
    /// None if it has no startup probe.
    pub startup_period_seconds: Option<u32>,
    /// None until the kubelet reports it.
    pub status: Option<ContainerStatus>,
}

/// The role of a container in its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerKind {
    /// An init container that runs once.
    Init,
    /// An init container with `restartPolicy: Always`.
    Sidecar,
    /// One of `spec.containers`.
    Main,
}

/// What the kubelet reports of a container.
#[derive(Clone, Debug)]
pub struct ContainerStatus {
    /// `containerID`. Empty until it has been created.
    pub id: String,
    /// `imageID`. Empty until the image has been pulled.
    pub image_id: String,
    /// Whether the runtime's name for the image is the spec's.
    pub names_image: bool,
    /// Whether its state is `running`.
    pub running: bool,
    /// Whether it has exited, and its own `restartPolicy` never starts it again, not even for a new image.
    pub exited_permanently: bool,
    /// Whether it has passed its startup probe.
    pub started: bool,
    /// Whether it passes its readiness probe.
    pub ready: bool,
    /// None where the kubelet cannot resize.
    pub resources: Option<Box<Resources>>,
    /// Why it does not run.
    pub error: Option<Box<ContainerError>>,
}

/// Why a container does not run.
#[derive(Clone, Debug, PartialEq)]
pub struct ContainerError {
    /// The class of the kubelet's reason.
    pub kind: ContainerErrorKind,
    /// The kubelet's message, or the exit code.
    pub detail: String,
}

/// The classes of a container's `waiting` and `terminated` reasons.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerErrorKind {
    /// A pull of its image has failed.
    Pull,
    /// The kubelet waits to pull its image again.
    PullBackOff,
    /// It cannot be created, as for a missing Secret.
    Config,
    /// It has exited with an error.
    Exit,
    /// It has exited again soon after a restart.
    CrashLoop,
}

impl ContainerError {
    /// Whether it ran and exited, as opposed to never starting.
    pub fn is_exit(&self) -> bool {
        matches!(self.kind, ContainerErrorKind::Exit | ContainerErrorKind::CrashLoop)
    }
}

impl Container {
    /// Whether the runtime's name for the image is the spec's. None if the container has no status.
    pub fn names_spec_image(&self) -> Option<bool> {
        self.status.as_ref().map(|status| status.names_image)
    }

    /// The name of its list in the pod's spec.
    pub fn list(&self) -> &'static str {
        if self.kind == ContainerKind::Main { "containers" } else { "initContainers" }
    }

    /// `containerID`, or empty.
    pub fn id(&self) -> &str {
        self.status.as_ref().map_or("", |status| &status.id)
    }

    /// `imageID`, or empty.
    pub fn get_image_id(&self) -> &str {
        self.status.as_ref().map_or("", |status| &status.image_id)
    }

    /// Whether its state is `running`.
    pub fn is_running(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.running)
    }

    /// Whether it has passed its startup probe.
    pub fn has_started(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.started)
    }

    /// Whether it has exited, and its own `restartPolicy` keeps it stopped.
    pub fn has_exited_permanently(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.exited_permanently)
    }

    /// Why it does not run.
    pub fn get_error(&self) -> Option<&ContainerError> {
        self.status.as_ref()?.error.as_deref()
    }

    /// Whether `resizePolicy` restarts it for a change of `field`.
    pub fn restarts_on_resize(&self, field: ResourceField) -> bool {
        if field.get_resource() == "cpu" { self.restarts_on_cpu } else { self.restarts_on_memory }
    }
}

impl Pod {
    /// `metadata.name`.
    pub fn name(&self) -> &str {
        &self.identity.name
    }

    /// The container or init container of that name.
    pub fn container(&self, name: &str) -> Option<&Container> {
        self.containers.iter().find(|container| container.name == name)
    }

    /// Containers and sidecars: all that keep running.
    pub fn list_long_running_containers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|container| container.kind != ContainerKind::Init)
    }

    /// Whether its phase is Succeeded or Failed.
    pub fn is_terminal(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    /// Whether any main container has ever run.
    pub fn has_started(&self) -> bool {
        self.containers.iter().any(|container| container.kind == ContainerKind::Main && !container.id().is_empty())
    }

    /// Whether every container and sidecar is ready, whatever the readiness gates say.
    pub fn are_containers_ready(&self) -> bool {
        self.list_long_running_containers()
            .all(|container| container.status.as_ref().is_some_and(|status| status.ready))
    }

    /// Whether a container's `resizePolicy` restarts it for one of `resources`.
    pub fn is_restarted_by(&self, resources: &ResourceUpdates) -> bool {
        resources.iter().any(|(name, values)| {
            self.container(name)
                .is_some_and(|container| values.keys().any(|field| container.restarts_on_resize(*field)))
        })
    }

    /// Whether a container has exited with no update, whether or not it has been restarted since.
    pub fn has_crashed(&self) -> bool {
        self.count_crashes() > 0 || self.has_exit_error()
    }

    /// Whether its first container error is an exit, or the backoff after one.
    pub fn has_exit_error(&self) -> bool {
        self.find_container_error().is_some_and(|(_, error)| error.is_exit())
    }

    /// Restarts that we did not ask for. One of all containers together counts once.
    pub fn count_crashes(&self) -> u32 {
        let unplanned = self.restarts.saturating_sub(self.managed.planned_restarts);
        if self.restarts_all_containers { unplanned.div_ceil(self.containers.len().max(1) as u32) } else { unplanned }
    }
}

impl fmt::Display for ContainerError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let what = match self.kind {
            ContainerErrorKind::Pull | ContainerErrorKind::PullBackOff => "cannot pull its image",
            ContainerErrorKind::Config => "cannot start",
            ContainerErrorKind::Exit => "crashed",
            ContainerErrorKind::CrashLoop => "is in back-off after its last exit",
        };
        write!(f, "{what}: {}", self.detail)
    }
}
