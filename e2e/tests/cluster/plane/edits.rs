//! No plugin command discards an edit in silence.

use crate::support::*;

/// Instance 2 is a canary on v2, and then the default template's memory limit goes from 128Mi to 256Mi.
fn start_stale_canary(history_limit: u32) -> Test {
    let test = Test::simulated();
    test.create(3, |spec| {
        (app(spec)["resources"]["limits"]["memory"], spec["revisionHistoryLimit"]) =
            ("128Mi".into(), history_limit.into())
    });
    test.kubectl(&format!("tapp set image web app={} --instances 2", image("v2")));
    test.wait_complete();
    test.edit_app(|app| app["resources"]["limits"]["memory"] = "256Mi".into());
    test.wait_complete();
    test
}

fn assert_refused(test: &Test, command: &str, expected: &str) {
    let generation = test.get("tapps/web")["metadata"]["generation"].take();
    assert_has(&test.try_kubectl(command, "").unwrap_err().to_string(), expected);
    assert_eq!(test.get("tapps/web")["metadata"]["generation"], generation);
}

const MEMORY_CONFLICT: &str = "spec.containers[app].resources.limits.memory is 256Mi in default, and 128Mi in canary";

#[test]
fn promote_refuses_to_undo_an_edit_of_the_default() {
    let test = start_stale_canary(10);
    assert_refused(&test, "tapp promote web canary", MEMORY_CONFLICT);
    assert_has(&test.kubectl("tapp promote web canary --overwrite --dry-run"), "limits.memory: 256Mi → 128Mi");

    // An edit of the canary alone is what promote is for.
    test.edit(|spec| {
        let canary = &mut spec["templatePool"]["canary"]["spec"]["containers"][0];
        (canary["resources"]["limits"]["memory"], canary["workingDir"]) = ("256Mi".into(), "/www".into());
    });
    test.wait_complete();
    assert_has(&test.kubectl("tapp promote web canary"), "spec.containers[app].workingDir: (none) → /www");
    test.wait_complete();
    assert_eq!(test.tags(), ["v2"; 3]);
    assert_eq!(test.each("/spec/containers/0/resources/limits/memory"), ["256Mi"; 3]);
}

#[test]
fn promote_refuses_a_copy_of_a_stale_canary() {
    let test = start_stale_canary(10);
    test.edit(|spec| {
        (spec["templatePool"]["copy"], spec["templates"]["1"]) =
            (spec["templatePool"]["canary"].clone(), "copy".into());
        spec["templatePool"]["unused"] = spec["templatePool"]["canary"].clone();
    });
    test.wait_complete();
    for entry in ["copy", "unused"] {
        assert_refused(&test, &format!("tapp promote web {entry}"), "limits.memory is 256Mi in default");
    }
}

#[test]
fn promote_accepts_a_canary_that_has_every_edit() {
    let test = Test::simulated();
    test.create(2, |_| {});
    let run_and_wait = |command: String| {
        test.kubectl(&format!("tapp {command}"));
        test.wait_complete();
    };
    // The canary stays pinned across releases, and both templates gain a container.
    run_and_wait(format!("set image web app={} --instances 1", image("v2")));
    run_and_wait(format!("set image web app={}", image("v2")));
    run_and_wait(format!("set image web app={} --instances 1", image("v3")));
    test.edit(|spec| {
        for pointer in ["/template/spec/containers", "/templatePool/canary/spec/containers"] {
            spec.pointer_mut(pointer).unwrap().as_array_mut().unwrap().push(sidecar("v1"));
        }
    });
    test.wait_complete();
    run_and_wait("promote web canary".into());
    assert_eq!(test.tags(), ["v3", "v3"]);

    // A canary of the release before is a deliberate return.
    run_and_wait(format!("set image web app={} --instances 1", image("v2")));
    run_and_wait("promote web canary".into());
    assert_eq!(test.tags(), ["v2", "v2"]);
}

#[test]
fn promote_refuses_when_the_history_is_gone() {
    let test = start_stale_canary(0);
    // The previous stable revision is always kept, so it takes one more rollout.
    test.edit(|spec| spec["templatePool"]["canary"]["metadata"]["labels"]["tier"] = "canary".into());
    test.wait_complete();
    until_equal(2, || test.list("controllerrevisions").len());
    assert_refused(&test, "tapp promote web canary", MEMORY_CONFLICT);
}

#[test]
fn promote_refuses_to_undo_a_later_image_of_the_workers() {
    let test = Test::simulated();
    test.create(2, |spec| {
        spec["group"] = json!({ "size": 2, "workerTemplates": { "default": "worker" } });
        spec["templatePool"]["worker"] = test.template("v1");
    });
    test.kubectl(&format!("tapp set image web app={} --instances 1", image("v2")));
    test.wait_complete();
    test.kubectl(&format!("tapp set image web app={} --template worker", image("v3")));
    assert_refused(&test, "tapp promote web canary", "workers' spec.containers[app].image is");
}

#[test]
fn undo_refuses_to_replace_a_template_that_no_revision_holds() {
    let test = Test::simulated();
    test.create(2, |_| {});
    test.kubectl(&format!("tapp set image web app={} --instances 1", image("v2")));
    test.wait_complete();
    test.kubectl("tapp unpin web 1");
    test.kubectl(&format!("tapp set image web app={} --template canary", image("v3")));
    test.wait_complete();
    assert_refused(&test, "tapp undo web", "undo would replace the unused template canary");
    assert_has(&test.kubectl("tapp undo web --overwrite"), "spec.templatePool.canary.spec.containers[app].image");
}

#[test]
fn restart_keeps_an_earlier_request_for_a_new_pod() {
    let test = Test::simulated();
    test.create(1, |_| {});
    let before = test.get("pods/web-0")["metadata"]["uid"].take();
    for command in ["pause web", "restart web --instances 0 --recreate", "restart web --instances 0", "resume web"] {
        test.kubectl(&format!("tapp {command}"));
    }
    test.wait_complete();
    assert_ne!(test.get("pods/web-0")["metadata"]["uid"], before);
}
