//! `get`: a row for each pod, and for each instance that has none.

use crate::{
    cluster::{Cluster, only},
    output,
};
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use tapp_client::clock;
use tapp_planner::{cache::Snapshot, spec::Settings, status::compute_preview};
use tapp_state::{
    model::{image::Image, pod::Pod, pod_index::PodIndex},
    tracked_pod::Phase,
};

const DIGEST_DIGITS: usize = 12;

#[derive(Serialize)]
struct Row<'a> {
    id: u32,
    pod: String,
    template: &'a str,
    /// The newest revision that gives the pod what it follows.
    revision: Option<i64>,
    phase: Phase,
    updated: bool,
    containers: Vec<Container<'a>>,
    node: Option<&'a str>,
    restarts: u32,
}

#[derive(Serialize)]
struct Container<'a> {
    name: &'a str,
    image: &'a str,
    digest: Option<&'a str>,
}

pub async fn run(cluster: &Cluster, name: &str) -> Result<()> {
    let index = cluster.snapshot(&cluster.tapp(name).await?, true).await?;
    let (app, stored) = only(&index)?;
    let history: Vec<_> = stored.list_revisions().map(|(stored, revision)| (stored.number, revision)).collect();
    let mut rows = Vec::new();
    for view in compute_preview(Snapshot::new(app, stored, &Settings::default(), clock::now())) {
        let mut pods: BTreeMap<_, _> =
            app.get_pods(view.ordinal).iter().map(|member| (member.index, Some(&*member.pod))).collect();
        pods.entry(PodIndex::for_leader(view.ordinal)).or_default();
        for (slot, pod) in pods {
            let follows = pod.and_then(|pod| pod.managed.template);
            let followed = history.iter().find(|(_, revision)| {
                follows.is_some() && revision.get_template(slot).map(|template| template.hash) == follows
            });
            rows.push(Row {
                id: view.ordinal,
                pod: slot.format_pod_name(name),
                template: followed.map_or(&app.spec.revision, |(_, revision)| revision).get_template_name(slot),
                revision: followed.map(|(number, _)| *number),
                phase: view.phase,
                updated: view.updated,
                containers: pod.map_or_default(containers),
                node: pod.and_then(|pod| pod.node.as_deref()),
                restarts: pod.map_or(0, |pod| pod.restarts),
            });
        }
    }
    match cluster.format {
        Some(format) => output::structured(format, &rows),
        None => output::table(
            ["POD", "TEMPLATE", "REVISION", "PHASE", "IMAGE", "DIGEST", "NODE", "RESTARTS"],
            rows.iter().map(cells),
        ),
    }
}

fn containers(pod: &Pod) -> Vec<Container<'_>> {
    let running = pod.list_long_running_containers();
    running
        .map(|container| Container {
            name: &container.name,
            image: &container.image,
            digest: Image::parse(container.get_image_id()).digest,
        })
        .collect()
}

fn cells(row: &Row) -> [String; 8] {
    let images: Vec<_> =
        row.containers.iter().map(|container| container.image.split('@').next().unwrap_or_default()).collect();
    let digests = row.containers.iter().map(|container| {
        container.digest.and_then(|digest| digest.split_once(':')?.1.get(..DIGEST_DIGITS)).unwrap_or("-")
    });
    let cells = [
        row.pod.clone(),
        row.template.into(),
        row.revision.map_or_default(|number| number.to_string()),
        row.phase.to_string(),
        images.join(","),
        digests.collect::<Vec<_>>().join(","),
        row.node.unwrap_or_default().into(),
        row.restarts.to_string(),
    ];
    cells.map(|cell| if cell.is_empty() { "-".into() } else { cell })
}
