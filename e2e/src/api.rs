//! A small blocking client of the API server.

use anyhow::{Result, anyhow, ensure};
use kube::core::WatchEvent;
use reqwest::{Method, blocking::Client, header::CONTENT_TYPE};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::{
    io::{BufRead, BufReader},
    time::Duration,
};

pub const MERGE: &str = "application/merge-patch+json";
pub const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub const JSON_PATCH: &str = "application/json-patch+json";

#[derive(Clone)]
pub struct Api {
    client: Client,
    pub server: String,
    token: String,
}

#[allow(deprecated, reason = "kube uses ring, and the lab builds no second provider")]
pub fn use_ring() {
    _ = rustls::crypto::ring::default_provider().install_default();
}

/// For servers that we started ourselves, whose certificates are self-signed.
pub fn http_client() -> reqwest::blocking::ClientBuilder {
    use_ring();
    Client::builder().no_proxy().danger_accept_invalid_certs(true)
}

impl Api {
    pub fn new(server: &str, token: &str) -> Result<Api> {
        Ok(Api {
            client: http_client().timeout(Duration::from_hours(1)).build()?,
            server: server.into(),
            token: token.into(),
        })
    }

    fn request(&self, method: Method, path: &str) -> reqwest::blocking::RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.server));
        if self.token.is_empty() { request } else { request.bearer_auth(&self.token) }
    }

    /// The reply as text.
    pub fn send(&self, method: Method, path: &str, content_type: &str, body: String) -> Result<String> {
        let response = self
            .request(method, path)
            .timeout(Duration::from_mins(2))
            .header(CONTENT_TYPE, content_type)
            .body(body)
            .send()?;
        let (status, text) = (response.status(), response.text()?);
        ensure!(status.is_success(), "{status} from {path}: {text}");
        Ok(text)
    }

    pub fn text(&self, path: &str) -> Result<String> {
        self.send(Method::GET, path, "application/json", String::new())
    }

    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.text(path)?)?)
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path)?["items"].take())?)
    }

    pub fn create(&self, path: &str, object: &Value) -> Result<Value> {
        Ok(serde_json::from_str(&self.send(Method::POST, path, "application/json", object.to_string())?)?)
    }

    pub fn patch(&self, path: &str, kind: &str, patch: &Value) -> Result<String> {
        self.send(Method::PATCH, path, kind, patch.to_string())
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, "application/json", String::new()).map(drop)
    }

    /// Calls `on_event` with each object of a watch and whether it was deleted, what exists first, until it returns false.
    /// If the server ends the watch, it starts again from what exists.
    pub fn watch<T: DeserializeOwned>(&self, path: &str, on_event: impl FnMut(T, bool) -> bool) -> Result<()> {
        self.watch_from(path, "0", on_event)
    }

    pub fn watch_from<T: DeserializeOwned>(
        &self,
        path: &str,
        mut version: &str,
        mut on_event: impl FnMut(T, bool) -> bool,
    ) -> Result<()> {
        let separator = if path.contains('?') { '&' } else { '?' };
        loop {
            let response = self
                .request(Method::GET, &format!("{path}{separator}watch=true&resourceVersion={version}"))
                .send()?
                .error_for_status()?;
            version = "0";
            for line in BufReader::with_capacity(1 << 16, response).lines() {
                let line = line.map_err(|error| anyhow!("the watch of {path} broke: {error}"))?;
                let should_continue = match serde_json::from_str(&line)? {
                    WatchEvent::Added(object) | WatchEvent::Modified(object) => on_event(object, false),
                    WatchEvent::Deleted(object) => on_event(object, true),
                    WatchEvent::Bookmark(_) | WatchEvent::Error(_) => true,
                };
                if !should_continue {
                    return Ok(());
                }
            }
        }
    }
}

/// The sum of a Prometheus page's samples whose name and labels contain all of `parts`.
pub fn sum_samples(page: &str, parts: &[&str]) -> f64 {
    let samples = page.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    samples
        .filter(|(series, _)| parts.iter().all(|part| series.contains(part)))
        .filter_map(|(_, value)| value.parse::<f64>().ok())
        .fold(0.0, |a, b| a + b)
}

pub fn free_port() -> Result<u16> {
    use std::sync::atomic::{AtomicU16, Ordering};
    // Below the range that the kernel hands out, so no outgoing connection takes it before its server starts.
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let base = 12_000 + (std::process::id() % 36) as u16 * 500;
    let mut candidates = (0..2000).map(|_| base + NEXT.fetch_add(1, Ordering::Relaxed) % 2000);
    candidates.find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).ok_or(anyhow!("no free port"))
}
