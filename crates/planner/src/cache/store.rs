//! Objects of one kind, by name.

use crate::spec::{Claim, StoredRevision};
use std::{collections::BTreeMap, sync::Arc};
use tapp_state::model::{meta::Identity, pod::Pod};

/// An object with a name and a version.
pub trait Versioned {
    /// Its name, UID and version.
    fn get_identity(&self) -> &Identity;
}

impl Versioned for Pod {
    fn get_identity(&self) -> &Identity {
        &self.identity
    }
}

impl Versioned for Claim {
    fn get_identity(&self) -> &Identity {
        &self.identity
    }
}

impl Versioned for StoredRevision {
    fn get_identity(&self) -> &Identity {
        &self.identity
    }
}

/// The newest version of each object. It reads like a map from names.
#[derive(Clone, Debug)]
pub struct Store<T>(BTreeMap<String, Arc<T>>);

/// What `Store::upsert_if_newer` did.
pub(super) enum Upsert<T> {
    Inserted,
    Replaced(Arc<T>),
    Ignored,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Store(BTreeMap::new())
    }
}

impl<T> std::ops::Deref for Store<T> {
    type Target = BTreeMap<String, Arc<T>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: Versioned> Store<T> {
    pub(super) fn upsert_if_newer(&mut self, object: Arc<T>) -> Upsert<T> {
        let identity = object.get_identity();
        if !identity.supersedes(self.0.get(&identity.name).map(|cached| cached.get_identity())) {
            return Upsert::Ignored;
        }
        self.0.insert(identity.name.clone(), object).map_or(Upsert::Inserted, Upsert::Replaced)
    }

    /// Removes the object of that name, unless it is newer than the `deleted` one.
    pub(super) fn remove_unless_newer(&mut self, deleted: &Identity) -> Option<Arc<T>> {
        self.0.get(&deleted.name).filter(|cached| cached.get_identity().is_deleted_by(deleted))?;
        self.0.remove(&deleted.name)
    }

    /// Removes and returns the objects that match `predicate`.
    pub(super) fn extract(&mut self, predicate: impl Fn(&T) -> bool) -> Vec<Arc<T>> {
        self.0.extract_if(.., |_, object| predicate(object)).map(|(_, object)| object).collect()
    }

    /// For fields that we derive. The version stays the same.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Arc<T>> {
        self.0.values_mut()
    }
}
