//! `restart`: of every instance through the templates, or of some through an annotation on their pods.

use super::spec;
use crate::{
    args::{DryRun, Restart},
    cluster::{Cluster, body_of, only},
};
use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use serde_json::json;
use tapp_api::{ConditionType, Reason, names::annotation};
use tapp_planner::action::get_collection;
use tapp_state::model::{managed_metadata::RestartRequest, pod_index::format_ranges, template::entry};

pub async fn run(cluster: &Cluster, restart: &Restart) -> Result<()> {
    if let Some(ids) = &restart.instances {
        return of_instances(cluster, restart, ids).await;
    }
    let (key, now) = (
        if restart.recreate { annotation::RECREATED_AT } else { annotation::RESTARTED_AT },
        format!("{:.3}", jiff::Timestamp::now()),
    );
    let change = |spec: &mut _| {
        for name in spec::in_use(spec) {
            *entry(spec::template(spec, &name)?, &["metadata", "annotations", key]) = now.as_str().into();
        }
        Ok("restarting".into())
    };
    cluster.edit(&restart.target, change).await
}

async fn of_instances(cluster: &Cluster, Restart { target, recreate, .. }: &Restart, ids: &String) -> Result<()> {
    let tapp = cluster.tapp(&target.name).await?;
    let ids = spec::ids(&tapp["spec"], std::slice::from_ref(ids))?;
    let index = cluster.snapshot(&tapp, true).await?;
    let (app, _) = only(&index)?;
    // The request would wait on the pod, and restart it at some later edit.
    if let Some(stall) = app.status.holds(ConditionType::Stalled) {
        ensure!(stall.reason != Reason::ClaimsWouldDetach, "nothing restarts while it is stalled: {}", stall.message);
    }
    for id in &ids {
        ensure!(!app.get_pods(*id).is_empty() && !app.finished.contains_key(id), "instance {id} is not running");
        ensure!(!app.spec.is_below_partition(*id), "instance {id} is below the partition, where nothing restarts");
    }
    for member in ids.iter().flat_map(|id| app.get_pods(*id)).filter(|_| target.dry_run != DryRun::Client) {
        // A new pod that was asked for earlier also restarts the containers, so that request stands.
        let needs_new_pod = *recreate || member.pod.managed.restart == Some(RestartRequest::Recreate);
        let request = if needs_new_pod { RestartRequest::Recreate } else { RestartRequest::InPlace };
        let pods = get_collection::<Pod>(Some(&cluster.namespace));
        let patch = json!({ "metadata": { "uid": member.pod.identity.uid, "annotations": { annotation::RESTART: request.to_string() } } });
        body_of(cluster.send(pods.patch(member.pod.name(), &target.get_patch_params(), &Patch::Merge(patch))).await)?;
    }
    cluster.report(target, &format!("restarting ids {}", format_ranges(ids)), &tapp)
}
