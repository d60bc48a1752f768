//! Sends one action's request, and logs what came of it.

use kube::{Client, api::GetParams};
use std::time::Duration;
use tapp_api::{Condition, ConditionType, Reason};
use tapp_client::Response;
use tapp_planner::{
    action::{Action, ActionResult, FailureKind, Request, get_tapp_collection, is_same_tapp},
    reconciler::DispatchedAction,
};
use tapp_state::Key;
use tokio::time::Instant;
use tracing::{debug, info, warn};

pub struct CompletedRequest {
    pub dispatched: DispatchedAction,
    pub response: Response,
    pub latency: Duration,
    /// For a status write, the reason of the conditions that it replaces.
    pub earlier_reason: Option<Reason>,
}

pub async fn execute_request(
    client: Client,
    dispatched: DispatchedAction,
    request: Request,
    earlier_reason: Option<Reason>,
) -> CompletedRequest {
    let started_at = Instant::now();
    let DispatchedAction { key, uid, generation, action } = &dispatched;
    let failure =
        if action.needs_fresh_tapp() { check_tapp_unchanged(&client, key, uid, *generation).await } else { None };
    let response = match failure {
        Some(response) => response,
        None => tapp_client::send(&client, request).await,
    };
    CompletedRequest { dispatched, response, latency: started_at.elapsed(), earlier_reason }
}

/// Reads the TApp again. Returns the response to report instead, unless it is the one that the plan was made for.
async fn check_tapp_unchanged(client: &Client, key: &Key, uid: &str, generation: i64) -> Option<Response> {
    let fresh =
        tapp_client::send(client, get_tapp_collection(Some(&key.namespace)).get(&key.name, &GetParams::default()))
            .await;
    match &fresh.result {
        ActionResult::Success(body) if is_same_tapp(uid, generation, body) => None,
        ActionResult::Failed(..) => Some(fresh),
        _ => {
            Some(Response { result: ActionResult::Failed(FailureKind::Stale, "the TApp has changed".into()), ..fresh })
        }
    }
}

impl CompletedRequest {
    /// The error message, unless the request succeeded or only found our cache stale.
    pub fn get_problem(&self) -> Option<&str> {
        match &self.response.result {
            ActionResult::Failed(kind, message) if *kind != FailureKind::Stale => Some(message),
            _ => None,
        }
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(self.response.result, ActionResult::Success(_))
    }

    /// The Ready condition, if this write gave it another reason.
    pub fn get_new_ready_condition(&self) -> Option<&Condition> {
        let Action::WriteStatus(status) = &self.dispatched.action else { return None };
        status
            .condition(ConditionType::Ready)
            .filter(|ready| self.has_succeeded() && Some(ready.reason) != self.earlier_reason)
    }

    pub fn log(&self) {
        let (tapp, action, verb) = (&self.dispatched.key, &self.dispatched.action, self.dispatched.action.get_verb());
        let object = action.format_subject(&tapp.name);
        if let Some(error) = self.get_problem() {
            warn!(%tapp, object, reason = action.format_reason(), error, "{verb} failed");
        } else if let Some(ready) = self.get_new_ready_condition() {
            info!(%tapp, reason = %ready.reason, detail = ready.message, "status");
        } else if self.has_succeeded() && !action.is_read_only() && !matches!(action, Action::WriteStatus(_)) {
            info!(%tapp, object, reason = action.format_reason(), "{verb}");
        } else {
            debug!(%tapp, object, answer = self.response.result.get_error(), "{verb}");
        }
    }
}
