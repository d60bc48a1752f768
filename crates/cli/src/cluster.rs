//! Reads TApps, and changes them by the smallest patch.

use crate::{
    args::{DryRun, Format, Options, Target},
    output,
};
use anyhow::{Context, Result, bail};
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Pod};
use kube::api::{GetParams, ListParams, PatchParams};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tapp_api::names::label;
use tapp_client::clock;
use tapp_planner::{
    action::{
        ActionResult, Collection, FailureKind, Refuser, Request, build_json_patch, get_collection, get_tapp_collection,
        parse_refuser,
    },
    cache::{Cache, CachedTApp, DependentObjects, Kind, WatchedObject},
    spec::Spec,
};
use tapp_state::model::template::text;

#[derive(Clone)]
pub struct Cluster {
    pub client: kube::Client,
    pub namespace: String,
    pub format: Option<Format>,
}

#[derive(Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
}

impl Cluster {
    pub async fn connect(options: &Options) -> Result<Cluster> {
        let config = tapp_client::load_config(options.kubeconfig.as_deref(), options.context.clone()).await?;
        let namespace = options.namespace.clone().unwrap_or(config.default_namespace.clone());
        Ok(Cluster {
            client: tapp_client::connect(config, concat!("kubectl-tapp/", env!("CARGO_PKG_VERSION")))?,
            namespace,
            format: options.output,
        })
    }

    pub async fn send(&self, request: Request) -> ActionResult {
        tapp_client::send(&self.client, request).await.result
    }

    pub fn get_tapp_collection(&self) -> Collection {
        get_tapp_collection(Some(&self.namespace))
    }

    async fn list_objects<T: DeserializeOwned>(&self, collection: Collection, params: &ListParams) -> Result<Vec<T>> {
        let body = body_of(self.send(collection.list(params)).await)?;
        Ok(serde_json::from_slice::<List<T>>(&body)?.items)
    }

    pub async fn tapp_names(&self) -> Result<Vec<String>> {
        let tapps: Vec<tapp_state::model::meta::Object> =
            self.list_objects(self.get_tapp_collection(), &ListParams::default()).await?;
        Ok(tapps.into_iter().map(|tapp| tapp.metadata.name.into()).collect())
    }

    pub async fn find(&self, name: &str) -> Result<Option<Value>> {
        match self.send(self.get_tapp_collection().get(name, &GetParams::default())).await {
            ActionResult::NotFound(_) => Ok(None),
            ActionResult::Failed(_, message) if message.starts_with("HTTP 404") => {
                bail!("this cluster does not have the TApp CRD")
            }
            result => Ok(Some(serde_json::from_slice(&body_of(result)?)?)),
        }
    }

    pub async fn tapp(&self, name: &str) -> Result<Value> {
        match self.find(name).await? {
            Some(tapp) => Ok(tapp),
            None => {
                bail!("no TApp {name:?} in namespace {}; {}", self.namespace, output::choices(self.tapp_names().await?))
            }
        }
    }

    /// An index of the TApp, its revisions and, if asked, its pods.
    pub async fn snapshot(&self, tapp: &Value, with_pods: bool) -> Result<Cache> {
        let own = ListParams::default().labels(&format!("{}={}", label::NAME, text(&tapp["metadata"]["name"])));
        // Pods get our label only once our controller has seen them.
        let is_labelled = tapp["status"]["currentRevision"].is_string();
        let pod_params = if is_labelled { own.clone() } else { ListParams::default().labels(label::INSTANCE) };
        let namespace = Some(self.namespace.as_str());
        let pods = async {
            if with_pods {
                self.list_objects(get_collection::<Pod>(namespace), &pod_params).await
            } else {
                Ok(Vec::new())
            }
        };
        let revisions = self.list_objects(get_collection::<ControllerRevision>(namespace), &own);
        let (pods, revisions) = tokio::try_join!(pods, revisions)?;
        let mut index = Cache::default();
        let tapp = WatchedObject::parse(Kind::TApp, tapp.to_string().as_bytes())?;
        for object in [tapp]
            .into_iter()
            .chain(revisions.into_iter().map(WatchedObject::Revision))
            .chain(pods.into_iter().map(WatchedObject::Pod))
        {
            index.observe(object, clock::now());
        }
        Ok(index)
    }

    /// `change` edits the spec, and says what it did. It is run again if someone else edits the spec meanwhile.
    pub async fn edit(&self, target: &Target, change: impl Fn(&mut Value) -> Result<String>) -> Result<()> {
        self.edit_with_details(target, |spec| Ok((change(spec)?, Vec::new()))).await
    }

    /// Like `edit`, for a `change` that replaces values: it also returns a line for each.
    pub async fn edit_with_details(
        &self,
        target: &Target,
        change: impl Fn(&mut Value) -> Result<(String, Vec<String>)>,
    ) -> Result<()> {
        for _ in 0..5 {
            let old = self.tapp(&target.name).await?;
            let mut new = old.clone();
            let (done, details) = change(&mut new["spec"])?;
            let check = |tapp: &Value| Spec::parse(&target.name, &tapp["spec"].to_string()).error;
            if let (None, Some(error)) = (check(&old), check(&new)) {
                bail!("that would make the spec invalid: {error}");
            }
            if new == old {
                return self.report(target, "unchanged", &new);
            }
            if let Some(stored) = self.patch(target, &old, &new).await? {
                self.report(target, &done, &stored)?;
                for detail in details {
                    match self.format {
                        Some(_) => output::complain(&detail),
                        None => output::line(&format!("  {detail}"))?,
                    }
                }
                return Ok(());
            }
        }
        bail!("tapp/{} keeps being changed by someone else", target.name)
    }

    /// None if `old` is no longer what the server has.
    async fn patch(&self, target: &Target, old: &Value, new: &Value) -> Result<Option<Value>> {
        if target.dry_run == DryRun::Client {
            return Ok(Some(new.clone()));
        }
        let unchanged = ["uid", "generation"].map(
            |field| json!({ "op": "test", "path": format!("/metadata/{field}"), "value": old["metadata"][field] }),
        );
        let patch: Value =
            unchanged.into_iter().chain(json_patch::diff(old, new).iter().map(|operation| json!(operation))).collect();
        let request =
            build_json_patch(&self.get_tapp_collection(), &target.name, None, &target.get_patch_params(), patch);
        match self.send(request).await {
            ActionResult::Failed(FailureKind::Stale, _) => Ok(None),
            result => Ok(Some(serde_json::from_slice(&body_of(result)?)?)),
        }
    }

    pub fn report(&self, target: &Target, done: &str, tapp: &Value) -> Result<()> {
        let paused = tapp["spec"]["updateStrategy"]["paused"] == true && !["paused", "unchanged"].contains(&done);
        let remarks = [(paused, " (updates are paused)"), (target.dry_run != DryRun::None, " (dry run)")];
        let remarks: String = remarks.iter().filter(|(applies, _)| *applies).map(|(_, remark)| *remark).collect();
        let mut shown = tapp.clone();
        tapp_state::model::template::remove(&mut shown["metadata"], "managedFields");
        match self.format {
            Some(format) => output::structured(format, &shown),
            None => output::line(&format!("tapp/{} {done}{remarks}", target.name)),
        }
    }
}

impl Target {
    pub fn get_patch_params(&self) -> PatchParams {
        let field_manager = Some("kubectl-tapp".into());
        PatchParams { dry_run: self.dry_run != DryRun::None, field_manager, ..PatchParams::default() }
    }
}

pub fn is_forbidden(result: &ActionResult) -> bool {
    result.get_error().and_then(parse_refuser) == Some(Refuser::Authorizer)
}

pub fn body_of(result: ActionResult) -> Result<Vec<u8>> {
    match result {
        ActionResult::Success(body) => Ok(body),
        failed => bail!("{}", failed.get_error().unwrap_or_default()),
    }
}

/// The only TApp of a snapshot.
pub fn only(index: &Cache) -> Result<(&CachedTApp, &DependentObjects)> {
    index.list_tapps().next().and_then(|app| index.get(&app.key)).context("the TApp has been deleted")
}
