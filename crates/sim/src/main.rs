//! `tapp-sim [COUNT [FIRST]]` runs that many seeds, on every core. A count of 0 runs the exhaustive check, and no arguments run that and 10,000.

use std::{
    any::Any,
    ops::Range,
    panic,
    process::ExitCode,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};
use strum::IntoEnumIterator;
use tapp_sim::{
    checker::exemptions::{Exemption, ExemptionCounts},
    kubelet::{NEW_MINOR, OLD_MINOR},
};

/// The model copies JSON trees at every step, so allocation is much of its time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Later failures are printed without their trace.
const MAX_FAILURE_TRACES: usize = 3;

fn main() -> ExitCode {
    let Ok(numbers) = std::env::args().skip(1).map(|argument| argument.parse()).collect::<Result<Vec<u64>, _>>() else {
        eprintln!("usage: tapp-sim [COUNT [FIRST]]");
        return ExitCode::FAILURE;
    };
    let (seed_count, first_seed) = (numbers.first().copied().unwrap_or(10_000), numbers.get(1).copied().unwrap_or(0));
    let minors = if numbers.is_empty() || seed_count == 0 { &[NEW_MINOR, OLD_MINOR][..] } else { &[] };
    // Each panic's message is printed below with its seed. Only one that is no violation needs its location too.
    panic::set_hook(Box::new(|info| {
        if let Some(location) = info.location().filter(|location| !location.file().ends_with("world.rs")) {
            eprintln!("panic at {location}");
        }
    }));

    let SeedResults { mut failures, exemption_counts } = run_seeds(first_seed..first_seed + seed_count);
    failures.extend(run_exhaustive_checks(minors));
    for (index, failure) in failures.iter().enumerate() {
        println!("{}", if index < MAX_FAILURE_TRACES { failure } else { failure.lines().next().unwrap_or_default() });
    }
    for exemption in Exemption::iter() {
        println!("exemption {exemption}: {}", exemption_counts.get(&exemption).unwrap_or(&0));
    }
    let run_count = seed_count as usize + minors.len();
    println!("simulation: {} passed, {} failed", run_count - failures.len(), failures.len());
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[derive(Default)]
struct SeedResults {
    failures: Vec<String>,
    exemption_counts: ExemptionCounts,
}

fn run_seeds(seeds: Range<u64>) -> SeedResults {
    let (next_seed, results) = (AtomicU64::new(seeds.start), Mutex::new(SeedResults::default()));
    let run_worker = || {
        while let seed = next_seed.fetch_add(1, Ordering::Relaxed)
            && seeds.contains(&seed)
        {
            let outcome = panic::catch_unwind(|| tapp_sim::fault_injector::run_seed(seed));
            let mut results = results.lock().expect("no panic under the lock");
            match outcome {
                Ok(counts) => {
                    for (exemption, count) in counts {
                        *results.exemption_counts.entry(exemption).or_default() += count;
                    }
                }
                Err(payload) => results.failures.push(format!("seed {seed}: {}", get_panic_message(&*payload))),
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, Into::into) {
            scope.spawn(run_worker);
        }
    });
    results.into_inner().expect("no panic under the lock")
}

/// Returns the failures.
fn run_exhaustive_checks(minors: &[u32]) -> Vec<String> {
    let spawn = |&minor| (minor, thread::spawn(move || tapp_sim::exhaustive::explore(minor)));
    let mut failures = Vec::new();
    for (minor, handle) in Vec::from_iter(minors.iter().map(spawn)) {
        match handle.join() {
            Ok(state_count) => println!("kubelet 1.{minor}: {state_count} states"),
            Err(payload) => failures.push(format!("kubelet 1.{minor}: {}", get_panic_message(&*payload))),
        }
    }
    failures
}

fn get_panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default()
}
