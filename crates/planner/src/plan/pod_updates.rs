//! What each pod of an instance needs to reach a revision. It does not depend on the budget.

use super::{
    claims::{detach::list_mounted_claim_templates, legacy_volumes::needs_claim_deferral},
    output::{CheckResult, StageOutput, require_response},
    preconditions::dry_run::find_refusal,
};
use crate::{
    action::{Action, Check},
    cache::Snapshot,
    instance::Instance,
    manifest::NewPod,
    spec::{InstanceRevision, Revision},
    tracking::{Failure, NodeInfo},
};
use std::sync::Arc;
use tapp_api::Reason;
use tapp_state::{
    diff::{
        Capabilities, PodUpdate, RecreateCause, TemplateDiff, compute_pod_update, diff_templates,
        inferred_template::infer_template,
    },
    model::{
        pod::{ContainerKind, Pod},
        template::Template,
    },
    tracked_pod::{Inspection, TrackedPod},
};

/// The first Kubernetes minor version whose kubelet restarts a sidecar for a new image.
const MIN_SIDECAR_RESTART_MINOR: u32 = 32;

/// One update for each pod, in the same order. The error has the requests whose answers are needed first.
pub fn compute_pod_updates(
    snapshot: &Snapshot,
    instance: &Instance,
    target: &Revision,
) -> Result<Vec<Arc<PodUpdate>>, CheckResult> {
    let (mut updates, mut unmet) = (Vec::with_capacity(instance.pods.len()), CheckResult::default());
    let is_group_resized = instance.pods.iter().any(|tracked| tracked.pod.group_size != target.layout.group_size);
    for tracked in instance.pods {
        match compute_member_update(snapshot, tracked, target) {
            Ok(mut update) => {
                let has_exited_container = matches!(update.recreate, Some(RecreateCause::ExitedContainer(_)));
                if is_group_resized {
                    update.recreate = Some(RecreateCause::GroupSize);
                } else if update.is_disruptive() && instance.has_terminal_pod() && !has_exited_container {
                    update.recreate = Some(RecreateCause::Ended);
                }
                updates.push(Arc::new(update));
            }
            Err(result) => unmet = unmet + result,
        }
    }
    if unmet.is_allowed() { Ok(updates) } else { Err(unmet) }
}

/// Whether an earlier diff has shown that the instance cannot move without the budget.
pub fn is_known_to_disrupt(snapshot: &Snapshot, instance: &Instance, target: InstanceRevision) -> bool {
    let diffs = snapshot.tapp.template_diffs.borrow();
    instance.pods.iter().any(|tracked| {
        let diff = tracked
            .pod
            .managed
            .template
            .and_then(|from| diffs.get(&(from, target.get_template_hash(tracked.index.member))));
        diff.is_some_and(|diff| diff.is_disruptive()) || tracked.pod.followed_claims != target.claims
    })
}

fn compute_member_update(
    snapshot: &Snapshot,
    tracked: &TrackedPod,
    target: &Revision,
) -> Result<PodUpdate, CheckResult> {
    let template =
        target.get_nearest_template(tracked.index).ok_or_else(|| CheckResult::block(StageOutput::default()))?;
    let diff = compute_template_diff(snapshot, tracked, &NewPod::new(target, tracked.index, template.clone()))?;
    let pod = &tracked.pod;
    let mut capabilities = Capabilities {
        policy: snapshot.spec.update_policy,
        resizes: snapshot.settings.can_resize,
        resize_refusal: snapshot.tapp.dry_runs.unresizable.get(&template.hash),
        restarts_sidecars: true,
    };
    let mut update = compute_pod_update(pod, template.clone(), diff.clone(), &capabilities);
    if let Some(node) = find_node_to_check(pod, &update) {
        capabilities.restarts_sidecars = match snapshot.tapp.nodes.get(node) {
            Some((NodeInfo::Present { kubelet_minor, .. }, _)) => *kubelet_minor >= MIN_SIDECAR_RESTART_MINOR,
            Some((NodeInfo::NotFound | NodeInfo::Forbidden, _)) => false,
            None => {
                return Err(require_response(
                    snapshot,
                    Action::FetchNode(node.clone()),
                    Reason::WriteRefused,
                    "cannot read a node",
                ));
            }
        };
        update = compute_pod_update(pod, template.clone(), diff, &capabilities);
    }
    Ok(add_claim_change(snapshot, update, tracked, target))
}

/// The node, if `update` restarts a sidecar and its kubelet may be too old. One that reports a generation is not.
fn find_node_to_check<'a>(pod: &'a Pod, update: &PodUpdate) -> Option<&'a String> {
    let mut restarted = update.images.keys().filter_map(|name| pod.container(name));
    let restarts_sidecar = restarted.any(|container| container.kind == ContainerKind::Sidecar);
    if restarts_sidecar && update.recreate.is_none() && pod.observed.is_none() { pod.node.as_ref() } else { None }
}

/// Notes for the safeguards that the update of the pod goes without.
pub fn note_limitations(snapshot: &Snapshot, pod: &Pod, update: &PodUpdate) -> StageOutput {
    let node = pod.node.as_ref().and_then(|node| snapshot.tapp.nodes.get(node));
    match update.recreate {
        Some(RecreateCause::Sidecar(_)) if matches!(node, Some((NodeInfo::Forbidden, _))) => {
            StageOutput::from_note("the controller may not read nodes, so it recreates pods to update their sidecars")
        }
        None if !pod.drainable && !update.images.is_empty() => {
            StageOutput::from_note(format!("{} cannot be drained, and restarts while it is in service", pod.name()))
        }
        _ => StageOutput::default(),
    }
}

/// A pod's volumes are immutable, so other claim templates need a new pod.
fn add_claim_change(snapshot: &Snapshot, mut update: PodUpdate, tracked: &TrackedPod, target: &Revision) -> PodUpdate {
    let pod = &tracked.pod;
    if pod.followed_claims == target.get_instance_revision(tracked.index.ordinal).claims
        || needs_claim_deferral(snapshot, tracked)
    {
        return update;
    }
    let mounted = list_mounted_claim_templates(snapshot, tracked, target);
    if mounted == target.claim_names {
        update.claim_templates = Some(mounted);
    } else if !pod.has_started() {
        update.recreate = Some(RecreateCause::NeverStarted);
    } else if update.recreate != Some(RecreateCause::Requested) {
        update.recreate = Some(RecreateCause::ClaimTemplates {
            old: mounted.as_str().into(),
            new: target.claim_names.as_str().into(),
        });
    }
    update
}

fn compute_template_diff(
    snapshot: &Snapshot,
    tracked: &TrackedPod,
    new: &NewPod,
) -> Result<Arc<TemplateDiff>, CheckResult> {
    let (to, recreate_on) = (&new.template, &snapshot.spec.recreate_on);
    let known = if tracked.pod.managed.template == Some(to.hash) {
        Some(to)
    } else {
        snapshot.dependents.get_pod_template(&tracked.pod)
    };
    let from = match known {
        Some(template) => template.clone(),
        None => inspect_pod(snapshot, tracked, new)?,
    };
    let (tapp, pair) = (snapshot.tapp, (from.hash, to.hash));
    if let Some(diff) = tapp.template_diffs.borrow().get(&pair) {
        return Ok(diff.clone());
    }
    let memoize = |diff: TemplateDiff| tapp.template_diffs.borrow_mut().entry(pair).or_insert(Arc::new(diff)).clone();
    if known.is_none() || !tapp.pairs_to_normalize.borrow().contains(&pair) {
        let diff = diff_templates(&from, to, None, recreate_on);
        if known.is_none() || !diff.needs_normalizing() {
            return Ok(memoize(diff));
        }
        tapp.pairs_to_normalize.borrow_mut().insert(pair);
    }
    // The old template may have become invalid since.
    let old = match find_refusal(snapshot, Check::Normalize(from.hash)) {
        Some(_) => Ok(from.clone()),
        None => normalize_template(snapshot, &NewPod { template: from.clone(), ..new.clone() }),
    };
    match (old, normalize_template(snapshot, new)) {
        (Ok(old), Ok(new)) => Ok(memoize(diff_templates(&from, to, Some((&old, &new)), recreate_on))),
        (old, new) => Err(old.err().unwrap_or_default() + new.err().unwrap_or_default()),
    }
}

fn normalize_template(snapshot: &Snapshot, pod: &NewPod) -> Result<Arc<Template>, CheckResult> {
    let normalized = snapshot.tapp.dry_runs.normalized.get(&pod.template.hash).cloned();
    normalized.ok_or_else(|| {
        require_response(
            snapshot,
            Action::Normalize(pod.clone()),
            Reason::TemplateRefused,
            "the new template is refused",
        )
    })
}

/// Infers the template of a pod whose template is unknown, by comparing it with a dry run of `new`.
fn inspect_pod(snapshot: &Snapshot, tracked: &TrackedPod, new: &NewPod) -> Result<Arc<Template>, CheckResult> {
    let action = match &tracked.inspection {
        Some(Inspection::Compared { against, follows }) if *against == new.template.hash => return Ok(follows.clone()),
        Some(Inspection::Fetched(live)) => {
            let action = Action::Compare { new: new.clone(), live: live.clone() };
            // With no dry run to compare with, a pod that has exactly the template's values still matches.
            if snapshot.tapp.requests.get_failure(&action).is_some_and(Failure::is_refusal) {
                let inferred = infer_template(&new.template, &new.template.json(), live);
                if !diff_templates(&inferred, &new.template, None, &snapshot.spec.recreate_on).is_disruptive() {
                    return Ok(Arc::new(inferred));
                }
            }
            action
        }
        _ => Action::Inspect(tracked.index),
    };
    let problem =
        "its template is unknown, and the dry run to compare it with (which needs quota for one more pod) is refused";
    Err(require_response(snapshot, action, Reason::TemplateRefused, problem))
}
