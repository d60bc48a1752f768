//! Leader election. Expiry is judged on our own clock, from when we last saw the Lease change.

use crate::{args::Args, http::Health};
use anyhow::{Context, Error, Result, anyhow, ensure};
use k8s_openapi::{
    api::coordination::v1 as api,
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client, api::PostParams};
use std::{cell::Cell, rc::Rc, time::Duration};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tracing::{info, warn};

/// A standby looks at least this often, so that a released lease is taken at once.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Lease {
    api: Api<api::Lease>,
    name: String,
    identity: String,
    duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
    /// The Lease as we last saw it, and when it came to be so.
    seen: Option<(api::Lease, Instant)>,
    term: Term,
}

/// Until when we may write.
#[derive(Clone)]
pub struct Term(Rc<Cell<Instant>>);

impl Term {
    fn is_valid(&self) -> bool {
        Instant::now() < self.0.get()
    }

    pub fn check(&self) -> Result<()> {
        self.is_valid().then_some(()).context("the lease was not renewed in time, so another replica may lead")
    }
}

impl Lease {
    pub fn new(client: &Client, args: &Args) -> Result<Lease> {
        let (duration, renew_deadline, retry_period) =
            (args.leader_elect_lease_duration, args.leader_elect_renew_deadline, args.leader_elect_retry_period);
        ensure!(
            Duration::ZERO < retry_period && retry_period < renew_deadline && renew_deadline < duration,
            "--leader-elect-retry-period must be shorter than -renew-deadline, and that shorter than -lease-duration"
        );
        let host = std::env::var("HOSTNAME").unwrap_or("tapp-controller".into());
        let scope = args
            .watch_namespace
            .iter()
            .filter(|namespace| !namespace.is_empty())
            .map(|namespace| format!("-{namespace}"));
        Ok(Lease {
            api: Api::namespaced(
                client.clone(),
                args.leader_elect_namespace.as_deref().unwrap_or(client.default_namespace()),
            ),
            name: format!("tapp-controller{}", scope.collect::<String>()),
            identity: format!("{host}_{}_{:x}", std::process::id(), jiff::Timestamp::now().as_nanosecond()),
            duration,
            renew_deadline,
            retry_period,
            seen: None,
            term: Term(Rc::new(Cell::new(Instant::now()))),
        })
    }

    pub fn term(&self) -> Term {
        self.term.clone()
    }

    pub async fn acquire(&mut self, health: &Health) {
        info!(lease = self.name, identity = self.identity, "waiting to lead");
        loop {
            match timeout(self.renew_deadline, self.try_to_hold()).await.context("no answer in time").flatten() {
                Ok(true) => return info!(lease = self.name, "leading"),
                Ok(false) => _ = health.set_ready(true),
                Err(error) => {
                    warn!(lease = self.name, error = error.root_cause().to_string(), "cannot read or take the lease")
                }
            }
            sleep(self.retry_period.min(LOOK_EVERY)).await;
        }
    }

    /// Renews for as long as it can, and returns why it no longer does.
    pub async fn keep(&mut self) -> Error {
        loop {
            let deadline = self.term.0.get();
            sleep_until(deadline.min(Instant::now() + self.retry_period)).await;
            if let Err(lost) = self.term.check() {
                return lost;
            }
            // One request that hangs must not use up the whole term.
            match timeout_at(deadline.min(Instant::now() + self.renew_deadline / 2), self.try_to_hold())
                .await
                .context("no answer in time")
                .flatten()
            {
                Ok(true) => {}
                Ok(false) => return anyhow!("another replica has taken the lease"),
                Err(error) => {
                    warn!(lease = self.name, error = error.root_cause().to_string(), "cannot renew the lease")
                }
            }
        }
    }

    pub async fn release(&mut self) {
        let released = async {
            let mut lease = self.api.get(&self.name).await?;
            if lease.spec.get_or_insert_default().holder_identity.take_if(|holder| *holder == self.identity).is_some() {
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, Error>(())
        };
        if let Err(error) = timeout(self.retry_period, released).await.context("no answer in time").flatten() {
            warn!(lease = self.name, error = error.root_cause().to_string(), "cannot release the lease");
        }
    }

    /// Returns false if another replica holds the lease.
    async fn try_to_hold(&mut self) -> Result<bool> {
        // The term counts from before the request, so it ends before anyone who saw the write could take over.
        let started_at = Instant::now();
        let existing = self.api.get_opt(&self.name).await?;
        if let Some(lease) = &existing
            && self.is_held_by_another(lease)
        {
            return Ok(false);
        }
        let fresh = || api::Lease {
            metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() },
            spec: None,
        };
        let mut lease = existing.clone().unwrap_or_else(fresh);
        let (spec, now) = (lease.spec.get_or_insert_default(), Some(MicroTime(jiff::Timestamp::now())));
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.wrapping_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) = (now, Some(self.duration.as_secs_f64().ceil() as i32));
        let written = match existing {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), &lease).await,
            // Someone deleted it. Its holder, if that is not us, may not know yet.
            None if self.seen.as_ref().is_some_and(|(_, at)| !self.term.is_valid() && at.elapsed() < self.duration) => {
                return Ok(false);
            }
            None => self.api.create(&PostParams::default(), &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 && !self.term.is_valid() => return Ok(false),
            other => other?,
        };
        self.term.0.set(started_at + self.renew_deadline);
        Ok(true)
    }

    fn is_held_by_another(&mut self, lease: &api::Lease) -> bool {
        let since = self
            .seen
            .as_ref()
            .filter(|(seen, _)| seen.spec == lease.spec)
            .map_or_else(Instant::now, |(_, since)| *since);
        self.seen = Some((lease.clone(), since));
        let spec = lease.spec.clone().unwrap_or_default();
        let duration = spec
            .lease_duration_seconds
            .map_or(self.duration, |seconds| Duration::from_secs(seconds.unsigned_abs().into()));
        spec.holder_identity.is_some_and(|holder| !holder.is_empty() && holder != self.identity)
            && since.elapsed() < duration
    }
}
