//! Makes sure, at start, that the cluster serves TApps.

use anyhow::{Result, bail};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Client, Resource,
    api::{GetParams, Patch, PatchParams, PostParams},
};
use std::time::Duration;
use tapp_api::names::{CRD, GROUP};
use tapp_planner::action::{ActionResult, Collection, serialize_body};

/// A CRD that was applied along with the controller takes a moment to be served.
const DISCOVERY_ATTEMPTS: u32 = 25;
const DISCOVERY_RETRY_DELAY: Duration = Duration::from_millis(200);

pub async fn ensure_crd(client: &Client, should_create: bool) -> Result<()> {
    if should_create {
        install_crd(client).await?;
    }
    let versions = Collection::new(format!("/apis/{GROUP}"));
    for _ in 0..DISCOVERY_ATTEMPTS {
        match tapp_client::send(client, versions.get("v1", &GetParams::default())).await {
            response if response.code == Some(404) => {}
            response => match response.result {
                ActionResult::Success(body) if String::from_utf8_lossy(&body).contains("\"tapps\"") => return Ok(()),
                ActionResult::Success(_) => {}
                failed => bail!("{}", failed.get_error().unwrap_or_default()),
            },
        }
        tokio::time::sleep(DISCOVERY_RETRY_DELAY).await;
    }
    bail!(
        "the CRD {CRD} is not installed. Run `tapp-controller --print-crd | kubectl apply -f -`, or pass --create-crd"
    )
}

async fn install_crd(client: &Client) -> Result<()> {
    let (definitions, crd) = (Collection::new(CustomResourceDefinition::url_path(&(), None)), tapp_api::crd());
    let creation = definitions.create(&PostParams::default(), serialize_body(&crd)?);
    let mut result = tapp_client::send(client, creation).await.result;
    if matches!(result, ActionResult::AlreadyExists(_)) {
        let patch = definitions.patch(CRD, &PatchParams::default(), &Patch::Merge(crd));
        result = tapp_client::send(client, patch).await.result;
    }
    match result.get_error() {
        Some(error) => bail!("--create-crd: {error}"),
        None => Ok(()),
    }
}
