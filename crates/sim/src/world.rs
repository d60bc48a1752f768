//! The real reconciler, joined to the model by steps that a test takes in any order.

use crate::request::Request;
use crate::{
    checker::{Checker, PlannedRequest},
    crash_loop,
    kubelet::{Kubelet, get_condition},
    server::Server,
    startup_probe,
};
use http::Method;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    time::Duration,
};
use tapp_api::names::GATE;
use tapp_planner::{
    action::{Action, ActionResult, FailureKind, Verb, parse_response},
    cache::{Kind, WatchError, WatchedObject},
    reconciler::{ConcurrencyLimits, DispatchedAction, Reconciler},
    spec::Settings,
};
use tapp_state::{
    Time,
    model::template::{items, text},
};

pub const KINDS: [Kind; 4] = [Kind::TApp, Kind::Pod, Kind::ControllerRevision, Kind::PersistentVolumeClaim];
const TRACE_LENGTH: usize = 60;

/// The controller's default.
const MAX_REQUESTS_IN_FLIGHT: usize = 24;

/// A request that the controller has sent, and has no result for yet.
#[derive(Clone)]
pub struct InFlightRequest {
    pub dispatched: DispatchedAction,
    pub request: Request,
    /// How many events the pod watch had delivered when it was planned.
    pub observed: usize,
    pub planned_at: Time,
    /// Whether a watch had failed when it was planned, and had not been restored.
    pub is_watch_failing: bool,
    /// Whether it is a DELETE, and the same request had timed out by then.
    pub is_repeated_delete: bool,
    pub has_timed_out: bool,
    pub result: Option<ActionResult>,
}

impl InFlightRequest {
    pub fn get_verb(&self) -> Verb {
        self.dispatched.action.get_verb()
    }
}

/// What the controller could know when it planned.
#[derive(Clone, Copy, Default)]
struct PlanConditions {
    pod_cursor: usize,
    time: Time,
    is_watch_failing: bool,
}

/// The cluster at an earlier time.
pub struct Backup {
    server: Server,
    checker: Checker,
    kubelet_views: BTreeMap<String, (Rc<Value>, bool)>,
}

#[derive(Clone)]
pub struct World {
    pub server: Server,
    pub kubelet: Kubelet,
    pub checker: Checker,
    pub now: Time,
    /// How far the controller's clock is ahead of `now`. It changes only when the controller restarts.
    pub clock_skew: Duration,
    pub reconciler: Reconciler,
    pub in_flight: Vec<InFlightRequest>,
    /// Requests that have changed something, or tried to.
    pub writes: usize,
    /// Whether each plan is compared with one that looks at every instance and claim.
    pub compares_plans: bool,
    /// Of the latest plan.
    pub last_plan_effort: usize,
    pub trace: VecDeque<String>,
    /// The paths and bodies of the DELETE requests that this controller has timed out on. The body has the UID.
    timed_out_deletes: BTreeSet<(String, String)>,
    /// For each kind, the position of the next event to deliver.
    pub(crate) cursors: [usize; 4],
    /// The kind whose watch delivers nothing until it is listed again.
    failed_watch: Option<Kind>,
    last_plan: PlanConditions,
    /// By UID, each pod as its kubelet last read it, and whether it has finished acting on that.
    pub(crate) kubelet_views: BTreeMap<String, (Rc<Value>, bool)>,
}

pub fn template(tags: &[&str]) -> Value {
    let container = |(name, tag)| json!({ "name": name, "image": format!("app:{tag}") });
    let containers: Value = ["app", "side"].into_iter().zip(tags).map(container).collect();
    json!({ "metadata": { "labels": { "app": "web" } }, "spec": { "terminationGracePeriodSeconds": 5, "containers": containers } })
}

fn parse_watched(kind: Kind, object: &Value) -> WatchedObject {
    WatchedObject::parse(kind, &serde_json::to_vec(object).expect("JSON")).expect("an object")
}

impl World {
    pub fn new(spec: Value, minor: u32) -> World {
        let mut world = World {
            server: Server::default(),
            kubelet: Kubelet { minor },
            checker: Checker::default(),
            now: Time(1_800_000_000_000),
            reconciler: Reconciler::new(
                Settings { can_resize: Kubelet { minor }.reports_generation(), ..Settings::default() },
                ConcurrencyLimits { max_in_flight: MAX_REQUESTS_IN_FLIGHT, max_active_tapps: usize::MAX },
            ),
            in_flight: Vec::new(),
            writes: 0,
            compares_plans: false,
            last_plan_effort: 0,
            trace: VecDeque::new(),
            timed_out_deletes: BTreeSet::new(),
            cursors: [0; 4],
            clock_skew: Duration::ZERO,
            failed_watch: None,
            last_plan: PlanConditions::default(),
            kubelet_views: BTreeMap::new(),
        };
        world.server.refuses_oversized_resizes = minor >= 36;
        world.server.put(Kind::TApp, json!({ "metadata": { "name": "web" }, "spec": spec }));
        world.restart();
        world
    }

    pub fn log(&mut self, line: String) {
        if self.trace.len() == TRACE_LENGTH {
            self.trace.pop_front();
        }
        self.trace.push_back(format!("{:8.1}s {line}", (self.now.0 % 100_000_000) as f64 / 1000.0));
    }

    pub fn get_tapp(&self) -> &Value {
        self.server.get(Kind::TApp, "web").expect("the TApp")
    }

    pub fn get_pod(&self, name: &str) -> &Value {
        self.server.get(Kind::Pod, name).map_or(&Value::Null, |pod| pod)
    }

    pub fn list_pod_names(&self) -> Vec<String> {
        self.server.list_names(Kind::Pod)
    }

    /// The Ready condition's reason, once status is of the latest generation.
    pub fn get_reason(&self) -> &str {
        let ready = get_condition(self.get_tapp(), "Ready");
        if ready["observedGeneration"] == self.get_tapp()["metadata"]["generation"] {
            text(&ready["reason"])
        } else {
            ""
        }
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut Value)) {
        self.server.change(Kind::TApp, "web", |tapp| change(&mut tapp["spec"]));
    }

    /// The pod's first container exits, and is restarted at once.
    pub fn crash_container(&mut self, name: &str) {
        let now = self.now.format_rfc3339();
        self.server.change(Kind::Pod, name, |pod| {
            let get_restart_count = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
            let before = get_restart_count(pod);
            crate::kubelet::crash(pod);
            if get_restart_count(pod) != before {
                pod["status"]["containerStatuses"][0]["lastState"]["terminated"]["finishedAt"] = now.into();
            }
        });
    }

    /// A new controller, which knows only what it lists. The old one's requests are forgotten.
    pub fn restart(&mut self) {
        self.reconciler.reset();
        self.in_flight.clear();
        self.timed_out_deletes.clear();
        KINDS.into_iter().for_each(|kind| self.relist(kind));
    }

    fn get_controller_time(&self) -> Time {
        self.now + self.clock_skew
    }

    /// The server refuses the watch of `kind`, until `restore_watch` or a relist.
    pub fn fail_watch(&mut self, kind: Kind) {
        self.fail_watch_with(kind, WatchError { message: "watch is forbidden".into(), is_refusal: true });
    }

    pub fn fail_watch_with(&mut self, kind: Kind, error: WatchError) {
        self.restore_watch();
        self.failed_watch = Some(kind);
        self.reconciler.cache.record_watch_failure(kind, error, self.get_controller_time());
    }

    pub fn restore_watch(&mut self) {
        self.failed_watch.into_iter().for_each(|kind| self.relist(kind));
    }

    /// What a snapshot of etcd holds, with the checker's and the kubelets' view of it.
    pub fn take_backup(&mut self) -> Backup {
        self.check_new_events();
        Backup { server: self.server.clone(), checker: self.checker.clone(), kubelet_views: self.kubelet_views.clone() }
    }

    /// Resource versions go backwards. The controller keeps running, and lists everything again as its watches expire.
    pub fn restore_backup(&mut self, backup: Backup) {
        self.check_new_events();
        while !self.in_flight.is_empty() {
            self.fail_request(0, FailureKind::Unknown);
        }
        let exemption_counts = std::mem::take(&mut self.checker.exemption_counts);
        Backup { server: self.server, checker: self.checker, kubelet_views: self.kubelet_views } = backup;
        self.checker.exemption_counts = exemption_counts;
        KINDS.into_iter().for_each(|kind| self.list(kind));
        // As the controller's probe does, which finds the restores that no listed object shows.
        let cache = &self.reconciler.cache;
        let is_ahead = |kind| cache.get_observed_version(kind).0 > self.server.events.len() as u128;
        if cache.has_regressed() || KINDS.into_iter().any(is_ahead) {
            self.restart();
        }
    }

    /// Drops the events that have not been delivered.
    pub fn relist(&mut self, kind: Kind) {
        self.list(kind);
        assert!(!self.reconciler.cache.has_regressed(), "a relist is taken for a restore of etcd");
    }

    fn list(&mut self, kind: Kind) {
        let now = self.get_controller_time();
        self.failed_watch.take_if(|failed| *failed == kind);
        self.reconciler.cache.begin_list(kind);
        self.server
            .list_objects(kind)
            .for_each(|object| self.reconciler.cache.observe(parse_watched(kind, object), now));
        self.reconciler.cache.end_list(kind, now);
        self.cursors[kind as usize] = self.server.events.len();
    }

    pub fn deliver(&mut self, kind: Kind) -> bool {
        if self.failed_watch == Some(kind) {
            return false;
        }
        let now = self.get_controller_time();
        let cursor = &mut self.cursors[kind as usize];
        while let Some(event) = self.server.events.get(*cursor) {
            *cursor += 1;
            match (event.kind == kind).then(|| parse_watched(kind, &event.object)) {
                Some(object) if event.deleted => self.reconciler.cache.observe_deletion(object, now),
                Some(object) => self.reconciler.cache.observe(object, now),
                None => continue,
            }
            return true;
        }
        false
    }

    /// Plans if the controller would, and sends up to `max_count` requests. Returns whether it did either.
    pub fn plan(&mut self, max_count: usize) -> bool {
        self.reconciler.cache.take_timings();
        let copy = self.compares_plans.then(|| self.reconciler.clone());
        let now = self.get_controller_time();
        let effort = self.reconciler.plan_next(now);
        if let Some(effort) = effort {
            // A TApp with no claims does not depend on their watch.
            let is_watch_failing = self.failed_watch.is_some_and(|kind| kind != Kind::PersistentVolumeClaim);
            self.last_plan =
                PlanConditions { pod_cursor: self.cursors[Kind::Pod as usize], time: self.now, is_watch_failing };
            self.last_plan_effort = effort;
            copy.into_iter().for_each(|copy| self.compare_with_full_plan(copy));
        }
        let earlier_count = self.in_flight.len();
        for (dispatched, request) in std::iter::from_fn(|| self.reconciler.dispatch(now)).take(max_count) {
            let request = Request::from(request);
            let is_repeated_delete = request.method == Method::DELETE
                && self.timed_out_deletes.contains(&(request.path.clone(), request.body.clone()));
            let PlanConditions { pod_cursor: observed, time: planned_at, is_watch_failing } = self.last_plan;
            self.in_flight.push(InFlightRequest {
                dispatched,
                request,
                observed,
                planned_at,
                is_watch_failing,
                is_repeated_delete,
                has_timed_out: false,
                result: None,
            });
        }
        effort.is_some() || self.in_flight.len() > earlier_count
    }

    /// `copy` is the reconciler from just before its latest plan.
    fn compare_with_full_plan(&self, mut copy: Reconciler) {
        copy.clear_plan_caches();
        copy.plan_next(self.get_controller_time());
        let [incremental, full] = [self.reconciler.clone(), copy].map(|mut reconciler| {
            let summaries = format!("{:?}", Vec::from_iter(reconciler.list_summaries()));
            let queued_count = reconciler.count_queued_actions();
            let requests = Vec::from_iter(
                std::iter::from_fn(|| reconciler.dispatch(self.get_controller_time()))
                    .map(|(_, request)| Request::from(request)),
            );
            format!("{summaries} {queued_count} {requests:?}")
        });
        if incremental != full {
            self.fail(&format!("a plan that skips idle instances differs:\n{incremental}\n{full}"));
        }
    }

    /// The request reaches the server.
    pub fn apply_request(&mut self, sent: &InFlightRequest) -> ActionResult {
        self.check_new_events();
        let (code, body) = self.server.handle(&sent.request);
        self.writes += usize::from(!sent.dispatched.action.is_read_only());
        if !matches!(sent.dispatched.action, Action::WriteStatus(_)) {
            self.log(format!(
                "{code} {} {} (generation {}) {}",
                sent.get_verb(),
                sent.dispatched.action.format_subject("web"),
                sent.dispatched.generation,
                sent.dispatched.action.format_reason()
            ));
        }
        let planned = PlannedRequest {
            request: &sent.request,
            generation: sent.dispatched.generation as usize,
            observed: sent.observed,
            planned_at: sent.planned_at,
            is_watch_failing: sent.is_watch_failing,
            is_repeated_delete: sent.is_repeated_delete,
            has_timed_out: sent.has_timed_out,
        };
        self.checker.check_request(&planned, &self.server, self.now);
        self.assert_no_violation();
        parse_response(code, body)
    }

    /// Applies the request if it has not reached the server, and otherwise delivers its result.
    pub fn advance_request(&mut self, index: usize) {
        let mut sent = self.in_flight.remove(index);
        match sent.result.take() {
            Some(result) => self.complete_request(&sent, &result),
            None => {
                sent.result = Some(self.apply_request(&sent));
                self.in_flight.insert(index, sent);
            }
        }
    }

    pub fn complete_request(&mut self, sent: &InFlightRequest, result: &ActionResult) {
        self.reconciler.complete(&sent.dispatched, result, Duration::ZERO, self.get_controller_time());
    }

    /// The request fails for the controller. It is returned, since it may still reach the server.
    pub fn fail_request(&mut self, index: usize, kind: FailureKind) -> InFlightRequest {
        let sent = InFlightRequest { has_timed_out: kind == FailureKind::Unknown, ..self.in_flight.remove(index) };
        self.log(format!("{kind:?}: {} {}", sent.get_verb(), sent.dispatched.action.format_subject("web")));
        if kind == FailureKind::Unknown && sent.request.method == Method::DELETE {
            self.check_new_events();
            self.checker.record_deletion_request(&sent.request, sent.dispatched.generation as usize);
            self.timed_out_deletes.insert((sent.request.path.clone(), sent.request.body.clone()));
        }
        self.complete_request(&sent, &ActionResult::Failed(kind, "injected".into()));
        sent
    }

    /// One step of the pod's kubelet. Like a real one, it finishes acting on what it saw before it reads the pod again.
    pub fn step_kubelet(&mut self, name: &str) -> bool {
        let alive = |pod: &&Rc<Value>| self.server.dead_node.as_deref() != pod["spec"]["nodeName"].as_str();
        let Some(pod) = self.server.get(Kind::Pod, name).filter(alive).cloned() else { return false };
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            self.server.remove(Kind::Pod, name);
            return true;
        }
        let (view, finished) =
            self.kubelet_views.entry(text(&pod["metadata"]["uid"]).to_owned()).or_insert_with(|| (pod.clone(), false));
        if *finished {
            let is_probe_due = || {
                (startup_probe::has_probe(&pod) || crash_loop::list_transitions(&pod).any(|time| time <= self.now))
                    && self.kubelet.step(&mut (*pod).clone(), &self.now.format_rfc3339())
            };
            *finished = Rc::ptr_eq(&std::mem::replace(view, pod.clone()), &pod) && !is_probe_due();
            return !*finished;
        }
        let status = replace_gate(pod["status"].clone(), view);
        let mut acted = Value::Null;
        (acted["metadata"], acted["spec"], acted["status"]) = (view["metadata"].clone(), view["spec"].clone(), status);
        *finished = !self.kubelet.step(&mut acted, &self.now.format_rfc3339());
        if !*finished {
            let status = replace_gate(acted["status"].take(), &pod);
            self.server.change(Kind::Pod, name, |stored| stored["status"] = status);
        }
        true
    }

    pub fn settle_kubelets(&mut self) -> bool {
        let mut stepped = false;
        for name in self.list_pod_names() {
            while self.step_kubelet(&name) {
                stepped = true;
            }
        }
        stepped
    }

    pub fn deliver_all(&mut self) -> bool {
        KINDS.into_iter().map(|kind| std::iter::from_fn(|| self.deliver(kind).then_some(())).count()).sum::<usize>() > 0
    }

    /// Lets the controller do all that it can without the kubelet, and without time passing.
    pub fn settle_controller(&mut self) -> bool {
        let mut rounds = 0;
        while self.deliver_all() | self.plan(usize::MAX) | !self.in_flight.is_empty() {
            while !self.in_flight.is_empty() {
                self.advance_request(0);
            }
            rounds += 1;
            if rounds > 500 {
                self.fail("the controller never comes to rest");
            }
        }
        rounds > 0
    }

    pub fn advance_time(&mut self, time: Duration) {
        self.check_new_events();
        self.now = self.now + time;
    }

    /// Runs with no faults, jumping from one timer to the next. `kubelets` says whether they take part.
    pub fn run_for(&mut self, time: Duration, kubelets: bool) {
        let end = self.now + time;
        loop {
            let mut rounds = 0;
            while self.settle_controller() | (kubelets && self.settle_kubelets()) {
                rounds += 1;
                if rounds > 500 {
                    self.fail("the controller and the kubelet never come to rest");
                }
            }
            let probes =
                self.server.list_objects(Kind::Pod).filter_map(|pod| startup_probe::find_next_change(pod, self.now));
            let crashes = self
                .server
                .list_objects(Kind::Pod)
                .flat_map(|pod| crash_loop::list_transitions(pod))
                .filter(|time| *time > self.now);
            let plan_timer =
                self.reconciler.get_plan_timer().map(|time| self.now + time.since(self.get_controller_time()));
            let next = probes.chain(crashes).chain(plan_timer).fold(end, Time::min);
            self.advance_time(next.since(self.now));
            if self.now == end {
                return;
            }
        }
    }

    /// Runs the checker on the events that it has not seen.
    pub fn check_new_events(&mut self) {
        self.checker.check_external_events(&self.server, self.now);
        self.assert_no_violation();
    }

    /// Asserts that the pods and claims are exactly what the latest spec asks for.
    pub fn assert_converged(&mut self) {
        self.check_new_events();
        self.checker.check_convergence(&self.server);
        self.assert_no_violation();
    }

    fn assert_no_violation(&self) {
        if let Some(violation) = &self.checker.violation {
            self.fail(violation);
        }
    }

    /// Panics with `violation` and the trace that led to it, so that no scenario can miss it.
    pub fn fail(&self, violation: &str) -> ! {
        let pod = |pod: &Rc<Value>| {
            let images: Vec<_> =
                items(&pod["spec"]["containers"]).iter().map(|container| text(&container["image"])).collect();
            let [gate, ready] = [GATE, "Ready"].map(|kind| &get_condition(pod, kind)["status"]);
            let statuses = items(&pod["status"]["containerStatuses"]).iter();
            let restart_counts = Value::from_iter(statuses.map(|status| status["restartCount"].clone()));
            format!(
                "{}: {images:?}, gate {gate}, Ready {ready}, restarts {restart_counts}, {}",
                text(&pod["metadata"]["name"]),
                pod["metadata"]["annotations"]
            )
        };
        let lines: Vec<_> = self.trace.iter().cloned().chain(self.server.list_objects(Kind::Pod).map(pod)).collect();
        panic!(
            "{violation}\n{}\nspec: {}\nstatus: {}",
            lines.join("\n"),
            self.get_tapp()["spec"],
            self.get_tapp()["status"]
        )
    }
}

/// The events after a scenario's last step are checked too.
impl Drop for World {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.check_new_events();
        }
    }
}

/// `status`, with the readiness gate's condition of `pod`.
fn replace_gate(mut status: Value, pod: &Value) -> Value {
    let gate = Some(get_condition(pod, GATE)).filter(|gate| !gate.is_null()).cloned();
    let conditions = if let Value::Array(conditions) = status["conditions"].take() { conditions } else { Vec::new() };
    let others = conditions.into_iter().filter(|condition| condition["type"] != GATE);
    status["conditions"] = gate.into_iter().chain(others).collect();
    status
}
