//! The controller as users install it: in a pod, from our image, with its in-cluster identity.

use crate::support::*;
use std::{process::Command, sync::LazyLock};
use tapp_e2e::{cluster::NODE_IP, controller::binary, images::Registry, process::run, repository};

static IMAGE: LazyLock<String> = LazyLock::new(|| {
    Registry::new(REGISTRY, None)
        .unwrap()
        .push_controller("tapp-controller", env!("CARGO_PKG_VERSION"), &binary("tapp-controller").unwrap())
        .unwrap();
    format!("{REGISTRY}/tapp-controller")
});

/// There is no kube-proxy here, so pods are told where the API server is.
fn api_address(test: &Test) -> Value {
    json!([{ "name": "KUBERNETES_SERVICE_HOST", "value": NODE_IP }, { "name": "KUBERNETES_SERVICE_PORT", "value": test.server.rsplit(':').next() }])
}

fn helm(test: &Test, arguments: &[&str]) -> String {
    run(test.lab.command("helm").args(arguments).arg(repository("deploy/helm/tapp"))).unwrap()
}

#[test]
fn helm_install_and_an_upgrade_in_mid_rollout() {
    let (test, home) = (Test::without_controller(), Test::without_controller());
    home.kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=restricted", home.namespace));
    // This cluster's CRD and other namespaces belong to other tests.
    let values = format!("--set=image.repository={},crd.install=false,watchNamespace={}", *IMAGE, test.namespace);
    let install = [
        "upgrade",
        "--install",
        "tapp",
        "--wait",
        "-n",
        &home.namespace,
        &values,
        &format!("--set-json=env={}", api_address(&test)),
    ];
    helm(&test, &install);
    let holder = || {
        test.lab.api.list(&format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", home.namespace)).unwrap()[0]["spec"]["holderIdentity"].take()
    };
    let since = test.create(4, |spec| spec["updateStrategy"]["drainSeconds"] = 5.into());
    let (before, first_leader) = (test.identities(), holder());
    assert_eq!(home.get("deployments/tapp-controller")["status"]["readyReplicas"], 2);

    test.set_image(&image("v2"));
    test.wait_pod("web-0", "draining", is_shut);
    helm(&test, &[&install[..], &["--set=logFormat=json"]].concat());
    test.wait_complete();
    assert_ne!(holder(), first_leader);
    assert_eq!(
        (test.identities(), test.restarts(), test.served(), test.fewest_serving(since)),
        (before, vec![1; 4], vec!["v2".into(); 4], 3)
    );

    // With a Role alone it cannot see nodes, so it forces nothing, and says so.
    test.edit(|spec| spec["forceDeletePod"] = true.into());
    test.lab.api.create("/api/v1/nodes", &json!({ "metadata": { "name": test.namespace } })).unwrap();
    test.edit(|spec| {
        (spec["replicas"], spec["templates"]["4"], spec["templatePool"]["far"]) =
            (5.into(), "far".into(), test.template("v2"));
        spec["templatePool"]["far"]["spec"]["nodeName"] = test.namespace.as_str().into();
    });
    test.wait_pod("web-4", "there", |_| true);
    test.delete("pods/web-4");
    until_equal("the controller may not read nodes, so forceDeletePod does nothing", || {
        test.status()["notes"][0].clone()
    });
    test.lab.api.delete(&format!("/api/v1/nodes/{}", test.namespace)).unwrap();
    let log = home.kubectl(&format!("logs {}", text(&holder()).split('_').next().unwrap()));
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|line| line["message"].is_string())),
        "{log}"
    );
}

#[test]
fn kustomize_base_runs_a_rollout() {
    let test = Test::without_controller();
    let overlay = test.lab.folder.join("overlay");
    std::fs::create_dir(&overlay).unwrap();
    run(Command::new("cp").arg("-r").arg(repository("deploy/kustomize")).arg(overlay.join("base"))).unwrap();
    let container = "/spec/template/spec/containers/0";
    let confine = json!([
        { "op": "add", "path": format!("{container}/env"), "value": api_address(&test) },
        { "op": "add", "path": format!("{container}/args/-"), "value": format!("--watch-namespace={}", test.namespace) },
    ]);
    let lease = json!([{ "op": "add", "path": "/rules/1/resourceNames/-", "value": format!("tapp-controller-{}", test.namespace) }]);
    let patches = [("Deployment", confine), ("Role", lease)]
        .map(|(kind, patch)| json!({ "target": { "kind": kind }, "patch": patch.to_string() }));
    let kustomization = json!({ "resources": ["base"], "images": [{ "name": "tapp-controller", "newName": *IMAGE }], "patches": patches });
    std::fs::write(overlay.join("kustomization.yaml"), kustomization.to_string()).unwrap();
    run(test.lab.command("kubectl").args(["apply", "-k"]).arg(&overlay)).unwrap();

    test.create(2, |_| {});
    test.set_image(&image("v2"));
    test.wait_complete();
    assert_eq!((test.served(), test.restarts()), (vec!["v2".into(); 2], vec![1, 1]));
    test.lab.api.delete("/api/v1/namespaces/tapp-system").unwrap();
}

#[test]
fn kustomize_base_is_what_the_chart_renders() {
    let documents = |yaml: &str| serde_saphyr::from_multiple::<Value>(yaml).unwrap();
    let test = Test::without_controller();
    for (path, option) in [
        ("deploy/kustomize/controller.yaml", "--set=crd.install=false"),
        ("crds/validating-admission-policy.yaml", "--show-only=templates/deletion-protection.yaml"),
    ] {
        let rendered = helm(&test, &["template", "tapp", "--namespace=tapp-system", option]);
        let committed = std::fs::read_to_string(repository(path)).unwrap();
        assert!(documents(&rendered) == documents(&committed), "{path} is outdated: run deploy/kustomize/generate");
    }
}

#[test]
fn rights_are_the_least_and_roles_aggregate() {
    let test = Test::without_controller();
    let can = |who: &str, what: &str| test.try_kubectl(&format!("auth can-i {what} --as={who}"), "").is_ok();
    let controller = "system:serviceaccount:default:lab-tapp-controller";
    for denied in [
        "get secrets",
        "list secrets",
        "update pods",
        "update tapps",
        "create tapps",
        "list nodes",
        "update leases/other",
        "create pods --subresource=exec",
    ] {
        assert!(!can(controller, denied), "{denied}");
    }
    for role in ["view", "edit", "admin"] {
        test.kubectl(&format!("create rolebinding {role} --clusterrole={role} --user={role}"));
        until_equal((true, role != "view"), || {
            (can(role, "list tapps"), can(role, "patch tapps --subresource=scale") && can(role, "create tapps"))
        });
    }
}
