//! One test's namespace, with a controller that runs under the chart's service account.

pub use anyhow::{Context, Result, ensure};
pub use serde_json::{Value, json};
pub use std::time::{Duration, Instant};
pub use tapp_e2e::{
    api::{JSON_PATCH, MERGE, STRATEGIC},
    cluster::REGISTRY,
    observer::{is_helper, is_ready, name},
    proxy::{Admission, Seen, Verdict},
};
pub use tapp_sim::kubelet::get_condition;
pub use tapp_state::model::template::{items, text};

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};
use tapp_e2e::{
    api::{free_port, http_client},
    cluster::{
        Lab,
        simulated::{self, SimulatedNode},
    },
    controller::Controller,
    load::{Load, by_ip},
    observer::Observer,
    process::run_with_input,
    proxy,
};

pub const GATE: &str = tapp_api::names::GATE;

pub struct Test {
    pub lab: Lab,
    pub namespace: String,
    pub controller: Option<Controller>,
    pub observer: Observer,
    /// Where the controller connects: the API server, or a proxy of it.
    pub server: String,
    pub simulated_node: Option<SimulatedNode>,
    webhooks: Vec<String>,
}

pub fn image(tag: &str) -> String {
    format!("{REGISTRY}/app:{tag}")
}

pub fn container(name: &str, tag: &str) -> Value {
    json!({ "name": name, "image": image(tag), "readinessProbe": { "httpGet": { "port": 80 }, "periodSeconds": 1, "timeoutSeconds": 10 } })
}

pub fn sidecar(tag: &str) -> Value {
    json!({ "name": "side", "image": image(tag), "env": [{ "name": "PORT", "value": "81" }] })
}

pub fn until<T>(what: &str, probe: impl FnMut() -> Result<T>) -> T {
    tapp_e2e::wait_for(what, Duration::from_secs(150), probe).unwrap_or_else(|error| panic!("{error:#}"))
}

pub fn until_equal<T: PartialEq<U> + std::fmt::Debug, U: std::fmt::Debug>(expected: U, mut actual: impl FnMut() -> T) {
    until(&format!("{expected:?}"), || {
        let actual = actual();
        ensure!(actual == expected, "it is {actual:?}");
        Ok(())
    });
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

impl Test {
    pub fn start() -> Test {
        let mut test = Test::without_controller();
        test.start_controller(&[]);
        test
    }

    /// Its pods run on a simulated node of their own.
    pub fn simulated() -> Test {
        let mut test = Test::start();
        test.add_simulated_node();
        test
    }

    pub fn without_controller() -> Test {
        Test::on(Lab::from_environment().unwrap())
    }

    pub fn on(lab: Lab) -> Test {
        let thread = std::thread::current();
        let mut namespace = thread.name().unwrap().rsplit("::").next().unwrap().replace('_', "-");
        namespace.truncate(40);
        let namespace = format!("{namespace}-{}", free_port().unwrap());
        lab.api.create("/api/v1/namespaces", &json!({ "metadata": { "name": namespace } })).unwrap();
        until("service account", || lab.api.get(&format!("/api/v1/namespaces/{namespace}/serviceaccounts/default")));
        let (observer, server) = (Observer::start(&lab.api, &namespace), lab.api.server.clone());
        Test { lab, namespace, controller: None, observer, server, simulated_node: None, webhooks: Vec::new() }
    }

    pub fn add_simulated_node(&mut self) {
        self.simulated_node = Some(simulated::start(&self.lab, &self.namespace, true).unwrap());
    }

    pub fn new_controller(&self, server: &str, arguments: &[&str]) -> Controller {
        let arguments = [&["--leader-elect=false", "--watch-namespace", &self.namespace], arguments].concat();
        Controller::start(&self.lab, &self.namespace, server, &arguments).unwrap()
    }

    /// Kills the one that runs, if any.
    pub fn start_controller(&mut self, arguments: &[&str]) {
        self.controller = None;
        self.controller = Some(self.new_controller(&self.server, arguments));
    }

    /// Starts the controller of 0.1.1, for tests under `released_build`.
    pub fn start_released_controller(&mut self) {
        let arguments = ["--leader-elect=false", "--watch-namespace", &self.namespace];
        let controller =
            Controller::start_program(&get_released_controller(), &self.lab, &self.namespace, &self.server, &arguments);
        self.controller = Some(controller.unwrap());
    }

    /// Restarts the controller behind a proxy.
    pub fn proxy(&mut self, rule: impl Fn(&Seen) -> Verdict + Send + Sync + 'static) {
        self.server = proxy::serve(free_port().unwrap(), &self.lab.api.server, rule).unwrap();
        self.start_controller(&[]);
    }

    pub fn metric(&self, parts: &[&str]) -> f64 {
        self.controller.as_ref().unwrap().metric(parts).unwrap()
    }

    /// Sends this namespace's pod creates and updates to `review`.
    pub fn webhook(&mut self, review: impl Fn(&Value) -> Admission + Send + Sync + 'static) {
        let called = Arc::new(AtomicBool::new(false));
        let seen = called.clone();
        let client_config = proxy::serve_webhook(move |request| {
            seen.store(true, Ordering::Relaxed);
            review(request)
        });
        let name = format!("{}-{}", self.namespace, self.webhooks.len());
        let webhook = json!({
            "name": "test.example.com", "clientConfig": client_config.unwrap(), "timeoutSeconds": 3,
            "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": self.namespace } },
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE", "UPDATE"] }],
        });
        let path = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
        self.lab.api.create(path, &json!({ "metadata": { "name": name }, "webhooks": [webhook] })).unwrap();
        self.webhooks.push(format!("{path}/{name}"));
        until_equal(true, || {
            _ = self.try_pod();
            called.load(Ordering::Relaxed)
        });
    }

    /// A dry run, to see that a policy is in force.
    pub fn try_pod(&self) -> Result<Value> {
        self.lab.api.create(
            &self.path("pods?dryRun=All"),
            &json!({ "metadata": { "name": "trial" }, "spec": { "containers": [container("app", "v1")] } }),
        )
    }

    pub fn path(&self, rest: &str) -> String {
        let group = match rest.split(['/', '?']).next() {
            Some("tapps") => "/apis/apps.tkestack.io/v1",
            Some("controllerrevisions" | "statefulsets" | "deployments") => "/apis/apps/v1",
            Some("poddisruptionbudgets") => "/apis/policy/v1",
            Some("horizontalpodautoscalers") => "/apis/autoscaling/v2",
            _ => "/api/v1",
        };
        format!("{group}/namespaces/{}/{rest}", self.namespace)
    }

    pub fn get(&self, rest: &str) -> Value {
        self.lab.api.get(&self.path(rest)).unwrap_or_default()
    }

    pub fn list(&self, rest: &str) -> Vec<Value> {
        self.lab.api.list(&self.path(rest)).unwrap()
    }

    pub fn post(&self, rest: &str, object: Value) -> Value {
        self.lab.api.create(&self.path(rest), &object).unwrap()
    }

    pub fn patch(&self, rest: &str, patch: Value) {
        self.lab.api.patch(&self.path(rest), MERGE, &patch).unwrap();
    }

    pub fn delete(&self, rest: &str) {
        self.lab.api.delete(&self.path(rest)).unwrap();
    }

    pub fn try_kubectl(&self, line: &str, input: &str) -> Result<String> {
        run_with_input(self.lab.command("kubectl").args(line.split(' ')).args(["-n", &self.namespace]), input)
    }

    pub fn kubectl(&self, line: &str) -> String {
        self.try_kubectl(line, "").unwrap()
    }

    pub fn exec(&self, pod: &str, script: &str) -> String {
        let arguments = ["exec", "-n", &self.namespace, pod, "-c", "app", "--", "sh", "-c", script];
        run_with_input(self.lab.command("kubectl").args(arguments), "").unwrap().trim().to_owned()
    }

    pub fn template(&self, tag: &str) -> Value {
        let mut template = json!({ "metadata": { "labels": { "app": "web" } }, "spec": { "terminationGracePeriodSeconds": 2, "containers": [container("app", tag)] } });
        if self.simulated_node.is_some() {
            template["spec"]["nodeName"] = self.namespace.as_str().into();
        }
        template
    }

    pub fn manifest(&self, replicas: u32, customize: impl FnOnce(&mut Value)) -> Value {
        let mut spec = json!({ "replicas": replicas, "template": self.template("v1") });
        if self.simulated_node.is_some() {
            spec["updateStrategy"]["drainSeconds"] = 0.into();
        }
        customize(&mut spec);
        json!({ "apiVersion": "apps.tkestack.io/v1", "kind": "TApp", "metadata": { "name": "web" }, "spec": spec })
    }

    /// Creates the TApp `web` and waits for it. Returns the time from which to judge what follows.
    pub fn create(&self, replicas: u32, customize: impl FnOnce(&mut Value)) -> Instant {
        self.post("tapps", self.manifest(replicas, customize));
        self.wait_complete()
    }

    pub fn edit(&self, change: impl Fn(&mut Value)) {
        until("edit", || {
            let mut tapp = self.get("tapps/web");
            change(&mut tapp["spec"]);
            let unedited =
                json!({ "op": "test", "path": "/metadata/generation", "value": tapp["metadata"]["generation"] });
            self.lab.api.patch(
                &self.path("tapps/web"),
                JSON_PATCH,
                &json!([unedited, { "op": "replace", "path": "/spec", "value": tapp["spec"] }]),
            )
        });
    }

    pub fn edit_app(&self, change: impl Fn(&mut Value)) {
        self.edit(|spec| change(app(spec)));
    }

    pub fn set_image(&self, image: &str) {
        self.edit_app(|app| app["image"] = image.into());
    }

    pub fn status(&self) -> Value {
        self.get("tapps/web")["status"].take()
    }

    /// Waits for the latest generation's Ready condition to have this reason and these words, and returns its message.
    pub fn wait_says(&self, reason: &str, words: &str) -> String {
        until(reason, || {
            let tapp = self.get("tapps/web");
            let ready = get_condition(&tapp, "Ready");
            ensure!(
                ready["observedGeneration"] == tapp["metadata"]["generation"]
                    && ready["reason"] == reason
                    && text(&ready["message"]).contains(words),
                "{ready}"
            );
            assert!(
                get_condition(&tapp, "Stalled")["status"] == "False"
                    || get_condition(&tapp, "Reconciling")["status"] == "False"
            );
            Ok(text(&ready["message"]).to_owned())
        })
    }

    pub fn wait_complete(&self) -> Instant {
        self.wait_says("Complete", "");
        // The observer has a watch of its own, which may be behind the controller's.
        until_equal(true, || {
            let seen = self.observer.pods_at(Instant::now());
            self.pods().iter().all(|pod| {
                seen.get(name(pod))
                    .is_some_and(|seen| seen["metadata"]["resourceVersion"] == pod["metadata"]["resourceVersion"])
            })
        });
        Instant::now()
    }

    pub fn wait_pod(&self, pod: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        until(&format!("{pod} that is {what}"), || {
            Some(self.get(&format!("pods/{pod}"))).filter(|pod| !pod.is_null() && holds(pod)).context("not yet")
        })
    }

    /// Deletes the pod and waits for a Ready one in its place.
    pub fn lose(&self, pod: &str) -> Value {
        let old = self.get(&format!("pods/{pod}"));
        self.delete(&format!("pods/{pod}"));
        self.wait_pod(pod, "back", |new| new["metadata"]["uid"] != old["metadata"]["uid"] && is_ready(new))
    }

    /// By name, pre-pull pods aside.
    pub fn pods(&self) -> Vec<Value> {
        self.list("pods?labelSelector=!tapp.tkestack.io/pre-pull,app.kubernetes.io/name!=tapp-controller")
    }

    pub fn helpers(&self) -> Vec<Value> {
        self.list("pods?labelSelector=tapp.tkestack.io/pre-pull")
    }

    pub fn each(&self, pointer: &str) -> Vec<Value> {
        self.pods().iter().map(|pod| pod.pointer(pointer).cloned().unwrap_or_default()).collect()
    }

    /// The UID, IP and node of each pod.
    pub fn identities(&self) -> Vec<String> {
        self.pods()
            .iter()
            .map(|pod| format!("{} {} {}", pod["metadata"]["uid"], pod["status"]["podIP"], pod["spec"]["nodeName"]))
            .collect()
    }

    /// All that a controller can write on each pod. A real kubelet changes the rest, and so `resourceVersion`, at will.
    pub fn list_pod_snapshots(&self) -> Vec<Value> {
        let build_snapshot = |mut pod: Value| {
            (pod["metadata"]["resourceVersion"], pod["metadata"]["managedFields"]) = (Value::Null, Value::Null);
            json!([pod["metadata"], pod["spec"], get_condition(&pod, GATE)])
        };
        self.pods().into_iter().map(build_snapshot).collect()
    }

    pub fn restarts(&self) -> Vec<u64> {
        self.pods()
            .iter()
            .map(|pod| {
                items(&pod["status"]["containerStatuses"])
                    .iter()
                    .filter_map(|status| status["restartCount"].as_u64())
                    .sum()
            })
            .collect()
    }

    /// The tag in each pod's spec.
    pub fn tags(&self) -> Vec<String> {
        self.each("/spec/containers/0/image")
            .iter()
            .map(|image| text(image).rsplit(':').next().unwrap().to_owned())
            .collect()
    }

    /// What each pod answers over HTTP, or `-`.
    pub fn served(&self) -> Vec<String> {
        self.served_on(80)
    }

    pub fn served_on(&self, port: u16) -> Vec<String> {
        let client = http_client().timeout(Duration::from_secs(10)).build().unwrap();
        let ask = |ip: &Value| client.get(format!("http://{}:{port}/", ip.as_str()?)).send().ok()?.text().ok();
        self.each("/status/podIP").iter().map(|ip| ask(ip).unwrap_or("-".into())).collect()
    }

    /// Runs `change` and the rollout that follows under load, and checks that no request fails.
    pub fn roll_under_load(&self, change: impl FnOnce()) {
        let load = Load::start(&self.observer, by_ip).unwrap();
        change();
        self.wait_complete();
        let tally = load.finish();
        assert!(tally.sent > 10 && tally.failures.is_empty(), "{tally:?}");
    }

    pub fn fewest_serving(&self, since: Instant) -> usize {
        self.observer.fewest_serving(since, 1)
    }

    pub fn events(&self) -> String {
        self.list("events?fieldSelector=involvedObject.kind=TApp")
            .iter()
            .map(|event| format!("{}: {}\n", text(&event["reason"]), text(&event["message"])))
            .collect()
    }

    pub fn list_claims(&self) -> Vec<String> {
        self.list("persistentvolumeclaims").iter().map(|claim| name(claim).to_owned()).collect()
    }

    /// Whether any pod's readiness gate has been closed since `since`.
    pub fn has_drained_since(&self, since: Instant) -> bool {
        self.observer.sightings().iter().any(|event| event.at > since && is_shut(&event.pod))
    }

    pub fn is_at_least(&self, minor: u32) -> bool {
        self.lab.minor_version().unwrap() >= minor
    }
}

pub fn get_released_controller() -> std::path::PathBuf {
    std::env::var_os(tapp_e2e::suite::RELEASED_CONTROLLER).expect("the controller of 0.1.1 is not built").into()
}

/// The first container of the default template.
pub fn app(spec: &mut Value) -> &mut Value {
    &mut spec["template"]["spec"]["containers"][0]
}

pub fn is_shut(pod: &Value) -> bool {
    get_condition(pod, GATE)["status"] == "False"
}

/// Whether the request changes a pod's image for real.
pub fn is_image_patch(seen: &Seen) -> bool {
    seen.method == "PATCH"
        && seen.path.contains("/pods/")
        && !seen.path.contains("dryRun")
        && seen.body.contains("/image\"")
}

/// A webhook that sends every image to the repository `mirror`, as registry mirrors do.
pub fn mirror_images(request: &Value) -> Vec<Value> {
    let containers = items(&request["object"]["spec"]["containers"]).iter().enumerate();
    let redirect = |(index, container): (usize, &Value)| json!({ "op": "replace", "path": format!("/spec/containers/{index}/image"), "value": text(&container["image"]).replace("/app:", "/mirror:") });
    containers.map(redirect).collect()
}

impl Drop for Test {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = std::fs::read_to_string(tapp_e2e::cluster::logs().join(format!("{}.log", self.namespace)))
                .unwrap_or_default();
            let tail: Vec<_> = log.lines().rev().take(25).collect();
            self.pods().iter().for_each(|pod| eprintln!("{}", tapp_sim::recording::strip_pod(pod)));
            eprintln!("status: {}\n{}", self.status(), tail.into_iter().rev().collect::<Vec<_>>().join("\n"));
        }
        self.controller = None;
        self.webhooks.iter().for_each(|path| _ = self.lab.api.delete(path));
        for kind in ["tapps", "statefulsets", "deployments", "horizontalpodautoscalers", "pods?gracePeriodSeconds=0"] {
            _ = self.lab.api.delete(&self.path(kind));
        }
        if self.simulated_node.is_some() {
            _ = self.lab.api.delete(&format!("/api/v1/nodes/{}", self.namespace));
        }
    }
}
