//! The API server, as far as the controller uses it: one namespace, and watches that can be read late.

use crate::kubelet::{PROBE_FAILURE, exceeds_node};
use crate::request::Request;
use http::Method;
use serde_json::{Value, json};
use std::{collections::BTreeMap, rc::Rc};
use tapp_planner::cache::Kind;
use tapp_state::model::template::{containers, containers_mut, items, remove, text};

pub const NAMESPACE: &str = "sim";

#[derive(Clone)]
pub struct Event {
    pub kind: Kind,
    pub object: Rc<Value>,
    pub deleted: bool,
}

#[derive(Clone, Default)]
pub struct Server {
    objects: BTreeMap<(Kind, String), Rc<Value>>,
    /// An object's version is its position here, from 1.
    pub events: Vec<Event>,
    pub refuses_pre_pull_pods: bool,
    /// As admission does from Kubernetes 1.36.
    pub refuses_oversized_resizes: bool,
    /// Creates that this names an error for are refused.
    pub policy: Option<Policy>,
    /// Admission sends every image to a mirror.
    pub mirrors: bool,
    /// An admission policy refuses our deletions of pods, other than pre-pull pods.
    pub refuses_pod_deletions: bool,
    /// Every pod has the annotation `PROBE_FAILURE`.
    probes_fail: bool,
    pub dead_node: Option<String>,
}

pub type Policy = fn(&Server, &Value) -> Option<&'static str>;

pub const MIRROR: &str = "mirror.example/";

/// Errors name their object, and a name can look like another error.
const MISLEADING_SUBJECT: &str = "pods \"access-denied-forbidden-0\"";

type HandlerResult = Result<Value, (u16, Value)>;

fn refuse<T>(code: u16, reason: &str, message: &str) -> Result<T, (u16, Value)> {
    Err((code, json!({ "kind": "Status", "reason": reason, "message": message })))
}

impl Server {
    pub fn get(&self, kind: Kind, name: &str) -> Option<&Rc<Value>> {
        self.objects.get(&(kind, name.to_owned()))
    }

    pub fn list_objects(&self, kind: Kind) -> impl Iterator<Item = &Rc<Value>> {
        self.objects
            .range((kind, String::new())..)
            .take_while(move |((of, _), _)| *of == kind)
            .map(|(_, object)| object)
    }

    pub fn list_names(&self, kind: Kind) -> Vec<String> {
        self.list_objects(kind).map(|object| text(&object["metadata"]["name"]).to_owned()).collect()
    }

    /// Stores the object if it differs, and returns it as stored.
    pub fn put(&mut self, kind: Kind, mut object: Value) -> Rc<Value> {
        let key = (kind, text(&object["metadata"]["name"]).to_owned());
        let (old, version) = (self.objects.get(&key), self.events.len() + 1);
        if let Some(old) = old.filter(|old| ***old == object) {
            return old.clone();
        }
        let generation = old.and_then(|old| old["metadata"]["generation"].as_u64()).unwrap_or(0);
        let respecified = old.is_none_or(|old| old["spec"] != object["spec"]);
        let metadata = &mut object["metadata"];
        (metadata["generation"], metadata["resourceVersion"]) =
            ((generation + u64::from(respecified)).into(), version.to_string().into());
        if old.is_none() {
            (metadata["uid"], metadata["namespace"]) = (format!("uid-{version}").into(), NAMESPACE.into());
        }
        let object = Rc::new(object);
        self.objects.insert(key, object.clone());
        self.events.push(Event { kind, object: object.clone(), deleted: false });
        object
    }

    pub fn change(&mut self, kind: Kind, name: &str, change: impl FnOnce(&mut Value)) {
        if let Some(mut object) = self.get(kind, name).map(|object| (**object).clone()) {
            change(&mut object);
            self.put(kind, object);
        }
    }

    pub fn remove(&mut self, kind: Kind, name: &str) {
        if let Some(mut object) = self.objects.remove(&(kind, name.to_owned())).map(Rc::unwrap_or_clone) {
            object["metadata"]["resourceVersion"] = (self.events.len() + 1).to_string().into();
            self.events.push(Event { kind, object: Rc::new(object), deleted: true });
        }
    }

    pub fn begin_deleting_pod(&mut self, name: &str) {
        self.change(Kind::Pod, name, |pod| pod["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z".into());
    }

    pub fn set_probes_fail(&mut self, probes_fail: bool) {
        self.probes_fail = probes_fail;
        for name in self.list_names(Kind::Pod) {
            self.change(Kind::Pod, &name, |pod| set_probe_failure(pod, probes_fail));
        }
    }

    pub fn handle(&mut self, request: &Request) -> (u16, Vec<u8>) {
        let (code, body) = self.route_request(request).map_or_else(|refusal| refusal, |object| (200, object));
        (code, serde_json::to_vec(&body).unwrap_or_default())
    }

    fn route_request(&mut self, request: &Request) -> HandlerResult {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let mut parts = path.split('/').skip_while(|part| *part != NAMESPACE).skip(1);
        let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        let kind = match parts.next() {
            Some("pods") => Kind::Pod,
            Some("tapps") => Kind::TApp,
            Some("controllerrevisions") => Kind::ControllerRevision,
            Some("persistentvolumeclaims") => Kind::PersistentVolumeClaim,
            Some(_) => return validate(&body["template"], query).map(|()| body),
            None => return Ok(self.build_node(path)),
        };
        let dry_run = query.contains("dryRun");
        let name = match (parts.next(), &request.method) {
            (Some(name), _) => name,
            (None, &Method::GET) => return Ok(json!({ "items": Vec::from_iter(self.list_objects(kind)) })),
            (None, _) => return self.create(kind, body, query),
        };
        let Some(mut object) = self.get(kind, name).map(|object| (**object).clone()) else {
            return refuse(404, "NotFound", &format!("{MISLEADING_SUBJECT} not found"));
        };
        match request.method {
            Method::GET => return Ok(object),
            Method::DELETE => return self.delete(kind, object, &body),
            _ if request.is_json_patch => apply(&mut object, &body)?,
            _ => merge(&mut object, body),
        }
        if path.ends_with("/resize") && self.refuses_oversized_resizes && exceeds_node(&object) {
            return refuse(403, "Forbidden", "node didn't have enough allocatable resources: cpu");
        }
        if kind == Kind::Pod {
            self.admit(&mut object);
        }
        Ok(if dry_run { object } else { (*self.put(kind, object)).clone() })
    }

    fn build_node(&self, path: &str) -> Value {
        let ready = if path.rsplit('/').next() == self.dead_node.as_deref() { "Unknown" } else { "True" };
        let conditions = json!([{ "type": "Ready", "status": ready }]);
        json!({ "status": { "nodeInfo": { "kubeletVersion": "v1.32.0" }, "conditions": conditions } })
    }

    fn admit(&self, pod: &mut Value) {
        for container in
            containers_mut(pod).filter(|container| self.mirrors && !text(&container["image"]).starts_with(MIRROR))
        {
            container["image"] = format!("{MIRROR}{}", text(&container["image"])).into();
        }
    }

    fn create(&mut self, kind: Kind, mut object: Value, query: &str) -> HandlerResult {
        if let Some(message) = self.policy.and_then(|policy| policy(self, &object)) {
            return refuse(403, "Forbidden", message);
        }
        if kind == Kind::Pod {
            validate(&object, query)?;
            if self.refuses_pre_pull_pods && object["metadata"]["labels"][tapp_api::names::label::PRE_PULL].is_string()
            {
                return refuse(403, "Forbidden", "exceeded quota");
            }
            self.admit(&mut object);
            set_probe_failure(&mut object, self.probes_fail);
            let id: usize = text(&object["metadata"]["labels"][tapp_api::names::label::INSTANCE]).parse().unwrap_or(0);
            if object["spec"]["nodeName"].is_null() {
                object["spec"]["nodeName"] = format!("node-{}", id % 2).into();
            }
            object["status"] =
                json!({ "phase": "Pending", "conditions": [{ "type": "PodScheduled", "status": "True" }] });
        }
        match self.get(kind, text(&object["metadata"]["name"])) {
            Some(_) => refuse(409, "AlreadyExists", &format!("{MISLEADING_SUBJECT} already exists")),
            None if query.contains("dryRun") => Ok(object),
            None => Ok((*self.put(kind, object)).clone()),
        }
    }

    fn delete(&mut self, kind: Kind, object: Value, options: &Value) -> HandlerResult {
        let name = text(&object["metadata"]["name"]);
        if options["preconditions"]["uid"] != object["metadata"]["uid"] {
            return refuse(409, "Conflict", "the UID precondition failed");
        }
        if kind == Kind::Pod
            && self.refuses_pod_deletions
            && object["metadata"]["labels"][tapp_api::names::label::PRE_PULL].is_null()
        {
            let message = format!(
                "pods \"{name}\" is forbidden: ValidatingAdmissionPolicy 'keep' with binding 'keep' denied request"
            );
            return refuse(422, "Invalid", &message);
        }
        if options["dryRun"].is_array() {
            return Ok(object);
        }
        if kind == Kind::Pod {
            self.begin_deleting_pod(name);
        }
        let last = self.get(kind, name).map(|object| (**object).clone()).unwrap_or_default();
        if kind != Kind::Pod || options["gracePeriodSeconds"] == 0 {
            self.remove(kind, name);
        }
        Ok(last)
    }
}

fn set_probe_failure(pod: &mut Value, is_failing: bool) {
    if is_failing {
        pod["metadata"]["annotations"][PROBE_FAILURE] = "true".into();
    } else if let Some(annotations) = pod["metadata"].get_mut("annotations") {
        remove(annotations, PROBE_FAILURE);
    }
}

fn validate(pod: &Value, query: &str) -> Result<(), (u16, Value)> {
    match query.contains("Strict") && containers(pod).any(|container| !container["misspelt"].is_null()) {
        true => refuse(400, "BadRequest", "strict decoding error: unknown field \"misspelt\""),
        false => Ok(()),
    }
}

fn apply(object: &mut Value, patch: &Value) -> Result<(), (u16, Value)> {
    for operation in items(patch) {
        // To the API server, a missing key equals null.
        let passes = match text(&operation["op"]) {
            "test" => *object.pointer(text(&operation["path"])).unwrap_or(&Value::Null) == operation["value"],
            _ => serde_json::from_value(operation.clone())
                .is_ok_and(|operation| json_patch::patch_unsafe(object, &[operation]).is_ok()),
        };
        if !passes {
            return refuse(422, "Invalid", "the server rejected our request due to an error in our request");
        }
    }
    Ok(())
}

/// A merge patch in which owners merge by UID.
fn merge(object: &mut Value, mut patch: Value) {
    let changed = patch["metadata"]["ownerReferences"].take();
    let kept = items(&object["metadata"]["ownerReferences"])
        .iter()
        .filter(|owner| items(&changed).iter().all(|other| other["uid"] != owner["uid"]));
    patch["metadata"]["ownerReferences"] =
        kept.chain(items(&changed).iter().filter(|owner| owner["$patch"].is_null())).cloned().collect();
    json_patch::merge(object, &patch);
}
