//! Volume claims: whose they are, which hold an instance's data, and what an update may do to them.

pub mod creation;
pub mod detach;
pub mod legacy_volumes;
pub mod maintenance;
pub mod ownership;
pub mod usage;
