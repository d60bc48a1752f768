//! Reads a pod's JSON, skipping all that [`Pod`] does not need.

use super::{
    claim_names::{ClaimNames, Volume},
    image::is_same_image,
    managed_metadata::ManagedMetadata,
    meta::Metadata,
    pod::*,
    resources::Resources,
    restart_rules::{RESTARTING_ALL_CONTAINERS, RestartAction, RestartRule, find_restart_action, is_permanent_exit},
    template::Hash,
    time::Time,
};
use crate::timeouts::READINESS_TIMEOUT;
use compact_str::CompactString;
use serde::Deserialize;
use std::time::Duration;
use tapp_api::names::{GATE, env, label};

/// That load balancer keeps a pod registered while its containers are ready, whatever our gate says.
const AWS_GATE: &str = "target-health.elbv2.k8s.aws/";
const DEFAULT_PROBE_PERIOD_SECONDS: u32 = 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    node_name: Option<String>,
    termination_grace_period_seconds: Option<i64>,
    readiness_gates: Vec<ReadinessGateSpec>,
    volumes: Vec<Volume>,
    init_containers: Vec<SpecContainer>,
    containers: Vec<SpecContainer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ReadinessGateSpec {
    condition_type: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct SpecContainer {
    name: String,
    image: String,
    image_pull_policy: CompactString,
    restart_policy: CompactString,
    restart_policy_rules: Vec<RestartRule>,
    startup_probe: Option<Probe>,
    resources: Option<Box<Resources>>,
    resize_policy: Vec<ResizePolicy>,
    env: Vec<Variable>,
    volume_mounts: Vec<Mount>,
    volume_devices: Vec<Mount>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mount {
    name: CompactString,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Probe {
    period_seconds: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: CompactString,
    value: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ResizePolicy {
    resource_name: CompactString,
    restart_policy: CompactString,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    phase: PodPhase,
    reason: CompactString,
    message: Option<String>,
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
    init_container_statuses: Vec<StatusContainer>,
    container_statuses: Vec<StatusContainer>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Condition {
    r#type: CompactString,
    status: CompactString,
    reason: CompactString,
    message: CompactString,
    last_transition_time: Option<CompactString>,
    observed_generation: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct StatusContainer {
    name: CompactString,
    image: CompactString,
    #[serde(rename = "imageID")]
    image_id: String,
    #[serde(rename = "containerID")]
    container_id: String,
    ready: bool,
    started: Option<bool>,
    restart_count: i64,
    resources: Option<Box<Resources>>,
    state: State,
    last_state: State,
}

#[derive(Default, Deserialize)]
struct State {
    running: Option<serde::de::IgnoredAny>,
    waiting: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Detail {
    reason: CompactString,
    message: CompactString,
    exit_code: i64,
    started_at: Option<CompactString>,
    finished_at: Option<CompactString>,
}

/// Zero if the container never started: the kubelet then reports no start, or the epoch.
fn compute_run_seconds(exit: &Detail) -> u32 {
    let [start, end] = [&exit.started_at, &exit.finished_at].map(|time| time.as_deref().and_then(Time::parse));
    match (start, end) {
        (Some(start), Some(end)) if start.0 > 0 => end.since(start).as_secs().try_into().unwrap_or(u32::MAX),
        _ => 0,
    }
}

impl From<Wire> for Pod {
    fn from(Wire { metadata, spec, mut status }: Wire) -> Pod {
        let interrupted = is_interrupted(&status);
        let condition = |kind: &str| status.conditions.iter().find(|condition| condition.r#type == kind);
        let gates = || spec.readiness_gates.iter().map(|gate| gate.condition_type.as_str());
        let ready = condition("Ready").filter(|ready| ready.status == "True");
        let unschedulable = condition("PodScheduled").filter(|scheduled| scheduled.status == "False");
        let resize_obstacle =
            [condition("PodResizePending"), condition("PodResizeInProgress").filter(|c| c.reason == "Error")]
                .into_iter()
                .flatten()
                .find(|condition| condition.observed_generation.is_none_or(|seen| seen >= metadata.generation));

        let group_size = spec
            .containers
            .iter()
            .flat_map(|container| &container.env)
            .find(|variable| variable.name == env::GROUP_SIZE);
        let group_size = group_size.and_then(|size| size.value.parse().ok()).unwrap_or(1).clamp(1, tapp_api::MAX_PODS);

        let mut statuses = std::mem::take(&mut status.container_statuses);
        statuses.append(&mut status.init_container_statuses);
        let restarts =
            statuses.iter().fold(0u32, |sum, status| sum.saturating_add(status.restart_count.try_into().unwrap_or(0)));
        let last_exit = statuses
            .iter()
            .find_map(|status| status.last_state.terminated.as_ref().filter(|ended| ended.exit_code != 0));
        let last_exit = last_exit.map(|ended| exit(ended).detail);
        let last_exits = statuses.iter().filter_map(|status| status.last_state.terminated.as_ref());
        let unready_since = condition("Ready")
            .filter(|ready| ready.status != "True")
            .and_then(|ready| Time::parse(ready.last_transition_time.as_deref()?));
        let last_exit_at = last_exits.filter_map(|exit| Time::parse(exit.finished_at.as_deref()?)).max();
        let last_exit_at = last_exit_at.filter(|time| Some(*time + READINESS_TIMEOUT) >= unready_since);
        // A crash shows in `state` first, and moves to `lastState` when the container is restarted.
        let exits = statuses
            .iter()
            .filter_map(|status| status.state.terminated.as_ref().or(status.last_state.terminated.as_ref()));
        let last_run_seconds = exits.max_by_key(|exit| &exit.finished_at).map_or(0, compute_run_seconds);
        let other_gates_open =
            gates().all(|gate| gate == GATE || condition(gate).is_some_and(|gate| gate.status == "True"));
        let claim_volumes = spec.volumes.iter().filter(|volume| volume.matches_claim_template(&metadata.name));
        let claim_volumes: ClaimNames = claim_volumes.map(|volume| volume.name.as_str()).collect();
        let mounts = spec
            .init_containers
            .iter()
            .chain(&spec.containers)
            .flat_map(|container| container.volume_mounts.iter().chain(&container.volume_devices));
        let mounted_claim_volumes =
            mounts.map(|mount| mount.name.as_str()).filter(|name| claim_volumes.contains(name)).collect();
        let mut containers = Vec::with_capacity(spec.init_containers.len() + spec.containers.len());
        let mut rules = spec.init_containers.iter().chain(&spec.containers).flat_map(|c| &c.restart_policy_rules);
        let restarts_all_containers = rules.any(|rule| rule.action == RestartAction::RestartAllContainers);
        let disruption = condition("DisruptionTarget").filter(|_| interrupted);
        let has_gate = gates().any(|gate| gate == GATE);
        let drainable = has_gate && !gates().any(|gate| gate.starts_with(AWS_GATE));
        for (init, list) in [(true, spec.init_containers), (false, spec.containers)] {
            for (index, spec) in list.into_iter().enumerate() {
                let status =
                    statuses.iter().position(|status| status.name == spec.name).map(|at| statuses.swap_remove(at));
                containers.push(container(init, index, spec, status));
            }
        }

        let managed = ManagedMetadata::read(&metadata, group_size > 1);
        let recorded_claims = managed.deferred_claim_templates.as_ref().or(managed.claim_templates.as_ref());

        Pod {
            identity: metadata.identity(),
            owner: metadata.controller().filter(|owner| owner.is_tapp()).map(TAppRef::from),
            followed_claims: recorded_claims.unwrap_or(&claim_volumes).compute_hash(),
            claim_volumes,
            mounted_claim_volumes,
            managed,
            group_size,
            pre_pull: metadata.label(label::PRE_PULL).and_then(Hash::parse),
            has_annotations: metadata.annotations.is_some(),
            labels: metadata.labels.as_ref().map_or_default(Into::into),
            finalizers: metadata.deletion_timestamp.as_ref().map_or_default(|_| metadata.finalizers[..].into()),
            other_gates_open,
            last_exit_at,
            last_run_seconds,
            terminating: metadata.deletion_timestamp.is_some(),
            force_deleted: metadata.deletion_grace_period_seconds == Some(0),
            grace_period: Duration::from_secs(spec.termination_grace_period_seconds.unwrap_or(30).unsigned_abs()),
            node: spec.node_name,
            phase: if interrupted { PodPhase::Failed } else { status.phase },
            interrupted,
            has_gate,
            drainable,
            gate: match condition(GATE) {
                None => ReadinessGate::Unset,
                Some(gate) if gate.status == "True" => ReadinessGate::Open,
                Some(gate) if gate.reason == GATE_CLOSED_REASON => ReadinessGate::Closed,
                Some(_) => ReadinessGate::ClosedExternally,
            },
            gate_index: status.conditions.iter().position(|condition| condition.r#type == GATE),
            has_conditions: !status.conditions.is_empty(),
            initialized: condition("Initialized").is_some_and(|initialized| initialized.status == "True"),
            ready: ready.is_some(),
            ready_index: status.conditions.iter().position(|condition| condition.r#type == "Ready"),
            ready_since: ready.and_then(|ready| Time::parse(ready.last_transition_time.as_deref()?)),
            // The scheduler stamps this too, so beside an old kubelet only the Ready condition's stamp is the kubelet's word.
            observed: condition("Ready")
                .and_then(|ready| ready.observed_generation)
                .and(status.observed_generation)
                .map(|seen| seen >= metadata.generation),
            rejection: unschedulable
                .or(disruption)
                .map(|condition| condition.message.to_string())
                .or(status.message.clone()),
            resize_in_progress: condition("PodResizeInProgress").is_some(),
            resize_obstacle: resize_obstacle.map(|condition| format!("{}: {}", condition.reason, condition.message)),
            last_exit,
            restarts,
            restarts_all_containers,
            containers,
        }
    }
}

/// An interrupted pod whose containers exit 0 on SIGTERM is reported as Succeeded, so the phase does not tell.
fn is_interrupted(status: &Status) -> bool {
    // `activeDeadlineSeconds` is the template's own limit, so reaching it is a failure of the workload.
    if !matches!(status.phase, PodPhase::Succeeded | PodPhase::Failed) || status.reason == "DeadlineExceeded" {
        return false;
    }
    let is_disruption = |condition: &Condition| condition.r#type == "DisruptionTarget" && condition.status == "True";
    // The runtime has lost the container, as when its node was reset.
    let is_lost = |exit: &Detail| exit.reason == "ContainerStatusUnknown" || exit.reason == "Unknown";
    !status.reason.is_empty()
        || status.conditions.iter().any(is_disruption)
        || status.container_statuses.iter().filter_map(|container| container.state.terminated.as_ref()).any(is_lost)
}

fn container(init: bool, index: usize, spec: SpecContainer, status: Option<StatusContainer>) -> Container {
    let kind = match (init, spec.restart_policy.as_str()) {
        (false, _) => ContainerKind::Main,
        (true, "Always") => ContainerKind::Sidecar,
        (true, _) => ContainerKind::Init,
    };
    let restarts_on = |resource: &str| {
        spec.resize_policy
            .iter()
            .any(|policy| policy.resource_name == resource && policy.restart_policy == "RestartContainer")
    };
    Container {
        kind,
        index,
        pulls_always: spec.image_pull_policy == "Always",
        restarts_on_cpu: restarts_on("cpu"),
        restarts_on_memory: restarts_on("memory"),
        startup_period_seconds: spec
            .startup_probe
            .map(|probe| probe.period_seconds.unwrap_or(DEFAULT_PROBE_PERIOD_SECONDS)),
        status: status.map(|status| ContainerStatus {
            error: parse_container_error(&status, &spec.restart_policy_rules).map(Box::new),
            exited_permanently: kind == ContainerKind::Main
                && status.state.terminated.as_ref().is_some_and(|exit| {
                    exit.reason != RESTARTING_ALL_CONTAINERS
                        && is_permanent_exit(&spec.restart_policy, &spec.restart_policy_rules, exit.exit_code)
                }),
            names_image: is_same_image(&status.image, &spec.image),
            running: status.state.running.is_some(),
            started: status.started == Some(true),
            ready: status.ready,
            id: status.container_id,
            image_id: status.image_id,
            resources: status.resources,
        }),
        resources: spec.resources,
        name: spec.name,
        image: spec.image,
    }
}

fn exit(ended: &Detail) -> ContainerError {
    let detail = format!("exit code {} ({}) {}", ended.exit_code, ended.reason, ended.message);
    ContainerError { kind: ContainerErrorKind::Exit, detail: detail.trim().to_owned() }
}

fn parse_container_error(status: &StatusContainer, rules: &[RestartRule]) -> Option<ContainerError> {
    if let Some(ended) = &status.state.terminated {
        // A restart of all containers is no error by itself. If it repeats, the restart counts show it.
        let restarts_all = ended.reason == RESTARTING_ALL_CONTAINERS
            || find_restart_action(rules, ended.exit_code) == Some(RestartAction::RestartAllContainers);
        return (ended.exit_code != 0 && !restarts_all).then(|| exit(ended));
    }
    let waiting = status.state.waiting.as_ref()?;
    let kind = match waiting.reason.as_str() {
        "" | "ContainerCreating" | "PodInitializing" | RESTARTING_ALL_CONTAINERS => return None,
        "ImagePullBackOff" => ContainerErrorKind::PullBackOff,
        "ErrImagePull"
        | "ErrImageNeverPull"
        | "InvalidImageName"
        | "RegistryUnavailable"
        | "SignatureValidationFailed" => ContainerErrorKind::Pull,
        "CrashLoopBackOff" => {
            return Some(ContainerError {
                kind: ContainerErrorKind::CrashLoop,
                ..exit(status.last_state.terminated.as_ref().unwrap_or(waiting))
            });
        }
        _ => ContainerErrorKind::Config,
    };
    Some(ContainerError { kind, detail: waiting.message.to_string() })
}
