//! Two replicas, and a leader that fails in the middle of a rollout.

use crate::support::*;
use rustix::process::Signal;
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};
use tapp_e2e::{api::free_port, controller::Controller, proxy};

/// Runs a rollout through `fail`, and returns the first leader and its exit code once the second has finished it.
fn hand_over(
    fail: impl FnOnce(&Controller, &AtomicBool),
    after: impl FnOnce(&Controller),
) -> (Controller, Option<i32>) {
    let mut test = Test::without_controller();
    test.add_simulated_node();
    // The chart names the Lease of a controller that watches one namespace after it.
    let rule =
        json!({ "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"] });
    let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}", test.namespace);
    test.lab
        .api
        .create(&format!("{rbac}/roles"), &json!({ "metadata": { "name": "lease" }, "rules": [rule] }))
        .unwrap();
    test.kubectl("create rolebinding lease --role=lease --serviceaccount=default:lab-tapp-controller");

    let cut = Arc::new(AtomicBool::new(false));
    let is_cut = cut.clone();
    let front = proxy::serve(free_port().unwrap(), &test.server, move |_| {
        if is_cut.load(Ordering::SeqCst) { Verdict::Hang } else { Verdict::Pass }
    });
    let elect = ["--leader-elect", "--leader-elect-namespace", &test.namespace];
    let mut first = test.new_controller(&front.unwrap(), &elect);
    let second = test.new_controller(&test.server, &elect);
    let since = test.create(4, |spec| spec["updateStrategy"]["drainSeconds"] = 1.into());
    assert_eq!([&first, &second].map(|replica| replica.metric(&["tapp_leader"]).unwrap()), [1.0, 0.0]);
    assert_eq!(second.metric(&["tapp_api_requests_total"]).unwrap(), 0.0);

    test.set_image(&image("v2"));
    test.wait_pod("web-1", "draining", is_shut);
    fail(&first, &cut);
    until_equal(1.0, || second.metric(&["tapp_leader"]).unwrap());
    after(&first);
    test.wait_complete();
    assert_eq!((test.restarts(), test.fewest_serving(since)), (vec![1; 4], 3));
    let code = until("exit of the old leader", || first.process.exited()).code();
    let lease = test
        .lab
        .api
        .list(&format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", test.namespace))
        .unwrap()
        .remove(0);
    assert_eq!(lease["spec"]["leaseTransitions"], 1);
    (first, code)
}

#[test]
fn leader_is_terminated() {
    let (first, code) = hand_over(|first, _| first.process.signal(Signal::TERM).unwrap(), |_| {});
    assert_eq!(code, Some(0));
    assert!(!first.process.output().contains("cannot release"));
}

#[test]
fn leader_is_killed() {
    hand_over(|first, _| first.process.signal(Signal::KILL).unwrap(), |_| {});
}

#[test]
fn leader_is_frozen() {
    let (first, code) = hand_over(
        |first, _| first.process.signal(Signal::STOP).unwrap(),
        |first| first.process.signal(Signal::CONT).unwrap(),
    );
    assert_eq!(code, Some(1));
    assert_has(&first.process.output(), "the lease was not renewed in time");
}

#[test]
fn leader_is_cut_off() {
    let gone_before_the_handover =
        |first: &Controller| assert_has(&first.process.output(), "the lease was not renewed in time");
    assert_eq!(hand_over(|_, cut| cut.store(true, Ordering::SeqCst), gone_before_the_handover).1, Some(1));
}
