//! Actions as HTTP requests.

use super::{
    Action,
    http::{
        Collection, Request, build_json_patch, get_collection, get_tapp_collection, require_strict_validation,
        serialize_body,
    },
};
use crate::{
    manifest::{
        OwnerContext, build_claim, build_claim_annotations, build_controller_revision, build_identity_labels,
        build_pod, build_pod_template, build_pre_pull_pod, build_revision_annotations,
    },
    spec::{Claim, ClaimRecord, Revision, RevisionRecord, Settings},
};
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{Node, PersistentVolumeClaim, Pod, PodTemplate},
};
use kube::{
    Resource,
    core::params::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::Serialize;
use serde_json::{Value, json};
use tapp_api::{
    TAppStatus,
    names::{annotation, label},
};
use tapp_state::{
    Time,
    model::{
        meta::{Identity, Labels, Metadata, Object, Owner},
        pod_index::PodIndex,
    },
    patch::{DeletionReason, PatchBuilder, PodWrite, build_dry_run_patch, build_resize_patch},
};

const FIELD_MANAGER: &str = "tapp-controller";
const NOT_TERMINAL: &str = "status.phase!=Succeeded,status.phase!=Failed";
const POD_PAGE_SIZE: u32 = 250;

/// Whether the server stores a write.
#[derive(Clone, Copy, PartialEq)]
enum WriteMode {
    Persist,
    DryRun,
}

/// Whether `fresh`, as read from the server, is still the TApp that a plan was made for.
pub fn is_same_tapp(uid: &str, generation: i64, fresh: &[u8]) -> bool {
    serde_json::from_slice(fresh).is_ok_and(|Object { metadata }| {
        metadata.uid == uid && metadata.generation == generation && metadata.deletion_timestamp.is_none()
    })
}

impl Action {
    pub(crate) fn build_request(&self, owner: &OwnerContext, settings: &Settings, now: Time) -> Request {
        use WriteMode::{DryRun, Persist};
        let (namespace, tapp) = (Some(&*owner.identity.namespace), owner.identity.name.as_str());
        let pods = || get_collection::<Pod>(namespace);
        let claims = || get_collection::<PersistentVolumeClaim>(namespace);
        let revisions = || get_collection::<ControllerRevision>(namespace);
        let patch_tapp = |patch: PatchBuilder| {
            build_json_patch(&get_tapp_collection(namespace), tapp, None, &Persist.get_patch_params(), patch)
        };
        let patch_pod = |name: &str, subresource, mode: WriteMode, patch: PatchBuilder| {
            build_json_patch(&pods(), name, subresource, &mode.get_patch_params(), patch)
        };
        match self {
            Self::CreatePod(new) => build_post(&pods(), Persist, build_pod(owner, new)),
            Self::FetchPod(index) | Self::Inspect(index) => {
                pods().get(&index.format_pod_name(tapp), &GetParams::default())
            }
            Self::AdoptPod { index, metadata } => {
                patch_pod(&metadata.name, None, Persist, build_adoption_patch(owner, *index, metadata))
            }
            Self::Write { index, pod, write, .. } => {
                match write.build_patch(pod, || build_identity_labels(tapp, *index, pod.group_size), now) {
                    Some(patch) => patch_pod(pod.name(), write.get_subresource(), Persist, patch),
                    None if matches!(write, PodWrite::Delete(DeletionReason::NodeLost)) => {
                        build_delete(&pods(), &pod.identity, DeleteParams::default().grace_period(0))
                    }
                    None => build_delete(&pods(), &pod.identity, DeleteParams::default()),
                }
            }
            Self::Compare { new, .. } => {
                // Under its own name, the dry run would end in a conflict, with no pod to compare.
                let mut pod = build_pod(owner, new);
                pod["metadata"]["name"] = Value::Null;
                build_post(&pods(), DryRun, pod)
            }
            Self::Normalize(new) => {
                let templates = get_collection::<PodTemplate>(namespace);
                require_strict_validation(build_post(&templates, DryRun, build_pod_template(owner, new)))
            }
            Self::CheckCreate(new) => require_strict_validation(build_post(&pods(), DryRun, build_pod(owner, new))),
            Self::CheckPatch { index, pod, update } => {
                let patch = build_dry_run_patch(pod, update, || build_identity_labels(tapp, *index, pod.group_size));
                patch_pod(pod.name(), None, DryRun, patch)
            }
            Self::CheckResize { pod, resources, .. } => {
                patch_pod(pod.name(), Some("resize"), DryRun, build_resize_patch(pod, resources))
            }
            Self::CheckDelete { pod, .. } => build_delete(&pods(), &pod.identity, DeleteParams::default().dry_run()),
            Self::CreatePrePullPod { key, node, spec } => {
                build_post(&pods(), Persist, build_pre_pull_pod(owner, settings, *key, node, spec))
            }
            // It runs nothing, and a lost node would never confirm its termination.
            Self::DeletePrePullPod { pod, .. } => {
                build_delete(&pods(), &pod.identity, DeleteParams::default().grace_period(0))
            }
            Self::FetchNode(name) => Collection::new(Node::url_path(&(), None)).get(name, &GetParams::default()),
            Self::ListClaimMounts { continue_token } => pods()
                .list(&ListParams::default().fields(NOT_TERMINAL).limit(POD_PAGE_SIZE).continue_token(continue_token)),

            Self::CreateClaim { name, index, template, last_use } => {
                let claim = build_claim(owner, name, *index, template, *last_use);
                require_strict_validation(build_post(&claims(), Persist, claim))
            }
            Self::FetchClaim(name) => claims().get(name, &GetParams::default()),
            Self::KeepClaim { claim, record, owners } => {
                let patch = Patch::Strategic(build_claim_patch(owner, claim, record, owners));
                claims().patch(&claim.identity.name, &Persist.get_patch_params(), &patch)
            }
            Self::GrowClaim { claim, size } => {
                let patch = PatchBuilder::new(&claim.identity.uid)
                    .add(&["spec", "resources", "requests", "storage"], json!(size));
                build_json_patch(&claims(), &claim.identity.name, None, &Persist.get_patch_params(), patch)
            }
            Self::DeleteClaim(claim) => build_delete(&claims(), &claim.identity, DeleteParams::default()),

            Self::CreateRevision { spec, number } => {
                let record = RevisionRecord::default();
                let body = build_controller_revision(owner, &spec.revision_name, &spec.revision, *number, &record);
                revisions().create(&Persist.get_post_params(), body.into_bytes())
            }
            Self::RestoreRevision(stored) => {
                let body = stored.revision.as_ref().map_or_default(|revision| {
                    build_controller_revision(owner, &stored.identity.name, revision, stored.number, &stored.record)
                });
                revisions().create(&Persist.get_post_params(), body.into_bytes())
            }
            Self::LabelRevision(name) => {
                let patch = Patch::Merge(json!({ "metadata": { "labels": { label::NAME: tapp } } }));
                revisions().patch(name, &Persist.get_patch_params(), &patch)
            }
            Self::KeepRevision { stored, number } => {
                let metadata = json!({ "uid": stored.identity.uid, "ownerReferences": [Owner::tapp(owner.identity)] });
                let patch = Patch::Strategic(json!({ "metadata": metadata, "revision": number }));
                revisions().patch(&stored.identity.name, &Persist.get_patch_params(), &patch)
            }
            Self::MigrateRevision(stored) => {
                let claims = json!(stored.revision.as_ref().map_or_default(Revision::list_claim_texts)).to_string();
                let annotations = json!({ annotation::MIGRATED_CLAIM_TEMPLATES: claims });
                build_annotation_patch(&revisions(), &stored.identity, annotations)
            }
            Self::AnnotateRevision { stored, record } => {
                build_annotation_patch(&revisions(), &stored.identity, build_revision_annotations(record))
            }
            Self::DeleteRevision(stored) => build_delete(&revisions(), &stored.identity, DeleteParams::default()),

            Self::PrunePool(names) => {
                let patch = PatchBuilder::new(&owner.identity.uid).test(&["metadata", "generation"], owner.generation);
                patch_tapp(names.iter().fold(patch, |patch, name| patch.set_key(["spec", "templatePool"], name, None)))
            }
            Self::MigrateManagedFields { version, managed_fields } => {
                let patch = PatchBuilder::new(&owner.identity.uid)
                    .test(&["metadata", "resourceVersion"], version.0.to_string())
                    .add(&["metadata", "managedFields"], Value::clone(managed_fields));
                patch_tapp(patch)
            }
            Self::WriteStatus(status) => build_status_patch(owner, status),
        }
    }
}

impl WriteMode {
    fn get_post_params(self) -> PostParams {
        PostParams { dry_run: self == Self::DryRun, field_manager: Some(FIELD_MANAGER.into()) }
    }

    fn get_patch_params(self) -> PatchParams {
        let PostParams { dry_run, field_manager } = self.get_post_params();
        PatchParams { dry_run, field_manager, ..PatchParams::default() }
    }
}

fn build_post(collection: &Collection, mode: WriteMode, object: Value) -> Request {
    collection.create(&mode.get_post_params(), serialize_body(object)?)
}

fn build_annotation_patch(collection: &Collection, object: &Identity, annotations: Value) -> Request {
    let patch = Patch::Merge(json!({ "metadata": { "uid": object.uid, "annotations": annotations } }));
    collection.patch(&object.name, &WriteMode::Persist.get_patch_params(), &patch)
}

fn build_delete(collection: &Collection, object: &Identity, params: DeleteParams) -> Request {
    let preconditions = Preconditions { uid: Some(object.uid.clone()), resource_version: None };
    collection.delete(&object.name, &params.preconditions(preconditions))
}

fn build_adoption_patch(owner: &OwnerContext, index: PodIndex, pod: &Metadata<Labels>) -> PatchBuilder {
    // Galaxy reads the first owner.
    let others = pod.owner_references.iter().filter(|other| other.uid != owner.identity.uid).cloned();
    let owners: Vec<_> = [Owner::tapp(owner.identity)].into_iter().chain(others).collect();
    let observed = if pod.owner_references.is_empty() { Value::Null } else { json!(pod.owner_references) };
    let path = ["metadata", "ownerReferences"];
    let mut patch = PatchBuilder::new(&pod.uid).test(&path, observed).add(&path, json!(owners));
    if pod.labels.is_none() {
        patch = patch.create_map(&["metadata", "labels"]);
    }
    patch.set_labels(build_identity_labels(&owner.identity.name, index, 1))
}

/// Owners merge by UID, so those of other programs stay.
fn build_claim_patch(owner: &OwnerContext, claim: &Claim, record: &ClaimRecord, owners: &[Owner]) -> Value {
    let dropped = claim.owners.iter().filter(|owner| !owners.contains(owner));
    let dropped = dropped.map(|owner| json!({ "$patch": "delete", "uid": owner.uid }));
    let added = owners.iter().filter(|owner| !claim.owners.contains(owner)).map(|owner| json!(owner));
    json!({ "metadata": {
        "uid": claim.identity.uid,
        "labels": { label::NAME: owner.identity.name },
        "annotations": build_claim_annotations(owner, record),
        "ownerReferences": dropped.chain(added).collect::<Vec<_>>(),
    } })
}

fn build_status_patch(owner: &OwnerContext, status: &TAppStatus) -> Request {
    #[derive(Serialize)]
    #[serde(untagged)]
    enum Operation<'a> {
        Test(json_patch::PatchOperation),
        Add { op: &'static str, path: &'static str, value: &'a TAppStatus },
    }
    let identity = owner.identity;
    let mut tests = PatchBuilder::new(&identity.uid);
    // An older status that is applied late must not erase the record that an instance has finished.
    if owner.records_finished_instances {
        tests = tests.test(&["metadata", "resourceVersion"], identity.version.0.to_string());
    }
    let add = Operation::Add { op: "add", path: "/status", value: status };
    let operations: Vec<_> = tests.into_operations().into_iter().map(Operation::Test).chain([add]).collect();
    let (tapps, params) = (get_tapp_collection(Some(&identity.namespace)), WriteMode::Persist.get_patch_params());
    build_json_patch(&tapps, &identity.name, Some("status"), &params, operations)
}
