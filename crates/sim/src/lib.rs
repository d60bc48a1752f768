//! A model of the API server and the kubelet, and a seeded simulation around the real reconciler.
//! It adds to the tests on a real cluster, and replaces none of them.

pub mod checker;
pub mod crash_loop;
pub mod edits;
pub mod exhaustive;
pub mod fault_injector;
pub mod kubelet;
pub mod recording;
pub mod request;
pub mod server;
pub mod startup_probe;
pub mod world;
