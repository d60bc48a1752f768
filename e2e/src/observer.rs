//! Records every version of a namespace's pods, to judge a rollout apart from what the controller says of it.

use crate::api::Api;
use serde_json::Value;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};
use tapp_sim::kubelet::get_condition;
use tapp_state::model::template::text;

#[derive(Clone)]
pub struct Sighting {
    pub at: Instant,
    pub pod: Arc<Value>,
    pub deleted: bool,
}

#[derive(Clone)]
pub struct Observer(Arc<Mutex<Vec<Sighting>>>);

pub fn name(pod: &Value) -> &str {
    text(&pod["metadata"]["name"])
}

pub fn is_ready(pod: &Value) -> bool {
    get_condition(pod, "Ready")["status"] == "True" && pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_helper(pod: &Value) -> bool {
    pod["metadata"]["labels"][tapp_api::names::label::PRE_PULL].is_string()
}

impl Observer {
    pub fn start(api: &Api, namespace: &str) -> Observer {
        let observer = Observer(Arc::default());
        let (sightings, api, path) =
            (Arc::downgrade(&observer.0), api.clone(), format!("/api/v1/namespaces/{namespace}/pods"));
        std::thread::spawn(move || {
            let record = |pod: Value, deleted| {
                let sighting = Sighting { at: Instant::now(), pod: Arc::new(pod), deleted };
                sightings.upgrade().map(|sightings| sightings.lock().unwrap().push(sighting)).is_some()
            };
            while api.watch(&path, record).is_err() && sightings.strong_count() > 0 {
                std::thread::sleep(Duration::from_millis(200));
            }
        });
        observer
    }

    pub fn sightings(&self) -> Vec<Sighting> {
        self.0.lock().unwrap().clone()
    }

    /// The pods as they were at `time`, pre-pull pods aside.
    pub fn pods_at(&self, time: Instant) -> BTreeMap<String, Arc<Value>> {
        let mut pods = BTreeMap::new();
        self.0
            .lock()
            .unwrap()
            .iter()
            .take_while(|sighting| sighting.at <= time)
            .for_each(|sighting| sighting.apply(&mut pods));
        pods
    }

    /// The fewest instances in service at any moment since `since`. An instance is `size` pods, all Ready and with no gate shut.
    pub fn fewest_serving(&self, since: Instant, size: usize) -> usize {
        let serving = |pods: &BTreeMap<String, Arc<Value>>| {
            let mut members = BTreeMap::<_, usize>::new();
            for pod in pods
                .values()
                .filter(|pod| is_ready(pod) && get_condition(pod, tapp_api::names::GATE)["status"] != "False")
            {
                *members
                    .entry(pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"].as_str().unwrap_or(name(pod)))
                    .or_default() += 1;
            }
            members.values().filter(|count| **count >= size).count()
        };
        let mut pods = self.pods_at(since);
        let at_first = serving(&pods);
        let later = self.sightings().into_iter().filter(|sighting| sighting.at > since).map(|sighting| {
            sighting.apply(&mut pods);
            serving(&pods)
        });
        later.fold(at_first, usize::min)
    }

    /// When the pod's readiness changed since `since`, and to what.
    pub fn readiness(&self, pod: &str, since: Instant) -> Vec<(Instant, bool)> {
        let mut ready = self.pods_at(since).get(pod).is_some_and(|pod| is_ready(pod));
        let sightings =
            self.sightings().into_iter().filter(|sighting| sighting.at > since && name(&sighting.pod) == pod);
        let states = sightings.map(|sighting| (sighting.at, !sighting.deleted && is_ready(&sighting.pod)));
        states.filter(|(_, now)| std::mem::replace(&mut ready, *now) != *now).collect()
    }
}

impl Sighting {
    fn apply(&self, pods: &mut BTreeMap<String, Arc<Value>>) {
        if self.deleted {
            pods.remove(name(&self.pod));
        } else if !is_helper(&self.pod) && self.pod["kind"] == "Pod" {
            pods.insert(name(&self.pod).into(), self.pod.clone());
        }
    }
}
