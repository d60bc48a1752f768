//! The watched objects, each kept under the TApp that it concerns. The newer version wins, however it arrived.

mod action_results;
mod dependents;
mod entry;
mod history;
mod node_templates;
mod pods;
mod snapshot;
mod store;
mod tapp;
mod terminal_pods;
mod watch;

pub use {dependents::*, pods::Timing, snapshot::*, store::*, tapp::*, watch::*};
pub(crate) use {
    history::*,
    pods::{PrePullPod, follows_revision, get_actual_revision, has_all_members},
    terminal_pods::*,
};

use crate::spec::Claim;
use entry::Entry;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};
use tapp_state::{
    Key, Time,
    model::{
        meta::{Identity, Version},
        pod::Pod,
        pod_index::PodIndex,
    },
};

/// Everything that we know of the cluster.
#[derive(Clone, Debug, Default)]
pub struct Cache {
    entries: BTreeMap<Key, Entry>,
    /// By `Kind`.
    watches: [WatchState; 4],
    /// UIDs that a response said are gone, until the watch says so too.
    deleted_uids: HashMap<String, Kind>,
    has_regressed: bool,
    changed_keys: BTreeSet<Key>,
    timings: Vec<Timing>,
}

impl Cache {
    /// A TApp, with its revisions and claims.
    pub fn get(&self, key: &Key) -> Option<(&CachedTApp, &DependentObjects)> {
        let entry = self.entries.get(key)?;
        Some((entry.tapp.as_deref()?, &entry.dependents))
    }

    pub(crate) fn get_tapp_mut(&mut self, key: &Key) -> Option<&mut CachedTApp> {
        self.entries.get_mut(key)?.tapp.as_deref_mut()
    }

    /// In order of namespace and name.
    pub fn list_tapps(&self) -> impl Iterator<Item = &CachedTApp> {
        self.entries.values().filter_map(|entry| entry.tapp.as_deref())
    }

    /// Whether `kind` has been listed in full at least once. Until then, an object that we lack may exist.
    pub fn has_listed(&self, kind: Kind) -> bool {
        self.watches[kind as usize].has_listed
    }

    /// Whether every kind has been listed.
    pub fn has_listed_all(&self) -> bool {
        self.watches.iter().all(|watch| watch.has_listed)
    }

    /// Whether every kind has been listed, and no watch is refused.
    pub fn is_healthy(&self, now: Time) -> bool {
        let is_refused = |watch: &WatchState| watch.get_failure(now).is_some_and(|failure| failure.error.is_refusal);
        self.has_listed_all() && !self.watches.iter().any(is_refused)
    }

    /// The newest version of `kind` that we have seen.
    pub fn get_observed_version(&self, kind: Kind) -> Version {
        self.watches[kind as usize].newest_version
    }

    /// Whether a list has shown an older version of an object than we had before, as after a restore of etcd. Newer
    /// no longer means later then, so the cache must be discarded.
    pub fn has_regressed(&self) -> bool {
        self.has_regressed
    }

    /// The TApps that have changed, or gone, since the last call.
    pub fn take_changed_keys(&mut self) -> BTreeSet<Key> {
        std::mem::take(&mut self.changed_keys)
    }

    /// The durations that have ended since the last call.
    pub fn take_timings(&mut self) -> Vec<Timing> {
        std::mem::take(&mut self.timings)
    }

    /// `kind` is stale from now until `end_list`.
    pub fn begin_list(&mut self, kind: Kind) {
        let watch = &mut self.watches[kind as usize];
        (watch.listed_uids, watch.newest_version_before_list) = (Some(HashSet::new()), watch.newest_version);
    }

    /// A list reports no deletion, so whatever it lacked is gone.
    pub fn end_list(&mut self, kind: Kind, now: Time) {
        let Some(uids) = self.watches[kind as usize].end_list(now) else { return };
        self.deleted_uids.retain(|uid, other_kind| *other_kind != kind || uids.contains(uid));
        let cached = self.entries.values().flat_map(|entry| entry.list_identities(kind));
        let missing: Vec<_> = cached.filter(|identity| !uids.contains(&identity.uid)).cloned().collect();
        for identity in missing {
            self.remove(kind, &identity);
        }
        self.changed_keys.extend(self.entries.keys().cloned());
    }

    /// `kind` is stale from now until it has been listed again.
    pub fn record_watch_failure(&mut self, kind: Kind, error: WatchError, now: Time) {
        if self.watches[kind as usize].record_failure(error, now) {
            self.changed_keys.extend(self.entries.keys().cloned());
        }
    }

    /// Takes an object from a list or a watch.
    pub fn observe(&mut self, object: WatchedObject, now: Time) {
        let (kind, identity) = object.get_identity();
        let version = identity.version;
        self.has_regressed |= self.is_regression(kind, identity);
        self.advance_watch(kind, version);
        self.record_listed(kind, identity);
        let location = if let WatchedObject::Pod(pod) = &object { locate_pod(pod) } else { None };
        self.upsert(object, now);
        if let Some((key, index)) = location
            && let Some(tapp) = self.get_tapp_mut(&key)
        {
            tapp.confirm_pod(index, version);
        }
    }

    /// Takes a deletion from a watch.
    pub fn observe_deletion(&mut self, object: WatchedObject, now: Time) {
        let (kind, identity) = object.get_identity();
        let identity = identity.clone();
        self.advance_watch(kind, identity.version);
        self.deleted_uids.remove(&identity.uid);
        // Its last state may be the only sign that it had finished.
        if matches!(&object, WatchedObject::Pod(pod) if pod.is_terminal()) {
            self.upsert(object, now);
        }
        self.remove(kind, &identity);
    }

    fn is_regression(&self, kind: Kind, listed: &Identity) -> bool {
        let watch = &self.watches[kind as usize];
        if watch.listed_uids.is_none() || listed.version >= watch.newest_version_before_list {
            return false;
        }
        let mut cached = self
            .list_candidate_entries(&listed.namespace, &listed.name)
            .filter_map(|(_, entry)| entry.get_identity(kind, &listed.name));
        cached.any(|cached| listed.version < cached.version && cached.version <= watch.newest_version_before_list)
    }

    fn advance_watch(&mut self, kind: Kind, version: Version) {
        let watch = &mut self.watches[kind as usize];
        watch.version = version.max(watch.version);
    }

    fn record_listed(&mut self, kind: Kind, identity: &Identity) {
        if let Some(uids) = &mut self.watches[kind as usize].listed_uids {
            uids.insert(identity.uid.clone());
        }
    }

    /// Takes a response with an object that our request brought into the watch's view. Returns whether it was newer.
    fn upsert_created(&mut self, object: WatchedObject, now: Time) -> bool {
        let (kind, identity) = object.get_identity();
        self.record_listed(kind, identity);
        self.upsert_response(object, now)
    }

    /// Takes a response with a cached object. If a list has since lacked it, no watch reports its deletion again.
    fn upsert_changed(&mut self, key: &Key, object: WatchedObject, now: Time) {
        let (kind, identity) = object.get_identity();
        if self
            .entries
            .get(key)
            .and_then(|entry| entry.get_identity(kind, &identity.name))
            .is_some_and(|cached| cached.uid == identity.uid)
        {
            self.upsert_response(object, now);
        }
    }

    fn upsert_response(&mut self, object: WatchedObject, now: Time) -> bool {
        let (kind, identity) = object.get_identity();
        let watch = &self.watches[kind as usize];
        let is_newer = watch.listed_uids.is_some() || identity.version > watch.version;
        if is_newer {
            self.upsert(object, now);
        }
        is_newer
    }

    /// A response said that the object no longer exists.
    fn record_deleted(&mut self, kind: Kind, identity: &Identity) {
        let cached = self
            .list_candidate_entries(&identity.namespace, &identity.name)
            .find_map(|(_, entry)| entry.list_identities(kind).find(|cached| cached.uid == identity.uid).cloned());
        if let Some(cached) = cached {
            self.deleted_uids.insert(cached.uid.clone(), kind);
            self.remove(kind, &cached);
        }
    }

    fn upsert(&mut self, object: WatchedObject, now: Time) {
        let (kind, identity) = object.get_identity();
        let watch = &mut self.watches[kind as usize];
        watch.newest_version = watch.newest_version.max(identity.version);
        if self.deleted_uids.contains_key(&identity.uid) {
            return;
        }
        match object {
            WatchedObject::TApp(tapp) => {
                self.modify_entry(Key::new(&tapp.identity.namespace, &tapp.identity.name)).upsert_tapp(*tapp, now)
            }
            WatchedObject::Pod(pod) => self.upsert_pod(*pod, now),
            WatchedObject::Revision(stored) => {
                if let Some(tapp) = &stored.tapp {
                    self.modify_entry(Key::new(&stored.identity.namespace, tapp)).upsert_revision(*stored);
                }
            }
            WatchedObject::Claim(claim) => self.upsert_claim(*claim, None),
        }
    }

    fn upsert_pod(&mut self, pod: Pod, now: Time) {
        let Some(owner) = &pod.owner else { return self.remove(Kind::Pod, &pod.identity) };
        let key = Key::new(&pod.identity.namespace, &owner.name);
        // The watch repeats every response, which needs no new plan.
        let cached =
            PodIndex::from_pod_name(&owner.name, pod.name()).and_then(|index| self.get(&key)?.0.find_any_pod(index));
        if cached.is_none_or(|cached| cached.pod.identity != pod.identity) {
            let timings = self.modify_entry(key).upsert_pod(pod, now);
            self.timings.extend(timings);
        }
    }

    /// A claim is kept for the TApp that labels or owns it, and for any that has requested it by name.
    pub fn upsert_claim(&mut self, claim: Claim, requested_by: Option<&Key>) {
        let Identity { namespace, name, .. } = &claim.identity;
        let owner = claim.owners.iter().find(|owner| owner.is_tapp()).map(|owner| owner.name.as_str());
        let mut keys: BTreeSet<_> =
            claim.tapp.as_deref().into_iter().chain(owner).map(|tapp| Key::new(namespace, tapp)).collect();
        keys.extend(requested_by.cloned());
        let holders = self
            .list_candidate_entries(namespace, name)
            .filter(|(_, entry)| entry.dependents.claims.contains_key(name));
        keys.extend(holders.map(|(key, _)| key.clone()));
        let claim = Arc::new(claim);
        for key in keys {
            self.modify_entry(key).upsert_claim(claim.clone());
        }
    }

    /// The entries whose objects could have this name: each such name contains its TApp's.
    fn list_candidate_entries<'a>(
        &'a self,
        namespace: &'a str,
        name: &'a str,
    ) -> impl Iterator<Item = (&'a Key, &'a Entry)> {
        let in_namespace =
            self.entries.range(Key::new(namespace, "")..).take_while(move |(key, _)| &*key.namespace == namespace);
        in_namespace.filter(move |(key, _)| name.contains(&*key.name))
    }

    fn remove(&mut self, kind: Kind, identity: &Identity) {
        let keys: Vec<_> =
            self.list_candidate_entries(&identity.namespace, &identity.name).map(|(key, _)| key.clone()).collect();
        for key in keys {
            let Some(entry) = self.entries.get_mut(&key) else { continue };
            let has_changed = entry.remove(kind, identity);
            if entry.is_empty() {
                self.entries.remove(&key);
            }
            if has_changed {
                self.changed_keys.insert(key);
            }
        }
    }

    /// The entry, created if need be, and recorded as changed.
    fn modify_entry(&mut self, key: Key) -> &mut Entry {
        self.changed_keys.insert(key.clone());
        self.entries.entry(key).or_default()
    }
}

fn locate_pod(pod: &Pod) -> Option<(Key, PodIndex)> {
    let owner = pod.owner.as_ref()?;
    Some((Key::new(&pod.identity.namespace, &owner.name), PodIndex::from_pod_name(&owner.name, pod.name())?))
}
