//! Pods and templates, reduced to the fields that decisions need.

mod baseline;
pub mod claim_names;
pub mod image;
pub mod managed_metadata;
pub mod meta;
pub mod own_keys;
pub mod pod;
pub mod pod_index;
mod pod_wire;
pub mod quantity;
pub mod resources;
mod restart_rules;
pub mod template;
pub mod time;
