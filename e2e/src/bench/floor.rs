//! The floor: a bare client that sends only the writes that a drained update needs, and waits for the same kubelet.

use super::rig::{PODS, Rig, template};
use crate::api::{Api, JSON_PATCH};
use anyhow::Result;
use serde_json::{Value, json};
use std::{
    collections::{HashMap, HashSet},
    sync::{Mutex, mpsc},
};
use tapp_api::names::GATE;
use tapp_state::model::pod::{Pod, ReadinessGate};

/// As many requests in flight as the controller has.
const SENDERS: usize = 24;

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Create,
    OpenNew,
    Shut,
    Patch,
    Open,
}

fn send(api: &Api, name: &str, step: Step) -> Result<()> {
    let gate =
        |op, status| json!([{ "op": op, "path": "/status/conditions/0", "value": { "type": GATE, "status": status } }]);
    let (subresource, patch) = match step {
        Step::Create => {
            let mut pod: Value = template("floor", "v1");
            (pod["metadata"]["name"], pod["spec"]["readinessGates"]) =
                (name.into(), json!([{ "conditionType": GATE }]));
            return api.send(reqwest::Method::POST, PODS, "application/json", pod.to_string()).map(drop);
        }
        Step::OpenNew => ("/status", gate("add", "True")),
        Step::Shut => ("/status", gate("replace", "False")),
        Step::Patch => {
            ("", json!([{ "op": "replace", "path": "/spec/containers/0/image", "value": "registry.example/app:v2" }]))
        }
        Step::Open => ("/status", gate("replace", "True")),
    };
    api.patch(&format!("{PODS}/{name}{subresource}"), JSON_PATCH, &patch).map(drop)
}

/// Creates `apps` × `replicas` pods, or with a `budget` updates them, that many of each app at a time.
pub fn drive(rig: &Rig, apps: usize, replicas: usize, budget: Option<usize>) -> Result<()> {
    let api = Api::new(&rig.api().server, &rig.lab().token("floor")?)?;
    let (queue, queued) = mpsc::channel::<(String, Step)>();
    let queued = Mutex::new(queued);
    let work = || loop {
        let Ok((name, step)) = queued.lock().unwrap().recv() else { return };
        send(&api, &name, step).expect("the floor's writes succeed");
    };
    // The controller's watch is open before its clock starts, so the floor's first list is not timed either.
    let version =
        api.get(&format!("{PODS}?limit=1"))?["metadata"]["resourceVersion"].as_str().unwrap_or("0").to_owned();
    std::thread::scope(|scope| {
        (0..SENDERS).for_each(|_| _ = scope.spawn(work));
        let (queue, mut last_step, mut done) = (queue, HashMap::new(), HashSet::new());
        let mut next_id: HashMap<_, _> =
            (0..apps).map(|app| (format!("app{app}"), budget.unwrap_or(replicas))).collect();
        for id in 0..budget.unwrap_or(replicas).min(replicas) {
            next_id.keys().for_each(|app| {
                _ = queue.send((format!("{app}-{id}"), if budget.is_some() { Step::Shut } else { Step::Create }))
            });
        }
        api.watch_from(PODS, &version, |pod: Pod, _| {
            let restarted = pod.containers[0].id().ends_with("v2");
            let step = match pod.gate {
                ReadinessGate::Unset if pod.has_conditions => Some(Step::OpenNew),
                ReadinessGate::ClosedExternally if restarted => Some(Step::Open),
                ReadinessGate::ClosedExternally if !pod.ready => Some(Step::Patch),
                _ => None,
            };
            if let Some(step) = step.filter(|step| last_step.insert(pod.name().to_owned(), *step) != Some(*step)) {
                _ = queue.send((pod.name().into(), step));
            }
            if pod.ready
                && pod.gate == ReadinessGate::Open
                && restarted == budget.is_some()
                && done.insert(pod.name().to_owned())
            {
                let app = pod.name().rsplit_once('-').unwrap_or_default().0;
                if let Some(id) = next_id.get_mut(app).filter(|id| **id < replicas) {
                    _ = queue.send((format!("{app}-{id}"), Step::Shut));
                    *id += 1;
                }
            }
            done.len() < apps * replicas
        })
    })
}
