//! Finds the programs that the cluster needs: on PATH, else through a package manager, else in their makers' releases.
//! All that is fetched goes under one cache folder, and starts no service.

use crate::{api::use_ring, process::run};
use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};
use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

/// The largest release is over 100 MB.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_mins(30);

/// Minor version, and the patch release to download.
pub const KUBERNETES: [(&str, &str); 5] =
    [("1.30", "14"), ("1.31", "14"), ("1.32", "11"), ("1.33", "7"), ("1.34", "3")];

pub struct Tool {
    name: String,
    /// All must be found. Alternatives are separated by `|`.
    programs: Vec<&'static str>,
    conda: Vec<String>,
    debian: Option<&'static str>,
    /// A file's URL, and that of its checksum.
    releases: Vec<(String, String)>,
    from_path: bool,
}

fn arch() -> &'static str {
    if env::consts::ARCH == "aarch64" { "arm64" } else { "amd64" }
}

fn tool(
    name: &str,
    programs: &[&'static str],
    conda: Option<&str>,
    debian: Option<&'static str>,
    release: Option<(&str, &str)>,
) -> Tool {
    let urls = |(url, sums): (&str, &str)| {
        let url = url.replace("ARCH", arch());
        let sums = if sums.starts_with('.') {
            format!("{url}{sums}")
        } else {
            format!("{}/{sums}", url.rsplit_once('/').unwrap_or_default().0)
        };
        (url, sums)
    };
    let (conda, releases) = (conda.into_iter().map(String::from).collect(), release.into_iter().map(urls).collect());
    Tool { name: name.into(), programs: programs.into(), conda, debian, releases, from_path: true }
}

const KUBERNETES_PROGRAMS: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"];

/// Returns `directory` as an entry for PATH. A missing program is an error, since PATH would supply another version's.
pub fn check_kubernetes_directory(directory: &Path) -> Result<PathBuf> {
    for program in KUBERNETES_PROGRAMS {
        ensure!(directory.join(program).is_file(), "--kubernetes-directory {} has no {program}", directory.display());
    }
    Ok(directory.canonicalize()?)
}

/// With no version, whatever is on PATH will do.
pub fn select_kubernetes(version: Option<&str>) -> Result<Tool> {
    let release = KUBERNETES.iter().rfind(|(minor, _)| version.is_none_or(|version| version == *minor));
    let (minor, patch) = release.with_context(|| {
        format!("choose one of {:?}, or pass --kubernetes-directory", KUBERNETES.map(|(minor, _)| minor))
    })?;
    let programs = KUBERNETES_PROGRAMS.to_vec();
    let url = |program| format!("https://dl.k8s.io/release/v{minor}.{patch}/bin/linux/{}/{program}", arch());
    Ok(Tool {
        name: format!("kubernetes-{minor}"),
        conda: ["server", "node", "client"].map(|part| format!("kubernetes-{part}={minor}")).into(),
        debian: None,
        releases: programs.iter().map(|program| (url(program), url(program) + ".sha256")).collect(),
        programs,
        from_path: version.is_none(),
    })
}

/// What every cluster needs besides Kubernetes.
pub fn list_cluster_tools() -> Vec<Tool> {
    let etcd =
        ("https://github.com/etcd-io/etcd/releases/download/v3.5.21/etcd-v3.5.21-linux-ARCH.tar.gz", "SHA256SUMS");
    let helm = ("https://get.helm.sh/helm-v3.18.4-linux-ARCH.tar.gz", ".sha256sum");
    vec![
        tool("etcd", &["etcd"], None, Some("etcd-server"), Some(etcd)),
        tool("helm", &["helm"], Some("kubernetes-helm"), None, Some(helm)),
    ]
}

pub fn node() -> Vec<Tool> {
    let containerd = (
        "https://github.com/containerd/containerd/releases/download/v1.7.27/containerd-1.7.27-linux-ARCH.tar.gz",
        ".sha256sum",
    );
    let runc = ("https://github.com/opencontainers/runc/releases/download/v1.3.0/runc.ARCH", "runc.sha256sum");
    let cni = (
        "https://github.com/containernetworking/plugins/releases/download/v1.7.1/cni-plugins-linux-ARCH-v1.7.1.tgz",
        ".sha256",
    );
    let registry = (
        "https://github.com/distribution/distribution/releases/download/v2.8.3/registry_2.8.3_linux_ARCH.tar.gz",
        ".sha256",
    );
    vec![
        tool("containerd", &["containerd", "containerd-shim-runc-v2"], None, Some("containerd"), Some(containerd)),
        tool("runc", &["runc"], Some("runc"), Some("runc"), Some(runc)),
        tool("cni", &["host-local", "loopback"], Some("cni-plugins"), Some("containernetworking-plugins"), Some(cni)),
        tool("registry", &["docker-registry|registry"], None, Some("docker-registry"), Some(registry)),
        tool("busybox", &["busybox"], None, Some("busybox-static"), None),
    ]
}

pub fn prometheus() -> Tool {
    let release = (
        "https://github.com/prometheus/prometheus/releases/download/v3.5.0/prometheus-3.5.0.linux-ARCH.tar.gz",
        "sha256sums.txt",
    );
    tool("prometheus", &["prometheus", "promtool"], None, Some("prometheus"), Some(release))
}

/// `ip` needs libraries, so it alone is installed on the machine.
pub fn ensure_ip() -> Result<()> {
    if which::which("ip").is_err() {
        eprintln!("Installing iproute2");
        apt(&["install", "--yes", "--no-install-recommends", "iproute2"], &env::temp_dir())
            .context("install iproute2")?;
    }
    Ok(())
}

/// Returns the folders to put on PATH.
pub fn provide(tools: &[Tool]) -> Result<Vec<PathBuf>> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or(env::home_dir().map(|home| home.join(".cache")));
    let cache = cache.context("neither XDG_CACHE_HOME nor HOME is set")?.join("tapp");
    fs::create_dir_all(&cache)?;
    tools.iter().filter(|tool| !tool.is_on_path()).map(|tool| tool.provide(&cache.join(&tool.name))).collect()
}

impl Tool {
    fn is_on_path(&self) -> bool {
        self.from_path && self.programs.iter().all(|names| names.split('|').any(|name| which::which(name).is_ok()))
    }

    fn folder_under(&self, root: &Path) -> Option<PathBuf> {
        if self.programs.iter().all(|names| names.split('|').any(|name| root.join(name).is_file())) {
            return Some(root.into());
        }
        let folders =
            fs::read_dir(root).ok()?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        // Packages keep scripts and settings of the program's name in these.
        folders
            .filter(|entry| entry.file_name() != "etc" && entry.file_name() != "share")
            .find_map(|entry| self.folder_under(&entry.path()))
    }

    fn provide(&self, root: &Path) -> Result<PathBuf> {
        let complete = root.join(".complete");
        if let Some(folder) = self.folder_under(root).filter(|_| complete.exists()) {
            return Ok(folder);
        }
        eprintln!("Fetching {} into {}", self.name, root.display());
        let mut errors = String::new();
        for fetch in [Self::fetch_from_conda, Self::fetch_from_debian, Self::fetch_release] {
            _ = fs::remove_dir_all(root);
            match fetch(self, root).and_then(|()| self.folder_under(root).context("the package lacks the program")) {
                Ok(folder) => return Ok(fs::write(complete, "").map(|()| folder)?),
                Err(error) => errors += &format!("\n  {error:#}"),
            }
        }
        bail!("cannot get {}: put {} on PATH{errors}", self.name, self.programs.join(", "))
    }

    fn fetch_from_conda(&self, root: &Path) -> Result<()> {
        ensure!(!self.conda.is_empty(), "no conda package");
        let conda = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(|name| which::which(name).ok())
            .context("no conda")?;
        run(Command::new(conda)
            .args(["create", "--yes", "--override-channels", "-c", "conda-forge", "-p"])
            .arg(root)
            .args(&self.conda))
        .map(drop)
    }

    fn fetch_from_debian(&self, root: &Path) -> Result<()> {
        let download = tempfile::tempdir()?;
        apt(&["download", self.debian.context("no Debian package")?], download.path())?;
        for package in fs::read_dir(download.path())? {
            run(Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(root))?;
        }
        Ok(())
    }

    fn fetch_release(&self, root: &Path) -> Result<()> {
        ensure!(!self.releases.is_empty(), "no checksummed release");
        fs::create_dir_all(root)?;
        self.releases.iter().try_for_each(|(url, sums)| download_release(url, sums, root))
    }
}

fn apt(arguments: &[&str], folder: &Path) -> Result<()> {
    let attempt =
        || run(Command::new("apt-get").args(arguments).current_dir(folder).env("DEBIAN_FRONTEND", "noninteractive"));
    // A fresh machine has no package lists, or stale ones.
    attempt().or_else(|_| run(Command::new("apt-get").arg("update")).and_then(|_| attempt())).map(drop)
}

pub fn sha256(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn download_release(url: &str, sums_url: &str, root: &Path) -> Result<()> {
    use_ring();
    let client = reqwest::blocking::Client::builder().timeout(DOWNLOAD_TIMEOUT).build()?;
    let fetch = |url: &str| client.get(url).send()?.error_for_status();
    let name = url.rsplit('/').next().unwrap_or(url);
    let (content, sums) = (fetch(url)?.bytes()?, fetch(sums_url)?.text()?);
    let line = sums.lines().find(|line| line.ends_with(name)).unwrap_or(&sums);
    ensure!(line.split_whitespace().next() == Some(&sha256(&content)), "{url} does not match its checksum");
    if name.ends_with("gz") {
        return Ok(tar::Archive::new(GzDecoder::new(&content[..])).unpack(root)?);
    }
    let file = root.join(name.trim_end_matches(&format!(".{}", arch())));
    fs::write(&file, content)?;
    Ok(fs::set_permissions(file, fs::Permissions::from_mode(0o755))?)
}

#[cfg(test)]
mod tests {
    use super::*;

    use std::sync::{Arc, Mutex};

    fn build_archive(path: &str, content: &[u8]) -> Vec<u8> {
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, path, content).unwrap();
        archive.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn release_is_taken_only_if_it_matches_its_checksum() {
        let (archive, cache) = (build_archive("thing-1/bin/thing", b"program"), tempfile::tempdir().unwrap());
        let (sum, sums) = (sha256(&archive), Arc::new(Mutex::new(String::new())));
        let served_sums = sums.clone();
        let routes = axum::Router::new()
            .route("/thing.tgz", axum::routing::get(async move || archive))
            .route("/SUMS", axum::routing::get(async move || served_sums.lock().unwrap().clone()));
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/thing.tgz", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, routes).into_future());
        let thing = tool("thing", &["thing"], None, None, Some((&url, "SUMS")));

        *sums.lock().unwrap() = format!("{sum}  other.tgz\n{}  thing.tgz\n", sha256(b"else"));
        assert!(thing.provide(cache.path()).unwrap_err().to_string().contains("does not match its checksum"));
        *sums.lock().unwrap() = format!("{sum}  thing.tgz\n");
        assert_eq!(thing.provide(cache.path()).unwrap(), cache.path().join("thing-1/bin"));
    }
}
