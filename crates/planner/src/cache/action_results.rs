//! What sending a request, and its result, tell the cache.

use super::{
    Cache,
    pods::has_all_members,
    tapp::CachedTApp,
    watch::{Kind, WatchedObject},
};
use crate::{
    action::{Action, ActionResult, Check, FailureKind, PullResult, RequestKey, Verb},
    spec::{InstanceRevision, TApp},
    tracking::{ConflictingPod, DeletionCause, Failure, MAX_TRANSIENT_ATTEMPTS, NodeInfo, Replacements},
};
use serde_json::Value;
use std::{sync::Arc, time::Duration};
use tapp_state::{
    Key, Time,
    diff::inferred_template::infer_template,
    model::{
        meta::Object,
        pod::Pod,
        pod_index::{Ordinal, PodIndex},
        template::Template,
    },
    patch::{DeletionReason, PodWrite},
    tracked_pod::{DisruptionLevel, Inspection},
};

/// How long the watch may take to show a pod that we created or adopted, before we read it by name.
const CONFIRMATION_TIMEOUT: Duration = Duration::from_secs(30);
/// Only an administrator can mend an old CRD.
const OLD_CRD_RETRY_DELAY: Duration = Duration::from_mins(1);
/// Each retry of a deferred resize that restarts containers costs a drain.
const DEFERRED_RESIZE_RETRY_DELAY: Duration = Duration::from_mins(4);

impl Cache {
    /// The action's request is being sent. From now on it counts as applied for the budget.
    pub(crate) fn begin_action(&mut self, key: &Key, action: &Action, now: Time) {
        let Some(tapp) = self.get_tapp_mut(key) else { return };
        tapp.requests.in_flight.insert(action.get_key());
        match action {
            Action::Write { index, pod, write, target } => {
                if let Some(tracked) = tapp.get_pod_mut(*index) {
                    tracked.in_flight_write = Some(write.get_disruption_level(pod));
                }
                if let PodWrite::Delete(reason) = write {
                    tapp.begin_deletion(*index, reason, *target, now);
                }
            }
            Action::CreatePod(new) => {
                tapp.pending_creations.insert(new.index.ordinal, new.instance_revision);
                tapp.changed_ordinals.insert(new.index.ordinal);
            }
            Action::DeletePrePullPod { key, result: Some(result), .. } => {
                _ = tapp.dry_runs.pulls.insert(*key, (result.clone(), now))
            }
            _ => {}
        }
    }

    /// `uid` is the TApp's when the request was sent: another may have taken its name since.
    pub fn apply_action_result(&mut self, key: &Key, uid: &str, action: &Action, result: &ActionResult, now: Time) {
        let Some(tapp) = self.get_tapp_mut(key).filter(|tapp| tapp.identity.uid == uid) else { return };
        let request = (action.get_key(), action.get_verb());
        tapp.requests.in_flight.remove(&request.0);
        let earlier_attempts = tapp.requests.failures.remove(&request).map_or(0, |failure| failure.attempts);
        if let Action::Write { index, .. } = action
            && let Some(tracked) = tapp.get_pod_mut(*index)
        {
            tracked.in_flight_write = None;
        }
        self.changed_keys.insert(key.clone());

        let (kind, message) = match result {
            ActionResult::Success(body) if self.apply_success(key, action, body, now).is_some() => return,
            ActionResult::Success(_) => (FailureKind::Unknown, "the server's reply could not be read"),
            ActionResult::NotFound(_) if self.apply_not_found(key, action, now) => return,
            ActionResult::NotFound(message) => (FailureKind::Refused, message.as_str()),
            ActionResult::AlreadyExists(_)
                if self.get_tapp_mut(key).is_some_and(|tapp| tapp.apply_already_exists(action)) =>
            {
                return;
            }
            ActionResult::AlreadyExists(message) => (FailureKind::Stale, message.as_str()),
            ActionResult::Failed(kind, message) => (*kind, message.as_str()),
        };
        let failure = Failure::new(kind, message.into(), earlier_attempts, now);
        if let Some(tapp) = self.get_tapp_mut(key)
            && tapp.apply_failure(action, &failure) == Retry::Needed
        {
            tapp.requests.failures.insert(request, failure);
        }
    }

    /// None if `body` cannot be read.
    fn apply_success(&mut self, key: &Key, action: &Action, body: &[u8], now: Time) -> Option<()> {
        let parse_json = || serde_json::from_slice::<Value>(body).ok();
        let parse_object = |kind| WatchedObject::parse(kind, body).ok();
        let tapp = self.get_tapp_mut(key)?;
        match action {
            Action::CreatePod(new) => {
                // Each larger pod uses up some of the quota that the last dry run found.
                if tapp
                    .template_diffs
                    .get_mut()
                    .iter()
                    .any(|((_, to), diff)| *to == new.template.hash && diff.requests_more)
                {
                    tapp.dry_runs.passed.remove(&Check::Create(new.template.hash));
                }
                self.upsert_unconfirmed_pod(key, new.index, body, now)?;
            }
            Action::FetchPod(index) => self.apply_fetched_pod(key, *index, body, now)?,
            Action::Write { index, pod, write, .. } => {
                tapp.apply_accepted_write(*index, write, now);
                match parse_object(Kind::Pod)? {
                    WatchedObject::Pod(last) if matches!(write, PodWrite::Delete(_)) && !last.terminating => {
                        self.record_deleted(Kind::Pod, &pod.identity)
                    }
                    object => self.upsert_changed(key, object, now),
                }
            }
            Action::AdoptPod { index, .. } => {
                tapp.conflicting_pods.remove(index);
                self.upsert_unconfirmed_pod(key, *index, body, now)?;
            }
            Action::CreatePrePullPod { .. } => _ = self.upsert_created(parse_object(Kind::Pod)?, now),
            Action::DeletePrePullPod { pod, .. } => self.record_deleted(Kind::Pod, &pod.identity),
            Action::Inspect(index) => {
                let live = parse_json()?;
                let tracked =
                    tapp.get_pod_mut(*index).filter(|tracked| live["metadata"]["uid"] == *tracked.pod.identity.uid)?;
                tracked.inspection = Some(Inspection::Fetched(Arc::new(live)));
            }
            Action::Compare { new, live, .. } => {
                let follows = Arc::new(infer_template(&new.template, &parse_json()?, live));
                tapp.get_pod_mut(new.index)?.inspection =
                    Some(Inspection::Compared { against: new.template.hash, follows });
            }
            Action::Normalize(new) => {
                let template = Template::new(parse_json()?.get_mut("template")?.take());
                tapp.dry_runs.normalized.insert(new.template.hash, Arc::new(template));
            }
            Action::CheckCreate(new) => _ = tapp.dry_runs.passed.insert(Check::Create(new.template.hash)),
            Action::CheckPatch { update, .. } => _ = tapp.dry_runs.passed.insert(Check::Patch(update.to.hash)),
            Action::CheckResize { index, pod, resources, .. } => {
                if let Some(tracked) =
                    tapp.get_pod_mut(*index).filter(|tracked| tracked.pod.identity.uid == pod.identity.uid)
                {
                    tracked.resize_checked = Some(resources.clone());
                }
            }
            Action::CheckDelete { index, .. } => {
                tapp.requests.failures.remove(&(action.get_key(), Verb::DeletePod));
                if let Some(tracked) = tapp.get_pod_mut(*index) {
                    tracked.is_deletion_refused = false;
                }
            }
            Action::FetchNode(name) => _ = tapp.nodes.insert(name.clone(), (NodeInfo::parse(&parse_json()?), now)),

            Action::FetchClaim(_) => {
                tapp.requests.unobserved.remove(&action.get_key());
                self.upsert_claim(serde_json::from_slice(body).ok()?, Some(key));
            }
            Action::ListClaimMounts { continue_token } => {
                tapp.claim_mounts.add_page(&key.name, continue_token, serde_json::from_slice(body).ok()?, now);
            }
            Action::CreateClaim { .. } => _ = self.upsert_created(parse_object(Kind::PersistentVolumeClaim)?, now),
            Action::KeepClaim { .. } | Action::GrowClaim { .. } => {
                self.upsert_changed(key, parse_object(Kind::PersistentVolumeClaim)?, now)
            }
            Action::DeleteClaim(claim) => self.record_deleted(Kind::PersistentVolumeClaim, &claim.identity),

            Action::KeepRevision { .. } | Action::MigrateRevision(_) | Action::AnnotateRevision { .. } => {
                self.upsert_changed(key, parse_object(Kind::ControllerRevision)?, now)
            }
            Action::CreateRevision { .. } | Action::RestoreRevision(_) | Action::LabelRevision(_) => {
                self.upsert_created(parse_object(Kind::ControllerRevision)?, now);
            }
            Action::DeleteRevision(stored) => self.record_deleted(Kind::ControllerRevision, &stored.identity),

            Action::MigrateManagedFields { .. } => {
                self.upsert_changed(key, parse_object(Kind::TApp)?, now);
                let tapp = self.get_tapp_mut(key)?;
                // Under a CRD whose lists are atomic, the server accepts the write and undoes it.
                if tapp.migrated_managed_fields.is_some() {
                    let failure = Failure::new_refusal(
                        "the CRD is older than the controller: apply crds/tapps.yaml",
                        now,
                        OLD_CRD_RETRY_DELAY,
                    );
                    tapp.requests.failures.insert((action.get_key(), action.get_verb()), failure);
                }
            }
            Action::WriteStatus(status) => {
                let stored: Box<TApp> = serde_json::from_slice(body).ok()?;
                let pruned = &mut tapp.pruned_status_fields;
                pruned.rollout |= status.rollout.is_some() && stored.status.rollout.is_none();
                pruned.block_reasons |= !status.block_reasons.is_empty() && stored.status.block_reasons.is_empty();
                self.upsert_changed(key, WatchedObject::TApp(stored), now)
            }
            Action::PrunePool(_) => self.upsert_changed(key, parse_object(Kind::TApp)?, now),
        }
        Some(())
    }

    fn upsert_unconfirmed_pod(&mut self, key: &Key, index: PodIndex, body: &[u8], now: Time) -> Option<()> {
        if self.upsert_created(WatchedObject::parse(Kind::Pod, body).ok()?, now) {
            self.get_tapp_mut(key)?.refresh_pod(index, now + CONFIRMATION_TIMEOUT);
        }
        Some(())
    }

    fn apply_fetched_pod(&mut self, key: &Key, index: PodIndex, body: &[u8], now: Time) -> Option<()> {
        let Object { metadata } = serde_json::from_slice(body).ok()?;
        let tapp = self.get_tapp_mut(key)?;
        if let Some(tracked) = tapp.get_pod_mut(index) {
            tracked.refresh_at = None;
            if tracked.pod.identity.uid != metadata.uid {
                return self.upsert_unconfirmed_pod(key, index, body, now);
            }
            self.upsert_changed(key, WatchedObject::parse(Kind::Pod, body).ok()?, now);
            return Some(());
        }
        tapp.requests.failures.remove(&(RequestKey::Pod(index), Verb::CreatePod));
        let first_read_at = match tapp.conflicting_pods.get(&index) {
            Some(ConflictingPod::Read { first_read_at, .. }) => *first_read_at,
            _ => now,
        };
        tapp.conflicting_pods
            .insert(index, ConflictingPod::Read { metadata: Arc::new(metadata), first_read_at, last_read_at: now });
        Some(())
    }

    /// Returns whether NotFound is an expected result of this action.
    fn apply_not_found(&mut self, key: &Key, action: &Action, now: Time) -> bool {
        let Some(tapp) = self.get_tapp_mut(key) else { return true };
        match action {
            Action::FetchPod(index) => {
                tapp.conflicting_pods.remove(index);
                // A pod that the watch has shown since may be newer than this response.
                let unconfirmed = tapp.find_any_pod(*index).filter(|tracked| tracked.refresh_at.is_some());
                if let Some(identity) = unconfirmed.map(|tracked| tracked.pod.identity.clone()) {
                    self.record_deleted(Kind::Pod, &identity);
                }
            }
            Action::Inspect(index) | Action::AdoptPod { index, .. } => {
                tapp.conflicting_pods.remove(index);
                tapp.refresh_pod(*index, now);
            }
            // The subresource may be what is missing.
            Action::Write { write: PodWrite::Resize { .. } | PodWrite::WithdrawResize { .. }, .. } => return false,
            Action::Write { pod, .. }
            | Action::CheckPatch { pod, .. }
            | Action::CheckDelete { pod, .. }
            | Action::DeletePrePullPod { pod, .. } => {
                self.record_deleted(Kind::Pod, &pod.identity);
            }
            Action::FetchNode(name) => _ = tapp.nodes.insert(name.clone(), (NodeInfo::NotFound, now)),
            // Unless AlreadyExists led to the read, nothing has changed, so the next one must back off.
            Action::FetchClaim(_) => return tapp.requests.unobserved.remove(&action.get_key()),
            Action::LabelRevision(_) => _ = tapp.requests.unobserved.remove(&action.get_key()),
            Action::KeepClaim { claim, .. } | Action::GrowClaim { claim, .. } | Action::DeleteClaim(claim) => {
                self.record_deleted(Kind::PersistentVolumeClaim, &claim.identity);
            }
            Action::KeepRevision { stored, .. }
            | Action::MigrateRevision(stored)
            | Action::AnnotateRevision { stored, .. }
            | Action::DeleteRevision(stored) => {
                self.record_deleted(Kind::ControllerRevision, &stored.identity);
            }
            _ => return false,
        }
        true
    }
}

#[derive(PartialEq)]
enum Retry {
    Needed,
    /// The failure is itself the result.
    NotNeeded,
}

impl CachedTApp {
    fn begin_deletion(
        &mut self,
        index: PodIndex,
        reason: &DeletionReason,
        target: Option<InstanceRevision>,
        now: Time,
    ) {
        let ordinal = index.ordinal;
        match reason {
            DeletionReason::Update(_) if let Some(target) = target => {
                _ = self.deletion_causes.insert(ordinal, DeletionCause::Update(target))
            }
            DeletionReason::Ended | DeletionReason::GroupRestart if !self.deletion_causes.contains_key(&ordinal) => {
                self.record_lost_pod(index);
                let pods = self.get_pods(ordinal).iter().map(|tracked| &tracked.pod);
                let crashed = pods.filter(|pod| pod.has_crashed() && !pod.interrupted);
                let last_run_seconds = crashed.map(|pod| pod.last_run_seconds).max();
                let replacements = self.replacements.entry(ordinal).or_default();
                *replacements =
                    Replacements { count: replacements.count_recent(now) + 1, last_at: now, last_run_seconds };
            }
            _ => {}
        }
    }

    fn apply_accepted_write(&mut self, index: PodIndex, write: &PodWrite, now: Time) {
        match (write, self.get_pod_mut(index)) {
            (PodWrite::Resize { resources, .. }, Some(tracked)) => tracked.resize_accepted = Some(resources.clone()),
            (PodWrite::WithdrawResize { cause, .. }, Some(tracked)) => {
                tracked.resize_accepted = None;
                let failure = Failure::new_refusal(cause, now, DEFERRED_RESIZE_RETRY_DELAY);
                self.requests.failures.insert((RequestKey::Pod(index), Verb::ResizePod), failure);
            }
            _ => {}
        }
    }

    /// Returns whether AlreadyExists is an expected result of this action.
    fn apply_already_exists(&mut self, action: &Action) -> bool {
        match action {
            Action::CreatePod(new) if self.find_any_pod(new.index).is_none() => {
                self.conflicting_pods.insert(new.index, ConflictingPod::Unread);
                self.abandon_creation(new.index.ordinal);
            }
            Action::CreatePod(_) => {}
            // The server checks the name last, after validation and admission.
            Action::CheckCreate(new) => _ = self.dry_runs.passed.insert(Check::Create(new.template.hash)),
            Action::CreateClaim { .. } | Action::CreateRevision { .. } | Action::RestoreRevision(_) => {
                _ = self.requests.unobserved.insert(action.get_key())
            }
            _ => return false,
        }
        true
    }

    fn apply_failure(&mut self, action: &Action, failure: &Failure) -> Retry {
        match action {
            Action::CreatePrePullPod { key, node, .. } if failure.is_lasting() => {
                let result = PullResult::Skipped { node: node.clone(), cause: failure.message.clone() };
                self.dry_runs.pulls.insert(*key, (result, failure.at));
                return Retry::NotNeeded;
            }
            Action::FetchNode(name) if failure.is_refusal() => {
                self.nodes.insert(name.clone(), (NodeInfo::Forbidden, failure.at));
                return Retry::NotNeeded;
            }
            Action::Write { write: PodWrite::Resize { to, .. }, .. } | Action::CheckResize { to, .. }
                if failure.kind == FailureKind::Invalid =>
            {
                self.dry_runs.unresizable.insert(*to, failure.message.clone());
                return Retry::NotNeeded;
            }
            Action::CreatePod(new) if failure.is_refusal() => {
                // Admission runs before the name is checked, so the pod may be there to adopt.
                self.conflicting_pods.insert(new.index, ConflictingPod::Unread);
                self.abandon_creation(new.index.ordinal);
                // A quota takes a moment to notice that the last pod is gone.
                if failure.attempts >= MAX_TRANSIENT_ATTEMPTS {
                    self.dry_runs.uncreatable.insert(new.index.ordinal, new.template.hash);
                    self.dry_runs.passed.remove(&Check::Create(new.template.hash));
                }
            }
            Action::ListClaimMounts { .. } => self.claim_mounts.restart_list(),
            Action::AdoptPod { index, .. } if failure.kind == FailureKind::Stale => {
                _ = self.conflicting_pods.insert(*index, ConflictingPod::Unread)
            }
            Action::CheckPatch { index, .. }
            | Action::CheckResize { index, .. }
            | Action::CheckDelete { index, .. }
                if failure.kind == FailureKind::Stale =>
            {
                self.refresh_pod(*index, failure.at)
            }
            Action::Write { index, pod, write, .. } => self.apply_write_failure(*index, pod, write, failure),
            _ => {}
        }
        Retry::Needed
    }

    /// A write that keeps failing is dry-run from then on, so that the pod is not drained for it again.
    fn apply_write_failure(&mut self, index: PodIndex, sent_for: &Pod, write: &PodWrite, failure: &Failure) {
        if let PodWrite::Patch(update) = write
            && failure.is_lasting()
        {
            let check = Check::Patch(update.to.hash);
            self.dry_runs.passed.remove(&check);
            self.requests.failures.insert((RequestKey::Check(check), Verb::CheckPatch), failure.clone());
        }
        let Some(tracked) = self.get_pod_mut(index).filter(|tracked| tracked.pod.identity.uid == sent_for.identity.uid)
        else {
            return;
        };
        let level = write.get_disruption_level(sent_for);
        if matches!(write, PodWrite::Resize { .. }) && failure.is_lasting() {
            tracked.resize_checked = None;
        }
        let can_still_apply =
            tracked.pod.managed.sequence == sent_for.managed.sequence || level == DisruptionLevel::Delete;
        match failure.kind {
            FailureKind::Unknown if can_still_apply && !tracked.pod.terminating => {
                tracked.unconfirmed_write = tracked.unconfirmed_write.max(Some(level))
            }
            FailureKind::Stale => tracked.refresh_at = Some(failure.at),
            _ => {}
        }
        if level == DisruptionLevel::Delete {
            tracked.is_deletion_refused = failure.is_refusal();
            if has_all_members(self.get_pods(index.ordinal)) {
                self.deletion_causes.remove(&index.ordinal);
            }
        }
    }

    fn abandon_creation(&mut self, ordinal: Ordinal) {
        if self.get_pods(ordinal).is_empty() {
            self.pending_creations.remove(&ordinal);
            self.changed_ordinals.insert(ordinal);
        }
    }

    fn refresh_pod(&mut self, index: PodIndex, time: Time) {
        if let Some(tracked) = self.get_pod_mut(index) {
            tracked.refresh_at = Some(time);
        }
    }
}
