//! Batch pods that the kubelet stops before their work is done.

use crate::support::*;
use tapp_e2e::cluster::NODE;

/// A shard that never finishes, and exits with `exit_code` on SIGTERM.
fn build_shard(test: &Test, exit_code: u8) -> Value {
    let mut template = test.template("v1");
    template["spec"]["restartPolicy"] = "OnFailure".into();
    let script = format!("trap 'exit {exit_code}' TERM; httpd -f -p 80 -h /www & wait");
    template["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    template
}

fn wait_for_rerun(test: &Test, old: &Value) {
    test.wait_pod(name(old), "run again", |pod| pod["metadata"]["uid"] != old["metadata"]["uid"] && is_ready(pod));
}

#[test]
fn preempted_shards_run_again() {
    let test = Test::start();
    // Only this test's pods use the resource, so the kubelet preempts no others.
    let resource = format!("example.com/{}", test.namespace);
    let status = json!({ "status": { "capacity": { &resource: "2" }, "allocatable": { &resource: "2" } } });
    until_equal(true, || {
        let node = test.lab.api.get(&format!("/api/v1/nodes/{NODE}")).unwrap();
        test.lab.api.patch(&format!("/api/v1/nodes/{NODE}/status"), MERGE, &status).unwrap();
        node["status"]["allocatable"][&resource] == "2"
    });
    test.create(2, |spec| {
        spec["template"] = build_shard(&test, 0);
        app(spec)["resources"]["limits"][&resource] = 1.into();
    });
    let shards = test.pods();

    let mut critical = test.template("v1")["spec"].take();
    (critical["nodeName"], critical["priorityClassName"]) = (NODE.into(), "system-node-critical".into());
    critical["containers"][0]["resources"]["limits"][&resource] = 2.into();
    test.post("pods", json!({ "metadata": { "name": "critical" }, "spec": critical }));
    test.wait_pod("critical", "Ready", is_ready);
    test.delete("pods/critical");
    for shard in &shards {
        wait_for_rerun(&test, shard);
    }
    let is_preempted = |pod: &Value| {
        pod["status"]["phase"] == "Succeeded" && get_condition(pod, "DisruptionTarget")["status"] == "True"
    };
    assert!(test.observer.sightings().iter().any(|event| is_preempted(&event.pod)));
}

/// Runs one shard, and fills its emptyDir beyond the `sizeLimit`. Returns the pod.
fn exceed_empty_dir_limit(test: &Test, mut shard: Value) -> Value {
    shard["spec"]["volumes"] = json!([{ "name": "scratch", "emptyDir": { "sizeLimit": "64Ki" } }]);
    shard["spec"]["containers"][0]["volumeMounts"] = json!([{ "name": "scratch", "mountPath": "/scratch" }]);
    test.create(1, |spec| spec["template"] = shard);
    let pod = test.get("pods/web-0");
    test.exec("web-0", "cp /bin/busybox /scratch");
    pod
}

/// Under `restartPolicy: Never`, only the eviction can be the reason to run it again.
#[test]
fn shard_evicted_for_its_empty_dir_runs_again() {
    let test = Test::start();
    let mut shard = build_shard(&test, 143);
    shard["spec"]["restartPolicy"] = "Never".into();
    wait_for_rerun(&test, &exceed_empty_dir_limit(&test, shard));
    assert!(test.observer.sightings().iter().any(|event| event.pod["status"]["reason"] == "Evicted"));
}

/// The kubelet usually overwrites the eviction's status when the pod exits 0, which docs/instances.md says.
#[test]
fn evicted_shard_that_exits_0_runs_again_unless_its_pod_has_no_trace() {
    let test = Test::start();
    let shard = exceed_empty_dir_limit(&test, build_shard(&test, 0));
    let is_terminal = |pod: &Value| pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed";
    let terminal = until("a terminal phase of web-0", || {
        test.observer
            .sightings()
            .into_iter()
            .map(|event| event.pod)
            .find(|pod| is_terminal(pod))
            .context("it still runs")
    });
    let status = &terminal["status"];
    if status["phase"] == "Failed" {
        wait_for_rerun(&test, &shard);
    } else {
        let traces = json!([status["reason"], status["message"], get_condition(&terminal, "DisruptionTarget")]);
        assert_eq!(traces, json!([null, null, null]));
    }
}
