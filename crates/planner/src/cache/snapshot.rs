//! The read-only view of one TApp that every stage of a plan takes.

use super::{
    Cache,
    dependents::DependentObjects,
    history::RevisionHistory,
    tapp::CachedTApp,
    watch::{Kind, WatchFailure, WatchState},
};
use crate::{
    action::Freshness,
    spec::{Revision, Settings, Spec},
};
use strum::IntoEnumIterator;
use tapp_state::{
    Key, Time,
    model::pod_index::{Ordinal, PodIndex},
};

/// One TApp at one moment.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub(crate) tapp: &'a CachedTApp,
    pub(crate) dependents: &'a DependentObjects,
    pub(crate) spec: &'a Spec,
    pub(crate) settings: &'a Settings,
    pub(crate) now: Time,
    pub(crate) history: RevisionHistory<'a>,
    /// By `Kind`. Empty where the objects were read once, as by the plugin.
    watches: &'a [WatchState],
}

impl Cache {
    pub(crate) fn get_snapshot<'a>(&'a self, key: &Key, settings: &'a Settings, now: Time) -> Option<Snapshot<'a>> {
        let (tapp, dependents) = self.get(key)?;
        Some(Snapshot { watches: &self.watches, ..Snapshot::new(tapp, dependents, settings, now) })
    }
}

impl<'a> Snapshot<'a> {
    /// A view that takes its objects to be up to date.
    pub fn new(tapp: &'a CachedTApp, dependents: &'a DependentObjects, settings: &'a Settings, now: Time) -> Self {
        let history = RevisionHistory::new(tapp, dependents, now);
        Snapshot { tapp, dependents, spec: &tapp.spec, settings, now, history, watches: &[] }
    }

    pub(crate) fn format_pod_name(&self, index: PodIndex) -> String {
        index.format_pod_name(&self.tapp.key.name)
    }

    /// The name of the update revision's ControllerRevision.
    pub(crate) fn get_update_name(&self) -> &'a String {
        self.history.update_stored.map_or(&self.spec.revision_name, |stored| &stored.identity.name)
    }

    /// Whether the update revision gives the instance anything other than the stable revision does.
    pub(crate) fn is_changed_by_update(&self, ordinal: Ordinal) -> bool {
        self.differs_from_update(self.history.stable, ordinal)
    }

    pub(crate) fn differs_from_update(&self, revision: Option<&Revision>, ordinal: Ordinal) -> bool {
        revision.is_none_or(|revision| {
            revision.get_instance_revision(ordinal) != self.spec.revision.get_instance_revision(ordinal)
        })
    }

    /// The revisions that are or once were stable, and have not failed since.
    pub(crate) fn list_stable_revisions(&self) -> impl Iterator<Item = &'a Revision> + use<'a> {
        let stable = self.history.stable_stored.and_then(|stored| stored.revision.as_ref());
        let marked = self.dependents.iter_revisions().filter(|(stored, _)| stored.was_stable() && !stored.has_failed());
        stable.into_iter().chain(marked.map(|(_, revision)| revision))
    }

    pub(crate) fn get_watch(&self, kind: Kind) -> &'a WatchState {
        &self.watches[kind as usize]
    }

    /// The watches that this TApp depends on.
    fn list_watches(&self) -> impl Iterator<Item = (Kind, &'a WatchState)> + use<'a> {
        let has_claims = !self.spec.claims.is_empty() || !self.dependents.claims.is_empty();
        Kind::iter().zip(self.watches).filter(move |(kind, _)| has_claims || *kind != Kind::PersistentVolumeClaim)
    }

    /// Whether the watches in `required` are up to date.
    pub(crate) fn is_fresh(&self, required: Freshness) -> bool {
        let mut stale_kinds = self.list_watches().filter(|(_, watch)| watch.is_stale(self.now)).map(|(kind, _)| kind);
        match required {
            Freshness::None => true,
            Freshness::AllButPods => stale_kinds.all(|kind| kind == Kind::Pod),
            Freshness::All => stale_kinds.next().is_none(),
        }
    }

    pub(crate) fn list_watch_failures(&self) -> impl Iterator<Item = (Kind, &'a WatchFailure)> + use<'a> {
        let now = self.now;
        self.list_watches().filter_map(move |(kind, watch)| Some((kind, watch.get_failure(now)?)))
    }
}
