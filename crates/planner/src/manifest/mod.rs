//! The objects that we create.

mod claim;
mod pod;
mod pre_pull_pod;
mod revision;

pub use {claim::*, pod::*, pre_pull_pod::*, revision::*};

use crate::spec::Spec;
use tapp_state::model::meta::Identity;

/// What building an object or a request needs of the TApp.
#[derive(Clone, Copy)]
pub struct OwnerContext<'a> {
    pub identity: &'a Identity,
    pub generation: i64,
    pub spec: &'a Spec,
    /// Whether status is, or may become, the only record that an instance has finished.
    pub records_finished_instances: bool,
}
