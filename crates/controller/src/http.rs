//! Serves `/metrics`, `/healthz` and `/readyz`.

use crate::metrics::Metrics;
use anyhow::{Context, Result};
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};
use tokio::sync::{mpsc, oneshot};

/// Each asks the leader to bring the gauges up to date, so that they cost nothing between scrapes.
pub type Scrapes = mpsc::Receiver<oneshot::Sender<()>>;

#[derive(Clone, Default)]
pub struct Health(Arc<AtomicBool>);

impl Health {
    /// Returns what it was before.
    pub fn set_ready(&self, ready: bool) -> bool {
        self.0.swap(ready, Ordering::Relaxed)
    }
}

pub async fn serve(address: SocketAddr, metrics: Arc<Metrics>) -> Result<(Health, Scrapes)> {
    let (health, (ask, scrapes)) = (Health::default(), mpsc::channel(4));
    let ready = health.0.clone();
    let readyz = move || async move {
        if ready.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not in touch with the cluster yet\n")
        }
    };
    let scrape = move || async move {
        let (done, refreshed) = oneshot::channel();
        if metrics.leader.get() == 1 && ask.send(done).await.is_ok() {
            _ = refreshed.await;
        }
        metrics
            .text()
            .map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    // Everything runs on one thread, so an answer to `/healthz` shows that the engine is not stuck.
    let routes = Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readyz))
        .route("/metrics", get(scrape));
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address}: choose another with --metrics-address"))?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok((health, scrapes))
}
