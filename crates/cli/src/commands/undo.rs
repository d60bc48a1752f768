//! `undo`: writes a revision back into the spec.

use super::{history::describe_differences, spec};
use crate::{
    args::Target,
    cluster::{Cluster, only},
    output,
};
use anyhow::{Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use std::sync::Arc;
use tapp_api::names::DEFAULT_TEMPLATE;
use tapp_planner::{
    cache::DependentObjects,
    spec::{ClaimTemplate, Revision, Spec},
};
use tapp_state::model::template::{Template, drop_if_empty, entry, items, remove};

pub async fn run(cluster: &Cluster, target: &Target, number: Option<i64>, overwrite: bool) -> Result<()> {
    let index = cluster.snapshot(&cluster.tapp(&target.name).await?, false).await?;
    let (app, stored) = only(&index)?;
    let history: Vec<_> = stored.list_revisions().map(|(stored, revision)| (stored.number, revision)).collect();
    let found = match number.filter(|number| *number != 0) {
        Some(number) => history.iter().find(|(known, _)| *known == number).ok_or(format!("no revision {number}")),
        None => history
            .iter()
            .find(|(_, revision)| revision.hash != app.spec.revision.hash)
            .ok_or("no earlier revision".into()),
    };
    let known = || output::choices(history.iter().rev().map(|(number, _)| format!("revision {number}")));
    let (number, revision) = found.map_err(|problem| anyhow!("{problem}; {}", known()))?;
    if let Some(claim) = revision.claims.iter().find(|claim| claim.is_name_only()) {
        bail!(
            "revision {number} mounts the claim template {}, of which it holds only the name: \
             apply the manifest of that revision instead",
            claim.name
        );
    }
    let change = |spec: &mut Value| {
        ensure!(
            Spec::parse(&target.name, &spec.to_string()).revision.hash == app.spec.revision.hash,
            "tapp/{} was edited while undo ran, and is left as it is: see `history`, and run undo again",
            target.name
        );
        let before = spec.clone();
        restore(spec, revision);
        if !overwrite {
            check_unused_templates(&before, spec, stored)?;
        }
        Ok((format!("rolled back to revision {number}"), describe_differences("spec.", &before, spec)))
    };
    cluster.edit_with_details(target, change).await
}

/// Revisions hold only the templates in use, so an edit of another could not be brought back.
fn check_unused_templates(before: &Value, after: &Value, stored: &DependentObjects) -> Result<()> {
    let in_use = spec::in_use(before);
    for name in spec::names(before).iter().filter(|name| !in_use.contains(*name)) {
        let (old, new) = (spec::get_template(before, name), spec::get_template(after, name));
        ensure!(
            old == new || stored.templates.contains_key(&Template::new(old.clone()).hash),
            "undo would replace the unused template {name}, which no revision holds: \
             copy it to another name, or pass --overwrite\n{}",
            describe_differences("  ", old, new).join("\n")
        );
    }
    Ok(())
}

/// Leaves alone what already says the same, and pool entries that the revision does not use.
fn restore(spec: &mut Value, Revision { layout, templates, claims, .. }: &Revision) {
    for (name, template) in templates {
        let written = spec::place_of(spec, name);
        if Template::new(written.clone()).hash != template.hash {
            *written = template.json();
        }
    }
    let written =
        items(&spec["volumeClaimTemplates"]).iter().map(|claim| ClaimTemplate::new(claim.clone()).map(Arc::new));
    if written.collect::<Option<Vec<_>>>().as_ref() != Some(claims) {
        *entry(spec, &["volumeClaimTemplates"]) = claims.iter().map(|claim| claim.to_json()).collect();
        if claims.is_empty() {
            remove(spec, "volumeClaimTemplates");
        }
    }
    let fields = [
        (&["defaultTemplateName"][..], json!(layout.default), json!(DEFAULT_TEMPLATE)),
        (&["templates"], json!(layout.pins), json!({})),
        (&["group", "size"], json!(layout.group_size), json!(1)),
        (&["group", "workerTemplates"], json!(layout.worker_templates), json!({})),
    ];
    for (path, value, default) in fields {
        let Some((key, parents)) = path.split_last() else { continue };
        if value != default {
            *entry(spec, path) = value;
        } else if let Some(parent) =
            parents.iter().try_fold(&mut *spec, |node, key| node.get_mut(key)).filter(|parent| parent[key] != default)
        {
            remove(parent, key);
        }
    }
    drop_if_empty(spec, "group");
}
