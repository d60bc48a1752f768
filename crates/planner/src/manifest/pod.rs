//! Pods, and the PodTemplate that normalizes a template.

use super::OwnerContext;
use crate::spec::{InstanceRevision, Revision};
use serde_json::{Value, json};
use std::sync::Arc;
use tapp_api::names::{GATE, annotation, env, label};
use tapp_state::model::{
    claim_names::{ClaimNames, format_claim_name},
    meta::Owner,
    pod_index::PodIndex,
    template::{Template, containers_mut, entry, items, remove, text},
};

/// A pod to create or dry-run.
#[derive(Clone, Debug)]
pub struct NewPod {
    /// Its ordinal and member index.
    pub index: PodIndex,
    /// Its template.
    pub template: Arc<Template>,
    /// The size of its group.
    pub group_size: u32,
    /// The claim templates that it gets volumes for.
    pub claims: ClaimNames,
    /// What its whole instance is to follow.
    pub instance_revision: InstanceRevision,
}

impl NewPod {
    pub(crate) fn new(revision: &Revision, index: PodIndex, template: Arc<Template>) -> NewPod {
        let (group_size, claims) = (revision.layout.group_size, revision.claim_names.clone());
        NewPod { index, template, group_size, claims, instance_revision: revision.get_instance_revision(index.ordinal) }
    }

    /// None if `revision` has no such member.
    pub(crate) fn from_revision(revision: &Revision, index: PodIndex) -> Option<NewPod> {
        Some(NewPod::new(revision, index, revision.get_template(index)?.clone()))
    }
}

pub fn build_identity_labels(tapp: &str, index: PodIndex, group_size: u32) -> Vec<(&'static str, String)> {
    let mut labels = vec![
        (label::INSTANCE, index.ordinal.to_string()),
        (label::NAME, tapp.to_owned()),
        (label::POD_NAME, index.format_pod_name(tapp)),
        (label::POD_INDEX, index.ordinal.to_string()),
    ];
    if group_size > 1 {
        labels.extend([
            (label::ROLE, if index.member == 0 { "leader" } else { "worker" }.into()),
            (label::MEMBER_INDEX, index.member.to_string()),
            (label::GROUP_SIZE, group_size.to_string()),
        ]);
    }
    labels
}

/// A template's metadata without what the server assigns. Unknown fields stay, for the dry run to name.
pub(super) fn take_user_metadata(template: &mut Value) -> Value {
    let mut metadata = remove(template, "metadata").filter(Value::is_object).unwrap_or(json!({}));
    for assigned in
        ["name", "generateName", "namespace", "uid", "resourceVersion", "creationTimestamp", "ownerReferences"]
    {
        remove(&mut metadata, assigned);
    }
    metadata
}

pub fn build_pod(owner: &OwnerContext, NewPod { index, template, group_size, claims, .. }: &NewPod) -> Value {
    let (tapp, name) = (owner.identity.name.as_str(), index.format_pod_name(&owner.identity.name));
    let mut pod = template.json();
    let mut metadata = take_user_metadata(&mut pod);
    for (key, value) in build_identity_labels(tapp, *index, *group_size) {
        *entry(&mut metadata, &["labels", key]) = value.into();
    }
    *entry(&mut metadata, &["labels", label::TEMPLATE_HASH]) = template.hash.to_string().into();
    *entry(&mut metadata, &["annotations", annotation::SEQUENCE]) = "0".into();
    // Also when there are none, so that volumes which admission adds are never taken for a claim template's.
    *entry(&mut metadata, &["annotations", annotation::CLAIM_TEMPLATES]) = claims.as_str().into();
    metadata["name"] = json!(name);
    metadata["generateName"] = json!(format!("{tapp}-"));
    metadata["ownerReferences"] = json!([Owner::tapp(owner.identity)]);

    let mut gates = items(&pod["spec"]["readinessGates"]).to_vec();
    gates.retain(|gate| gate["conditionType"] != GATE);
    gates.push(json!({ "conditionType": GATE }));
    *entry(&mut pod, &["spec", "readinessGates"]) = gates.into();
    if let Some(service) = &owner.spec.service_name {
        *entry(&mut pod, &["spec", "hostname"]) = json!(name);
        *entry(&mut pod, &["spec", "subdomain"]) = json!(service);
    }
    add_claim_volumes(&mut pod, &name, claims);
    if *group_size > 1 {
        add_group_environment(&mut pod, owner, *index, *group_size);
    }
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": remove(&mut pod, "spec") })
}

fn add_claim_volumes(pod: &mut Value, pod_name: &str, claims: &ClaimNames) {
    if claims.as_str().is_empty() {
        return;
    }
    let of_claims = claims.iter().map(
        |name| json!({ "name": name, "persistentVolumeClaim": { "claimName": format_claim_name(name, pod_name) } }),
    );
    let others = items(&pod["spec"]["volumes"]).iter().filter(|volume| !claims.contains(text(&volume["name"])));
    *entry(pod, &["spec", "volumes"]) = of_claims.chain(others.cloned()).collect();
}

fn add_group_environment(pod: &mut Value, owner: &OwnerContext, index: PodIndex, size: u32) {
    let leader = PodIndex::for_leader(index.ordinal).format_pod_name(&owner.identity.name);
    let address = match &owner.spec.service_name {
        Some(service) => format!("{leader}.{service}.{}", owner.identity.namespace),
        None => leader,
    };
    let variables = [
        (env::LEADER_ADDRESS, address),
        (env::GROUP_SIZE, size.to_string()),
        (env::MEMBER_INDEX, index.member.to_string()),
    ];
    for container in containers_mut(pod) {
        // First, so that the template's own variables can refer to them.
        let ours = variables.iter().map(|(name, value)| json!({ "name": name, "value": value }));
        *entry(container, &["env"]) = ours.chain(items(&container["env"]).iter().cloned()).collect();
    }
}

/// The template as an object of its own, which the server defaults without running pod admission.
pub fn build_pod_template(owner: &OwnerContext, new: &NewPod) -> Value {
    let mut template = new.template.json();
    *entry(&mut template, &["metadata"]) = take_user_metadata(&mut template);
    add_claim_volumes(&mut template, &PodIndex::for_leader(0).format_pod_name(&owner.identity.name), &new.claims);
    json!({ "apiVersion": "v1", "kind": "PodTemplate", "metadata": { "generateName": "tapp-" }, "template": template })
}
