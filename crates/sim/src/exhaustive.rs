//! Every order of events for one pod of two containers: two edits of their images, and one crash of a container or
//! of the controller, with the watch, a request and the kubelet each up to a step behind.

use crate::{
    kubelet::{self, get_condition},
    recording::strip_pod,
    world::{World, template},
};
use serde_json::json;
use std::{collections::HashSet, time::Duration};
use tapp_api::names::GATE;
use tapp_planner::{action::Action, cache::Kind};
use tapp_state::model::template::Hash;

/// A new digest in either container or both, the same digest, and the way back.
const TAGS: [[&str; 2]; 4] = [["v1", "v1"], ["v2", "v1"], ["v2", "v2"], ["v1-alias", "v1"]];
const POD: &str = "web-0";
/// Longer than every timer of an update.
const LONG: Duration = Duration::from_secs(40);

#[derive(Clone)]
struct State {
    world: World,
    edits: u8,
    crashes: u8,
}

/// Returns the number of states, and panics on a violation.
pub fn explore(minor: u32) -> usize {
    let spec = json!({ "replicas": 1, "template": template(&TAGS[0]), "progressDeadlineSeconds": 1_000_000, "updateStrategy": { "prePull": false } });
    let mut world = World::new(spec, minor);
    world.run_for(LONG, true);
    let (mut seen, mut open) = (HashSet::new(), vec![State { world, edits: 2, crashes: 1 }]);
    while let Some(state) = open.pop() {
        let own = state.compute_fingerprint();
        let mut at_rest = true;
        for (is_progress, next) in state.list_successors() {
            let fingerprint = next.compute_fingerprint();
            at_rest &= !is_progress || fingerprint == own;
            if seen.insert(fingerprint) {
                open.push(next);
            }
        }
        if at_rest {
            let mut world = state.world;
            world.assert_converged();
        }
    }
    seen.len()
}

impl State {
    fn list_undelivered(&self) -> impl Iterator<Item = &crate::server::Event> {
        self.world.server.events[self.world.cursors[Kind::Pod as usize]..]
            .iter()
            .filter(|event| event.kind == Kind::Pod)
    }

    /// Each with whether it comes by itself, unlike an edit or a crash.
    fn list_successors(&self) -> Vec<(bool, State)> {
        let after = |step: &dyn Fn(&mut State)| {
            let mut next = self.clone();
            step(&mut next);
            next.let_controller_react();
            next
        };
        let mut next = Vec::new();
        let lag = self.list_undelivered().count();
        next.extend((lag > 0).then(|| (true, after(&|state| _ = state.world.deliver(Kind::Pod)))));
        if lag > 1 {
            return next;
        }
        next.extend((!self.world.in_flight.is_empty()).then(|| (true, after(&|state| state.world.advance_request(0)))));
        let stepped = after(&|state| _ = state.world.step_kubelet(POD));
        // With no generation to go by, we rely on kubelets and watches lagging by less than the grace period.
        let caught_up = lag == 0 && stepped.compute_fingerprint() == self.compute_fingerprint();
        // With one, only on Ready following an open gate in good time.
        let pods = self.world.kubelet_views.values().map(|(view, _)| &**view).chain([self.world.get_pod(POD)]);
        let opening = get_condition(self.world.get_pod(POD), "Ready")["status"] == "False"
            && pods.into_iter().any(|pod| get_condition(pod, GATE)["status"] == "True");
        let may_lag = self.world.kubelet.reports_generation() && lag == 0 && !opening;
        next.push((true, stepped));
        next.extend(
            (self.world.in_flight.is_empty() && (may_lag || caught_up))
                .then(|| (true, after(&|state| state.world.advance_time(LONG)))),
        );
        for tags in TAGS
            .iter()
            .filter(|tags| self.edits > 0 && self.world.get_tapp()["spec"]["template"] != template(&tags[..]))
        {
            next.push((
                false,
                State {
                    edits: self.edits - 1,
                    ..after(&|state| state.world.edit(|spec| spec["template"] = template(tags)))
                },
            ));
        }
        if self.crashes > 0 {
            let crashed = [
                after(&|state| state.world.restart()),
                after(&|state| state.world.server.change(Kind::Pod, POD, kubelet::crash)),
            ];
            next.extend(crashed.map(|state| (false, State { crashes: 0, ..state })));
        }
        next
    }

    /// Only writes to the pod are left in flight: the order of the others makes no difference to it.
    fn let_controller_react(&mut self) {
        let world = &mut self.world;
        while world.deliver(Kind::TApp) | world.deliver(Kind::ControllerRevision) | world.plan(usize::MAX) {
            while let Some(at) =
                world.in_flight.iter().position(|sent| !matches!(sent.dispatched.action, Action::Write { .. }))
            {
                world.advance_request(at);
            }
        }
        world.check_new_events();
    }

    /// All that decides what can happen next, without versions and times.
    fn compute_fingerprint(&self) -> Hash {
        let world = &self.world;
        let pod = |pod: &serde_json::Value| {
            let mut pod = strip_pod(pod);
            pod["status"]["containerStatuses"]
                .as_array_mut()
                .into_iter()
                .flatten()
                .for_each(|status| status["state"] = status["state"]["running"].is_object().into());
            pod.to_string()
        };
        let app = world.reconciler.cache.list_tapps().next();
        let member = app.and_then(|app| app.get_pods(0).first()).map(|member| {
            let timers = [
                Some(member.ready_since),
                Some(member.gate_since),
                member.drained_since,
                Some(member.containers_since),
            ];
            let known = &world.server.events[member.pod.identity.version.0 as usize - 1];
            (pod(&known.object), timers.map(|since| since.map(|since| since == world.now)), member.refresh_at.is_some())
        });
        let kubelet_views: Vec<_> = world
            .kubelet_views
            .values()
            .map(|(view, finished)| (pod(view), finished, **view == *world.get_pod(POD)))
            .collect();
        let in_flight: Vec<_> = world
            .in_flight
            .iter()
            .map(|sent| (sent.get_verb(), sent.dispatched.action.format_reason(), sent.result.is_some()))
            .collect();
        let events: Vec<_> = self.list_undelivered().map(|event| pod(&event.object)).collect();
        let backing_off = app.map(|app| app.requests.failures.values().any(|failure| failure.retry_at > world.now));
        let spec = world.get_tapp()["spec"]["template"].to_string();
        Hash::of(&format!(
            "{:?}",
            (
                self.edits,
                self.crashes,
                spec,
                pod(world.get_pod(POD)),
                member,
                kubelet_views,
                in_flight,
                events,
                backing_off
            )
        ))
    }
}
