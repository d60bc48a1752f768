//! The writes to a pod, and their JSON Patches. These name no `resourceVersion`, so other writers cause no conflict.

mod builder;

pub use builder::PatchBuilder;

use crate::{
    diff::{PodUpdate, RecreateCause, format_resource_updates},
    model::{
        claim_names::ClaimNames,
        managed_metadata::{Baseline, BaselineContainer},
        pod::{Container, GATE_CLOSED_REASON, Pod, ReadinessGate},
        resources::ResourceUpdates,
        template::Hash,
        time::Time,
    },
    tracked_pod::DisruptionLevel,
};
use builder::{ANNOTATIONS, LABELS};
use serde_json::{Value, json};
use std::sync::Arc;
use tapp_api::names::{GATE, annotation, label};

/// A write to one of our pods. All but resizes and `Delete` test and increment its sequence number.
#[derive(Clone, Debug)]
pub enum PodWrite {
    /// Sets our readiness gate to False.
    CloseGate,
    /// Sets our readiness gate to True, and drops the baseline.
    OpenGate,
    /// Only increments the sequence number, so that an unconfirmed write can no longer be applied.
    Fence,
    /// Ends the time in which a group's member may exit without that being a crash.
    Settle,
    /// Sets the images, if any, with the labels and annotations.
    Patch(Arc<PodUpdate>),
    /// Records that the pod counts as following these claim templates, though it was created with others.
    DeferClaims(ClaimNames),
    /// Records a resize before it is sent, since the `resize` subresource drops metadata.
    AnnotateResize(ResourceUpdates),
    /// Sets CPU and memory.
    Resize {
        /// The new values.
        resources: ResourceUpdates,
        /// The template that they come from.
        to: Hash,
    },
    /// Restores the running values, so that the kubelet cannot restart a serving container once the node has capacity.
    WithdrawResize {
        /// The running values.
        resources: ResourceUpdates,
        /// Why the kubelet deferred the resize.
        cause: String,
    },
    /// Deletes the pod.
    Delete(DeletionReason),
}

/// Why a pod is deleted.
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum DeletionReason {
    /// An update needs a new pod.
    #[strum(to_string = "{0}")]
    Update(RecreateCause),
    /// Its ordinal is not below `spec.replicas`.
    #[strum(to_string = "scaled down")]
    Excess,
    /// Its instance is stopped.
    #[strum(to_string = "spec.statuses says Killed")]
    Killed,
    /// It is terminal, and is replaced.
    #[strum(to_string = "it has ended, and runs again")]
    Ended,
    /// It is terminal, and is not replaced.
    #[strum(to_string = "it has finished")]
    Finished,
    /// Its whole group is recreated.
    #[strum(to_string = "a member of its group was lost or crashed")]
    GroupRestart,
    /// It is terminating, and no kubelet will confirm that.
    #[strum(to_string = "its node is lost, and forceDeletePod is set")]
    NodeLost,
    /// Its name has a member index that its group lacks.
    #[strum(to_string = "it is no member of its instance")]
    Stray,
    /// A DELETE of it may still be applied.
    #[strum(to_string = "an earlier delete got no answer")]
    Unconfirmed,
}

/// The labels that identify a pod, as keys and values.
pub type IdentityLabels = Vec<(&'static str, String)>;

impl PodWrite {
    /// What the write does to the service of `pod`.
    pub fn get_disruption_level(&self, pod: &Pod) -> DisruptionLevel {
        match self {
            Self::OpenGate | Self::Fence | Self::Settle | Self::DeferClaims(_) | Self::WithdrawResize { .. } => {
                DisruptionLevel::None
            }
            Self::Patch(update) if update.images.is_empty() => DisruptionLevel::None,
            Self::Resize { resources, .. } if pod.is_restarted_by(resources) => DisruptionLevel::Stop,
            Self::AnnotateResize(_) | Self::Resize { .. } => DisruptionLevel::Resize,
            Self::CloseGate => DisruptionLevel::Drain,
            Self::Patch(_) => DisruptionLevel::Stop,
            Self::Delete(_) => DisruptionLevel::Delete,
        }
    }

    /// The subresource that takes the write. None for the pod itself.
    pub fn get_subresource(&self) -> Option<&'static str> {
        match self {
            Self::CloseGate | Self::OpenGate | Self::Fence | Self::Settle => Some("status"),
            Self::Resize { .. } | Self::WithdrawResize { .. } => Some("resize"),
            Self::Patch(_) | Self::DeferClaims(_) | Self::AnnotateResize(_) | Self::Delete(_) => None,
        }
    }

    /// None for `Delete`, which is no patch.
    pub fn build_patch(
        &self,
        pod: &Pod,
        identity_labels: impl Fn() -> IdentityLabels,
        now: Time,
    ) -> Option<PatchBuilder> {
        Some(match self {
            Self::CloseGate => build_close_gate_patch(pod, now),
            Self::OpenGate => build_open_gate_patch(pod, now),
            Self::Fence => build_fence(pod),
            Self::Settle => build_settle_patch(pod),
            Self::Patch(update) => add_update(build_update_guard(pod, update), pod, update, identity_labels),
            Self::DeferClaims(names) => build_fence(pod).annotate(annotation::DEFERRED_CLAIM_TEMPLATES, names.as_str()),
            Self::AnnotateResize(resources) => build_fence(pod).annotate(annotation::RESIZE, json!(resources)),
            Self::Resize { resources, .. } | Self::WithdrawResize { resources, .. } => {
                build_resize_patch(pod, resources)
            }
            Self::Delete(_) => return None,
        })
    }

    /// Why `pod` is written, for logs and events.
    pub fn format_reason(&self, pod: &Pod) -> String {
        match self {
            Self::CloseGate => "its containers are to be stopped".into(),
            Self::OpenGate if pod.managed.baseline.is_some() => "its new containers have started".into(),
            Self::OpenGate => format!("no update or deletion is pending; setting readiness gate {GATE}=True"),
            Self::Fence => "an earlier write got no answer".into(),
            Self::Settle => "its group's update is over".into(),
            Self::Patch(update) => update.format_description(),
            Self::DeferClaims(_) => "its volumes differ from spec.volumeClaimTemplates".into(),
            Self::AnnotateResize(resources) | Self::Resize { resources, .. } => format_resource_updates(resources),
            Self::WithdrawResize { cause, .. } => cause.clone(),
            Self::Delete(reason) => reason.to_string(),
        }
    }
}

fn build_uid_guard(pod: &Pod) -> PatchBuilder {
    let patch = PatchBuilder::new(&pod.identity.uid);
    if pod.has_annotations { patch } else { patch.create_map(&ANNOTATIONS) }
}

fn build_sequence_guard(pod: &Pod) -> PatchBuilder {
    build_uid_guard(pod).test(&["metadata", "annotations", annotation::SEQUENCE], pod.managed.sequence.clone())
}

fn build_fence(pod: &Pod) -> PatchBuilder {
    build_sequence_guard(pod).annotate(annotation::SEQUENCE, pod.managed.compute_next_sequence())
}

fn build_gate_patch(pod: &Pod, condition: Value) -> PatchBuilder {
    // The kubelet keeps conditions that are not its own in front, so there it stays.
    let Some(index) = pod.gate_index.map(|index| index.to_string()) else {
        return build_fence(pod).add(&["status", "conditions", "0"], condition);
    };
    build_fence(pod)
        .test(&["status", "conditions", &index, "type"], GATE)
        .replace(&["status", "conditions", &index], condition)
}

fn build_close_gate_patch(pod: &Pod, now: Time) -> PatchBuilder {
    let time = now.format_rfc3339();
    let condition =
        json!({ "type": GATE, "status": "False", "reason": GATE_CLOSED_REASON, "lastTransitionTime": time });
    let patch = build_gate_patch(pod, condition);
    if pod.group_size > 1 { patch.annotate(annotation::SETTLING_SINCE, time) } else { patch }
}

fn build_open_gate_patch(pod: &Pod, now: Time) -> PatchBuilder {
    let time = now.format_rfc3339();
    let mut patch = build_gate_patch(pod, json!({ "type": GATE, "status": "True", "lastTransitionTime": time }));
    if pod.managed.baseline.is_some() {
        patch = patch.set_key(ANNOTATIONS, annotation::BASELINE, None);
    }
    // However long the update took, the group gets its full time to settle.
    if pod.managed.settling_since.is_some() {
        patch = patch.annotate(annotation::SETTLING_SINCE, time);
    }
    if pod.gate != ReadinessGate::Unset {
        patch = patch.annotate(annotation::PLANNED_RESTARTS, pod.count_planned_restarts());
    }
    patch
}

fn build_settle_patch(pod: &Pod) -> PatchBuilder {
    let patch = build_fence(pod).set_key(ANNOTATIONS, annotation::SETTLING_SINCE, None);
    if pod.ready { patch.annotate(annotation::PLANNED_RESTARTS, pod.restarts) } else { patch }
}

/// A kubelet that saw the gate open for a moment may have raised Ready since, so an image patch tests that it is False.
fn build_update_guard(pod: &Pod, update: &PodUpdate) -> PatchBuilder {
    match pod.ready_index.map(|index| index.to_string()) {
        Some(index) if pod.drainable && !update.images.is_empty() => build_fence(pod)
            .test(&["status", "conditions", &index, "type"], "Ready")
            .test(&["status", "conditions", &index, "status"], "False"),
        _ => build_fence(pod),
    }
}

/// The patch of `update` for a dry run, which needs no fence.
pub fn build_dry_run_patch(
    pod: &Pod,
    update: &PodUpdate,
    identity_labels: impl Fn() -> IdentityLabels,
) -> PatchBuilder {
    add_update(build_uid_guard(pod), pod, update, identity_labels)
}

fn add_update(
    mut patch: PatchBuilder,
    pod: &Pod,
    update: &PodUpdate,
    identity_labels: impl Fn() -> IdentityLabels,
) -> PatchBuilder {
    for (map, changes) in [(LABELS, &update.diff.labels), (ANNOTATIONS, &update.diff.annotations)] {
        for (key, value) in changes {
            patch = patch.set_key(map, key, value.as_deref());
        }
    }
    // A template may have named one of our labels, and an adopted pod lacks some.
    if !update.diff.labels.is_empty() || !pod.managed.labelled {
        patch = patch.set_labels(identity_labels());
    }
    if let Some(names) = &update.claim_templates {
        patch = patch.annotate(annotation::CLAIM_TEMPLATES, names.as_str());
        patch = patch.set_key(ANNOTATIONS, annotation::DEFERRED_CLAIM_TEMPLATES, None);
    }
    for (name, image) in &update.images {
        let Some(container) = pod.container(name) else { continue };
        let (list, index) = (container.list(), &container.index.to_string());
        patch = patch.test(&["spec", list, index, "name"], name.as_str());
        patch = patch.add(&["spec", list, index, "image"], image.as_str());
    }
    if !update.images.is_empty() {
        patch = patch.annotate(annotation::BASELINE, json!(compute_baseline(pod, update)));
    }
    if pod.managed.resize.is_some() {
        patch = patch.set_key(ANNOTATIONS, annotation::RESIZE, None);
    }
    if pod.managed.restart.is_some() {
        patch = patch.set_key(ANNOTATIONS, annotation::RESTART, None);
    }
    patch.set_key(LABELS, label::TEMPLATE_HASH, Some(&update.to.hash.to_string()))
}

fn compute_baseline(pod: &Pod, update: &PodUpdate) -> Baseline {
    let mut baseline = pod.managed.baseline.as_deref().cloned().unwrap_or_else(|| {
        let record_container = |container: &Container| {
            let (image_id, container_id) = (container.get_image_id().into(), container.id().into());
            let baseline =
                BaselineContainer { image: container.image.clone(), image_id, container_id, superseded: None };
            (container.name.clone(), baseline)
        };
        let containers = pod.list_long_running_containers().map(record_container).collect();
        Baseline { containers, patches: 0, restarts: pod.are_containers_ready().then_some(pod.restarts) }
    });
    if baseline.patches > 0 {
        for (name, before) in baseline.containers.iter_mut().filter(|(name, _)| update.images.contains_key(*name)) {
            before.superseded = pod.container(name).map(|container| container.id().into());
        }
    }
    baseline.patches = baseline.patches.saturating_add(1);
    baseline
}

/// The subresource drops metadata, so this tests the sequence number but cannot increment it.
pub fn build_resize_patch(pod: &Pod, resources: &ResourceUpdates) -> PatchBuilder {
    let mut patch = build_sequence_guard(pod);
    for (name, values) in resources {
        let Some(container) = pod.container(name) else { continue };
        let (list, index) = (container.list(), &container.index.to_string());
        patch = patch.test(&["spec", list, index, "name"], name.as_str());
        for section in ["limits", "requests"] {
            let has_section = container.resources.as_ref().is_some_and(|resources| resources.has_section(section));
            if !has_section && values.keys().any(|field| field.get_section() == section) {
                patch = patch.create_map(&["spec", list, index, "resources", section]);
            }
        }
        for (field, value) in values {
            patch =
                patch.add(&["spec", list, index, "resources", field.get_section(), field.get_resource()], json!(value));
        }
    }
    patch
}
