//! `cargo lab`: the demo, the tests and the benchmark, each with all of its set-up.

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, Subcommand};
use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};
use tapp_e2e::{
    bench,
    cluster::{Cluster, Controllers, logs, seal},
    controller::binary,
    demo,
    images::Registry,
    repository, suite, tools,
};

#[derive(Parser)]
#[command(name = "cargo lab", bin_name = "cargo lab")]
struct Arguments {
    #[command(subcommand)]
    task: Task,
    /// The minor version of Kubernetes to run, from 1.30 [default: the one on PATH, else the newest]
    #[arg(long, global = true, value_name = "1.MINOR")]
    kubernetes: Option<String>,
    /// Run the kube-apiserver, kube-controller-manager, kube-scheduler, kubelet and kubectl of this directory
    #[arg(long, global = true, value_name = "DIRECTORY", conflicts_with = "kubernetes")]
    kubernetes_directory: Option<PathBuf>,
    /// Use the simulated kubelet even where a real one could run
    #[arg(long, global = true)]
    simulated: bool,
    /// Fail where a real kubelet cannot run
    #[arg(long, global = true, conflicts_with = "simulated")]
    require_node: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Roll an image under live load on a local cluster
    Demo {
        /// Then open a shell with kubectl inside the cluster
        #[arg(long)]
        shell: bool,
        /// Use the cluster of your current kubeconfig instead, in a new namespace
        #[arg(long, conflicts_with = "shell")]
        own_cluster: bool,
    },
    /// Run every test
    Test {
        /// Run only the cluster tests whose names contain one of these
        filters: Vec<String>,
        /// How many cluster tests run at once
        #[arg(long, default_value_t = 5)]
        threads: usize,
    },
    /// Measure time, CPU, memory and requests
    Bench {
        /// Run only these suites [default: rollout]
        suites: Vec<bench::Suite>,
        /// How often to run each comparison; the median is shown
        #[arg(long, default_value_t = 5)]
        runs: usize,
        /// Instead of the suites, compare with this build of tapp-controller
        #[arg(long, conflicts_with = "suites")]
        baseline: Option<PathBuf>,
        /// With --baseline, only this one of 1x1000/100, 1x1000/1, 200x5/1 and 1x10000/100
        #[arg(long, requires = "baseline")]
        workload: Option<String>,
    },
    /// Run a command with a local cluster, whose kubeconfig is in KUBECONFIG
    Run {
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<String>,
    },
    /// Build the controller's image and push it, with no Docker. REGISTRY_AUTH may hold user:password
    Image {
        /// As in registry.example.com/tapp-controller:0.1.4
        reference: String,
    },
}

/// The folder of a cluster that is to start inside the seal.
const SEALED_FOLDER: &str = "TAPP_LAB_SEALED";
/// Set once everything is built, and the tools are on PATH.
const PREPARED: &str = "TAPP_LAB_PREPARED";
const TEST_BINARY: &str = "TAPP_LAB_TESTS";

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match (env::var_os(SEALED_FOLDER), env::var_os(PREPARED)) {
        (Some(folder), _) => seal::enter().and_then(|sealed| arguments.perform(Path::new(&folder), Some(&sealed))),
        (None, Some(_)) => {
            tempfile::tempdir().context("no temporary folder").and_then(|folder| arguments.perform(folder.path(), None))
        }
        (None, None) => arguments.prepare_and_run(),
    };
    outcome.map_or_else(|error| (eprintln!("error: {error:#}"), ExitCode::FAILURE).1, |()| ExitCode::SUCCESS)
}

fn cargo(arguments: &[&str]) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    // What `cargo run` set for this program would make build scripts that read it run again.
    for (name, _) in
        env::vars().filter(|(name, _)| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
    {
        cargo.env_remove(name);
    }
    cargo.current_dir(repository("")).args(arguments).arg("--locked");
    cargo
}

fn succeed(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{:?} failed", command.get_program());
    Ok(())
}

/// Builds, and returns the path of the executable called `target`.
fn build(arguments: &[&str], target: &str) -> Result<PathBuf> {
    let output = cargo(arguments).arg("--message-format=json-render-diagnostics").stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "the build failed");
    let mut messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>().flatten();
    let built = messages.find(|message| message["target"]["name"] == target && message["executable"].is_string());
    built.and_then(|message| message["executable"].as_str().map(PathBuf::from)).context("nothing was built")
}

/// One at a time, as users build them. Together, each would get every feature that another asks of a library.
fn build_release() -> Result<PathBuf> {
    for package in ["tapp-controller", "kubectl-tapp"] {
        build(&["build", "--release", "--package", package], package)?;
    }
    build(&["build", "--release", "--package", "tapp-e2e"], "tapp-lab")
}

/// Builds the controller that the upgrade tests start from. None if this checkout lacks its commit.
fn build_released_controller() -> Result<Option<PathBuf>> {
    let mut git = Command::new("git");
    let archive = git.current_dir(repository("")).args(["archive", suite::RELEASED_COMMIT]).output();
    let Some(archive) = archive.ok().filter(|output| output.status.success()) else { return Ok(None) };
    let source = repository("target/released");
    tar::Archive::new(&archive.stdout[..]).unpack(&source)?;
    // Its own target directory, since the binary has the name of today's.
    let (manifest, target) = (source.join("Cargo.toml"), source.join("target"));
    let paths = [format!("--manifest-path={}", manifest.display()), format!("--target-dir={}", target.display())];
    build(&["build", "--package=tapp-controller", &paths[0], &paths[1]], "tapp-controller").map(Some)
}

impl Arguments {
    fn prepare_and_run(&self) -> Result<()> {
        let lab = match self.task {
            Task::Bench { .. } | Task::Image { .. } => build_release()?,
            _ => build(&["build", "--workspace"], "tapp-lab")?,
        };
        let mut inner = Command::new(&lab);
        inner.args(env::args_os().skip(1)).env(PREPARED, "1");
        if let Task::Test { filters, .. } = &self.task {
            if filters.is_empty() {
                succeed(&mut cargo(&["test", "--workspace"]))?;
                succeed(&mut cargo(&["run", "--profile=simulation", "--package=tapp-sim"]))?;
            }
            inner.env(TEST_BINARY, build(&["test", "--workspace", "--no-run", "--test", "cluster"], "cluster")?);
            if let Some(controller) = build_released_controller()? {
                inner.env(suite::RELEASED_CONTROLLER, controller);
            }
        }
        let mut path = vec![lab.parent().context("no target folder")?.to_owned()];
        let with_path = |inner: &mut Command, path: &[PathBuf]| {
            let inherited = env::var_os("PATH").unwrap_or_default();
            env::join_paths(path.iter().cloned().chain(env::split_paths(&inherited)))
                .map(|path| _ = inner.env("PATH", path))
        };
        if matches!(self.task, Task::Image { .. } | Task::Demo { own_cluster: true, .. }) {
            with_path(&mut inner, &path)?;
            return succeed(&mut inner);
        }

        ensure!(
            cfg!(target_os = "linux"),
            "the local cluster needs Linux; `cargo lab demo --own-cluster` works anywhere"
        );
        let mut needed = tools::list_cluster_tools();
        match &self.kubernetes_directory {
            Some(directory) => path.push(tools::check_kubernetes_directory(directory)?),
            None => needed.push(tools::select_kubernetes(self.kubernetes.as_deref())?),
        }
        needed.extend(matches!(self.task, Task::Test { .. }).then(tools::prometheus));
        path.extend(tools::provide(&needed)?);
        _ = fs::remove_dir_all(logs());
        if !self.simulated
            && !matches!(&self.task, Task::Bench { suites, .. } if !suites.contains(&bench::Suite::SlowPull))
        {
            let folder = tempfile::Builder::new().prefix("tapp-lab").tempdir()?;
            let sealed = (|| {
                ensure!(rustix::process::geteuid().is_root(), "it needs root");
                tools::ensure_ip()?;
                path.extend(tools::provide(&tools::node())?);
                with_path(&mut inner, &path)?;
                seal::run_sealed(inner.env(SEALED_FOLDER, folder.path()))
            })();
            let why = match sealed {
                Ok(status) if status.success() => return Ok(()),
                Ok(_) if folder.path().join("up").exists() => bail!("see the logs in {}", logs().display()),
                Ok(_) => "it did not come up".into(),
                Err(error) => format!("{error:#}"),
            };
            ensure!(!self.require_node, "no real node: {why}");
            eprintln!("No real node ({why}). The real control plane runs with a SIMULATED kubelet.");
            inner.env_remove(SEALED_FOLDER);
        }
        with_path(&mut inner, &path)?;
        succeed(&mut inner)
    }

    fn perform(&self, folder: &Path, sealed: Option<&seal::Sealed>) -> Result<()> {
        let start = || {
            let kubelet = if sealed.is_some() { "a real kubelet" } else { "a SIMULATED kubelet" };
            eprintln!("Starting etcd, the control plane and {kubelet}");
            let cluster = Cluster::start(folder, sealed, Controllers::All)?;
            fs::write(folder.join("up"), "")?;
            Ok::<_, anyhow::Error>(cluster)
        };
        match &self.task {
            Task::Demo { own_cluster: true, .. } => demo::on_own_cluster(),
            Task::Demo { shell, .. } => demo::local(&start()?.lab, *shell),
            Task::Run { command } => succeed(
                start()?.lab.command(&command[0]).args(&command[1..]).env_remove(SEALED_FOLDER).env_remove(PREPARED),
            ),
            Task::Test { filters, threads } => {
                let cluster = start()?;
                let binary = PathBuf::from(env::var_os(TEST_BINARY).context("the tests are not built")?);
                let skipped = suite::list_skipped_tests(&cluster.lab, &binary, filters)?;
                let mut tests = cluster.lab.command(binary);
                tests.args(filters).arg(format!("--test-threads={threads}")).env_remove(SEALED_FOLDER);
                let outcome = succeed(tests.args(skipped.keys().map(|name| format!("--skip={name}"))));
                for (name, reason) in skipped {
                    eprintln!("DID NOT RUN {name}: {reason}");
                }
                outcome
            }
            Task::Bench { baseline: Some(baseline), workload, runs, .. } => {
                bench::compare_builds(baseline, workload.as_deref().unwrap_or_default(), *runs)
            }
            Task::Bench { suites, runs, .. } => bench::run(suites, *runs, start),
            Task::Image { reference } => {
                let image = tapp_state::model::image::Image::parse(reference);
                let (host, repository) =
                    image.repository.split_once('/').context("the reference must start with a registry")?;
                let registry = Registry::new(host, env::var("REGISTRY_AUTH").ok().as_deref())?;
                println!(
                    "{reference}@{}",
                    registry.push_controller(repository, image.tag.unwrap_or("latest"), &binary("tapp-controller")?)?
                );
                Ok(())
            }
        }
    }
}
