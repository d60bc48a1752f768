use serde_json::{Value, json};
use std::time::Duration;
use tapp_api::names::GATE;
use tapp_planner::{action::Verb, cache::Kind};
use tapp_sim::{
    kubelet::get_condition,
    world::{InFlightRequest, World, template},
};
use tapp_state::model::template::{items, text};

pub use tapp_sim::kubelet::{NEW_MINOR, OLD_MINOR};

pub const MINUTE: Duration = Duration::from_mins(1);

pub fn start_on(minor: u32, replicas: u32) -> World {
    let mut world = World::new(
        json!({ "replicas": replicas, "template": template(&["v1"]), "updateStrategy": { "prePull": false } }),
        minor,
    );
    run_to_completion(&mut world);
    world
}

pub fn start(replicas: u32) -> World {
    start_on(NEW_MINOR, replicas)
}

pub fn run_to_completion(world: &mut World) {
    world.run_for(5 * MINUTE, true);
    world.assert_converged();
    assert_eq!(world.get_reason(), "Complete");
}

pub fn set_tag(world: &mut World, tag: &str) {
    world.edit(|spec| spec["template"] = template(&[tag]));
}

/// Runs until the controller sends such a request, and leaves it unsent as the only call.
pub fn run_until_sent(world: &mut World, verb: Verb) -> InFlightRequest {
    for _ in 0..1000 {
        world.deliver_all();
        world.plan(usize::MAX);
        let is_expected = |sent: &InFlightRequest| sent.get_verb() == verb;
        while let Some(at) = world.in_flight.iter().position(|sent| !is_expected(sent)) {
            world.advance_request(at);
        }
        if let Some(sent) = world.in_flight.first() {
            return sent.clone();
        }
        world.settle_kubelets();
        world.advance_time(Duration::from_millis(100));
    }
    panic!("it never sends {verb}");
}

/// Patches web-0 to the tag, and leaves the kubelet unaware.
pub fn patch_before_kubelet_sync(world: &mut World, tag: &str) {
    set_tag(world, tag);
    run_until_sent(world, Verb::PatchPod);
    world.settle_controller();
}

pub fn list_gates(world: &World) -> Vec<&str> {
    world.list_pod_names().iter().map(|pod| text(&get_condition(world.get_pod(pod), GATE)["status"])).collect()
}

pub fn list_restart_counts(world: &World) -> Vec<u64> {
    world
        .list_pod_names()
        .iter()
        .filter_map(|pod| world.get_pod(pod)["status"]["containerStatuses"][0]["restartCount"].as_u64())
        .collect()
}

pub fn get_uid(world: &World, pod: &str) -> Value {
    world.get_pod(pod)["metadata"]["uid"].clone()
}

pub fn start_with_spec(spec: Value) -> World {
    let mut world = World::new(spec, NEW_MINOR);
    run_to_completion(&mut world);
    world
}

pub fn list_uids(world: &World) -> Vec<Value> {
    world.list_pod_names().iter().map(|pod| get_uid(world, pod)).collect()
}

pub fn build_claim_templates(names: &[&str]) -> Value {
    names.iter().map(|name| json!({ "metadata": { "name": name }, "spec": {} })).collect()
}

/// The names of the claims that the pods mount.
pub fn list_mounted_claims(world: &World) -> Vec<&str> {
    let volumes = world.server.list_objects(Kind::Pod).flat_map(|pod| items(&pod["spec"]["volumes"]));
    volumes.map(|volume| text(&volume["persistentVolumeClaim"]["claimName"])).collect()
}

pub fn bind_claims(world: &mut World) {
    for name in world.server.list_names(Kind::PersistentVolumeClaim) {
        world.server.change(Kind::PersistentVolumeClaim, &name, |claim| claim["status"]["phase"] = "Bound".into());
    }
}

/// A template that mounts `volume`, and defines it if `has_empty_dir`.
pub fn build_template(volume: &str, has_empty_dir: bool) -> Value {
    let mut template = template(&["v1"]);
    template["spec"]["containers"][0]["volumeMounts"] = json!([{ "name": volume, "mountPath": "/data" }]);
    if has_empty_dir {
        template["spec"]["volumes"] = json!([{ "name": volume, "emptyDir": {} }]);
    }
    template
}

/// A template that mounts each of `volumes`, the first as the app's data.
pub fn build_template_with_mounts(volumes: &[&str]) -> Value {
    let mut template = template(&["v1"]);
    let mount = |(index, name)| json!({ "name": name, "mountPath": format!("/data{index}") });
    template["spec"]["containers"][0]["volumeMounts"] = volumes.iter().enumerate().map(mount).collect();
    template
}

pub fn start_with_mounts(replicas: u32, volumes: &[&str], customize: impl FnOnce(&mut Value)) -> World {
    let (template, claims) = (build_template_with_mounts(volumes), build_claim_templates(volumes));
    let mut spec = json!({ "replicas": replicas, "template": template, "volumeClaimTemplates": claims });
    customize(&mut spec);
    let mut world = start_with_spec(spec);
    bind_claims(&mut world);
    world
}

pub fn set_claim_templates(world: &mut World, names: &[&str]) {
    world.edit(|spec| spec["volumeClaimTemplates"] = build_claim_templates(names));
    world.run_for(MINUTE, true);
}

/// The tag of each pod's first container.
pub fn list_tags(world: &World) -> Vec<&str> {
    let images = world.server.list_objects(Kind::Pod).map(|pod| text(&pod["spec"]["containers"][0]["image"]));
    images.map(|image| image.trim_start_matches("app:")).collect()
}

pub fn get_message(world: &World) -> &str {
    text(&get_condition(world.get_tapp(), "Ready")["message"])
}

pub fn set_hold(world: &mut World, pod: &str, is_held: bool) {
    world.server.change(Kind::Pod, pod, |pod| {
        pod["metadata"]["annotations"][tapp_api::names::annotation::HOLD] = is_held.to_string().into()
    });
}

#[track_caller]
pub fn assert_reports(world: &World, reason: &str, words: &str) {
    assert!(
        world.get_reason() == reason && get_message(world).contains(words),
        "{}: {}",
        world.get_reason(),
        get_message(world)
    );
}
