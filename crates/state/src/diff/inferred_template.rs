//! Infers the template of a pod whose template is unknown.

use crate::model::{
    image::{Image, is_same_image},
    quantity::Quantity,
    template::{Template, container, containers_mut, items, text},
};
use serde_json::Value;
use tapp_api::names::annotation;

/// The template that `live` follows: `target`, with the pod's own values where it differs from `admitted`,
/// the pod that the server would make of `target`. What admission does to both cancels out.
pub fn infer_template(target: &Template, admitted: &Value, live: &Value) -> Template {
    let (mut followed, live) = (target.json(), &revert_restart_spellings(live, admitted));
    for (part, only) in [("spec", None), ("metadata", Some(["labels", "annotations"]))] {
        let Some(Value::Object(fields)) = followed.get_mut(part) else { continue };
        for (key, field) in fields.iter_mut().filter(|(key, _)| only.is_none_or(|only| only.contains(&key.as_str()))) {
            // The gate is added when the pod is next recreated, and must not be the reason for it.
            if key != "readinessGates" {
                *field = project_value(field, &admitted[part][key], &live[part][key]);
            }
        }
    }
    Template::new(followed)
}

/// Undoes the spellings by which we restarted the pod, where its spec or status shows that the tag is the same.
fn revert_restart_spellings(live: &Value, admitted: &Value) -> Value {
    let mut before = live.clone();
    let restarted = live["metadata"]["annotations"][annotation::PLANNED_RESTARTS].is_string();
    for running in containers_mut(&mut before).filter(|_| restarted) {
        let written = &container(admitted, text(&running["name"]))["image"];
        let statuses =
            ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|list| items(&live["status"][list]));
        let Some((name, digest)) = text(&running["image"]).split_once('@') else { continue };
        let known_as =
            statuses.filter(|status| text(&status["imageID"]).ends_with(digest)).map(|status| text(&status["image"]));
        let mut names = known_as.chain(Image::parse(name).tag.map(|_| name));
        if names.any(|name| is_same_image(name, text(written))) {
            running["image"] = written.clone();
        }
    }
    before
}

fn project_value(written: &Value, admitted: &Value, live: &Value) -> Value {
    match (written, live) {
        _ if admitted == live || admitted.is_null() => written.clone(),
        (Value::Object(fields), Value::Object(_)) => {
            let field = |(key, value): (&String, &Value)| {
                let respelled = ["cpu", "memory", "ephemeral-storage", "sizeLimit"].contains(&key.as_str())
                    && Quantity::from_json(&admitted[key]) == Quantity::from_json(&live[key]);
                (key.clone(), if respelled { value.clone() } else { project_value(value, &admitted[key], &live[key]) })
            };
            Value::Object(fields.iter().map(field).collect())
        }
        (Value::Array(list), Value::Array(running)) if list.iter().all(Value::is_object) => list
            .iter()
            .enumerate()
            .filter_map(|(index, item)| project_item(item, index, items(admitted), running))
            .collect(),
        _ => live.clone(),
    }
}

/// Admission adds items to lists, so an item is found by its key, or else by its content.
fn project_item(item: &Value, index: usize, admitted: &[Value], live: &[Value]) -> Option<Value> {
    let key = ["mountPath", "name"].into_iter().find(|key| item[*key].is_string());
    let Some(key) = key else {
        let admitted = admitted
            .iter()
            .find(|other| project_value(item, item, other) == *item)
            .or(admitted.get(index))
            .unwrap_or(item);
        return live.iter().any(|running| project_value(item, admitted, running) == *item).then(|| item.clone());
    };
    // The last of several with one name is the one that counts.
    let [admitted, running] = [admitted, live].map(|list| list.iter().rfind(|other| other[key] == item[key]));
    match admitted {
        None => Some(item.clone()),
        Some(admitted) => Some(project_value(item, admitted, running?)),
    }
}
