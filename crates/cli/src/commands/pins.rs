//! `pin` and `unpin`.

use super::spec;
use crate::{args::Target, cluster::Cluster};
use anyhow::Result;
use serde_json::Value;
use tapp_state::model::pod_index::format_ranges;

pub async fn pin(cluster: &Cluster, target: &Target, template: &str, ids: &[String]) -> Result<()> {
    let change = |spec: &mut Value| {
        spec::template(spec, template)?;
        let ids = spec::ids(spec, ids)?;
        let describe_replaced = |id: &u32| {
            let earlier = spec["templates"][id.to_string()].as_str().filter(|earlier| *earlier != template)?;
            Some(format!("spec.templates.{id}: {earlier} → {template}"))
        };
        let replaced = ids.iter().filter_map(describe_replaced).collect();
        spec::set_by_id(spec, "templates", &ids, Some(template));
        Ok((format!("pinned ids {} to {template}", format_ranges(ids)), replaced))
    };
    cluster.edit_with_details(target, change).await
}

pub async fn unpin(cluster: &Cluster, target: &Target, ids: &[String]) -> Result<()> {
    let change = |spec: &mut _| {
        let ids = spec::ids(spec, ids)?;
        spec::set_by_id(spec, "templates", &ids, None);
        Ok(format!("unpinned ids {}", format_ranges(ids)))
    };
    cluster.edit(target, change).await
}
