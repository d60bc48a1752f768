//! `history`: the revisions, and what changed in each.

use crate::{
    cluster::{Cluster, only},
    output,
};
use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use tapp_api::names::DEFAULT_TEMPLATE;
use tapp_planner::spec::Revision;
use tapp_state::{
    diff::json_diff::{Difference, list_differences},
    model::template::Template,
};

const MOST_CHANGES_SHOWN: usize = 8;
const LONGEST_VALUE: usize = 60;

#[derive(Serialize)]
struct Row {
    revision: i64,
    name: String,
    created: Option<String>,
    latest: bool,
    complete: bool,
    changes: Vec<String>,
}

pub async fn show(cluster: &Cluster, name: &str) -> Result<()> {
    let index = cluster.snapshot(&cluster.tapp(name).await?, false).await?;
    let (app, stored) = only(&index)?;
    let (mut rows, mut previous) = (Vec::new(), None);
    for (stored, revision) in stored.list_revisions().rev() {
        rows.push(Row {
            revision: stored.number,
            name: stored.identity.name.clone(),
            created: stored.created.map(|time| time.format_rfc3339()),
            latest: revision.hash == app.spec.revision.hash,
            complete: app.status.current_revision.as_ref() == Some(&stored.identity.name),
            changes: changes(previous.replace(revision), revision),
        });
    }
    if let Some(format) = cluster.format {
        return output::structured(format, &rows);
    }
    let lines = rows.into_iter().flat_map(|mut row| {
        if row.changes.len() > MOST_CHANGES_SHOWN + 1 {
            let more = row.changes.drain(MOST_CHANGES_SHOWN..).count();
            row.changes.push(format!("and {more} more"));
        }
        let state = if row.complete {
            "current"
        } else if row.latest {
            "rolling out"
        } else {
            ""
        };
        let mut first = [row.revision.to_string(), row.created.unwrap_or_default(), state.into()];
        row.changes.into_iter().map(move |change| {
            let [revision, created, state] = std::mem::take(&mut first);
            [revision, created, state, change]
        })
    });
    output::table(["REVISION", "CREATED", "STATE", "CHANGES"], lines)
}

fn changes(before: Option<&Revision>, after: &Revision) -> Vec<String> {
    let images =
        |(name, template): (&String, &std::sync::Arc<Template>)| format!("{name}: {}", template.images.join(", "));
    let Some(before) = before else { return after.templates.iter().map(images).collect() };
    let as_in_spec = |revision: &Revision| {
        let layout = &revision.layout;
        let claims: Value =
            revision.claims.iter().map(|claim| (claim.name.clone(), claim.to_json()["spec"].take())).collect();
        json!({ "volumeClaimTemplates": claims, "defaultTemplateName": layout.default, "templates": layout.pins, "group": { "size": layout.group_size, "workerTemplates": layout.worker_templates } })
    };
    let mut changes = describe_differences("", &as_in_spec(before), &as_in_spec(after));
    for (name, template) in &after.templates {
        // A new entry is most often a copy of the default.
        if let Some(old) = before
            .templates
            .get(name)
            .or(before.templates.get(&before.layout.default))
            .filter(|old| old.hash != template.hash)
        {
            let prefix = if name == DEFAULT_TEMPLATE { String::new() } else { format!("{name}: ") };
            changes.extend(describe_differences(&prefix, &old.json(), &template.json()));
        }
    }
    changes
}

/// A line for each field that differs, with both values.
pub fn describe_differences(prefix: &str, old: &Value, new: &Value) -> Vec<String> {
    let describe = |found: &Difference| {
        format!("{prefix}{}: {} → {}", found.path, format_value(found.before), format_value(found.after))
    };
    list_differences("", old, new).iter().map(describe).collect()
}

pub fn format_value(value: &Value) -> String {
    let text = match value {
        Value::Null => "(none)".into(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    console::truncate_str(&text, LONGEST_VALUE, "…").into_owned()
}
