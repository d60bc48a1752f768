//! Tests against a real API server. A module's name states what else its tests need: `node` the real kubelet,
//! `since_1_N` that Kubernetes version, and `released_build` the controller of 0.1.1.

mod node {
    mod budget;
    mod claims;
    mod containers;
    mod faults;
    mod groups;
    mod images;
    mod install;
    mod interruptions;
    mod monitoring;
    mod neighbours;
    mod plugin;
    mod pre_pull;
    mod recordings;
    mod resize;
    mod storage;
    mod takeover;
}
mod plane {
    mod api;
    mod apply;
    mod claims;
    mod edits;
    mod external_names;
    mod faults;
    mod leader;
    mod plugin;
    mod release_upgrade;
    mod rollout;
    mod stale_cache;
    mod uninstall;
    mod upgrade;
}
mod support;
