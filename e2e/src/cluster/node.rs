//! The real node: a registry, containerd and a kubelet.

use super::{Cluster, seal::Sealed};
use crate::{images, process::run, proxy, wait_for};
use anyhow::{Context, Result, ensure};
use serde_json::json;
use std::{fs, process::Command, time::Duration};
use tapp_sim::kubelet::get_condition;

pub const NODE: &str = "node1";
pub const NODE_IP: &str = "10.244.0.1";
/// It also stands in for Docker Hub.
pub const REGISTRY: &str = "localhost:5000";
/// The same images, each taking 10 s to pull.
pub const SLOW_REGISTRY: &str = "localhost:5001";
/// The same images, for the user `lab` with the password `secret`.
pub const PRIVATE_REGISTRY: &str = "localhost:5002";

pub fn create_bridge(_: &Sealed) -> Result<()> {
    for line in [
        "link add cni0 type bridge",
        &format!("addr add {NODE_IP}/16 dev cni0"),
        "link set cni0 address 02:00:00:00:00:01 up",
    ] {
        run(Command::new("ip").args(line.split(' ')))?;
    }
    Ok(())
}

impl Cluster {
    pub(super) fn start_node(&mut self, _: &Sealed) -> Result<()> {
        let folder = self.lab.folder.clone();
        let root = folder.display();
        let registry = json!({ "version": "0.1", "storage": { "filesystem": { "rootdirectory": folder.join("registry") } }, "http": { "addr": "127.0.0.1:5000" } });
        fs::write(folder.join("registry.yml"), registry.to_string())?;
        self.spawn(
            Command::new(which::which("docker-registry").or(which::which("registry"))?).args(["serve", "registry.yml"]),
        )?;
        proxy::serve_registry_fronts()?;

        let ipam = json!({ "type": "host-local", "subnet": "10.244.0.0/16", "dataDir": folder.join("ipam") });
        let network = json!({ "cniVersion": "0.4.0", "name": "lab", "plugins": [{ "type": "bridge", "bridge": "cni0", "isGateway": true, "ipam": ipam }] });
        fs::create_dir(folder.join("cni"))?;
        fs::write(folder.join("cni/10-lab.conflist"), network.to_string())?;
        fs::create_dir_all(folder.join("hosts/docker.io"))?;
        fs::write(
            folder.join("hosts/docker.io/hosts.toml"),
            format!(
                "server = \"http://{REGISTRY}\"\n[host.\"http://{REGISTRY}\"]\ncapabilities = [\"pull\", \"resolve\"]\n"
            ),
        )?;
        let plugins = which::which("host-local")?;
        let plugins = plugins.parent().context("no CNI folder")?.display();
        let containerd = format!(
            r#"version = 2
root = "{root}/containerd/root"
state = "{root}/containerd/state"
grpc.address = "{root}/containerd.sock"
plugins."io.containerd.internal.v1.opt".path = "{root}/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{REGISTRY}/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
netns_mounts_under_state_dir = true
registry.config_path = "{root}/hosts"
cni = {{ bin_dir = "{plugins}", conf_dir = "{root}/cni" }}
"#
        );
        fs::write(folder.join("containerd.toml"), containerd)?;
        self.spawn(Command::new("containerd").arg("--config=containerd.toml"))?;
        images::push_test_images()?;
        wait_for("containerd", Duration::from_secs(30), || Ok(fs::metadata(folder.join("containerd.sock"))?))?;

        let mut kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "authentication": { "anonymous": { "enabled": true }, "webhook": { "enabled": false } },
            "authorization": { "mode": "AlwaysAllow" },
            "containerRuntimeEndpoint": format!("unix://{root}/containerd.sock"),
            "cgroupDriver": "cgroupfs",
            "protectKernelDefaults": true,
            "failSwapOn": false,
            "makeIPTablesUtilChains": false,
            "resolvConf": "",
            "maxPods": 250,
            // So that an emptyDir over its sizeLimit is noticed within seconds.
            "volumeStatsAggPeriod": "5s",
            "podLogsDir": folder.join("pod-logs"),
            "volumePluginDir": folder.join("volume-plugins"),
            "serializeImagePulls": false,
            "registryPullQPS": 0,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": { "nodefs.available": "0%", "imagefs.available": "0%" },
        });
        if self.lab.minor_version()? >= 35 {
            // By default these kubelets refuse to start on cgroup v1.
            kubelet["failCgroupV1"] = false.into();
        }
        fs::write(folder.join("kubelet.json"), kubelet.to_string())?;
        self.spawn(Command::new("kubelet").args([
            "--config=kubelet.json",
            "--kubeconfig=admin.kubeconfig",
            &format!("--root-dir={root}/kubelet"),
            &format!("--cert-dir={root}/kubelet-certs"),
            &format!("--hostname-override={NODE}"),
            &format!("--node-ip={NODE_IP}"),
        ]))?;
        self.wait_until("Ready node", |api| {
            let node = api.get(&format!("/api/v1/nodes/{NODE}"))?;
            ensure!(
                get_condition(&node, "Ready")["status"] == "True" && node["spec"]["taints"].is_null(),
                "{}",
                get_condition(&node, "Ready")
            );
            Ok(())
        })
    }
}
