//! Instances of several pods.

use crate::support::*;

fn group(size: u32) -> impl Fn(&mut Value) {
    move |spec| (spec["group"], spec["serviceName"]) = (json!({ "size": size }), "web".into())
}

fn kept(test: &Test, before: &[String]) -> Vec<bool> {
    test.identities().iter().map(|identity| before.contains(identity)).collect()
}

fn wait_settled(test: &Test) {
    until_equal(false, || {
        test.each("/metadata/annotations/tapp.tkestack.io~1settling-since").iter().any(Value::is_string)
    });
}

fn wait_all_replaced(test: &Test, before: &[String]) {
    until_equal(true, || {
        test.identities().iter().all(|identity| !before.contains(identity))
            && test.pods().iter().filter(|pod| is_ready(pod)).count() >= before.len()
    });
}

#[test]
fn group_update_keeps_nodes() {
    let mut test = Test::start();
    let since = test.create(2, group(3));
    let names: Vec<_> = test.pods().iter().map(|pod| name(pod).to_owned()).collect();
    assert_eq!(names, ["web-0", "web-0-1", "web-0-2", "web-1", "web-1-1", "web-1-2"]);
    let environment = test.exec("web-1-2", "echo $(hostname) $TAPP_LEADER_ADDRESS $TAPP_GROUP_SIZE $TAPP_MEMBER_INDEX");
    assert_eq!(environment, format!("web-1-2 web-1.web.{} 3 2", test.namespace));
    let (before, snapshots) = (test.identities(), test.list_pod_snapshots());

    test.set_image(&image("v2"));
    test.wait_pod("web-0-1", "patched", |pod| pod["spec"]["containers"][0]["image"] == image("v2"));
    test.controller = None;
    assert_eq!(test.list_pod_snapshots()[3..], snapshots[3..], "the waiting group is untouched");
    test.start_controller(&[]);
    test.wait_complete();
    assert_eq!((test.identities(), test.restarts(), test.served()), (before, vec![1; 6], vec!["v2".into(); 6]));
    assert_eq!(test.observer.fewest_serving(since, 3), 1);
}

#[test]
fn workers_that_exit_with_their_leader_keep_their_pods() {
    let test = Test::start();
    // There is no DNS here, so the leader announces each start in a folder that the pods share.
    let shared = |template: &mut Value, script: &str| {
        let folder = test.lab.folder.join("volumes").join(&test.namespace);
        template["spec"]["volumes"] =
            json!([{ "name": "shared", "hostPath": { "path": folder, "type": "DirectoryOrCreate" } }]);
        template["spec"]["containers"][0]["volumeMounts"] = json!([{ "name": "shared", "mountPath": "/shared" }]);
        template["spec"]["containers"][0]["command"] =
            json!(["sh", "-c", format!("trap 'exit 0' TERM; httpd -p 80 -h /www; {script}")]);
    };
    test.create(1, |spec| {
        group(3)(spec);
        spec["group"]["workerTemplates"] = json!({ "default": "worker" });
        spec["templatePool"]["worker"] = test.template("v1");
        shared(&mut spec["template"], "cp /www/index.html /shared/leader; sleep 9999 & wait");
        let follow = "until [ -s /shared/leader ]; do sleep 0.1; done; first=$(cat /shared/leader); while [ \"$(cat /shared/leader)\" = $first ]; do sleep 0.1; done; exit 1";
        shared(&mut spec["templatePool"]["worker"], follow);
    });
    let before = test.identities();
    test.set_image(&image("v2"));
    test.wait_complete();
    wait_settled(&test);
    assert_eq!(
        (test.identities(), test.restarts(), test.served()),
        (before, vec![1, 1, 1], vec!["v2".into(), "v1".into(), "v1".into()])
    );
}

#[test]
fn lost_worker_recreates_its_group_and_no_other() {
    let test = Test::start();
    test.create(2, group(3));
    let before = test.identities();
    test.lose("web-1-2");
    test.wait_pod("web-1", "ready", is_ready);
    test.wait_complete();
    assert_eq!(kept(&test, &before), [true, true, true, false, false, false]);

    test.edit(|spec| spec["group"]["restartPolicy"] = "None".into());
    test.wait_complete();
    let before = test.identities();
    test.lose("web-0-1");
    assert_eq!(kept(&test, &before), [true, false, true, true, true, true]);
}

#[test]
fn group_keeps_one_revision() {
    for policy in ["RecreateGroup", "None"] {
        let test = Test::start();
        test.create(2, |spec| spec["group"] = json!({ "size": 2, "restartPolicy": policy }));
        test.set_image(&image("unready"));
        until_equal(["unready", "unready", "v1", "v1"], || test.tags());
        test.lose("web-1-1");
        until_equal(["-", "-", "v1", "v1"], || test.served());
    }
}

#[test]
fn planned_restart_is_not_crash() {
    let test = Test::start();
    test.create(1, |spec| {
        group(2)(spec);
        spec["template"]["spec"]["containers"] = json!([container("app", "v1"), sidecar("v1")]);
    });
    let before = test.identities();
    for index in [0, 1] {
        test.edit(|spec| spec["template"]["spec"]["containers"][index]["image"] = image("v2").into());
        test.wait_complete();
        wait_settled(&test);
    }
    assert_eq!((test.identities(), test.restarts()), (before.clone(), vec![2, 2]));
    test.exec("web-0-1", "(sleep 0.5; kill 1) >/dev/null 2>&1 &");
    wait_all_replaced(&test, &before);
}

#[test]
fn group_restart_backs_off() {
    let test = Test::start();
    test.post(
        "tapps",
        test.manifest(1, |spec| {
            spec["group"] = json!({ "size": 2, "workerTemplates": { "default": "worker" } });
            spec["templatePool"]["worker"] = test.template("crash");
        }),
    );
    let deletions = || {
        let mut seen = test.observer.sightings();
        seen.retain(|seen| name(&seen.pod) == "web-0" && !seen.pod["metadata"]["deletionTimestamp"].is_null());
        seen.dedup_by_key(|seen| seen.pod["metadata"]["uid"].clone());
        seen.iter().map(|seen| seen.at).collect::<Vec<_>>()
    };
    until_equal(true, || deletions().len() >= 5);
    assert!(deletions()[4] - deletions()[3] > Duration::from_secs(14), "the fourth back-off is 16 s");
}

#[test]
fn change_of_size_recreates_within_the_budget() {
    let test = Test::start();
    let since = test.create(2, group(2));
    let before = test.identities();
    test.edit(|spec| spec["group"]["size"] = 3.into());
    test.wait_complete();
    assert_eq!((kept(&test, &before), test.observer.fewest_serving(since, 2)), (vec![false; 6], 1));
    assert_eq!(test.exec("web-0", "echo $TAPP_GROUP_SIZE"), "3");
}
