//! The CRD: missing, schemaless, and in Helm's hands. These tests change it, so each has a cluster of its own.

use crate::support::*;
use tapp_e2e::{
    cluster::{Cluster, Controllers},
    controller::{Controller, binary},
    process::run,
    repository,
};

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub fn cluster_without_crd(folder: &std::path::Path) -> (Cluster, Test) {
    let cluster = Cluster::start(folder, None, Controllers::Bare).unwrap();
    let mut test = Test::on(cluster.lab.clone());
    test.add_simulated_node();
    test.kubectl("delete crd tapps.apps.tkestack.io");
    (cluster, test)
}

fn install_schemaless_crd(test: &Test) {
    let mut crd = tapp_api::crd();
    crd["metadata"]["annotations"] = Value::Null;
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    test.lab.api.create(CRDS, &crd).unwrap();
    until("TApp API", || test.lab.api.get(&test.path("tapps")));
}

#[test]
fn objects_stored_without_a_schema() {
    let folder = tempfile::tempdir().unwrap();
    let (_cluster, mut test) = cluster_without_crd(folder.path());
    let as_admin = |test: &Test| test.lab.command(binary("tapp-controller").unwrap());
    let error = run(as_admin(&test).arg("--metrics-address=127.0.0.1:0")).unwrap_err().to_string();
    assert_has(&error, "tapp-controller --print-crd | kubectl apply -f -");

    install_schemaless_crd(&test);
    let long_name = "w".repeat(63);
    let bad = [
        ("words", "minReadySeconds", json!("three"), "spec.minReadySeconds"),
        ("many", "replicas", json!(2_000_000_000), "must be from 0 to 10000"),
        ("budget", "updateStrategy", json!({ "maxUnavailable": "abc" }), "maxUnavailable: \"abc\""),
        ("pin", "templates", json!({ "0": "absent" }), "names the template \"absent\""),
        ("empty", "template", json!({ "spec": { "containers": null } }), "has no spec.containers"),
        (&long_name, "replicas", json!(1), "is too long"),
    ];
    let store = |name: &str, field: &str, value: &Value| {
        let mut manifest = test.manifest(1, |spec| spec[field] = value.clone());
        manifest["metadata"]["name"] = name.into();
        test.post("tapps", manifest);
    };
    bad.iter().for_each(|(name, field, value, _)| store(name, field, value));
    store("web", "templatePool", &json!({ "unused": null }));
    let go_status =
        json!({ "appStatus": "Running", "observedGeneration": 1, "replicas": 1, "statuses": { "0": "Pending" } });
    test.patch("tapps/web/status", json!({ "status": go_status }));

    let log = tapp_e2e::cluster::logs().join(format!("{}.log", test.namespace));
    let flags = ["--create-crd", "--v", "3", "--register-admission", "true"];
    test.controller = Some(Controller::spawn(as_admin(&test).args(flags), &log).unwrap());
    test.wait_complete();
    assert_has(&test.controller.as_ref().unwrap().process.output(), "do nothing here: --register-admission, --v");
    assert_eq!(
        test.lab.api.get(&format!("{CRDS}/tapps.apps.tkestack.io")).unwrap()["spec"]["versions"][0]["schema"],
        tapp_api::crd()["spec"]["versions"][0]["schema"]
    );
    for (name, _, _, words) in bad {
        until(words, || {
            Some(test.get(&format!("tapps/{name}")))
                .filter(|tapp| text(&get_condition(tapp, "Stalled")["message"]).contains(words))
                .context("not yet")
        });
    }
    assert_eq!(test.pods().len(), 1);
}

#[test]
fn helm_upgrades_the_crd_and_never_removes_it() {
    let folder = tempfile::tempdir().unwrap();
    let (_cluster, mut test) = cluster_without_crd(folder.path());
    install_schemaless_crd(&test);
    test.start_controller(&[]);
    test.create(1, |_| {});
    let helm =
        |arguments: &[&str]| run(test.lab.command("helm").args(arguments).args(["-n", &test.namespace])).unwrap();
    let version = || test.lab.api.get(&format!("{CRDS}/tapps.apps.tkestack.io")).unwrap()["spec"]["versions"][0].take();
    let force = if helm(&["version", "--short"]).starts_with("v3") { "--take-ownership" } else { "--force-conflicts" };

    let older = folder.path().join("older");
    run(std::process::Command::new("cp").arg("-r").arg(repository("deploy/helm/tapp")).arg(&older)).unwrap();
    let crd = std::fs::read_to_string(older.join("files/crd.yaml")).unwrap();
    std::fs::write(older.join("files/crd.yaml"), crd.replace("name: Desired", "name: Older")).unwrap();
    helm(&["install", "tapp", older.to_str().unwrap(), "--take-ownership", force]);
    assert_eq!(version()["additionalPrinterColumns"][0]["name"], "Older");
    helm(&["upgrade", "tapp", repository("deploy/helm/tapp").to_str().unwrap()]);
    assert_eq!(version()["additionalPrinterColumns"][0]["name"], "Desired");
    assert_eq!(version()["schema"], tapp_api::crd()["spec"]["versions"][0]["schema"]);
    helm(&["uninstall", "tapp"]);
    test.kubectl("get validatingadmissionpolicy,validatingadmissionpolicybinding tapp-deletion-protection");
    assert_eq!((test.list("tapps").len(), test.restarts()), (1, vec![0]));
}
