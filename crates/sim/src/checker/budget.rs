//! Promise 1: the four rules of the budget.
//!
//! A write is judged by the spec that it was planned for, and by the states that the controller's watch had shown it.

use super::{
    Checker, PlannedRequest,
    exemptions::{CountedInstances, Exemption, select_exemption},
    instances::Instance,
    objects::*,
    revisions::{follows_spec, has_other_tag, has_same_target},
    writes::PodWrite,
};
use crate::kubelet::is_terminal;
use serde_json::Value;
use std::time::Duration;

const OUTAGE_UPDATE_INTERVAL: Duration = Duration::from_secs(30);

impl Checker {
    /// `is_disruption` says whether the write takes a serving instance out of service for an update.
    pub(super) fn check_budget(&mut self, write: &PodWrite, is_disruption: bool) {
        let instance = self.get_instance(write.ordinal);
        let stops_container = write.is_delete() || write.is_image_patch();
        let is_untouched = instance.disrupted_at.is_none()
            && !instance.is_stopped
            && !instance.pods.values().any(|pod| is_gate_closed(pod) || is_resizing(pod));
        let is_unready_update = instance.is_known_unavailable(write.observed)
            && (write.closes_gate() || (write.is_delete() && !is_terminal(write.old)));
        // A drained instance that has since become unready by itself is exempt from rule 1.
        let is_first_stop =
            stops_container && !instance.is_stopped && instance.disrupted_at.is_some() && !instance.has_lost_health;
        let begins_resize = is_resizing(write.new) && !is_resizing(write.old);

        if stops_container {
            let is_unproven = self.is_on_unproven_revision(write.ordinal);
            self.instances.entry(write.ordinal).or_default().was_on_unproven_revision = is_unproven;
        }
        if is_disruption {
            let event_index = self.next_event;
            self.instances.entry(write.ordinal).or_default().disrupted_at.get_or_insert(event_index);
            self.check_disrupted_count(write);
        }
        if is_disruption || is_first_stop {
            self.check_availability_limit(write);
        }
        if is_untouched && (is_disruption || is_unready_update || begins_resize) {
            self.check_exposure_limit(write);
        }
        if write.is_create() {
            self.check_new_instance(write);
        }
        if write.is_create() || write.is_image_patch() {
            self.check_bad_images(write);
        }
        let has_moved = |pod: &Value| follows_spec(pod, write.spec) && !self.follows_stable_spec(pod);
        let is_first_move = stops_container
            && !follows_spec(write.old, write.spec)
            && !self.get_instance(write.ordinal).list_live_pods().any(has_moved);
        let instance = self.instances.entry(write.ordinal).or_default();
        instance.was_deletion_requested &= !write.is_create();
        instance.is_stopped |= stops_container;
        if is_first_move {
            instance.updated_at = write.planned_at;
        }
    }

    /// The desired instances other than the written one, that have not finished.
    fn list_other_ordinals(&self, write: &PodWrite) -> impl Iterator<Item = u64> {
        list_desired_ordinals(write.spec)
            .filter(|ordinal| *ordinal != write.ordinal && !self.get_instance(*ordinal).is_finished)
    }

    /// The instances that updates have taken out of service fit the budget, whatever the controller has observed.
    fn check_disrupted_count(&mut self, write: &PodWrite) {
        let later_specs = || self.specs[write.generation - 1..].iter().map(|(spec, _)| spec);
        let mut disrupted = Vec::new();
        let mut concurrent_limit = None;
        for (&ordinal, instance) in &self.instances {
            if let Some(disrupted_at) = instance.disrupted_at
                && later_specs().all(|spec| is_desired(spec, ordinal))
            {
                disrupted.push(ordinal);
                if ordinal == write.ordinal || disrupted_at >= write.observed {
                    let limits = later_specs().map(|spec| get_max_unavailable(spec, ordinal));
                    concurrent_limit = limits.chain(concurrent_limit).max();
                }
            }
        }
        let limit = get_max_unavailable(write.spec, write.ordinal);
        let concurrent_limit = concurrent_limit.unwrap_or(usize::MAX);
        let exemptions = [(Exemption::ConcurrentBudgetEdit, disrupted.len() <= concurrent_limit)];
        self.require_unless(disrupted.len() <= limit.min(concurrent_limit), &exemptions, || {
            format!("promise 1: {disrupted:?} are down for an update, with a budget of {limit}")
        });
    }

    /// Rule 1: a Ready instance is disrupted only if at most `maxUnavailable` are then unavailable.
    fn check_availability_limit(&mut self, write: &PodWrite) {
        let count_instance = |ordinal| {
            let instance = self.get_instance(ordinal);
            let exemption = select_exemption(&[(Exemption::TerminalPod, instance.may_have_finished())]);
            is_known_short_of_available(instance, write).then_some((ordinal, exemption))
        };
        let unavailable = CountedInstances(self.list_other_ordinals(write).filter_map(count_instance).collect());
        let limit = get_max_unavailable(write.spec, write.ordinal);
        let is_allowed = |unavailable: &[u64]| unavailable.len() < limit;
        let mut exemptions = Vec::from_iter(unavailable.find_exemption(is_allowed));
        exemptions.push((Exemption::RepeatedDelete, write.is_repeated_delete));
        self.require_unless(is_allowed(&unavailable.list_all()), &exemptions, || {
            let (ordinal, unavailable) = (write.ordinal, unavailable.list_unexempted());
            format!(
                "availability limit: {ordinal} is disrupted while {unavailable:?} are down, with a budget of {limit}"
            )
        });
    }

    /// The other instances that are moving to a revision that was never stable, or are on it and unavailable or failed.
    fn list_exposed_instances(&self, write: &PodWrite) -> CountedInstances {
        let others = list_desired_ordinals(write.spec).filter(|ordinal| *ordinal != write.ordinal);
        CountedInstances(others.filter_map(|ordinal| self.count_exposure(ordinal, write)).collect())
    }

    /// None if the instance is not exposed.
    fn count_exposure(&self, ordinal: u64, write: &PodWrite) -> Option<(u64, Option<Exemption>)> {
        let instance = self.get_instance(ordinal);
        let is_down =
            if instance.is_finished { instance.has_failed } else { is_known_short_of_available(instance, write) };
        if !is_down || instance.is_kubelet_unresponsive(write.now) || self.is_target_stable(write.spec, ordinal) {
            return None;
        }
        let pods = || instance.list_live_pods();
        let has_moved_pod = pods().any(|pod| follows_spec(pod, write.spec));
        let has_moved = has_moved_pod && pods().all(|pod| follows_spec(pod, write.spec));
        let is_moving = instance.has_all_pods()
            && pods().any(is_gate_closed)
            && !pods().any(is_on_hold)
            && !is_paused_or_partitioned(write.spec, ordinal);
        let is_unobserved =
            instance.pods_changed_at > write.observed || (!has_moved && instance.hold_changed_at > write.observed);
        let matches_stable = || self.is_on_stable_spec(instance);
        let has_lost_pod = instance.may_have_finished() || !instance.has_all_pods();
        let exemption = select_exemption(&[
            (Exemption::UnobservedChange, is_unobserved),
            (Exemption::TerminalPod, instance.may_have_finished() && !(instance.is_finished && has_moved)),
            (Exemption::AbandonedResize, has_lost_pod && pods().any(is_resizing)),
            (Exemption::PartlyMovedGroup, !is_moving && (!has_moved || (!instance.has_all_pods() && matches_stable()))),
            (Exemption::UnknownTemplate, self.has_lost_label(ordinal)),
            (Exemption::ImageAlias, !is_moving && pods().any(|pod| has_other_tag(pod, write.spec))),
        ]);
        (has_moved_pod || is_moving).then_some((ordinal, exemption))
    }

    /// Whether the exposure limit applies: there is a stable revision, and it is not what the spec gives the instance.
    pub(super) fn is_rollout(&self, write: &PodWrite) -> bool {
        !self.is_first_install() && !self.is_target_stable(write.spec, write.ordinal)
    }

    /// Rule 2, with rule 3 and rule 4 for an instance that is not Ready.
    fn check_exposure_limit(&mut self, write: &PodWrite) {
        let instance = self.get_instance(write.ordinal);
        let may_be_unready = !instance.is_known_serving(write.observed);
        let is_on_update = instance.list_live_pods().all(|pod| follows_spec(pod, write.spec));
        if !self.is_rollout(write) || is_on_update || (may_be_unready && self.is_on_unproven_revision(write.ordinal)) {
            return;
        }
        let (exposed, limit) = (self.list_exposed_instances(write), get_max_unavailable(write.spec, write.ordinal));
        let is_allowed =
            |exposed: &[u64]| exposed.len() < limit || (may_be_unready && self.allows_outage_update(write, exposed));
        let is_observed = |ordinal: &u64| self.get_instance(*ordinal).crash_loop_since <= Some(write.observed);
        let observed: Vec<_> = exposed.list_unexempted().into_iter().filter(is_observed).collect();
        let has_unobserved_crash = may_be_unready
            && self.allows_outage_update(write, &observed)
            && self.is_paced(write, &exposed.list_unexempted());
        let is_group_delete = write.is_delete() && get_pod_group_size(write.old) > 1;
        let mut exemptions = Vec::from_iter(exposed.find_exemption(is_allowed));
        exemptions.extend([
            (Exemption::UnobservedChange, has_unobserved_crash),
            (Exemption::DeletedStableRevision, self.is_stable_revision_deleted()),
            (Exemption::TerminalPod, instance.may_have_finished()),
            (Exemption::UnreadyGroupDelete, is_group_delete && instance.is_known_unavailable(write.observed)),
            (Exemption::RepeatedDelete, write.is_repeated_delete),
            (Exemption::PausedOrPartitioned, is_paused_or_partitioned(write.spec, write.ordinal)),
        ]);
        let is_outage = self.is_total_outage(write);
        self.require_unless(is_allowed(&exposed.list_all()), &exemptions, || {
            let (ordinal, exposed) = (write.ordinal, exposed.list_unexempted());
            format!("exposure limit: {ordinal} is updated while {exposed:?} are exposed, with a budget of {limit} (total outage: {is_outage})")
        });
    }

    /// Rule 4: one more every 30 s, until a crash on the update revision, unless the remaining instances crash too.
    fn allows_outage_update(&self, write: &PodWrite, exposed: &[u64]) -> bool {
        let has_crash = exposed.iter().any(|ordinal| self.get_instance(*ordinal).crash_loop_since.is_some());
        self.is_total_outage(write)
            && self.is_paced(write, exposed)
            && (!has_crash || self.get_instance(write.ordinal).is_crashing(write.planned_at))
    }

    fn is_paced(&self, write: &PodWrite, exposed: &[u64]) -> bool {
        exposed
            .iter()
            .all(|ordinal| write.planned_at.since(self.get_instance(*ordinal).updated_at) >= OUTAGE_UPDATE_INTERVAL)
    }

    pub(super) fn record_known_availability(&mut self, planned: &PlannedRequest) {
        let spec = self.get_spec(planned.generation);
        // After a crash or a failure, an instance must be Ready for up to half the deadline.
        let min_ready =
            Duration::from_secs(spec["progressDeadlineSeconds"].as_u64().unwrap_or(600) / 2).max(get_min_ready(spec));
        let is_available = |instance: &Instance| {
            instance.is_known_serving(planned.observed)
                && instance.disrupted_at.is_none()
                && planned.planned_at.since(instance.ready_since) > min_ready
                && !instance.has_crashed()
        };
        if self.instances.values().any(is_available) {
            self.available_generations.insert(planned.generation);
        }
    }

    /// Whether the controller has known of no available instance since the spec first had its present revision.
    pub(super) fn is_total_outage(&self, write: &PodWrite) -> bool {
        let mut rollout = (1..=write.generation)
            .rev()
            .take_while(|generation| has_same_revision(self.get_spec(*generation), write.spec));
        !rollout.any(|generation| self.available_generations.contains(&generation))
    }

    /// The new instances that get the update revision whatever the budget.
    pub(super) fn list_creation_exemptions(&self, write: &PodWrite) -> [(Exemption, bool); 4] {
        // Once status says `NotCreated`, a controller that restarts cannot tell a lost instance from a new one.
        let instance = self.get_instance(write.ordinal);
        let is_new = write.is_create() && (!instance.is_established || instance.is_recorded_missing);
        let is_removed_later = write.generation < instance.removed_during_delete_at;
        [
            (Exemption::UnobservedChange, write.is_create() && is_removed_later),
            (Exemption::NewPinnedInstance, is_new && is_pinned(write.spec, write.ordinal)),
            (Exemption::NewBatchInstance, is_new && write.new["spec"]["restartPolicy"].is_string()),
            (
                Exemption::EvictedDuringDelete,
                write.is_create() && instance.was_deletion_requested && !instance.is_stopped,
            ),
        ]
    }

    /// A new or lost instance gets the update revision only if that serves, and is not failing. One that ran the
    /// revision, or was deleted for it, returns on it.
    fn check_new_instance(&mut self, write: &PodWrite) {
        let instance = self.get_instance(write.ordinal);
        let ran_update = instance.deleted_pod.as_deref().is_some_and(|pod| follows_spec(pod, write.spec));
        let was_deleted_for_update = instance.removed_during_delete_at > 1
            && has_same_target(self.get_spec(instance.removed_during_delete_at - 1), write.spec, write.ordinal);
        let is_return = was_deleted_for_update || instance.is_stopped || !instance.pods.is_empty() || ran_update;
        let is_stable_pod = self.follows_stable_spec(write.new);
        if is_return || is_stable_pod || !follows_spec(write.new, write.spec) || !self.is_rollout(write) {
            return;
        }
        let has_served = |ordinal| {
            self.get_instance(ordinal)
                .has_served(get_group_size(write.spec), |pod| self.may_follow_spec(pod, write.spec))
        };
        let is_proven = list_desired_ordinals(write.spec).any(has_served);
        let mut failing = self.list_exposed_instances(write);
        failing.0.retain(|(ordinal, _)| self.get_instance(*ordinal).is_known_failing(write.observed));
        let is_allowed = |failing: &[u64]| is_proven && failing.is_empty();
        let mut exemptions = Vec::from_iter(failing.find_exemption(is_allowed));
        exemptions.extend(self.list_creation_exemptions(write));
        exemptions.push((Exemption::DeletedStableRevision, self.is_stable_revision_deleted()));
        let former_claims = instance.deleted_pod.as_deref().map(list_claim_volumes).unwrap_or_default();
        let drops_claim = |stable: &Value| !former_claims.is_subset(&list_claim_templates(stable));
        exemptions
            .push((Exemption::StableRevisionDropsClaim, self.list_stable_specs().last().is_some_and(drops_claim)));
        self.require_unless(is_allowed(&failing.list_all()), &exemptions, || {
            let (ordinal, failing) = (write.ordinal, failing.list_unexempted());
            format!(
                "{ordinal} is created on the update revision, which is proven: {is_proven}, and failing on {failing:?}"
            )
        });
    }
}

/// Whether the controller knew that the instance does not serve, or is short of `minReadySeconds`.
fn is_known_short_of_available(instance: &Instance, write: &PodWrite) -> bool {
    let is_too_recent = write.planned_at.since(instance.ready_since) < get_min_ready(write.spec);
    instance.is_known_unavailable(write.observed) || (instance.is_known_serving(write.observed) && is_too_recent)
}

/// Whether both specs are valid alike, and have the same templates for the same instances.
fn has_same_revision(a: &Value, b: &Value) -> bool {
    let fields =
        ["template", "templatePool", "templates", "defaultTemplateName", "group", "volumeClaimTemplates", "selector"];
    fields.iter().all(|field| a[field] == b[field])
}
