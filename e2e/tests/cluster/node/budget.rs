//! A bad release stays within the budget, whatever else happens meanwhile.

use crate::support::*;

fn wait_for_unready_release(test: &Test) {
    test.set_image(&image("unready"));
    test.wait_says("Updating", "web-0: waiting to become Ready");
    test.wait_pod("web-0", "on the release", |pod| {
        !is_shut(pod) && text(&pod["spec"]["containers"][0]["image"]).ends_with("unready")
    });
}

#[test]
fn outage_does_not_spread_a_release_that_never_turns_ready() {
    let test = Test::start();
    test.create(4, |_| {});
    wait_for_unready_release(&test);
    let others = ["web-1", "web-2", "web-3"];
    others.iter().for_each(|pod| _ = test.exec(pod, "mv /www/index.html /index.html"));
    until_equal(0, || test.status()["readyReplicas"].take());
    // The outage must outlast the 30 s of the total-outage exception, twice.
    let since = Instant::now();
    until_equal(true, || since.elapsed() > Duration::from_secs(65) || test.has_drained_since(since));
    others.iter().for_each(|pod| _ = test.exec(pod, "mv /index.html /www/index.html"));
    until_equal(3, || test.status()["availableReplicas"].take());
    assert_eq!((test.served(), test.restarts()), (["-", "v1", "v1", "v1"].map(String::from).into(), vec![1, 0, 0, 0]));
}

#[test]
fn ready_that_flickers_takes_no_other_instance_down() {
    let test = Test::start();
    // The drain must outlast the flicker, however busy the kubelet is.
    test.create(3, |spec| {
        (spec["updateStrategy"]["drainSeconds"], app(spec)["readinessProbe"]["failureThreshold"]) =
            (15.into(), 1.into())
    });
    wait_for_unready_release(&test);
    for _ in 0..3 {
        test.exec("web-0", "httpd -p 80 -h /www");
        test.wait_pod("web-1", "draining", is_shut);
        test.exec("web-0", "killall httpd");
        test.wait_pod("web-1", "serving again", |pod| !is_shut(pod) && is_ready(pod));
    }
    assert_eq!((test.served(), test.restarts()), (["-", "v1", "v1"].map(String::from).into(), vec![1, 0, 0]));
}

#[test]
fn budget_that_shrinks_during_a_drain_reopens_the_other_gates() {
    let test = Test::start();
    test.create(4, |spec| spec["updateStrategy"] = json!({ "maxUnavailable": 3, "drainSeconds": 600 }));
    test.set_image(&image("unready"));
    until_equal(3, || test.pods().iter().filter(|pod| is_shut(pod) && !is_ready(pod)).count());
    test.edit(|spec| spec["updateStrategy"] = json!({ "maxUnavailable": 1, "drainSeconds": 1 }));
    test.wait_says("Updating", "1 of 4 updated, 3 available");
    assert_eq!((test.served(), test.restarts()), (["-", "v1", "v1", "v1"].map(String::from).into(), vec![1, 0, 0, 0]));
}

#[test]
fn instances_that_are_removed_and_added_return_on_the_stable_revision() {
    let test = Test::start();
    test.create(4, |spec| spec["template"]["metadata"]["finalizers"] = json!(["example.com/wait"]));
    test.set_image(&image("crash"));
    test.wait_says("InstancesFailing", "web-0");
    let edits = [("replicas", json!(3), json!(4)), ("statuses", json!({ "3": "Killed" }), json!({}))];
    for (field, removed, restored) in edits {
        test.edit(|spec| spec[field] = removed.clone());
        let old = test.wait_pod("web-3", "terminating", |pod| pod["metadata"]["deletionTimestamp"].is_string());
        test.edit(|spec| spec[field] = restored.clone());
        test.wait_says("InstancesFailing", "web-0");
        test.patch("pods/web-3", json!({ "metadata": { "finalizers": null } }));
        test.wait_pod("web-3", "back", |pod| pod["metadata"]["uid"] != old["metadata"]["uid"] && is_ready(pod));
        assert_eq!(test.served(), ["-", "v1", "v1", "v1"], "{field}");
    }
    test.pods()
        .iter()
        .for_each(|pod| test.patch(&format!("pods/{}", name(pod)), json!({ "metadata": { "finalizers": null } })));
}

#[test]
fn new_instances_do_not_get_a_release_that_has_failed_terminally() {
    let test = Test::start();
    test.create(2, |spec| spec["template"]["spec"]["restartPolicy"] = "Never".into());
    test.set_image(&image("crash"));
    test.wait_says("FinishedWithFailure", "web-0");
    test.edit(|spec| spec["replicas"] = 4.into());
    until_equal(3, || test.status()["availableReplicas"].take());
    assert_eq!(test.served(), ["-", "v1", "v1", "v1"]);
}

#[test]
fn ordered_ready_replaces_lost_instances_behind_a_crashing_one() {
    let test = Test::start();
    test.create(3, |spec| spec["podManagementPolicy"] = "OrderedReady".into());
    test.set_image(&image("crash"));
    test.wait_says("InstancesFailing", "web-0");
    ["web-1", "web-2"].into_iter().for_each(|pod| _ = test.lose(pod));
    assert_eq!(test.served(), ["-", "v1", "v1"]);
}

#[test]
fn undo_brings_crashing_instances_back_together() {
    let test = Test::start();
    test.create(5, |spec| spec["updateStrategy"]["maxUnavailable"] = 5.into());
    test.set_image(&image("crash"));
    test.wait_says("InstancesFailing", "(and 4 more)");
    // A long drain shows that all five are in their update at once.
    test.edit(|spec| spec["updateStrategy"] = json!({ "maxUnavailable": 1, "drainSeconds": 600 }));
    test.kubectl("tapp undo web");
    until_equal(5, || test.pods().iter().filter(|pod| is_shut(pod)).count());
    test.edit(|spec| spec["updateStrategy"]["drainSeconds"] = 0.into());
    test.wait_complete();
    assert_eq!(test.served(), ["v1"; 5]);
}
