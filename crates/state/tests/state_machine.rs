//! The rows of the state machine, and the barriers of a group.

use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tapp_api::names::{GATE, annotation, label};
use tapp_state::{
    Time,
    diff::{Capabilities, PodUpdate, compute_pod_update, diff_templates},
    group::{compute_deletion_steps, compute_ready_steps, compute_update_steps},
    model::{pod_index::PodIndex, template::Template},
    patch::DeletionReason,
    state_machine::{DesiredPodState, Step, compute_next_step},
    tracked_pod::{DisruptionLevel, TrackedPod},
};

const DRAIN: Duration = Duration::from_secs(2);

fn build_template(tag: &str, cpu: &str) -> Arc<Template> {
    let resources = json!({ "requests": { "cpu": cpu, "memory": "1Gi" } });
    Arc::new(Template::new(
        json!({ "spec": { "containers": [{ "name": "app", "image": format!("app:{tag}"), "resources": resources }] } }),
    ))
}

/// A pod that serves on `app:1` with one CPU, after each of `changes`.
fn build_pod(changes: &[&str]) -> TrackedPod {
    let template = build_template("1", "1");
    let mut pod = template.json();
    let resources = pod["spec"]["containers"][0]["resources"].clone();
    pod["metadata"] = json!({ "generation": 1, "labels": { label::INSTANCE: "0", label::NAME: "web", label::TEMPLATE_HASH: template.hash.to_string() } });
    pod["spec"]["readinessGates"] = json!([{ "conditionType": GATE }]);
    pod["status"] = json!({
        "phase": "Running",
        "observedGeneration": 1,
        "conditions": [{ "type": GATE, "status": "True" }, { "type": "Ready", "status": "True", "observedGeneration": 1 }],
        "containerStatuses": [{ "name": "app", "containerID": "old", "ready": true, "started": true, "resources": resources, "state": { "running": {} } }],
    });
    changes.iter().for_each(|change| apply_change(&mut pod, change));
    let mut tracked = TrackedPod::new(PodIndex::for_leader(0), serde_json::from_value(pod).unwrap(), Time(0));
    tracked.in_flight_write = changes.contains(&"write in flight").then_some(DisruptionLevel::Drain);
    tracked.unconfirmed_write = changes.iter().find_map(|change| match *change {
        "unconfirmed patch" => Some(DisruptionLevel::Stop),
        "unconfirmed delete" => Some(DisruptionLevel::Delete),
        _ => None,
    });
    tracked
}

fn apply_change(pod: &mut Value, change: &str) {
    let baseline =
        json!({ "containers": { "app": { "image": "app:0", "imageID": "", "containerID": "old" } }, "patches": 1 });
    match change {
        "gate unset" => pod["status"]["conditions"][0]["type"] = "PodScheduled".into(),
        "gate closed" => {
            pod["status"]["conditions"][0] = json!({ "type": GATE, "status": "False", "reason": "Draining" })
        }
        "unready" => pod["status"]["conditions"][1]["status"] = "False".into(),
        "probe failing" => pod["status"]["containerStatuses"][0]["ready"] = false.into(),
        "patched" => pod["metadata"]["annotations"][annotation::BASELINE] = baseline.to_string().into(),
        "restarted" => pod["status"]["containerStatuses"][0]["containerID"] = "new".into(),
        "startup probe" => pod["spec"]["containers"][0]["startupProbe"] = json!({ "periodSeconds": 10 }),
        "terminating" => pod["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into(),
        "resize restarts" => {
            pod["spec"]["containers"][0]["resizePolicy"] =
                json!([{ "resourceName": "cpu", "restartPolicy": "RestartContainer" }])
        }
        "resize annotated" => {
            pod["metadata"]["annotations"][annotation::RESIZE] = r#"{"app":{"requests.cpu":"2"}}"#.into()
        }
        "resize sent" => pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "2".into(),
        "resize applied" => pod["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"] = "2".into(),
        "Deferred" | "Infeasible" => pod["status"]["conditions"]
            .as_array_mut()
            .unwrap()
            .push(json!({ "type": "PodResizePending", "reason": change })),
        "write in flight" | "unconfirmed patch" | "unconfirmed delete" => {}
        _ => panic!("unknown change: {change}"),
    }
}

fn build_update(tracked: &TrackedPod, tag: &str, cpu: &str) -> Arc<PodUpdate> {
    let to = build_template(tag, cpu);
    let diff = Arc::new(diff_templates(&build_template("1", "1"), &to, None, &[]));
    let capabilities =
        Capabilities { policy: Default::default(), resizes: true, resize_refusal: None, restarts_sidecars: true };
    Arc::new(compute_pod_update(&tracked.pod, to, diff, &capabilities))
}

/// The variant's name, and the second at which a wait ends.
fn format_step(step: &Step) -> String {
    let get_name = |debug: String| debug.split(|character: char| !character.is_alphabetic()).next().unwrap().to_owned();
    match step {
        Step::Write(write) => get_name(format!("{write:?}")),
        Step::Wait { reason, requeue_at } => {
            format!(
                "wait: {}{}",
                get_name(format!("{reason:?}")),
                requeue_at.map_or_default(|time| format!(" until {}", time.0 / 1000))
            )
        }
        Step::Done => "Done".into(),
    }
}

#[test]
fn each_row_has_its_step() {
    let table: &[(&str, &[&str], u64, &str)] = &[
        ("new image", &["write in flight"], 0, "wait: Response"),
        ("new image", &["unconfirmed patch"], 0, "Fence"),
        ("ready", &["unconfirmed delete"], 0, "Delete"),
        ("new image", &["terminating"], 0, "Done"),
        ("ready", &[], 0, "Done"),
        ("ready", &["gate unset", "unready"], 0, "OpenGate"),
        ("ready", &["gate closed"], 0, "wait: StillReady until 10"),
        ("ready", &["gate closed"], 10, "OpenGate"),
        ("ready", &["gate closed", "unready"], 0, "OpenGate"),
        ("ready", &["gate closed", "unready", "patched"], 600, "wait: Restart"),
        ("ready", &["gate closed", "unready", "patched", "restarted"], 0, "OpenGate"),
        (
            "ready",
            &["gate closed", "unready", "patched", "restarted", "startup probe"],
            0,
            "wait: StartupProbe until 15",
        ),
        ("same template", &[], 0, "Done"),
        ("new image", &[], 0, "CloseGate"),
        ("new image", &["unready"], 0, "wait: Ready until 10"),
        ("new image", &["unready", "probe failing"], 0, "CloseGate"),
        ("new image", &["gate closed"], 600, "wait: StillReady"),
        ("new image", &["gate closed", "unready"], 1, "wait: Drain until 2"),
        ("new image", &["gate closed", "unready"], 2, "Patch"),
        ("new image", &["gate closed", "unready", "patched"], 0, "Patch"),
        ("resize", &[], 0, "AnnotateResize"),
        ("resize", &["resize annotated"], 0, "Resize"),
        ("resize", &["resize annotated", "resize restarts"], 0, "CloseGate"),
        ("resize", &["resize annotated", "resize restarts", "gate closed", "unready"], 2, "Resize"),
        ("resize", &["resize annotated", "resize sent"], 0, "wait: Resize"),
        ("resize", &["resize annotated", "resize sent", "Infeasible"], 0, "wait: ResizeRefused"),
        ("resize", &["resize annotated", "resize sent", "Deferred"], 0, "wait: ResizeRefused"),
        ("resize", &["resize annotated", "resize sent", "Deferred", "resize restarts"], 0, "WithdrawResize"),
        ("resize", &["resize annotated", "resize sent", "resize applied"], 0, "Patch"),
        ("resize and new image", &["resize annotated"], 0, "Resize"),
        ("resize and new image", &["resize annotated", "resize sent", "resize applied"], 0, "CloseGate"),
        ("deleted", &[], 0, "CloseGate"),
        ("deleted", &["unready", "probe failing"], 0, "Delete"),
        ("deleted", &["gate closed"], 0, "wait: StillReady until 32"),
        ("deleted", &["gate closed"], 32, "Delete"),
        ("deleted", &["gate closed", "unready"], 0, "wait: Drain until 2"),
        ("deleted", &["gate closed", "unready"], 2, "Delete"),
    ];
    for (goal, changes, seconds, expected) in table {
        let tracked = build_pod(changes);
        let update = build_update(
            &tracked,
            if goal.contains("image") { "2" } else { "1" },
            if goal.contains("resize") { "2" } else { "1" },
        );
        let desired = match *goal {
            "ready" => DesiredPodState::Ready,
            "deleted" => DesiredPodState::Deleted(&DeletionReason::Excess, DRAIN),
            _ => DesiredPodState::Updated(&update, DRAIN),
        };
        let step = compute_next_step(&tracked, &desired, Time(seconds * 1000));
        assert_eq!(format_step(&step), *expected, "{goal}: {changes:?} at {seconds} s");
    }
}

#[test]
fn group_waits_at_each_barrier() {
    let (drained, now) = (&["gate closed", "unready"][..], Time(2000));
    let format_steps = |steps: Vec<Step>| Vec::from_iter(steps.iter().map(format_step));
    let compute_update = |members: [(&[&str], &str, &str); 2]| {
        let pods = members.map(|(changes, ..)| build_pod(changes));
        let updates = [0, 1].map(|index| build_update(&pods[index], members[index].1, members[index].2));
        format_steps(compute_update_steps(&pods, &updates, DRAIN, now))
    };
    // A member that does not change is drained too, and no container is stopped before that.
    assert_eq!(compute_update([(drained, "2", "1"), (&[], "1", "1")]), ["Done", "CloseGate"]);
    assert_eq!(compute_update([(drained, "2", "1"), (drained, "1", "1")]), ["Patch", "Done"]);
    assert_eq!(compute_update([(&[], "2", "1"), (&[], "1", "2")]), ["Done", "AnnotateResize"]);

    let pods = [build_pod(drained), build_pod(&[])];
    assert_eq!(format_steps(compute_deletion_steps(&pods, &DeletionReason::Excess, DRAIN, now)), ["Done", "CloseGate"]);
    let pods = [build_pod(drained), build_pod(&["gate closed", "unready", "patched"])];
    assert_eq!(format_steps(compute_ready_steps(&pods, now)), ["Done", "wait: Restart"]);
}
