//! Dry runs, which show that an update can work before any pod is disrupted for it.

use crate::{
    action::{Action, Check, FailureKind, RequestKey, Verb},
    cache::Snapshot,
    instance::Instance,
    manifest::NewPod,
    plan::{
        block_reason::BlockReason,
        claims::legacy_volumes::check_legacy_volumes,
        output::{CheckResult, StageOutput, Verdict, report_failure, require_response},
    },
    spec::Revision,
    tracking::Failure,
};
use std::sync::Arc;
use tapp_api::{PodUpdatePolicy, Reason};
use tapp_state::{
    diff::{PodUpdate, RecreateCause},
    model::pod_index::Ordinal,
    tracked_pod::TrackedPod,
};

/// Whether deleting the old pod frees all the quota that the new one needs.
#[derive(Clone, Copy, PartialEq)]
pub enum QuotaUse {
    NoMore,
    More,
}

pub fn check_dry_runs(
    snapshot: &Snapshot,
    instance: &Instance,
    target: &Revision,
    updates: &[Arc<PodUpdate>],
) -> CheckResult {
    let members = || instance.pods.iter().zip(updates);
    let mut result = if updates.iter().any(|update| update.recreate.is_some()) {
        check_update_policy(snapshot, instance, updates)
            .and_then(|| check_legacy_volumes(snapshot, instance, target))
            .and_then(|| {
                let grows = updates.iter().any(|update| update.diff.requests_more)
                    || target.layout.group_size as usize > updates.len();
                check_creation(
                    snapshot,
                    target,
                    instance.ordinal,
                    if grows { QuotaUse::More } else { QuotaUse::NoMore },
                )
            })
    } else {
        members().map(|(tracked, update)| check_patch(snapshot, tracked, update)).sum()
    };
    if result.verdict == Verdict::Pending {
        result.output += StageOutput::from_wait(instance.get_leader_index(), BlockReason::DryRun);
    }
    result
}

fn check_update_policy(snapshot: &Snapshot, instance: &Instance, updates: &[Arc<PodUpdate>]) -> CheckResult {
    if snapshot.spec.update_policy != PodUpdatePolicy::InPlaceOnly {
        return CheckResult::default();
    }
    for (tracked, update) in instance.pods.iter().zip(updates) {
        if let Some(cause) = update
            .recreate
            .clone()
            .filter(|cause| !matches!(cause, RecreateCause::NeverStarted | RecreateCause::Requested))
        {
            return CheckResult::block(StageOutput::from_stall(BlockReason::NotInPlace {
                pod: tracked.pod.name().into(),
                cause,
            }));
        }
    }
    CheckResult::default()
}

/// Dry-runs the leader and one worker, which have all of the instance's templates.
pub fn check_creation(snapshot: &Snapshot, revision: &Revision, ordinal: Ordinal, quota_use: QuotaUse) -> CheckResult {
    let check_pod = |new: NewPod| {
        let check = Check::Create(new.template.hash);
        let is_over_quota = find_refusal(snapshot, check).is_some_and(|failure| failure.kind == FailureKind::OverQuota);
        if snapshot.tapp.dry_runs.passed.contains(&check) || (is_over_quota && quota_use == QuotaUse::NoMore) {
            return CheckResult::default();
        }
        require_response(snapshot, Action::CheckCreate(new), Reason::TemplateRefused, "the new pod is refused")
    };
    revision
        .list_pod_indexes(ordinal)
        .take(2)
        .filter_map(|index| NewPod::from_revision(revision, index))
        .map(check_pod)
        .sum()
}

fn check_patch(snapshot: &Snapshot, tracked: &TrackedPod, update: &Arc<PodUpdate>) -> CheckResult {
    let (check, diff) = (Check::Patch(update.to.hash), &update.diff);
    let has_failed = snapshot.tapp.requests.failures.contains_key(&(RequestKey::Check(check), Verb::CheckPatch));
    let (is_needed, problem) = if update.images.is_empty() {
        // These patches need no budget, so all pods would get an invalid one at once.
        (!diff.labels.is_empty() || !diff.annotations.is_empty(), "the new labels or annotations are refused")
    } else {
        // Turning pre-pull off trades checks for speed, until a patch has failed.
        (snapshot.spec.pre_pull, "the new image is refused")
    };
    if !(is_needed || has_failed) || !update.is_pending(&tracked.pod) || snapshot.tapp.dry_runs.passed.contains(&check)
    {
        return CheckResult::default();
    }
    let action = Action::CheckPatch { index: tracked.index, pod: tracked.pod.clone(), update: update.clone() };
    require_response(snapshot, action, Reason::TemplateRefused, problem)
}

/// A pod whose deletion was refused keeps serving until a dry run of that passes.
pub fn check_deletion(snapshot: &Snapshot, pods: &[TrackedPod]) -> CheckResult {
    let check_pod = |tracked: &TrackedPod| {
        let action = Action::CheckDelete { index: tracked.index, pod: tracked.pod.clone() };
        let has_dry_run_failed = snapshot.tapp.requests.get_failure(&action).is_some();
        let mut output =
            require_response(snapshot, action, Reason::WriteRefused, "the pod's deletion is refused").output;
        if !has_dry_run_failed {
            output += report_failure(snapshot, RequestKey::Pod(tracked.index), Verb::DeletePod);
        }
        CheckResult::block(output)
    };
    pods.iter().filter(|tracked| tracked.is_deletion_refused && !tracked.is_being_deleted()).map(check_pod).sum()
}

/// The server's refusal of the dry run, if that is its last result.
pub fn find_refusal<'a>(snapshot: &Snapshot<'a>, check: Check) -> Option<&'a Failure> {
    let verb = match check {
        Check::Normalize(_) => Verb::NormalizeTemplate,
        Check::Create(_) => Verb::CheckCreate,
        Check::Patch(_) => Verb::CheckPatch,
    };
    snapshot.tapp.requests.failures.get(&(RequestKey::Check(check), verb)).filter(|failure| failure.is_refusal())
}
