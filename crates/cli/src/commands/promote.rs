//! `promote`: a pool entry replaces the default template. Naming it in `defaultTemplateName` instead would leave the
//! template that the user's manifest edits with no effect.

use super::{
    history::{describe_differences, format_value},
    spec,
};
use crate::{
    args::Target,
    cluster::{Cluster, only},
};
use anyhow::{Result, ensure};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use tapp_planner::{cache::DependentObjects, spec::Revision};
use tapp_state::model::{
    pod_index::parse_ordinal,
    template::{Template, drop_if_empty, items, remove, string_map, text},
};

/// A group's workers may have templates of their own, which are promoted too.
#[derive(Clone, Copy, strum::Display)]
enum Role {
    #[strum(to_string = "")]
    Leader,
    #[strum(to_string = "workers' ")]
    Worker,
}

pub async fn run(cluster: &Cluster, target: &Target, template: &str, overwrite: bool) -> Result<()> {
    let index = cluster.snapshot(&cluster.tapp(&target.name).await?, false).await?;
    let (_, stored) = only(&index)?;
    let change = |spec: &mut Value| {
        spec::template(spec, template)?;
        let default = spec::default_name(spec);
        let has_workers = [template, &default].iter().any(|name| spec::workers_of(spec, name).is_some());
        let (mut changes, mut conflicts) = (Vec::new(), Vec::new());
        for role in if has_workers { &[Role::Leader, Role::Worker][..] } else { &[Role::Leader] } {
            let (old, new) = (read_template(spec, &default, *role), read_template(spec, template, *role));
            changes.extend(describe_differences(&role.to_string(), &old, &new));
            let (in_default, in_entry) = (flatten_template(&old), flatten_template(&new));
            for path in list_conflicts(stored, template, *role, &in_default, &in_entry) {
                let [before, after] =
                    [&in_default, &in_entry].map(|fields| format_value(fields.get(&path).unwrap_or_default()));
                conflicts.push(format!("  {role}{path} is {before} in {default}, and {after} in {template}"));
            }
        }
        ensure!(
            overwrite || conflicts.is_empty(),
            "template {default} may have been edited since {template} was made, and promote would undo that: \
             copy these values into {template}, or pass --overwrite\n{}",
            conflicts.join("\n")
        );
        replace_default(spec, template, &default)?;
        Ok((format!("promoted {template} into template {default}"), changes))
    };
    cluster.edit_with_details(target, change).await
}

/// The template of that role under the leader's template `name`, in the canonical form that revisions hold.
fn read_template(spec: &Value, name: &str, role: Role) -> Value {
    let workers = spec::workers_of(spec, name);
    let name = match (role, &workers) {
        (Role::Worker, Some(workers)) => workers,
        _ => name,
    };
    Template::new(spec::get_template(spec, name).clone()).json()
}

/// Field path to value. The items of a list go by their names where they have them, so that three templates can be
/// compared field by field even if their lists differ in length or order, which `list_differences` reports as one change.
type Fields = BTreeMap<String, Value>;

fn flatten_template(template: &Value) -> Fields {
    let (mut fields, mut pending) = (Fields::new(), vec![(String::new(), template)]);
    while let Some((path, value)) = pending.pop() {
        let names: BTreeSet<_> = items(value).iter().filter_map(|item| item["name"].as_str()).collect();
        match value {
            Value::Object(children) if !children.is_empty() => {
                let dot = if path.is_empty() { "" } else { "." };
                pending.extend(children.iter().map(|(key, child)| (format!("{path}{dot}{key}"), child)));
            }
            Value::Array(list) if names.len() == list.len() => {
                pending.extend(list.iter().map(|item| (format!("{path}[{}]", text(&item["name"])), item)));
            }
            leaf => _ = fields.insert(path, leaf.clone()),
        }
    }
    fields
}

fn list_different_paths<'a>(a: &'a Fields, b: &'a Fields) -> BTreeSet<&'a String> {
    a.keys().chain(b.keys()).filter(|path| a.get(*path) != b.get(*path)).collect()
}

/// The fields in which the entry `name` lacks an edit that the default got after the entry was made.
fn list_conflicts(stored: &DependentObjects, name: &str, role: Role, default: &Fields, entry: &Fields) -> Vec<String> {
    let read_fields = |revision: &Revision, leader: &str| {
        let name = match (role, revision.layout.worker_templates.get(leader)) {
            (Role::Worker, Some(workers)) => workers,
            _ => leader,
        };
        revision.templates.get(name).map(|template| flatten_template(&template.json()))
    };
    let (numbers, history): (Vec<_>, Vec<_>) =
        stored.list_revisions().rev().map(|(stored, revision)| (stored.number, revision)).unzip();
    let entries: Vec<_> = history.iter().map(|revision| read_fields(revision, name)).collect();
    // A name such as `canary` is used again for each release, so only the revisions that lead to this content count.
    let end = entries.iter().position(|other| other.as_ref() == Some(entry)).unwrap_or(entries.len());
    let start = entries[..end].iter().rposition(Option::is_none).map_or(0, |index| index + 1);

    // The entry may be older than its first use, so its base is the closest default up to then. If it equals an earlier
    // default, it is a deliberate return to that one.
    let defaults =
        history.iter().take(start + 1).rev().filter_map(|revision| read_fields(revision, &revision.layout.default));
    let candidates = defaults.enumerate().filter(|(age, other)| *age == 0 || other != entry).map(|(_, other)| other);
    let is_history_pruned = start == 0 && numbers.first().is_some_and(|number| *number > 1);
    let base = candidates.min_by_key(|other| list_different_paths(other, entry).len()).filter(|_| !is_history_pruned);

    let mut conflicts = Vec::new();
    for path in list_different_paths(default, entry) {
        let was_edited = match &base {
            Some(base) => base.get(path) != default.get(path),
            // Any field may have been, but an image is what `set image` changes in its copy.
            None => !path.ends_with("].image"),
        };
        let entry_had_the_edit =
            entries[start..end].iter().flatten().any(|earlier| earlier.get(path) == default.get(path));
        if was_edited && !entry_had_the_edit {
            conflicts.push(path.clone());
        }
    }
    conflicts
}

fn replace_default(spec: &mut Value, template: &str, default: &str) -> Result<()> {
    let pins = string_map(&spec["templates"]).into_iter();
    let pinned = pins.filter(|(_, name)| name == template).filter_map(|(id, _)| parse_ordinal(&id));
    spec::set_by_id(spec, "templates", &pinned.collect(), None);
    if template != default {
        *spec::place_of(spec, default) = spec::get_template(spec, template).clone();
        let promoted = promote_workers(spec, template, default)?.into_iter().chain([template.to_owned()]);
        let in_use = spec::in_use(spec);
        for name in promoted.filter(|name| !in_use.contains(name)) {
            spec.get_mut("templatePool").map(|pool| remove(pool, &name));
        }
        drop_if_empty(spec, "templatePool");
    }
    Ok(())
}

/// Gives the default the workers of `template`. Returns the entry that they were copied from.
fn promote_workers(spec: &mut Value, template: &str, default: &str) -> Result<Option<String>> {
    let (old, new) = (spec::workers_of(spec, default), spec::workers_of(spec, template));
    let Some(Value::Object(workers)) = spec.pointer_mut("/group/workerTemplates") else { return Ok(None) };
    workers.remove(template);
    let shared = |old: &String| workers.iter().any(|(leader, name)| leader != default && name == old);
    match (old.filter(|old| !shared(old)), new) {
        (Some(old), Some(new)) => {
            *spec::place_of(spec, &old) = spec::template(spec, &new)?.clone();
            return Ok(Some(new));
        }
        (None, Some(new)) => _ = workers.insert(default.into(), new.into()),
        (_, None) => _ = workers.remove(default),
    }
    Ok(None)
}
