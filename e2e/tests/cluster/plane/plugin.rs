//! The plugin's forecasts and habits.

use crate::support::*;
use std::process::{Command, Stdio};
use tapp_sim::edits::{edit_template, generate_spec};
use tapp_state::model::{pod_index::parse_ranges, template::drop_nulls};

/// What was done to an instance, told from its leader before and after.
fn fate(before: &Value, after: &Value) -> &'static str {
    let differs = |pointer: &str| before.pointer(pointer) != after.pointer(pointer);
    let restarts = |pod: &Value| {
        items(&pod["status"]["containerStatuses"])
            .iter()
            .map(|status| status["containerID"].clone())
            .collect::<Vec<_>>()
    };
    match (before.is_null(), after.is_null()) {
        (true, true) => "nothing",
        (true, false) => "create",
        (false, true) => "delete",
        _ if differs("/metadata/uid") => "recreate",
        _ if restarts(before) != restarts(after) => "restart",
        _ if differs("/spec/containers/0/resources") => "resize",
        _ if differs("/metadata/labels/tier")
            || differs("/metadata/annotations/kubectl.kubernetes.io~1restartedAt") =>
        {
            "patch"
        }
        _ => "nothing",
    }
}

#[test]
fn plan_says_what_the_controller_then_does() {
    let test = Test::simulated();
    let (mut rng, mut seen) = (fastrand::Rng::with_seed(7), std::collections::BTreeSet::new());
    let mut spec = std::iter::repeat_with(|| generate_spec(&mut rng))
        .find(|spec| spec["group"].is_null() && spec["volumeClaimTemplates"].is_null())
        .unwrap();
    spec["updateStrategy"] = json!({ "drainSeconds": 0, "maxUnavailable": 2 });
    for template in ["/template/spec", "/templatePool/other/spec"] {
        spec.pointer_mut(template).unwrap()["nodeName"] = test.namespace.as_str().into();
    }
    let expected_kind_count = 6 + usize::from(test.is_at_least(34));
    // At least 60 edits, and then more until every kind of step has been compared.
    for round in 2..200 {
        if round >= 62 && seen.len() == expected_kind_count {
            break;
        }
        (0..rng.u8(1..=2)).for_each(|_| _ = edit_template(&mut rng, &mut spec, round, false));
        let id = rng.u8(..4).to_string();
        match rng.u8(..12) {
            0 | 1 => spec["replicas"] = rng.u8(1..=4).into(),
            2 | 3 => spec["templates"] = json!({ id: "other" }),
            4 => spec["statuses"] = json!({ id: "Killed" }),
            5 => spec["updateStrategy"]["partition"] = rng.u8(..2).into(),
            6 => {
                spec["updateStrategy"]["podUpdatePolicy"] =
                    ["Recreate", "InPlaceIfPossible", "InPlaceIfPossible"][rng.usize(..3)].into()
            }
            _ => {}
        }
        drop_nulls(&mut spec);
        let manifest = test.manifest(0, |whole| *whole = spec.clone()).to_string();
        let plan: Value =
            serde_json::from_str(&test.try_kubectl("tapp plan -o json -f -", &manifest).unwrap()).unwrap();
        let leaders = || (0..4).map(|id| test.get(&format!("pods/web-{id}"))).collect::<Vec<_>>();
        let before = leaders();
        test.try_kubectl("apply -f -", &manifest).unwrap();
        test.kubectl("tapp status web --timeout=100s");
        for (id, (before, after)) in before.iter().zip(leaders()).enumerate() {
            let step = items(&plan[0]["steps"])
                .iter()
                .find(|step| parse_ranges(text(&step["instances"])).unwrap().contains(&(id as u32)));
            assert_eq!(
                step.map_or("nothing", |step| text(&step["action"])),
                fate(before, &after),
                "round {round}, instance {id}: {plan}"
            );
            seen.insert(fate(before, &after));
        }
    }
    assert_eq!(seen.len(), expected_kind_count, "{seen:?}");
}

#[test]
fn plan_fails_for_ci_and_marks_what_it_could_not_verify() {
    let test = Test::simulated();
    test.create(2, |_| {});
    let plan = |flags: &str, field: &str| {
        test.try_kubectl(
            &format!("tapp plan -f -{flags}"),
            &test.manifest(2, |spec| app(spec)[field] = "/x".into()).to_string(),
        )
    };
    let error = plan(" --fail-on=recreate,delete", "workingDir").unwrap_err().to_string();
    assert!(error.contains("exit status: 2") && error.contains("spec.containers[app].workingDir changed"), "{error}");
    assert_has(&plan("", "workinDir").unwrap_err().to_string(), "It would stall. TemplateRefused");

    test.kubectl("create serviceaccount viewer");
    test.kubectl(&format!("create rolebinding viewer --clusterrole=view --serviceaccount={}:viewer", test.namespace));
    let kubeconfig =
        test.lab.write_kubeconfig(&test.namespace, &test.server, test.kubectl("create token viewer").trim()).unwrap();
    let planned = until("rights", || plan(&format!(" --kubeconfig={}", kubeconfig.display()), "workingDir"));
    assert!(
        planned.contains("recreate")
            && planned.contains("Not verified, for want of rights: that the server accepts the new pods"),
        "{planned}"
    );
    assert_eq!(test.get("tapps/web")["metadata"]["generation"], 1);
}

#[test]
fn plan_gives_each_instance_the_reason_of_its_own_stall() {
    let test = Test::simulated();
    test.create(2, |_| {});
    let manifest = test.manifest(2, |spec| {
        (spec["templatePool"]["misspelt"], spec["templates"]["0"]) = (spec["template"].clone(), "misspelt".into());
        spec["templatePool"]["misspelt"]["spec"]["containers"][0]["workinDir"] = "/x".into();
        (app(spec)["workingDir"], spec["updateStrategy"]["podUpdatePolicy"]) = ("/x".into(), "InPlaceOnly".into());
    });
    let output = test.try_kubectl("tapp plan -f -", &manifest.to_string()).unwrap_err().to_string();
    let rows: Vec<_> = output.lines().map(|line| Vec::from_iter(line.split_whitespace())).collect();
    for expected in [["0", "stall", "TemplateRefused"], ["1", "stall", "NotInPlace"]] {
        assert!(rows.contains(&expected.to_vec()), "{output}");
    }
}

#[test]
fn plan_keeps_what_a_server_side_apply_would() {
    let test = Test::simulated();
    let manifest = test.manifest(2, |_| {}).to_string();
    test.try_kubectl("apply --server-side -f -", &manifest).unwrap();
    test.kubectl(&format!("tapp set image web app={} --instances 1", image("v2")));
    test.wait_complete();
    assert_has(&test.try_kubectl("tapp plan -f -", &manifest).unwrap(), "0-1        nothing");
    assert_has(
        &test.try_kubectl("tapp plan -f - --fail-on typo", &manifest).unwrap_err().to_string(),
        "exit status: 1",
    );
}

#[test]
fn commands_follow_kubectls_habits() {
    let test = Test::simulated();
    test.create(2, |spec| {
        (spec["group"], spec["templatePool"]["worker"]) =
            (json!({ "size": 2, "workerTemplates": { "default": "worker" } }), test.template("v1"))
    });
    for (line, words) in [
        ("set image web nope=x", "no container \"nope\" in template default; there is app"),
        ("pin web nope 0", "no template \"nope\"; there are default, worker"),
        ("stop web 2", "no instance 2; there are 0-1"),
        ("undo web --to-revision 9", "no revision 9; there is revision 1"),
        ("get wbe", "there is web"),
        ("get web --context nope", "nope"),
        ("get deployment/web", "not a TApp"),
    ] {
        assert_has(&test.try_kubectl(&format!("tapp {line}"), "").unwrap_err().to_string(), words);
    }
    assert_has(&test.kubectl("tapp pause web --dry-run -o yaml"), "paused: true");
    assert_eq!(test.kubectl("tapp stop web 0 --dry-run=client"), "tapp/web stopped ids 0 (dry run)\n");
    assert_eq!(
        (test.kubectl("tapp resume web"), &test.get("tapps/web")["metadata"]["generation"]),
        ("tapp/web unchanged\n".into(), &json!(1))
    );

    test.kubectl("tapp pause web");
    test.kubectl(&format!("tapp set image web *={} --instances 1", image("v2")));
    assert_has(&test.try_kubectl("tapp status web --timeout=2s", "").unwrap_err().to_string(), "not complete after 2s");
    assert!(test.try_kubectl("tapp status web --watch=false", "").is_err());
    test.kubectl("tapp resume web");
    test.kubectl("tapp status web");
    assert_eq!(test.tags(), ["v1", "v1", "v2", "v2"], "a canary's workers go with it");
    test.kubectl("tapp unpin web 1");
    test.kubectl("tapp pin web canary 0");
    test.kubectl("tapp status web");
    assert_eq!(test.tags(), ["v2", "v2", "v1", "v1"]);

    test.kubectl("tapp promote web canary");
    test.kubectl("tapp status web");
    let spec = test.get("tapps/web")["spec"].take();
    assert_eq!((test.tags(), &spec["templatePool"]), (vec!["v2".into(); 4], &json!({ "worker": test.template("v2") })));

    let plugin = |arguments: &[&str]| -> Command {
        let mut plugin = test.lab.command("kubectl-tapp");
        plugin.args(arguments);
        plugin
    };
    assert_eq!(
        tapp_e2e::process::run(&mut plugin(&["__complete", "get", "-n", &test.namespace, "w"])).unwrap(),
        "web\n:4\n"
    );
    for arguments in [&["get", "web", "-n", &test.namespace][..], &["completion", "bash"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = plugin(arguments).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(141), &b""[..]));
    }
}

#[test]
fn status_prints_the_controllers_block_reasons() {
    let test = Test::simulated();
    test.create(2, |_| {});
    test.set_image(&image("unready"));
    until_equal(json!("waiting to become Ready"), || test.status()["blockReasons"][0]["message"].clone());
    let output = test.try_kubectl("tapp status web --watch=false", "").unwrap_err().to_string();
    assert_has(&output, "web-0  Pending      waiting to become Ready");
    assert_has(&output, "web-1: ");
    assert_has(&output, "maxUnavailable instances");
}
