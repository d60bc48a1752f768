//! The promises and the budget's rules, checked against what the server holds.
//!
//! It reads raw JSON and HTTP requests. It shares no logic with the planner, and verifies status before it relies on it.

mod bad_images;
mod budget;
mod convergence;
pub mod exemptions;
mod instances;
mod objects;
mod readiness;
mod revisions;
mod writes;

pub use writes::PlannedRequest;

use crate::server::{Event, Server};
use exemptions::{Exemption, ExemptionCounts, select_exemption};
use instances::Instance;
use objects::{get_name, get_ordinal, is_desired, list_images};
use readiness::PodTimers;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use tapp_api::names::label;
use tapp_planner::cache::Kind;
use tapp_state::{Time, model::template::text};

/// An index into the server's events. The events before it have happened.
type EventIndex = usize;

#[derive(Clone, Default)]
pub struct Checker {
    /// The first one.
    pub violation: Option<String>,
    pub exemption_counts: ExemptionCounts,
    next_event: EventIndex,
    /// By generation, from 1, each with the event that stored it.
    specs: Vec<(Value, EventIndex)>,
    /// The generations whose revisions have become stable, and the names of those revisions.
    stable_generations: BTreeSet<usize>,
    stable_names: BTreeSet<String>,
    /// The name that status last gave the stable revision, and the names of the revisions that exist.
    stable_name: String,
    revision_names: BTreeSet<String>,
    /// The generations that status has called `Complete`.
    complete_generations: BTreeSet<usize>,
    /// The generations for which the controller wrote status while it knew of an available instance.
    available_generations: BTreeSet<usize>,
    /// By ordinal.
    instances: BTreeMap<u64, Instance>,
    /// The state of an ordinal that never had a pod.
    absent_instance: Instance,
    /// By pod name.
    pod_timers: BTreeMap<String, PodTimers>,
    /// A bad image to the ordinals on which it replaced another.
    ordinals_by_bad_image: BTreeMap<String, BTreeSet<u64>>,
    /// Every claim and every dead node that there has been.
    claim_names: BTreeSet<String>,
    dead_nodes: BTreeSet<String>,
    /// By node and image, when the first pre-pull pod was created.
    pull_start_times: BTreeMap<(String, String), Time>,
    /// The UIDs of pods that have lost the label of their template.
    unlabelled_uids: BTreeSet<String>,
}

impl Checker {
    /// Checks the events that were not caused by the controller.
    pub fn check_external_events(&mut self, server: &Server, now: Time) {
        self.dead_nodes.extend(server.dead_node.clone());
        while let Some(event) = server.events.get(self.next_event) {
            self.record_event(event, now);
        }
    }

    fn record_event(&mut self, event: &Event, now: Time) {
        self.next_event += 1;
        let object = &event.object;
        match event.kind {
            Kind::TApp => {
                self.record_spec(object);
                self.record_status(object);
            }
            Kind::Pod => {
                if object["metadata"]["labels"][label::PRE_PULL].is_string() {
                    for image in list_images(object) {
                        self.pull_start_times
                            .entry((text(&object["spec"]["nodeName"]).into(), image.into()))
                            .or_insert(now);
                    }
                }
                let Some(ordinal) = get_ordinal(object) else { return };
                if object["metadata"]["labels"][label::TEMPLATE_HASH].is_null() {
                    self.unlabelled_uids.insert(text(&object["metadata"]["uid"]).into());
                }
                self.check_readiness(event, now);
                let is_desired = is_desired(self.get_latest_spec(), ordinal);
                self.instances.entry(ordinal).or_default().record_pod_event(event, self.next_event, now, is_desired);
            }
            Kind::PersistentVolumeClaim => _ = self.claim_names.insert(get_name(object).into()),
            Kind::ControllerRevision if event.deleted => _ = self.revision_names.remove(get_name(object)),
            Kind::ControllerRevision => _ = self.revision_names.insert(get_name(object).into()),
        }
    }

    fn record_spec(&mut self, tapp: &Value) {
        if tapp["metadata"]["generation"].as_u64() <= Some(self.specs.len() as u64) {
            return;
        }
        let spec = &tapp["spec"];
        self.specs.push((spec.clone(), self.next_event));
        for (_, instance) in self.instances.iter_mut().filter(|(ordinal, _)| !is_desired(spec, **ordinal)) {
            if instance.is_stopped || instance.was_deletion_requested {
                instance.removed_during_delete_at = self.specs.len();
            }
            (instance.is_established, instance.has_succeeded, instance.is_stopped) = (false, false, false);
            instance.was_deletion_requested = false;
        }
        for ordinals in self.ordinals_by_bad_image.values_mut() {
            ordinals.retain(|ordinal| is_desired(spec, *ordinal));
        }
    }

    fn get_spec(&self, generation: usize) -> &Value {
        &self.specs[generation - 1].0
    }

    fn get_latest_spec(&self) -> &Value {
        self.get_spec(self.specs.len())
    }

    fn get_instance(&self, ordinal: u64) -> &Instance {
        self.instances.get(&ordinal).unwrap_or(&self.absent_instance)
    }

    fn require(&mut self, holds: bool, describe_violation: impl FnOnce() -> String) {
        self.require_unless(holds, &[], describe_violation);
    }

    /// Like `require`, but the first of `exemptions` that applies is counted instead of a violation.
    fn require_unless(
        &mut self,
        holds: bool,
        exemptions: &[(Exemption, bool)],
        describe_violation: impl FnOnce() -> String,
    ) {
        if holds {
            return;
        }
        match select_exemption(exemptions) {
            Some(exemption) => self.count_exemption(exemption),
            None => _ = self.violation.get_or_insert_with(describe_violation),
        }
    }

    fn count_exemption(&mut self, exemption: Exemption) {
        *self.exemption_counts.entry(exemption).or_default() += 1;
    }
}
