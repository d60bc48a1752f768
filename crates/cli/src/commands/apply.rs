//! What applying a manifest would store, for `plan`. It only dry-runs.

use crate::cluster::{Cluster, body_of, is_forbidden};
use anyhow::Result;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use tapp_planner::action::{build_json_patch, require_strict_validation, serialize_body};
use tapp_state::model::template::{drop_nulls, items, text};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// The TApp as it would be stored.
pub async fn dry_run_apply(
    cluster: &Cluster,
    name: &str,
    mut manifest: Value,
    field_manager: Option<&str>,
    unverified: &mut BTreeSet<&str>,
) -> Result<Value> {
    let tapps = cluster.get_tapp_collection();
    let (tapp, request) = match cluster.find(name).await? {
        Some(mut live) => {
            live["spec"] = merge_spec(&live, manifest["spec"].clone());
            let request = match field_manager.or_else(|| find_applier(&live, &manifest["spec"])) {
                Some(manager) => {
                    let params = PatchParams::apply(manager).force().dry_run().validation_strict();
                    tapps.patch(name, &params, &Patch::Apply(manifest))
                }
                None => {
                    let patch = json!([{ "op": "replace", "path": "/spec", "value": live["spec"] }]);
                    build_json_patch(&tapps, name, None, &PatchParams::default().dry_run().validation_strict(), patch)
                }
            };
            (live, request)
        }
        None => {
            manifest["metadata"] = json!({ "name": name, "namespace": cluster.namespace });
            let params = PostParams { dry_run: true, ..PostParams::default() };
            let request = require_strict_validation(tapps.create(&params, serialize_body(&manifest)?));
            (manifest["metadata"]["uid"], manifest["status"]) = ("not-created-yet".into(), Value::Null);
            (manifest, request)
        }
    };
    let result = cluster.send(request).await;
    if is_forbidden(&result) {
        unverified.insert("that the schema accepts the TApp");
        return Ok(tapp);
    }
    Ok(serde_json::from_slice(&body_of(result)?)?)
}

/// The manager that owns the most of the manifest's `spec`, if it applies on the server's side.
fn find_applier<'a>(live: &'a Value, spec: &Value) -> Option<&'a str> {
    let managers =
        items(&live["metadata"]["managedFields"]).iter().filter(|entry| entry["fieldsV1"]["f:spec"].is_object());
    let main = managers
        .max_by_key(|entry| (count_owned_fields(&entry["fieldsV1"]["f:spec"], spec), entry["operation"] == "Apply"))?;
    (main["operation"] == "Apply").then(|| text(&main["manager"]))
}

/// How many of the fields in `value` are in the field set `owned`.
fn count_owned_fields(owned: &Value, value: &Value) -> usize {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, child)| (format!("f:{key}"), child)).collect(),
        list => items(list).iter().map(|item| (format!("k:{}", json!({ "name": item["name"] })), item)).collect(),
    };
    children.iter().filter_map(|(key, child)| Some(1 + count_owned_fields(owned.get(key)?, child))).sum()
}

/// `kubectl apply` keeps the fields that it never set. Other tools leave no record that we can read, and own the whole
/// spec but for the replicas that an autoscaler sets.
fn merge_spec(live: &Value, new: Value) -> Value {
    let mut spec = match serde_json::from_str::<Value>(text(&live["metadata"]["annotations"][LAST_APPLIED])) {
        Ok(last) => remove_dropped_fields(live["spec"].clone(), &last["spec"], &new),
        Err(_) => json!({ "replicas": live["spec"]["replicas"] }),
    };
    json_patch::merge(&mut spec, &new);
    drop_nulls(&mut spec);
    spec
}

fn remove_dropped_fields(mut live: Value, last: &Value, new: &Value) -> Value {
    for (key, earlier) in last.as_object().into_iter().flatten() {
        if let Some(field) = live.get_mut(key) {
            *field =
                if new[key].is_null() { Value::Null } else { remove_dropped_fields(field.take(), earlier, &new[key]) };
        }
    }
    live
}
