//! A rollout driven through `kubectl tapp`.

use crate::support::*;

#[test]
fn plan_canary_promote_undo_restart_stop_and_start() {
    let test = Test::start();
    let manifest = |tag| test.manifest(3, |spec| app(spec)["image"] = image(tag).into()).to_string();
    let tapp = |line: &str| test.kubectl(&format!("tapp {line}"));
    let drive = |line: &str| {
        tapp(line);
        assert_has(&tapp("status tapp/web --timeout=2m"), "tapp/web Complete");
    };
    assert_has(&test.try_kubectl("tapp plan -f -", &manifest("v1")).unwrap(), "0-2        create");
    assert!(test.list("tapps").is_empty());
    test.try_kubectl("apply -f -", &manifest("v1")).unwrap();
    drive("get web");
    let before = test.identities();
    let plan = test.try_kubectl("tapp plan -f - --fail-on recreate", &manifest("v2")).unwrap();
    assert_has(
        &plan,
        &format!("0-2        restart in place  app: image {}\n1 instance goes down at a time.", image("v2")),
    );

    drive(&format!("set image web app={} --instances 1", image("v2")));
    assert_eq!(test.served(), ["v1", "v2", "v1"]);
    let rows: Value = serde_json::from_str(&tapp("get web -o json")).unwrap();
    assert_eq!(
        json!([rows[1]["template"], rows[1]["revision"], rows[1]["phase"], rows[1]["node"], rows[1]["restarts"]]),
        json!(["canary", 2, "Serving", "node1", 1])
    );
    assert_eq!(rows[1]["containers"][0]["digest"], tapp_e2e::images::push_app("app", "v2").unwrap());
    drive("promote web canary");
    assert_eq!(test.get("tapps/web")["spec"], serde_json::from_str::<Value>(&manifest("v2")).unwrap()["spec"]);
    assert_eq!((test.served(), test.restarts()), (vec!["v2".into(); 3], vec![1, 1, 1]));
    assert_has(&tapp("history web"), &format!("canary: spec.containers[app].image: {} → {}", image("v1"), image("v2")));

    tapp(&format!("set image web app={}", image("missing")));
    assert_has(&test.try_kubectl("tapp status web", "").unwrap_err().to_string(), "stalled (ImageUnpullable)");
    drive("undo web");
    drive("undo web --to-revision 1");
    assert_eq!((test.served(), test.restarts()), (vec!["v1".into(); 3], vec![2, 2, 2]));
    drive("restart web");
    drive("restart web --instances 2");
    assert_eq!((test.identities(), test.restarts()), (before, vec![3, 3, 4]));
    drive("restart web --instances 0 --recreate");
    drive("stop web 1");
    assert_eq!(test.restarts(), [0, 4]);
    drive("start web 1");
    assert_eq!((test.served(), test.restarts()), (vec!["v1".into(); 3], vec![0, 0, 4]));
}
