//! A control plane with a simulated kubelet, one controller, and the means to measure it.

use crate::{
    api::{Api, MERGE, sum_samples},
    cluster::{Cluster, Controllers, Lab, NODE, logs},
    controller::{Controller, binary},
    observer::is_ready,
    process::Process,
    wait_for,
};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::{
    path::Path,
    time::{Duration, Instant},
};

pub const TAPPS: &str = "/apis/apps.tkestack.io/v1/namespaces/default/tapps";
pub const STATEFULSETS: &str = "/apis/apps/v1/namespaces/default/statefulsets";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const HEADER: &str = "| Seconds | API server CPU seconds | CPU µs a pod | Peak MiB | Requests a pod | Conflicts |";
const LIMIT: Duration = Duration::from_mins(30);

#[derive(Default)]
pub enum Subject {
    Tapp(Controller),
    StatefulSet(Process),
    #[default]
    None,
}

pub struct Rig {
    pub subject: Subject,
    cluster: Cluster,
    _folder: tempfile::TempDir,
}

#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub pods: usize,
    pub seconds: f64,
    pub cpu: f64,
    pub server_cpu: f64,
    pub peak: f64,
    pub requests: f64,
    pub conflicts: f64,
}

impl std::fmt::Display for Figures {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Figures { pods, seconds, cpu, server_cpu, peak, requests, conflicts } = *self;
        let process =
            if peak > 0.0 { format!("{:.0} | {peak:.1}", cpu * 1e6 / pods as f64) } else { "– | –".into() };
        let server_cpu = if server_cpu > 0.0 { format!("{server_cpu:.1}") } else { "–".into() };
        write!(f, "| {seconds:.2} | {server_cpu} | {process} | {:.2} | {conflicts} |", requests / pods as f64)
    }
}

/// A pod of ordinary size. It names its node, since the scheduler is not what is measured.
pub fn template(app: &str, tag: &str) -> Value {
    let container = json!({
        "name": "app", "image": format!("registry.example/app:{tag}"),
        "env": [{ "name": "MODE", "value": "production" }, { "name": "LOG_LEVEL", "value": "info" }],
        "ports": [{ "name": "http", "containerPort": 8080 }],
        "readinessProbe": { "httpGet": { "path": "/ready", "port": "http" } },
        "resources": { "requests": { "cpu": "100m", "memory": "128Mi" }, "limits": { "memory": "256Mi" } },
    });
    json!({ "metadata": { "labels": { "app": app } }, "spec": { "nodeName": NODE, "containers": [container] } })
}

/// With no drain and no pre-pull, which the peers do not have.
pub fn tapp(name: &str, replicas: usize, budget: usize) -> Value {
    let strategy = json!({ "maxUnavailable": budget, "drainSeconds": 0, "prePull": false });
    let spec = json!({ "replicas": replicas, "template": template(name, "v1"), "updateStrategy": strategy });
    json!({ "apiVersion": "apps.tkestack.io/v1", "kind": "TApp", "metadata": { "name": name }, "spec": spec })
}

pub fn runs(tag: &str) -> impl Fn(&Value) -> bool + use<> {
    let tag = tag.to_owned();
    move |pod| {
        is_ready(pod)
            && tapp_sim::kubelet::get_started_image(&pod["status"]["containerStatuses"][0]).ends_with(&tag)
            && !crate::observer::is_helper(pod)
    }
}

/// Calls `each` with every number below `count`, several at a time.
pub fn in_parallel(count: usize, each: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
    const THREADS: usize = 8;
    std::thread::scope(|scope| {
        let each = &each;
        let threads: Vec<_> =
            (0..THREADS).map(|first| scope.spawn(move || (first..count).step_by(THREADS).try_for_each(each))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
    })
}

impl Rig {
    pub fn start() -> Result<Rig> {
        let folder = tempfile::tempdir()?;
        let cluster = Cluster::start(folder.path(), None, Controllers::Bare)?;
        let (api, peers) = (&cluster.lab.api, json!({ "kind": "Group", "name": "peers" }));
        let binding = json!({ "metadata": { "name": "peers" }, "subjects": [peers], "roleRef": { "kind": "ClusterRole", "name": "cluster-admin" } });
        api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", &binding)?;
        // The server counts each flow schema's requests. Exempt, so that it throttles no contestant.
        let subjects =
            ["peers", "system:serviceaccounts"].map(|name| json!({ "kind": "Group", "group": { "name": name } }));
        let resources = json!({ "verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"] });
        let spec = json!({ "matchingPrecedence": 2, "priorityLevelConfiguration": { "name": "exempt" }, "rules": [{ "subjects": subjects, "resourceRules": [resources] }] });
        api.create(
            "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas",
            &json!({ "metadata": { "name": "measured" }, "spec": spec }),
        )?;
        wait_for("service account", LIMIT, || api.get("/api/v1/namespaces/default/serviceaccounts/default"))?;
        // In the first 2 s of a CRD, the server holds each create back for 2 s.
        std::thread::sleep(Duration::from_secs(3));
        Ok(Rig { subject: Subject::None, cluster, _folder: folder })
    }

    pub fn with_tapp() -> Result<Rig> {
        let mut rig = Rig::start()?;
        rig.start_tapp()?;
        Ok(rig)
    }

    pub fn lab(&self) -> &Lab {
        &self.cluster.lab
    }

    pub fn api(&self) -> &Api {
        &self.lab().api
    }

    /// With its default flags, leader election included.
    pub fn start_tapp(&mut self) -> Result<()> {
        self.start_program(&binary("tapp-controller")?)
    }

    /// Like `start_tapp`, with any build of the controller.
    pub fn start_program(&mut self, program: &Path) -> Result<()> {
        if let Subject::Tapp(mut old) = std::mem::take(&mut self.subject) {
            old.process.signal(rustix::process::Signal::TERM)?;
            wait_for("exit", LIMIT, || old.process.exited())?;
        }
        self.subject =
            Subject::Tapp(Controller::start_program(program, self.lab(), "bench-controller", &self.api().server, &[])?);
        Ok(())
    }

    pub fn controller(&self) -> Result<&Controller> {
        let Subject::Tapp(controller) = &self.subject else { anyhow::bail!("the controller is not running") };
        Ok(controller)
    }

    pub fn start_statefulset(&mut self) -> Result<()> {
        let kubeconfig =
            self.lab().write_kubeconfig("statefulset", &self.api().server, &self.lab().token("statefulset")?)?;
        let mut manager = std::process::Command::new("kube-controller-manager");
        manager.arg("--kubeconfig").arg(kubeconfig).args([
            "--controllers=statefulset",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        manager.args([
            "--kube-api-qps=2000",
            "--kube-api-burst=2500",
            "--feature-gates=MaxUnavailableStatefulSet=true",
        ]);
        let log = logs().join("bench-statefulset.log");
        _ = std::fs::remove_file(&log);
        let process = Process::spawn(&mut manager, &log)?;
        wait_for("StatefulSet controller", LIMIT, || {
            process.output().contains("Caches are synced").then_some(()).context("not yet")
        })?;
        self.subject = Subject::StatefulSet(process);
        Ok(())
    }

    pub fn edit(&self, collection: &str, name: &str, spec: Value) -> Result<()> {
        self.api().patch(&format!("{collection}/{name}"), MERGE, &json!({ "spec": spec })).map(drop)
    }

    pub fn totals(&self) -> Result<Figures> {
        let process = match &self.subject {
            Subject::Tapp(controller) => Some(&controller.process),
            Subject::StatefulSet(process) => Some(process),
            Subject::None => None,
        };
        let (cpu, peak) = process
            .map_or(Ok((0.0, 0.0)), |process| anyhow::Ok((process.cpu_seconds()?, process.peak_mebibytes()?)))?;
        let page = self.api().text("/metrics")?;
        let refused = |code, verb| sum_samples(&page, &["apiserver_request_total", code, verb]);
        Ok(Figures {
            cpu,
            server_cpu: sum_samples(&page, &["process_cpu_seconds_total"]),
            peak,
            requests: sum_samples(&page, &["flowcontrol_dispatched_requests_total", "\"measured\""]),
            conflicts: ["\"PATCH\"", "\"PUT\""]
                .into_iter()
                .map(|verb| refused("code=\"409\"", verb) + refused("code=\"422\"", verb))
                .sum(),
            ..Figures::default()
        })
    }

    /// Times `act`, until `pods` pods meet the expectation. The other figures include what the controller does after that.
    pub fn measure(
        &self,
        pods: usize,
        expectation: impl Fn(&Value) -> bool + Send + 'static,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<Figures> {
        let node = self.cluster.simulated_node.as_ref().context("no simulated node")?;
        node.expect(expectation);
        let (before, began) = (self.totals()?, Instant::now());
        act()?;
        while node.met() < pods {
            ensure!(began.elapsed() < LIMIT, "only {} of {pods} pods got there", node.met());
            std::thread::sleep(Duration::from_millis(5));
        }
        let seconds = began.elapsed().as_secs_f64();
        let mut after = self.totals()?;
        loop {
            std::thread::sleep(Duration::from_millis(1100));
            // The lease is renewed even at rest.
            let earlier = std::mem::replace(&mut after, self.totals()?);
            if after.requests - earlier.requests <= 2.0 {
                let (cpu, requests, conflicts) =
                    (after.cpu - before.cpu, after.requests - before.requests, after.conflicts - before.conflicts);
                let server_cpu = after.server_cpu - before.server_cpu;
                return Ok(Figures { pods, seconds, cpu, server_cpu, peak: after.peak, requests, conflicts });
            }
        }
    }
}
