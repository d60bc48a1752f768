//! An update takes no pod off a Bound claim unless `detachClaims` lists its claim template.

use super::{
    legacy_volumes::list_former_claims,
    usage::{DetachedClaim, DetachedClaims, get_claim_use, get_claim_use_by, is_attached, list_recent_revisions},
};
use crate::{
    cache::Snapshot,
    instance::InstanceStates,
    plan::block_reason::{BlockReason, format_name_list},
    spec::{ClaimUse, Revision, parse_claim_index},
};
use std::collections::{BTreeMap, BTreeSet};
use tapp_state::{
    model::{
        claim_names::{ClaimNames, format_claim_name},
        pod_index::PodIndex,
    },
    tracked_pod::TrackedPod,
};

/// What the spec would do to Bound claims.
#[derive(Default)]
pub struct DetachCheck {
    /// The claims that an earlier controller left pods on, and that the spec does not give them.
    pub former_claims: DetachedClaims,
    /// By pod, the claim templates of the claims that the spec would detach, and that `detachClaims` does not list.
    unapproved: BTreeMap<PodIndex, Vec<String>>,
    pub stall: Option<BlockReason>,
}

pub fn check_detached_claims(snapshot: &Snapshot, instances: &InstanceStates) -> DetachCheck {
    let (spec, approved) = (snapshot.spec, &snapshot.spec.detach_claims);
    let mut check = DetachCheck { former_claims: list_former_claims(snapshot, instances), ..DetachCheck::default() };
    // No revision had the former claims, so that one was stable does not spare them the listing.
    let mut detached = check.former_claims.clone();
    detached.retain(|_, claim| !approved.contains(&claim.claim_template));
    if spec.error.is_none() && !was_update_stable(snapshot) {
        detached.extend(list_detached_claims(snapshot, instances, approved));
    }
    detached.retain(|_, claim| claim.bound);
    if !detached.is_empty() {
        let templates: BTreeSet<_> = detached.values().map(|claim| claim.claim_template.as_str()).collect();
        let claims = format_name_list(&Vec::from_iter(detached.keys().cloned()));
        check.stall = Some(BlockReason::ClaimsWouldDetach { claims, templates: Vec::from_iter(templates).join(", ") });
    }
    for claim in detached.into_values() {
        check.unapproved.entry(claim.index).or_default().push(claim.claim_template);
    }
    check
}

/// A failure does not void this: going back must not stall halfway.
fn was_update_stable(snapshot: &Snapshot) -> bool {
    let is_stable =
        snapshot.history.stable_stored.is_some_and(|stable| stable.identity.name == *snapshot.get_update_name());
    is_stable
        || snapshot
            .dependents
            .iter_revisions()
            .any(|(stored, revision)| stored.was_stable() && revision.hash == snapshot.spec.revision.hash)
}

impl DetachCheck {
    /// Whether every instance is held back until `detachClaims` lists a claim template.
    pub fn awaits_approval(&self) -> bool {
        !self.unapproved.is_empty()
    }

    /// Whether a pod created on `revision` would lack a claim of its predecessor that `detachClaims` does not list.
    pub fn would_lack_claim(&self, snapshot: &Snapshot, revision: &Revision, index: PodIndex) -> bool {
        self.unapproved.get(&index).into_iter().flatten().any(|claim_template| {
            let name = &format_claim_name(claim_template, &snapshot.format_pod_name(index));
            let last_use =
                snapshot.dependents.claims.get(name).map(|claim| get_claim_use(snapshot, claim, claim_template, index));
            !revision.attaches_claim(index, claim_template, name)
                || (last_use == Some(ClaimUse::Mounted)
                    && revision.get_claim_use(index, claim_template) == ClaimUse::Unmounted)
        })
    }
}

/// The claims that the spec's revision detaches, but for those of the claim templates in `ignored`.
pub fn list_detached_claims(snapshot: &Snapshot, instances: &InstanceStates, ignored: &[String]) -> DetachedClaims {
    let (target, tapp) = (&snapshot.spec.revision, &*snapshot.tapp.key.name);
    let is_dropped = |name: &str| !target.claim_names.contains(name) && !ignored.iter().any(|other| other == name);
    let mut detached = list_unmounted_claims(snapshot, instances, ignored);

    // An instance with no pod would come back without its claim, so the claims that its last pod had count too.
    let templates = list_recent_revisions(snapshot)
        .flat_map(|revision| &revision.claims)
        .filter(|template| is_dropped(&template.name));
    let templates: BTreeMap<_, _> = templates.map(|template| (&template.name, template)).collect();
    for template in templates.into_values() {
        for (name, claim) in snapshot.dependents.claims.iter() {
            if let Some(index) = template.parse_pod_index(tapp, name)
                && is_attached(snapshot, claim, &template.name, index)
                && !claim.terminating
                && !target.attaches_claim(index, &template.name, name)
            {
                detached.insert(
                    name.clone(),
                    DetachedClaim { claim_template: template.name.clone(), index, bound: claim.bound },
                );
            }
        }
    }

    // A pod's revision may be gone, or its claim not known to be Bound yet.
    let loses_claims = |tracked: &TrackedPod| {
        tracked.pod.followed_claims != target.get_instance_revision(tracked.index.ordinal).claims
            && tracked.pod.claim_volumes.iter().any(is_dropped)
    };
    for tracked in instances.filter_desired_pods(loses_claims) {
        detached.extend(
            list_claims_left_by(snapshot, tracked, target)
                .into_iter()
                .filter(|(_, claim)| is_dropped(&claim.claim_template)),
        );
    }
    detached
}

/// The claims that a container mounts and none would, though the spec keeps their claim template.
fn list_unmounted_claims(snapshot: &Snapshot, instances: &InstanceStates, ignored: &[String]) -> DetachedClaims {
    let target = &snapshot.spec.revision;
    let mut unmounted = DetachedClaims::new();
    for claim_template in target.claim_names.iter() {
        let is_mounted_by_all = target.templates.values().all(|template| template.mounts_volume(claim_template));
        if is_mounted_by_all || ignored.iter().any(|other| other == claim_template) {
            continue;
        }
        let is_unmounted = |index| target.get_claim_use(index, claim_template) == ClaimUse::Unmounted;
        let mut insert = |name, index, bound| {
            unmounted.insert(name, DetachedClaim { claim_template: claim_template.into(), index, bound });
        };

        let loses_mount = |tracked: &TrackedPod| {
            is_unmounted(tracked.index) && get_claim_use_by(snapshot, tracked, claim_template) == ClaimUse::Mounted
        };
        for tracked in instances.filter_desired_pods(loses_mount) {
            let name = format_claim_name(claim_template, tracked.pod.name());
            let bound = is_bound(snapshot, tracked, &name);
            insert(name, tracked.index, bound);
        }

        // A claim with no pod counts too, unless the edit only unpins an instance that was scaled away.
        let drops_mount = |index: PodIndex| {
            snapshot.history.stable.is_none_or(|stable| {
                stable.get_claim_use(index, claim_template) != ClaimUse::Unmounted
                    && (index.ordinal < snapshot.spec.replicas
                        || stable.get_template_name(index) == target.get_template_name(index))
            })
        };
        for (name, claim) in snapshot.dependents.claims.iter() {
            if let Some(index) = parse_claim_index(claim_template, &snapshot.tapp.key.name, name)
                && snapshot.tapp.get_pod(index).is_none()
                && get_claim_use(snapshot, claim, claim_template, index) == ClaimUse::Mounted
                && !claim.terminating
                && is_unmounted(index)
                && drops_mount(index)
            {
                insert(name.clone(), index, claim.bound);
            }
        }
    }
    unmounted
}

/// A pod starts only on Bound claims, whatever our copy of the claim says.
fn is_bound(snapshot: &Snapshot, tracked: &TrackedPod, claim_name: &str) -> bool {
    tracked.pod.has_started() || snapshot.dependents.claims.get(claim_name).is_some_and(|claim| claim.bound)
}

/// The claims that the pod mounts, and that its replacement on `target` would not.
pub fn list_claims_left_by(snapshot: &Snapshot, tracked: &TrackedPod, target: &Revision) -> DetachedClaims {
    let mut detached = DetachedClaims::new();
    for claim_template in list_mounted_claim_templates(snapshot, tracked, target).iter() {
        let name = format_claim_name(claim_template, tracked.pod.name());
        if !target.attaches_claim(tracked.index, claim_template, &name) {
            let bound = is_bound(snapshot, tracked, &name);
            detached.insert(name, DetachedClaim { claim_template: claim_template.into(), index: tracked.index, bound });
        }
    }
    detached
}

/// The claim templates that the pod was created with. Where no annotation says so, its volumes do.
pub fn list_mounted_claim_templates(snapshot: &Snapshot, tracked: &TrackedPod, target: &Revision) -> ClaimNames {
    let pod = &tracked.pod;
    if let Some(names) = &pod.managed.claim_templates {
        return names.clone();
    }
    let template = snapshot.dependents.get_pod_template(pod).or(target.get_template(tracked.index));
    let is_from_claim_template = |volume: &&str| {
        let claim = format_claim_name(volume, pod.name());
        // 0.1.1 labelled the claims of its pods, so another claim of such a pod was added by admission.
        let may_be_ours = pod.managed.template.is_none() || snapshot.dependents.claims.contains_key(&claim);
        target.claim_names.contains(volume)
            || (may_be_ours && !template.is_some_and(|template| template.mounts_claim(&claim)))
    };
    pod.claim_volumes.iter().filter(is_from_claim_template).collect()
}
