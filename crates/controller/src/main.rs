//! The TApp controller: it watches, asks `tapp_planner` for a plan, and carries the plan out.

mod args;
mod crd;
mod engine;
mod events;
mod execute;
mod http;
mod lease;
mod metrics;
mod restore_probe;

use anyhow::{Context, Result};
use args::{Args, LogFormat};
use clap::Parser;
use futures::FutureExt;
use std::{io::Write, process::ExitCode, sync::Arc};
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, error, info};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

fn main() -> ExitCode {
    let args = Args::parse();
    start_logging(&args);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match runtime.context("cannot start").and_then(|runtime| runtime.block_on(run(args))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn start_logging(args: &Args) {
    // The libraries' own complaints repeat the errors that they return to us.
    let ours = Targets::new().with_target("tapp", if args.log_debug { Level::DEBUG } else { Level::INFO });
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines =
        if args.log_format == LogFormat::Json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(ours).init();
}

async fn run(args: Args) -> Result<()> {
    if args.print_crd {
        return Ok(std::io::stdout().write_all(tapp_api::crd_yaml()?.as_bytes())?);
    }
    if let Some(flags) = args.go_only.given() {
        info!("these flags of the Go controller do nothing here: {flags}");
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
    .boxed_local()
    .shared();

    let config = args.cluster_config().await?;
    let server = config.cluster_url.clone();
    let client = tapp_client::connect(config, concat!("tapp-controller/", env!("CARGO_PKG_VERSION")))?;
    let lease = args.leader_elect.then(|| lease::Lease::new(&client, &args)).transpose()?;
    let metrics = Arc::new(metrics::Metrics::new()?);
    let (health, scrapes) = http::serve(args.metrics_address, metrics.clone()).await?;
    crd::ensure_crd(&client, args.create_crd).await.with_context(|| format!("cannot start against {server}"))?;

    let mut engine = engine::Engine::new(client, &args, metrics.clone(), health.clone());
    let Some(mut lease) = lease else { return engine.run(scrapes, None, stop).await };
    tokio::select! {
        () = lease.acquire(&health) => {}
        () = stop.clone() => return Ok(()),
    }
    tokio::select! {
        result = engine.run(scrapes, Some(lease.term()), stop) => result?,
        lost = lease.keep() => return Err(lost),
    }
    if engine.is_quiet() {
        lease.release().await;
    }
    Ok(())
}
