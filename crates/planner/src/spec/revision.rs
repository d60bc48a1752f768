//! A revision: the pod templates in use, which pod follows which, and the claim templates.

use super::claim::{ClaimTemplate, ClaimUse};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use std::{collections::BTreeMap, sync::Arc};
use tapp_api::MAX_PODS;
use tapp_state::model::{
    claim_names::ClaimNames,
    pod_index::{Ordinal, PodIndex},
    template::{Hash, Template},
};

pub(super) const FORMAT: u32 = 2;
/// Releases up to 0.1.1 wrote it. Its data has no claim templates, so the migration adds them as an annotation.
pub(super) const FORMAT_WITHOUT_CLAIMS: u32 = 1;

/// All of a spec that decides what pods run.
#[derive(Clone, Debug, Default)]
pub struct Revision {
    /// Of its layout, templates and claim templates.
    pub hash: Hash,
    /// Which pod follows which template.
    pub layout: Layout,
    /// The templates in use, by name.
    pub templates: BTreeMap<String, Arc<Template>>,
    /// The claim templates.
    pub claims: Vec<Arc<ClaimTemplate>>,
    /// Their names.
    pub claim_names: ClaimNames,
    default_instance_revision: InstanceRevision,
    pinned_instance_revisions: BTreeMap<Ordinal, InstanceRevision>,
}

/// Which pod follows which template. Its fields are hashed into revision names, so they never change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layout {
    /// The template of instances that are not pinned.
    pub default: String,
    /// Ordinal to template name.
    pub pins: BTreeMap<Ordinal, String>,
    /// `group.size`.
    pub group_size: u32,
    /// A leader's template name to its workers'.
    pub worker_templates: BTreeMap<String, String>,
}

impl Default for Layout {
    fn default() -> Self {
        Layout { default: String::new(), pins: BTreeMap::new(), group_size: 1, worker_templates: BTreeMap::new() }
    }
}

/// The `data` of a ControllerRevision. Templates stay text, so that a large pool is never in memory as trees.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Data<'a> {
    #[serde(borrow, default)]
    pub claim_templates: Vec<&'a RawValue>,
    pub format: u32,
    pub layout: Value,
    #[serde(borrow)]
    pub templates: BTreeMap<String, &'a RawValue>,
}

fn list_template_hashes(templates: &BTreeMap<String, Arc<Template>>) -> BTreeMap<&String, String> {
    templates.iter().map(|(name, template)| (name, template.hash.to_string())).collect()
}

impl Revision {
    /// Computes its hash, and what it gives each instance.
    pub fn new(
        layout: Layout,
        templates: BTreeMap<String, Arc<Template>>,
        claims: Vec<Arc<ClaimTemplate>>,
    ) -> Revision {
        let claim_names: ClaimNames = claims.iter().map(|claim| claim.name.as_str()).collect();
        let claim_texts: Vec<_> = claims.iter().map(|claim| claim.text.get()).collect();
        let claims_hash = claim_names.compute_hash();
        let hash_of = |name| templates.get(name).map_or_default(|template| template.hash);
        let instance_revision = |leader| {
            let worker = layout.worker_templates.get(leader).filter(|_| layout.group_size > 1).unwrap_or(leader);
            InstanceRevision {
                leader: hash_of(leader),
                worker: hash_of(worker),
                size: layout.group_size,
                claims: claims_hash,
            }
        };
        Revision {
            hash: Hash::of(&json!([layout, list_template_hashes(&templates), claim_texts]).to_string()),
            default_instance_revision: instance_revision(&layout.default),
            pinned_instance_revisions: layout
                .pins
                .iter()
                .map(|(ordinal, name)| (*ordinal, instance_revision(name)))
                .collect(),
            layout,
            templates,
            claims,
            claim_names,
        }
    }

    /// What it gives its instances: by default, and to each pinned one.
    pub fn list_instance_revisions(&self) -> impl Iterator<Item = &InstanceRevision> {
        self.pinned_instance_revisions.values().chain([&self.default_instance_revision])
    }

    /// The name that it is stored under, unless a ControllerRevision of format 1 already holds it.
    pub fn format_name(&self, tapp: &str) -> String {
        format!("{tapp}-{}", self.hash)
    }

    /// The name that 0.1.1 gave it.
    pub fn compute_format_1_name(&self, tapp: &str) -> String {
        format!("{tapp}-{}", Hash::of(&json!([self.layout, list_template_hashes(&self.templates)]).to_string()))
    }

    /// The canonical JSON of each claim template.
    pub fn list_claim_texts(&self) -> Vec<&RawValue> {
        self.claims.iter().map(|claim| &*claim.text).collect()
    }

    /// The name of the template of the pod at `index`.
    pub fn get_template_name(&self, index: PodIndex) -> &str {
        let leader = self.layout.pins.get(&index.ordinal).unwrap_or(&self.layout.default);
        self.layout.worker_templates.get(leader).filter(|_| index.member > 0).unwrap_or(leader)
    }

    /// None if the group has no such member.
    pub fn get_template(&self, index: PodIndex) -> Option<&Arc<Template>> {
        self.templates.get(self.get_template_name(index)).filter(|_| index.member < self.layout.group_size)
    }

    /// For a worker that a smaller group drops, that of the last one that it keeps.
    pub fn get_nearest_template(&self, index: PodIndex) -> Option<&Arc<Template>> {
        self.get_template(PodIndex { member: index.member.min(self.layout.group_size - 1), ..index })
    }

    /// What the pod at `index` does with the claim of a claim template of this name.
    pub fn get_claim_use(&self, index: PodIndex, claim_template: &str) -> ClaimUse {
        match self.get_template(index).filter(|_| self.claim_names.contains(claim_template)) {
            Some(template) if template.mounts_volume(claim_template) => ClaimUse::Mounted,
            Some(_) => ClaimUse::Unmounted,
            None => ClaimUse::Detached,
        }
    }

    /// Whether `claim` is a volume of the pod at `index`, by a claim template of that name or by its pod template.
    pub fn attaches_claim(&self, index: PodIndex, claim_template: &str, claim: &str) -> bool {
        self.claim_names.contains(claim_template)
            || self.get_template(index).is_some_and(|template| template.mounts_claim(claim))
    }

    /// The members of the instance, leader first.
    pub fn list_pod_indexes(&self, ordinal: Ordinal) -> impl Iterator<Item = PodIndex> + use<> {
        (0..self.layout.group_size).map(move |member| PodIndex { ordinal, member })
    }

    /// What it gives the instance.
    pub fn get_instance_revision(&self, ordinal: Ordinal) -> InstanceRevision {
        *self.pinned_instance_revisions.get(&ordinal).unwrap_or(&self.default_instance_revision)
    }

    /// With every key in order, as the server writes it.
    pub fn build_data(&self) -> impl Serialize {
        let templates = self.templates.iter().map(|(name, template)| (name.clone(), template.raw())).collect();
        let mut layout = json!(self.layout);
        layout.sort_all_objects();
        Data { claim_templates: self.list_claim_texts(), format: FORMAT, layout, templates }
    }

    pub(super) fn from_data(data: Data) -> Option<Revision> {
        let layout =
            Layout::deserialize(data.layout).ok().filter(|layout| (1..=MAX_PODS).contains(&layout.group_size))?;
        let parse_template = |(name, raw): (String, &RawValue)| {
            Some((name, Arc::new(Template::new(serde_json::from_str(raw.get()).ok()?))))
        };
        let parse_claim = |raw: &RawValue| ClaimTemplate::new(serde_json::from_str(raw.get()).ok()?).map(Arc::new);
        Some(Revision::new(
            layout,
            data.templates.into_iter().map(parse_template).collect::<Option<_>>()?,
            data.claim_templates.into_iter().map(parse_claim).collect::<Option<_>>()?,
        ))
    }
}

/// What an instance runs, apart from the names of its templates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InstanceRevision {
    /// The leader's template.
    pub leader: Hash,
    /// The workers' template. The leader's if there are none.
    pub worker: Hash,
    /// The number of pods.
    pub size: u32,
    /// Of the claim templates' names: the rest of a claim template does not reach a pod.
    pub claims: Hash,
}

impl InstanceRevision {
    /// The template of the pod with this `member` index.
    pub fn get_template_hash(&self, member: u32) -> Hash {
        if member == 0 { self.leader } else { self.worker }
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Option<InstanceRevision> {
        let [leader, worker, size, claims] = Vec::from_iter(text.split(',')).try_into().ok()?;
        let [leader, worker, claims] = [leader, worker, claims].map(Hash::parse);
        Some(InstanceRevision { leader: leader?, worker: worker?, size: size.parse().ok()?, claims: claims? })
    }
}

/// The form that a claim's annotation stores.
impl std::fmt::Display for InstanceRevision {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{},{},{},{}", self.leader, self.worker, self.size, self.claims)
    }
}
