//! A throwaway cluster: a real control plane, with a real node or a simulated kubelet.

mod etcd;
mod node;
pub mod seal;
pub mod simulated;

use crate::{
    api::{Api, free_port},
    process::{Process, run, run_with_input},
    repository, wait_for,
};
use anyhow::{Context, Result};
use seal::Sealed;
use serde_json::json;
use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

pub use node::{NODE, NODE_IP, PRIVATE_REGISTRY, REGISTRY, SLOW_REGISTRY};

/// Where a running cluster is. Its files are in the folder that `TAPP_LAB` names.
#[derive(Clone)]
pub struct Lab {
    pub folder: PathBuf,
    pub api: Api,
    pub real_node: bool,
}

pub struct Cluster {
    pub lab: Lab,
    pub simulated_node: Option<simulated::SimulatedNode>,
    /// Ended in reverse order.
    processes: Vec<Process>,
    etcd: Command,
    api_server: Command,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Controllers {
    All,
    /// No scheduler, and nothing that watches pods, for the benchmark.
    Bare,
}

pub fn logs() -> PathBuf {
    repository("target/lab")
}

impl Lab {
    pub fn from_environment() -> Result<Lab> {
        let folder = PathBuf::from(env::var_os("TAPP_LAB").context("there is no cluster: run `cargo lab test`")?);
        let read = |name| fs::read_to_string(folder.join(name));
        Ok(Lab {
            api: Api::new(&read("server")?, &read("admin.token")?)?,
            real_node: folder.join("kubelet").exists(),
            folder,
        })
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("admin.kubeconfig")
    }

    pub fn token(&self, user: &str) -> Result<String> {
        Ok(fs::read_to_string(self.folder.join(format!("{user}.token")))?)
    }

    pub fn write_kubeconfig(&self, name: &str, server: &str, token: &str) -> Result<PathBuf> {
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{ "name": "lab", "cluster": { "server": server, "insecure-skip-tls-verify": true } }],
            "users": [{ "name": "lab", "user": { "token": token } }],
            "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "lab" } }],
        });
        let path = self.folder.join(format!("{name}.kubeconfig"));
        fs::write(&path, config.to_string())?;
        Ok(path)
    }

    /// A program that will talk to this cluster as its admin.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", self.folder.join("kubectl-cache"))
            .env("TAPP_LAB", &self.folder);
        command
    }

    pub fn minor_version(&self) -> Result<u32> {
        Ok(self.api.get("/version")?["minor"].as_str().context("no version")?.trim_end_matches('+').parse()?)
    }

    /// Installs the CRD and the chart's RBAC, so that controllers run with no more rights than users give them.
    fn install(&self) -> Result<()> {
        let shown = ["crd", "rbac"].map(|name| format!("--show-only=templates/{name}.yaml"));
        let chart = run(Command::new("helm")
            .args(["template", "lab", "--namespace=default"])
            .arg(repository("deploy/helm/tapp"))
            .args(shown))?;
        run_with_input(self.command("kubectl").args(["apply", "-f", "-"]), &chart)?;
        let request = json!({ "spec": { "expirationSeconds": 86400 } });
        let token =
            self.api.create("/api/v1/namespaces/default/serviceaccounts/lab-tapp-controller/token", &request)?;
        fs::write(self.folder.join("controller.token"), token["status"]["token"].as_str().context("no token")?)?;
        wait_for("TApp API", Duration::from_secs(30), || self.api.get("/apis/apps.tkestack.io/v1/tapps")).map(drop)
    }
}

impl Cluster {
    /// With `sealed`, the node is real. `folder` must be empty.
    pub fn start(folder: &Path, sealed: Option<&Sealed>, controllers: Controllers) -> Result<Cluster> {
        fs::create_dir_all(logs())?;
        let port = free_port()?;
        let server = format!("https://127.0.0.1:{port}");
        fs::write(folder.join("server"), &server)?;
        let mut tokens = String::new();
        for (user, groups) in [("admin", "system:masters"), ("statefulset", "peers"), ("floor", "peers")] {
            let token = crate::tools::sha256(&rcgen::KeyPair::generate()?.serialize_der());
            tokens += &format!("{token},{user},{user},{groups}\n");
            fs::write(folder.join(format!("{user}.token")), token)?;
        }
        fs::write(folder.join("tokens.csv"), tokens)?;
        let key = rcgen::KeyPair::generate()?;
        fs::write(folder.join("sa.key"), key.serialize_pem())?;
        fs::write(folder.join("sa.pub"), key.public_key_pem())?;

        let token = fs::read_to_string(folder.join("admin.token"))?;
        let lab = Lab { folder: folder.into(), api: Api::new(&server, &token)?, real_node: sealed.is_some() };
        lab.write_kubeconfig("admin", &server, &token)?;
        let mut cluster = Cluster {
            lab,
            simulated_node: None,
            processes: Vec::new(),
            etcd: Command::new("etcd"),
            api_server: Command::new("kube-apiserver"),
        };
        if let Some(sealed) = sealed {
            node::create_bridge(sealed)?;
        }
        cluster.start_control_plane(port, controllers)?;
        match sealed {
            Some(sealed) => cluster.start_node(sealed)?,
            None => cluster.simulated_node = Some(simulated::start(&cluster.lab, NODE, false)?),
        }
        cluster.lab.install()?;
        Ok(cluster)
    }

    /// Tests may start clusters of their own, so a log is named after the API server's port too.
    fn log_of(&self, program: impl AsRef<Path>) -> PathBuf {
        let port = self.lab.api.server.rsplit(':').next().unwrap_or_default();
        logs().join(format!("{}-{port}.log", program.as_ref().file_name().unwrap_or_default().display()))
    }

    fn spawn(&mut self, command: &mut Command) -> Result<()> {
        let log = self.log_of(command.get_program());
        self.processes.push(Process::spawn(command.current_dir(&self.lab.folder), &log)?);
        Ok(())
    }

    fn start_control_plane(&mut self, port: u16, controllers: Controllers) -> Result<()> {
        let (etcd, peer) = (format!("http://127.0.0.1:{}", free_port()?), format!("http://127.0.0.1:{}", free_port()?));
        fs::write(self.lab.folder.join("etcd.url"), &etcd)?;
        // In memory, so that the disk is not what a benchmark measures.
        let data = tempfile::Builder::new()
            .prefix("tapp-etcd")
            .tempdir_in(if self.lab.real_node { "/run" } else { "/dev/shm" })?
            .keep();
        std::os::unix::fs::symlink(&data, self.lab.folder.join("etcd"))?;
        self.etcd.current_dir(&self.lab.folder).arg("--data-dir").arg(&data).args([
            "--quota-backend-bytes=8000000000",
            &format!("--listen-peer-urls={peer}"),
            &format!("--listen-client-urls={etcd}"),
            &format!("--advertise-client-urls={etcd}"),
        ]);
        self.start_etcd()?;
        self.api_server.current_dir(&self.lab.folder).args([
            &format!("--etcd-servers={etcd}"),
            &format!("--secure-port={port}"),
            // Pods reach it over the bridge, in a network that has no way out.
            &format!("--bind-address={}", if self.lab.real_node { "0.0.0.0" } else { "127.0.0.1" }),
            &format!("--advertise-address={NODE_IP}"),
            "--cert-dir=certs",
            "--service-account-key-file=sa.pub",
            "--service-account-signing-key-file=sa.key",
            "--service-account-issuer=https://lab",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--kubelet-preferred-address-types=InternalIP",
            "--feature-gates=MaxUnavailableStatefulSet=true",
        ]);

        self.start_api_server()?;

        let component = [
            "--kubeconfig=admin.kubeconfig",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=1000",
        ];
        self.spawn(Command::new("kube-controller-manager").args(component).args([
            if controllers == Controllers::All { "--controllers=*" } else { "--controllers=serviceaccount" },
            "--service-account-private-key-file=sa.key",
            "--root-ca-file=certs/apiserver.crt",
            "--horizontal-pod-autoscaler-sync-period=1s",
            "--pvclaimbinder-sync-period=1s",
            "--flex-volume-plugin-dir=volume-plugins",
        ]))?;
        if controllers == Controllers::All {
            self.spawn(Command::new("kube-scheduler").args(component))?;
        }
        Ok(())
    }

    fn start_api_server(&mut self) -> Result<()> {
        let log = self.log_of("kube-apiserver");
        self.processes.insert(1, Process::spawn(&mut self.api_server, &log)?);
        self.wait_until("API server", |api| api.text("/readyz").map(drop))
    }

    /// Gives up at once if a part of the cluster has died.
    fn wait_until(&mut self, what: &str, probe: impl Fn(&Api) -> Result<()>) -> Result<()> {
        wait_for(what, Duration::from_mins(2), || {
            let dead = self.processes.iter_mut().find_map(|process| process.exited().is_ok().then_some(&process.log));
            match dead {
                Some(log) => Ok(Err(anyhow::anyhow!("a program has exited: see {}", log.display()))),
                None => probe(&self.lab.api).map(Ok),
            }
        })?
    }

    /// Kills the API server, calls `meanwhile`, and starts it again.
    pub fn restart_api_server(&mut self, meanwhile: impl FnOnce()) -> Result<()> {
        self.processes.remove(1);
        meanwhile();
        self.start_api_server()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        while self.processes.pop().is_some() {}
        _ = fs::read_link(self.lab.folder.join("etcd")).and_then(fs::remove_dir_all);
    }
}
