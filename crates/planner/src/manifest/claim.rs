//! PersistentVolumeClaims.

use super::{OwnerContext, pod::take_user_metadata};
use crate::spec::{ClaimRecord, ClaimTemplate, ClaimUse};
use serde_json::{Value, json};
use tapp_api::{
    Retention,
    names::{annotation, label},
};
use tapp_state::model::{
    meta::Owner,
    pod_index::PodIndex,
    template::{drop_nulls, entry, remove},
};

/// As a merge patch: null removes a key.
pub fn build_claim_annotations(owner: &OwnerContext, record: &ClaimRecord) -> Value {
    json!({
        annotation::FORMER_CLAIM_TEMPLATE: record.former_claim_template,
        annotation::LAST_USE: record.last_use.map(|last_use| last_use.to_string()),
        annotation::LAST_TEMPLATE: record.served_revision.map(|instance_revision| instance_revision.to_string()),
        annotation::USED_BY: owner.identity.uid,
        // Argo CD would prune an ownerless claim that inherited its tracking label.
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    })
}

pub fn build_claim(
    owner: &OwnerContext,
    name: &str,
    index: PodIndex,
    claim_template: &ClaimTemplate,
    last_use: ClaimUse,
) -> Value {
    let mut template = claim_template.to_json();
    let mut metadata = take_user_metadata(&mut template);
    let selected = owner.spec.selector.iter().flat_map(|selector| selector.labels.clone());
    let ours = [
        (label::NAME.to_owned(), owner.identity.name.to_string()),
        (label::INSTANCE.to_owned(), index.ordinal.to_string()),
    ];
    for (key, value) in selected.chain(ours) {
        *entry(&mut metadata, &["labels", &key]) = value.into();
    }
    let mut annotations =
        build_claim_annotations(owner, &ClaimRecord { last_use: Some(last_use), ..ClaimRecord::default() });
    drop_nulls(&mut annotations);
    for (key, value) in annotations.as_object().into_iter().flatten() {
        *entry(&mut metadata, &["annotations", key]) = value.clone();
    }
    metadata["name"] = name.into();
    if owner.spec.claims_when_deleted == Retention::Delete {
        metadata["ownerReferences"] = json!([Owner::tapp(owner.identity)]);
    }
    json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": remove(&mut template, "spec") })
}
