//! Names that users' scripts and dashboards read: the plugin's JSON keys, and the metrics.

use crate::support::*;
use std::collections::BTreeSet;

/// The path of every key in `value`. Items of a list share their list's path.
fn list_key_paths(value: &Value) -> BTreeSet<String> {
    let mut paths: BTreeSet<_> = items(value).iter().flat_map(list_key_paths).collect();
    for (key, child) in value.as_object().into_iter().flatten() {
        paths.insert(key.clone());
        paths.extend(list_key_paths(child).iter().map(|path| format!("{key}.{path}")));
    }
    paths
}

fn parse_words(text: &str) -> BTreeSet<String> {
    text.split_whitespace().map(String::from).collect()
}

#[test]
fn json_keys_of_the_plugin_do_not_change() {
    let test = Test::simulated();
    test.create(1, |spec| spec["updateStrategy"]["drainSeconds"] = 600.into());
    let claim = json!({ "metadata": { "name": "data" }, "spec": { "accessModes": ["ReadWriteOnce"] } });
    let manifest = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&manifest, test.manifest(1, |spec| spec["volumeClaimTemplates"] = json!([claim])).to_string())
        .unwrap();
    test.set_image(&image("v2"));
    test.wait_says("Updating", "draining");
    for (command, expected) in [
        ("get web", "id pod template revision phase updated node restarts containers containers.name containers.image containers.digest"),
        ("history web", "revision name created latest complete changes"),
        ("status web --watch=false", "complete stalled reason message desired done notes blockReasons inFlight inFlight.pod inFlight.phase inFlight.waitsFor"),
        (
            "plan -f -",
            "namespace name mostDownAtOnce stall unverified steps steps.instances steps.count steps.action steps.because
             claims claims.name claims.action claims.because",
        ),
    ] {
        // The exit code is not checked: `status` fails while the rollout is under way.
        let mut plugin = test.lab.command("kubectl-tapp");
        plugin.args(command.split(' ')).args(["-o", "json", "-n", &test.namespace]).stdin(manifest.reopen().unwrap());
        let output = plugin.output().unwrap();
        let value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{command}: {output:?}"));
        assert_eq!(list_key_paths(&value), parse_words(expected), "{command}");
    }
}

#[test]
fn metric_and_label_names_do_not_change() {
    let test = Test::simulated();
    test.create(2, |spec| spec["updateStrategy"]["drainSeconds"] = 600.into());
    test.set_image(&image("v2"));
    test.wait_says("Updating", "draining");
    test.edit(|spec| spec["progressDeadlineSeconds"] = 1.into());
    test.wait_says("ProgressDeadlineExceeded", "");

    let metrics = test.controller.as_ref().unwrap().get("/metrics").unwrap();
    let mut actual = BTreeSet::new();
    for sample in metrics.lines().filter_map(|line| line.strip_prefix("tapp_")?.split(' ').next()) {
        let (name, labels) = sample.split_once('{').unwrap_or((sample, ""));
        let label_names: Vec<_> = labels.split(',').filter_map(|label| Some(label.split_once('=')?.0)).collect();
        // The process collector's names are its library's, and a histogram is pinned by its buckets.
        if !name.starts_with("process_") && !name.ends_with("_sum") && !name.ends_with("_count") {
            actual.insert(format!("{name}{{{}}}", label_names.join(",")));
        }
    }
    let expected = "leader{} queue_depth{} api_requests_in_flight{} reconcile_duration_seconds_bucket{le}
        watch_errors_total{kind} api_requests_total{action,code} api_errors_total{cause}
        api_request_duration_seconds_bucket{action,le} updates_total{kind,outcome} stalls_total{reason}
        phase_duration_seconds_bucket{phase,le} out_of_service_seconds_bucket{le}
        instances_desired{namespace,tapp} instances_ready{namespace,tapp} instances_available{namespace,tapp}
        instances_updated{namespace,tapp} instances{namespace,phase,tapp} phase_age_seconds{namespace,phase,tapp}
        stalled{namespace,reason,tapp} digest_skew{namespace,tapp}";
    assert_eq!(actual, parse_words(expected));
}
