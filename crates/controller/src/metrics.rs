//! Prometheus metrics. `docs/monitoring.md` lists them; no label holds a pod's name or a user's text.

use crate::execute::CompletedRequest;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, Result,
    TextEncoder, core::Collector,
};
use std::time::Duration;
use strum::IntoEnumIterator;
use tapp_api::Reason;
use tapp_client::{Response, clock};
use tapp_planner::{
    action::{Action, ActionResult, FailureKind},
    cache::{Kind, Timing},
    reconciler::Reconciler,
    status::count_digest_skew,
};
use tapp_state::{
    completion::compute_restart_outcome,
    patch::{DeletionReason, PodWrite},
    tracked_pod::Phase,
};

const POD_SECONDS: [f64; 12] = [0.25, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 45.0, 120.0, 300.0, 900.0];
const REQUEST_SECONDS: [f64; 8] = [0.005, 0.02, 0.05, 0.1, 0.25, 1.0, 5.0, 15.0];
const PLAN_SECONDS: [f64; 7] = [0.00005, 0.0002, 0.001, 0.005, 0.02, 0.1, 1.0];

pub struct Metrics {
    registry: Registry,
    pub leader: IntGauge,
    pub reconcile_seconds: Histogram,
    pub watch_errors: IntCounterVec,
    requests: IntCounterVec,
    errors: IntCounterVec,
    request_seconds: HistogramVec,
    queue_depth: Gauge,
    in_flight: Gauge,
    updates: IntCounterVec,
    stalls: IntCounterVec,
    phase_seconds: HistogramVec,
    out_of_service_seconds: Histogram,
    /// Desired, ready, available and updated.
    counts: [GaugeVec; 4],
    instances: GaugeVec,
    phase_age: GaugeVec,
    stalled: GaugeVec,
    digest_skew: GaugeVec,
}

fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: Result<M>) -> Result<M> {
    metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
}

impl Metrics {
    pub fn new() -> Result<Metrics> {
        let registry = Registry::new_custom(Some("tapp".into()), None)?;
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let counter =
            |name, help, labels: &[&str]| register(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let per_tapp = |name, help, more: &[&str]| {
            register(&registry, GaugeVec::new(Opts::new(name, help), &[&["namespace", "tapp"], more].concat()))
        };
        let buckets = |name, help, buckets: &[f64]| HistogramOpts::new(name, help).buckets(buckets.into());
        let histogram = |options| register(&registry, Histogram::with_opts(options));
        let histograms = |options, label| register(&registry, HistogramVec::new(options, &[label]));
        let metrics = Metrics {
            leader: register(&registry, IntGauge::new("leader", "1 while this replica leads."))?,
            reconcile_seconds: histogram(buckets(
                "reconcile_duration_seconds",
                "Time to plan one TApp.",
                &PLAN_SECONDS,
            ))?,
            watch_errors: counter("watch_errors_total", "Lists and watches that failed.", &["kind"])?,
            requests: counter("api_requests_total", "Requests, by action and HTTP status.", &["action", "code"])?,
            errors: counter("api_errors_total", "Requests that failed, by cause.", &["cause"])?,
            request_seconds: histograms(
                buckets("api_request_duration_seconds", "Time for a request.", &REQUEST_SECONDS),
                "action",
            )?,
            queue_depth: register(&registry, Gauge::new("queue_depth", "Planned actions that wait for a free slot."))?,
            in_flight: register(&registry, Gauge::new("api_requests_in_flight", "Requests that wait for an answer."))?,
            updates: counter("updates_total", "Pod updates, by kind and outcome.", &["kind", "outcome"])?,
            stalls: counter("stalls_total", "Times that a TApp stalled, by reason.", &["reason"])?,
            phase_seconds: histograms(
                buckets("phase_duration_seconds", "Time that a pod spent in a phase of an update.", &POD_SECONDS),
                "phase",
            )?,
            out_of_service_seconds: histogram(buckets(
                "out_of_service_seconds",
                "Time from drain to Ready, in place.",
                &POD_SECONDS,
            ))?,
            counts: [
                per_tapp("instances_desired", "Instances that should run.", &[])?,
                per_tapp("instances_ready", "Instances that are Ready.", &[])?,
                per_tapp("instances_available", "Instances that are available.", &[])?,
                per_tapp("instances_updated", "Instances that run the spec's template.", &[])?,
            ],
            instances: per_tapp("instances", "Instances, by phase.", &["phase"])?,
            phase_age: per_tapp(
                "phase_age_seconds",
                "The longest that an instance has been in the phase.",
                &["phase"],
            )?,
            stalled: per_tapp("stalled", "1 while the TApp is stalled, by reason.", &["reason"])?,
            digest_skew: per_tapp("digest_skew", "Image references that run under more than one digest.", &[])?,
            registry,
        };
        metrics.start_counters_at_zero();
        Ok(metrics)
    }

    /// `rate` misses the first increase of a series that appears with it.
    fn start_counters_at_zero(&self) {
        Reason::iter()
            .filter(|reason| reason.is_stall())
            .for_each(|reason| _ = self.stalls.with_label_values(&[<&str>::from(reason)]));
        Kind::iter().for_each(|kind| _ = self.watch_errors.with_label_values(&[kind.to_string()]));
        FailureKind::iter().for_each(|cause| _ = self.errors.with_label_values(&[<&str>::from(cause)]));
        Phase::iter()
            .filter(|phase| phase.is_update())
            .for_each(|phase| _ = self.phase_seconds.with_label_values(&[<&str>::from(phase)]));
        for labels in [
            ["restart", "new_digest"],
            ["restart", "same_digest"],
            ["resize", "applied"],
            ["metadata", "applied"],
            ["recreate", "field"],
        ] {
            self.updates.with_label_values(&labels);
        }
    }

    pub fn text(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub fn record_request(&self, action: &str, response: &Response, latency: Duration) {
        self.requests.with_label_values(&[action, &response.code.map_or("none".into(), |code| code.to_string())]).inc();
        self.request_seconds.with_label_values(&[action]).observe(latency.as_secs_f64());
        if let ActionResult::Failed(cause, _) = response.result {
            self.errors.with_label_values(&[<&str>::from(cause)]).inc();
        }
    }

    pub fn record(&self, completed: &CompletedRequest) {
        self.record_request(completed.dispatched.action.get_verb().into(), &completed.response, completed.latency);
        if let Some(ready) = completed.get_new_ready_condition().filter(|ready| ready.reason.is_stall()) {
            self.stalls.with_label_values(&[<&str>::from(ready.reason)]).inc();
        }
        let (Action::Write { pod, write, .. }, true) = (&completed.dispatched.action, completed.has_succeeded()) else {
            return;
        };
        let update = match write {
            PodWrite::OpenGate if pod.managed.baseline.is_some() => ["restart", compute_restart_outcome(pod).into()],
            PodWrite::Patch(update) if !update.resources.is_empty() => ["resize", "applied"],
            PodWrite::Patch(update) if update.images.is_empty() => ["metadata", "applied"],
            PodWrite::Delete(DeletionReason::Update(cause)) => ["recreate", cause.get_metric_label()],
            _ => return,
        };
        self.updates.with_label_values(&update).inc();
    }

    pub fn record_timing(&self, timing: Timing) {
        match timing {
            Timing::Phase(phase, duration) => {
                self.phase_seconds.with_label_values(&[<&str>::from(phase)]).observe(duration.as_secs_f64())
            }
            Timing::OutOfService(duration) => self.out_of_service_seconds.observe(duration.as_secs_f64()),
        }
    }

    /// Sets the gauges afresh, so that a deleted TApp's series go.
    pub fn describe(&self, reconciler: &Reconciler, in_flight: usize) {
        self.queue_depth.set(reconciler.count_queued_actions() as f64);
        self.in_flight.set(in_flight as f64);
        self.counts
            .iter()
            .chain([&self.instances, &self.phase_age, &self.stalled, &self.digest_skew])
            .for_each(GaugeVec::reset);
        let now = clock::now();
        for (key, summary) in reconciler.list_summaries() {
            let Some((tapp, _)) = reconciler.cache.get(key) else { continue };
            let set = |gauges: &GaugeVec, more: &[&str], value: f64| {
                gauges.with_label_values(&[&[&*key.namespace, &*key.name], more].concat()).set(value)
            };
            for (gauges, count) in
                self.counts.iter().zip([summary.desired, summary.ready, summary.available, summary.updated])
            {
                set(gauges, &[], count.into());
            }
            for (phase, (count, since)) in reconciler.count_phases(key, now) {
                set(&self.instances, &[phase.into()], count.into());
                if phase.is_update() || matches!(phase, Phase::Pulling | Phase::Terminating) {
                    set(&self.phase_age, &[phase.into()], now.since(since).as_secs_f64());
                }
            }
            summary.stall.iter().for_each(|stall| set(&self.stalled, &[stall.reason.into()], 1.0));
            set(&self.digest_skew, &[], count_digest_skew(tapp) as f64);
        }
    }
}
