//! `status`: follows a rollout to its end.

use crate::{
    args::Status,
    cluster::{Cluster, only},
    output,
};
use anyhow::{Result, bail, ensure};
use console::Term;
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde::Serialize;
use std::{process::ExitCode, time::Duration};
use tapp_api::{ConditionType, PodBlockReason, Reason};
use tapp_client::{clock, watch};
use tapp_planner::{
    cache::{Cache, Kind, Snapshot},
    spec::Settings,
    status::compute_preview,
};
use tapp_state::{
    Time,
    model::{meta::Version, pod_index::PodIndex},
    tracked_pod::Phase,
};

const MAX_IN_FLIGHT_SHOWN: usize = 10;
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    complete: bool,
    stalled: bool,
    /// None until the controller has seen the latest generation.
    reason: Option<Reason>,
    message: String,
    desired: u64,
    /// Updated, and in service again.
    done: u64,
    in_flight: Vec<InFlight>,
    /// Those of `status.blockReasons` that `in_flight` does not have.
    block_reasons: Vec<PodBlockReason>,
    notes: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
struct InFlight {
    pod: String,
    phase: Phase,
    waits_for: String,
}

pub async fn run(cluster: &Cluster, status: Status) -> Result<ExitCode> {
    let mut display = Display::new(cluster, &status)?;
    let outcome = match status.timeout {
        Duration::ZERO => Ok(follow(cluster, &status, &mut display).await),
        limit => tokio::time::timeout(limit, follow(cluster, &status, &mut display)).await,
    };
    display.bar.iter().for_each(ProgressBar::finish_and_clear);
    let timed_out = outcome.is_err();
    outcome.unwrap_or(Ok(()))?;

    let report = &display.last;
    match cluster.format {
        Some(format) => output::structured(format, report)?,
        None => {
            let in_flight = report
                .in_flight
                .iter()
                .filter(|_| display.bar.is_some() || !status.watch)
                .map(|instance| format!("  {}", instance.format_line()));
            let blocked = report.block_reasons.iter().map(|reason| format!("  {}: {}", reason.pod, reason.message));
            let notes = report.notes.iter().map(|note| format!("note: {note}"));
            [report.format_headline(&status.name)]
                .into_iter()
                .chain(in_flight)
                .chain(blocked)
                .chain(notes)
                .try_for_each(|line| output::line(&line))?;
        }
    }
    ensure!(!timed_out, "the rollout is not complete after {:?}", status.timeout);
    Ok(if report.complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn follow(cluster: &Cluster, status: &Status, display: &mut Display) -> Result<()> {
    let uid = cluster.tapp(&status.name).await?["metadata"]["uid"].take();
    let (mut cache, mut events) = (Cache::default(), watch::one(&cluster.client, &cluster.namespace, &status.name));
    let (mut refresh, mut started) = (tokio::time::interval(REFRESH_INTERVAL), false);
    let (mut tapp_version, mut tapp_seen_at) = (Version::default(), Time::default());
    loop {
        tokio::select! {
            Some(event) = events.next() => {
                if let (Err((_, error)), false) = (event.apply(&mut cache), started) {
                    bail!("{error}");
                }
            }
            _ = refresh.tick(), if cache.has_listed(Kind::TApp) && cache.has_listed(Kind::Pod) => {
                let identity = &only(&cache)?.0.identity;
                ensure!(uid == *identity.uid, "the TApp has been replaced");
                if identity.version != tapp_version {
                    (tapp_version, tapp_seen_at) = (identity.version, clock::now());
                }
                let report = build_report(&cache, tapp_seen_at)?;
                let is_final = report.complete || report.stalled || !status.watch;
                display.show(report, is_final)?;
                cache.take_timings();
                started = true;
                if is_final {
                    return Ok(());
                }
            }
        }
    }
}

/// Phases come from the pods, and reasons from status, which we have had since `status_seen_at`.
fn build_report(cache: &Cache, status_seen_at: Time) -> Result<Report> {
    let (app, stored) = only(cache)?;
    let instances = compute_preview(Snapshot::new(app, stored, &Settings::default(), clock::now()));
    let list_desired = || instances.iter().filter(|instance| instance.is_desired);
    let is_at_rest = |phase| matches!(phase, Phase::Serving | Phase::Killed | Phase::Finished);
    let (mut in_flight, mut block_reasons) = (Vec::new(), app.status.block_reasons.clone());
    for instance in instances.iter().filter(|instance| !is_at_rest(instance.phase)) {
        let is_own = |reason: &mut PodBlockReason| {
            PodIndex::from_pod_name(&app.key.name, &reason.pod).is_some_and(|index| index.ordinal == instance.ordinal)
        };
        // Status lags the pods, and a reason from an earlier phase would mislead.
        let is_current = instance.phase_since <= Some(status_seen_at);
        let (pod, waits_for) = match block_reasons.extract_if(.., is_own).next() {
            Some(PodBlockReason { pod, message }) if is_current => (pod, message),
            _ => (PodIndex::for_leader(instance.ordinal).format_pod_name(&app.key.name), String::new()),
        };
        in_flight.push(InFlight { pod, phase: instance.phase, waits_for });
    }
    let ready = app.status.condition(ConditionType::Ready).filter(|_| app.status.observed_generation == app.generation);
    // A restart that was asked of a pod changes no generation, so status may not know of it yet.
    let restarting =
        app.instances.values().flatten().any(|tracked| tracked.pod.managed.restart.is_some() || tracked.is_updating());
    Ok(Report {
        complete: ready.is_some()
            && app.status.holds(ConditionType::Ready).is_some()
            && !restarting
            && list_desired().all(|instance| app.get_pods(instance.ordinal).iter().all(|tracked| tracked.pod.ready)),
        stalled: ready.is_some_and(|ready| ready.reason.is_stall()),
        reason: ready.map(|ready| ready.reason),
        message: ready
            .map_or("the controller has not seen the latest change yet".into(), |ready| ready.message.clone()),
        desired: list_desired().count() as u64,
        done: list_desired().filter(|instance| instance.updated && instance.phase == Phase::Serving).count() as u64,
        in_flight,
        block_reasons,
        notes: app.status.notes.clone(),
    })
}

impl Report {
    fn format_headline(&self, name: &str) -> String {
        match self.reason {
            Some(reason) if self.stalled => format!("tapp/{name} is stalled ({reason}): {}", self.message),
            Some(reason) => format!("tapp/{name} {reason}: {}", self.message),
            None => format!("tapp/{name}: {}", self.message),
        }
    }
}

impl InFlight {
    fn format_line(&self) -> String {
        format!("{}  {:12} {}", self.pod, self.phase.to_string(), self.waits_for).trim_end().into()
    }
}

struct Display {
    /// On a terminal.
    bar: Option<ProgressBar>,
    silent: bool,
    name: String,
    last: Report,
}

impl Display {
    fn new(cluster: &Cluster, status: &Status) -> Result<Display> {
        let (silent, style) = (
            cluster.format.is_some() || !status.watch,
            ProgressStyle::with_template("{prefix:.bold} {wide_bar:.green} {pos}/{len} {elapsed:>3}{msg}")?,
        );
        let bar = Some(ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::stdout()))
            .filter(|bar| !silent && !bar.is_hidden());
        bar.iter().for_each(|bar| bar.set_style(style.clone()));
        let last = Report { message: "no answer from the cluster".into(), ..Report::default() };
        Ok(Display { bar, silent, name: status.name.clone(), last })
    }

    fn show(&mut self, report: Report, is_final: bool) -> Result<()> {
        if let Some(bar) = &self.bar {
            let more = report
                .in_flight
                .len()
                .checked_sub(MAX_IN_FLIGHT_SHOWN)
                .filter(|more| *more > 0)
                .map(|more| format!("and {more} more"));
            let idle = report.in_flight.is_empty().then(|| report.message.clone());
            let lines =
                report.in_flight.iter().take(MAX_IN_FLIGHT_SHOWN).map(InFlight::format_line).chain(more).chain(idle);
            let width = usize::from(Term::stdout().size().1).saturating_sub(3).max(1);
            bar.set_prefix(format!("{} {}", self.name, report.reason.map_or_default(|reason| reason.to_string())));
            bar.update(|state| {
                state.set_len(report.desired);
                state.set_pos(report.done);
            });
            bar.set_message(
                lines
                    .map(|line| format!("\n  {}", console::truncate_str(&output::plain(&line), width, "…")))
                    .collect::<String>(),
            );
        } else if !self.silent && !is_final {
            if (report.reason, report.done) != (self.last.reason, self.last.done) || self.last.desired != report.desired
            {
                let state = report.reason.map_or("Waiting for the controller".into(), |reason| reason.to_string());
                output::line(&format!("tapp/{} {state}: {} of {} done", self.name, report.done, report.desired))?;
            }
            let shown_lines: std::collections::HashSet<_> =
                self.last.in_flight.iter().map(InFlight::format_line).collect();
            let new_lines =
                report.in_flight.iter().map(InFlight::format_line).filter(|line| !shown_lines.contains(line));
            new_lines.take(MAX_IN_FLIGHT_SHOWN).try_for_each(|line| output::line(&format!("  {line}")))?;
        }
        self.last = report;
        Ok(())
    }
}
