//! The controller as a process of its own.

use crate::{
    api::{free_port, http_client, sum_samples},
    cluster::{Lab, logs},
    process::Process,
    wait_for,
};
use anyhow::{Context, Result};
use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

pub struct Controller {
    pub process: Process,
    pub address: String,
}

/// One of our binaries, from the build that `cargo lab` made.
pub fn binary(name: &str) -> Result<PathBuf> {
    which::which(name).with_context(|| format!("{name} is not on PATH: run this through `cargo lab`"))
}

impl Controller {
    /// Runs under the chart's service account. `server` is the API server, or a proxy of it.
    pub fn start(lab: &Lab, name: &str, server: &str, arguments: &[&str]) -> Result<Controller> {
        Self::start_program(&binary("tapp-controller")?, lab, name, server, arguments)
    }

    /// Like `start`, with another build of the controller.
    pub fn start_program(
        program: &Path,
        lab: &Lab,
        name: &str,
        server: &str,
        arguments: &[&str],
    ) -> Result<Controller> {
        let kubeconfig =
            lab.write_kubeconfig(&format!("{name}-{}", free_port()?), server, &lab.token("controller")?)?;
        Self::spawn(
            Command::new(program).arg("--kubeconfig").arg(kubeconfig).args(arguments),
            &logs().join(format!("{name}.log")),
        )
    }

    pub fn spawn(command: &mut Command, log: &Path) -> Result<Controller> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let controller =
            Controller { process: Process::spawn(command.args(["--metrics-address", &address]), log)?, address };
        wait_for("ready controller", Duration::from_mins(1), || controller.get("/readyz"))
            .with_context(|| controller.process.output())?;
        Ok(controller)
    }

    pub fn get(&self, path: &str) -> Result<String> {
        Ok(http_client().build()?.get(format!("http://{}{path}", self.address)).send()?.error_for_status()?.text()?)
    }

    pub fn metric(&self, parts: &[&str]) -> Result<f64> {
        Ok(sum_samples(&self.get("/metrics")?, parts))
    }
}
