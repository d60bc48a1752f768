//! One TApp, with its pods and what we remember about them.

use super::{node_templates::NodeTemplates, pods::PrePullPod};
use crate::{
    action::{Action, Request},
    manifest::OwnerContext,
    spec::{InstanceRevision, Settings, Spec, TApp, expand_atomic_lists},
    tracking::{ClaimMounts, ConflictingPod, DeletionCause, DryRunResults, NodeInfo, Replacements, RequestTracker},
};
use serde_json::Value;
use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};
use tapp_api::{InstanceStatus, TAppStatus};
use tapp_state::{
    Key, Time,
    diff::TemplateDiff,
    model::{
        meta::Identity,
        own_keys::UserLabels,
        pod_index::{Ordinal, PodIndex},
        template::Hash,
    },
    tracked_pod::TrackedPod,
};

/// How long a node that we have read is kept.
const NODE_LIFETIME: Duration = Duration::from_mins(10);

/// The fields that the server drops from status, because the CRD is older than the controller. Writing them again would
/// never end.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PrunedStatusFields {
    pub rollout: bool,
    pub block_reasons: bool,
}

/// One TApp, with its pods and what we remember about them.
#[derive(Clone, Debug, Default)]
pub struct CachedTApp {
    /// Its namespace and name.
    pub key: Key,
    /// Its UID and version.
    pub identity: Identity,
    /// The generation of `spec`.
    pub generation: i64,
    /// Whether it is being deleted.
    pub terminating: bool,
    /// Its validated spec.
    pub spec: Arc<Spec>,
    /// Its status, as stored.
    pub status: TAppStatus,
    /// Each list is ordered by member index, and is never empty.
    pub instances: BTreeMap<Ordinal, Vec<TrackedPod>>,
    /// Its requests in flight, and those that failed.
    pub requests: RequestTracker,
    /// What `metadata.managedFields` must become, if it was written while the schema's lists were atomic.
    pub(crate) migrated_managed_fields: Option<Arc<Value>>,
    pub(crate) pruned_status_fields: PrunedStatusFields,
    /// The instances that have changed since the last plan.
    pub(crate) changed_ordinals: BTreeSet<Ordinal>,
    /// Counts the pods that have come or gone, and those that got another template.
    pub(crate) pod_turnover_count: u64,
    pub(crate) template_change_count: u64,
    pub(crate) node_templates: NodeTemplates,
    pub(crate) pre_pull_pods: BTreeMap<Hash, PrePullPod>,
    /// Instances that ran to completion. Once their pods are gone, only this and status say so.
    pub finished: BTreeMap<Ordinal, InstanceStatus>,
    pub(crate) deletion_causes: BTreeMap<Ordinal, DeletionCause>,
    /// The revision that we are creating an instance on, until it has all of its pods.
    pub(crate) pending_creations: BTreeMap<Ordinal, InstanceRevision>,
    pub(crate) replacements: BTreeMap<Ordinal, Replacements>,
    pub(crate) conflicting_pods: BTreeMap<PodIndex, ConflictingPod>,
    pub(crate) claim_mounts: ClaimMounts,
    pub(crate) dry_runs: DryRunResults,
    /// Each with when it was read.
    pub(crate) nodes: HashMap<String, (NodeInfo, Time)>,
    /// Memoizes the diff of each pair of templates.
    pub(crate) template_diffs: RefCell<BTreeMap<(Hash, Hash), Arc<TemplateDiff>>>,
    /// The pairs whose diff is final only once the server has normalized both templates.
    pub(crate) pairs_to_normalize: RefCell<BTreeSet<(Hash, Hash)>>,
    /// The labels of the last pod that arrived, for the next one to share.
    pub(super) shared_labels: UserLabels,
}

impl CachedTApp {
    pub(super) fn new(tapp: TApp) -> CachedTApp {
        let mut cached = CachedTApp {
            key: Key::new(&tapp.identity.namespace, &tapp.identity.name),
            generation: -1,
            ..CachedTApp::default()
        };
        for (ordinal, status) in &tapp.status.statuses {
            match status {
                InstanceStatus::Succ | InstanceStatus::Failed => _ = cached.finished.insert(*ordinal, *status),
                InstanceStatus::NotCreated => _ = cached.deletion_causes.insert(*ordinal, DeletionCause::Unknown),
                _ => {}
            }
        }
        cached.update(tapp);
        cached
    }

    /// Takes a newer version of the same TApp.
    pub(super) fn update(&mut self, tapp: TApp) {
        // Only the status that is being replaced records a pod that went while no controller ran.
        for (&ordinal, status) in &tapp.status.statuses {
            if *status == InstanceStatus::NotCreated
                && self.has_pod_in_status(ordinal)
                && self.get_pods(ordinal).is_empty()
                && self.spec.is_desired(ordinal)
            {
                self.deletion_causes.entry(ordinal).or_insert(DeletionCause::Lost { revision: None, was_ready: false });
                self.changed_ordinals.insert(ordinal);
            }
        }
        (self.identity, self.terminating, self.status) = (tapp.identity, tapp.terminating, tapp.status);
        let spec_text = tapp.spec.as_ref().map_or("{}", |spec| spec.get());
        if tapp.generation != self.generation || self.migrated_managed_fields.is_some() {
            self.migrated_managed_fields =
                tapp.managed_fields.and_then(|fields| expand_atomic_lists(fields.get(), spec_text)).map(Arc::new);
        }
        if tapp.generation != self.generation {
            self.generation = tapp.generation;
            self.set_spec(Spec::parse(&self.key.name, spec_text));
        }
    }

    fn set_spec(&mut self, spec: Spec) {
        // An autoscaler's edit must not erase what is known of a release.
        let has_new_revision = spec.revision.hash != self.spec.revision.hash;
        if has_new_revision {
            self.dry_runs = DryRunResults::default();
            self.replacements.clear();
        }
        if has_new_revision
            || (&spec.service_name, &spec.recreate_on) != (&self.spec.service_name, &self.spec.recreate_on)
        {
            self.dry_runs.passed.clear();
            self.dry_runs.normalized.clear();
            self.template_diffs.get_mut().clear();
            self.pairs_to_normalize.get_mut().clear();
        }
        // The edit may be the correction, so nothing waits for a backoff.
        self.requests.failures.clear();
        self.claim_mounts = ClaimMounts::default();
        self.pruned_status_fields = PrunedStatusFields::default();
        self.spec = Arc::new(spec);
        if self.spec.error.is_none() {
            self.forget_undesired_instances();
        }
        for ordinal in Vec::from_iter(self.instances.keys().copied()) {
            self.record_finish(ordinal);
        }
    }

    fn forget_undesired_instances(&mut self) {
        let spec = self.spec.clone();
        self.finished.retain(|ordinal, _| spec.is_desired(*ordinal));
        self.replacements.retain(|ordinal, _| spec.is_desired(*ordinal));
        self.pending_creations.retain(|ordinal, _| spec.is_desired(*ordinal));
        self.conflicting_pods.retain(|index, _| spec.is_desired(index.ordinal));
        for (ordinal, cause) in std::mem::take(&mut self.deletion_causes) {
            self.record_deletion_cause(ordinal, cause);
        }
    }

    /// Of an instance that is not desired, it is only kept that it has moved to the update revision.
    pub(super) fn record_deletion_cause(&mut self, ordinal: Ordinal, cause: DeletionCause) {
        let update = self.spec.revision.get_instance_revision(ordinal);
        if self.spec.is_desired(ordinal) {
            self.deletion_causes.entry(ordinal).or_insert(cause);
        } else if cause.get_revision() == Some(update) && self.status.current_revision != self.status.update_revision {
            self.deletion_causes.entry(ordinal).or_insert(DeletionCause::Removed(update));
        }
    }

    pub(crate) fn get_owner_context(&self) -> OwnerContext<'_> {
        let records_finished_instances = self.spec.can_finish() || !self.finished.is_empty();
        OwnerContext {
            identity: &self.identity,
            generation: self.generation,
            spec: &self.spec,
            records_finished_instances,
        }
    }

    /// The request that carries out `action`.
    pub fn build_request(&self, action: &Action, settings: &Settings, now: Time) -> Request {
        action.build_request(&self.get_owner_context(), settings, now)
    }

    pub(crate) fn expire_entries(&mut self, now: Time) {
        self.requests.expire_failures(now);
        self.nodes.retain(|_, (_, read_at)| now.since(*read_at) < NODE_LIFETIME);
    }

    fn has_pod_in_status(&self, ordinal: Ordinal) -> bool {
        !matches!(self.status.statuses.get(&ordinal), None | Some(InstanceStatus::NotCreated | InstanceStatus::Killed))
    }

    /// Whether the instance is known to have had a pod that it should still have.
    pub(crate) fn was_lost(&self, ordinal: Ordinal) -> bool {
        matches!(self.deletion_causes.get(&ordinal), Some(DeletionCause::Update(_) | DeletionCause::Lost { .. }))
            || self.has_pod_in_status(ordinal)
    }

    pub(crate) fn may_be_lost(&self, ordinal: Ordinal) -> bool {
        self.was_lost(ordinal) || self.deletion_causes.get(&ordinal) == Some(&DeletionCause::Unknown)
    }

    /// The instance's pods, and those that only have its name: their member index is beyond its group's size.
    pub(crate) fn split_stray_pods(&self, ordinal: Ordinal) -> (&[TrackedPod], &[TrackedPod]) {
        let pods = self.instances.get(&ordinal).map_or(&[][..], Vec::as_slice);
        let group_size = pods.first().map_or(0, |first| first.pod.group_size);
        pods.split_at(pods.partition_point(|tracked| tracked.index.member < group_size))
    }

    /// The instance's pods, in order of member index.
    pub fn get_pods(&self, ordinal: Ordinal) -> &[TrackedPod] {
        self.split_stray_pods(ordinal).0
    }

    pub(crate) fn get_pod(&self, index: PodIndex) -> Option<&TrackedPod> {
        self.get_pods(index.ordinal).iter().find(|tracked| tracked.index == index)
    }

    /// Like `get_pod`, stray pods included.
    pub(crate) fn find_any_pod(&self, index: PodIndex) -> Option<&TrackedPod> {
        self.instances.get(&index.ordinal)?.iter().find(|tracked| tracked.index == index)
    }

    pub(super) fn get_pod_mut(&mut self, index: PodIndex) -> Option<&mut TrackedPod> {
        self.changed_ordinals.insert(index.ordinal);
        self.instances.get_mut(&index.ordinal)?.iter_mut().find(|tracked| tracked.index == index)
    }
}
