//! Why an instance is not coming up.

use super::{Instance, state::DesiredState};
use crate::cache::{Snapshot, follows_revision};
use tapp_api::InstanceStatus;
use tapp_state::{
    Time,
    model::pod::{Container, ContainerErrorKind, PodPhase},
    timeouts::{CONTAINER_START_TIMEOUT, CRASH_LOOP_WINDOW},
    tracked_pod::TrackedPod,
};

/// While a group settles, its members exit because the others restart. This many exits of each are no crashes.
const SETTLING_EXIT_ALLOWANCE: u32 = 3;

/// An error of an instance that is not available.
#[derive(Clone, Debug, PartialEq)]
pub struct InstanceFailure {
    /// Names the pod and the cause.
    pub message: String,
    /// How often its containers have exited on their present template.
    pub crash_count: u32,
    /// Whether it is an error that no restart mends, such as a missing image or Secret.
    pub is_permanent: bool,
}

impl Instance<'_> {
    /// The worst error among its pods.
    pub fn find_failure(&self, snapshot: &Snapshot) -> Option<InstanceFailure> {
        if self.state.is_available {
            return None;
        }
        let start_timeouts =
            self.pods.iter().filter(|_| self.state.has_start_timed_out).filter_map(describe_start_timeout);
        let failures = self.pods.iter().filter_map(find_pod_failure).chain(start_timeouts);
        let mut failure = failures.max_by_key(|failure| (failure.is_permanent, failure.crash_count))?;
        // A group that crashes is recreated, and its new pods count from zero.
        if failure.crash_count > 0 {
            failure.crash_count +=
                snapshot.tapp.replacements.get(&self.ordinal).map_or(0, |earlier| earlier.count_recent(snapshot.now));
        }
        Some(failure)
    }

    /// Whether it will not come up by itself. A container that has only exited may.
    pub fn is_broken(&self) -> bool {
        self.state.has_start_timed_out || self.pods.iter().any(is_pod_broken)
    }

    /// Whether it has a terminal pod, and the rest of it should run to completion rather than be updated.
    pub fn is_running_to_completion(&self) -> bool {
        let list_unfinished = || self.pods.iter().filter(|tracked| tracked.pod.phase != PodPhase::Succeeded);
        // A member that is merely unready may be working, or about to end.
        let cannot_finish =
            list_unfinished().all(|tracked| !tracked.pod.is_terminal()) && list_unfinished().any(is_pod_broken);
        // A replacement would repeat the exit of a container that its own `restartPolicy` keeps stopped.
        let mut containers =
            self.pods.iter().filter(|tracked| !tracked.pod.interrupted).flat_map(|tracked| &tracked.pod.containers);
        let has_permanent_crash =
            containers.any(|container| container.has_exited_permanently() && container.get_error().is_some());
        self.has_terminal_pod() && !cannot_finish && !has_permanent_crash
    }

    pub fn has_crashed(&self) -> bool {
        self.pods.iter().any(|tracked| tracked.pod.has_crashed())
    }

    /// Whether its crashes may be why it is unavailable now. An old restart says nothing about that.
    pub fn is_crashing(&self, now: Time) -> bool {
        self.pods.iter().map(|tracked| &tracked.pod).any(|pod| {
            let has_recent_exit = pod.last_exit_at.is_some_and(|time| now < time + CRASH_LOOP_WINDOW);
            (pod.count_crashes() > 0 && has_recent_exit) || pod.has_exit_error()
        })
    }

    pub fn has_terminal_pod(&self) -> bool {
        self.pods.iter().any(|tracked| tracked.pod.is_terminal())
    }

    /// Whether it has failed on the update revision, and is not run again. Only its pods show which revision that was.
    pub fn has_failed_terminally(&self, snapshot: &Snapshot) -> bool {
        let state = self.state;
        state.desired == DesiredState::Finished
            && snapshot.tapp.finished.get(&self.ordinal) == Some(&InstanceStatus::Failed)
            && snapshot.history.stable.is_some()
            && state.is_changed_by_update
            && state.has_pods
            && self.pods.iter().all(|tracked| follows_revision(tracked, state.update_revision))
    }
}

/// When a patched container that is in backoff should have started.
pub(super) fn get_start_deadline(tracked: &TrackedPod) -> Option<Time> {
    tracked.pod.find_container_in_backoff().filter(|_| !tracked.pod.terminating)?;
    Some(tracked.containers_since + CONTAINER_START_TIMEOUT)
}

fn is_pod_broken(tracked: &TrackedPod) -> bool {
    let pod = &tracked.pod;
    let is_unschedulable = pod.rejection.is_some() && !pod.has_started();
    is_unschedulable
        || pod.find_container_error().is_some_and(|(container, error)| {
            error.kind != ContainerErrorKind::Exit || container.has_exited_permanently()
        })
}

fn describe_start_timeout(tracked: &TrackedPod) -> Option<InstanceFailure> {
    let (pod, Container { name, image, .. }) = (tracked.pod.name(), tracked.pod.find_container_in_backoff()?);
    let message =
        format!("{pod}: container {name} has not started: perhaps its node cannot pull {image} (see the pod's events)");
    Some(InstanceFailure { message, crash_count: 0, is_permanent: true })
}

fn find_pod_failure(tracked: &TrackedPod) -> Option<InstanceFailure> {
    if tracked.is_being_deleted() {
        return None;
    }
    let (pod, name) = (&tracked.pod, tracked.pod.name());
    let error = pod.find_container_error();
    let allowance = if pod.managed.settling_since.is_some() { SETTLING_EXIT_ALLOWANCE } else { 0 };
    // The restart count rises only when the next container starts.
    let has_exited = error.is_some_and(|(_, error)| error.is_exit());
    let crash_count = (tracked.count_crashes_on_template() + u32::from(has_exited)).saturating_sub(allowance);
    let (message, is_permanent) = match error {
        Some(_) if has_exited && crash_count == 0 => return None,
        Some((container, error)) => {
            (format!("{name}: container {} {error}", container.name), !has_exited || container.has_exited_permanently())
        }
        None if pod.phase == PodPhase::Failed => {
            (format!("{name} failed: {}", pod.rejection.as_deref().unwrap_or("no reason given")), false)
        }
        None if crash_count > 0 && !pod.gate.is_closed() => {
            (format!("{name}: a container crashed: {}", pod.last_exit.as_deref().unwrap_or("exit code 0")), false)
        }
        None => return None,
    };
    Some(InstanceFailure { message, crash_count, is_permanent })
}
