//! The CustomResourceDefinition, generated from the types.

use crate::{MAX_POD_NAME, MAX_PODS, TAppSpec, TAppStatus, names};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde_json::{Value, json};

pub fn crd() -> Value {
    let mut spec = structural::<TAppSpec>();
    spec["x-kubernetes-validations"] = spec_rules();
    let mut status = structural::<TAppStatus>();
    status["default"] = json!({ "observedGeneration": -1 });

    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": names::CRD,
            // Deleting the CRD would delete every TApp and its pods.
            "annotations": {
                "helm.sh/resource-policy": "keep",
                "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
                "kustomize.toolkit.fluxcd.io/prune": "disabled",
                "client.lifecycle.config.k8s.io/deletion": "detach",
                "kapp.k14s.io/delete-strategy": "orphan",
            },
        },
        "spec": {
            "group": names::GROUP,
            "scope": "Namespaced",
            // Said outright, because applying over the Go controller's definition would keep its `true`.
            "preserveUnknownFields": false,
            "names": { "kind": names::KIND, "listKind": "TAppList", "plural": "tapps", "singular": "tapp", "categories": ["all"] },
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {
                    "status": {},
                    "scale": {
                        "specReplicasPath": ".spec.replicas",
                        "statusReplicasPath": ".status.replicas",
                        "labelSelectorPath": ".status.scaleLabelSelector",
                    },
                },
                "additionalPrinterColumns": printer_columns(),
                "schema": { "openAPIV3Schema": {
                    "type": "object",
                    "description": "Pods with stable names, each able to follow its own template, updated in place.",
                    "required": ["spec"],
                    "properties": {
                        "apiVersion": { "type": "string" },
                        "kind": { "type": "string" },
                        "metadata": { "type": "object" },
                        "spec": spec,
                        "status": status,
                    },
                    "x-kubernetes-validations": [name_rule()],
                }},
            }],
        },
    })
}

pub fn crd_yaml() -> Result<String, impl std::error::Error> {
    serde_saphyr::to_string(&crd())
}

fn printer_columns() -> Value {
    let ready = ".status.conditions[?(@.type==\"Ready\")]";
    json!([
        { "name": "Desired", "type": "integer", "jsonPath": ".spec.replicas" },
        { "name": "Ready", "type": "integer", "jsonPath": ".status.readyReplicas" },
        { "name": "Updated", "type": "integer", "jsonPath": ".status.updatedReplicas" },
        { "name": "Available", "type": "integer", "jsonPath": ".status.availableReplicas" },
        { "name": "Status", "type": "string", "jsonPath": format!("{ready}.reason") },
        { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
        { "name": "Message", "type": "string", "priority": 1, "jsonPath": format!("{ready}.message") },
    ])
}

/// CEL: the template called `name` exists and has containers.
fn usable(name: &str) -> String {
    format!(
        "({name} == 'default' ? has(self.template) && has(self.template.spec) && has(self.template.spec.containers) \
         : has(self.templatePool) && {name} in self.templatePool && has(self.templatePool[{name}].spec) \
         && has(self.templatePool[{name}].spec.containers))"
    )
}

fn spec_rules() -> Value {
    let unnamed = "!has(self.defaultTemplateName) || self.defaultTemplateName == ''";
    let missing = "names a template that is not in templatePool, or has no spec.containers";
    json!([
        {
            "optionalOldSelf": true,
            "rule": unless_already_broken(&format!("!({unnamed}) || has(self.template) && has(self.template.spec) && has(self.template.spec.containers)")),
            "fieldPath": ".template",
            "message": "needs spec.containers, unless defaultTemplateName names a pool entry",
        },
        {
            "optionalOldSelf": true,
            "rule": unless_already_broken(&format!("{unnamed} || {}", usable("self.defaultTemplateName"))),
            "fieldPath": ".defaultTemplateName",
            "messageExpression": format!("'\"' + self.defaultTemplateName + '\" {missing}'"),
        },
        {
            "optionalOldSelf": true,
            "rule": unless_already_broken(&format!("!has(self.templates) || self.templates.all(id, {})", usable("self.templates[id]"))),
            "fieldPath": ".templates",
            "message": format!("an entry {missing}"),
        },
        {
            "rule": format!(
                "!has(self.group) || !has(self.group.workerTemplates) || self.group.workerTemplates.all(leader, {})",
                usable("self.group.workerTemplates[leader]"),
            ),
            "fieldPath": ".group.workerTemplates",
            "message": format!("an entry {missing}"),
        },
        {
            "rule": format!("!has(self.group) || !has(self.group.size) || self.replicas * self.group.size <= {MAX_PODS}"),
            "fieldPath": ".replicas",
            "message": format!("replicas times group.size must be at most {MAX_PODS}"),
        },
    ])
}

fn name_rule() -> Value {
    let workers = "has(self.spec.group) && has(self.spec.group.size) && self.spec.group.size > 1";
    json!({
        // As in `unless_already_broken`.
        "optionalOldSelf": true,
        "rule": format!(
            "(oldSelf.hasValue() && oldSelf.value().spec.replicas >= self.spec.replicas) || self.metadata.name.size() + 1 \
             + string(self.spec.replicas > 0 ? self.spec.replicas - 1 : 0).size() \
             + ({workers} ? 1 + string(self.spec.group.size - 1).size() : 0) <= {MAX_POD_NAME}"
        ),
        "message": format!("metadata.name is too long: pod names (<name>-<id>) must have at most {MAX_POD_NAME} characters"),
    })
}

/// The server checks rules on a write of status too. An object that was stored with no schema must still accept the
/// status that reports its fault.
fn unless_already_broken(rule: &str) -> String {
    format!("({rule}) || oldSelf.hasValue() && !({})", rule.replace("self", "oldSelf.value()"))
}

pub(crate) fn structural<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Kubernetes has no null type (it drops nulls instead), and no unsigned formats.
fn make_structural(schema: &mut Value) {
    if let Some(inner) = schema.as_object_mut().and_then(|node| node.remove("anyOf")) {
        for (key, value) in inner[0].as_object().into_iter().flatten() {
            if schema.get(key).is_none() {
                schema[key] = value.clone();
            }
        }
    }
    let Some(node) = schema.as_object_mut() else { return };
    // A keyed list is written by hand, and needs its key's default.
    if node.contains_key("x-kubernetes-list-map-keys") {
        return;
    }
    node.remove("title");
    if let Some(Value::Array(types)) = node.get("type") {
        node.insert("type".into(), types[0].clone());
    }
    if let Some(Value::Array(variants)) = node.get_mut("enum") {
        variants.retain(|variant| !variant.is_null());
    }
    if node.get("format").is_some_and(|format| format == "uint32") {
        node.insert("format".into(), "int32".into());
    }
    // Defaults that only mirror `Default` would be written into every stored object.
    if node.get("default").is_some_and(|default| default != 1) {
        node.remove("default");
    }
    for (key, child) in node {
        match key.as_str() {
            "items" | "additionalProperties" => make_structural(child),
            "properties" => {
                child.as_object_mut().into_iter().flat_map(|map| map.values_mut()).for_each(make_structural)
            }
            _ => {}
        }
    }
}
