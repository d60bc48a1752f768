//! This build of the controller beside another, to show what a change costs.

use super::rig::{Figures, HEADER, Rig, TAPPS, in_parallel, runs, tapp, template};
use crate::controller::binary;
use anyhow::Result;
use serde_json::json;
use std::path::Path;

struct Workload {
    tapp_count: usize,
    replicas: usize,
    budget: usize,
}

const WORKLOADS: [Workload; 4] = [
    Workload { tapp_count: 1, replicas: 1000, budget: 100 },
    Workload { tapp_count: 1, replicas: 1000, budget: 1 },
    Workload { tapp_count: 200, replicas: 5, budget: 1 },
    Workload { tapp_count: 1, replicas: 10_000, budget: 100 },
];

/// Runs the workloads whose name ends with `filter`. Each build has its own control plane, and they take turns at
/// `run_count` updates, so that a machine whose speed drifts affects both alike.
pub fn compare_builds(baseline: &Path, filter: &str, run_count: usize) -> Result<()> {
    println!("\n| Workload | Step | Build {HEADER}\n|{}", " --- |".repeat(9));
    for workload in WORKLOADS.iter().filter(|workload| workload.format_name().ends_with(filter)) {
        let name = workload.format_name();
        let mut builds = Vec::new();
        for (build, program) in [("baseline", baseline), ("this", &binary("tapp-controller")?)] {
            let mut rig = Rig::start()?;
            rig.start_program(program)?;
            println!("| {name} | create | {build} {}", workload.measure_creation(&rig)?);
            builds.push((build, rig));
        }
        for run in 0..run_count {
            for (build, rig) in &builds {
                println!("| {name} | update | {build} {}", workload.measure_update(rig, &format!("v{}", run + 2))?);
            }
        }
    }
    Ok(())
}

impl Workload {
    /// As in `1x1000/100`, which ends with the budget.
    fn format_name(&self) -> String {
        format!("{}x{}/{}", self.tapp_count, self.replicas, self.budget)
    }

    fn measure_creation(&self, rig: &Rig) -> Result<Figures> {
        let create =
            |index| rig.api().create(TAPPS, &tapp(&format!("app{index}"), self.replicas, self.budget)).map(drop);
        rig.measure(self.tapp_count * self.replicas, runs("v1"), || in_parallel(self.tapp_count, create))
    }

    fn measure_update(&self, rig: &Rig, tag: &str) -> Result<Figures> {
        let update = |index| {
            let name = format!("app{index}");
            rig.edit(TAPPS, &name, json!({ "template": template(&name, tag) }))
        };
        rig.measure(self.tapp_count * self.replicas, runs(tag), || in_parallel(self.tapp_count, update))
    }
}
