//! The control plane misbehaves in the middle of a rollout.

use crate::support::*;
use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicUsize, Ordering},
};
use tapp_e2e::cluster::{Cluster, Controllers};

#[test]
fn errors_hangs_and_dropped_replies() {
    let mut test = Test::simulated();
    let since = test.create(6, |spec| spec["updateStrategy"]["maxUnavailable"] = 2.into());
    let (before, count) = (test.identities(), AtomicUsize::new(0));
    test.proxy(move |seen| match (seen.method != "GET").then(|| count.fetch_add(1, Ordering::SeqCst)) {
        Some(12) => Verdict::Hang,
        Some(n) if n % 11 == 3 => Verdict::Answer(500, None),
        Some(n) if n % 11 == 6 => Verdict::DropReply,
        Some(n) if n % 11 == 9 => Verdict::Answer(429, Some(("retry-after", "1"))),
        _ => Verdict::Pass,
    });
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_eq!((test.identities(), test.restarts(), test.tags()), (before, vec![1; 6], vec!["v2".into(); 6]));
    assert!(test.fewest_serving(since) >= 4 && test.metric(&["tapp_api_errors_total", "unknown"]) >= 4.0);
}

#[test]
fn retry_after_is_honoured_and_errors_back_off() {
    let mut test = Test::simulated();
    test.create(1, |_| {});
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let log = attempts.clone();
    test.proxy(move |seen| {
        let mut attempts = log.lock().unwrap();
        attempts.extend((seen.method == "POST" && seen.path.contains("/pods")).then(Instant::now));
        match attempts.len() {
            _ if seen.method != "POST" || !seen.path.contains("/pods") => Verdict::Pass,
            1 => Verdict::Answer(429, Some(("retry-after", "3"))),
            2..=4 => Verdict::Answer(500, None),
            _ => Verdict::Pass,
        }
    });
    test.edit(|spec| spec["replicas"] = 2.into());
    test.wait_complete();
    let gaps: Vec<_> = attempts.lock().unwrap().windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64()).collect();
    assert!(
        gaps.len() == 4 && gaps.iter().zip([3.0, 1.0, 2.0, 4.0]).all(|(gap, least)| *gap > least - 0.01),
        "{gaps:?}"
    );
}

#[test]
fn tapp_that_hangs_or_fails_holds_up_no_other() {
    let mut test = Test::simulated();
    test.proxy(|seen| match seen.method == "POST" && seen.path.contains("/pods?") && !seen.path.contains("dryRun") {
        true if seen.body.contains("\"hanging-") => Verdict::Hang,
        true if seen.body.contains("\"failing-") => Verdict::Answer(500, None),
        _ => Verdict::Pass,
    });
    for name in ["hanging", "failing"] {
        let mut large = test.manifest(10_000, |_| {});
        large["metadata"]["name"] = name.into();
        test.post("tapps", large);
    }
    until_equal(true, || test.metric(&["tapp_api_requests_in_flight"]) >= 18.0);
    test.create(3, |_| {});
    test.set_image(&image("v2"));
    test.wait_complete();
    assert!(test.metric(&["tapp_api_requests_total", "create_pod"]) < 1000.0, "failing creates are not all tried");
}

#[test]
fn drains_that_hang_hold_up_no_other_rollout() {
    let mut test = Test::simulated();
    test.proxy(|seen| match seen.path.contains("/pods/hanging-") && seen.body.contains("Draining") {
        true => Verdict::Hang,
        false => Verdict::Pass,
    });
    let mut hanging = test.manifest(100, |spec| spec["updateStrategy"]["maxUnavailable"] = 100.into());
    hanging["metadata"]["name"] = "hanging".into();
    test.post("tapps", hanging);
    until_equal(100, || test.get("tapps/hanging")["status"]["availableReplicas"].clone());
    test.patch("tapps/hanging", json!({ "spec": { "template": test.template("v2") } }));
    // More than the line's own slots.
    until_equal(true, || test.metric(&["tapp_api_requests_in_flight"]) >= 18.0);
    test.create(3, |_| {});
    test.set_image(&image("v2"));
    test.wait_complete();
}

#[test]
fn api_server_restarts_and_etcd_compacts_under_the_watch() {
    let folder = tempfile::tempdir().unwrap();
    let mut cluster = Cluster::start(folder.path(), None, Controllers::Bare).unwrap();
    let mut test = Test::on(cluster.lab.clone());
    test.add_simulated_node();
    let cut = Arc::new(AtomicBool::new(false));
    let (is_cut, lists) = (cut.clone(), Arc::new(AtomicUsize::new(0)));
    let listed = lists.clone();
    test.proxy(move |seen| {
        listed.fetch_add(usize::from(seen.path.contains("/pods?") && seen.path.contains("limit=")), Ordering::SeqCst);
        if is_cut.load(Ordering::SeqCst) { Verdict::Answer(503, None) } else { Verdict::Pass }
    });
    test.create(4, |spec| spec["updateStrategy"]["drainSeconds"] = 2.into());
    let before = test.identities();
    test.set_image(&image("v2"));
    test.wait_pod("web-1", "draining", is_shut);
    cluster.restart_api_server(|| cut.store(true, Ordering::SeqCst)).unwrap();

    // The deletion is compacted away before the controller can watch again.
    test.delete("pods/web-3?gracePeriodSeconds=0");
    let revision =
        test.post("configmaps", json!({ "metadata": { "name": "later" } }))["metadata"]["resourceVersion"].take();
    let etcd = std::fs::read_to_string(folder.path().join("etcd.url")).unwrap();
    let compaction = tapp_e2e::api::http_client()
        .build()
        .unwrap()
        .post(format!("{etcd}/v3/kv/compaction"))
        .json(&json!({ "revision": revision }));
    compaction.send().unwrap().error_for_status().unwrap();
    cluster.restart_api_server(|| {}).unwrap();
    let since = Instant::now();
    cut.store(false, Ordering::SeqCst);

    until_equal(["v2"; 4], || test.tags());
    test.wait_complete();
    assert!(lists.load(Ordering::SeqCst) >= 2 && test.fewest_serving(since) >= 2);
    assert_eq!((&test.identities()[..3], &test.restarts()[..3]), (&before[..3], &[1, 1, 1][..]));
}
