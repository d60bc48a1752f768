//! Checks that run on recordings of a real kubelet: every version of one pod through a few updates.

use crate::kubelet::{Kubelet, NEW_MINOR, OLD_MINOR, format_container_id, get_condition};
use serde_json::{Value, json};
use tapp_api::names::GATE;
use tapp_state::{
    Time,
    completion::{UpdateCompletion, check_update_completed},
    model::{
        pod::Pod,
        template::{items, text},
    },
};

/// The parts of a pod that a recording keeps.
pub fn strip_pod(pod: &Value) -> Value {
    let pick = |object: &Value, keys: &[&str]| {
        keys.iter().filter(|key| !object[**key].is_null()).map(|key| (*key, object[*key].clone())).collect::<Value>()
    };
    let each = |list: &Value, keys: &[&str]| items(list).iter().map(|item| pick(item, keys)).collect::<Value>();
    let mut strip_pod = json!({
        "metadata": pick(&pod["metadata"], &["name", "generation", "annotations"]),
        "spec": pick(&pod["spec"], &["readinessGates", "restartPolicy", "terminationGracePeriodSeconds"]),
        "status": pick(&pod["status"], &["phase", "observedGeneration"]),
    });
    strip_pod["spec"]["containers"] = each(&pod["spec"]["containers"], &["name", "image"]);
    strip_pod["status"]["conditions"] =
        each(&pod["status"]["conditions"], &["type", "status", "reason", "observedGeneration"]);
    let statuses =
        ["name", "image", "imageID", "containerID", "ready", "started", "restartCount", "state", "lastState"];
    strip_pod["status"]["containerStatuses"] = each(&pod["status"]["containerStatuses"], &statuses);
    strip_pod
}

fn container(frame: &Value) -> &Value {
    &frame["status"]["containerStatuses"][0]
}

fn image(frame: &Value) -> &str {
    text(&frame["spec"]["containers"][0]["image"])
}

/// The machine must never call a restart done while status shows the old container, and must when the new one runs.
pub fn check_machine(frames: &[Value]) {
    let (mut patched_over, mut proofs) = (Value::Null, 0);
    for (index, pair) in frames.windows(2).enumerate() {
        let frame = &pair[1];
        if image(frame) != image(&pair[0]) {
            patched_over = container(&pair[0])["containerID"].clone();
        }
        let pod: Pod = serde_json::from_value(frame.clone()).expect("a pod");
        if pod.managed.baseline.is_none() {
            continue;
        }
        assert!(!pod.ready, "frame {index}: Ready while it restarts");
        let proof = check_update_completed(&pod, Time(0));
        match container(frame)["containerID"] == patched_over {
            true => assert_eq!(proof, UpdateCompletion::Incomplete, "frame {index}"),
            false if container(frame)["state"]["running"].is_object() => {
                assert_ne!(proof, UpdateCompletion::Incomplete, "frame {index}")
            }
            false => {}
        }
        proofs += usize::from(proof != UpdateCompletion::Incomplete);
    }
    assert!(proofs >= 2, "the recording has too few restarts");
}

/// Given the same writes, the model must come to rest where the real kubelet did.
pub fn check_model(frames: &[Value]) {
    let input = |frame: &Value| (image(frame).to_owned(), get_condition(frame, GATE)["status"].clone());
    let first_ready =
        frames.iter().position(|frame| get_condition(frame, "Ready")["status"] == "True").expect("a Ready pod");
    let kubelet = Kubelet {
        minor: if frames[first_ready]["status"]["observedGeneration"].is_number() { NEW_MINOR } else { OLD_MINOR },
    };
    let (mut model, mut compared) = (frames[first_ready].clone(), 0);
    model["status"]["containerStatuses"][0]["containerID"] = format_container_id(image(&model), 0).into();
    model["status"]["containerStatuses"][0]["imageID"] = crate::kubelet::compute_image_id(image(&model)).into();

    let mut before = (frames[first_ready].clone(), model.clone());
    for stretch in frames[first_ready..].chunk_by(|a, b| input(a) == input(b)) {
        let real = &stretch[stretch.len() - 1];
        (model["spec"], model["metadata"]) = (real["spec"].clone(), real["metadata"].clone());
        let gate = items(&model["status"]["conditions"])
            .iter()
            .position(|condition| condition["type"] == GATE)
            .expect("a gate");
        model["status"]["conditions"][gate] = get_condition(real, GATE).clone();
        kubelet.settle(&mut model, "");
        // A crashing container has no rest.
        let crashing = [image(real), image(&before.0)].iter().any(|image| image.ends_with("crash"));
        let outcome = |now: &Value, then: &Value| {
            json!({
                "Ready": get_condition(now, "Ready")["status"],
                "observed": now["status"]["observedGeneration"] == now["metadata"]["generation"],
                "new container": crashing || container(now)["containerID"] != container(then)["containerID"],
                "new digest": crashing || container(now)["imageID"] != container(then)["imageID"],
                "names the image": crashing || container(now)["image"] == image(now) || container(now)["imageID"] == container(then)["imageID"],
                "running": crashing || container(now)["state"]["running"].is_object(),
            })
        };
        assert_eq!(outcome(&model, &before.1), outcome(real, &before.0), "model and kubelet, after {:?}", input(real));
        before = (real.clone(), model.clone());
        compared += 1;
    }
    assert!(compared >= 7, "the recording has too few steps");
}
