//! Watches that deliver slim records, never whole objects.

use crate::clock;
use futures::{StreamExt, stream::LocalBoxStream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{
    Api, Client, Resource,
    core::{ApiResource, DynamicResourceScope, GroupVersionKind},
    runtime::watcher,
};
use serde::{Deserialize, Deserializer};
use std::{borrow::Cow, time::Duration};
use tapp_api::names::{self, label};
use tapp_planner::cache::{Cache, Kind, WatchError, WatchedObject};
use tapp_state::model::time::compute_backoff;
use tokio::time::Instant;

const INITIAL_BACKOFF: Duration = Duration::from_millis(200);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A list can succeed and its watch fail each time, so the backoff resets only after this long with no failure.
const BACKOFF_RESET_INTERVAL: Duration = Duration::from_mins(1);
/// The watcher limits how long a watch may be silent, but not a list.
const LIST_TIMEOUT: Duration = Duration::from_mins(1);

pub enum Event {
    ListBegins(Kind),
    Seen(WatchedObject),
    Deleted(WatchedObject),
    ListEnds(Kind),
    /// The stream has broken, and resumes where it was.
    Interrupted(Kind, String),
    /// The server no longer has the events to resume from, so a list follows.
    Expired(Kind),
    /// A list or a watch could not be started. A list follows, and until it ends the kind is stale.
    Failed(Kind, WatchError),
}

/// All that the controller needs.
pub fn all(client: &Client, namespace: Option<&str>) -> LocalBoxStream<'static, Event> {
    let paged = |size| watcher::Config::default().page_size(size);
    futures::stream::select_all([
        events::<{ Kind::TApp as u8 }>(client, namespace, paged(100)),
        events::<{ Kind::Pod as u8 }>(client, namespace, paged(250).labels(label::INSTANCE)),
        events::<{ Kind::ControllerRevision as u8 }>(client, namespace, paged(50).labels(label::NAME)),
        // The Go controller's claims have no label to select by. The index drops those of other workloads.
        events::<{ Kind::PersistentVolumeClaim as u8 }>(client, namespace, paged(250)),
    ])
    .boxed_local()
}

/// One TApp, and the pods that may be its own.
pub fn one(client: &Client, namespace: &str, name: &str) -> LocalBoxStream<'static, Event> {
    futures::stream::select(
        events::<{ Kind::TApp as u8 }>(
            client,
            Some(namespace),
            watcher::Config::default().fields(&format!("metadata.name={name}")),
        ),
        events::<{ Kind::Pod as u8 }>(client, Some(namespace), watcher::Config::default().labels(label::INSTANCE)),
    )
    .boxed_local()
}

impl Event {
    /// The error is that of a watch that failed. It is retried by itself.
    pub fn apply(self, cache: &mut Cache) -> Result<(), (Kind, String)> {
        match self {
            Event::ListBegins(kind) => cache.begin_list(kind),
            Event::Seen(object) => cache.observe(object, clock::now()),
            Event::Deleted(object) => cache.observe_deletion(object, clock::now()),
            Event::ListEnds(kind) => cache.end_list(kind, clock::now()),
            Event::Interrupted(kind, message) => return Err((kind, message)),
            Event::Expired(kind) => return Err((kind, "its resourceVersion has expired".into())),
            Event::Failed(kind, error) => {
                cache.record_watch_failure(kind, error.clone(), clock::now());
                return Err((kind, error.message));
            }
        }
        Ok(())
    }
}

fn events<const KIND: u8>(
    client: &Client,
    namespace: Option<&str>,
    config: watcher::Config,
) -> LocalBoxStream<'static, Event> {
    let group = match Slim::<KIND>::KIND {
        Kind::TApp => names::GROUP,
        Kind::ControllerRevision => "apps",
        Kind::Pod | Kind::PersistentVolumeClaim => "",
    };
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", &Slim::<KIND>::KIND.to_string()));
    let (client, config) = (client.clone(), config.timeout(120));
    let api: Api<Slim<KIND>> = match namespace {
        Some(namespace) => Api::namespaced_with(client, namespace, &resource),
        None => Api::all_with(client, &resource),
    };
    let watch = Watch {
        stream: watcher(api.clone(), config.clone()).boxed_local(),
        api,
        config,
        failure_count: 0,
        retry_at: None,
        listing: false,
    };
    futures::stream::unfold(watch, |mut watch| async move { Some((watch.next().await, watch)) }).boxed_local()
}

struct Watch<const KIND: u8> {
    api: Api<Slim<KIND>>,
    config: watcher::Config,
    stream: LocalBoxStream<'static, watcher::Result<watcher::Event<Slim<KIND>>>>,
    failure_count: u32,
    /// When to go on after the last failure.
    retry_at: Option<Instant>,
    listing: bool,
}

impl<const KIND: u8> Watch<KIND> {
    async fn next(&mut self) -> Event {
        let kind = Slim::<KIND>::KIND;
        if let Some(time) = self.retry_at.filter(|time| *time > Instant::now()) {
            tokio::time::sleep_until(time).await;
        }
        let item = match self.listing {
            true => tokio::time::timeout(LIST_TIMEOUT, self.stream.next()).await.ok().flatten(),
            false => self.stream.next().await,
        };
        let event = match item {
            Some(Ok(watcher::Event::Init)) => Event::ListBegins(kind),
            Some(Ok(watcher::Event::InitApply(slim) | watcher::Event::Apply(slim))) => Event::Seen(slim.object),
            Some(Ok(watcher::Event::InitDone)) => Event::ListEnds(kind),
            Some(Ok(watcher::Event::Delete(slim))) => Event::Deleted(slim.object),
            Some(Err(error)) => classify_error(kind, error),
            None => {
                Event::Failed(kind, WatchError { message: "the list did not finish in time".into(), is_refusal: false })
            }
        };
        match event {
            Event::ListBegins(_) => self.listing = true,
            Event::ListEnds(_) => self.listing = false,
            Event::Seen(_) | Event::Deleted(_) => {}
            Event::Interrupted(..) | Event::Expired(_) => self.back_off(),
            // A watch that resumes sends nothing to say so. The end of a list does.
            Event::Failed(..) => {
                self.stream = watcher(self.api.clone(), self.config.clone()).boxed_local();
                self.back_off();
            }
        }
        event
    }

    fn back_off(&mut self) {
        if self.retry_at.is_some_and(|time| time.elapsed() > BACKOFF_RESET_INTERVAL) {
            self.failure_count = 0;
        }
        self.retry_at = Some(Instant::now() + compute_backoff(INITIAL_BACKOFF, self.failure_count, MAX_BACKOFF));
        self.failure_count = self.failure_count.saturating_add(1);
    }
}

fn classify_error(kind: Kind, error: watcher::Error) -> Event {
    use watcher::Error::{InitialListFailed, WatchError as ErrorEvent, WatchFailed, WatchStartFailed};
    match &error {
        ErrorEvent(status) | WatchStartFailed(kube::Error::Api(status)) | WatchFailed(kube::Error::Api(status))
            if status.code == 410 =>
        {
            Event::Expired(kind)
        }
        ErrorEvent(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status))
        | WatchFailed(kube::Error::Api(status)) => Event::Failed(
            kind,
            WatchError { message: status.message.clone(), is_refusal: matches!(status.code, 401 | 403) },
        ),
        WatchFailed(_) => Event::Interrupted(kind, error.to_string()),
        _ => Event::Failed(kind, WatchError { message: error.to_string(), is_refusal: false }),
    }
}

/// One of our records, with as much metadata as the watcher needs to resume.
#[derive(Clone, Debug)]
struct Slim<const KIND: u8> {
    metadata: Box<ObjectMeta>,
    object: WatchedObject,
}

impl<const KIND: u8> Slim<KIND> {
    const KIND: Kind = Kind::from_repr(KIND).unwrap();
}

impl<'de, const KIND: u8> Deserialize<'de> for Slim<KIND> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = WatchedObject::deserialize(Self::KIND, deserializer)?;
        let resource_version = Some(object.get_identity().1.version.0.to_string());
        Ok(Slim { metadata: Box::new(ObjectMeta { resource_version, ..ObjectMeta::default() }), object })
    }
}

impl<const KIND: u8> Resource for Slim<KIND> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }
    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }
    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }
    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
