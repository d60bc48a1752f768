//! Which templates run on which node, and so have their images there.

use std::collections::BTreeMap;
use tapp_state::model::{
    pod::{Container, Pod, ReadinessGate},
    template::Hash,
};

/// Node to template to the number of pods.
#[derive(Clone, Debug, Default)]
pub struct NodeTemplates(BTreeMap<String, BTreeMap<Hash, u32>>);

impl NodeTemplates {
    pub fn list_on_node(&self, node: &str) -> impl Iterator<Item = &Hash> {
        self.0.get(node).into_iter().flat_map(BTreeMap::keys)
    }

    pub fn add(&mut self, pod: &Pod) {
        if let Some((node, template)) = get_running_template(pod) {
            *self.0.entry(node.clone()).or_default().entry(template).or_default() += 1;
        }
    }

    pub fn remove(&mut self, pod: &Pod) {
        let Some((node, template)) = get_running_template(pod) else { return };
        let Some(templates) = self.0.get_mut(node) else { return };
        if let Some(others) = templates.remove(&template).map(|pods| pods - 1).filter(|others| *others > 0) {
            templates.insert(template, others);
        }
        if templates.is_empty() {
            self.0.remove(node);
        }
    }
}

fn get_running_template(pod: &Pod) -> Option<(&String, Hash)> {
    let unpatched = pod.managed.baseline.is_none() && pod.gate != ReadinessGate::ClosedExternally;
    let runs = !pod.terminating && (pod.ready || pod.list_long_running_containers().all(Container::is_running));
    pod.node.as_ref().zip(pod.managed.template).filter(|_| unpatched && runs)
}
