//! The TApp custom resource: its types, its schema and the names that it puts on pods.

mod crd;
pub mod names;
mod reference;
mod spec;
mod status;

pub use crd::{crd, crd_yaml};
pub use reference::reference_markdown;
pub use spec::*;
pub use status::*;

/// The most pods in one TApp.
pub const MAX_PODS: u32 = 10_000;
/// The most entries in `templatePool`.
pub const MAX_POOL_ENTRIES: usize = 1_000;
/// The longest pod name: it must fit a hostname and a label value.
pub const MAX_POD_NAME: usize = 63;
