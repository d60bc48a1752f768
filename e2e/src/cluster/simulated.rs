//! A node whose kubelet is the model in `tapp_sim`, talking to the real API server.

use super::Lab;
use crate::{
    api::{Api, STRATEGIC},
    observer::name,
};
use anyhow::Result;
use serde_json::{Value, json};
use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, Condvar, Mutex},
    thread,
    time::Duration,
};
use tapp_sim::{kubelet::Kubelet, startup_probe::find_next_change};
use tapp_state::{
    Time,
    model::template::{items, text},
};

const WORKERS: usize = 16;

/// Dropping it stops the kubelet, as if its machine had died.
pub struct SimulatedNode(Arc<Shared>);

type Expectation = Box<dyn Fn(&Value) -> bool + Send>;

#[derive(Default)]
struct Shared {
    pods: Mutex<Pods>,
    changed: Condvar,
}

#[derive(Default)]
struct Pods {
    /// By UID, those that have changed since a worker last looked.
    latest: HashMap<String, Value>,
    order: VecDeque<String>,
    working: HashSet<String>,
    dead: bool,
    /// With the names of the pods that meet it.
    expected: Option<(Expectation, HashSet<String>)>,
}

impl SimulatedNode {
    /// Counts the pods that meet the expectation when they next change. It costs the API server no watch of its own.
    pub fn expect(&self, expectation: impl Fn(&Value) -> bool + Send + 'static) {
        self.0.pods.lock().unwrap().expected = Some((Box::new(expectation), HashSet::new()));
    }

    pub fn met(&self) -> usize {
        self.0.pods.lock().unwrap().expected.as_ref().map_or(0, |(_, met)| met.len())
    }
}

impl Drop for SimulatedNode {
    fn drop(&mut self) {
        self.0.pods.lock().unwrap().dead = true;
        self.0.changed.notify_all();
    }
}

/// A `reserved` node is tainted, so that it gets only the pods that name it.
pub fn start(lab: &Lab, name: &str, reserved: bool) -> Result<SimulatedNode> {
    let minor = lab.minor_version()?;
    let capacity = json!({ "cpu": "64", "memory": "1Ti", "pods": "100000" });
    let taints: Vec<_> = reserved.then(|| json!({ "key": "simulated", "effect": "NoSchedule" })).into_iter().collect();
    let node = json!({
        "metadata": { "name": name, "labels": { "kubernetes.io/hostname": name } },
        "spec": { "taints": taints },
        "status": { "capacity": capacity, "allocatable": capacity, "nodeInfo": { "kubeletVersion": format!("v1.{minor}.0") } },
    });
    // A kubelet that is started again finds its node.
    if lab.api.get(&format!("/api/v1/nodes/{name}")).is_err() {
        lab.api.create("/api/v1/nodes", &node)?;
    }

    let shared = Arc::new(Shared::default());
    for _ in 0..WORKERS {
        let (shared, api) = (shared.clone(), lab.api.clone());
        thread::spawn(move || shared.work(&api, Kubelet { minor }));
    }
    let (watcher, api, path) =
        (shared.clone(), lab.api.clone(), format!("/api/v1/pods?fieldSelector=spec.nodeName={name}"));
    thread::spawn(move || {
        while api.watch(&path, |pod, deleted| watcher.enqueue(pod, deleted)).is_err()
            && !watcher.pods.lock().unwrap().dead
        {
            thread::sleep(Duration::from_millis(200));
        }
    });
    let (heart, api, path) = (shared.clone(), lab.api.clone(), format!("/api/v1/nodes/{name}/status"));
    thread::spawn(move || {
        while !heart.pods.lock().unwrap().dead {
            _ = api.patch(&path, STRATEGIC, &json!({ "status": { "conditions": [{ "type": "Ready", "status": "True", "lastHeartbeatTime": now() }] } }));
            thread::sleep(Duration::from_secs(10));
        }
    });
    Ok(SimulatedNode(shared))
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%FT%TZ").to_string()
}

impl Shared {
    /// Returns whether the kubelet is still running.
    fn enqueue(&self, pod: Value, deleted: bool) -> bool {
        let mut pods = self.pods.lock().unwrap();
        let uid = text(&pod["metadata"]["uid"]).to_owned();
        if let Some((expectation, met)) = &mut pods.expected {
            _ = if !deleted && expectation(&pod) { met.insert(name(&pod).into()) } else { met.remove(name(&pod)) };
        }
        if !deleted && !uid.is_empty() && pods.latest.insert(uid.clone(), pod).is_none() && !pods.working.contains(&uid)
        {
            pods.order.push_back(uid);
            self.changed.notify_one();
        }
        !pods.dead
    }

    /// No event announces a probe's next run, so the pod is read again at that time.
    fn requeue_for_probe(self: &Arc<Self>, api: &Api, pod: &Value) {
        let Some(now) = Time::parse(&now()) else { return };
        let Some(at) = find_next_change(pod, now) else { return };
        let (shared, api, path) = (self.clone(), api.clone(), format_pod_path(pod));
        thread::spawn(move || {
            thread::sleep(at.since(now));
            api.get(&path).map(|pod| shared.enqueue(pod, false))
        });
    }

    fn work(self: &Arc<Self>, api: &Api, kubelet: Kubelet) {
        loop {
            let mut pods =
                self.changed.wait_while(self.pods.lock().unwrap(), |pods| pods.order.is_empty() && !pods.dead).unwrap();
            let Some((uid, pod)) =
                pods.order.pop_front().filter(|_| !pods.dead).and_then(|uid| pods.latest.remove_entry(&uid))
            else {
                return;
            };
            pods.working.insert(uid.clone());
            drop(pods);
            self.requeue_for_probe(api, &pod);
            let failed = sync(api, kubelet, pod.clone()).is_err_and(|error| !error.to_string().starts_with('4'));

            let mut pods = self.pods.lock().unwrap();
            pods.working.remove(&uid);
            if failed {
                pods.latest.entry(uid.clone()).or_insert(pod);
            }
            if pods.latest.contains_key(&uid) {
                pods.order.push_back(uid);
            }
            drop(pods);
            thread::sleep(Duration::from_millis(if failed { 200 } else { 0 }));
        }
    }
}

fn format_pod_path(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", text(&pod["metadata"]["namespace"]), name(pod))
}

fn sync(api: &Api, kubelet: Kubelet, mut pod: Value) -> Result<()> {
    let metadata = &pod["metadata"];
    let (path, uid) = (format_pod_path(&pod), metadata["uid"].clone());
    if !metadata["deletionTimestamp"].is_null() {
        let options = json!({ "gracePeriodSeconds": 0, "preconditions": { "uid": uid } });
        return api.send(reqwest::Method::DELETE, &path, "application/json", options.to_string()).map(drop);
    }
    let before = pod["status"]["conditions"].clone();
    if !kubelet.settle(&mut pod, &now()) {
        return Ok(());
    }
    // Like a real kubelet, it leaves other writers' conditions alone, and in front of its own.
    let mut status = pod["status"].take();
    let conditions = items(&status["conditions"]);
    let removed = items(&before).iter().filter(|old| conditions.iter().all(|new| new["type"] != old["type"]));
    let changed = conditions.iter().filter(|condition| !items(&before).contains(condition)).cloned();
    let patch: Value = changed.chain(removed.map(|old| json!({ "type": old["type"], "$patch": "delete" }))).collect();
    status["$setElementOrder/conditions"] =
        conditions.iter().map(|condition| json!({ "type": condition["type"] })).collect();
    status["conditions"] = patch;
    if items(&status["conditions"]).is_empty() {
        status.as_object_mut().into_iter().for_each(|status| status.retain(|key, _| !key.ends_with("conditions")));
    }
    // The server's work for a write grows with the pod's field managers, and a real kubelet is one of its own.
    api.patch(
        &format!("{path}/status?fieldManager=kubelet"),
        STRATEGIC,
        &json!({ "metadata": { "uid": uid }, "status": status }),
    )
    .map(drop)
}
