//! What differs between two templates, and what that means for one pod.

pub mod inferred_template;
pub mod json_diff;
mod pod_update;
mod recreate_cause;
mod start_only;
mod template_diff;

pub use pod_update::{Capabilities, PodUpdate, compute_pod_update, format_resource_updates};
pub use recreate_cause::RecreateCause;
pub use template_diff::{TemplateDiff, diff_templates};
