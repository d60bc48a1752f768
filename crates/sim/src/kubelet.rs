//! What a kubelet does to a pod's status. Recordings of a real kubelet check it.
//!
//! A tag says how its image behaves, as the test images' do: `missing…` cannot be pulled, `crash…` exits at once,
//! `late…` exits after 45 s, `unready…` never gets ready, and `X-alias` has the digest of `X`.

use crate::{crash_loop, startup_probe};
use serde_json::{Value, json};
use tapp_state::model::{
    image::Image,
    quantity::Quantity,
    template::{Hash, items, text},
};

#[derive(Clone, Copy, Debug)]
pub struct Kubelet {
    /// The minor version of Kubernetes.
    pub minor: u32,
}

/// A minor version whose kubelet neither reports a generation nor resizes.
pub const OLD_MINOR: u32 = 32;
/// The newest minor version whose behaviour is modelled.
pub const NEW_MINOR: u32 = 36;

/// Such images run, so they can be restarted by their digest alone, which must still say how they behave.
const DIGEST_PREFIXES: [(&str, &str); 2] =
    [("unready", "sha256:0000000000000000"), ("late", "sha256:1111111111111111")];
/// While a pod has this annotation, its readiness probes fail, as when a database is down.
pub const PROBE_FAILURE: &str = "sim/probe-failure";
const NODE_CPUS: &str = "64";
const RESTARTING_ALL_CONTAINERS: &str = "RestartingAllContainers";

/// The image spelling that a container was started with is part of its id, so the model needs no memory.
pub fn format_container_id(image: &str, restarts: u64) -> String {
    format!("sim://{restarts}/{image}")
}

pub fn get_started_image(status: &Value) -> &str {
    text(&status["containerID"]).splitn(4, '/').nth(3).unwrap_or_default()
}

pub fn has_behavior(image: &str, kind: &str) -> bool {
    let image = Image::parse(image);
    image.tag.is_some_and(|tag| tag.starts_with(kind))
        || DIGEST_PREFIXES
            .iter()
            .any(|(other, prefix)| *other == kind && image.digest.is_some_and(|digest| digest.starts_with(prefix)))
}

pub fn compute_image_id(image: &str) -> String {
    let image = Image::parse(image);
    let of_tag = || {
        let tag = image.tag.unwrap_or("latest").trim_end_matches("-alias");
        let hash = Hash::of(tag).to_string();
        match DIGEST_PREFIXES.iter().find(|(kind, _)| tag.starts_with(kind)) {
            Some((_, prefix)) => format!("{prefix}{}", hash.repeat(3)),
            None => format!("sha256:{}", hash.repeat(4)),
        }
    };
    format!("{}@{}", image.repository, image.digest.map_or_else(of_tag, String::from))
}

pub fn get_condition<'a>(pod: &'a Value, kind: &str) -> &'a Value {
    items(&pod["status"]["conditions"]).iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn is_terminal(pod: &Value) -> bool {
    ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
}

impl Kubelet {
    /// In the model, such a kubelet also resizes.
    pub fn reports_generation(&self) -> bool {
        self.minor >= 34
    }

    /// From Kubernetes 1.35, a container may have its own `restartPolicy`.
    fn keeps_stopped(&self, container: &Value, status: &Value) -> bool {
        let exit = &status["state"]["terminated"];
        let policy = text(&container["restartPolicy"]);
        self.minor >= 35 && exit.is_object() && (policy == "Never" || (policy == "OnFailure" && exit["exitCode"] == 0))
    }

    /// Steps until nothing changes. Returns whether anything did.
    pub fn settle(&self, pod: &mut Value, now: &str) -> bool {
        std::iter::from_fn(|| self.step(pod, now).then_some(())).count() > 0
    }

    /// The smallest change that a real kubelet may report by itself. Returns whether there was one.
    pub fn step(&self, pod: &mut Value, now: &str) -> bool {
        if is_terminal(pod) {
            return false;
        }
        let before = pod["status"].clone();
        let is_unobserved = self.reports_generation()
            && before["containerStatuses"].is_array()
            && before["observedGeneration"] != pod["metadata"]["generation"];
        if self.reports_generation() {
            pod["status"]["observedGeneration"] = pod["metadata"]["generation"].clone();
        }
        if !is_unobserved {
            self.run_containers(pod, now);
        }
        startup_probe::run_probes(pod, now);
        run_readiness_probes(pod);
        self.set_conditions(pod, now);
        pod["status"] != before
    }

    fn run_containers(&self, pod: &mut Value, now: &str) {
        let infeasible = exceeds_node(pod);
        for (list, statuses) in [("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")] {
            let next = |container: &Value| {
                let known = items(&pod["status"][statuses]).iter().find(|status| status["name"] == container["name"]);
                let known = known.unwrap_or(&Value::Null);
                if list == "containers" && self.keeps_stopped(container, known) {
                    return known.clone();
                }
                let runs_once = list == "initContainers" && container["restartPolicy"] != "Always";
                let resizes = self.reports_generation() && (!infeasible || known.is_null());
                let must_restart = is_restarting_all(known) || (resizes && is_restarted_by_resize(container, known));
                let mut status = compute_next_status(container, known, runs_once, must_restart, now);
                if status == *known
                    && !has_behavior(text(&container["image"]), "missing")
                    && pod["spec"]["restartPolicy"] != "Never"
                    && container["restartPolicy"] != "Never"
                {
                    crash_loop::advance(&mut status, now);
                }
                if container["startupProbe"].is_object() && status["containerID"] != known["containerID"] {
                    // From Kubernetes 1.35, a container that replaces a started one inherits that flag.
                    let inherits = self.minor >= 35 && known["started"] == true && status["started"] == true;
                    (status["started"], status["ready"]) =
                        (inherits.into(), (inherits && status["ready"] == true).into());
                }
                if resizes {
                    status["resources"] = container.get("resources").cloned().unwrap_or(json!({}));
                }
                status
            };
            let mut all: Vec<_> = items(&pod["spec"][list]).iter().map(next).collect();
            // Running containers are dealt with one at a time.
            let known = items(&pod["status"][statuses]);
            if let Some(first) = known.iter().zip(&all).position(|(old, new)| old != new) {
                all.splice(first + 1.., known[first + 1..].iter().cloned());
            }
            if !all.is_empty() {
                pod["status"][statuses] = all.into();
            }
        }
        let statuses = items(&pod["status"]["containerStatuses"]);
        let never_restarts = pod["spec"]["restartPolicy"] == "Never";
        let mut pairs = items(&pod["spec"]["containers"]).iter().zip(statuses);
        let all_stopped = pairs.all(|(container, status)| self.keeps_stopped(container, status));
        pod["status"]["phase"] = match () {
            () if all_stopped => "Failed",
            () if never_restarts && statuses.iter().all(|status| status["lastState"]["terminated"].is_object()) => {
                "Failed"
            }
            () if statuses.iter().all(|status| status["containerID"].is_string()) => "Running",
            () => "Pending",
        }
        .into();
        let pending = (self.reports_generation() && infeasible).then(
            || json!({ "status": "True", "reason": "Infeasible", "message": "Node didn't have enough capacity: cpu" }),
        );
        self.set_condition(pod, "PodResizePending", pending, now);
    }

    fn set_conditions(&self, pod: &mut Value, now: &str) {
        let statuses = ["initContainerStatuses", "containerStatuses"].map(|list| items(&pod["status"][list]));
        let containers_ready = statuses.iter().copied().flatten().all(|status| status["ready"] == true);
        let gates_open = items(&pod["spec"]["readinessGates"])
            .iter()
            .all(|gate| get_condition(pod, text(&gate["conditionType"]))["status"] == "True");
        for (kind, holds) in [
            ("Initialized", true),
            ("Ready", containers_ready && gates_open),
            ("ContainersReady", containers_ready),
            ("PodScheduled", true),
        ] {
            self.set_condition(pod, kind, Some(json!({ "status": if holds { "True" } else { "False" } })), now);
        }
    }

    fn set_condition(&self, pod: &mut Value, kind: &str, new: Option<Value>, now: &str) {
        let generation = self.reports_generation().then(|| pod["metadata"]["generation"].clone());
        let stored = &mut pod["status"]["conditions"];
        let mut conditions = if let Value::Array(conditions) = stored.take() { conditions } else { Vec::new() };
        let index = conditions.iter().position(|condition| condition["type"] == kind);
        let mut old = index.map_or_default(|index| conditions.remove(index));
        if let Some(mut new) = new {
            new["type"] = kind.into();
            new["lastTransitionTime"] =
                if old["status"] == new["status"] { old["lastTransitionTime"].take() } else { now.into() };
            if let Some(generation) = generation {
                new["observedGeneration"] = generation;
            }
            conditions.insert(index.unwrap_or(conditions.len()), new);
        }
        *stored = conditions.into();
    }
}

fn run_readiness_probes(pod: &mut Value) {
    let is_failing = pod["metadata"]["annotations"][PROBE_FAILURE].is_string();
    let Some(statuses) = pod.pointer_mut("/status/containerStatuses").and_then(Value::as_array_mut) else { return };
    for status in
        statuses.iter_mut().filter(|status| status["started"] == true && status["state"]["running"].is_object())
    {
        status["ready"] = (!is_failing && !has_behavior(get_started_image(status), "unready")).into();
    }
}

/// A kubelet that has just restarted shows running containers as ready, until their probes have run.
pub fn show_ready(pod: &mut Value, now: &str) {
    let mut containers = items(&pod["spec"]["containers"]).iter().zip(items(&pod["status"]["containerStatuses"]));
    let is_running = containers.all(|(container, status)| {
        status["state"]["running"].is_object() && get_started_image(status) == container["image"]
    });
    if pod["status"]["phase"] != "Running"
        || !is_running
        || startup_probe::has_probe(pod)
        || get_condition(pod, tapp_api::names::GATE)["status"] != "True"
    {
        return;
    }
    pod["status"]["containerStatuses"]
        .as_array_mut()
        .into_iter()
        .flatten()
        .for_each(|status| status["ready"] = true.into());
    for condition in pod["status"]["conditions"].as_array_mut().into_iter().flatten() {
        if text(&condition["type"]).ends_with("Ready") && condition["status"] != "True" {
            (condition["status"], condition["lastTransitionTime"]) = ("True".into(), now.into());
        }
    }
}

/// Whether a container requests more CPU than a node has.
pub fn exceeds_node(pod: &Value) -> bool {
    let get_request = |container: &Value| Quantity::from_json(&container["resources"]["requests"]["cpu"]);
    items(&pod["spec"]["containers"]).iter().any(|container| get_request(container) > Quantity::parse(NODE_CPUS))
}

fn is_restarted_by_resize(container: &Value, status: &Value) -> bool {
    let is_changed = |resource: &str| {
        let get_value = |object: &Value, section: &str| Quantity::from_json(&object["resources"][section][resource]);
        ["requests", "limits"].iter().any(|section| get_value(container, section) != get_value(status, section))
    };
    let mut policies = items(&container["resizePolicy"]).iter();
    policies.any(|policy| policy["restartPolicy"] == "RestartContainer" && is_changed(text(&policy["resourceName"])))
}

fn is_restarting_all(status: &Value) -> bool {
    status["state"]["waiting"]["reason"] == RESTARTING_ALL_CONTAINERS
}

/// An exit has matched a `RestartAllContainers` rule, as from Kubernetes 1.36. The next steps start the containers again.
pub fn restart_all_containers(pod: &mut Value) {
    for status in pod["status"]["containerStatuses"].as_array_mut().into_iter().flatten() {
        (status["ready"], status["started"]) = (false.into(), false.into());
        status["state"] = json!({ "waiting": { "reason": RESTARTING_ALL_CONTAINERS } });
        status["lastState"] = json!({ "terminated": { "reason": RESTARTING_ALL_CONTAINERS, "exitCode": 137 } });
    }
    set_unready(pod);
}

/// The kubelet preempts the pod, and its containers exit 0 on SIGTERM.
pub fn preempt(pod: &mut Value) {
    if pod["status"]["phase"] == "Running" {
        end(pod, true);
        let disruption = json!({ "type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet" });
        pod["status"]["conditions"] = items(&pod["status"]["conditions"]).iter().cloned().chain([disruption]).collect();
    }
}

/// The first container exits, and has been restarted by the time that status says so.
pub fn crash(pod: &mut Value) {
    if pod["spec"]["restartPolicy"] == "Never" {
        return end(pod, false);
    }
    let Some(status) =
        pod.pointer_mut("/status/containerStatuses/0").filter(|status| status["state"]["running"].is_object())
    else {
        return;
    };
    let restarts = status["restartCount"].as_u64().unwrap_or(0) + 1;
    (status["containerID"], status["restartCount"]) =
        (format_container_id(get_started_image(status), restarts).into(), restarts.into());
    status["lastState"] = json!({ "terminated": { "exitCode": 1, "reason": "Error" } });
}

/// The pod's containers have all exited, and are not restarted: it has done its work, or was evicted by its kubelet.
pub fn end(pod: &mut Value, succeeds: bool) {
    if pod["status"]["phase"] != "Running" {
        return;
    }
    pod["status"]["phase"] = if succeeds { "Succeeded" } else { "Failed" }.into();
    for status in pod["status"]["containerStatuses"].as_array_mut().into_iter().flatten() {
        (status["ready"], status["state"]) =
            (false.into(), json!({ "terminated": { "exitCode": u8::from(!succeeds) } }));
    }
    set_unready(pod);
}

pub fn set_unready(pod: &mut Value) {
    let conditions = pod["status"]["conditions"].as_array_mut().into_iter().flatten();
    conditions
        .filter(|condition| text(&condition["type"]).ends_with("Ready"))
        .for_each(|ready| ready["status"] = "False".into());
}

fn compute_next_status(container: &Value, known: &Value, runs_once: bool, must_restart: bool, now: &str) -> Value {
    let image = text(&container["image"]);
    let restarts = known["restartCount"].as_u64().unwrap_or(0);
    let has_run = known["containerID"].is_string();
    let mut status = if known.is_null() {
        json!({ "name": container["name"], "image": image, "imageID": "", "restartCount": 0 })
    } else {
        known.clone()
    };
    let stopped = |status: &mut Value, reason: &str, message: String| {
        (status["ready"], status["started"]) = (false.into(), false.into());
        status["state"] = json!({ "waiting": { "reason": reason, "message": message } });
    };
    let crashes = has_behavior(image, "crash") || text(&container["command"][0]).starts_with("/tapp-pre-pull");
    let up_to_date = has_run
        && !must_restart
        && (runs_once || (get_started_image(known) == image && known["state"]["waiting"]["reason"] != "ErrImagePull"));
    if has_behavior(image, "missing") && !(has_run && runs_once) {
        // The old container is killed before the pull is tried.
        stopped(&mut status, "ErrImagePull", format!("failed to pull and unpack image \"{image}\": not found"));
    } else if !up_to_date || (crashes && known["state"]["terminated"].is_object()) {
        let restarts = restarts + u64::from(has_run);
        if status["imageID"] != compute_image_id(image) {
            (status["image"], status["imageID"]) = (image.into(), compute_image_id(image).into());
        }
        (status["containerID"], status["restartCount"]) =
            (format_container_id(image, restarts).into(), restarts.into());
        (status["ready"], status["started"]) =
            ((!crashes && !has_behavior(image, "unready")).into(), (!crashes).into());
        let exit = json!({ "terminated": { "exitCode": u8::from(crashes), "reason": if crashes { "Error" } else { "Completed" } } });
        status["state"] = if crashes || runs_once { exit.clone() } else { json!({ "running": { "startedAt": now } }) };
        if crashes && up_to_date {
            status["lastState"] = exit;
            status["lastState"]["terminated"]["finishedAt"] = now.into();
            stopped(&mut status, "CrashLoopBackOff", "back-off restarting failed container".into());
        }
    }
    status
}
