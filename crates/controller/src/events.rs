//! Kubernetes events: changes of a TApp's condition, and writes to its pods, batched into one event per action.

use crate::{execute::CompletedRequest, metrics::Metrics};
use k8s_openapi::api::core::v1::Event;
use kube::{Client, api::PostParams};
use serde_json::json;
use std::{collections::BTreeMap, sync::Arc, time::Duration};
use tapp_api::{
    Reason,
    names::{API_VERSION, KIND},
};
use tapp_client::clock;
use tapp_planner::action::{Action, Request, get_collection};
use tapp_state::{
    Key, Time,
    patch::{DeletionReason, PodWrite},
};
use tokio::{sync::mpsc, task::JoinHandle};

const BATCH_INTERVAL: Duration = Duration::from_secs(30);
/// The same failure is retried for as long as it lasts.
const FAILURE_BATCH_INTERVAL: Duration = Duration::from_mins(1);
const MAX_NAMED_PODS: usize = 5;
const MAX_MESSAGE_LENGTH: usize = 1000;

/// The reasons are the Go controller's, which TKE's console reads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
enum EventAction {
    Create,
    Update,
    Delete,
}

struct EventBatch {
    uid: String,
    pods: Vec<String>,
    count: usize,
    detail: String,
    flush_at: Time,
}

type BatchKey = (Key, EventAction, bool);

pub struct Events {
    batches: BTreeMap<BatchKey, EventBatch>,
    next_flush: Option<Time>,
    /// Bounded: when it is full, events are dropped and rollouts go on.
    outbox: Option<mpsc::Sender<Request>>,
    sender: Option<JoinHandle<()>>,
    sent: u64,
}

impl Events {
    pub fn start(client: Client, metrics: Arc<Metrics>) -> Events {
        let (outbox, mut requests) = mpsc::channel(1024);
        let sender = tokio::spawn(async move {
            while let Some(request) = requests.recv().await {
                let started_at = tokio::time::Instant::now();
                let response = tapp_client::send(&client, request).await;
                metrics.record_request("create_event", &response, started_at.elapsed());
                if let Some(rest) = response.retry_after {
                    tokio::time::sleep(rest).await;
                }
            }
        });
        Events { batches: BTreeMap::new(), next_flush: None, outbox: Some(outbox), sender: Some(sender), sent: 0 }
    }

    pub fn record(&mut self, completed: &CompletedRequest, now: Time) {
        if let Some(ready) = completed.get_new_ready_condition() {
            // The pods' events already describe a rollout in progress, and `Complete` is appended to the last of them.
            if !matches!(ready.reason, Reason::Updating | Reason::Scaling | Reason::InstancesUnavailable) {
                let own = (completed.dispatched.key.clone(), EventAction::Create, false)
                    ..=(completed.dispatched.key.clone(), EventAction::Delete, true);
                let last = self
                    .batches
                    .range_mut(own)
                    .rfind(|((_, _, failed), _)| !failed)
                    .filter(|_| ready.reason == Reason::Complete);
                let is_reported =
                    last.map(|(_, last)| last.detail += &format!(". Complete: {}", ready.message)).is_some();
                self.flush(|(key, ..), _| *key == completed.dispatched.key);
                if !is_reported {
                    self.publish(
                        &completed.dispatched.key,
                        &completed.dispatched.uid,
                        ready.reason.is_stall(),
                        ready.reason.into(),
                        ready.message.clone(),
                    );
                }
            }
            return;
        }
        let action = match &completed.dispatched.action {
            // Data goes with a claim, so each gets an event of its own.
            Action::DeleteClaim(claim) if completed.has_succeeded() => {
                let message =
                    format!("Delete claim {}: {}", claim.identity.name, completed.dispatched.action.format_reason());
                return self.publish(
                    &completed.dispatched.key,
                    &completed.dispatched.uid,
                    false,
                    "SuccessfulDelete",
                    message,
                );
            }
            Action::CreatePod(_) => EventAction::Create,
            Action::AdoptPod { .. } | Action::Write { write: PodWrite::Patch(_) | PodWrite::Resize { .. }, .. } => {
                EventAction::Update
            }
            Action::Write { write: PodWrite::Delete(why), .. } if *why != DeletionReason::Unconfirmed => {
                EventAction::Delete
            }
            _ => return,
        };
        let problem = completed.get_problem();
        if problem.is_none() && !completed.has_succeeded() {
            return;
        }
        let flush_at = now + if problem.is_some() { FAILURE_BATCH_INTERVAL } else { BATCH_INTERVAL };
        let batch =
            self.batches.entry((completed.dispatched.key.clone(), action, problem.is_some())).or_insert_with(|| {
                let detail = problem.map_or_else(|| completed.dispatched.action.format_reason(), String::from);
                EventBatch { uid: completed.dispatched.uid.clone(), pods: Vec::new(), count: 0, detail, flush_at }
            });
        let pod = completed.dispatched.action.format_subject(&completed.dispatched.key.name);
        if !batch.pods.contains(&pod) {
            batch.count += 1;
            batch.pods.extend((batch.count <= MAX_NAMED_PODS).then_some(pod));
        }
        self.next_flush = Some(self.next_flush.map_or(flush_at, |next| next.min(flush_at)));
    }

    pub fn get_next_flush(&self) -> Option<Time> {
        self.next_flush
    }

    pub fn flush_due(&mut self, now: Time) {
        if self.next_flush.is_some_and(|at| at <= now) {
            self.flush(|_, batch| batch.flush_at <= now);
            self.next_flush = self.batches.values().map(|batch| batch.flush_at).min();
        }
    }

    /// Sends what is left, but does not hold up a handover for it.
    pub async fn finish(&mut self) {
        self.flush(|_, _| true);
        self.outbox = None;
        if let Some(sender) = self.sender.take() {
            _ = tokio::time::timeout(Duration::from_millis(300), sender).await;
        }
    }

    fn flush(&mut self, is_due: impl Fn(&BatchKey, &EventBatch) -> bool) {
        let due: Vec<_> = self.batches.extract_if(.., |key, batch| is_due(key, batch)).collect();
        for ((key, action, failed), EventBatch { uid, pods, count, detail, .. }) in due {
            let more = if count > pods.len() { format!(" and {} more", count - pods.len()) } else { String::new() };
            let reason = format!("{}{action}", if failed { "Failed" } else { "Successful" });
            self.publish(&key, &uid, failed, &reason, format!("{action} {}{more}: {detail}", pods.join(", ")));
        }
    }

    fn publish(&mut self, key: &Key, uid: &str, warning: bool, reason: &str, mut message: String) {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_LENGTH));
        let now = clock::now();
        self.sent += 1;
        let event = json!({
            "metadata": { "name": format!("{}.{:x}{:04x}", key.name, now.0, self.sent % 0x10000) },
            "involvedObject": { "apiVersion": API_VERSION, "kind": KIND, "namespace": &*key.namespace, "name": &*key.name, "uid": uid },
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": message,
            "source": { "component": "tapp-controller" },
            "firstTimestamp": now.format_rfc3339(),
            "lastTimestamp": now.format_rfc3339(),
            "count": 1,
        });
        let events = get_collection::<Event>(Some(&key.namespace));
        let request = events.create(&PostParams::default(), event.to_string().into_bytes());
        if let Some(outbox) = &self.outbox {
            _ = outbox.try_send(request);
        }
    }
}
