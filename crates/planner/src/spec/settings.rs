//! What holds for every TApp.

use serde_json::{Value, json};
use tapp_state::model::meta::Labels;

/// What holds for every TApp: the controller's flags, and what the cluster can do.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Whether finished pods stay until the whole TApp has finished.
    pub keep_finished_pods: bool,
    /// `--pre-pull-labels`.
    pub pre_pull_labels: Labels,
    /// `--pre-pull-resources`, as a container's `resources`.
    pub pre_pull_resources: Value,
    /// Whether the API server has `pods/resize`.
    pub can_resize: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            keep_finished_pods: true,
            pre_pull_labels: Labels::new(),
            // Small, but set: a quota on CPU or memory refuses a pod that names neither.
            pre_pull_resources: json!({
                "requests": { "cpu": "1m", "memory": "16Mi" },
                "limits": { "cpu": "100m", "memory": "32Mi" },
            }),
            can_resize: true,
        }
    }
}
