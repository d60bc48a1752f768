//! Which pods follow a spec, and which specs are stable. Status is verified before anything is taken from it.

use super::{Checker, exemptions::Exemption, instances::Instance, objects::*};
use crate::kubelet::get_condition;
use serde_json::Value;
use tapp_api::names::annotation;
use tapp_state::model::template::text;

impl Checker {
    pub(super) fn record_status(&mut self, tapp: &Value) {
        let (spec, status) = (&tapp["spec"], &tapp["status"]);
        let is_batch = spec["template"]["spec"]["restartPolicy"].is_string();
        let is_current = status["observedGeneration"] == tapp["metadata"]["generation"];
        let recorded_ordinals = status["statuses"].as_object().into_iter().flat_map(|statuses| statuses.keys());
        for ordinal in recorded_ordinals.filter_map(|ordinal| ordinal.parse().ok()) {
            self.instances.entry(ordinal).or_default();
        }
        let mut falsely_finished = Vec::new();
        for (ordinal, instance) in &mut self.instances {
            let recorded = text(&status["statuses"][ordinal.to_string()]);
            instance.is_finished = ["Succ", "Failed"].contains(&recorded);
            instance.is_recorded_missing = ["NotCreated", ""].contains(&recorded);
            instance.has_failed = recorded == "Failed";
            instance.has_succeeded |= is_batch && is_current && is_desired(spec, *ordinal) && recorded == "Succ";
            if instance.is_finished && !instance.has_had_terminal_pod {
                falsely_finished.push(*ordinal);
            }
        }
        self.require(falsely_finished.is_empty(), || {
            format!("status records {falsely_finished:?} as finished, though no pod of theirs was terminal")
        });

        let Some(generation) = status["observedGeneration"].as_u64().map(|generation| generation as usize) else {
            return;
        };
        if get_condition(tapp, "Ready")["reason"] == "Complete" && self.complete_generations.insert(generation) {
            self.verify_served(generation, "is Complete", &|_, _| true);
        }
        let Some(name) = status["currentRevision"].as_str() else { return };
        self.stable_names.insert(name.into());
        self.stable_name = name.into();
        if status["updateRevision"] == name {
            self.stable_generations.insert(generation);
        }
    }

    /// A revision becomes stable only if it has served on every desired instance, holds aside, and on at least one.
    pub(super) fn verify_stable_revision(&mut self, status: &Value) {
        let (Some(name), Some(generation)) =
            (status["currentRevision"].as_str(), status["observedGeneration"].as_u64())
        else {
            return;
        };
        if self.stable_names.contains(name) {
            return;
        }
        let (generation, is_update_revision) = (generation as usize, status["updateRevision"] == name);
        let spec = &self.get_spec(generation).clone();
        // `record_status` verifies the instances that this same write records as finished.
        let is_finished = |ordinal: u64| ["Succ", "Failed"].contains(&text(&status["statuses"][ordinal.to_string()]));
        self.verify_served(generation, "is stable", &|ordinal, instance| {
            instance.hold_changed_at == 0 && !is_finished(ordinal)
        });
        let has_run = |ordinal| {
            let instance = self.get_instance(ordinal);
            instance.has_succeeded
                || is_finished(ordinal)
                || instance.has_served(get_group_size(spec), |pod| {
                    self.may_follow_spec(pod, spec) || follows_template(pod, spec)
                })
        };
        let has_served = list_desired_ordinals(spec).any(has_run);
        self.require(is_update_revision && has_served, || {
            format!("status has a new stable revision at generation {generation}, which never served")
        });
    }

    /// Verifies that the spec has served on every desired instance that `is_required` and has not finished.
    fn verify_served(&mut self, generation: usize, claim: &str, is_required: &dyn Fn(u64, &Instance) -> bool) {
        let spec = &self.get_spec(generation).clone();
        let ordinals: Vec<_> = list_desired_ordinals(spec)
            .filter(|ordinal| {
                !self.get_instance(*ordinal).is_finished && is_required(*ordinal, self.get_instance(*ordinal))
            })
            .collect();
        for ordinal in ordinals {
            let has_served = |predicate: &dyn Fn(&Value) -> bool| {
                self.get_instance(ordinal).has_served(get_group_size(spec), predicate)
            };
            let is_exact = has_served(&|pod| follows_spec(pod, spec));
            let is_deferred =
                |pod: &Value| pod["metadata"]["annotations"][annotation::DEFERRED_CLAIM_TEMPLATES].is_string();
            let has_deferred_claims = !is_exact && has_served(&|pod| follows_template(pod, spec) && is_deferred(pod));
            let has_unknown_template = !is_exact && has_served(&|pod| self.may_follow_spec(pod, spec));
            let exemptions =
                [(Exemption::DeferredClaims, has_deferred_claims), (Exemption::UnknownTemplate, has_unknown_template)];
            self.require_unless(is_exact, &exemptions, || {
                format!("status says that generation {generation} {claim}, but it never served on {ordinal}")
            });
        }
    }

    /// Like `follows_spec`, but a pod that lost the label of its template may have fields that the template lacks.
    pub(super) fn may_follow_spec(&self, pod: &Value, spec: &Value) -> bool {
        if !self.unlabelled_uids.contains(text(&pod["metadata"]["uid"])) {
            return follows_spec(pod, spec);
        }
        EditedFields::read(pod).contains(&EditedFields::read(get_pod_template(pod, spec)))
            && get_pod_group_size(pod) == get_group_size(spec)
            && has_claims_of_spec(pod, spec)
    }

    /// Whether no revision has become stable yet.
    pub(super) fn is_first_install(&self) -> bool {
        self.stable_name.is_empty()
    }

    pub(super) fn is_stable_revision_deleted(&self) -> bool {
        !self.is_first_install() && !self.revision_names.contains(&self.stable_name)
    }

    pub(super) fn has_lost_label(&self, ordinal: u64) -> bool {
        self.get_instance(ordinal)
            .list_live_pods()
            .any(|pod| self.unlabelled_uids.contains(text(&pod["metadata"]["uid"])))
    }

    pub(super) fn list_stable_specs(&self) -> impl Iterator<Item = &Value> {
        self.stable_generations.iter().map(|generation| self.get_spec(*generation))
    }

    pub(super) fn follows_stable_spec(&self, pod: &Value) -> bool {
        self.list_stable_specs().any(|stable| follows_spec(pod, stable))
    }

    /// Whether one stable spec describes all of the instance's live pods.
    pub(super) fn is_on_stable_spec(&self, instance: &Instance) -> bool {
        self.list_stable_specs().any(|stable| instance.list_live_pods().all(|pod| follows_spec(pod, stable)))
    }

    /// Whether `spec` gives the instance what a stable spec does or did.
    pub(super) fn is_target_stable(&self, spec: &Value, ordinal: u64) -> bool {
        self.list_stable_specs().any(|stable| has_same_target(stable, spec, ordinal))
    }

    /// Whether a stable spec has the image, in a template that no instance has served on.
    pub(super) fn is_image_stable(&self, image: &str) -> bool {
        self.list_stable_specs().any(|spec| {
            let pool = spec["templatePool"].as_object().into_iter().flat_map(|pool| pool.values());
            pool.chain([&spec["template"]]).any(|template| list_images(template).contains(&image))
        })
    }

    /// Whether the instance's pods are on a revision that is not stable and has never served there.
    pub(super) fn is_on_unproven_revision(&self, ordinal: u64) -> bool {
        let instance = self.get_instance(ordinal);
        let is_like_present_pod = |served: &Value| {
            instance.pods.get(get_name(served)).is_some_and(|pod| EditedFields::read(pod) == EditedFields::read(served))
        };
        !self.is_on_stable_spec(instance) && !instance.has_served(instance.pods.len() as u64, is_like_present_pod)
    }
}

pub fn get_pod_template<'a>(pod: &Value, spec: &'a Value) -> &'a Value {
    get_template(spec, get_ordinal(pod).unwrap_or(0), get_member_index(pod))
}

fn follows_template(pod: &Value, spec: &Value) -> bool {
    EditedFields::read(pod) == EditedFields::read(get_pod_template(pod, spec))
        && get_pod_group_size(pod) == get_group_size(spec)
}

pub fn follows_spec(pod: &Value, spec: &Value) -> bool {
    follows_template(pod, spec) && has_claims_of_spec(pod, spec)
}

/// Whether a container names its image by another tag than its template does.
pub fn has_other_tag(pod: &Value, spec: &Value) -> bool {
    let mut pairs = list_images(pod).into_iter().zip(list_images(get_pod_template(pod, spec)));
    pairs.any(|(actual, expected)| !actual.contains('@') && actual != expected)
}

fn has_claims_of_spec(pod: &Value, spec: &Value) -> bool {
    list_claim_volumes(pod) == &list_claim_templates(spec) | &list_claim_volumes(get_pod_template(pod, spec))
}

/// Whether both specs give the instance the same pods.
pub fn has_same_target(a: &Value, b: &Value, ordinal: u64) -> bool {
    let has_same_template = |index| {
        EditedFields::read(get_template(a, ordinal, index)) == EditedFields::read(get_template(b, ordinal, index))
    };
    get_group_size(a) == get_group_size(b)
        && list_claim_templates(a) == list_claim_templates(b)
        && (0..get_group_size(a)).all(has_same_template)
}
