//! Which kind of change leads from one template to another. No live pod is involved.

use super::{RecreateCause, json_diff::list_differences, start_only::is_start_only};
use crate::model::{
    image::{Image, is_same_image},
    quantity::Quantity,
    resources::{QosClass, ResourceField, ResourceUpdates, Resources},
    template::{Template, container, containers, containers_mut, drop_if_empty, items, remove, string_map, text},
};
use serde::Deserialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use strum::IntoEnumIterator;
use tapp_api::names::annotation;

/// The parts add up, and `recreate` overrides them all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TemplateDiff {
    /// None removes the key.
    pub labels: BTreeMap<String, Option<String>>,
    /// None removes the key.
    pub annotations: BTreeMap<String, Option<String>>,
    /// Container name to its new image.
    pub images: BTreeMap<String, String>,
    /// The CPU and memory that change.
    pub resources: ResourceUpdates,
    /// Whether the annotation `restartedAt` asks for a restart.
    pub restart: bool,
    /// Set if no pod can make the change in place.
    pub recreate: Option<RecreateCause>,
    /// Whether the new template asks for more of some resource.
    pub requests_more: bool,
    /// Images that only the new template has.
    pub new_images: Vec<String>,
}

/// `normalized` has both templates as the server spells them, and decides whether their specs differ.
pub fn diff_templates(
    from: &Template,
    to: &Template,
    normalized: Option<(&Template, &Template)>,
    recreate_on: &[String],
) -> TemplateDiff {
    let (old, new) = (from.json(), to.json());
    let mut diff = TemplateDiff {
        labels: list_changed_keys(&old["metadata"]["labels"], &new["metadata"]["labels"]),
        annotations: list_changed_keys(&old["metadata"]["annotations"], &new["metadata"]["annotations"]),
        requests_more: requests_more(&old, &new),
        ..TemplateDiff::default()
    };
    diff.annotations.remove(annotation::PORT_MAPPING);
    diff.restart = diff.annotations.get(annotation::RESTARTED_AT).is_some_and(Option::is_some);
    let fresh = to.images.iter().filter(|image| !from.images.iter().any(|old| is_same_image(old, image)));
    diff.new_images = fresh.cloned().collect::<BTreeSet<_>>().into_iter().collect();

    let (old_spelling, new_spelling) =
        normalized.map_or((old.clone(), new.clone()), |(from, to)| (from.json(), to.json()));
    let fixed = [old_spelling, new_spelling].map(|template| strip_mutable_fields(template, &old, &new));
    let other_field =
        list_differences("", &fixed[0], &fixed[1]).into_iter().next().map(|found| RecreateCause::Field(found.path));
    let in_containers =
        containers(&new).filter_map(|after| diff.compare_container(&old, &new, after)).collect::<Vec<_>>();
    let start_only =
        [("labels", &diff.labels), ("annotations", &diff.annotations)].into_iter().find_map(|(map, changed)| {
            // Dropping the annotation that asked for new pods does not ask again.
            let mut keys = changed.iter().filter(|(key, value)| *key != annotation::RECREATED_AT || value.is_some());
            keys.find(|(key, _)| is_start_only(map, key, &new, recreate_on))
                .map(|(key, _)| RecreateCause::StartOnly(format!("metadata.{map}[{key}]")))
        });
    diff.recreate = other_field
        .or(in_containers.into_iter().next())
        .or(start_only)
        .or_else(|| diff.find_resize_restriction(&old, &new));
    diff
}

impl TemplateDiff {
    /// Whether the server's spelling of the templates could make this change smaller, or show it to be invalid.
    pub fn needs_normalizing(&self) -> bool {
        matches!(self.recreate, Some(RecreateCause::Field(_))) || !self.resources.is_empty()
    }

    /// Whether it does more than change labels and annotations.
    pub fn is_disruptive(&self) -> bool {
        self.recreate.is_some() || self.restart || !self.images.is_empty() || !self.resources.is_empty()
    }

    fn compare_container(&mut self, old: &Value, new: &Value, after: &Value) -> Option<RecreateCause> {
        let name = text(&after["name"]);
        let before = container(old, name);
        let is_init = items(&new["spec"]["initContainers"]).contains(after);
        let field_path = format!("spec.{}[{name}]", if is_init { "initContainers" } else { "containers" });
        let runs_once = is_init && after["restartPolicy"] != "Always";
        let mut recreate = None;

        let (old_image, new_image) = (text(&before["image"]), text(&after["image"]));
        if !is_same_image(old_image, new_image) {
            self.images.insert(name.into(), new_image.into());
            let policy_implied = before["imagePullPolicy"].is_null() && after["imagePullPolicy"].is_null();
            if runs_once {
                recreate = Some(RecreateCause::InitContainer(format!("{field_path}.image")));
            } else if policy_implied
                && Image::parse(new_image).implies_always()
                && !Image::parse(old_image).implies_always()
            {
                recreate = Some(RecreateCause::PullPolicy(format!("{field_path}.image")));
            }
        }
        for field in ResourceField::iter() {
            let format_path = || format!("{field_path}.resources.{field}");
            match (parse_resources(before).get(field), parse_resources(after).get(field)) {
                (old, new) if old == new => {}
                (_, None) => {
                    recreate = recreate.or(Some(RecreateCause::Unresizable(format!("{} is removed", format_path()))))
                }
                _ if runs_once => recreate = recreate.or(Some(RecreateCause::InitContainer(format_path()))),
                (_, Some(value)) => _ = self.resources.entry(name.into()).or_default().insert(field, value),
            }
        }
        recreate
    }

    fn find_resize_restriction(&self, old: &Value, new: &Value) -> Option<RecreateCause> {
        let class = |template| QosClass::of(containers(template).map(parse_resources));
        if self.resources.is_empty() {
            return None;
        }
        if class(old) != class(new) {
            return Some(RecreateCause::Unresizable("resources change the pod's QoS class".into()));
        }
        let has_pod_resources = new["spec"]["resources"].as_object().is_some_and(|resources| !resources.is_empty());
        has_pod_resources.then(|| RecreateCause::Unresizable("the pod has spec.resources".into()))
    }
}

pub(super) fn parse_resources(container: &Value) -> Resources {
    Resources::deserialize(&container["resources"]).unwrap_or_default()
}

fn list_changed_keys(old: &Value, new: &Value) -> BTreeMap<String, Option<String>> {
    let (old, new) = (string_map(old), string_map(new));
    let changed = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    changed.map(|key| (key.clone(), new.get(key).cloned())).collect()
}

/// `template` without all that can change in place. `old` and `new` are the templates as written.
fn strip_mutable_fields(mut template: Value, old: &Value, new: &Value) -> Value {
    if let Some(Value::Object(metadata)) = template.get_mut("metadata") {
        metadata.retain(|key, _| {
            !["labels", "annotations", "name", "generateName", "namespace", "creationTimestamp"].contains(&key.as_str())
        });
    }
    drop_if_empty(&mut template, "metadata");
    for fixed in containers_mut(&mut template) {
        remove(fixed, "image");
        if [old, new].iter().all(|written| container(written, text(&fixed["name"]))["imagePullPolicy"].is_null()) {
            remove(fixed, "imagePullPolicy");
        }
        if let Some(resources) = fixed.get_mut("resources") {
            for section in ["requests", "limits"] {
                if let Some(Value::Object(values)) = resources.get_mut(section) {
                    values.retain(|name, _| name != "cpu" && name != "memory");
                }
                drop_if_empty(resources, section);
            }
        }
        drop_if_empty(fixed, "resources");
    }
    template
}

fn requests_more(old: &Value, new: &Value) -> bool {
    let totals = |template| {
        let mut totals = BTreeMap::<_, Quantity>::new();
        for (container, section) in
            containers(template).flat_map(|container| [(container, "requests"), (container, "limits")])
        {
            for (name, value) in container["resources"][section].as_object().into_iter().flatten() {
                let total = totals.entry((section, name.clone())).or_default();
                *total = total.saturating_add(Quantity::from_json(value).unwrap_or_default());
            }
        }
        totals
    };
    let before = totals(old);
    totals(new).iter().any(|(key, total)| *total > before.get(key).copied().unwrap_or_default())
}
