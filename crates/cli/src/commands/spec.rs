//! Finds things in a spec by the names that users give, and lists those that exist if there is none.

use crate::output::choices;
use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use std::collections::BTreeSet;
use tapp_api::names::DEFAULT_TEMPLATE;
use tapp_state::model::{
    pod_index::{Ordinal, format_ranges, parse_ranges},
    template::{drop_if_empty, entry, remove, string_map},
};

pub fn default_name(spec: &Value) -> String {
    spec["defaultTemplateName"].as_str().filter(|name| !name.is_empty()).unwrap_or(DEFAULT_TEMPLATE).into()
}

pub fn followed_by(spec: &Value, id: Ordinal) -> String {
    spec["templates"][id.to_string()].as_str().map_or_else(|| default_name(spec), String::from)
}

pub fn workers_of(spec: &Value, leader: &str) -> Option<String> {
    spec["group"]["workerTemplates"][leader].as_str().map(String::from)
}

/// The names of the templates that the default and the pins call for, their workers' included.
pub fn in_use(spec: &Value) -> BTreeSet<String> {
    let leaders = string_map(&spec["templates"]).into_values().chain([default_name(spec)]);
    leaders.flat_map(|leader| workers_of(spec, &leader).into_iter().chain([leader])).collect()
}

/// Where the template of that name is, or would be.
pub fn place_of<'a>(spec: &'a mut Value, name: &str) -> &'a mut Value {
    if name == DEFAULT_TEMPLATE { entry(spec, &["template"]) } else { entry(spec, &["templatePool", name]) }
}

/// Null if there is none of that name.
pub fn get_template<'a>(spec: &'a Value, name: &str) -> &'a Value {
    if name == DEFAULT_TEMPLATE { &spec["template"] } else { &spec["templatePool"][name] }
}

pub fn names(spec: &Value) -> Vec<String> {
    let pool = spec["templatePool"].as_object().into_iter().flat_map(|pool| pool.keys().map(String::as_str));
    let default = spec["template"].is_object().then_some(DEFAULT_TEMPLATE);
    default.into_iter().chain(pool.filter(|name| *name != DEFAULT_TEMPLATE)).map(String::from).collect()
}

pub fn template<'a>(spec: &'a mut Value, name: &str) -> Result<&'a mut Value> {
    let names = names(spec);
    if !names.iter().any(|known| known == name) {
        bail!("no template {name:?}; {}", choices(names));
    }
    Ok(place_of(spec, name))
}

pub fn ids(spec: &Value, written: &[String]) -> Result<BTreeSet<Ordinal>> {
    let ids = parse_ranges(&written.join(","))
        .map_err(|part| anyhow!("{part:?} is not an id or a range of ids, such as 0 or 3-5"))?;
    let replicas = spec["replicas"].as_u64().and_then(|replicas| Ordinal::try_from(replicas).ok()).unwrap_or(1);
    // An entry that a scale-down has left behind can still be named.
    let exists = |id: &Ordinal| {
        *id < replicas || ["templates", "statuses"].iter().any(|map| !spec[map][id.to_string()].is_null())
    };
    match ids.iter().find(|id| !exists(id)) {
        Some(id) => bail!(
            "no instance {id}; {}",
            if replicas == 0 { "there are none".into() } else { format!("there are {}", format_ranges(0..replicas)) }
        ),
        None => Ok(ids),
    }
}

/// Sets or removes the entries of these ids in `templates` or `statuses`.
pub fn set_by_id(spec: &mut Value, map: &str, ids: &BTreeSet<Ordinal>, value: Option<&str>) {
    for id in ids.iter().map(Ordinal::to_string) {
        match value {
            Some(value) => *entry(spec, &[map, &id]) = value.into(),
            None => _ = spec.get_mut(map).map(|entries| remove(entries, &id)),
        }
    }
    drop_if_empty(spec, map);
}
