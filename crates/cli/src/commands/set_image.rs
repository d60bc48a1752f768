//! `set image`: of a template, or of some instances through a copy of theirs.

use super::spec;
use crate::{args::SetImage, cluster::Cluster, output::choices};
use anyhow::{Result, bail, ensure};
use serde_json::Value;
use std::collections::BTreeSet;
use tapp_state::model::{
    pod_index::{Ordinal, format_ranges},
    template::{containers_mut, entry, text},
};

pub async fn run(cluster: &Cluster, set: &SetImage) -> Result<()> {
    cluster.edit(&set.target, |spec| change(spec, set)).await
}

fn change(spec: &mut Value, set: &SetImage) -> Result<String> {
    let ids = set.instances.as_ref().map(|ids| spec::ids(spec, std::slice::from_ref(ids))).transpose()?;
    let leader = match &ids {
        Some(ids) => own_template(spec, ids, set.template.as_deref())?,
        None => set.template.clone().unwrap_or_else(|| spec::default_name(spec)),
    };
    // A template that is named outright is the only one to change.
    let workers = spec::workers_of(spec, &leader).filter(|_| ids.is_some() || set.template.is_none());
    for (wanted, image) in &set.images {
        let mut seen = BTreeSet::new();
        for name in workers.iter().chain([&leader]) {
            for container in containers_mut(spec::template(spec, name)?) {
                seen.insert(text(&container["name"]).to_owned());
                if wanted == "*" || container["name"] == *wanted {
                    *entry(container, &["image"]) = image.as_str().into();
                }
            }
        }
        ensure!(
            wanted == "*" || seen.contains(wanted),
            "no container {wanted:?} in template {leader}; {}",
            choices(seen)
        );
    }
    Ok(match ids {
        Some(ids) => format!("image set in template {leader}, for instances {}", format_ranges(ids)),
        None => format!("image set in template {leader}"),
    })
}

/// The name of a template that these instances follow, and no others. If there is none, theirs is copied.
fn own_template(spec: &mut Value, ids: &BTreeSet<Ordinal>, asked: Option<&str>) -> Result<String> {
    let followed: BTreeSet<_> = ids.iter().map(|id| spec::followed_by(spec, *id)).collect();
    let [source] = &Vec::from_iter(followed.clone())[..] else {
        bail!(
            "these instances follow different templates ({}): change one set at a time",
            Vec::from_iter(followed).join(", ")
        )
    };
    let mut others = spec.clone();
    spec::set_by_id(&mut others, "templates", ids, None);
    let shared = spec::in_use(&others);
    let has_own_workers = spec::workers_of(spec, source).is_none_or(|workers| !shared.contains(&workers));
    if !shared.contains(source) && has_own_workers && asked.is_none_or(|asked| asked == source) {
        return Ok(source.clone());
    }

    let taken = spec::names(spec);
    let free = |stem: &str| {
        (1..)
            .map(|n| if n == 1 { stem.to_owned() } else { format!("{stem}-{n}") })
            .find(|name| !taken.contains(name))
            .unwrap_or_default()
    };
    let name = asked.map_or_else(|| free("canary"), String::from);
    ensure!(!taken.contains(&name), "template {name} exists already: choose another name, or use `pin` to follow it");
    *spec::place_of(spec, &name) = spec::template(spec, source)?.clone();
    if let Some(workers) = spec::workers_of(spec, source) {
        let copy = free(&format!("{name}-workers"));
        *spec::place_of(spec, &copy) = spec::template(spec, &workers)?.clone();
        *entry(spec, &["group", "workerTemplates", &name]) = copy.into();
    }
    spec::set_by_id(spec, "templates", ids, Some(&name));
    Ok(name)
}
