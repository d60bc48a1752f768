//! Pre-pull pods.

use super::OwnerContext;
use crate::spec::Settings;
use serde_json::{Value, json};
use tapp_api::names::label;
use tapp_state::model::{
    meta::Owner,
    template::{Hash, containers, containers_mut, drop_nulls, text},
};

/// The start of the names of a pre-pull pod's own containers.
pub const PULL_CONTAINER: &str = "tapp-pull-";

/// No image has it.
pub const PULL_COMMAND: &str = "/tapp-pre-pull/runs-nothing";

pub fn format_pre_pull_pod_name(tapp: &str, key: Hash) -> String {
    format!("{tapp}-pull-{key}")
}

/// The spec of a pod that pulls `images` as the template's pods would, and runs nothing from them.
pub fn build_pre_pull_spec(template: &Value, images: &[String]) -> Value {
    let pull = |(index, image): (usize, &String)| {
        let like = containers(template).find(|container| text(&container["image"]) == image).unwrap_or(&Value::Null);
        json!({
            "name": format!("{PULL_CONTAINER}{index}"),
            "image": image,
            "imagePullPolicy": like["imagePullPolicy"],
            "securityContext": like["securityContext"],
            "command": [PULL_COMMAND],
        })
    };
    let mut spec = json!({
        "containers": images.iter().enumerate().map(pull).collect::<Vec<_>>(),
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 1,
    });
    let inherited = [
        "imagePullSecrets",
        "serviceAccountName",
        "serviceAccount",
        "securityContext",
        "tolerations",
        "runtimeClassName",
        "hostNetwork",
        "hostUsers",
        "os",
    ];
    for field in inherited {
        spec[field] = template["spec"][field].clone();
    }
    drop_nulls(&mut spec);
    spec
}

pub fn build_pre_pull_pod(owner: &OwnerContext, settings: &Settings, key: Hash, node: &str, spec: &Value) -> Value {
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": format_pre_pull_pod_name(&owner.identity.name, key),
            "ownerReferences": [Owner::tapp(owner.identity)],
            "labels": { "sidecar.istio.io/inject": "false", "istio.io/dataplane-mode": "none", "kuma.io/sidecar-injection": "disabled", "admission.datadoghq.com/enabled": "false" },
            "annotations": {
                "sidecar.istio.io/inject": "false",
                "linkerd.io/inject": "disabled",
                "consul.hashicorp.com/connect-inject": "false",
                "vault.hashicorp.com/agent-inject": "false",
                "sidecar.opentelemetry.io/inject": "false",
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
            },
        },
        "spec": spec,
    });
    let ours = [(label::INSTANCE.to_owned(), "pre-pull".to_owned()), (label::PRE_PULL.to_owned(), key.to_string())];
    for (key, value) in settings.pre_pull_labels.clone().into_iter().chain(ours) {
        pod["metadata"]["labels"][key] = value.into();
    }
    pod["spec"]["nodeName"] = node.into();
    containers_mut(&mut pod).for_each(|container| container["resources"] = settings.pre_pull_resources.clone());
    pod
}
