//! The outcome that the budget is for: an image that cannot work reaches no more instances than the budget.

use super::{
    Checker,
    exemptions::{Exemption, select_exemption},
    objects::*,
    writes::PodWrite,
};
use crate::kubelet::{has_behavior, is_terminal};
use serde_json::Value;
use std::collections::BTreeSet;
use tapp_api::names::label;

impl Checker {
    pub(super) fn check_bad_images(&mut self, write: &PodWrite) {
        for image in list_images(write.new) {
            // A reference by digest restarts the image that the pod already runs.
            let is_new = !image.contains('@') && !list_images(write.old).contains(&image);
            if is_new && ["crash", "unready", "missing"].iter().any(|behaviour| has_behavior(image, behaviour)) {
                self.check_bad_image(write, image);
            }
        }
    }

    fn check_bad_image(&mut self, write: &PodWrite, image: &str) {
        let instance = self.get_instance(write.ordinal);
        // Rules 3 and 4 judge the update of an instance that is not Ready.
        let was_unready = !write.is_create() && instance.disrupted_at.is_none();
        let is_outage = self.is_total_outage(write);
        let is_exempt_by_rule =
            (was_unready || instance.is_stopped) && (is_outage || instance.was_on_unproven_revision);
        let has_image = |pod: &Value| list_images(pod).contains(&image);
        let has_served = self.instances.values().any(|instance| instance.has_served_with(has_image));
        if is_exempt_by_rule || self.is_first_install() {
            return;
        }
        let mut exemptions = self.list_creation_exemptions(write).to_vec();
        exemptions.extend([
            (Exemption::ServedBadImage, has_served),
            (Exemption::UntriedTemplate, self.is_image_stable(image)),
            (Exemption::DeletedStableRevision, self.is_stable_revision_deleted()),
        ]);
        if let Some(exemption) = select_exemption(&exemptions) {
            return self.count_exemption(exemption);
        }

        let mut ordinals = self.ordinals_by_bad_image.remove(image).unwrap_or_default();
        ordinals.retain(|ordinal| {
            is_desired(write.spec, *ordinal) && self.get_instance(*ordinal).list_live_pods().any(has_image)
        });
        let is_unresponsive = |ordinal: &u64| {
            let instance = self.get_instance(*ordinal);
            instance.was_kubelet_unresponsive || instance.is_kubelet_unresponsive(write.now)
        };
        if ordinals.extract_if(.., is_unresponsive).count() > 0 {
            self.count_exemption(Exemption::UnresponsiveKubelet);
        }
        let counted: BTreeSet<_> = ordinals
            .iter()
            .copied()
            .filter(|ordinal| !self.is_excluded_from_bad_image_count(*ordinal, write, is_outage))
            .collect();
        if counted.len() < ordinals.len() {
            self.count_exemption(Exemption::RetriedRelease);
        }
        let mut ordinals = counted;
        let is_spread = ordinals.insert(write.ordinal);

        // What was admitted under an earlier, larger budget may still arrive.
        let specs_with_image = self.specs.iter().map(|(spec, _)| spec).filter(|spec| spec.to_string().contains(image));
        let limits = specs_with_image
            .flat_map(|spec| list_desired_ordinals(spec).map(|ordinal| get_max_unavailable(spec, ordinal)));
        let disrupted_count = self.instances.values().filter(|instance| instance.disrupted_at.is_some()).count();
        let earlier_limit = limits.fold(disrupted_count, usize::max);
        let limit = get_max_unavailable(write.spec, write.ordinal);
        let exemptions = [(Exemption::ConcurrentBudgetEdit, ordinals.len() <= earlier_limit)];
        self.require_unless(!is_spread || ordinals.len() <= limit.min(earlier_limit), &exemptions, || {
            format!("the bad release {image} has reached {ordinals:?}, with a budget of {limit}")
        });
        self.ordinals_by_bad_image.insert(image.into(), ordinals);
    }

    /// Whether the instance no longer counts against a bad image: it succeeded with it, or it is on another release than
    /// the written pod and was held back, lost a pod, or is in a total outage.
    fn is_excluded_from_bad_image_count(&self, ordinal: u64, write: &PodWrite, is_outage: bool) -> bool {
        let instance = self.get_instance(ordinal);
        let pods = || instance.list_live_pods();
        let is_same_release = |pod: &Value| {
            let keys = [label::TEMPLATE_HASH, label::GROUP_SIZE];
            keys.iter().all(|key| pod["metadata"]["labels"][key] == write.new["metadata"]["labels"][key])
        };
        let is_held_back = instance.hold_changed_at > 0 || is_paused_or_partitioned(write.spec, ordinal);
        pods().any(|pod| pod["status"]["phase"] == "Succeeded")
            || ((is_outage || pods().any(is_terminal) || !instance.has_all_pods() || is_held_back)
                && !pods().all(is_same_release))
    }
}
