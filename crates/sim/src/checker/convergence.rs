//! What must hold once the faults have stopped.

use super::{Checker, exemptions::Exemption, objects::*, revisions::follows_spec};
use crate::server::Server;
use serde_json::Value;
use tapp_planner::cache::Kind;
use tapp_state::model::{quantity::Quantity, template::items};

impl Checker {
    /// Promise 5: the pods are exactly what the latest spec asks for.
    pub fn check_convergence(&mut self, server: &Server) {
        let spec = &self.get_latest_spec().clone();
        let expected_count = list_desired_ordinals(spec).count() * get_group_size(spec) as usize;
        let pod_count = server.list_objects(Kind::Pod).count();
        self.require(pod_count == expected_count, || {
            format!("promise 5: there are {pod_count} pods, not {expected_count}")
        });
        for ordinal in list_desired_ordinals(spec) {
            self.require(self.get_instance(ordinal).is_serving, || format!("promise 5: {ordinal} does not serve"));
            for index in 0..get_group_size(spec) {
                let name = if index == 0 { format!("web-{ordinal}") } else { format!("web-{ordinal}-{index}") };
                let pod = server.get(Kind::Pod, &name).cloned().unwrap_or_default();
                self.require((get_ordinal(&pod), get_member_index(&pod)) == (Some(ordinal), index), || {
                    format!("promise 5: {name} has the labels {}", pod["metadata"]["labels"])
                });
                self.check_pod_fields(&name, &pod, get_template(spec, ordinal, index), spec);
                self.check_claims(&name, spec, server);
            }
        }
    }

    fn check_pod_fields(&mut self, name: &str, pod: &Value, template: &Value, spec: &Value) {
        let has_volumes = list_claim_volumes(pod) == list_claim_templates(spec)
            && list_other_volumes(pod, spec) == list_other_volumes(template, spec);
        self.require(has_volumes, || format!("promise 5: {name} has the volumes {}", pod["spec"]["volumes"]));
        let exemptions = [(Exemption::UnknownTemplate, self.may_follow_spec(pod, spec))];
        self.require_unless(follows_spec(pod, spec), &exemptions, || {
            format!("promise 5: {name} has {:?}, not {:?}", EditedFields::read(pod), EditedFields::read(template))
        });
    }

    fn check_claims(&mut self, pod_name: &str, spec: &Value, server: &Server) {
        let get_size = |claim: &Value| Quantity::from_json(&claim["spec"]["resources"]["requests"]["storage"]);
        for template in items(&spec["volumeClaimTemplates"]) {
            let name = format!("{}-{pod_name}", get_name(template));
            let claim = server.get(Kind::PersistentVolumeClaim, &name).cloned().unwrap_or_default();
            let is_owned = !items(&claim["metadata"]["ownerReferences"]).is_empty();
            let is_correct = !claim.is_null()
                && is_owned == (spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete")
                && (get_size(&claim) >= get_size(template) || claim["status"]["phase"] != "Bound");
            self.require(is_correct, || format!("promise 5: claim {name} is {claim}"));
        }
    }
}
