//! `pause`, `resume`, `stop` and `start`.

use super::spec;
use crate::{args::Target, cluster::Cluster};
use anyhow::Result;
use serde_json::Value;
use tapp_state::model::{
    pod_index::format_ranges,
    template::{entry, remove},
};

pub async fn pause(cluster: &Cluster, target: &Target, paused: bool) -> Result<()> {
    let change = |spec: &mut Value| {
        match paused {
            true => *entry(spec, &["updateStrategy", "paused"]) = true.into(),
            false => _ = spec.get_mut("updateStrategy").map(|strategy| remove(strategy, "paused")),
        }
        Ok(if paused { "paused" } else { "resumed" }.into())
    };
    cluster.edit(target, change).await
}

pub async fn stop(cluster: &Cluster, target: &Target, ids: &[String], stopped: bool) -> Result<()> {
    let change = |spec: &mut Value| {
        let ids = spec::ids(spec, ids)?;
        spec::set_by_id(spec, "statuses", &ids, stopped.then_some("Killed"));
        Ok(format!("{} ids {}", if stopped { "stopped" } else { "started" }, format_ranges(ids)))
    };
    cluster.edit(target, change).await
}
