//! Every assumption about how long a kubelet takes.

use std::time::Duration;

/// How long Ready may take to follow a readiness gate. After that, something other than the gate decides it.
pub const READINESS_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a pod that is to be deleted waits for its kubelet to mark it unready. Deletion needs no kubelet.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// After this long without an expected status update, the kubelet counts as unresponsive. Kubernetes gives a node 50 s.
pub const KUBELET_TIMEOUT: Duration = Duration::from_mins(1);

/// Added to the grace period where unchanged containers are the only proof that a kubelet has applied a patch.
pub const UNCHANGED_CONTAINERS_MARGIN: Duration = Duration::from_secs(5);

/// Added to a startup probe's period, for the kubelet to report the result.
pub const PROBE_MARGIN: Duration = Duration::from_secs(5);

/// How long a patched container may wait in backoff. It exceeds the backoff on returning to a recently used image.
pub const CONTAINER_START_TIMEOUT: Duration = Duration::from_secs(25);

/// A container with no readiness probe is Ready between crashes, so after one it must stay Ready at least this long.
pub const MIN_READY_AFTER_CRASH: Duration = Duration::from_secs(10);

/// How long a group must be Ready after an update before an exit is a crash again. Members exit when peers restart.
pub const GROUP_SETTLE_TIME: Duration = Duration::from_secs(5);

/// A container that has run this long is in no crash loop: the kubelet then resets its backoff.
pub const CRASH_LOOP_WINDOW: Duration = Duration::from_mins(10);
