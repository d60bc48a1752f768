//! Builds OCI images and pushes them, with no Docker.

use crate::{api::http_client, cluster::REGISTRY, process::run, tools::sha256, wait_for};
use anyhow::{Context, Result};
use reqwest::{Method, blocking::Client};
use serde_json::{Value, json};
use std::{fs, path::Path, process::Command, sync::LazyLock, time::Duration};

const SERVE: &str = "trap 'exit 0' TERM; httpd -f -p ${PORT:-80} -h /www & wait";
const SLEEP: &str = "trap 'exit 0' TERM; sleep 1000000 & wait";

/// Path, and content.
type Files = Vec<(String, Vec<u8>)>;

pub struct Registry {
    client: Client,
    url: String,
    credentials: Option<(String, String)>,
}

impl Registry {
    /// `credentials` is `user:password`, for a registry that takes basic authentication.
    pub fn new(host: &str, credentials: Option<&str>) -> Result<Registry> {
        let local = host.starts_with("localhost:") || host.starts_with("127.0.0.1:");
        crate::api::use_ring();
        Ok(Registry {
            client: if local { http_client() } else { Client::builder() }.timeout(Duration::from_mins(10)).build()?,
            url: format!("{}://{host}/v2/", if local { "http" } else { "https" }),
            credentials: credentials
                .and_then(|both| both.split_once(':'))
                .map(|(user, password)| (user.into(), password.into())),
        })
    }

    fn request(&self, method: Method, path: &str) -> Result<reqwest::blocking::RequestBuilder> {
        let request = self.client.request(method, reqwest::Url::parse(&self.url)?.join(path)?);
        Ok(self.credentials.iter().fold(request, |request, (user, password)| request.basic_auth(user, Some(password))))
    }

    fn push_blob(&self, repository: &str, media_type: &str, bytes: &[u8], digest: &str) -> Result<Value> {
        if !self.request(Method::HEAD, &format!("{repository}/blobs/{digest}"))?.send()?.status().is_success() {
            let upload =
                self.request(Method::POST, &format!("{repository}/blobs/uploads/"))?.send()?.error_for_status()?;
            let location = upload.headers().get("location").context("the registry named no upload")?.to_str()?;
            let joiner = if location.contains('?') { '&' } else { '?' };
            self.request(Method::PUT, &format!("{location}{joiner}digest={digest}"))?
                .body(bytes.to_vec())
                .send()?
                .error_for_status()?;
        }
        Ok(json!({ "mediaType": media_type, "digest": digest, "size": bytes.len() }))
    }

    /// Returns the manifest's digest.
    fn push(&self, repository: &str, tag: &str, layers: &[&Layer], config: Value) -> Result<String> {
        let architecture = if std::env::consts::ARCH == "aarch64" { "arm64" } else { "amd64" };
        let digests: Vec<_> = layers.iter().map(|layer| &layer.digest).collect();
        let config = json!({ "architecture": architecture, "os": "linux", "config": config, "rootfs": { "type": "layers", "diff_ids": digests } }).to_string();
        let push_layer = |layer: &&Layer| {
            self.push_blob(repository, "application/vnd.oci.image.layer.v1.tar", &layer.tar, &layer.digest)
        };
        let media_type = "application/vnd.oci.image.manifest.v1+json";
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": media_type,
            "config": self.push_blob(repository, "application/vnd.oci.image.config.v1+json", config.as_bytes(), &digest(config.as_bytes()))?,
            "layers": layers.iter().map(push_layer).collect::<Result<Vec<_>>>()?,
        });
        let put =
            self.request(Method::PUT, &format!("{repository}/manifests/{tag}"))?.header("content-type", media_type);
        put.body(manifest.to_string()).send()?.error_for_status()?;
        Ok(digest(manifest.to_string().as_bytes()))
    }

    /// An image of the binary and the libraries that it loads, and nothing else.
    pub fn push_controller(&self, repository: &str, tag: &str, binary: &Path) -> Result<String> {
        let layer = Layer::new(with_libraries(binary, "tapp-controller")?, &[])?;
        self.push(repository, tag, &[&layer], json!({ "Entrypoint": ["/tapp-controller"], "User": "65532:65532" }))
    }
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", sha256(bytes))
}

struct Layer {
    tar: Vec<u8>,
    digest: String,
}

impl Layer {
    fn new(files: Files, busybox_links: &[&str]) -> Result<Layer> {
        let mut archive = tar::Builder::new(Vec::new());
        let header = |kind, size| {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(0o755);
            header.set_size(size);
            header
        };
        for (path, bytes) in files {
            archive.append_data(&mut header(tar::EntryType::Regular, bytes.len() as u64), path, &bytes[..])?;
        }
        for name in busybox_links {
            archive.append_link(&mut header(tar::EntryType::Symlink, 0), format!("bin/{name}"), "busybox")?;
        }
        let tar = archive.into_inner()?;
        Ok(Layer { digest: digest(&tar), tar })
    }
}

fn with_libraries(binary: &Path, name: &str) -> Result<Files> {
    // `ldd` fails on a static binary, which needs none.
    let linked = run(Command::new("ldd").arg(binary)).unwrap_or_default();
    let libraries = linked
        .split_whitespace()
        .filter_map(|word| word.strip_prefix('/'))
        .map(|path| Ok((path.to_owned(), fs::read(format!("/{path}"))?)));
    [Ok((name.to_owned(), fs::read(binary)?))].into_iter().chain(libraries).collect()
}

/// Pushes a web server that answers with its tag, and returns its digest. The tag says how it behaves, as in `tapp_sim`.
pub fn push_app(repository: &str, tag: &str) -> Result<String> {
    static BUSYBOX: LazyLock<Result<Layer>> = LazyLock::new(|| {
        Layer::new(
            with_libraries(&which::which("busybox")?, "bin/busybox")?,
            &["sh", "httpd", "sleep", "cat", "cp", "ls", "wget", "hostname", "env", "kill", "touch"],
        )
    });
    let busybox = BUSYBOX.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?;
    let version = tag.trim_end_matches("-alias");
    let script = match version {
        "crash" => "echo 'bad release' >/dev/termination-log; exit 3",
        "crash-late" => "httpd -p ${PORT:-80} -h /www; sleep 1.5; exit 3",
        "unready" => SLEEP,
        _ if repository == "pause" => SLEEP,
        _ => SERVE,
    };
    let page = Layer::new(vec![("www/index.html".into(), version.into())], &[])?;
    // The label makes each repository's images its own, so that no test finds another's already pulled.
    let config = json!({ "Cmd": ["sh", "-c", script], "Env": ["PATH=/bin"], "Labels": { "repository": repository } });
    Registry::new(REGISTRY, None)?.push(repository, tag, &[busybox, &page], config)
}

pub fn push_test_images() -> Result<()> {
    wait_for("registry", Duration::from_secs(30), || {
        Ok(http_client().build()?.get(format!("http://{REGISTRY}/v2/")).send()?)
    })?;
    let stand_ins = [
        ("pause", &["1"][..]),
        ("app", &["v1", "v1-alias", "v2", "v3", "crash", "crash-late", "unready"]),
        ("library/nginx", &["1.27", "1.28", "1.29"]),
        ("library/busybox", &["1.37"]),
    ];
    stand_ins
        .iter()
        .try_for_each(|(repository, tags)| tags.iter().try_for_each(|tag| push_app(repository, tag).map(drop)))
}
