//! One seed's run: random specs and edits under random faults, and then without them.

use crate::{
    checker::exemptions::ExemptionCounts,
    edits::{
        DEADLINE, add_container_settings, correct_spec, edit_setting, edit_template, generate_spec, make_batch,
        refill_pool,
    },
    kubelet::{self, NEW_MINOR, OLD_MINOR},
    world::{Backup, InFlightRequest, KINDS, World},
};
use fastrand::Rng;
use serde_json::Value;
use std::time::Duration;
use tapp_api::names::{annotation, label};
use tapp_planner::{
    action::{Action, FailureKind},
    cache::Kind,
};
use tapp_state::{
    model::template::{containers, remove, text},
    patch::PodWrite,
};

const STEP_COUNT: usize = 500;

/// Panics on a violation.
pub fn run_seed(seed: u64) -> ExemptionCounts {
    let mut rng = Rng::with_seed(seed);
    let mut spec = generate_spec(&mut rng);
    if rng.u8(..10) == 0 {
        make_batch(&mut rng, &mut spec);
    }
    let minor = [OLD_MINOR, 34, NEW_MINOR, NEW_MINOR][rng.usize(..4)];
    add_container_settings(&mut rng, &mut spec, minor);
    let mut world = World::new(spec, minor);
    world.reconciler.settings.keep_finished_pods = rng.bool();
    (world.server.refuses_pre_pull_pods, world.server.mirrors) = (rng.u8(..6) == 0, rng.u8(..6) == 0);
    world.compares_plans = seed.is_multiple_of(4);
    world.run_for(Duration::from_secs(30), true);
    world.assert_converged();

    let mut injector = FaultInjector { rng, world, late_requests: Vec::new(), backup: None, edit_count: 1 };
    injector.edit_spec();
    if injector.rng.bool() {
        injector.back_up_or_restore();
    }
    for _ in 0..STEP_COUNT {
        injector.run_step();
    }
    injector.run_until_converged();
    std::mem::take(&mut injector.world.checker.exemption_counts)
}

struct FaultInjector {
    rng: Rng,
    world: World,
    /// Requests that have timed out, and that may still reach the server.
    late_requests: Vec<InFlightRequest>,
    backup: Option<Backup>,
    edit_count: usize,
}

impl FaultInjector {
    fn pick_pod(&mut self) -> String {
        self.rng.choice(self.world.list_pod_names()).unwrap_or_default()
    }

    fn pick_request(&mut self) -> Option<usize> {
        self.rng.choice(0..self.world.in_flight.len())
    }

    fn edit_spec(&mut self) {
        self.edit_count += 1;
        let mut done = String::new();
        let (rng, number) = (&mut self.rng, self.edit_count);
        self.world.edit(|spec| {
            refill_pool(spec);
            done = if rng.bool() { edit_template(rng, spec, number, true) } else { edit_setting(rng, spec) }
        });
        self.world.log(format!("generation {}: {done}", self.world.get_tapp()["metadata"]["generation"]));
    }

    fn run_step(&mut self) {
        match self.rng.u16(..1000) {
            0..170 => (0..self.rng.u8(1..6)).for_each(|_| _ = self.world.deliver(Kind::Pod)),
            170..260 => KINDS.into_iter().for_each(|kind| _ = self.world.deliver(kind)),
            260..420 => _ = self.world.plan(self.rng.usize(1..6)),
            420..690 => self.advance_random_request(),
            690..880 => self.step_random_kubelet(),
            880..940 => self.pass_time(),
            940..955 => self.world.run_for(Duration::from_secs(self.rng.u64(0..4)), true),
            955..968 => self.edit_spec(),
            968..972 => self.stall_watch(),
            972..979 => self.inject_cluster_fault(),
            _ => self.inject_fault(),
        }
    }

    /// For a while only responses report changes of pods. Then the watch catches up, or its events are dropped for a relist.
    fn stall_watch(&mut self) {
        self.world.log("the pod watch stalls".into());
        for _ in 0..self.rng.u8(10..60) {
            match self.rng.u8(..20) {
                0..5 => _ = self.world.plan(self.rng.usize(1..6)),
                5..13 => self.advance_random_request(),
                13..16 => self.step_random_kubelet(),
                16 => {
                    self.edit_spec();
                    self.world.deliver(Kind::TApp);
                }
                // Too short, even in sum, for the timeout of a kubelet that reports no generation.
                17 => self.world.advance_time(Duration::from_millis(200)),
                _ => self.inject_fault(),
            }
        }
        if self.rng.bool() {
            self.world.log("relist".into());
            self.world.relist(Kind::Pod);
        }
    }

    fn advance_random_request(&mut self) {
        self.pick_request().into_iter().for_each(|at| self.world.advance_request(at));
    }

    fn step_random_kubelet(&mut self) {
        let pod = self.pick_pod();
        (0..self.rng.u8(1..4)).for_each(|_| _ = self.world.step_kubelet(&pod));
    }

    fn pass_time(&mut self) {
        let long = self.rng.u8(..10) == 0;
        // With no generation to go by, we rely on kubelets and watches lagging by less than the grace period.
        if !self.world.kubelet.reports_generation() {
            self.world.settle_kubelets();
            self.world.deliver_all();
        }
        self.world.advance_time(Duration::from_millis(self.rng.u64(..if long { 40_000 } else { 2000 })));
    }

    fn inject_fault(&mut self) {
        let (pod, kind) = (self.pick_pod(), self.rng.u8(..20));
        match (kind, self.pick_request()) {
            (0..=3, Some(at)) => {
                let sent = self.world.fail_request(at, FailureKind::Unknown);
                self.late_requests.extend(Some(sent).filter(|sent| sent.result.is_none()));
            }
            (4, Some(at)) if self.world.in_flight[at].result.is_none() => {
                let kind = [FailureKind::Throttled, FailureKind::Stale, FailureKind::Refused][self.rng.usize(..3)];
                // A refused pre-pull pod is a fault of its own, which the checker knows of.
                if !matches!(self.world.in_flight[at].dispatched.action, Action::CreatePrePullPod { .. }) {
                    self.world.fail_request(at, kind);
                }
            }
            (5..=7, _) if !self.late_requests.is_empty() => {
                let sent = self.late_requests.swap_remove(self.rng.usize(..self.late_requests.len()));
                self.world.log("a request that timed out is applied".into());
                self.world.apply_request(&sent);
            }
            (8 | 9, _) => self.crash_controller(),
            (10, _) => {
                self.world.log("relist".into());
                self.world.relist(KINDS[self.rng.usize(..4)]);
            }
            (11, _) => {
                self.world.log(format!("{pod} is evicted"));
                self.world.server.begin_deleting_pod(&pod);
            }
            (12, _) => {
                self.world.log(format!("{pod} crashes"));
                self.world.crash_container(&pod);
            }
            (13, _) if self.world.kubelet.reports_generation() => {
                self.world.server.dead_node = self.rng.bool().then(|| "node-1".into());
                self.world.log(format!("dead node: {:?}", self.world.server.dead_node));
            }
            (14, _) => {
                let hold = self.rng.bool().to_string();
                self.world.log(format!("{pod}: hold {hold}"));
                self.world
                    .server
                    .change(Kind::Pod, &pod, |pod| pod["metadata"]["annotations"][annotation::HOLD] = hold.into());
            }
            (15, _) => {
                let succeeds = self.rng.bool();
                self.world.log(format!("{pod} ends; success: {succeeds}"));
                self.world.server.change(Kind::Pod, &pod, |pod| kubelet::end(pod, succeeds));
            }
            (16, _) => {
                let key = [label::TEMPLATE_HASH, label::NAME][self.rng.usize(..2)];
                self.world.log(format!("{pod} loses the label {key}"));
                self.world.server.change(Kind::Pod, &pod, |pod| _ = remove(&mut pod["metadata"]["labels"], key));
            }
            (17, _) => {
                let claims = self.world.server.list_names(Kind::PersistentVolumeClaim);
                let claim = self.rng.choice(claims).unwrap_or_default();
                self.world.log(format!("claim {claim} is bound"));
                self.world
                    .server
                    .change(Kind::PersistentVolumeClaim, &claim, |claim| claim["status"]["phase"] = "Bound".into());
            }
            (18, _) => {
                self.world.log(format!("{pod} is preempted"));
                self.world.server.change(Kind::Pod, &pod, kubelet::preempt);
            }
            _ => self.world.server.change(Kind::Pod, &pod, |pod| {
                pod["metadata"]["labels"]["theirs"] = self.rng.u8(..).to_string().into()
            }),
        }
    }

    /// The faults that last, or that reach every pod at once.
    fn inject_cluster_fault(&mut self) {
        let (world, is_on) = (&mut self.world, self.rng.u8(..5) < 2);
        match self.rng.u8(..46) {
            0..8 => {
                world.log(format!("every readiness probe fails: {is_on}"));
                world.server.set_probes_fail(is_on);
            }
            8..14 => self.restart_kubelets(),
            14..19 => {
                world.log(format!("pod deletions are refused: {is_on}"));
                world.server.refuses_pod_deletions = is_on;
            }
            19..25 if is_on => {
                let kind = KINDS[self.rng.usize(..KINDS.len())];
                world.log(format!("the watch of {kind} fails"));
                world.fail_watch(kind);
            }
            19..25 => world.restore_watch(),
            25..28 => self.delete_revisions(),
            28..31 => self.restore_without_status(),
            31..39 => world.run_for(Duration::from_secs(self.rng.u64(20..3 * DEADLINE)), true),
            39..45 => self.back_up_or_restore(),
            _ => world.run_for(Duration::from_mins(self.rng.u64(10..150)), true),
        }
    }

    /// Unready pods are shown as Ready for under a second.
    fn restart_kubelets(&mut self) {
        let world = &mut self.world;
        world.log("the kubelets restart".into());
        world.settle_kubelets();
        let now = world.now.format_rfc3339();
        for pod in world.list_pod_names() {
            world.server.change(Kind::Pod, &pod, |pod| kubelet::show_ready(pod, &now));
        }
        world.run_for(Duration::from_millis(800), false);
        world.settle_kubelets();
    }

    /// Only a controller that runs can write them again.
    fn delete_revisions(&mut self) {
        let world = &mut self.world;
        world.restore_watch();
        world.run_for(Duration::from_mins(1), true);
        world.log("the revisions are deleted".into());
        for name in world.server.list_names(Kind::ControllerRevision) {
            world.server.remove(Kind::ControllerRevision, &name);
        }
        world.run_for(Duration::from_mins(1), true);
    }

    /// Status is the only record of a finished instance, so no TApp that has one loses it.
    fn restore_without_status(&mut self) {
        let world = &mut self.world;
        world.restore_watch();
        world.run_for(Duration::from_mins(1), true);
        if !has_finished_instance(world) {
            world.log("the TApp is restored without status".into());
            world.server.change(Kind::TApp, "web", |tapp| _ = remove(tapp, "status"));
            self.late_requests.clear();
            world.restart();
        }
    }

    fn back_up_or_restore(&mut self) {
        let Some(backup) = self.backup.take() else {
            self.world.log("etcd is backed up".into());
            self.backup = Some(self.world.take_backup());
            return;
        };
        self.world.log("etcd is restored".into());
        self.late_requests.clear();
        self.world.restore_backup(backup);
    }

    fn crash_controller(&mut self) {
        self.world.log("the controller crashes".into());
        let unapplied: Vec<_> = self
            .world
            .in_flight
            .drain(..)
            .filter(|sent| sent.result.is_none())
            .chain(self.late_requests.drain(..))
            .collect();
        for sent in unapplied {
            // The lease's margin lets a dead leader's requests run out. Those on a pod that it had drained need no margin.
            match &sent.dispatched.action {
                Action::Write { write: PodWrite::OpenGate, .. } => self.late_requests.push(sent),
                Action::Write { write: PodWrite::Patch(update), .. } if !update.images.is_empty() => {
                    self.late_requests.push(sent)
                }
                _ if self.rng.bool() => _ = self.world.apply_request(&sent),
                _ => {}
            }
        }
        self.world.clock_skew = Duration::from_mins([0, 0, 10][self.rng.usize(..3)]);
        self.world.restart();
    }

    fn run_until_converged(&mut self) {
        let world = &mut self.world;
        world.log("the faults stop".into());
        (world.server.dead_node, world.server.refuses_pod_deletions) = (None, false);
        world.server.set_probes_fail(false);
        world.restore_watch();
        assert_no_silent_hang(world);

        world.log("the spec is corrected".into());
        world.list_pod_names().iter().for_each(|pod| {
            world.server.change(Kind::Pod, pod, |pod| pod["metadata"]["annotations"][annotation::HOLD] = "false".into())
        });
        world.edit(correct_spec);
        world.run_for(Duration::from_mins(20), true);
        // With no instance on it, nothing can show that a failed revision works after all.
        if world.get_tapp()["status"]["rollout"]["phase"] == "Failed"
            && world.get_tapp()["status"]["updatedReplicas"] != world.get_tapp()["spec"]["replicas"]
        {
            world.log("a new revision is applied".into());
            world.edit(|spec| spec["templates"]["99"] = "default".into());
            world.run_for(Duration::from_mins(20), true);
        }
        let succeeded = |pod: &String| world.get_pod(pod)["status"]["phase"] == "Succeeded";
        let partly_terminal: Vec<_> =
            world.list_pod_names().iter().filter(|pod| succeeded(pod)).map(|pod| parse_ordinal_of(pod)).collect();
        for pod in world.list_pod_names().iter().filter(|pod| partly_terminal.contains(&parse_ordinal_of(pod))) {
            world.server.change(Kind::Pod, pod, |pod| kubelet::end(pod, true));
        }
        world.run_for(Duration::from_mins(20), true);
        if has_finished_instance(world) {
            world.log("the finished instances are run again".into());
            let replicas = world.get_tapp()["spec"]["replicas"].clone();
            for replicas in [0.into(), replicas] {
                world.edit(|spec| spec["replicas"] = replicas);
                world.run_for(Duration::from_mins(20), true);
            }
        }
        if world.get_reason() != "Complete" {
            world.fail("promise 4: a corrected spec does not heal it");
        }
        world.assert_converged();

        let writes = world.writes;
        world.restart();
        world.run_for(Duration::from_hours(1), true);
        if world.writes != writes {
            world.fail("it writes though nothing has changed");
        }
        // After two restarts, nothing shows that a pod's digest was once asked for by another of its tags.
        if self.rng.u8(..4) == 0 && !self.world.get_tapp()["spec"].to_string().contains("alias") {
            self.take_over();
        }
    }

    /// The pods lose their owner and the template's hash, and the revisions are deleted. Nothing may restart.
    fn take_over(&mut self) {
        let world = &mut self.world;
        let containers = |world: &World| -> Vec<_> {
            let of_pod =
                |pod: &Value| format!("{} {}", text(&pod["metadata"]["uid"]), pod["status"]["containerStatuses"]);
            world.server.list_objects(Kind::Pod).map(|pod| of_pod(pod)).collect()
        };
        let before = containers(world);
        world.log("the pods are orphaned".into());
        for pod in world.list_pod_names() {
            world.server.change(Kind::Pod, &pod, |pod| {
                remove(&mut pod["metadata"], "ownerReferences");
                remove(&mut pod["metadata"]["labels"], label::TEMPLATE_HASH);
                remove(&mut pod["metadata"]["annotations"], annotation::CLAIM_TEMPLATES);
            });
        }
        world
            .server
            .list_names(Kind::ControllerRevision)
            .iter()
            .for_each(|name| world.server.remove(Kind::ControllerRevision, name));
        world.restart();
        world.run_for(Duration::from_mins(5), true);
        if world.get_reason() != "Complete" || containers(world) != before {
            world.fail("promise 5: a takeover restarts a pod, or does not end");
        }
    }
}

/// Promise 4: with no faults, the TApp converges or says that it is stalled.
fn assert_no_silent_hang(world: &mut World) {
    let is_reported = |tapp: &Value| {
        ["Complete", "Partitioned", "Paused", "Held"].contains(&text(&kubelet::get_condition(tapp, "Ready")["reason"]))
            || kubelet::get_condition(tapp, "Stalled")["status"] == "True"
    };
    // An instance may take most of a deadline.
    let duration = Duration::from_secs(DEADLINE * world.get_tapp()["spec"]["replicas"].as_u64().unwrap_or(0).max(5));
    world.run_for(duration, true);
    let mut has_reported = is_reported(world.get_tapp());
    // An image that crashes late is available between its crashes, so status keeps changing.
    if world
        .server
        .list_objects(Kind::Pod)
        .any(|pod| containers(pod).any(|container| kubelet::has_behavior(text(&container["image"]), "late")))
    {
        let first_event = world.server.events.len();
        world.run_for(Duration::from_secs(5 * DEADLINE), true);
        has_reported |= world.server.events[first_event..]
            .iter()
            .any(|event| event.kind == Kind::TApp && is_reported(&event.object));
    }
    if !has_reported || world.get_reason().is_empty() {
        world.fail(&format!(
            "promise 4: it hangs in silence: {}",
            kubelet::get_condition(world.get_tapp(), "Ready")["message"]
        ));
    }
}

fn has_finished_instance(world: &World) -> bool {
    let statuses = world.get_tapp()["status"]["statuses"].as_object().into_iter().flatten();
    statuses.map(|(_, status)| status).any(|status| status == "Succ" || status == "Failed")
}

fn parse_ordinal_of(pod: &str) -> Option<u64> {
    pod.split('-').nth(1)?.parse().ok()
}
