//! What we have read of a node. Nodes are not watched.

use serde_json::Value;
use tapp_state::model::{
    quantity::Quantity,
    template::{items, text},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeInfo {
    NotFound,
    /// We may not read nodes.
    Forbidden,
    Present {
        ready: bool,
        kubelet_minor: u32,
        allocatable_cpu: Option<Quantity>,
        allocatable_memory: Option<Quantity>,
    },
}

impl NodeInfo {
    pub fn parse(node: &Value) -> NodeInfo {
        let status = &node["status"];
        let minor = text(&status["nodeInfo"]["kubeletVersion"]).split('.').nth(1).and_then(|minor| minor.parse().ok());
        let ready = items(&status["conditions"]).iter().find(|condition| condition["type"] == "Ready");
        NodeInfo::Present {
            ready: ready.is_none_or(|ready| ready["status"] == "True"),
            kubelet_minor: minor.unwrap_or(0),
            allocatable_cpu: Quantity::from_json(&status["allocatable"]["cpu"]),
            allocatable_memory: Quantity::from_json(&status["allocatable"]["memory"]),
        }
    }
}
