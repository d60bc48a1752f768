//! A TApp's spec, checked and with its defaults filled in.

use super::{
    claim::ClaimTemplate,
    revision::{Layout, Revision},
    selector::Selector,
};
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};
use tapp_api::{
    GroupRestartPolicy, InstanceStatus, MAX_POD_NAME, MAX_PODS, MAX_POOL_ENTRIES, NumberOrPercent, PodManagementPolicy,
    PodTemplate, PodUpdatePolicy, Retention, TAppSpec,
    names::{DEFAULT_TEMPLATE, env},
};
use tapp_state::model::{
    pod_index::{Ordinal, PodIndex, parse_ordinal},
    template::{CONTAINER_LISTS, RestartPolicy, Template, containers, items, text},
};

/// A TApp's spec. `docs/api.md` describes the fields that it is read from.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    /// While there is one, `revision` is empty and no running pod is touched.
    pub error: Option<SpecError>,
    /// `replicas`.
    pub replicas: u32,
    /// The update revision.
    pub revision: Revision,
    /// The name that a new ControllerRevision of it gets.
    pub revision_name: String,
    /// `selector`.
    pub selector: Option<Selector>,
    /// The ordinals that `statuses` says are Killed.
    pub killed: BTreeSet<Ordinal>,
    /// `updateStrategy.template`.
    pub rolling_template: String,
    /// `updateStrategy.maxUnavailable`.
    pub rolling_budget: MaxUnavailable,
    /// `updateStrategy.forceUpdate.maxUnavailable`.
    pub forced_budget: MaxUnavailable,
    /// `updateStrategy.podUpdatePolicy`.
    pub update_policy: PodUpdatePolicy,
    /// `updateStrategy.partition`.
    pub partition: Ordinal,
    /// `updateStrategy.paused`.
    pub paused: bool,
    /// `updateStrategy.drainSeconds`.
    pub drain: Duration,
    /// `updateStrategy.prePull`.
    pub pre_pull: bool,
    /// `updateStrategy.recreateOn`.
    pub recreate_on: Vec<String>,
    /// `minReadySeconds`.
    pub min_ready: Duration,
    /// `updateStrategy.failureThreshold`.
    pub failure_threshold: u32,
    /// `updateStrategy.bakeSeconds`.
    pub bake: Duration,
    /// `revisionHistoryLimit`.
    pub history_limit: usize,
    /// `progressDeadlineSeconds`.
    pub progress_deadline: Duration,
    /// `podManagementPolicy`.
    pub management_policy: PodManagementPolicy,
    /// `serviceName`, unless it is empty.
    pub service_name: Option<String>,
    /// The claim templates. Unlike `revision`, they are set even if the pod templates are invalid.
    pub claims: Vec<Arc<ClaimTemplate>>,
    /// `updateStrategy.detachClaims`.
    pub detach_claims: Vec<String>,
    /// `persistentVolumeClaimRetentionPolicy.whenDeleted`.
    pub claims_when_deleted: Retention,
    /// `persistentVolumeClaimRetentionPolicy.whenScaled`.
    pub claims_when_scaled: Retention,
    /// `forceDeletePod`.
    pub force_delete: bool,
    /// `neverMigrate`.
    pub never_migrate: bool,
    /// `group.restartPolicy`.
    pub group_restart: GroupRestartPolicy,
    /// The pool entries that `autoDeleteUnusedTemplate` removes.
    pub unused_templates: Vec<String>,
}

/// Why a spec is invalid.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct SpecError {
    /// The path of the field.
    pub field: String,
    /// What is wrong with it.
    pub problem: String,
}

fn reject_field<T>(field: impl Into<String>, problem: impl Into<String>) -> Result<T, SpecError> {
    Err(SpecError { field: field.into(), problem: problem.into() })
}

/// The value of a `maxUnavailable`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaxUnavailable {
    /// A number of instances, from 1.
    Count(u32),
    /// A share of the desired instances, from 1 to 100.
    Percent(u32),
}

impl Default for MaxUnavailable {
    fn default() -> Self {
        MaxUnavailable::Count(1)
    }
}

impl MaxUnavailable {
    /// None if `value` is out of range.
    pub fn parse(value: &NumberOrPercent) -> Option<MaxUnavailable> {
        match value {
            NumberOrPercent::Number(count) => {
                (*count >= 1).then(|| MaxUnavailable::Count((*count).try_into().unwrap_or(u32::MAX)))
            }
            NumberOrPercent::Percent(text) => parse_ordinal(text.strip_suffix('%')?)
                .filter(|percent| (1..=100).contains(percent))
                .map(MaxUnavailable::Percent),
        }
    }

    /// As a number, for that many desired `instances`. A share is rounded up.
    pub fn resolve(self, instances: u32) -> u32 {
        match self {
            MaxUnavailable::Count(count) => count,
            MaxUnavailable::Percent(percent) => instances.saturating_mul(percent).div_ceil(100).max(1),
        }
    }
}

impl Spec {
    /// Objects stored under a schemaless CRD never met the schema, so all its rules are checked here too.
    pub fn parse(tapp: &str, json: &str) -> Spec {
        let read = |raw| Spec::parse_without_templates(tapp, &raw).map(|spec| (spec, raw));
        let parsed = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
            .or_else(|error| {
                reject_field(format!("spec.{}", error.path()).trim_end_matches('.'), error.inner().to_string())
            })
            .and_then(read);
        match parsed {
            Ok((mut spec, raw)) => {
                spec.error = spec.read_budgets(&raw).and_then(|()| spec.read_templates(raw)).err();
                spec.revision_name = spec.revision.format_name(tapp);
                spec
            }
            Err(error) => Spec { error: Some(error), ..Spec::default() },
        }
    }

    /// What it takes to replace a lost pod, which goes on while the rest of the spec is wrong.
    fn parse_without_templates(tapp: &str, raw: &TAppSpec) -> Result<Spec, SpecError> {
        let strategy = raw.update_strategy.clone().unwrap_or_default();
        let retention = raw.persistent_volume_claim_retention_policy.unwrap_or_default();
        let duration = |value: Option<u32>, default| Duration::from_secs(value.unwrap_or(default).into());
        let statuses = parse_ordinal_keys("spec.statuses", raw.statuses.clone())?;
        Ok(Spec {
            replicas: validate_replicas(tapp, raw)?,
            killed: statuses
                .into_iter()
                .filter(|(_, status)| *status == InstanceStatus::Killed)
                .map(|(ordinal, _)| ordinal)
                .collect(),
            update_policy: strategy.pod_update_policy.unwrap_or_default(),
            partition: strategy.partition.unwrap_or(0),
            paused: strategy.paused.unwrap_or(false),
            drain: duration(strategy.drain_seconds, 2),
            pre_pull: strategy.pre_pull.unwrap_or(true),
            recreate_on: strategy.recreate_on.unwrap_or_default(),
            min_ready: duration(raw.min_ready_seconds, 0),
            failure_threshold: strategy.failure_threshold.unwrap_or(3).max(1),
            bake: duration(strategy.bake_seconds, 600),
            history_limit: raw.revision_history_limit.unwrap_or(10) as usize,
            progress_deadline: duration(raw.progress_deadline_seconds, 600),
            management_policy: raw.pod_management_policy.unwrap_or_default(),
            service_name: raw.service_name.clone().filter(|name| !name.is_empty()),
            claims: parse_claim_templates(raw)?,
            detach_claims: strategy.detach_claims.unwrap_or_default(),
            claims_when_deleted: retention.when_deleted.unwrap_or_default(),
            claims_when_scaled: retention.when_scaled.unwrap_or_default(),
            force_delete: raw.force_delete_pod.unwrap_or(false),
            never_migrate: raw.never_migrate.unwrap_or(false),
            group_restart: raw.group.as_ref().and_then(|group| group.restart_policy).unwrap_or_default(),
            ..Spec::default()
        })
    }

    fn read_budgets(&mut self, raw: &TAppSpec) -> Result<(), SpecError> {
        let read = |field: &str, value: Option<NumberOrPercent>, default| match value {
            None => Ok(default),
            Some(value) => MaxUnavailable::parse(&value).map(Ok).unwrap_or_else(|| {
                let problem = "is not a number from 1 up, or a percentage from 1% to 100%";
                reject_field(format!("spec.updateStrategy.{field}"), format!("{} {problem}", serde_json::json!(value)))
            }),
        };
        let strategy = raw.update_strategy.clone().unwrap_or_default();
        self.rolling_budget = read("maxUnavailable", strategy.max_unavailable, MaxUnavailable::default())?;
        let forced = strategy.force_update.and_then(|force| force.max_unavailable);
        self.forced_budget = read("forceUpdate.maxUnavailable", forced, self.rolling_budget)?;
        Ok(())
    }

    fn read_templates(&mut self, raw: TAppSpec) -> Result<(), SpecError> {
        let named = |name: Option<String>| name.filter(|name| !name.is_empty());
        let group = raw.group.unwrap_or_default();
        let layout = Layout {
            default: named(raw.default_template_name).unwrap_or(DEFAULT_TEMPLATE.into()),
            pins: parse_ordinal_keys("spec.templates", raw.templates)?,
            group_size: group.size.unwrap_or(1),
            worker_templates: group.worker_templates.unwrap_or_default(),
        };
        let rolling = named(raw.update_strategy.and_then(|strategy| strategy.template));
        self.rolling_template = rolling.unwrap_or(layout.default.clone());
        self.selector =
            raw.selector.map(Selector::new).transpose().or_else(|problem| reject_field("spec.selector", problem))?;

        let mut pool = raw.template_pool.unwrap_or_default();
        if pool.len() > MAX_POOL_ENTRIES {
            return reject_field(
                "spec.templatePool",
                format!("has {} entries, and the limit is {MAX_POOL_ENTRIES}", pool.len()),
            );
        }
        let hidden = pool.insert(DEFAULT_TEMPLATE.into(), raw.template).is_some();
        if let Some(leader) = layout.worker_templates.keys().find(|leader| !pool.contains_key(*leader)) {
            return reject_field("spec.group.workerTemplates", format!("the key {leader:?} names no template"));
        }

        let mut templates = BTreeMap::new();
        for (field, name, needed) in list_template_references(&layout, self.replicas) {
            if templates.contains_key(name) {
                continue;
            }
            match self.parse_template(&field, name, pool.get_mut(name).and_then(Option::take)) {
                Ok(template) => _ = templates.insert(name.clone(), Arc::new(template)),
                Err(error) if needed => return Err(error),
                Err(_) => {}
            }
        }
        if raw.auto_delete_unused_template == Some(true) {
            let mut used: BTreeSet<_> =
                list_template_references(&layout, self.replicas).map(|(_, name, _)| name).collect();
            used.extend(layout.worker_templates.keys().chain([&self.rolling_template]));
            let in_pool = pool.into_keys().filter(|name| hidden || name != DEFAULT_TEMPLATE);
            self.unused_templates = in_pool.filter(|name| !used.contains(name)).collect();
        }
        self.revision = Revision::new(layout, templates, self.claims.clone());
        Ok(())
    }

    fn parse_template(&self, field: &str, name: &str, json: Option<PodTemplate>) -> Result<Template, SpecError> {
        let field_path =
            if name == DEFAULT_TEMPLATE { "spec.template".into() } else { format!("spec.templatePool[{name:?}]") };
        let Some(PodTemplate(raw)) = json else {
            return reject_field(field, format!("names the template {name:?}, but {field_path} is missing or empty"));
        };
        let json = serde_json::from_str(raw.get()).or_else(|error| reject_field(&field_path, error.to_string()))?;
        if let Err(problem) = validate_template(&json) {
            return reject_field(field_path, problem);
        }
        let template = Template::new(json);
        match &self.selector {
            Some(selector) if !selector.matches(&template.labels()) => {
                reject_field("spec.selector", format!("{selector} does not match the labels of {field_path}"))
            }
            _ => Ok(template),
        }
    }

    /// Whether an instance can run to completion.
    pub fn can_finish(&self) -> bool {
        self.never_migrate
            || self.revision.templates.values().any(|template| template.restart_policy != RestartPolicy::Always)
    }

    /// Whether the instance should have pods, unless it has finished.
    pub fn is_desired(&self, ordinal: Ordinal) -> bool {
        ordinal < self.replicas && !self.killed.contains(&ordinal)
    }

    /// The budget that applies to the instance, as a number, in a TApp of `desired_count` instances.
    pub fn get_max_unavailable(&self, ordinal: Ordinal, desired_count: u32) -> u32 {
        if self.is_forced(ordinal) { self.forced_budget } else { self.rolling_budget }.resolve(desired_count)
    }

    /// Whether `templates` names the instance.
    pub fn is_pinned(&self, ordinal: Ordinal) -> bool {
        self.revision.layout.pins.contains_key(&ordinal)
    }

    /// Whether the forced budget applies to the instance.
    pub fn is_forced(&self, ordinal: Ordinal) -> bool {
        self.revision.layout.pins.get(&ordinal).is_some_and(|name| *name != self.rolling_template)
    }

    /// Whether the partition holds the instance back. It holds back no pinned one.
    pub fn is_below_partition(&self, ordinal: Ordinal) -> bool {
        ordinal < self.partition && !self.is_pinned(ordinal)
    }
}

/// Each mention of a template: the field, the name, and whether an instance depends on it.
fn list_template_references(layout: &Layout, replicas: u32) -> impl Iterator<Item = (String, &String, bool)> {
    let default = [("spec.defaultTemplateName".to_owned(), &layout.default, true)];
    let workers = layout
        .worker_templates
        .iter()
        .map(|(leader, name)| (format!("spec.group.workerTemplates[{leader:?}]"), name, true));
    let pins = layout
        .pins
        .iter()
        .map(move |(ordinal, name)| (format!("spec.templates[\"{ordinal}\"]"), name, *ordinal < replicas));
    default.into_iter().chain(workers).chain(pins)
}

fn compute_depth(value: &Value) -> usize {
    let children = items(value).iter().chain(value.as_object().into_iter().flat_map(|map| map.values()));
    1 + children.map(compute_depth).max().unwrap_or(0)
}

fn validate_template(template: &Value) -> Result<(), String> {
    // No pod comes near it, and every template within it can be read back from a revision.
    if compute_depth(template) > 64 {
        return Err("is nested more than 64 levels deep".into());
    }
    if items(&template["spec"]["containers"]).is_empty() {
        return Err("has no spec.containers".into());
    }
    for list in CONTAINER_LISTS {
        if let Some(index) =
            items(&template["spec"][list]).iter().position(|container| text(&container["name"]).is_empty())
        {
            return Err(format!("spec.{list}[{index}] has no name"));
        }
    }
    if containers(template)
        .flat_map(|container| items(&container["env"]))
        .any(|variable| variable["name"] == env::GROUP_SIZE)
    {
        return Err(format!("sets {}, which is the controller's to set: use spec.group.size", env::GROUP_SIZE));
    }
    for map in ["labels", "annotations"] {
        let mut entries = template["metadata"][map].as_object().into_iter().flatten();
        if let Some((key, value)) = entries.find(|(_, value)| !value.is_string() && !value.is_null()) {
            return Err(format!("metadata.{map}[{key:?}] is {value}, which needs quotes"));
        }
    }
    Ok(())
}

fn validate_replicas(tapp: &str, raw: &TAppSpec) -> Result<u32, SpecError> {
    let size = raw.group.as_ref().and_then(|group| group.size).unwrap_or(1);
    if !(1..=MAX_PODS).contains(&size) {
        return reject_field("spec.group.size", format!("is {size}, and must be from 1 to {MAX_PODS}"));
    }
    let (written, max_replicas) = (raw.replicas.unwrap_or(1), MAX_PODS / size);
    let Some(replicas) = u32::try_from(written).ok().filter(|replicas| *replicas <= max_replicas) else {
        return reject_field("spec.replicas", format!("is {written}, and must be from 0 to {max_replicas}"));
    };
    let longest = PodIndex { ordinal: replicas.saturating_sub(1), member: size - 1 }.format_pod_name(tapp);
    if longest.len() > MAX_POD_NAME {
        return reject_field(
            "metadata.name",
            format!("is too long: the pod name {longest} has more than {MAX_POD_NAME} characters"),
        );
    }
    Ok(replicas)
}

fn parse_claim_templates(raw: &TAppSpec) -> Result<Vec<Arc<ClaimTemplate>>, SpecError> {
    let mut claims: Vec<Arc<ClaimTemplate>> = Vec::new();
    for (index, json) in raw.volume_claim_templates.iter().flatten().enumerate() {
        let field = format!("spec.volumeClaimTemplates[{index}].metadata.name");
        match ClaimTemplate::new(json.0.clone()) {
            None => return reject_field(field, "must be a volume name: lower-case letters, digits and hyphens"),
            Some(claim) if claims.iter().any(|other| other.name == claim.name) => {
                return reject_field(field, format!("{:?} is used twice", claim.name));
            }
            Some(claim) => claims.push(Arc::new(claim)),
        }
    }
    Ok(claims)
}

fn parse_ordinal_keys<T>(field: &str, map: Option<BTreeMap<String, T>>) -> Result<BTreeMap<Ordinal, T>, SpecError> {
    let entry = |(key, value): (String, T)| match parse_ordinal(&key) {
        Some(ordinal) => Ok((ordinal, value)),
        None => reject_field(field, format!("the key {key:?} is not an instance id, such as \"0\"")),
    };
    map.into_iter().flatten().map(entry).collect()
}
