//! CPU and memory. Before Kubernetes 1.33 the same changes recreate, which these tests then check instead.

use crate::support::*;
use std::sync::mpsc;

fn size(app: &mut Value, cpu: &str, memory: &str) {
    app["resources"] = json!({ "requests": { "cpu": cpu, "memory": "8Mi" }, "limits": { "memory": memory } });
}

fn memory_limit_mebibytes(test: &Test, pod: &str) -> u64 {
    let bytes =
        test.exec(pod, "cat /sys/fs/cgroup/memory.max 2>/dev/null || cat /sys/fs/cgroup/memory/memory.limit_in_bytes");
    bytes.parse::<u64>().unwrap() >> 20
}

#[test]
fn resize_uses_subresource() {
    let test = Test::start();
    let since = test.create(2, |spec| size(app(spec), "2m", "64Mi"));
    let before = test.identities();
    test.edit_app(|app| size(app, "0.005", "96Mi"));
    test.wait_complete();
    assert_eq!((memory_limit_mebibytes(&test, "web-0"), memory_limit_mebibytes(&test, "web-1")), (96, 96));
    let in_place = test.is_at_least(33);
    assert_eq!(
        (test.identities() == before, test.restarts(), test.fewest_serving(since)),
        (in_place, vec![0, 0], 1 + usize::from(in_place))
    );

    test.roll_under_load(|| {
        test.edit_app(|app| {
            size(app, "5m", "128Mi");
            app["image"] = image("v2").into();
        })
    });
    assert_eq!((memory_limit_mebibytes(&test, "web-1"), test.served()), (128, vec!["v2".into(); 2]));
    assert_eq!((test.identities() == before, test.restarts()), (in_place, vec![u64::from(in_place); 2]));
}

#[test]
fn resize_that_restarts_is_drained() {
    let test = Test::start();
    test.create(2, |spec| {
        size(app(spec), "2m", "64Mi");
        app(spec)["resizePolicy"] = json!([{ "resourceName": "memory", "restartPolicy": "RestartContainer" }]);
    });
    test.roll_under_load(|| test.edit_app(|app| size(app, "2m", "96Mi")));
    assert_eq!(
        (memory_limit_mebibytes(&test, "web-0"), test.restarts()),
        (96, vec![u64::from(test.is_at_least(33)); 2])
    );
}

#[test]
fn resize_that_does_not_fit_leaves_the_pod_serving() {
    let test = Test::start();
    let since = test.create(2, |spec| size(app(spec), "2m", "64Mi"));
    let before = test.identities();
    test.edit_app(|app| {
        size(app, "1000", "64Mi");
        app["image"] = image("v2").into();
    });
    // From Kubernetes 1.36 admission refuses the resize, and before that the kubelet does.
    let (in_place, refused) = (test.is_at_least(33), test.is_at_least(36));
    if in_place {
        let cause = if refused { "enough allocatable resources" } else { "Infeasible" };
        assert_has(&test.wait_says("ResizeDoesNotFit", cause), "podUpdatePolicy");
        assert_eq!((test.served(), test.fewest_serving(since)), (vec!["v1".into(); 2], 2));
    } else {
        test.wait_says("Updating", "Insufficient cpu");
    }
    assert_eq!(test.each("/spec/containers/0/resources/requests/cpu"), [if refused { "2m" } else { "1k" }, "2m"]);

    test.edit_app(|app| size(app, "4m", "64Mi"));
    test.wait_complete();
    assert_eq!(test.each("/spec/containers/0/resources/requests/cpu"), ["4m", "4m"]);
    assert_eq!((test.served(), test.identities() == before), (vec!["v2".into(); 2], in_place));
}

#[test]
fn crash_between_resize_writes_loses_nothing() {
    let mut test = Test::without_controller();
    let (caught, was_caught) = mpsc::channel();
    // The write that would end the update: the new template's label, or else the delete.
    test.proxy(move |seen| {
        match seen.method == "DELETE" || (seen.method == "PATCH" && seen.body.contains("template-hash")) {
            true => (caught.send(()), Verdict::Hang).1,
            false => Verdict::Pass,
        }
    });
    test.create(1, |spec| size(app(spec), "2m", "64Mi"));
    test.edit_app(|app| size(app, "9m", "64Mi"));
    was_caught.recv_timeout(Duration::from_secs(150)).unwrap();
    test.controller = None;

    test.edit_app(|app| size(app, "2m", "64Mi"));
    test.server = test.lab.api.server.clone();
    test.start_controller(&[]);
    test.wait_complete();
    assert_eq!((test.each("/spec/containers/0/resources/requests/cpu"), test.restarts()), (vec![json!("2m")], vec![0]));
}

mod since_1_33 {
    use super::*;

    fn create_with_restarting_resize(test: &Test) -> Instant {
        test.create(2, |spec| {
            size(app(spec), "2m", "64Mi");
            app(spec)["resizePolicy"] = json!([{ "resourceName": "cpu", "restartPolicy": "RestartContainer" }]);
        })
    }

    #[test]
    fn restarting_resize_over_quota_never_drains() {
        let test = Test::start();
        let since = create_with_restarting_resize(&test);
        test.kubectl("create quota cpu --hard=requests.cpu=10m");
        until_equal("4m", || test.get("resourcequotas/cpu")["status"]["used"]["requests.cpu"].take());
        test.edit_app(|app| size(app, "20m", "64Mi"));
        test.wait_says("ResizeDoesNotFit", "exceeded quota");
        assert!(!test.has_drained_since(since));
        until_equal(true, || test.metric(&["tapp_api_requests_total", "check_resize"]) >= 4.0);
        assert!(!test.has_drained_since(since));

        test.delete("resourcequotas/cpu");
        test.wait_complete();
        assert_eq!((test.restarts(), test.fewest_serving(since)), (vec![1, 1], 1));
    }

    #[test]
    fn restarting_resize_beyond_the_node_never_drains() {
        let test = Test::start();
        let since = create_with_restarting_resize(&test);
        test.edit_app(|app| size(app, "1000", "64Mi"));
        let message = test.wait_says("ResizeDoesNotFit", "");
        assert!(!test.has_drained_since(since));
        assert_has(&message, "allocatable");
        test.edit_app(|app| size(app, "2m", "64Mi"));
        test.wait_complete();
        assert_eq!((test.restarts(), test.has_drained_since(since)), (vec![0, 0], false));
    }
}
