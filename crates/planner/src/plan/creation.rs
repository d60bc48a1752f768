//! Creates or adopts the pods that are missing, and chooses their revision.

use super::{
    adoption::resolve_conflict,
    block_reason::BlockReason,
    claims::{creation::ensure_claims, usage::select_fallback_revision},
    context::PlanContext,
    output::{CheckResult, StageOutput, Verdict, enqueue_write, report_failure},
    preconditions::dry_run::{QuotaUse, check_creation},
    target_revision::find_followed_revision,
};
use crate::{
    action::{Action, RequestKey, Verb},
    cache::Snapshot,
    instance::Instance,
    manifest::NewPod,
    spec::{InstanceRevision, Revision},
};
use std::{collections::BTreeSet, time::Duration};
use tapp_api::PodManagementPolicy;
use tapp_state::{
    model::{
        pod_index::{Ordinal, PodIndex},
        template::RestartPolicy,
    },
    tracked_pod::TrackedPod,
};

/// While this many creations are failing, only one more is tried each `THROTTLED_CREATION_INTERVAL`.
const MAX_FAILING_CREATIONS: usize = 8;
const THROTTLED_CREATION_INTERVAL: Duration = Duration::from_secs(1);

/// `excluded` has the instances whose pods are being deleted.
pub fn create_missing_pods(context: &PlanContext, excluded: &BTreeSet<Ordinal>) -> StageOutput {
    let mut output = StageOutput::default();
    for instance in list_instances_to_create(context).filter(|instance| !excluded.contains(&instance.ordinal)) {
        let (revision, dry_run) = select_creation_revision(context, &instance);
        output += dry_run + create_instance(context, &instance, revision);
        if output.is_full() {
            break;
        }
    }
    throttle_creations(context, output)
}

fn list_instances_to_create<'a>(context: &'a PlanContext) -> impl Iterator<Item = Instance<'a>> {
    let instances = &context.instances;
    let is_parallel = context.spec.management_policy == PodManagementPolicy::Parallel;
    let first_unavailable = instances
        .filter(|state| state.is_desired() && !state.is_available && !state.is_serving)
        .next()
        .map(|instance| instance.ordinal);
    let last_existing = instances.filter(|state| state.has_pods).next_back().map(|instance| instance.ordinal);
    // `OrderedReady` applies only to an ordinal's first creation.
    let may_create = move |instance: &Instance| {
        let was_lost = context.tapp.was_lost(instance.ordinal)
            || (context.tapp.may_be_lost(instance.ordinal) && Some(instance.ordinal) < last_existing);
        is_parallel || Some(instance.ordinal) == first_unavailable || instance.state.has_pods || was_lost
    };
    let incomplete = instances.filter_ranges(|state| state.is_desired() && !state.has_all_members);
    // A group starts afresh only when all of its last pods are gone.
    let is_terminating =
        |instance: &Instance| instance.state.has_pods && instance.pods.iter().all(TrackedPod::is_being_deleted);
    incomplete
        .flat_map(move |range| range.iter().take_while(may_create))
        .filter(move |instance| !is_terminating(instance))
}

/// None while the instance must wait, for what the output requests.
fn select_creation_revision<'a>(context: &PlanContext<'a>, instance: &Instance) -> (Option<&'a Revision>, StageOutput) {
    let (ordinal, history, update) = (instance.ordinal, &context.history, &context.spec.revision);
    let select_fallback = || select_fallback_revision(context, ordinal);
    let may_be_lost = context.tapp.may_be_lost(ordinal);
    let mut output = StageOutput::default();
    let revision = if context.spec.error.is_some() {
        select_fallback().filter(|_| may_be_lost)
    } else if context.detach_check.awaits_approval() {
        // After a takeover there is no other revision.
        select_fallback().or((history.stable.is_none() && history.is_update_stored && may_be_lost).then_some(update))
    } else if !instance.state.is_changed_by_update {
        history.stable
    } else if history.stable.is_some() && !may_create_on_update(context, instance) {
        select_fallback()
    } else {
        // Pods that exist have passed the server. A full quota may be full of the very pods that we are to adopt.
        let is_tried = context
            .instances
            .any(|state| state.is_up_to_date && state.update_revision == instance.state.update_revision);
        let result =
            if is_tried { CheckResult::default() } else { check_creation(context, update, ordinal, QuotaUse::NoMore) };
        output = result.output;
        match result.verdict {
            Verdict::Allowed => history.is_update_stored.then_some(update),
            Verdict::Pending => None,
            Verdict::Blocked => select_fallback().filter(|revision| revision.hash != update.hash),
        }
    };
    // A member that is being created decides the revision of the rest, once its response has come.
    if let Some(pending) = context.tapp.pending_creations.get(&ordinal)
        && revision.is_some_and(|revision| revision.get_instance_revision(ordinal) != *pending)
        && !instance.state.has_pods
        && (0..pending.size)
            .any(|member| context.tapp.requests.in_flight.contains(&RequestKey::Pod(PodIndex { ordinal, member })))
    {
        return (None, output);
    }
    if instance.state.has_pods {
        return (find_followed_revision(context, instance, revision.unwrap_or(update)).or(revision), output);
    }
    (revision, output)
}

/// Whether a missing instance gets the update revision rather than the stable one.
fn may_create_on_update(context: &PlanContext, instance: &Instance) -> bool {
    let (tapp, rollout, ordinal) = (context.tapp, &context.rollout, instance.ordinal);
    let is_refused = |revision: &Revision| {
        let InstanceRevision { leader, worker, .. } = revision.get_instance_revision(ordinal);
        tapp.dry_runs.uncreatable.get(&ordinal).is_some_and(|hash| [leader, worker].contains(hash))
    };
    if is_refused(&context.spec.revision) {
        return false;
    }
    // It ran the update revision, or was deleted for it, and may have migrated its data.
    if tapp.deletion_causes.get(&ordinal).and_then(|cause| cause.get_revision()) == Some(instance.state.update_revision)
    {
        return true;
    }
    if context.is_held_back(instance.state) || !rollout.state.allows_updates() {
        return false;
    }
    let is_failing = !rollout.failures.is_empty() || !rollout.terminal_failures.is_empty();
    if !tapp.was_lost(ordinal)
        && (is_newly_pinned(context, ordinal) || (can_run_to_completion(context, ordinal) && !is_failing))
    {
        return true;
    }
    let is_proven = rollout.proven_revisions.contains(&instance.state.update_revision) && !is_failing;
    // If the server refuses the stable revision, any pod is better than none.
    is_proven || context.history.stable.is_some_and(is_refused)
}

/// Whether the stable revision lacks the instance's pin, and so would give it a template that is not meant for it.
fn is_newly_pinned(snapshot: &Snapshot, ordinal: Ordinal) -> bool {
    let (leader, spec) = (PodIndex::for_leader(ordinal), snapshot.spec);
    spec.is_pinned(ordinal)
        && snapshot
            .history
            .stable
            .is_some_and(|stable| stable.get_template_name(leader) != spec.revision.get_template_name(leader))
}

/// Whether the instance could finish on the stable revision before the update reaches it, which nothing undoes.
fn can_run_to_completion(snapshot: &Snapshot, ordinal: Ordinal) -> bool {
    let template = snapshot.history.stable.and_then(|stable| stable.get_template(PodIndex::for_leader(ordinal)));
    template.is_some_and(|template| template.restart_policy != RestartPolicy::Always)
}

fn create_instance(context: &PlanContext, instance: &Instance, revision: Option<&Revision>) -> StageOutput {
    let (tapp, mut output) = (context.tapp, StageOutput::default());
    for index in revision.unwrap_or(&context.spec.revision).list_pod_indexes(instance.ordinal) {
        if tapp.find_any_pod(index).is_some() || tapp.requests.in_flight.contains(&RequestKey::Pod(index)) {
            continue;
        }
        if let Some(conflict) = tapp.conflicting_pods.get(&index) {
            output += resolve_conflict(context, index, conflict)
                + report_failure(context, RequestKey::Pod(index), Verb::CreatePod);
        } else if let Some(revision) = revision
            && let Some(new) = NewPod::from_revision(revision, index)
            && !context.detach_check.would_lack_claim(context, revision, index)
        {
            let claims = ensure_claims(context, revision, index);
            output += claims.output;
            if claims.verdict == Verdict::Allowed {
                output += enqueue_write(context, Action::CreatePod(new));
            }
        }
    }
    output + StageOutput::from_wait(instance.get_leader_index(), BlockReason::Create)
}

fn throttle_creations(snapshot: &Snapshot, mut output: StageOutput) -> StageOutput {
    let failures = snapshot.tapp.requests.failures.iter().filter(|((_, verb), _)| *verb == Verb::CreatePod);
    let failure_times: Vec<_> = failures.map(|(_, failure)| failure.at).collect();
    let Some(last_failed_at) = failure_times.iter().max().filter(|_| failure_times.len() >= MAX_FAILING_CREATIONS)
    else {
        return output;
    };
    let next_attempt_at = (*last_failed_at + THROTTLED_CREATION_INTERVAL).filter_future(snapshot.now);
    let mut may_attempt = next_attempt_at.is_none();
    output.actions.retain(|action| !matches!(action, Action::CreatePod(_)) || std::mem::take(&mut may_attempt));
    output + StageOutput::from_requeue(next_attempt_at)
}
