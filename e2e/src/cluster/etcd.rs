//! Starts etcd, and restores it from a copy of its data.

use super::Cluster;
use crate::{
    api::http_client,
    process::{Process, run},
    wait_for,
};
use anyhow::{Context, Result};
use serde_json::{Value, json};
use std::{fs, process::Command, time::Duration};
use tempfile::TempDir;

impl Cluster {
    pub(super) fn start_etcd(&mut self) -> Result<()> {
        let log = self.log_of("etcd");
        self.processes.insert(0, Process::spawn(&mut self.etcd, &log)?);
        Ok(())
    }

    /// Copies etcd's data, while it is stopped.
    pub fn snapshot_etcd(&mut self) -> Result<TempDir> {
        let snapshot = tempfile::tempdir()?;
        self.processes.remove(0);
        run(Command::new("cp").arg("-a").arg(self.lab.folder.join("etcd/member")).arg(snapshot.path()))?;
        self.start_etcd()?;
        self.wait_until("API server", |api| api.text("/readyz").map(drop))?;
        Ok(snapshot)
    }

    /// Stops etcd and the API server, calls `meanwhile`, and starts both on `snapshot`. With `min_revision`, the
    /// revision is first raised to that and compacted, as etcd advises.
    pub fn restore_etcd(
        &mut self,
        snapshot: &TempDir,
        min_revision: Option<u64>,
        meanwhile: impl FnOnce(),
    ) -> Result<()> {
        self.processes.drain(..2);
        meanwhile();
        let data = self.lab.folder.join("etcd/member");
        fs::remove_dir_all(&data)?;
        run(Command::new("cp").arg("-a").arg(snapshot.path().join("member")).arg(&data))?;
        self.start_etcd()?;
        if let Some(min_revision) = min_revision {
            self.raise_etcd_revision(min_revision)?;
        }
        self.start_api_server()
    }

    fn raise_etcd_revision(&self, min_revision: u64) -> Result<()> {
        let (url, client) = (fs::read_to_string(self.lab.folder.join("etcd.url"))?, http_client().build()?);
        let post = |method: &str, body: Value| -> Result<Value> {
            Ok(client.post(format!("{url}/v3/kv/{method}")).json(&body).send()?.error_for_status()?.json()?)
        };
        loop {
            // The key is base64.
            let response = wait_for("etcd", Duration::from_mins(1), || post("put", json!({ "key": "cmFpc2U=" })))?;
            let revision: u64 = response["header"]["revision"].as_str().context("no revision")?.parse()?;
            if revision >= min_revision {
                return post("compaction", json!({ "revision": revision.to_string() })).map(drop);
            }
        }
    }
}
