//! Pre-pull: a short-lived pod brings the new images to a node before any pod there is drained.

use super::ProposedUpdate;
use crate::{
    action::{Action, PullResult},
    cache::{PrePullPod, Snapshot},
    instance::InstanceState,
    manifest::{PULL_COMMAND, PULL_CONTAINER, build_pre_pull_spec},
    plan::{
        block_reason::BlockReason,
        context::PlanContext,
        output::{CheckResult, StageOutput, Verdict, enqueue_action},
    },
    spec::InstanceRevision,
};
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};
use tapp_state::{
    Time,
    diff::PodUpdate,
    model::{
        image::is_same_image,
        pod::{Container, ContainerErrorKind, ContainerKind},
        template::Hash,
    },
};

/// After this long a pull stops counting against the window, so that a slow node delays only its own pods.
const SLOW_PULL_THRESHOLD: Duration = Duration::from_mins(1);
/// Long enough for an image of tens of gigabytes.
const PULL_TIMEOUT: Duration = Duration::from_mins(30);
/// The kubelet may garbage-collect an image that nothing runs.
const PULL_RESULT_LIFETIME: Duration = Duration::from_mins(15);
const SKIPPED_NOTE_PREFIX: &str = "pre-pull was skipped";
const MAX_CONCURRENT_PULLS: usize = 32;
const MAX_CONCURRENT_PULLS_WITH_SLOW: usize = 4 * MAX_CONCURRENT_PULLS;

/// The pulls of one plan. They run ahead of the rollout by twice the budget plus one.
#[derive(Default)]
pub struct PrePullWindow {
    /// Instances that wait for the budget, or for a pull that is not slow.
    waiting_count: u32,
    /// The pre-pull pods that are needed, and how many of them are not slow.
    needed: BTreeSet<Hash>,
    prompt_count: usize,
    /// What some instance is moving to, or is unavailable on.
    revisions_on_trial: BTreeSet<InstanceRevision>,
    /// Memoizes the spec of a pre-pull pod, and its hash, by template and images.
    specs: BTreeMap<(Hash, Vec<String>), (Hash, Arc<Value>)>,
}

/// How far one pod's images are on its node.
enum PullState<'a> {
    Ended(PullResult),
    Failing(&'a str),
    /// With the time at which that changes with no event.
    InProgress(Option<Time>),
}

#[derive(PartialEq)]
pub enum Cleanup {
    /// For a plan that has not considered every instance.
    Finished,
    FinishedAndUnused,
}

impl PrePullWindow {
    pub fn new(context: &PlanContext) -> PrePullWindow {
        let exposed = context.instances.filter_ranges(InstanceState::is_exposed);
        PrePullWindow {
            revisions_on_trial: exposed.map(|range| range.first.state.update_revision).collect(),
            ..PrePullWindow::default()
        }
    }

    /// Whether one more pull may begin, for an instance whose budget is `limit`.
    pub fn is_open(&self, snapshot: &Snapshot, limit: u32) -> bool {
        snapshot.spec.pre_pull
            && self.waiting_count <= limit.saturating_mul(2)
            && self.prompt_count < MAX_CONCURRENT_PULLS
            && self.needed.len() < MAX_CONCURRENT_PULLS_WITH_SLOW
    }

    pub fn record_waiting_instance(&mut self) {
        self.waiting_count += 1;
    }

    pub fn record_trial(&mut self, revision: InstanceRevision) {
        self.revisions_on_trial.insert(revision);
    }

    /// Allows once each pod's new images are on its node. Where pre-pull was skipped, one instance goes first.
    pub fn check_images(&mut self, context: &PlanContext, proposal: &ProposedUpdate) -> CheckResult {
        let ProposedUpdate { instance, target, updates, request } = *proposal;
        let may_begin = instance.state.is_updating() || self.is_open(context, request.limit);
        let (mut result, mut is_skipped, mut has_prompt_pull) = (CheckResult::default(), false, false);
        for (tracked, update) in instance.pods.iter().zip(updates) {
            let images = &update.diff.new_images;
            let Some(node) = tracked.pod.node.as_ref().filter(|_| context.spec.pre_pull && !images.is_empty()) else {
                continue;
            };
            let (key, spec) = self.build_spec(context, update, node);
            let pre_pull = context.tapp.pre_pull_pods.get(&key).filter(|pre_pull| !pre_pull.pod.terminating);
            let (mut output, is_slow) = match get_pull_state(context, key, node, images) {
                PullState::Ended(result) => {
                    is_skipped |= result != PullResult::Pulled;
                    continue;
                }
                PullState::Failing(message) => {
                    let stall = BlockReason::ImageUnpullable {
                        pod: tracked.pod.name().into(),
                        node: node.clone(),
                        message: message.into(),
                    };
                    // An image that no node can pull must not be tried on them all.
                    let is_pulled_elsewhere =
                        context.tapp.dry_runs.pulls.values().any(|(result, _)| *result == PullResult::Pulled);
                    let wait = StageOutput::from_wait(tracked.index, BlockReason::PullFailed(node.clone()));
                    (StageOutput::from_stall(stall) + wait, is_pulled_elsewhere)
                }
                PullState::InProgress(_) if pre_pull.is_none() && !may_begin && !self.needed.contains(&key) => {
                    result.verdict = Verdict::Blocked;
                    continue;
                }
                PullState::InProgress(requeue_at) => {
                    let wait = StageOutput::from_wait(tracked.index, BlockReason::Pull(node.clone()));
                    let is_slow = pre_pull.is_some_and(|pre_pull| context.now >= pre_pull.since + SLOW_PULL_THRESHOLD);
                    (wait + StageOutput::from_requeue(requeue_at), is_slow)
                }
            };
            has_prompt_pull |= !is_slow;
            if self.needed.insert(key) {
                self.prompt_count += usize::from(!is_slow);
                if !context.tapp.pre_pull_pods.contains_key(&key) {
                    output += enqueue_action(context, Action::CreatePrePullPod { key, node: node.clone(), spec });
                }
            }
            result = result + CheckResult::block(output);
        }

        let revision = target.get_instance_revision(instance.ordinal);
        let is_on_trial =
            self.revisions_on_trial.contains(&revision) && !context.rollout.proven_revisions.contains(&revision);
        let awaits_trial =
            result.is_allowed() && is_skipped && is_on_trial && !instance.state.is_updating() && !request.is_exposed;
        if awaits_trial {
            result = CheckResult::block(StageOutput::from_wait(instance.get_leader_index(), BlockReason::ImageTrial));
        }
        if has_prompt_pull || awaits_trial {
            self.record_waiting_instance();
        }
        result
    }

    /// The key of the pre-pull pod that brings the update's new images to `node`, and its spec.
    fn build_spec(&mut self, snapshot: &Snapshot, update: &PodUpdate, node: &str) -> (Hash, Arc<Value>) {
        let images = &update.diff.new_images;
        let (spec_hash, spec) = self.specs.entry((update.to.hash, images.clone())).or_insert_with(|| {
            let spec = build_pre_pull_spec(&update.to.json(), images);
            (Hash::of(&spec.to_string()), Arc::new(spec))
        });
        (Hash::of(&format!("{} {node} {spec_hash}", snapshot.tapp.identity.uid)), spec.clone())
    }
}

fn get_pull_state<'a>(snapshot: &Snapshot<'a>, key: Hash, node: &str, images: &[String]) -> PullState<'a> {
    let recorded = snapshot.tapp.dry_runs.pulls.get(&key);
    let recorded = recorded
        .filter(|(result, time)| *result != PullResult::Pulled || snapshot.now.since(*time) < PULL_RESULT_LIFETIME);
    match (recorded, snapshot.tapp.pre_pull_pods.get(&key)) {
        _ if are_images_running(snapshot, node, images) => PullState::Ended(PullResult::Pulled),
        (Some((result, _)), _) => PullState::Ended(result.clone()),
        (None, Some(pre_pull)) if !pre_pull.pod.terminating => read_pre_pull_pod(pre_pull, snapshot.now),
        (None, _) => PullState::InProgress(None),
    }
}

fn are_images_running(snapshot: &Snapshot, node: &str, images: &[String]) -> bool {
    let list_templates =
        || snapshot.tapp.node_templates.list_on_node(node).filter_map(|hash| snapshot.dependents.templates.get(hash));
    images.iter().all(|image| {
        list_templates().flat_map(|template| &template.images).any(|running| is_same_image(running, image))
    })
}

fn read_pre_pull_pod(pre_pull: &PrePullPod, now: Time) -> PullState<'_> {
    let pod = &pre_pull.pod;
    let list_own_containers = || pod.containers.iter().filter(|container| container.name.starts_with(PULL_CONTAINER));
    let skip = |cause: &str| {
        PullState::Ended(PullResult::Skipped { node: pod.node.clone().unwrap_or_default(), cause: cause.into() })
    };
    // CRI-O finds the command missing before it creates a container, and so reports no image id.
    let is_pulled = |container: &Container| {
        !container.get_image_id().is_empty()
            || container.get_error().is_some_and(|error| error.detail.contains(PULL_COMMAND))
    };
    let config_error = list_own_containers()
        .filter_map(Container::get_error)
        .find(|error| error.kind == ContainerErrorKind::Config && !error.detail.contains(PULL_COMMAND));
    let has_injected_init =
        pod.containers.iter().any(|container| container.kind != ContainerKind::Main && container.status.is_some());
    let [slow_at, timeout_at] =
        [SLOW_PULL_THRESHOLD, PULL_TIMEOUT].map(|delay| (pre_pull.since + delay).filter_future(now));

    if list_own_containers().all(is_pulled) {
        PullState::Ended(PullResult::Pulled)
    } else if let Some(message) = &pre_pull.pull_error {
        PullState::Failing(message)
    } else if let Some(error) = config_error {
        // The real pod has the same security context, so its container would not start either.
        if error.detail.contains("runAsNonRoot") { PullState::Failing(&error.detail) } else { skip(&error.detail) }
    } else if pod.is_terminal() {
        skip(pod.rejection.as_deref().unwrap_or("the pre-pull pod ended"))
    } else if has_injected_init && !pod.initialized && (pod.find_container_error().is_some() || slow_at.is_none()) {
        skip("an injected container holds up the pre-pull pod")
    } else if timeout_at.is_none() {
        skip("the pull took over 30 minutes")
    } else {
        PullState::InProgress(slow_at.or(timeout_at))
    }
}

pub fn delete_pre_pull_pods(snapshot: &Snapshot, window: &PrePullWindow, cleanup: Cleanup) -> StageOutput {
    let mut output = StageOutput::default();
    for (key, pre_pull) in &snapshot.tapp.pre_pull_pods {
        let result = match read_pre_pull_pod(pre_pull, snapshot.now) {
            PullState::Ended(result) => (!pre_pull.pod.terminating).then_some(result),
            _ if cleanup == Cleanup::FinishedAndUnused && !window.needed.contains(key) => None,
            _ => continue,
        };
        output += enqueue_action(snapshot, Action::DeletePrePullPod { key: *key, pod: pre_pull.pod.clone(), result });
    }
    output
}

/// These notes stay for as long as the revision does, whichever controller wrote them.
pub fn note_skipped_pulls(snapshot: &Snapshot) -> StageOutput {
    let (status, mut output) = (&snapshot.tapp.status, StageOutput::default());
    if status.update_revision.as_ref() == Some(snapshot.get_update_name()) {
        output.notes.extend(status.notes.iter().filter(|note| note.starts_with(SKIPPED_NOTE_PREFIX)).cloned());
    }
    for (result, _) in snapshot.tapp.dry_runs.pulls.values() {
        if let PullResult::Skipped { node, cause } = result {
            output.notes.push(format!("{SKIPPED_NOTE_PREFIX} on node {node}: {cause}"));
        }
    }
    output
}
