//! The state machine that updates one pod in place. It knows no TApp, budget or revision, and has no I/O or clock.
//!
//! Start with [`state_machine`]. Each module imports only those declared before it.
#![deny(missing_docs)]

pub mod timeouts;

pub mod model;

pub mod diff;

pub mod completion;

pub mod tracked_pod;

pub mod patch;

pub mod state_machine;

pub mod group;

pub use model::{meta::Key, time::Time};
