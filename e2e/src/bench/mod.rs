//! The benchmark. Each measurement gets a fresh control plane, and prints a row of a Markdown table.

mod baseline;
mod floor;
mod rig;
mod rollout;
mod service;
mod variety;

pub use baseline::compare_builds;

use crate::cluster::Cluster;
use anyhow::Result;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Suite {
    /// Create and update 1×1,000 and 200×5, beside the StatefulSet controller and the floor
    Rollout,
    /// 10,000 pods, a budget of 1, unrelated pods, idling, and the plugin
    Scale,
    /// Every other kind of change
    Kinds,
    /// Time out of service behind a slow registry, beside a StatefulSet, on the real kubelet
    SlowPull,
    /// The time for a standby to take over
    Handover,
}

pub fn run(suites: &[Suite], runs: usize, start_node: impl Fn() -> Result<Cluster>) -> Result<()> {
    for suite in if suites.is_empty() { &[Suite::Rollout] } else { suites } {
        match suite {
            Suite::Rollout => rollout::compare(runs.max(1))?,
            Suite::Scale => variety::scale()?,
            Suite::Kinds => variety::kinds()?,
            Suite::SlowPull => service::slow_pull(&start_node()?.lab)?,
            Suite::Handover => service::handover()?,
        }
    }
    Ok(())
}
