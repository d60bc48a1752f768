//! What the server has said about the templates of the update revision.

use crate::action::{Check, PullResult};
use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};
use tapp_state::{
    Time,
    model::{
        pod_index::Ordinal,
        template::{Hash, Template},
    },
};

#[derive(Clone, Debug, Default)]
pub struct DryRunResults {
    pub passed: HashSet<Check>,
    /// Templates as the server spells them.
    pub normalized: HashMap<Hash, Arc<Template>>,
    /// Templates that the server would not resize a pod to, with its message.
    pub unresizable: HashMap<Hash, String>,
    /// The template that the server keeps refusing to create a missing instance on.
    pub uncreatable: BTreeMap<Ordinal, Hash>,
    /// By pre-pull pod, its result and when it ended.
    pub pulls: BTreeMap<Hash, (PullResult, Time)>,
}
