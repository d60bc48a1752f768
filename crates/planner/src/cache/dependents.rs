//! The revisions and claims of one TApp.

use super::store::{Store, Upsert};
use crate::spec::{Claim, InstanceRevision, Revision, StoredRevision};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};
use tapp_state::model::{
    meta::Identity,
    pod::Pod,
    template::{Hash, Template},
};

/// The revisions and claims of one TApp, with indexes of them.
#[derive(Clone, Debug, Default)]
pub struct DependentObjects {
    pub(crate) claims: Store<Claim>,
    /// Counts the changes of `claims`.
    pub(crate) claim_change_count: u64,
    /// Those of `claims` that have a `former_claim_template`.
    pub(crate) former_claim_names: BTreeSet<String>,
    /// How many of `claims` have each `served_revision`.
    served_revision_counts: BTreeMap<InstanceRevision, usize>,
    pub(crate) revisions: Store<StoredRevision>,
    /// Every template of the revisions, each held once.
    pub templates: HashMap<Hash, Arc<Template>>,
}

impl DependentObjects {
    /// The template that the pod's label names, if a revision still has it.
    pub(crate) fn get_pod_template(&self, pod: &Pod) -> Option<&Arc<Template>> {
        self.templates.get(&pod.managed.template?)
    }

    /// The revisions that we can read, in no order.
    pub(crate) fn iter_revisions(&self) -> impl Iterator<Item = (&Arc<StoredRevision>, &Revision)> {
        self.revisions.values().filter_map(|stored| Some((stored, stored.revision.as_ref()?)))
    }

    /// The revisions that we can read, newest first.
    pub fn list_revisions(&self) -> std::vec::IntoIter<(&Arc<StoredRevision>, &Revision)> {
        let mut revisions: Vec<_> = self.iter_revisions().collect();
        revisions.sort_by_key(|(stored, _)| std::cmp::Reverse(stored.number));
        revisions.into_iter()
    }

    /// Whether a claim records that its instance served on `revision`.
    pub(crate) fn is_served_revision(&self, revision: &InstanceRevision) -> bool {
        self.served_revision_counts.contains_key(revision)
    }

    pub(super) fn upsert_claim(&mut self, claim: Arc<Claim>) {
        match self.claims.upsert_if_newer(claim.clone()) {
            Upsert::Ignored => return,
            Upsert::Replaced(old) => self.unindex_claim(&old),
            Upsert::Inserted => {}
        }
        self.claim_change_count += 1;
        if claim.record.former_claim_template.is_some() {
            self.former_claim_names.insert(claim.identity.name.clone());
        }
        if let Some(revision) = claim.record.served_revision {
            *self.served_revision_counts.entry(revision).or_default() += 1;
        }
    }

    /// Returns whether it was cached.
    pub(super) fn remove_claim(&mut self, deleted: &Identity) -> bool {
        let Some(claim) = self.claims.remove_unless_newer(deleted) else { return false };
        self.claim_change_count += 1;
        self.unindex_claim(&claim);
        true
    }

    fn unindex_claim(&mut self, claim: &Claim) {
        self.former_claim_names.remove(&claim.identity.name);
        if let Some(revision) = claim.record.served_revision {
            self.served_revision_counts.entry(revision).and_modify(|count| *count -= 1);
            self.served_revision_counts.retain(|_, count| *count > 0);
        }
    }

    pub(super) fn upsert_revision(&mut self, mut stored: StoredRevision) {
        for template in stored.revision.iter_mut().flat_map(|revision| revision.templates.values_mut()) {
            *template = self.templates.entry(template.hash).or_insert_with(|| template.clone()).clone();
        }
        self.revisions.upsert_if_newer(Arc::new(stored));
    }

    pub(super) fn remove_revision(&mut self, deleted: &Identity) -> Option<Arc<StoredRevision>> {
        let stored = self.revisions.remove_unless_newer(deleted)?;
        self.forget_unused_templates();
        Some(stored)
    }

    pub(super) fn forget_deleted_revisions(&mut self) {
        self.revisions.extract(|stored| stored.is_deleted);
        self.forget_unused_templates();
    }

    fn forget_unused_templates(&mut self) {
        let templates = self.iter_revisions().flat_map(|(_, revision)| revision.templates.values());
        let used: HashSet<_> = templates.map(|template| template.hash).collect();
        self.templates.retain(|hash, _| used.contains(hash));
    }
}
