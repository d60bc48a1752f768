//! Records what the kubelet does at each step of an update. `crates/sim` replays the recordings with no cluster.

use crate::support::*;
use tapp_sim::recording::{check_machine, check_model, strip_pod};

fn record(scenario: &str, tags: &[&str]) {
    let test = Test::start();
    test.create(1, |spec| spec["updateStrategy"] = json!({ "prePull": false, "drainSeconds": 1 }));
    for tag in tags {
        test.set_image(&image(tag));
        _ = if ["missing", "crash"].contains(tag) {
            test.wait_says("InstancesFailing", "")
        } else {
            test.wait_says("Complete", "")
        };
    }
    test.wait_complete();
    let mut frames: Vec<_> = test.observer.sightings().iter().map(|seen| strip_pod(&seen.pod)).collect();
    frames.dedup();
    if std::env::var_os("TAPP_RECORD").is_some() {
        let path = format!("crates/sim/recordings/1.{}-{scenario}.jsonl", test.lab.minor_version().unwrap());
        std::fs::write(
            tapp_e2e::repository(&path),
            frames.iter().map(|frame| format!("{frame}\n")).collect::<String>(),
        )
        .unwrap();
    }
    check_machine(&frames);
    check_model(&frames);
}

#[test]
fn kubelet_on_new_and_same_digests() {
    record("digests", &["v1-alias", "v2"]);
}

#[test]
fn kubelet_on_bad_releases() {
    record("bad-releases", &["missing", "v3", "crash", "v2"]);
}
