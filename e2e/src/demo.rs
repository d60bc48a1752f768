//! Rolls an image under live load, and shows that the pods stay.

use crate::{
    api::{Api, MERGE, free_port},
    cluster::{Lab, logs},
    controller::{Controller, binary},
    load::{LAG, Load, by_ip},
    observer::{Observer, name},
    process::{Process, run},
    repository, wait_for,
};
use anyhow::{Result, anyhow, ensure};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    process::Command,
    time::{Duration, Instant},
};
use tapp_api::names::CRD;
use tapp_sim::kubelet::get_condition;
use tapp_state::{model::template::text, tracked_pod::Phase};

const NEW_IMAGE: &str = "nginx:1.28";

enum Traffic {
    ByIp,
    ThroughApiServer,
    None,
}

pub fn local(lab: &Lab, shell: bool) -> Result<()> {
    let _controller = Controller::start(lab, "demo-controller", &lab.api.server, &[])?;
    roll(&lab.api, "default", if lab.real_node { Traffic::ByIp } else { Traffic::None }, &|| lab.command("kubectl"))?;
    if shell {
        println!(
            "\nThis shell is inside the cluster. Try `kubectl get tapp` or `kubectl tapp get web`; `exit` ends it all."
        );
        let mut shell = lab.command(which::which("bash").unwrap_or("sh".into()));
        shell
            .args(shell.get_program().to_string_lossy().ends_with("bash").then_some("--norc"))
            .env("PS1", "tapp-lab$ ")
            .status()?;
    }
    Ok(())
}

/// Uses the current kubeconfig, in a namespace of its own.
pub fn on_own_cluster() -> Result<()> {
    let kubectl = || Command::new("kubectl");
    println!("Using the cluster of context {}", run(kubectl().args(["config", "current-context"]))?.trim());
    std::fs::create_dir_all(logs())?;
    let port = free_port()?;
    let _proxy = Process::spawn(kubectl().args(["proxy", &format!("--port={port}")]), &logs().join("demo-proxy.log"))?;
    let api = Api::new(&format!("http://127.0.0.1:{port}"), "")?;
    wait_for("answer from the cluster", Duration::from_secs(20), || api.get("/version"))?;

    // A definition that is there is in use, and so is whatever controller goes with it.
    let installed = !run(kubectl().args(["get", "crd", CRD, "--ignore-not-found", "-o", "name"]))?.is_empty();
    let namespace = api.create("/api/v1/namespaces", &json!({ "metadata": { "generateName": "tapp-demo-" } }))?;
    let outcome = (|| {
        let mut command = Command::new(binary("tapp-controller")?);
        command.args(["--create-crd", "--leader-elect=false", "--watch-namespace", name(&namespace)]);
        let _controller =
            (!installed).then(|| Controller::spawn(&mut command, &logs().join("demo-controller.log"))).transpose()?;
        match installed {
            true => println!("The TApp CRD is installed already, so the cluster's own controller does the work."),
            false => println!("Installed the TApp CRD. To remove it later: kubectl delete crd {CRD}"),
        }
        roll(&api, name(&namespace), Traffic::ThroughApiServer, &kubectl)
    })();
    api.delete(&format!("/api/v1/namespaces/{}", name(&namespace)))?;
    outcome
}

fn version(pod: &Value) -> Option<u64> {
    text(&pod["metadata"]["resourceVersion"]).parse().ok()
}

fn roll(api: &Api, namespace: &str, traffic: Traffic, kubectl: &dyn Fn() -> Command) -> Result<()> {
    let tapp = format!("{}/web", tapp_planner::action::get_tapp_collection(Some(namespace)).url_path);
    let complete = || {
        let tapp = api.get(&tapp)?;
        let ready = get_condition(&tapp, "Ready");
        let stalled = get_condition(&tapp, "Stalled")["status"] == "True";
        ensure!(
            (stalled || ready["status"] == "True") && ready["observedGeneration"] == tapp["metadata"]["generation"],
            "{ready}"
        );
        Ok(if stalled { Err(anyhow!("the TApp is stalled: {}", text(&ready["message"]))) } else { Ok(()) })
    };
    let observer = Observer::start(api, namespace);
    println!("\n$ kubectl apply -f examples/web.yaml");
    print!("{}", run(kubectl().args(["apply", "-n", namespace, "-f"]).arg(repository("examples/web.yaml")))?);
    wait_for("ready TApp", Duration::from_mins(5), complete)??;
    let pods = || {
        let listed = api
            .list(&format!("/api/v1/namespaces/{namespace}/pods?labelSelector={}=web", tapp_api::names::label::NAME))?;
        anyhow::Ok(listed.into_iter().map(|pod| (name(&pod).to_owned(), pod)).collect::<BTreeMap<_, _>>())
    };
    let (before, began) = (pods()?, Instant::now());

    let proxied = format!("{}/api/v1/namespaces/{namespace}/pods", api.server);
    let load = match traffic {
        Traffic::ByIp => Some(Load::start(&observer, by_ip)?),
        Traffic::ThroughApiServer => {
            Some(Load::start(&observer, move |pod| format!("{proxied}/{}:80/proxy/", name(pod)))?)
        }
        Traffic::None => None,
    };
    println!("\nChanging the image to {NEW_IMAGE}");
    let mut containers = api.get(&tapp)?["spec"]["template"]["spec"]["containers"].take();
    containers[0]["image"] = NEW_IMAGE.into();
    api.patch(&tapp, MERGE, &json!({ "spec": { "template": { "spec": { "containers": containers } } } }))?;
    let (mut shown, mut phases) = (0, BTreeMap::new());
    wait_for("complete rollout", Duration::from_mins(10), || {
        let outcome = complete();
        for sighting in observer.sightings().iter().skip(shown) {
            shown += 1;
            // The watch may still be telling of the pods' creation.
            let is_news = |old: &Value| version(&sighting.pod) > version(old);
            if !before.get(name(&sighting.pod)).is_some_and(is_news) {
                continue;
            }
            let known = phases.entry(name(&sighting.pod).to_owned()).or_insert(Phase::Serving);
            let phase = Phase::from_pod(&serde_json::from_value((*sighting.pod).clone())?, *known);
            if std::mem::replace(known, phase) != phase {
                println!("{:6.1}s  {}  {phase}", (sighting.at - began).as_secs_f64(), name(&sighting.pod));
            }
        }
        outcome
    })??;

    let (tally, after) = (load.map(Load::finish), pods()?);
    let facts = |pod: &Value| {
        ["/metadata/uid", "/status/podIP", "/spec/containers/0/image"]
            .map(|at| pod.pointer(at).map_or("-", text).to_owned())
    };
    println!("\n{:7}{:8}{:38}{:16}IMAGE", "POD", "", "UID", "IP");
    for (pod, old) in &before {
        for (when, [uid, ip, image]) in [("before", Some(old)), ("after", after.get(pod))]
            .map(|(when, pod)| (when, facts(pod.unwrap_or(&Value::Null))))
        {
            println!("{pod:7}{when:8}{uid:38}{ip:16}{image}");
        }
    }
    match &tally {
        Some(tally) => println!(
            "\nFailed requests: {} of {}, from a client that learns of readiness {LAG:?} late",
            tally.failures.len(),
            tally.sent
        ),
        None => println!("\nNo requests were sent: a simulated kubelet runs no containers."),
    }
    ensure!(
        before.iter().all(|(pod, old)| after.get(pod).is_some_and(|new| facts(new)[..2] == facts(old)[..2])),
        "a pod was replaced"
    );
    ensure!(tally.is_none_or(|tally| tally.failures.is_empty()), "requests failed");
    Ok(())
}
