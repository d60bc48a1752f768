//! Orders of events that a real cluster produces too rarely to wait for.

mod budget;
mod checker;
mod claims;
mod containers;
mod endings;
mod idle_instances;
mod legacy_volumes;
mod memory;
mod migration;
mod moved_instances;
mod refusals;
mod stable_revision;
mod stored_metadata;
mod support;
mod updates;
