//! The controller dies, or its writes go astray, while a real kubelet carries on.

use crate::support::*;
use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering},
    mpsc,
};
use tokio::sync::Notify;

#[test]
fn restart_mid_rollout() {
    let mut test = Test::without_controller();
    // Each controller lands one write to a pod and never learns of it.
    let (landed, wrote) = mpsc::channel();
    let allowed = Arc::new(AtomicUsize::new(usize::MAX));
    let left = allowed.clone();
    test.proxy(move |seen| {
        if seen.method != "PATCH"
            || !seen.path.contains("/pods/")
            || seen.path.contains("dryRun")
            || left.load(Ordering::SeqCst) == usize::MAX
        {
            return Verdict::Pass;
        }
        if left.swap(0, Ordering::SeqCst) == 0 {
            return Verdict::Hang;
        }
        let release = Arc::new(Notify::new());
        release.notify_one();
        Verdict::Late { release, landed: landed.clone() }
    });
    let since = test.create(3, |_| {});
    let before = test.identities();
    allowed.store(1, Ordering::SeqCst);
    test.set_image(&image("v2"));
    for write in 1..=9 {
        assert_eq!(wrote.recv_timeout(Duration::from_secs(150)), Ok(200), "write {write}");
        test.controller = None;
        allowed.store(if write < 9 { 1 } else { usize::MAX }, Ordering::SeqCst);
        test.start_controller(&[]);
    }
    test.wait_complete();
    assert_eq!(test.served(), ["v2", "v2", "v2"]);
    assert_eq!((test.identities(), test.restarts(), test.fewest_serving(since)), (before, vec![1, 1, 1], 2));
}

#[test]
fn late_write_is_fenced() {
    let mut test = Test::without_controller();
    let (release, (landed, status), (caught, was_caught)) = (Arc::new(Notify::new()), mpsc::channel(), mpsc::channel());
    let late = Mutex::new(Some(Verdict::Late { release: release.clone(), landed }));
    test.proxy(move |seen| match is_image_patch(seen) {
        true => (caught.send(()), late.lock().unwrap().take().unwrap_or(Verdict::Answer(500, None))).1,
        false => Verdict::Pass,
    });
    test.create(1, |_| {});
    test.set_image(&image("v2"));
    was_caught.recv_timeout(Duration::from_secs(150)).unwrap();
    test.set_image(&image("v1"));
    test.wait_complete();

    release.notify_one();
    assert_eq!(status.recv_timeout(Duration::from_secs(150)), Ok(422));
    assert_eq!((test.tags(), test.restarts()), (vec!["v1".into()], vec![0]));
}

#[test]
fn controller_down_blocks_nothing() {
    let mut test = Test::start();
    test.create(2, |_| {});
    test.controller = None;
    assert_eq!(test.served(), ["v1", "v1"]);
    test.try_pod().unwrap();
    let uid = test.get("tapps/web")["metadata"]["uid"].take();
    // With no controller to come back, these would wait for ever on a finalizer or a webhook.
    test.try_kubectl("replace --force --timeout=60s -f -", &test.manifest(1, |_| {}).to_string()).unwrap();
    assert_ne!(test.get("tapps/web")["metadata"]["uid"], uid);
    test.kubectl("delete tapp web --timeout=60s");
    until_equal(0, || test.pods().len());
}

#[test]
fn replaced_tapp_gets_new_pods() {
    let test = Test::start();
    test.create(2, |_| {});
    test.try_kubectl(
        "replace --force -f -",
        &test.manifest(2, |spec| app(spec)["image"] = image("v2").into()).to_string(),
    )
    .unwrap();
    test.wait_complete();
    assert_eq!(test.served(), ["v2", "v2"]);
}

#[test]
fn finished_instances_never_rerun() {
    let mut test = Test::start();
    let job = |spec: &mut Value| {
        spec["template"]["spec"]["restartPolicy"] = "Never".into();
        app(spec)["command"] = json!([
            "sh",
            "-c",
            "case $(hostname) in web-0) exit 0;; web-1) exit 1;; esac; until [ -e /done ]; do sleep 0.2; done"
        ]);
    };
    test.post("tapps", test.manifest(3, job));
    until_equal(json!({ "0": "Succ", "1": "Failed", "2": "Pending" }), || test.status()["statuses"].take());
    assert_eq!(test.pods().len(), 3);

    test.delete("pods/web-0");
    test.start_controller(&[]);
    test.wait_pod("web-2", "running", |pod| pod["status"]["phase"] == "Running");
    test.exec("web-2", "(sleep 0.5; touch /done) >/dev/null 2>&1 &");
    until_equal(0, || test.pods().len());
    test.edit(|spec| {
        spec["replicas"] = 4.into();
        app(spec)["command"] = json!(["sh", "-c", "exit 0"]);
    });
    until_equal(json!({ "0": "Succ", "1": "Failed", "2": "Succ", "3": "Succ" }), || test.status()["statuses"].take());
    assert_eq!(test.status()["appStatus"], "Failed");
    let mut created: Vec<_> = test
        .observer
        .sightings()
        .iter()
        .filter(|seen| !is_helper(&seen.pod))
        .map(|seen| seen.pod["metadata"]["uid"].to_string())
        .collect();
    created.sort();
    created.dedup();
    assert_eq!(created.len(), 4);

    // On purpose, it runs again.
    test.edit(|spec| spec["statuses"]["1"] = "Killed".into());
    until_equal("Killed", || test.status()["statuses"]["1"].take());
    test.edit(|spec| spec["statuses"] = Value::Null);
    until_equal("Succ", || test.status()["appStatus"].take());
}
