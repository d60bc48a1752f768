//! Labels and annotations that are read only when a pod starts, so that patching them would change nothing.

use crate::model::template::{containers, items, text};
use serde_json::Value;
use tapp_api::names::annotation;

/// Injectors, CNIs and the kubelet read these at admission or sandbox creation. `docs/updates.md` lists them.
const PREFIXES: [&str; 27] = [
    annotation::RECREATED_AT,
    "sidecar.istio.io/",
    "traffic.sidecar.istio.io/",
    "proxy.istio.io/",
    "inject.istio.io/",
    "istio.io/rev",
    "linkerd.io/inject",
    "config.linkerd.io/",
    "config.alpha.linkerd.io/",
    "consul.hashicorp.com/",
    "vault.hashicorp.com/",
    "kuma.io/",
    "dapr.io/",
    "sidecar.opentelemetry.io/",
    "instrumentation.opentelemetry.io/",
    "admission.datadoghq.com/",
    "azure.workload.identity/",
    "gke-gcsfuse/",
    "k8s.v1.cni.cncf.io/networks",
    "v1.multus-cni.io/",
    "k8s.v1.cni.galaxy.io/",
    "cni.projectcalico.org/",
    "tke.cloud.tencent.com/networks",
    "kubernetes.io/ingress-bandwidth",
    "kubernetes.io/egress-bandwidth",
    "container.apparmor.security.beta.kubernetes.io/",
    "reloader.stakater.com/",
];

/// Annotations with these words exist only to make pods restart.
const WORDS: [&str; 6] = ["checksum", "confighash", "config-hash", "configmap-hash", "secret-hash", "rollme"];

/// `map` is `labels` or `annotations`.
pub fn is_start_only(map: &str, key: &str, template: &Value, recreate_on: &[String]) -> bool {
    let mut prefixes = PREFIXES.into_iter().chain(recreate_on.iter().map(String::as_str));
    let field_path = format!("metadata.{map}['{key}']");
    let mut variables = containers(template).flat_map(|container| items(&container["env"]));
    prefixes.any(|prefix| key.starts_with(prefix))
        || (map == "annotations" && WORDS.iter().any(|word| key.to_ascii_lowercase().contains(word)))
        || variables.any(|variable| text(&variable["valueFrom"]["fieldRef"]["fieldPath"]) == field_path)
}
