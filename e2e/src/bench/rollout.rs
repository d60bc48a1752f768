//! Create and update, side by side with the StatefulSet controller and the floor.

use super::{
    floor,
    rig::{Figures, HEADER, Rig, STATEFULSETS, TAPPS, in_parallel, runs, tapp, template},
};
use anyhow::Result;
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Contestant {
    Floor,
    Tapp,
    StatefulSet,
    TappWithDefaults,
}

pub fn statefulset(name: &str, replicas: usize, budget: usize, template: Value) -> Value {
    let (selector, strategy) = (
        json!({ "matchLabels": template["metadata"]["labels"] }),
        json!({ "rollingUpdate": { "maxUnavailable": budget } }),
    );
    let spec = json!({ "replicas": replicas, "selector": selector, "template": template, "podManagementPolicy": "Parallel", "updateStrategy": strategy });
    json!({ "metadata": { "name": name }, "spec": spec })
}

fn create_and_update(contestant: Contestant, apps: usize, replicas: usize, budget: usize) -> Result<[Figures; 2]> {
    let mut rig = Rig::start()?;
    let collection = match contestant {
        Contestant::Floor => "",
        Contestant::StatefulSet => rig.start_statefulset().map(|()| STATEFULSETS)?,
        Contestant::Tapp | Contestant::TappWithDefaults => rig.start_tapp().map(|()| TAPPS)?,
    };
    let manifest = |name: &str| {
        let mut ours = tapp(name, replicas, budget);
        match contestant {
            Contestant::StatefulSet => return statefulset(name, replicas, budget, template(name, "v1")),
            Contestant::TappWithDefaults => ours["spec"]["updateStrategy"] = json!({ "maxUnavailable": budget }),
            _ => {}
        }
        ours
    };
    let create = rig.measure(apps * replicas, runs("v1"), || match contestant {
        Contestant::Floor => floor::drive(&rig, apps, replicas, None),
        _ => in_parallel(apps, |app| rig.api().create(collection, &manifest(&format!("app{app}"))).map(drop)),
    })?;
    let update = rig.measure(apps * replicas, runs("v2"), || match contestant {
        Contestant::Floor => floor::drive(&rig, apps, replicas, Some(budget)),
        _ => in_parallel(apps, |app| {
            rig.edit(collection, &format!("app{app}"), json!({ "template": template(&format!("app{app}"), "v2") }))
        }),
    })?;
    Ok([create, update])
}

pub fn compare(runs: usize) -> Result<()> {
    use Contestant::*;
    let mut ratios = Vec::new();
    println!("\n| Workload | Step | Controller {HEADER}\n|{}", " --- |".repeat(9));
    for (apps, replicas, budget) in [(1, 1000, 100), (200, 5, 1)] {
        let mut results = Vec::new();
        // In turns, so that a slow minute of the machine is nobody's alone.
        for contestant in (0..runs).flat_map(|_| [Floor, Tapp, StatefulSet]).chain([TappWithDefaults]) {
            results.push((contestant, create_and_update(contestant, apps, replicas, budget)?));
        }
        for (index, step) in ["create", "update"].into_iter().enumerate() {
            let of = |wanted: Contestant| {
                results.iter().filter(move |(contestant, _)| *contestant == wanted).map(|(_, figures)| figures[index])
            };
            for contestant in [Floor, Tapp, StatefulSet, TappWithDefaults] {
                let all = sorted(of(contestant), |figures| figures.seconds);
                println!("| {apps}×{replicas} | {step} | {contestant:?} {}", all[all.len() / 2]);
            }
            let ratio = |peer: Contestant, measure: fn(&Figures) -> f64| {
                let all =
                    sorted(of(Tapp).zip(of(peer)).map(|(ours, theirs)| measure(&ours) / measure(&theirs)), |ratio| {
                        *ratio
                    });
                format!("{:.2} ({:.2} to {:.2})", all[all.len() / 2], all[0], all[all.len() - 1])
            };
            let (time, cpu) = (ratio(Floor, |figures| figures.seconds), ratio(StatefulSet, |figures| figures.cpu));
            ratios.push(format!("| {apps}×{replicas} | {step} | {time} | {cpu} |"));
        }
    }
    println!(
        "\n| Workload | Step | Time, × the floor | CPU, × StatefulSet |\n|{}\n{}",
        " --- |".repeat(4),
        ratios.join("\n")
    );
    Ok(())
}

fn sorted<T>(all: impl Iterator<Item = T>, by: impl Fn(&T) -> f64) -> Vec<T> {
    let mut all: Vec<_> = all.collect();
    all.sort_by(|a, b| by(a).total_cmp(&by(b)));
    all
}
