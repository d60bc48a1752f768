//! The controller alone, at other sizes and with other kinds of change.

use super::rig::{Figures, HEADER, PODS, Rig, TAPPS, in_parallel, runs, tapp, template};
use crate::{observer::is_ready, process::run_with_input};
use anyhow::Result;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

fn header() {
    println!("\n| Measure {HEADER}\n|{}", " --- |".repeat(7));
}

fn row(what: &str, figures: Result<Figures>) -> Result<()> {
    figures.map(|figures| println!("| {what} {figures}"))
}

fn create(rig: &Rig, pods: usize, manifest: &Value) -> Result<Figures> {
    rig.measure(pods, runs("v1"), || rig.api().create(TAPPS, manifest).map(drop))
}

fn update(rig: &Rig, pods: usize) -> Result<Figures> {
    rig.measure(pods, runs("v2"), || rig.edit(TAPPS, "web", json!({ "template": template("web", "v2") })))
}

fn timed<T>(act: impl FnOnce() -> Result<T>) -> Result<f64> {
    let began = Instant::now();
    act().map(|_| began.elapsed().as_secs_f64())
}

pub fn scale() -> Result<()> {
    header();
    let mut rig = Rig::with_tapp()?;
    create(&rig, 1000, &tapp("web", 1000, 100))?;
    row("Update 1×1,000 with a budget of 100", update(&rig, 1000))?;

    rig = Rig::with_tapp()?;
    create(&rig, 1000, &tapp("web", 1000, 1))?;
    row("Update 1×1,000 with a budget of 1", update(&rig, 1000))?;
    let unrelated = |index| {
        let mut pod = template("other", "v1");
        (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (format!("other-{index}").into(), Value::Null);
        rig.api().create(PODS, &pod).map(drop)
    };
    let figures = rig.measure(0, |_| false, || in_parallel(10_000, unrelated));
    row("Then others create 10,000 pods", figures.map(|figures| Figures { pods: 10_000, ..figures }))?;
    rig.start_tapp()?;
    row("Then restart, and idle for 10 s", idle(&rig, 1000))?;

    rig = Rig::with_tapp()?;
    let mut manifest = tapp("web", 10_000, 100);
    row("Create 1×10,000", create(&rig, 10_000, &manifest))?;
    row("Update 1×10,000 with a budget of 100", update(&rig, 10_000))?;
    rig.start_tapp()?;
    row("Then restart, and idle for 10 s", idle(&rig, 10_000))?;

    manifest["spec"]["template"] = template("web", "v3");
    println!("\n| With 10,000 instances | Seconds |\n| --- | --- |");
    let plugin = |arguments: &[&str]| {
        timed(|| run_with_input(rig.lab().command("kubectl-tapp").args(arguments), &manifest.to_string()))
    };
    println!(
        "| The list of pods alone | {:.2} |",
        timed(|| rig.api().text(&format!("{PODS}?labelSelector=tapp.tkestack.io/name=web")))?
    );
    println!(
        "| `kubectl tapp get` | {:.2} |\n| `kubectl tapp plan` | {:.2} |",
        plugin(&["get", "web"])?,
        plugin(&["plan", "-f", "-"])?
    );
    println!("| A scrape of `/metrics` | {:.3} |", timed(|| rig.controller()?.get("/metrics"))?);
    Ok(())
}

/// CPU and requests are all that the process has used since its start, its lease and lists aside.
fn idle(rig: &Rig, pods: usize) -> Result<Figures> {
    std::thread::sleep(Duration::from_secs(10));
    Ok(Figures {
        pods,
        seconds: 10.0,
        server_cpu: 0.0,
        conflicts: 0.0,
        requests: rig.controller()?.metric(&["tapp_api_requests_total"])?,
        ..rig.totals()?
    })
}

pub fn kinds() -> Result<()> {
    header();
    let rig = Rig::with_tapp()?;
    create(&rig, 500, &tapp("web", 500, 100))?;
    row("Scale from 500 to 1,000", rig.measure(500, is_ready, || rig.edit(TAPPS, "web", json!({ "replicas": 1000 }))))?;
    let mut wanted = template("web", "v1");
    let changes = [
        ("Change a label of 1,000", "/metadata/labels/app", "/metadata/labels/app", json!("renamed")),
        (
            "Resize 1,000",
            "/spec/containers/0/resources/requests/cpu",
            "/status/containerStatuses/0/resources/requests/cpu",
            json!("200m"),
        ),
        ("Recreate 1,000", "/spec/containers/0/env/0/value", "/spec/containers/0/env/0/value", json!("other")),
    ];
    for (what, written, shown, value) in changes {
        wanted.pointer_mut(written).into_iter().for_each(|field| *field = value.clone());
        let has_it = move |pod: &Value| {
            is_ready(pod)
                && pod.pointer(shown) == Some(&value)
                && pod["metadata"]["annotations"][tapp_api::names::annotation::RESIZE].is_null()
        };
        row(what, rig.measure(1000, has_it, || rig.edit(TAPPS, "web", json!({ "template": wanted }))))?;
    }

    let rig = Rig::with_tapp()?;
    let mut groups = tapp("web", 250, 25);
    groups["spec"]["group"] = json!({ "size": 4 });
    row("Create 250 groups of 4", create(&rig, 1000, &groups))?;
    row("Update them", update(&rig, 1000))?;

    let rig = Rig::with_tapp()?;
    let mut stateful = tapp("web", 1000, 100);
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    stateful["spec"]["volumeClaimTemplates"] = json!([{ "metadata": { "name": "data" }, "spec": claim }]);
    row("Create 1,000 with a claim each", create(&rig, 1000, &stateful))?;
    row("Update them", update(&rig, 1000))?;

    let rig = Rig::with_tapp()?;
    let mut pooled = tapp("web", 1000, 100);
    let pool = |tag| (0..1000).map(|id| (format!("t{id}"), template(&format!("app{id}"), tag))).collect::<Value>();
    (pooled["spec"]["templatePool"], pooled["spec"]["templates"]) =
        (pool("v1"), (0..1000).map(|id| (id.to_string(), format!("t{id}"))).collect());
    row("Create 1,000, each from its own template", create(&rig, 1000, &pooled))?;
    row(
        "Update them",
        rig.measure(1000, runs("v2"), || rig.edit(TAPPS, "web", json!({ "templatePool": pool("v2") }))),
    )?;

    let rig = Rig::with_tapp()?;
    let orphan = |id| {
        let mut pod = template("web", "v1");
        pod["metadata"]["name"] = format!("web-{id}").into();
        rig.api().create(PODS, &pod).map(drop)
    };
    rig.measure(1000, is_ready, || in_parallel(1000, orphan))?;
    let adopted = |pod: &Value| pod["metadata"]["labels"][tapp_api::names::label::TEMPLATE_HASH].is_string();
    row(
        "Take over 1,000 pods of a StatefulSet",
        rig.measure(1000, adopted, || rig.api().create(TAPPS, &tapp("web", 1000, 100)).map(drop)),
    )
}
