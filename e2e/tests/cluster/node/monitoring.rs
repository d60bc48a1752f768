//! Metrics, the dashboard and the alerts, against a real Prometheus.

use crate::support::*;
use std::process::Command;
use tapp_e2e::{
    api::{free_port, http_client},
    images::push_app,
    process::{Process, run, run_with_input},
    repository,
};

fn read(path: &str) -> String {
    std::fs::read_to_string(repository(path)).unwrap()
}

#[test]
fn every_dashboard_query_returns_data() {
    let test = Test::start();
    let controller = test.controller.as_ref().unwrap();
    let (folder, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port().unwrap()));
    let job = json!({ "job_name": "tapp", "scrape_interval": "500ms", "static_configs": [{ "targets": [controller.address] }] });
    std::fs::write(folder.path().join("prometheus.yml"), json!({ "scrape_configs": [job] }).to_string()).unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.current_dir(&folder).args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        &format!("--web.listen-address={address}"),
    ]);
    let _prometheus = Process::spawn(&mut prometheus, &folder.path().join("log")).unwrap();
    let client = http_client().build().unwrap();
    let query = |expression: &str| {
        let url = reqwest::Url::parse_with_params(&format!("http://{address}/api/v1/query"), [("query", expression)])?;
        let answer: Value = client.get(url).send()?.json()?;
        let values =
            items(&answer["data"]["result"]).iter().filter_map(|series| text(&series["value"][1]).parse::<f64>().ok());
        values.filter(|value| value.is_finite()).reduce(f64::max).with_context(|| format!("{answer}"))
    };
    until("scrape", || query("tapp_leader"));

    test.create(2, |_| {});
    test.set_image(&image("v2"));
    test.wait_complete();
    test.set_image(&image("crash"));
    test.wait_says("InstancesFailing", "");
    let dashboard: Value = serde_json::from_str(&read("deploy/helm/tapp/files/dashboard.json")).unwrap();
    let targets: Vec<_> = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])).collect();
    assert!(targets.len() > 20);
    for target in targets {
        let expression = text(&target["expr"])
            .replace("$namespace", &test.namespace)
            .replace("$tapp", ".*")
            .replace("$__rate_interval", "5m");
        until(&expression, || query(&expression));
    }
    assert_eq!(query("tapp_out_of_service_seconds_count").unwrap(), 2.0);
    run_with_input(Command::new("promtool").args(["check", "metrics"]), &controller.get("/metrics").unwrap()).unwrap();

    test.delete("tapps/web");
    until_equal(false, || controller.get("/metrics").unwrap().contains("tapp=\"web\""));
}

#[test]
fn one_tag_under_two_digests_is_skew() {
    let test = Test::start();
    let moving = format!("{REGISTRY}/moving:stable");
    let retag = |version: &str| {
        push_app("moving", version).unwrap();
        let (client, manifests) = (http_client().build().unwrap(), format!("http://{REGISTRY}/v2/moving/manifests"));
        let kind = "application/vnd.oci.image.manifest.v1+json";
        let manifest =
            client.get(format!("{manifests}/{version}")).header("accept", kind).send().unwrap().bytes().unwrap();
        client
            .put(format!("{manifests}/stable"))
            .header("content-type", kind)
            .body(manifest)
            .send()
            .unwrap()
            .error_for_status()
            .unwrap();
    };
    retag("v1");
    test.create(2, |spec| {
        (app(spec)["image"], app(spec)["imagePullPolicy"]) = (moving.as_str().into(), "Always".into())
    });
    assert_eq!(test.metric(&["tapp_digest_skew"]), 0.0);
    retag("v2");
    test.lose("web-1");
    until_equal(1.0, || test.metric(&["tapp_digest_skew"]));
}

#[test]
fn alerts_pass_their_tests_and_have_runbooks() {
    run(Command::new("promtool").args(["test", "rules"]).arg(repository("deploy/tests/alerts.yaml"))).unwrap();
    let all = "--set=monitoring.serviceMonitor=true,monitoring.prometheusRule=true,monitoring.dashboard=true,monitoring.labels.team=a";
    let rendered = run(Command::new("helm")
        .args(["template", all, "--show-only=templates/monitoring.yaml"])
        .arg(repository("deploy/helm/tapp")))
    .unwrap();
    let objects = serde_saphyr::from_multiple::<Value>(&rendered).unwrap();
    let [monitor, rule, dashboard] = ["ServiceMonitor", "PrometheusRule", "ConfigMap"]
        .map(|kind| objects.iter().find(|object| object["kind"] == kind).unwrap());
    assert!([monitor, rule, dashboard].iter().all(|object| object["metadata"]["labels"]["team"] == "a"));
    assert!(serde_json::from_str::<Value>(text(&dashboard["data"]["tapp.json"])).is_ok());
    let alerts = items(&rule["spec"]["groups"][0]["rules"]);
    assert_eq!(alerts.len(), 5);
    for alert in alerts.iter().map(|alert| text(&alert["alert"])) {
        assert_has(&read("deploy/tests/alerts.yaml"), &format!("alertname: {alert}"));
        assert_has(&read("docs/runbook.md"), &format!("## {alert}\n"));
    }
}
