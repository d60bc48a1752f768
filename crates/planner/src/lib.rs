//! Plans the requests that reconcile one TApp. There is no I/O, async or clock here.
//!
//! Objects go into the [`cache`]. The [`reconciler`] plans each TApp that has changed, and queues the actions. Each
//! action becomes one request, whose result goes back into the cache.
//!
//! Start with `plan/mod.rs` and `rollout/`. Each module imports only those declared before it.
#![deny(missing_docs)]

pub mod spec;

mod manifest;

pub mod action;

pub mod tracking;

pub mod cache;

mod instance;

mod rollout;

mod plan;

pub mod status;

pub mod reconciler;
