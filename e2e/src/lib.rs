//! A real local cluster, and what the demo, the tests and the benchmark share.

pub mod api;
pub mod bench;
pub mod cluster;
pub mod controller;
pub mod demo;
pub mod images;
pub mod load;
pub mod observer;
pub mod process;
pub mod proxy;
pub mod suite;
pub mod tools;

use anyhow::{Result, bail};
use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

/// A path in the checkout.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Waits until `probe` succeeds. On a timeout, the error is its last.
pub fn wait_for<T>(what: &str, limit: Duration, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match probe() {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > limit => bail!("no {what} within {limit:?}: {error:#}"),
            Err(_) => {
                std::thread::sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250)))
            }
        }
    }
}
