//! Notices that etcd has been restored from a snapshot. Resource versions then go backwards, and an open watch stays
//! silent until they have caught up.

use k8s_openapi::api::core::v1::Pod;
use kube::{Client, api::ListParams};
use serde::Deserialize;
use std::time::Duration;
use tapp_planner::{
    action::{ActionResult, get_collection, get_tapp_collection},
    cache::{Cache, Kind},
};
use tapp_state::model::meta::Version;

/// Two probes fit in a minute.
pub const PROBE_INTERVAL: Duration = Duration::from_secs(25);

/// Each kind is compared only with itself, since kinds can be stored in different etcd clusters.
const KINDS: [Kind; 2] = [Kind::TApp, Kind::Pod];

/// For each of `KINDS`, the newest version that is known to have existed.
#[derive(Clone, Copy, Default)]
pub struct RestoreProbe([Version; 2]);

#[derive(Deserialize)]
struct List {
    metadata: ListMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ListMetadata {
    resource_version: Version,
}

impl RestoreProbe {
    /// Resolves to the probe to run next, or to None if a version has gone backwards. A failed request tells nothing.
    pub fn run(
        self,
        client: Client,
        cache: &Cache,
        namespace: Option<&str>,
    ) -> impl Future<Output = Option<Self>> + use<> {
        let mut versions = std::array::from_fn(|index| self.0[index].max(cache.get_observed_version(KINDS[index])));
        let collections = [get_tapp_collection(namespace), get_collection::<Pod>(namespace)];
        async move {
            for (known, collection) in versions.iter_mut().zip(collections) {
                let request = collection.list(&ListParams::default().limit(1));
                if let ActionResult::Success(body) = tapp_client::send(&client, request).await.result
                    && let Ok(List { metadata }) = serde_json::from_slice(&body)
                {
                    if metadata.resource_version < *known {
                        return None;
                    }
                    *known = metadata.resource_version;
                }
            }
            Some(RestoreProbe(versions))
        }
    }
}
