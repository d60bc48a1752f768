//! Runs a command that may start a kubelet without letting it change the machine: it gets its own network (with no
//! route out), mounts, process ids and cgroup subtree. When it exits, the kernel ends all that it started.

use crate::process::run;
use anyhow::{Context, Result, ensure};
use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
    time::Duration,
};

const CGROUPS: &str = "/sys/fs/cgroup";
const GROUP_PREFIX: &str = "tapp-lab-";

/// The kubelet writes these machine-wide, unless they already read as it wants them.
const KERNEL_SETTINGS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

/// Joins the groups and only then takes a cgroup namespace, so that no process of the outside stays in them.
const JOIN: &str =
    r#"set -e; while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs"; shift; done; shift; exec unshare --cgroup "$@""#;

/// Proof that this process is sealed. Starting a kubelet takes one.
pub struct Sealed(());

fn is_cgroup_v2() -> bool {
    Path::new(CGROUPS).join("cgroup.controllers").exists()
}

/// The controllers and path of each cgroup v1 hierarchy that we are in.
fn v1_hierarchies() -> Result<Vec<(String, String)>> {
    let hierarchy = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (!controllers.is_empty()).then(|| (controllers.to_owned(), path.trim_matches('/').to_owned()))
    };
    Ok(fs::read_to_string("/proc/self/cgroup")?.lines().filter_map(hierarchy).collect())
}

fn mount_point(controllers: &str) -> PathBuf {
    Path::new(CGROUPS).join(controllers.trim_start_matches("name="))
}

struct Groups(Vec<PathBuf>);

impl Groups {
    /// Those of runs that were interrupted before they could clean up.
    fn abandoned_in(parent: &Path) -> Result<Groups> {
        let is_abandoned =
            |name: &str| name.strip_prefix(GROUP_PREFIX).is_some_and(|pid| !Path::new("/proc").join(pid).exists());
        let entries =
            fs::read_dir(parent)?.flatten().filter(|entry| is_abandoned(&entry.file_name().to_string_lossy()));
        Ok(Groups(entries.map(|entry| entry.path()).collect()))
    }

    fn create() -> Result<Groups> {
        // On v2, only a group with no processes of its own can hand controllers down, so ours goes under the root.
        let parents = match is_cgroup_v2() {
            true => vec![PathBuf::from(CGROUPS)],
            false => v1_hierarchies()?.iter().map(|(controllers, path)| mount_point(controllers).join(path)).collect(),
        };
        let mut groups = Groups(Vec::new());
        for parent in parents {
            drop(Groups::abandoned_in(&parent)?);
            let group = parent.join(format!("{GROUP_PREFIX}{}", std::process::id()));
            fs::create_dir(&group).with_context(|| format!("cannot create {}", group.display()))?;
            groups.0.push(group.clone());
            for file in
                ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|file| !is_cgroup_v2() && parent.join(file).exists())
            {
                fs::write(group.join(file), fs::read(parent.join(file))?)?;
            }
        }
        Ok(groups)
    }
}

impl Drop for Groups {
    fn drop(&mut self) {
        for group in &self.0 {
            let remove = || run(Command::new("find").arg(group).args(["-depth", "-type", "d", "-delete"]));
            if let Err(error) = crate::wait_for("removal of a cgroup", Duration::from_secs(10), remove) {
                eprintln!("{error:#}");
            }
        }
    }
}

/// Runs `inner`, which must call [`enter`] first.
pub fn run_sealed(inner: &Command) -> Result<ExitStatus> {
    ensure!(rustix::process::geteuid().is_root(), "it needs root");
    let groups = Groups::create()?;
    let mut command = Command::new("setpriv");
    command.args([
        "--pdeathsig",
        "KILL",
        "unshare",
        "--net",
        "--mount",
        "--uts",
        "--ipc",
        "--pid",
        "--kill-child",
        "--mount-proc",
    ]);
    command.args(["sh", "-c", JOIN, "sh"]).args(&groups.0).arg("--");
    // Process 1 must reap what containerd's shims leave behind, which a shell does.
    command.args(["sh", "-c", r#""$@"; exit"#, "sh"]).arg(inner.get_program()).args(inner.get_args());
    command.envs(inner.get_envs().filter_map(|(key, value)| Some((key, value?))));
    command.status().context("cannot start setpriv and unshare")
}

pub fn enter() -> Result<Sealed> {
    let links = run(Command::new("ip").args(["-oneline", "link", "show", "up"]))?;
    let in_own_cgroup = fs::read_to_string("/proc/self/cgroup")?.lines().all(|line| line.ends_with(":/"));
    let parent_is_init = rustix::process::getppid().is_some_and(|parent| parent.is_init());
    ensure!(links.is_empty() && in_own_cgroup && parent_is_init, "this process is not sealed");

    let mount = |arguments: &[&str], target: &Path| run(Command::new("mount").args(arguments).arg(target));
    run(Command::new("ip").args(["link", "set", "lo", "up"]))?;
    for folder in ["/run", "/var/log", "/var/lib/kubelet", "/var/lib/cni"].map(Path::new) {
        fs::create_dir_all(folder)?;
        mount(&["-t", "tmpfs", "tmpfs"], folder)?;
    }
    for (index, (setting, value)) in KERNEL_SETTINGS.iter().enumerate() {
        let mask = format!("/run/setting-{index}");
        fs::write(&mask, value)?;
        mount(&["--bind", &mask], &Path::new("/proc/sys").join(setting))?;
    }

    // Mounted anew, each hierarchy shows only this run's subtree.
    let (v2, root) = (is_cgroup_v2(), Path::new(CGROUPS));
    run(Command::new("umount").args(["--recursive", CGROUPS]))?;
    if v2 {
        mount(&["-t", "cgroup2", "cgroup2"], root)?;
        hand_down_controllers(root)?;
    } else {
        mount(&["-t", "tmpfs", "tmpfs"], root)?;
        for (controllers, _) in v1_hierarchies()? {
            fs::create_dir(mount_point(&controllers))?;
            mount(
                &["-t", "cgroup", "-o", &controllers.replace("name=", "none,name="), "cgroup"],
                &mount_point(&controllers),
            )?;
        }
    }
    Ok(Sealed(()))
}

fn hand_down_controllers(root: &Path) -> Result<()> {
    fs::create_dir(root.join("lab"))?;
    for process in fs::read_to_string(root.join("cgroup.procs"))?.lines() {
        fs::write(root.join("lab/cgroup.procs"), process)?;
    }
    let controllers = fs::read_to_string(root.join("cgroup.controllers"))?;
    // A kubelet turns Ready without these, and then starts no pod.
    for needed in ["cpu", "memory", "pids"] {
        ensure!(
            controllers.split_whitespace().any(|controller| controller == needed),
            "the {needed} cgroup controller is not available"
        );
    }
    for controller in controllers.split_whitespace() {
        fs::write(root.join("cgroup.subtree_control"), format!("+{controller}"))?;
    }
    Ok(())
}
