//! What users of a workload notice: time out of service, and time with no leader.

use super::{
    rig::{Rig, STATEFULSETS, TAPPS},
    rollout::statefulset,
};
use crate::{
    api::{MERGE, free_port},
    cluster::{Lab, REGISTRY, SLOW_REGISTRY},
    controller::Controller,
    images::push_app,
    load::{Load, by_ip},
    observer::{Observer, is_ready},
    proxy::{self, Verdict},
    wait_for,
};
use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::json;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

const LIMIT: Duration = Duration::from_mins(5);

pub fn slow_pull(lab: &Lab) -> Result<()> {
    ensure!(lab.real_node, "the slow-pull suite needs the real kubelet");
    let _controller = Controller::start(lab, "bench-controller", &lab.api.server, &[])?;
    let observer = Observer::start(&lab.api, "default");
    println!("\n| Controller | Seconds out of service, for each of 3 pods | Failed requests |\n| --- | --- | --- |");
    for (name, collection) in [("tapp", TAPPS), ("statefulset", STATEFULSETS)] {
        let template = |image: &str| {
            let probe = json!({ "httpGet": { "port": 80 }, "periodSeconds": 1 });
            json!({ "metadata": { "labels": { "app": name } }, "spec": { "containers": [{ "name": "app", "image": image, "readinessProbe": probe }] } })
        };
        let pods: Vec<_> = (0..3).map(|id| format!("{name}-{id}")).collect();
        let all_serve = |image: &str| {
            let now = observer.pods_at(Instant::now());
            ensure!(
                pods.iter().all(|pod| now
                    .get(pod)
                    .is_some_and(|pod| is_ready(pod) && pod["spec"]["containers"][0]["image"] == image)),
                "not yet"
            );
            Ok(())
        };
        let (old, new) = (format!("{REGISTRY}/app:v1"), format!("{SLOW_REGISTRY}/{name}:v2"));
        let ours = json!({ "apiVersion": "apps.tkestack.io/v1", "kind": "TApp", "metadata": { "name": name }, "spec": { "replicas": 3, "template": template(&old) } });
        lab.api
            .create(collection, &if collection == TAPPS { ours } else { statefulset(name, 3, 1, template(&old)) })?;
        wait_for("first release", LIMIT, || all_serve(&old))?;

        push_app(name, "v2")?;
        let (since, load) = (Instant::now(), Load::start(&observer, by_ip)?);
        lab.api.patch(&format!("{collection}/{name}"), MERGE, &json!({ "spec": { "template": template(&new) } }))?;
        wait_for("second release", LIMIT, || all_serve(&new))?;
        let tally = load.finish();
        let out = |pod: &String| {
            observer
                .readiness(pod, since)
                .as_chunks::<2>()
                .0
                .iter()
                .map(|gap| (gap[1].0 - gap[0].0).as_secs_f64())
                .sum::<f64>()
        };
        let seconds: Vec<_> = pods.iter().map(|pod| format!("{:.1}", out(pod))).collect();
        println!("| {name} | {} | {} of {} |", seconds.join(", "), tally.failures.len(), tally.sent);
        lab.api.delete(&format!("{collection}/{name}"))?;
        wait_for("clean-up", LIMIT, || {
            observer.pods_at(Instant::now()).is_empty().then_some(()).context("pods are left")
        })?;
    }
    Ok(())
}

pub fn handover() -> Result<()> {
    println!("\n| The leader is | Seconds until the standby leads |\n| --- | --- |");
    let rig = Rig::start()?;
    for (what, signal) in [
        ("terminated", Some(Signal::TERM)),
        ("killed", Some(Signal::KILL)),
        ("frozen", Some(Signal::STOP)),
        ("cut off", None),
    ] {
        let cut = Arc::new(AtomicBool::new(false));
        let is_cut = cut.clone();
        let front = proxy::serve(free_port()?, &rig.api().server, move |_| {
            if is_cut.load(Ordering::SeqCst) { Verdict::Hang } else { Verdict::Pass }
        })?;
        let leader = Controller::start(rig.lab(), "bench-leader", &front, &[])?;
        let standby = Controller::start(rig.lab(), "bench-standby", &rig.api().server, &[])?;
        let began = Instant::now();
        cut.store(signal.is_none(), Ordering::SeqCst);
        signal.map(|signal| leader.process.signal(signal)).transpose()?;
        wait_for("new leader", LIMIT, || (standby.metric(&["tapp_leader"])? == 1.0).then_some(()).context("not yet"))?;
        println!("| {what} | {:.1} |", began.elapsed().as_secs_f64());
        drop((leader, standby));
        rig.api().delete("/apis/coordination.k8s.io/v1/namespaces/default/leases/tapp-controller")?;
    }
    Ok(())
}
