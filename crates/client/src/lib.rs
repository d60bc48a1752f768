//! Watches an API server, and sends it the planner's requests. The controller and the kubectl plugin share it.

pub mod clock;
pub mod watch;

use anyhow::{Context, Result};
use http::header::{HeaderValue, RETRY_AFTER, USER_AGENT};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use std::{path::Path, time::Duration};
use tapp_planner::action::{ActionResult, FailureKind, Request, parse_response};

/// Longer than a webhook's default timeout, so that its error reaches us.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// With neither a file nor a context: `KUBECONFIG`, `~/.kube/config`, or the pod's own identity.
pub async fn load_config(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Config> {
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    Ok(match kubeconfig {
        Some(path) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
        None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
        None => Config::infer().await.context("no kubeconfig, and not running in a pod: pass --kubeconfig")?,
    })
}

pub fn connect(mut config: Config, agent: &'static str) -> Result<Client> {
    // A hidden retry would resend a decision that has since gone stale.
    config.default_retry = false;
    config.headers.push((USER_AGENT, HeaderValue::from_static(agent)));
    Ok(Client::try_from(config)?)
}

pub struct Response {
    /// None if no response came.
    pub code: Option<u16>,
    pub retry_after: Option<Duration>,
    pub result: ActionResult,
}

pub async fn send(client: &Client, request: Request) -> Response {
    let fail = |kind, message| Response { code: None, retry_after: None, result: ActionResult::Failed(kind, message) };
    let request = match request {
        Ok(request) => request,
        Err(error) => return fail(FailureKind::Invalid, error.to_string()),
    };
    let outcome = tokio::time::timeout(REQUEST_TIMEOUT, exchange_messages(client, request)).await;
    let outcome = outcome.context("the API server did not answer in time").flatten();
    outcome.unwrap_or_else(|error| fail(FailureKind::Unknown, error.root_cause().to_string()))
}

async fn exchange_messages(client: &Client, request: http::Request<Vec<u8>>) -> Result<Response> {
    let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
    let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let code = head.status.as_u16();
    let result = parse_response(code, body.collect_bytes().await?.into());
    Ok(Response { code: Some(code), retry_after: retry_after.map(Duration::from_secs), result })
}

/// Whether the API server has `pods/resize`.
pub async fn can_resize(client: &Client) -> Result<bool> {
    let listed = tokio::time::timeout(REQUEST_TIMEOUT, client.list_core_api_resources("v1")).await??;
    Ok(listed.resources.iter().any(|resource| resource.name == "pods/resize"))
}
