//! Which cluster tests cannot run on a given cluster, and why. A test's module path states what it needs.

use crate::{cluster::Lab, process::run};
use anyhow::Result;
use std::{collections::BTreeMap, env, path::Path, process::Command};

/// Release 0.1.1, which the upgrade tests start from.
pub const RELEASED_COMMIT: &str = "fbc982d";
/// The environment variable with the path of that commit's controller, if it could be built.
pub const RELEASED_CONTROLLER: &str = "TAPP_LAB_RELEASED_CONTROLLER";

/// Test name to the reason that it cannot run, for the tests of `binary` that match `filters`.
pub fn list_skipped_tests(lab: &Lab, binary: &Path, filters: &[String]) -> Result<BTreeMap<String, String>> {
    let minor = lab.minor_version()?;
    let listing = run(Command::new(binary).args(["--list", "--format=terse"]).args(filters))?;
    let mut skipped = BTreeMap::new();
    for name in listing.lines().filter_map(|line| line.strip_suffix(": test")) {
        if let Some(reason) = name.split("::").find_map(|module| find_unmet_requirement(lab, minor, module)) {
            skipped.insert(name.to_owned(), reason);
        }
    }
    Ok(skipped)
}

fn find_unmet_requirement(lab: &Lab, minor: u32, module: &str) -> Option<String> {
    match module {
        "node" if !lab.real_node => Some("it needs a real kubelet".into()),
        "released_build" if env::var_os(RELEASED_CONTROLLER).is_none() => {
            Some(format!("it needs commit {RELEASED_COMMIT}, which this checkout lacks"))
        }
        _ if let Some(required) = module.strip_prefix("since_1_").and_then(|text| text.parse::<u32>().ok())
            && minor < required =>
        {
            Some(format!("it tests behaviour that is new in Kubernetes 1.{required}, and this cluster runs 1.{minor}"))
        }
        _ => None,
    }
}
