//! What our requests have told us, and what we remember about them. Losing it only lengthens a wait.

mod claim_mounts;
mod dry_runs;
mod instances;
mod nodes;
mod requests;

pub use requests::*;
pub(crate) use {claim_mounts::*, dry_runs::*, instances::*, nodes::*};
