//! Which claims hold an instance's data, and so which revision it may return on.

use super::ownership::is_own_claim;
use crate::{
    cache::{Snapshot, get_actual_revision},
    spec::{Claim, ClaimRecord, ClaimUse, Revision},
    tracking::DeletionCause,
};
use std::collections::{BTreeMap, BTreeSet};
use tapp_state::{
    Time,
    model::{
        claim_names::format_claim_name,
        pod_index::{Ordinal, PodIndex},
    },
    timeouts::MIN_READY_AFTER_CRASH,
    tracked_pod::TrackedPod,
};

/// The pod that a claim was made for.
pub struct ClaimPod {
    pub ordinal: Ordinal,
    /// None while the pod does not exist.
    claim_use: Option<ClaimUse>,
    /// Whether the pod exists, and `claim_use` differs from the stable revision's.
    pub has_moved: bool,
    /// For one that has moved: when its instance counts as having served there, if it stays Ready.
    pub served_at: Option<Time>,
}

/// Claim name to a claim that a revision would take its pod off.
pub type DetachedClaims = BTreeMap<String, DetachedClaim>;

#[derive(Clone)]
pub struct DetachedClaim {
    pub claim_template: String,
    pub index: PodIndex,
    pub bound: bool,
}

pub fn get_claim_use_by(snapshot: &Snapshot, tracked: &TrackedPod, claim_template: &str) -> ClaimUse {
    let pod = &tracked.pod;
    if !pod.claim_volumes.contains(claim_template) {
        return ClaimUse::Detached;
    }
    // The template is asked first, since a mount that admission adds is not the spec's to keep.
    let is_mounted = match snapshot.dependents.get_pod_template(pod) {
        Some(template) => template.mounts_volume(claim_template),
        None => pod.mounted_claim_volumes.contains(claim_template),
    };
    if is_mounted { ClaimUse::Mounted } else { ClaimUse::Unmounted }
}

/// What the pod at `index` does with the claim or, if there is none, what the last one did.
/// With no record, that one is taken to have followed the stable revision.
pub fn get_claim_use(snapshot: &Snapshot, claim: &Claim, claim_template: &str, index: PodIndex) -> ClaimUse {
    match snapshot.tapp.get_pod(index) {
        Some(tracked) => get_claim_use_by(snapshot, tracked, claim_template),
        None if is_own_claim(snapshot, claim) => claim.record.last_use.unwrap_or_else(|| {
            snapshot.history.stable.map_or(ClaimUse::Unmounted, |stable| stable.get_claim_use(index, claim_template))
        }),
        None => ClaimUse::Detached,
    }
}

pub fn is_attached(snapshot: &Snapshot, claim: &Claim, claim_template: &str, index: PodIndex) -> bool {
    get_claim_use(snapshot, claim, claim_template, index) != ClaimUse::Detached
}

/// None if no revision has the claim's template.
pub fn find_claim_pod(snapshot: &Snapshot, former_claims: &DetachedClaims, claim: &Claim) -> Option<ClaimPod> {
    let (tapp, name) = (&snapshot.tapp.key.name, &claim.identity.name);
    let revisions = snapshot.dependents.revisions.values().filter_map(|stored| stored.revision.as_ref());
    let mut templates = snapshot.spec.claims.iter().chain(revisions.flat_map(|revision| &revision.claims));
    let (claim_template, index) = match former_claims.get(name) {
        Some(former) => (&former.claim_template, former.index),
        None => templates.find_map(|template| Some((&template.name, template.parse_pod_index(tapp, name)?)))?,
    };
    let claim_use = snapshot.tapp.get_pod(index).map(|tracked| get_claim_use_by(snapshot, tracked, claim_template));
    let on_stable = snapshot.history.stable.map(|stable| stable.get_claim_use(index, claim_template));
    let has_moved = claim_use.zip(on_stable).is_some_and(|(actual, on_stable)| actual != on_stable);
    let served_at = if has_moved { get_served_time(snapshot, index.ordinal) } else { None };
    Some(ClaimPod { ordinal: index.ordinal, claim_use, has_moved, served_at })
}

/// What the claim should record now. A release that its instance has not served on does not replace one that it has.
pub fn compute_claim_record(
    snapshot: &Snapshot,
    former_claims: &DetachedClaims,
    claim: &Claim,
    pod: Option<&ClaimPod>,
) -> ClaimRecord {
    let former_claim_template = former_claims.get(&claim.identity.name).map(|former| former.claim_template.clone());
    let mut record = ClaimRecord { former_claim_template, ..claim.record };
    record.last_use = pod.and_then(|pod| pod.claim_use).or(record.last_use);
    let get_revision = |pod: &ClaimPod| get_actual_revision(snapshot.tapp.get_pods(pod.ordinal));
    match pod {
        Some(pod) if pod.has_moved => {
            if pod.served_at.is_some_and(|time| time <= snapshot.now) {
                record.served_revision = get_revision(pod);
            }
        }
        // The pod has not moved, or its group is complete without it.
        Some(pod) if pod.claim_use.is_some() || get_revision(pod).is_some() => record.served_revision = None,
        // With no rollout under way, a missing pod is created on the spec's revision.
        _ if snapshot.history.stable.is_some_and(|stable| stable.hash == snapshot.spec.revision.hash) => {
            record.served_revision = None
        }
        _ => {}
    }
    record
}

/// When an instance whose pods are all Ready counts as having served on their templates. A pod with no readiness
/// probe is Ready between crashes, hence the minimum.
fn get_served_time(snapshot: &Snapshot, ordinal: Ordinal) -> Option<Time> {
    let pods = snapshot.tapp.get_pods(ordinal);
    get_actual_revision(pods)?;
    let ready_since = pods.iter().map(|tracked| tracked.ready_since).max()?;
    let is_serving = pods.iter().all(|tracked| tracked.pod.ready && !tracked.is_updating());
    is_serving.then(|| ready_since + snapshot.spec.min_ready.max(MIN_READY_AFTER_CRASH))
}

/// The revision that an instance gets when the spec's may not spread: the stable one, unless the instance has
/// moved to the claims of a later one. Among those it is the one that it last served on, or else the newest, and
/// the spec's only if there is no other. None while that one is not stored yet.
pub fn select_fallback_revision<'a>(snapshot: &Snapshot<'a>, ordinal: Ordinal) -> Option<&'a Revision> {
    let target = &snapshot.spec.revision;
    let scored =
        list_recent_revisions(snapshot).map(|revision| (score_claim_fit(snapshot, revision, ordinal), revision));
    // A pod that was Ready at its deletion may have been so only briefly, so a claim's record ranks first.
    let best = scored.filter(|(score, _)| *score > 0).min_by_key(|(score, revision)| {
        let was_ready = snapshot.tapp.deletion_causes.get(&ordinal)
            == Some(&DeletionCause::Lost { revision: Some(revision.get_instance_revision(ordinal)), was_ready: true });
        (-score, !has_served_on(snapshot, revision, ordinal), !was_ready, revision.hash == target.hash)
    });
    let best_score = best.map_or(0, |(score, _)| score);
    if snapshot.spec.error.is_none() && score_claim_fit(snapshot, target, ordinal) > best_score {
        return None;
    }
    best.map(|(_, revision)| revision).or(snapshot.history.stable)
}

/// Whether a claim of the instance records what `revision` gives it.
fn has_served_on(snapshot: &Snapshot, revision: &Revision, ordinal: Ordinal) -> bool {
    let claim_templates = list_compared_claim_templates(snapshot, revision);
    let mut claim_names = revision.list_pod_indexes(ordinal).flat_map(|index| {
        claim_templates.iter().map(move |name| format_claim_name(name, &snapshot.format_pod_name(index)))
    });
    claim_names.any(|name| {
        snapshot
            .dependents
            .claims
            .get(&name)
            .is_some_and(|claim| claim.record.served_revision == Some(revision.get_instance_revision(ordinal)))
    })
}

/// The names of the claim templates of `revision` and of the stable revision.
fn list_compared_claim_templates<'b>(snapshot: &Snapshot<'b>, revision: &'b Revision) -> BTreeSet<&'b str> {
    [revision].into_iter().chain(snapshot.history.stable).flat_map(|revision| revision.claim_names.iter()).collect()
}

/// Whether the instance uses its claims as a later revision does, rather than as the stable one.
pub fn has_moved_to_other_claims(snapshot: &Snapshot, ordinal: Ordinal) -> bool {
    list_recent_revisions(snapshot).any(|revision| score_claim_fit(snapshot, revision, ordinal) > 0)
}

/// How many of the instance's Bound claims it uses as `revision` does, minus how many as the stable one does.
fn score_claim_fit(snapshot: &Snapshot, revision: &Revision, ordinal: Ordinal) -> i64 {
    // A member that only one of the two has may have left its claims long ago.
    let is_shared =
        |index: &PodIndex| snapshot.history.stable.is_none_or(|stable| index.member < stable.layout.group_size);
    let mut score = 0;
    for claim_template in list_compared_claim_templates(snapshot, revision) {
        for index in revision.list_pod_indexes(ordinal).filter(is_shared) {
            let name = format_claim_name(claim_template, &snapshot.format_pod_name(index));
            let Some(claim) = snapshot.dependents.claims.get(&name).filter(|claim| claim.bound) else { continue };
            let actual = get_claim_use(snapshot, claim, claim_template, index);
            let on_stable = snapshot
                .history
                .stable
                .map_or(ClaimUse::Detached, |stable| stable.get_claim_use(index, claim_template));
            score += i64::from(actual == revision.get_claim_use(index, claim_template));
            score -= i64::from(actual == on_stable);
        }
    }
    score
}

/// The stable revision, those after it, and those that a moved instance served on, newest first.
/// The last can be older, since a return to the stable revision renumbers it.
pub fn list_recent_revisions<'a>(snapshot: &Snapshot<'a>) -> impl Iterator<Item = &'a Revision> + use<'a> {
    let (stored, first_number) =
        (snapshot.dependents, snapshot.history.stable_stored.map_or(i64::MIN, |stable| stable.number));
    let recent = stored.list_revisions().filter(move |(entry, revision)| {
        entry.number >= first_number
            || revision.list_instance_revisions().any(|instance_revision| stored.is_served_revision(instance_revision))
    });
    recent.map(|(_, revision)| revision)
}
