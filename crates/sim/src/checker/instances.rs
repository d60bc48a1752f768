//! The state and history of one instance, from the events of its pods.

use super::{EventIndex, objects::*};
use crate::{
    kubelet::{get_condition, get_started_image, has_behavior, is_terminal},
    server::Event,
};
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};
use tapp_state::{Time, model::template::items};

#[derive(Clone, Default)]
pub struct Instance {
    /// By name.
    pub pods: BTreeMap<String, Rc<Value>>,
    /// Whether it has all its pods, and each is Ready behind an open gate.
    pub is_serving: bool,
    /// When `is_serving` last changed.
    pub serving_changed_at: EventIndex,
    /// When one of its pods last turned Ready.
    pub ready_since: Time,
    /// Since when a pod's status has lagged its spec, or its Ready condition its closed gate.
    pub kubelet_lag_since: Option<Time>,
    /// When the controller last stopped a container of it, or created a pod.
    pub updated_at: Time,
    last_event: EventIndex,
    /// Since when a live pod has been in a crash loop behind an open gate.
    pub crash_loop_since: Option<EventIndex>,
    /// The last generation that removed it while the controller was deleting it.
    pub removed_during_delete_at: usize,
    /// When its hold last changed.
    pub hold_changed_at: EventIndex,
    /// When a pod was last created, deleted, or given another spec or gate.
    pub pods_changed_at: EventIndex,
    /// When a pod was last created.
    pub pod_created_at: EventIndex,
    /// Every version of its pods that served.
    served_pods: Vec<Rc<Value>>,
    /// When the controller took it out of service for an update, until it serves again or a pod of it is terminal.
    pub disrupted_at: Option<EventIndex>,
    /// Whether the controller has stopped a container or deleted a pod of it since it last served.
    pub is_stopped: bool,
    /// Whether the controller has sent a DELETE for a pod of it since it last served, applied or not.
    pub was_deletion_requested: bool,
    /// Its pods in which a container has crashed since the last change of an image.
    pub crashed_pod_names: BTreeSet<String>,
    /// The last of its pods that was deleted.
    pub deleted_pod: Option<Rc<Value>>,
    /// Whether it has served, and has been desired ever since.
    pub is_established: bool,
    /// Whether a container has been unready, or a pod has gone, since `disrupted_at`.
    pub has_lost_health: bool,
    /// Whether rule 3 applied to it when its last update began.
    pub was_on_unproven_revision: bool,
    /// Whether its kubelet has been unresponsive since it last served.
    pub was_kubelet_unresponsive: bool,
    /// Whether status records that it has finished with a failure.
    pub has_failed: bool,
    /// Whether status records that it has no pod.
    pub is_recorded_missing: bool,
    pub has_had_terminal_pod: bool,
    /// Whether status records it as finished, so that it is not desired to run.
    pub is_finished: bool,
    /// Whether status has recorded its success, and it has been desired ever since.
    pub has_succeeded: bool,
}

impl Instance {
    pub fn record_pod_event(&mut self, event: &Event, index: EventIndex, now: Time, is_desired: bool) {
        let (pod, name) = (&event.object, get_name(&event.object).to_owned());
        let previous =
            if event.deleted { self.pods.remove(&name) } else { self.pods.insert(name.clone(), pod.clone()) };
        if previous.is_none() {
            (self.pod_created_at, self.removed_during_delete_at) = (index, 0);
        }
        match &previous {
            Some(previous) if !event.deleted && list_images(previous) == list_images(pod) => {
                self.crashed_pod_names.extend(has_new_crash(previous, pod).then_some(name));
            }
            _ => _ = self.crashed_pod_names.remove(&name),
        }
        if is_ready(pod) && previous.as_deref().is_none_or(|previous| !is_ready(previous)) {
            self.ready_since = now;
        }
        if previous.as_deref().is_some_and(is_on_hold) != is_on_hold(pod) {
            self.hold_changed_at = index;
        }
        self.last_event = index;
        let is_looping = self.list_live_pods().any(|pod| is_in_crash_loop(pod) && !is_gate_closed(pod));
        self.crash_loop_since = is_looping.then(|| self.crash_loop_since.unwrap_or(index));
        let are_containers_ready =
            items(&pod["status"]["containerStatuses"]).iter().all(|status| status["ready"] == true);
        self.has_lost_health |= !are_containers_ready || is_terminating(pod) || event.deleted;
        self.was_kubelet_unresponsive |= self.is_kubelet_unresponsive(now);
        let is_lagging = self.pods.values().any(|pod| is_kubelet_behind(pod));
        self.kubelet_lag_since = is_lagging.then(|| self.kubelet_lag_since.unwrap_or(now));
        let get_state = |pod: &Value| {
            (pod["metadata"]["generation"].as_u64(), is_gate_closed(pod), is_terminating(pod), is_resizing(pod))
        };
        if event.deleted || previous.is_none_or(|previous| get_state(&previous) != get_state(pod)) {
            self.pods_changed_at = index;
        }
        if event.deleted {
            self.deleted_pod = Some(pod.clone());
        }
        if is_terminal(pod) {
            (self.disrupted_at, self.has_had_terminal_pod) = (None, true);
        }

        if is_pod_serving(pod) {
            self.served_pods.push(pod.clone());
        }

        let is_serving =
            self.pods.len() as u64 == get_pod_group_size(pod) && self.pods.values().all(|pod| is_pod_serving(pod));
        if is_serving != self.is_serving {
            (self.is_serving, self.serving_changed_at) = (is_serving, index);
        }
        if is_serving {
            self.is_established |= is_desired;
            (self.disrupted_at, self.is_stopped, self.has_lost_health, self.was_kubelet_unresponsive) =
                (None, false, false, false);
            self.was_deletion_requested = false;
        }
    }

    /// Whether it serves, and did in every state that a controller could know whose pod watch has reached `observed`.
    pub fn is_known_serving(&self, observed: EventIndex) -> bool {
        self.is_serving && self.serving_changed_at <= observed
    }

    /// The converse of `is_known_serving`.
    pub fn is_known_unavailable(&self, observed: EventIndex) -> bool {
        !self.is_serving && self.serving_changed_at <= observed
    }

    /// Whether each of `group_size` members has served with a pod that matches `predicate`, not necessarily at once.
    pub fn has_served(&self, group_size: u64, predicate: impl Fn(&Value) -> bool) -> bool {
        (0..group_size)
            .all(|index| self.served_pods.iter().rev().any(|pod| get_member_index(pod) == index && predicate(pod)))
    }

    pub fn has_served_with(&self, predicate: impl Fn(&Value) -> bool) -> bool {
        self.served_pods.iter().any(|pod| predicate(pod))
    }

    /// Whether a pod of it is terminal, or a missing one was. Status shows only later whether it runs again.
    pub fn may_have_finished(&self) -> bool {
        let last_pod =
            self.deleted_pod.as_ref().filter(|pod| !self.has_all_pods() && !self.pods.contains_key(get_name(pod)));
        self.pods.values().chain(last_pod).any(|pod| is_terminal(pod))
    }

    /// Whether its kubelet has owed a status update for the documented minute.
    pub fn is_kubelet_unresponsive(&self, now: Time) -> bool {
        self.kubelet_lag_since.is_some_and(|since| now.since(since) >= std::time::Duration::from_mins(1))
    }

    /// Whether it has been in a crash loop, behind an open gate, in every state that the controller could know.
    pub fn is_known_failing(&self, observed: EventIndex) -> bool {
        self.last_event <= observed
            && self
                .list_live_pods()
                .any(|pod| is_in_crash_loop(pod) && !is_gate_closed(pod) && get_pod_group_size(pod) == 1)
    }

    /// Whether a container of a live pod has exited with an error.
    pub fn has_crashed(&self) -> bool {
        let mut statuses = self.list_live_pods().flat_map(|pod| items(&pod["status"]["containerStatuses"]));
        statuses.any(|status| {
            ["state", "lastState"].iter().any(|state| status[state]["terminated"]["exitCode"].as_u64() > Some(0))
        })
    }

    /// Whether a container is down after an exit, or has exited within the documented 10 minutes before `time`.
    pub fn is_crashing(&self, time: Time) -> bool {
        let mut statuses = self.list_live_pods().flat_map(|pod| items(&pod["status"]["containerStatuses"]));
        self.list_live_pods().any(is_in_crash_loop)
            || statuses.any(|status| {
                let exited_at = status["lastState"]["terminated"]["finishedAt"].as_str().and_then(Time::parse);
                status["state"]["terminated"]["exitCode"].as_u64() > Some(0)
                    || exited_at.is_some_and(|exited_at| time.since(exited_at) <= std::time::Duration::from_mins(10))
            })
    }

    pub fn has_all_pods(&self) -> bool {
        self.list_live_pods().next().is_some_and(|pod| get_pod_group_size(pod) == self.list_live_pods().count() as u64)
    }

    pub fn list_live_pods(&self) -> impl Iterator<Item = &Value> {
        self.pods.values().map(|pod| &**pod).filter(|pod| !is_terminating(pod))
    }
}

fn is_kubelet_behind(pod: &Value) -> bool {
    let should_be_ready = get_condition(pod, tapp_api::names::GATE)["status"] == "True"
        && items(&pod["status"]["containerStatuses"]).iter().all(|status| status["ready"] == true);
    is_spec_unobserved(pod) || if is_ready(pod) { is_gate_closed(pod) } else { should_be_ready }
}

fn is_pod_serving(pod: &Value) -> bool {
    is_ready(pod) && !is_gate_closed(pod) && !is_terminating(pod)
}

/// Whether a container was restarted after an exit, with the image and resources that it had.
/// An image that always crashes does not count: its last exit can be reported after the patch that replaces it.
fn has_new_crash(old: &Value, new: &Value) -> bool {
    let [old, new] = [old, new].map(|pod| items(&pod["status"]["containerStatuses"]));
    old.iter().zip(new).any(|(old, new)| {
        (new["restartCount"] != old["restartCount"] || new["lastState"] != old["lastState"])
            && new["lastState"]["terminated"].is_object()
            && !has_behavior(get_started_image(new), "crash")
            && (get_started_image(new), &new["resources"]) == (get_started_image(old), &old["resources"])
    })
}
