//! The promises that each request of the controller must keep, apart from the budget.

use super::{
    Checker, EventIndex,
    exemptions::Exemption,
    objects::*,
    revisions::{follows_spec, get_pod_template},
};
use crate::request::Request;
use crate::{
    kubelet::has_behavior,
    server::{Event, Server},
};
use http::Method;
use serde_json::Value;
use std::{rc::Rc, time::Duration};
use tapp_api::names::label;
use tapp_planner::cache::Kind;
use tapp_state::{
    Time,
    model::template::{items, remove, text},
};

/// After this long, pre-pull is documented to be skipped on the node.
const PULL_TIMEOUT: Duration = Duration::from_mins(30);

/// A request, and what the controller had observed when it planned it.
pub struct PlannedRequest<'a> {
    pub request: &'a Request,
    pub generation: usize,
    /// How far its pod watch had got.
    pub observed: EventIndex,
    pub planned_at: Time,
    /// Whether the controller knew that a watch was failing.
    pub is_watch_failing: bool,
    /// Whether it is a DELETE, and the same request had timed out by then.
    pub is_repeated_delete: bool,
    /// Whether it had already failed for the controller when it reached the server.
    pub has_timed_out: bool,
}

/// What a request did to a pod of a desired instance.
pub struct PodWrite<'a> {
    pub ordinal: u64,
    /// Null if the request created the pod.
    pub old: &'a Value,
    pub new: &'a Value,
    /// The spec that the request was planned for, and its generation.
    pub spec: &'a Value,
    pub generation: usize,
    pub observed: EventIndex,
    pub is_repeated_delete: bool,
    pub planned_at: Time,
    pub now: Time,
}

impl PodWrite<'_> {
    pub fn is_create(&self) -> bool {
        self.old.is_null()
    }

    pub fn is_delete(&self) -> bool {
        is_terminating(self.new) && !is_terminating(self.old)
    }

    pub fn is_image_patch(&self) -> bool {
        !self.is_create() && list_images(self.old) != list_images(self.new)
    }

    pub fn closes_gate(&self) -> bool {
        is_gate_closed(self.new) && !is_gate_closed(self.old)
    }
}

impl Checker {
    /// Checks the request, and the events that it has just caused.
    pub fn check_request(&mut self, planned: &PlannedRequest, server: &Server, now: Time) {
        let request = planned.request;
        self.require(is_guarded(request), || format!("promise 7: the request is not a guarded patch: {request:?}"));
        self.record_deletion_request(request, planned.generation);
        while let Some(event) = server.events.get(self.next_event) {
            match event.kind {
                Kind::Pod => self.check_pod_event(planned, event, server, now),
                Kind::TApp => {
                    self.check_spec_write(&event.object["spec"]);
                    self.verify_stable_revision(&event.object["status"]);
                    self.record_known_availability(planned);
                }
                Kind::PersistentVolumeClaim if event.deleted => self.check_claim_deletion(planned, &event.object),
                Kind::PersistentVolumeClaim | Kind::ControllerRevision => {}
            }
            self.record_event(event, now);
        }
    }

    fn check_spec_write(&mut self, new: &Value) {
        let old = self.get_latest_spec();
        if new == old {
            return;
        }
        let mut pruned = old.clone();
        remove(&mut pruned["templatePool"], "other");
        // Any other occurrence of the name is a reference to it.
        let may_prune = old["autoDeleteUnusedTemplate"] == true && !pruned.to_string().contains("\"other\"");
        self.require(may_prune && *new == pruned, || "promise 7: the controller wrote the spec".into());
    }

    fn check_claim_deletion(&mut self, planned: &PlannedRequest, claim: &Value) {
        let (spec, name) = (self.get_spec(planned.generation), get_name(claim));
        let ordinal = name.split('-').nth(2).and_then(|ordinal| ordinal.parse().ok());
        let is_allowed = ordinal >= spec["replicas"].as_u64()
            && spec["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete";
        self.require(is_allowed, || format!("the retained claim {name} was deleted"));
    }

    fn check_pod_event(&mut self, planned: &PlannedRequest, event: &Event, server: &Server, now: Time) {
        let (spec, new, name) = (&self.get_spec(planned.generation).clone(), &*event.object, get_name(&event.object));
        let Some(ordinal) = get_ordinal(new) else { return };
        let is_forced = event.deleted && !new["metadata"]["labels"][label::PRE_PULL].is_string();
        let may_force = spec["forceDeletePod"] == true && self.dead_nodes.contains(text(&new["spec"]["nodeName"]));
        self.require(!is_forced || may_force, || format!("{name} is deleted by force"));
        let PlannedRequest { generation, observed, is_repeated_delete, planned_at, .. } = *planned;
        let old = &*self.get_instance(ordinal).pods.get(name).cloned().unwrap_or_default();
        let write = PodWrite { ordinal, old, new, spec, generation, observed, is_repeated_delete, planned_at, now };
        let is_disruptive = write.is_delete() || write.is_image_patch() || write.closes_gate();
        self.require_unless(
            !(is_disruptive && planned.is_watch_failing),
            &[(Exemption::RepeatedDelete, is_repeated_delete)],
            || format!("{name} is disrupted while a watch is failing"),
        );
        if !is_desired(spec, ordinal) {
            return;
        }

        self.check_rollout_controls(&write);
        let is_disruption = self.classify_disruption(&write);
        if write.is_create() {
            self.check_pod_creation(&write, planned);
        }
        if write.is_image_patch() {
            self.check_image_patch(&write, server);
        }
        if is_disruption {
            self.check_disruption(&write, server);
        }
        self.check_budget(&write, is_disruption);
    }

    /// For a request that was sent, whether or not it reaches the server.
    pub fn record_deletion_request(&mut self, request: &Request, generation: usize) {
        if request.method != Method::DELETE || request.body.contains("dryRun") || request.path.contains("dryRun") {
            return;
        }
        let spec = self.get_spec(generation).clone();
        let is_target = |pod: &Rc<Value>| request.body.contains(&pod["metadata"]["uid"].to_string());
        for (_, instance) in self.instances.iter_mut().filter(|(ordinal, _)| is_desired(&spec, **ordinal)) {
            instance.was_deletion_requested |= instance.pods.values().chain(&instance.deleted_pod).any(is_target);
        }
    }

    /// No rule overrides a pause, a partition or a hold.
    fn check_rollout_controls(&mut self, write: &PodWrite) {
        if write.is_create() {
            return;
        }
        let (instance, spec, name) = (self.get_instance(write.ordinal), write.spec, get_name(write.new));
        let is_held = instance.list_live_pods().any(is_on_hold);
        let exemptions = [
            (Exemption::UnobservedChange, instance.hold_changed_at > write.observed),
            (Exemption::FinishedGroup, write.closes_gate() && (instance.is_finished || instance.may_have_finished())),
        ];
        self.require_unless(!is_held || !(write.closes_gate() || write.is_image_patch()), &exemptions, || {
            format!("{name} is updated while it is on hold")
        });

        // A worker may have the same template in the stable revision.
        let moves_to_update_revision = is_paused_or_partitioned(spec, write.ordinal)
            && self.is_rollout(write)
            && follows_spec(write.new, spec)
            && !follows_spec(write.old, spec)
            && !self.follows_stable_spec(write.new);
        let has_stable_cpu =
            |stable: &Value| get_cpu_request(get_pod_template(write.new, stable)) == get_cpu_request(write.new);
        let is_repair = is_resizing(write.new) && self.list_stable_specs().any(has_stable_cpu);
        let exemptions = [
            (Exemption::DeletedStableRevision, self.is_stable_revision_deleted()),
            (Exemption::PausedOrPartitioned, is_repair),
        ];
        self.require_unless(!moves_to_update_revision, &exemptions, || {
            format!("{name} is updated while it is paused or partitioned")
        });
    }

    /// Returns whether the write takes a serving instance out of service for an update.
    fn classify_disruption(&mut self, write: &PodWrite) -> bool {
        let instance = self.get_instance(write.ordinal);
        if !instance.is_serving || !(write.is_delete() || write.is_image_patch() || write.closes_gate()) {
            return false;
        }
        let recreates_group = get_pod_group_size(write.old) > 1 && write.spec["group"]["restartPolicy"] != "None";
        let is_crashed_group = recreates_group && !instance.crashed_pod_names.is_empty();
        if !instance.is_known_serving(write.observed) {
            self.count_exemption(Exemption::UnobservedReadiness);
            false
        } else if write.is_delete() && is_crashed_group {
            self.count_exemption(Exemption::GroupRestart);
            false
        } else {
            true
        }
    }

    fn check_pod_creation(&mut self, write: &PodWrite, planned: &PlannedRequest) {
        let name = get_name(write.new);
        let instance = self.get_instance(write.ordinal);
        let is_late = planned.has_timed_out && instance.pod_created_at > write.observed;
        self.require_unless(!instance.has_succeeded, &[(Exemption::LateCreate, is_late)], || {
            format!("{name} has succeeded, and is run again")
        });
        let volumes = items(&write.new["spec"]["volumes"]).iter();
        let mut claim_names = volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        let has_claims = claim_names.all(|claim_name| self.claim_names.contains(claim_name));
        self.require(has_claims, || format!("{name} is created before its claims"));
    }

    fn check_image_patch(&mut self, write: &PodWrite, server: &Server) {
        let name = get_name(write.new);
        let timers = self.pod_timers.entry(name.to_owned()).or_default();
        let [is_drained, was_drained] = [timers.drained_since, timers.first_drained_at]
            .map(|since| since.is_some_and(|since| write.now.since(since) >= get_drain_duration(write.spec)));
        let was_patched = std::mem::replace(&mut timers.is_patched, true);
        let exemptions = [
            (Exemption::AlreadyDrained, was_patched && timers.drained_since.is_some()),
            (Exemption::SlowKubelet, timers.has_slow_kubelet && was_drained),
        ];
        self.require_unless(is_drained, &exemptions, || {
            format!("promise 2: {name} is restarted before it has drained")
        });
        self.check_images_can_be_pulled(write, write.new, server, &[]);
    }

    fn check_disruption(&mut self, write: &PodWrite, server: &Server) {
        let (name, spec) = (get_name(write.new), write.spec);
        let repeated_exemption = (Exemption::RepeatedDelete, write.is_repeated_delete);
        self.require_unless(!write.is_delete() || get_drain_duration(spec).is_zero(), &[repeated_exemption], || {
            format!("promise 2: {name} is deleted while it serves")
        });

        // Such an instance is not moving to the spec's template.
        let paused_exemption = (Exemption::PausedOrPartitioned, is_paused_or_partitioned(spec, write.ordinal));
        let target = get_pod_template(write.new, spec);
        self.check_images_can_be_pulled(write, target, server, &[repeated_exemption, paused_exemption]);
        self.require_unless(
            !has_unknown_field(target) || has_unknown_field(write.old),
            &[repeated_exemption, paused_exemption],
            || format!("promise 3: {name} is taken down for an invalid template"),
        );

        let (kept, listed) = (list_claim_templates(spec), items(&spec["updateStrategy"]["detachClaims"]));
        let may_detach = self.list_stable_specs().any(|stable| list_claim_templates(stable) == kept)
            || list_claim_volumes(write.old)
                .into_iter()
                .all(|name| kept.contains(name) || listed.contains(&name.into()));
        self.require_unless(may_detach, &[repeated_exemption, paused_exemption], || {
            format!("{name} is taken off a claim that detachClaims does not list")
        });
    }

    /// Promise 3, for the images that `target` would give the pod, unless pre-pull is off or refused.
    fn check_images_can_be_pulled(
        &mut self,
        write: &PodWrite,
        target: &Value,
        server: &Server,
        exemptions: &[(Exemption, bool)],
    ) {
        if write.spec["updateStrategy"]["prePull"] == false || server.refuses_pre_pull_pods {
            return;
        }
        for image in list_images(target) {
            if has_behavior(image, "missing") && !list_images(write.old).contains(&image) {
                let node = text(&write.new["spec"]["nodeName"]);
                let started_at = self.pull_start_times.get(&(node.into(), image.into()));
                let has_timed_out = self.dead_nodes.contains(node)
                    && started_at.is_some_and(|time| write.now.since(*time) >= PULL_TIMEOUT);
                let own = [
                    (Exemption::UntriedTemplate, self.is_image_stable(image)),
                    (Exemption::PullTimeout, has_timed_out),
                ];
                let exemptions = [exemptions, &own].concat();
                self.require_unless(false, &exemptions, || {
                    format!("promise 3: {} is taken down for {image}, which cannot be pulled", get_name(write.new))
                });
            }
        }
    }
}

/// Whether the request reads, creates, or is a patch or DELETE that names a pod's UID and conflicts with no other writer.
fn is_guarded(request: &Request) -> bool {
    let names_uid = request.body.contains("/metadata/uid") || request.body.contains("\"uid\"");
    match request.method {
        Method::GET | Method::POST => true,
        Method::PUT => false,
        _ => {
            (!request.body.contains("resourceVersion") || request.path.contains("/tapps/"))
                && (names_uid || !request.path.contains("/pods/"))
        }
    }
}
