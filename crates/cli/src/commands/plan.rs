//! `plan`: what applying a manifest would do. It only reads and dry-runs.

use super::apply::dry_run_apply;
use crate::{
    args::{Options, Plan, object_name},
    cluster::{Cluster, List, body_of, is_forbidden, only},
    manifests, output,
};
use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::ListParams;
use serde::Serialize;
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
};
use tapp_client::clock;
use tapp_planner::{
    action::{Action, ActionResult, get_collection},
    cache::{Cache, Snapshot},
    spec::{Claim, Settings},
    status::{ActionKind, ClaimAction, ClaimChange, Forecast, compute_forecast},
};
use tapp_state::model::{pod_index::format_ranges, template::text};

const QUESTIONS_AT_ONCE: usize = 8;
const CLAIMS_UNVERIFIED: &str = "which claims are created, detached or deleted";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Planned {
    namespace: String,
    name: String,
    steps: Vec<Step>,
    claims: Vec<ClaimChange>,
    most_down_at_once: u32,
    stall: Option<String>,
    /// What could not be checked, for want of rights.
    unverified: BTreeSet<&'static str>,
}

#[derive(Serialize)]
struct Step {
    instances: String,
    count: usize,
    action: ActionKind,
    because: String,
}

pub async fn run(options: &Options, plan: Plan) -> Result<ExitCode> {
    let manifests: Vec<_> = plan
        .files
        .iter()
        .map(|file| manifests::read(file))
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .collect();
    ensure!(!manifests.is_empty(), "there is no TApp in the input");
    let cluster = Cluster::connect(options).await?;
    let settings = Settings {
        can_resize: tapp_client::can_resize(&cluster.client).await.context("cannot reach the cluster")?,
        ..Settings::default()
    };
    let mut plans = Vec::new();
    for manifest in manifests {
        let own = manifest.tapp["metadata"]["namespace"].as_str().filter(|own| !own.is_empty());
        if let Some((own, given)) = own.zip(options.namespace.as_ref()).filter(|(own, given)| own != given) {
            bail!("{}: its namespace is {own}, and --namespace is {given}", manifest.place);
        }
        let cluster = Cluster {
            namespace: object_name(own.unwrap_or(&cluster.namespace)).context(manifest.place.clone())?,
            ..cluster.clone()
        };
        plans.push(
            plan_one(&cluster, &settings, manifest.tapp, plan.field_manager.as_deref())
                .await
                .context(manifest.place)?,
        );
    }
    match cluster.format {
        Some(format) => output::structured(format, &plans)?,
        None => plans.iter().enumerate().try_for_each(|(index, planned)| print(planned, index == 0))?,
    }
    let forbidden = plan.fail_on.iter().find(|action| plans.iter().any(|planned| planned.has_action(**action)));
    if let Some(action) = forbidden {
        let detach = if *action == ActionKind::Delete { " or a detach" } else { "" };
        output::complain(&format!("error: the plan has a {action}{detach} (--fail-on)"));
    }
    let claims_unknown = plans.iter().any(|planned| planned.unverified.contains(CLAIMS_UNVERIFIED));
    ensure!(
        !(claims_unknown && plan.fail_on.contains(&ActionKind::Delete)),
        "--fail-on delete needs the right to list persistentvolumeclaims"
    );
    Ok(if plans.iter().any(|planned| planned.stall.is_some()) { 1 } else { 2 * u8::from(forbidden.is_some()) }.into())
}

impl Planned {
    /// A claim that is detached or deleted counts as a `delete`: its pod loses the data either way.
    fn has_action(&self, action: ActionKind) -> bool {
        self.steps.iter().any(|step| step.action == action)
            || (action == ActionKind::Delete && self.claims.iter().any(|claim| claim.action != ClaimAction::Create))
    }
}

async fn plan_one(
    cluster: &Cluster,
    settings: &Settings,
    manifest: Value,
    field_manager: Option<&str>,
) -> Result<Planned> {
    let name = text(&manifest["metadata"]["name"]).to_owned();
    let mut unverified = BTreeSet::new();
    let tapp = dry_run_apply(cluster, &name, manifest, field_manager, &mut unverified).await?;
    let mut index = cluster.snapshot(&tapp, true).await?;
    load_claims(cluster, &mut index, &mut unverified).await?;
    let Forecast { instances, mut claims, stall, max_down, .. } = loop {
        let (app, stored) = only(&index)?;
        let mut forecast = compute_forecast(Snapshot::new(app, stored, settings, clock::now()));
        if forecast.requests.is_empty() {
            break forecast;
        }
        ask(cluster, settings, &mut index, std::mem::take(&mut forecast.requests), &mut unverified).await?;
    };

    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (id, outlook) in instances {
        let failure = || {
            only(&index)
                .ok()
                .and_then(|(app, _)| app.requests.failures.values().next())
                .map_or("", |failure| &failure.message)
        };
        let outlook = outlook.with_context(|| format!("cannot tell what happens to instance {id}: {}", failure()))?;
        alike.entry((outlook.kind, outlook.because)).or_default().push(id);
    }
    let mut alike: Vec<_> = alike.into_iter().collect();
    alike.sort_by_key(|(_, ids)| ids.first().copied());
    let step = |((action, because), ids): (_, Vec<_>)| Step {
        count: ids.len(),
        instances: format_ranges(ids),
        action,
        because,
    };
    if unverified.contains(CLAIMS_UNVERIFIED) {
        claims.retain(|claim| claim.action == ClaimAction::Detach);
    }
    let stall = stall.map(|stall| format!("{}: {}", stall.reason, stall.message));
    Ok(Planned {
        namespace: cluster.namespace.clone(),
        name,
        steps: alike.into_iter().map(step).collect(),
        claims,
        most_down_at_once: max_down,
        stall,
        unverified,
    })
}

/// Adds the claims that the TApp could name to the index, with our label or without.
async fn load_claims(cluster: &Cluster, index: &mut Cache, unverified: &mut BTreeSet<&str>) -> Result<()> {
    let (app, stored) = only(index)?;
    let has_claims = !app.spec.claims.is_empty()
        || stored.list_revisions().any(|(_, revision)| !revision.claims.is_empty())
        || app.instances.values().flatten().any(|member| !member.pod.claim_volumes.as_str().is_empty());
    if !has_claims {
        return Ok(());
    }
    let key = app.key.clone();
    let claims = get_collection::<PersistentVolumeClaim>(Some(&key.namespace));
    let result = cluster.send(claims.list(&ListParams::default())).await;
    if is_forbidden(&result) {
        unverified.insert(CLAIMS_UNVERIFIED);
        return Ok(());
    }
    let List::<Claim> { items } = serde_json::from_slice(&body_of(result)?)?;
    let templates = only(index)?.0.spec.claims.clone();
    for claim in items {
        let is_named =
            templates.iter().any(|template| template.parse_pod_index(&key.name, &claim.identity.name).is_some());
        index.upsert_claim(claim, is_named.then_some(&key));
    }
    Ok(())
}

async fn ask(
    cluster: &Cluster,
    settings: &Settings,
    index: &mut Cache,
    questions: Vec<Action>,
    unverified: &mut BTreeSet<&str>,
) -> Result<()> {
    let (app, _) = only(index)?;
    ensure!(questions.iter().all(Action::is_read_only), "a plan must not write");
    let (key, uid) = (app.key.clone(), app.identity.uid.clone());
    let send = |action: Action| {
        let request = app.build_request(&action, settings, clock::now());
        let body = request.as_ref().map_or_default(|request| request.body().clone());
        async move { (cluster.send(request).await, body, action) }
    };
    let answers: Vec<_> =
        futures::stream::iter(questions).map(send).buffer_unordered(QUESTIONS_AT_ONCE).collect().await;
    for (mut result, body, action) in answers {
        if is_forbidden(&result) {
            unverified.insert(match action {
                Action::Normalize(_) => "whether the templates differ in spelling only",
                Action::FetchNode(_) => "whether the kubelet restarts sidecars in place",
                Action::Compare { .. } | Action::Inspect(_) => {
                    "what admission has changed in pods of an unknown template"
                }
                _ => "that the server accepts the new pods",
            });
            // As if the server had accepted the object unchanged.
            if !body.is_empty() {
                result = ActionResult::Success(body);
            }
        }
        index.apply_action_result(&key, &uid, &action, &result, clock::now());
    }
    Ok(())
}

fn print(planned: &Planned, first: bool) -> Result<()> {
    if !first {
        output::line("")?;
    }
    output::line(&format!("tapp/{} in namespace {}", planned.name, planned.namespace))?;
    let row = |step: &Step| {
        [
            step.instances.clone(),
            if step.action == ActionKind::Restart { "restart in place".into() } else { step.action.to_string() },
            step.because.clone(),
        ]
    };
    if !planned.steps.is_empty() {
        output::table(["INSTANCES", "ACTION", "BECAUSE"], planned.steps.iter().map(row))?;
    }
    if !planned.claims.is_empty() {
        let rows =
            planned.claims.iter().map(|claim| [claim.name.clone(), claim.action.to_string(), claim.because.clone()]);
        output::table(["CLAIM", "ACTION", "BECAUSE"], rows)?;
    }
    output::line(&match (&planned.stall, planned.most_down_at_once) {
        (Some(stall), _) => format!("It would stall. {stall}"),
        (None, 0) => "No instance goes down for an update.".into(),
        (None, 1) => "1 instance goes down at a time.".into(),
        (None, count) => format!("Up to {count} instances go down at once."),
    })?;
    planned.unverified.iter().try_for_each(|what| output::line(&format!("Not verified, for want of rights: {what}.")))
}
