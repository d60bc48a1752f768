//! How the kubelet restarts containers, which changed in Kubernetes 1.35.

use crate::support::*;

#[test]
fn gate_opens_only_after_a_real_start() {
    let test = Test::start();
    test.create(2, |spec| {
        *app(spec) = json!({
            "name": "app",
            "image": image("v1"),
            "command": ["sh", "-c", "trap 'exit 0' TERM; sleep 9; httpd -f -p 80 -h /www & wait"],
            "startupProbe": { "httpGet": { "port": 80 }, "periodSeconds": 10, "failureThreshold": 6 },
        })
    });
    let (identities, since) = (test.identities(), Instant::now());
    test.roll_under_load(|| test.set_image(&image("v2")));
    assert_eq!((test.served(), test.identities(), test.fewest_serving(since)), (vec!["v2".into(); 2], identities, 1));
    for pod in ["web-0", "web-1"] {
        assert_eq!(test.observer.readiness(pod, since).len(), 2, "Ready of {pod} falls once and rises once");
    }
}

mod since_1_35 {
    use super::*;

    #[test]
    fn exited_container_that_never_restarts_gets_a_new_pod() {
        let test = Test::start();
        test.create(2, |spec| {
            spec["template"]["spec"]["containers"] = json!([container("app", "v1"), sidecar("v1")]);
            app(spec)["restartPolicy"] = "Never".into();
        });
        let before = test.identities();
        test.set_image(&image("crash"));
        test.wait_pod("web-0", "crashed", |pod| {
            pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3
        });

        test.set_image(&image("v2"));
        test.wait_complete();
        let after = test.identities();
        assert_eq!(test.served(), ["v2", "v2"]);
        assert_eq!([after[0] == before[0], after[1] == before[1]], [false, true], "a running one is updated in place");
    }
}

mod since_1_36 {
    use super::*;

    #[test]
    fn restart_of_all_containers_is_no_failure() {
        let test = Test::start();
        test.create(2, |spec| {
            spec["template"]["spec"]["containers"] = json!([container("app", "v1"), sidecar("v1")]);
            let rule = json!({ "action": "RestartAllContainers", "exitCodes": { "operator": "In", "values": [42] } });
            (app(spec)["restartPolicy"], app(spec)["restartPolicyRules"]) = ("Always".into(), json!([rule]));
            let script = "trap 'exit 0' TERM; trap 'exit 42' USR1; httpd -f -p 80 -h /www & wait";
            app(spec)["command"] = json!(["sh", "-c", script]);
        });
        // A failure on a new revision is what stalls a TApp.
        test.edit(|spec| (app(spec)["image"], spec["updateStrategy"]["partition"]) = (image("v2").into(), 1.into()));
        test.wait_says("Partitioned", "");
        let restarts = test.restarts()[1];

        test.exec("web-1", "(sleep 1; kill -USR1 1) >/dev/null 2>&1 &");
        until_equal(true, || test.restarts()[1] >= restarts + 2);
        until_equal(1, || test.status()["availableReplicas"].take());
        test.wait_says("Partitioned", "2 available");
        assert!(
            test.observer.sightings().iter().any(|event| event.pod.to_string().contains("RestartingAllContainers"))
        );
        assert_eq!(test.metric(&["tapp_stalls_total"]), 0.0);
    }
}
