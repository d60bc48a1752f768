//! What users write. The doc comments become the schema's descriptions and the API reference.

use crate::{InstanceStatus, MAX_PODS, MAX_POOL_ENTRIES};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use std::{borrow::Cow, collections::BTreeMap};

/// The pods that should run, and how they are updated.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TAppSpec {
    /// The number of instances. Their ids run from 0 to `replicas - 1`.
    #[schemars(range(min = 0, max = MAX_PODS), extend("default" = 1))]
    pub replicas: Option<i32>,
    /// Selects the pods, for autoscalers and for adoption. Every template must match it. If omitted, the scale selector is `tapp.tkestack.io/name=<name>`.
    pub selector: Option<LabelSelector>,
    /// The pod template named `default`. It hides a pool entry of that name.
    pub template: Option<PodTemplate>,
    /// More pod templates, by name. They inherit nothing from `template`.
    #[schemars(with = "Option<BTreeMap<String, PodTemplate>>", extend("maxProperties" = MAX_POOL_ENTRIES))]
    pub template_pool: Option<BTreeMap<String, Option<PodTemplate>>>,
    /// Pins instances to templates: instance id (quoted) to template name.
    #[schemars(with = "Option<BTreeMap<String, TemplateName>>", extend("maxProperties" = MAX_PODS))]
    pub templates: Option<BTreeMap<String, String>>,
    /// The template of every instance that is not pinned. Default: `default`.
    #[schemars(with = "Option<TemplateName>")]
    pub default_template_name: Option<String>,
    /// Instance id (quoted) to status. Only `Killed` acts: the instance has no pod until its entry goes.
    #[schemars(extend("maxProperties" = MAX_PODS))]
    pub statuses: Option<BTreeMap<String, InstanceStatus>>,
    /// How a change to a template reaches the pods.
    pub update_strategy: Option<UpdateStrategy>,
    /// How long a pod must be Ready before it counts as available. Default: 0.
    pub min_ready_seconds: Option<u32>,
    /// How many old revisions to keep, besides the last two stable ones and those that pods follow or would return on. Default: 10.
    pub revision_history_limit: Option<u32>,
    /// How long a rollout may make no progress before it is reported as stalled. Default: 600.
    #[schemars(range(min = 1))]
    pub progress_deadline_seconds: Option<u32>,
    /// `OrderedReady` first creates an instance only when all lower ids are available, and scales down one at a time. Default: `Parallel`.
    pub pod_management_policy: Option<PodManagementPolicy>,
    /// The headless Service that gives pods their DNS names. New pods get it as their subdomain.
    pub service_name: Option<String>,
    /// Each pod gets a claim `<claim>-<pod>` and a volume named after each of these. Adding or removing one recreates the pods. Of other edits, only a larger size reaches existing claims.
    pub volume_claim_templates: Option<Vec<ClaimTemplate>>,
    /// When claims are deleted. By default, never.
    pub persistent_volume_claim_retention_policy: Option<RetentionPolicy>,
    /// Force-deletes a terminating pod whose node is gone or not Ready. The old pod may still be running there. Default: false.
    pub force_delete_pod: Option<bool>,
    /// Never replaces a pod that has failed or succeeded. Default: false.
    pub never_migrate: Option<bool>,
    /// Removes the pool entries that no other field names from this spec. Default: false.
    pub auto_delete_unused_template: Option<bool>,
    /// Makes each instance a group of pods that are updated together.
    pub group: Option<Group>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateStrategy {
    /// Instances pinned to any other template use the forced budget. It never picks a template. Default: `defaultTemplateName`.
    #[schemars(with = "Option<TemplateName>")]
    pub template: Option<String>,
    /// The rolling budget: how many instances may be unavailable, as a number or a percentage (rounded up). Default: 1.
    pub max_unavailable: Option<NumberOrPercent>,
    /// Updates of instances pinned to a template other than `updateStrategy.template`. They go first.
    pub force_update: Option<ForceUpdate>,
    /// `InPlaceOnly` stalls on a change that needs a new pod. `Recreate` makes a new pod for every restart or resize. Default: `InPlaceIfPossible`.
    pub pod_update_policy: Option<PodUpdatePolicy>,
    /// Lower ids are not updated, unless they are pinned. Default: 0.
    pub partition: Option<u32>,
    /// Starts no update. Scaling and replacing go on. Default: false.
    pub paused: Option<bool>,
    /// The time between a pod turning unready and its containers being stopped. Default: 2.
    pub drain_seconds: Option<u32>,
    /// Pulls new images on a node, through a short-lived pod, before any pod there is drained. Default: true.
    pub pre_pull: Option<bool>,
    /// A rollout fails once as many instances as may be on it at once have each crashed this often. Default: 3.
    #[schemars(range(min = 1))]
    pub failure_threshold: Option<u32>,
    /// How long a complete rollout can still fail by crashes. The previous revision is then stable again. Default: 600.
    pub bake_seconds: Option<u32>,
    /// More prefixes of label and annotation keys whose change needs a new pod.
    #[schemars(inner(length(min = 1)))]
    pub recreate_on: Option<Vec<String>>,
    /// Removed, renamed or unmounted claim templates whose Bound claims an update may take pods off. The claims are kept.
    #[schemars(inner(length(min = 1)))]
    pub detach_claims: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ForceUpdate {
    /// The forced budget. Default: the rolling budget.
    pub max_unavailable: Option<NumberOrPercent>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    /// Pods in an instance: the leader `web-1`, and workers from `web-1-1` on. Default: 1.
    #[schemars(range(min = 1, max = MAX_PODS))]
    pub size: Option<u32>,
    /// The leader's template name to the workers'. Workers follow their leader's template if it has no entry.
    #[schemars(with = "Option<BTreeMap<String, TemplateName>>", extend("maxProperties" = MAX_POOL_ENTRIES))]
    pub worker_templates: Option<BTreeMap<String, String>>,
    /// `RecreateGroup` recreates every member when one is lost or crashes. `None` replaces only that member. Default: `RecreateGroup`.
    pub restart_policy: Option<GroupRestartPolicy>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RetentionPolicy {
    /// What happens to claims when the TApp is deleted. Default: `Retain`.
    pub when_deleted: Option<Retention>,
    /// What happens to the claims of ids from `replicas` up. Default: `Retain`.
    pub when_scaled: Option<Retention>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Retention {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum PodManagementPolicy {
    #[default]
    Parallel,
    OrderedReady,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum PodUpdatePolicy {
    #[default]
    InPlaceIfPossible,
    InPlaceOnly,
    Recreate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum GroupRestartPolicy {
    #[default]
    RecreateGroup,
    None,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that a pod must have.
    pub match_labels: Option<BTreeMap<String, String>>,
    /// Requirements that a pod's labels must meet.
    pub match_expressions: Option<Vec<LabelRequirement>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct LabelRequirement {
    /// The label's key.
    pub key: String,
    /// How the label relates to `values`.
    pub operator: LabelOperator,
    /// The values, for `In` and `NotIn`.
    pub values: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// A count such as `2`, or a share such as `"25%"`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(untagged, expecting = "expected a whole number or a percentage")]
pub enum NumberOrPercent {
    Number(i64),
    Percent(String),
}

/// Raw JSON, so that pod fields newer than this program survive.
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct PodTemplate(pub Box<RawValue>);

/// Raw JSON, like [`PodTemplate`].
#[derive(Clone, Debug, Deserialize)]
#[serde(transparent)]
pub struct ClaimTemplate(pub Value);

struct TemplateName;

macro_rules! schema {
    ($type:ident, $schema:tt) => {
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }
            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

schema!(TemplateName, { "type": "string", "maxLength": 253 });

schema!(NumberOrPercent, {
    "x-kubernetes-int-or-string": true,
    "x-kubernetes-validations": [{
        // A bad value that was stored with no schema must not block the status that reports it.
        "optionalOldSelf": true,
        "rule": "(type(self) == int ? self >= 1 : self.matches('^([1-9][0-9]?|100)%$')) || oldSelf.hasValue() && oldSelf.value() == self",
        "message": "must be a number from 1 up (unquoted), or a percentage from 1% to 100%",
    }],
});

schema!(PodTemplate, {
    "type": "object",
    "properties": {
        "metadata": {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": {
                "labels": { "type": "object", "additionalProperties": { "type": "string" } },
                "annotations": { "type": "object", "additionalProperties": { "type": "string" } },
            },
        },
        "spec": {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "properties": {
                "containers": build_named_list(json!({
                    "minItems": 1,
                    "items": {
                        "required": ["name"],
                        "properties": { "name": { "type": "string" }, "image": { "type": "string" } },
                    },
                })),
                "initContainers": build_optional_named_list(),
                "volumes": build_optional_named_list(),
            },
        },
    },
});

/// Completes `schema` to a list that server-side apply merges by name, and whose items keep unknown fields.
fn build_named_list(mut schema: Value) -> Value {
    schema["type"] = "array".into();
    schema["x-kubernetes-list-type"] = "map".into();
    schema["x-kubernetes-list-map-keys"] = json!(["name"]);
    schema["items"]["type"] = "object".into();
    schema["items"]["x-kubernetes-preserve-unknown-fields"] = true.into();
    schema
}

/// Charts render an empty list as null. The name has a default, because an item that was stored without one would
/// otherwise cost its TApp all of its managed fields.
fn build_optional_named_list() -> Value {
    let name = json!({ "type": "string", "default": "" });
    build_named_list(json!({ "nullable": true, "items": { "properties": { "name": name } } }))
}

schema!(ClaimTemplate, {
    "type": "object",
    "required": ["metadata", "spec"],
    "properties": {
        "apiVersion": { "type": "string" },
        "kind": { "type": "string" },
        "metadata": {
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
            "required": ["name"],
            "properties": { "name": { "type": "string", "minLength": 1 } },
        },
        "spec": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
        "status": { "type": "object", "x-kubernetes-preserve-unknown-fields": true },
    },
});
