//! All that is kept under one TApp's name.

use super::{dependents::DependentObjects, pods::Timing, store::Store, tapp::CachedTApp, watch::Kind};
use crate::{
    action::RequestKey,
    spec::{Claim, ClaimTemplate, Revision, StoredRevision, TApp},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};
use tapp_state::{
    Time,
    model::{meta::Identity, pod::Pod, pod_index::PodIndex, template::Hash},
};

/// Claims and revisions can outlive their TApp, and pods can arrive before it, so they are kept by its name.
#[derive(Clone, Debug, Default)]
pub(super) struct Entry {
    pub tapp: Option<Box<CachedTApp>>,
    pub dependents: DependentObjects,
    /// Pods of a TApp of this name, but of another UID than `tapp`.
    unmatched_pods: Store<Pod>,
}

impl Entry {
    pub fn is_empty(&self) -> bool {
        self.tapp.is_none()
            && self.unmatched_pods.is_empty()
            && self.dependents.claims.is_empty()
            && self.dependents.revisions.is_empty()
    }

    pub fn list_identities(&self, kind: Kind) -> Box<dyn Iterator<Item = &Identity> + '_> {
        match kind {
            Kind::TApp => Box::new(self.tapp.iter().map(|tapp| &tapp.identity)),
            Kind::Pod => {
                let pods = self.tapp.iter().flat_map(|tapp| tapp.list_all_pods()).chain(self.unmatched_pods.values());
                Box::new(pods.map(|pod| &pod.identity))
            }
            Kind::ControllerRevision => Box::new(self.dependents.revisions.values().map(|revision| &revision.identity)),
            Kind::PersistentVolumeClaim => Box::new(self.dependents.claims.values().map(|claim| &claim.identity)),
        }
    }

    pub fn get_identity(&self, kind: Kind, name: &str) -> Option<&Identity> {
        let tapp = self.tapp.as_deref();
        match kind {
            Kind::TApp => tapp.map(|tapp| &tapp.identity).filter(|identity| identity.name == name),
            Kind::Pod => tapp.and_then(|tapp| {
                Some(&tapp.find_any_pod(PodIndex::from_pod_name(&tapp.key.name, name)?)?.pod.identity)
            }),
            Kind::ControllerRevision => self.dependents.revisions.get(name).map(|revision| &revision.identity),
            Kind::PersistentVolumeClaim => self.dependents.claims.get(name).map(|claim| &claim.identity),
        }
    }

    pub fn upsert_tapp(&mut self, tapp: TApp, now: Time) {
        if !tapp.identity.supersedes(self.tapp.as_ref().map(|cached| &cached.identity)) {
            return;
        }
        match &mut self.tapp {
            Some(cached) if cached.identity.uid == tapp.identity.uid => cached.update(tapp),
            _ => {
                let mut cached = CachedTApp::new(tapp);
                let is_owned = |pod: &Pod| pod.owner.as_ref().is_some_and(|owner| owner.uid == cached.identity.uid);
                for pod in self.unmatched_pods.extract(is_owned) {
                    cached.upsert_pod(Arc::unwrap_or_clone(pod), now);
                }
                self.tapp = Some(Box::new(cached));
                self.dependents.forget_deleted_revisions();
            }
        }
        self.fill_unmigrated_revisions();
    }

    pub fn upsert_pod(&mut self, pod: Pod, now: Time) -> Vec<Timing> {
        self.unmatched_pods.remove_unless_newer(&pod.identity);
        if let Some(tapp) = &mut self.tapp {
            if pod.owner.as_ref().is_some_and(|owner| owner.uid == tapp.identity.uid) {
                return tapp.upsert_pod(pod, now);
            }
            tapp.remove_pod(&pod.identity);
        }
        self.unmatched_pods.upsert_if_newer(Arc::new(pod));
        Vec::new()
    }

    pub fn upsert_revision(&mut self, stored: StoredRevision) {
        if let Some(tapp) = &mut self.tapp {
            tapp.requests.unobserved.remove(&RequestKey::Revision(stored.identity.name.clone()));
        }
        self.dependents.upsert_revision(stored);
        self.fill_unmigrated_revisions();
    }

    pub fn upsert_claim(&mut self, claim: Arc<Claim>) {
        let name = claim.identity.name.clone();
        let is_new = !self.dependents.claims.contains_key(&name);
        self.dependents.upsert_claim(claim);
        let Some(tapp) = &mut self.tapp else { return };
        tapp.requests.unobserved.remove(&RequestKey::Claim(name.clone()));
        if is_new && tapp.spec.claims.iter().all(|template| template.parse_pod_index(&tapp.key.name, &name).is_none()) {
            self.fill_unmigrated_revisions();
        }
    }

    /// Returns whether anything has changed.
    pub fn remove(&mut self, kind: Kind, deleted: &Identity) -> bool {
        match kind {
            Kind::TApp => {
                let is_removed = self.tapp.take_if(|tapp| tapp.identity.is_deleted_by(deleted)).is_some();
                if is_removed {
                    self.dependents.forget_deleted_revisions();
                }
                is_removed
            }
            Kind::Pod => {
                self.unmatched_pods.remove_unless_newer(deleted);
                self.tapp.as_mut().is_some_and(|tapp| tapp.remove_pod(deleted))
            }
            Kind::ControllerRevision => self.remove_revision(deleted),
            Kind::PersistentVolumeClaim => self.dependents.remove_claim(deleted),
        }
    }

    /// A revision in use is kept, marked as deleted, so that it can be created again.
    fn remove_revision(&mut self, deleted: &Identity) -> bool {
        let Some(stored) = self.dependents.remove_revision(deleted) else { return false };
        if self.is_revision_in_use(&stored) {
            self.dependents.upsert_revision(StoredRevision { is_deleted: true, ..Arc::unwrap_or_clone(stored) });
        }
        true
    }

    /// Whether the TApp has pods, and `stored` is its stable revision or the last with the template of one of them.
    fn is_revision_in_use(&self, stored: &StoredRevision) -> bool {
        let (Some(tapp), Some(revision)) = (&self.tapp, &stored.revision) else { return false };
        if tapp.terminating || tapp.instances.is_empty() || !stored.is_owned_by(&tapp.identity.uid) {
            return false;
        }
        let is_last_copy = |hash: Hash| {
            !self.dependents.templates.contains_key(&hash)
                && revision.templates.values().any(|template| template.hash == hash)
        };
        tapp.status.current_revision.as_ref() == Some(&stored.identity.name)
            || tapp.list_all_pods().filter_map(|pod| pod.managed.template).any(is_last_copy)
    }

    /// Gives claim templates to the revisions that have no record of theirs.
    fn fill_unmigrated_revisions(&mut self) {
        let Some(tapp) = &self.tapp else { return };
        for stored in self.dependents.revisions.iter_mut().filter(|stored| stored.needs_migration) {
            let Some(old) = &stored.revision else { continue };
            let claims = infer_claim_templates(old, tapp, &self.dependents.claims);
            if claims != old.claims {
                let filled = Revision::new(old.layout.clone(), old.templates.clone(), claims);
                Arc::make_mut(stored).revision = Some(filled);
            }
        }
    }
}

/// The claim templates of a revision of format 1: the spec's, which 0.1.1 gave to every new pod.
///
/// If it mounts a volume that neither it nor the spec defines, and claims of that name exist, then that claim template
/// has been renamed or removed since. Only its name is known, and the revision gets no claim that it does not mount.
fn infer_claim_templates(
    revision: &Revision,
    tapp: &CachedTApp,
    claims: &BTreeMap<String, Arc<Claim>>,
) -> Vec<Arc<ClaimTemplate>> {
    let templates = || revision.templates.values();
    let undefined: BTreeSet<_> = templates().flat_map(|template| template.list_undefined_volumes()).collect();
    let former: Vec<_> = undefined
        .into_iter()
        .filter(|name| tapp.spec.claims.iter().all(|template| template.name != *name))
        .filter_map(ClaimTemplate::from_name)
        .filter(|template| claims.keys().any(|claim| template.parse_pod_index(&tapp.key.name, claim).is_some()))
        .map(Arc::new)
        .collect();
    if former.is_empty() {
        return tapp.spec.claims.clone();
    }
    let mounted =
        tapp.spec.claims.iter().filter(|claim| templates().any(|template| template.mounts_volume(&claim.name)));
    mounted.cloned().chain(former).collect()
}
