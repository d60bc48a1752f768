//! The update of one pod: a template diff, narrowed by what that pod and its kubelet can do.

use super::{
    RecreateCause,
    template_diff::{TemplateDiff, parse_resources},
};
use crate::model::{
    claim_names::ClaimNames,
    image::Image,
    managed_metadata::RestartRequest,
    pod::{Container, ContainerKind, Pod},
    resources::ResourceUpdates,
    template::{RestartPolicy, Template, container, text},
};
use std::{collections::BTreeMap, sync::Arc};
use tapp_api::PodUpdatePolicy;

/// What one pod needs to reach a template.
#[derive(Clone, Debug)]
pub struct PodUpdate {
    /// The template to reach.
    pub to: Arc<Template>,
    /// The diff that it was narrowed from.
    pub diff: Arc<TemplateDiff>,
    /// Container name to the image to patch in, respellings that only restart included.
    pub images: BTreeMap<String, String>,
    /// The values to resize to, those of an unfinished resize included.
    pub resources: ResourceUpdates,
    /// Claim templates that the pod already has, and that its annotations must be made to name.
    pub claim_templates: Option<ClaimNames>,
    /// Set if the pod must be replaced. It overrides the rest.
    pub recreate: Option<RecreateCause>,
}

/// What the cluster can do to this pod.
pub struct Capabilities<'a> {
    /// `podUpdatePolicy`.
    pub policy: PodUpdatePolicy,
    /// Whether the API server has `pods/resize`.
    pub resizes: bool,
    /// The server's message, if it refused to resize a pod to this template.
    pub resize_refusal: Option<&'a String>,
    /// Whether the pod's kubelet restarts a sidecar for a new image.
    pub restarts_sidecars: bool,
}

/// Narrows `diff`, which leads to the template `to`, by what `pod` and its kubelet can do.
pub fn compute_pod_update(
    pod: &Pod,
    to: Arc<Template>,
    diff: Arc<TemplateDiff>,
    capabilities: &Capabilities,
) -> PodUpdate {
    let (images, resources) = (diff.images.clone(), diff.resources.clone());
    let mut update = PodUpdate { images, resources, claim_templates: None, recreate: None, to, diff };
    let mut cause = update.diff.recreate.clone().or(update.redirect_resize(pod));
    if update.diff.restart || pod.managed.restart.is_some() {
        cause = cause.or(update.add_restart(pod));
    }
    if cause.is_none() && !update.is_disruptive() && !pod.has_unapplied_image() {
        return update;
    }
    update.recreate = if !pod.has_started() {
        Some(RecreateCause::NeverStarted)
    } else if pod.managed.restart == Some(RestartRequest::Recreate) {
        Some(RecreateCause::Requested)
    } else {
        cause.or_else(|| update.find_recreate_cause(pod, capabilities))
    };
    update
}

impl PodUpdate {
    /// Whether the pod's labels and annotations do not yet record this update.
    pub fn is_pending(&self, pod: &Pod) -> bool {
        pod.managed.template != Some(self.to.hash) || pod.managed.requires_update() || self.claim_templates.is_some()
    }

    /// Whether it does more than patch labels and annotations.
    pub fn is_disruptive(&self) -> bool {
        self.recreate.is_some() || !self.images.is_empty() || !self.resources.is_empty()
    }

    /// Whether it takes the pod out of service.
    pub fn stops_containers(&self, pod: &Pod) -> bool {
        self.recreate.is_some() || !self.images.is_empty() || pod.is_restarted_by(&self.resources)
    }

    /// Whatever an earlier resize touched must end at this template's values too.
    fn redirect_resize(&mut self, pod: &Pod) -> Option<RecreateCause> {
        let (touched, template) = (pod.managed.resize.as_ref()?, self.to.json());
        for (name, field) in touched.iter().flat_map(|(name, values)| values.keys().map(move |field| (name, *field))) {
            let live = pod.container(name).and_then(|container| container.resources.as_ref()?.get(field));
            match parse_resources(container(&template, name)).get(field) {
                Some(value) => _ = self.resources.entry(name.clone()).or_default().insert(field, value),
                None if live.is_none() => {}
                None => {
                    return Some(RecreateCause::Unresizable(format!(
                        "resources.{field} of container {name} is removed"
                    )));
                }
            }
        }
        None
    }

    fn add_restart(&mut self, pod: &Pod) -> Option<RecreateCause> {
        let template = self.to.json();
        for running in pod.list_long_running_containers() {
            let written = container(&template, &running.name);
            if !written.is_null() && !self.images.contains_key(&running.name) {
                let Some(image) = respell_image(running, text(&written["image"])) else {
                    return Some(RecreateCause::Unrestartable(running.name.clone()));
                };
                self.images.insert(running.name.clone(), image);
            }
        }
        None
    }

    fn find_recreate_cause(&self, pod: &Pod, capabilities: &Capabilities) -> Option<RecreateCause> {
        if let Some(name) = self.images.keys().chain(self.resources.keys()).find(|name| pod.container(name).is_none()) {
            return Some(RecreateCause::MissingContainer(name.clone()));
        }
        // Whichever container the update is for, a new pod would have this one running.
        if let Some(exited) = pod.containers.iter().find(|container| container.has_exited_permanently()) {
            return Some(RecreateCause::ExitedContainer(exited.name.clone()));
        }
        let stuck_sidecar = |container: &&Container| {
            container.kind == ContainerKind::Sidecar && !(capabilities.restarts_sidecars && container.has_started())
        };
        if let Some(sidecar) = self.images.keys().filter_map(|name| pod.container(name)).find(stuck_sidecar) {
            return Some(RecreateCause::Sidecar(sidecar.name.clone()));
        }
        let reports_resources = pod
            .list_long_running_containers()
            .any(|container| container.status.as_ref().is_some_and(|status| status.resources.is_some()));
        let resizes = capabilities.resizes && reports_resources;
        let restarts = !self.images.is_empty() || pod.is_restarted_by(&self.resources);
        match capabilities.resize_refusal.filter(|_| !self.resources.is_empty()) {
            Some(message) => Some(RecreateCause::Unresizable(format!("resources changed ({message})"))),
            None if !self.resources.is_empty() && !resizes => Some(RecreateCause::NoResize),
            None if restarts && self.to.restart_policy != RestartPolicy::Always => Some(RecreateCause::RestartPolicy),
            None if capabilities.policy == PodUpdatePolicy::Recreate => Some(RecreateCause::Policy),
            None if restarts && !pod.drainable && capabilities.policy != PodUpdatePolicy::InPlaceOnly => {
                Some(RecreateCause::Undrainable)
            }
            None => None,
        }
    }

    /// What decides the kind of update, for people.
    pub fn format_description(&self) -> String {
        if let Some(cause) = &self.recreate {
            return cause.to_string();
        }
        let image = |name: &String| match self.diff.images.get(name) {
            Some(image) => format!("{name}: image {image}"),
            None => format!("{name}: restart"),
        };
        let mut parts: Vec<_> = self.images.keys().map(image).collect();
        parts.extend((!self.resources.is_empty()).then(|| format_resource_updates(&self.resources)));
        if parts.is_empty() {
            parts.extend(self.diff.labels.keys().map(|key| format!("label {key}")));
            parts.extend(self.diff.annotations.keys().map(|key| format!("annotation {key}")));
        }
        if parts.is_empty() { "it already matches the template".into() } else { parts.join(", ") }
    }
}

/// As text such as `app: requests.cpu 2`.
pub fn format_resource_updates(resources: &ResourceUpdates) -> String {
    let values = resources
        .iter()
        .flat_map(|(name, values)| values.iter().map(move |(field, value)| format!("{name}: {field} {value}")));
    values.collect::<Vec<_>>().join(", ")
}

/// Another spelling of the image that the container runs. The kubelet restarts a container when its spelling changes.
fn respell_image(container: &Container, written: &str) -> Option<String> {
    let (written, live, running) =
        (Image::parse(written), Image::parse(&container.image), Image::parse(container.get_image_id()));
    // A runtime may name the digest under another repository, where ours need not have it.
    let digest = live.digest.or(running.digest.filter(|_| running.same_repository(&live) && container.is_running()))?;
    if container.pulls_always && written.digest.is_none() {
        return None;
    }
    // The template's repository, since admission may rewrite it again.
    Some(match (live.tag, live.digest) {
        (Some(_), Some(_)) => format!("{}@{digest}", written.repository),
        _ => format!("{}:{}@{digest}", written.repository, written.tag.unwrap_or("latest")),
    })
}
