//! The loop: watch, plan, send. It does the reconciler's I/O, and chooses nothing.

use crate::{
    args::Args,
    events::Events,
    execute::{CompletedRequest, execute_request},
    http::{Health, Scrapes},
    lease::Term,
    metrics::Metrics,
    restore_probe::{PROBE_INTERVAL, RestoreProbe},
};
use anyhow::{Context, Result};
use futures::{
    FutureExt, StreamExt,
    future::LocalBoxFuture,
    stream::{FuturesUnordered, LocalBoxStream},
};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use kube::Client;
use std::{sync::Arc, time::Duration};
use strum::IntoEnumIterator;
use tapp_api::ConditionType;
use tapp_client::{
    clock,
    watch::{self, Event},
};
use tapp_planner::{
    action::{ActionResult, FailureKind},
    cache::Kind,
    reconciler::{ConcurrencyLimits, Reconciler},
};
use tapp_state::Time;
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, MissedTickBehavior, sleep, sleep_until},
};
use tracing::{info, warn};

/// How many ready events are taken in before planning, so that a burst costs one plan.
const MAX_EVENT_BATCH: usize = 256;
/// The control plane may be upgraded while we run.
const DISCOVERY_INTERVAL: Duration = Duration::from_mins(5);
/// A watch that expires again sooner than this relists only its own kind, with backoff.
const MIN_RELIST_INTERVAL: Duration = Duration::from_mins(5);
/// For a 429 with no `Retry-After`, and the most of that header that we honour.
const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Engine {
    client: Client,
    namespace: Option<String>,
    reconciler: Reconciler,
    watches: LocalBoxStream<'static, Event>,
    watches_restarted_at: Time,
    in_flight: JoinSet<CompletedRequest>,
    probe: RestoreProbe,
    running_probes: FuturesUnordered<LocalBoxFuture<'static, Option<RestoreProbe>>>,
    limiter: Option<DefaultDirectRateLimiter>,
    /// No request is sent before this, because of our rate limit or the server's.
    throttled_until: Time,
    events: Events,
    metrics: Arc<Metrics>,
    health: Health,
}

impl Engine {
    pub fn new(client: Client, args: &Args, metrics: Arc<Metrics>, health: Health) -> Engine {
        let namespace = args.watch_namespace.clone().filter(|namespace| !namespace.is_empty());
        let limits = ConcurrencyLimits {
            max_in_flight: args.max_requests_in_flight.get(),
            max_active_tapps: args.worker.map_or(usize::MAX, Into::into),
        };
        Engine {
            reconciler: Reconciler::new(args.settings(), limits),
            watches: watch::all(&client, namespace.as_deref()),
            watches_restarted_at: Time::default(),
            in_flight: JoinSet::new(),
            probe: RestoreProbe::default(),
            running_probes: FuturesUnordered::new(),
            limiter: Quota::with_period(args.kube_api_qps)
                .map(|quota| RateLimiter::direct(quota.allow_burst(args.kube_api_burst))),
            throttled_until: Time::default(),
            events: Events::start(client.clone(), metrics.clone()),
            namespace,
            client,
            metrics,
            health,
        }
    }

    /// Runs until `stop`, and then waits for the requests in flight.
    pub async fn run(
        &mut self,
        mut scrapes: Scrapes,
        term: Option<Term>,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        self.metrics.leader.set(1);
        self.health.set_ready(false);
        self.reconciler.settings.can_resize =
            tapp_client::can_resize(&self.client).await.context("cannot read the API's resources")?;
        let mut discoveries = poll_discovery(self.client.clone()).boxed_local();
        let mut probe_ticks = tokio::time::interval_at(Instant::now() + PROBE_INTERVAL, PROBE_INTERVAL);
        probe_ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stop = std::pin::pin!(stop);
        loop {
            let wake_at = self.get_next_timer();
            tokio::select! {
                () = &mut stop => break,
                Some(joined) = self.in_flight.join_next() => self.complete(joined),
                Some(event) = self.watches.next() => self.observe(event),
                Some(can_resize) = discoveries.next() => self.reconciler.settings.can_resize = can_resize,
                _ = probe_ticks.tick(), if self.running_probes.is_empty() => {
                    let probe = self.probe.run(self.client.clone(), &self.reconciler.cache, self.namespace.as_deref());
                    self.running_probes.push(probe.boxed_local());
                }
                Some(next_probe) = self.running_probes.next() => match next_probe {
                    Some(probe) => self.probe = probe,
                    None => self.reset_after_restore(),
                },
                Some(scrape) = scrapes.recv() => {
                    self.metrics.describe(&self.reconciler, self.in_flight.len());
                    _ = scrape.send(());
                }
                () = sleep_until(clock::instant(wake_at.unwrap_or_default())), if wake_at.is_some() => {}
            }
            let has_more_events = self.take_ready_inputs().await;
            // After a freeze, the lease's own timer may not have run yet.
            term.iter().try_for_each(Term::check)?;
            let now = clock::now();
            self.update_readiness(now);
            self.plan(now);
            self.dispatch(now);
            self.events.flush_due(now);
            // A round for each response and event costs more than handling it, so several are left to arrive.
            let delay = self.reconciler.compute_batch_delay(self.in_flight.len());
            if !has_more_events && !delay.is_zero() {
                sleep(delay).await;
            }
        }
        info!(in_flight = self.in_flight.len(), "stopping");
        while let Some(joined) = self.in_flight.join_next().await {
            self.complete(joined);
        }
        self.events.finish().await;
        Ok(())
    }

    /// Takes the responses and the events that have arrived. Returns whether it has left events for the next round.
    async fn take_ready_inputs(&mut self) -> bool {
        while let Some(joined) = self.in_flight.try_join_next() {
            self.complete(joined);
        }
        for _ in 0..MAX_EVENT_BATCH {
            // A watch's connection is a task of its own, which hands over one chunk at a time.
            let mut event = self.watches.next().now_or_never();
            if event.is_none() && self.in_flight.len() > 1 {
                tokio::task::yield_now().await;
                event = self.watches.next().now_or_never();
            }
            let Some(Some(event)) = event else { return false };
            self.observe(event);
        }
        true
    }

    /// Whether every write that we sent is known to have been applied or to have failed.
    pub fn is_quiet(&self) -> bool {
        let mut pods = self.reconciler.cache.list_tapps().flat_map(|tapp| tapp.instances.values().flatten());
        pods.all(|tracked| tracked.unconfirmed_write.is_none())
    }

    fn get_next_timer(&self) -> Option<Time> {
        let dispatch_at = self.throttled_until.filter_future(clock::now()).or(self.reconciler.get_dispatch_timer());
        [self.reconciler.get_plan_timer(), dispatch_at, self.events.get_next_flush()].into_iter().flatten().min()
    }

    fn observe(&mut self, event: Event) {
        let has_expired = matches!(event, Event::Expired(_));
        if let Err((kind, error)) = event.apply(&mut self.reconciler.cache) {
            self.metrics.watch_errors.with_label_values(&[kind.to_string()]).inc();
            warn!(%kind, error, "watch failed");
        }
        // After a restore, each kind's watch expires at its own time, and one kind's new state must not meet another's old.
        if self.reconciler.cache.has_regressed() {
            self.reset_after_restore();
        } else if has_expired && clock::now().since(self.watches_restarted_at) >= MIN_RELIST_INTERVAL {
            self.restart_watches();
        }
    }

    fn restart_watches(&mut self) {
        self.watches_restarted_at = clock::now();
        Kind::iter().for_each(|kind| self.reconciler.cache.begin_list(kind));
        self.watches = watch::all(&self.client, self.namespace.as_deref());
    }

    fn reset_after_restore(&mut self) {
        warn!("resourceVersion has gone backwards, as after a restore of etcd: listing everything again");
        // Their responses may have versions from before the restore.
        self.in_flight = JoinSet::new();
        self.running_probes.clear();
        self.reconciler.reset();
        self.restart_watches();
        self.probe = RestoreProbe::default();
    }

    fn update_readiness(&self, now: Time) {
        let cache = &self.reconciler.cache;
        let is_healthy = cache.is_healthy(now);
        let was_ready = self.health.set_ready(is_healthy);
        if is_healthy && !was_ready {
            info!(tapps = cache.list_tapps().count(), can_resize = self.reconciler.settings.can_resize, "watching");
        }
    }

    fn plan(&mut self, now: Time) {
        self.reconciler.cache.take_timings().into_iter().for_each(|timing| self.metrics.record_timing(timing));
        while let started_at = Instant::now()
            && self.reconciler.plan_next(now).is_some()
        {
            self.metrics.reconcile_seconds.observe(started_at.elapsed().as_secs_f64());
        }
    }

    fn dispatch(&mut self, now: Time) {
        while now >= self.throttled_until && self.reconciler.can_dispatch(now) {
            if let Some(limiter) = &self.limiter
                && let Err(wait) = limiter.check()
            {
                // `Time` has whole milliseconds, so the delay is rounded up.
                let delay =
                    wait.wait_time_from(governor::clock::Clock::now(limiter.clock())) + Duration::from_millis(1);
                self.throttled_until = now + delay;
                return;
            }
            let Some((dispatched, request)) = self.reconciler.dispatch(now) else { return };
            let ready = self
                .reconciler
                .cache
                .get(&dispatched.key)
                .and_then(|(tapp, _)| tapp.status.condition(ConditionType::Ready));
            self.in_flight.spawn(execute_request(
                self.client.clone(),
                dispatched,
                request,
                ready.map(|ready| ready.reason),
            ));
        }
    }

    fn complete(&mut self, joined: Result<CompletedRequest, JoinError>) {
        // No task is cancelled while we can still join it, so the error is a panic.
        let completed = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        let now = clock::now();
        if let ActionResult::Failed(FailureKind::Throttled, _) = completed.response.result {
            let delay = completed.response.retry_after.unwrap_or(DEFAULT_RETRY_AFTER).min(MAX_RETRY_AFTER);
            self.throttled_until = self.throttled_until.max(now + delay);
        }
        completed.log();
        self.metrics.record(&completed);
        self.events.record(&completed, now);
        self.reconciler.complete(&completed.dispatched, &completed.response.result, completed.latency, now);
    }
}

fn poll_discovery(client: Client) -> impl futures::Stream<Item = bool> {
    let discover = |client| async move {
        tokio::time::sleep(DISCOVERY_INTERVAL).await;
        Some((tapp_client::can_resize(&client).await.ok(), client))
    };
    futures::stream::unfold(client, discover).filter_map(std::future::ready)
}
