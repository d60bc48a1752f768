//! Strings that users see or store, and that derives make from Rust names. Renaming a type or a variant must not change one.

use serde_json::json;
use std::fmt::Display;
use strum::IntoEnumIterator;
use tapp_api::Reason;
use tapp_planner::{
    action::{FailureKind, Verb},
    cache::Kind,
    spec::ClaimUse,
    status::{ActionKind, ClaimAction},
};
use tapp_state::{
    completion::RestartOutcome,
    diff::RecreateCause,
    model::{
        managed_metadata::{Baseline, RestartRequest},
        resources::ResourceField,
    },
    tracked_pod::Phase,
};

/// Asserts that `actual` has exactly the words of `expected`, in any order.
#[track_caller]
fn assert_strings(actual: impl IntoIterator<Item = impl Display>, expected: &str) {
    let mut actual: Vec<_> = actual.into_iter().map(|item| item.to_string()).collect();
    let mut expected: Vec<_> = expected.split_whitespace().collect();
    actual.sort();
    expected.sort();
    assert_eq!(actual, expected);
}

/// Asserts the strings of every variant, both as displayed and as serialized.
#[track_caller]
fn assert_variants<T: IntoEnumIterator + Display + serde::Serialize>(expected: &str) {
    assert_strings(T::iter(), expected);
    assert_strings(T::iter().map(|variant| json!(variant).as_str().unwrap().to_owned()), expected);
}

#[test]
fn metric_label_values_do_not_change() {
    assert_strings(
        Verb::iter().map(<&str>::from),
        "create_pod fetch_pod adopt_pod shut_gate open_gate fence_pod settle_pod patch_pod mark_resize resize_pod
         withdraw_resize delete_pod compare_pod normalize_template check_create check_patch check_resize check_delete
         create_pre_pull delete_pre_pull fetch_node create_claim fetch_claim list_pods keep_claim grow_claim
         delete_claim create_revision keep_revision delete_revision prune_pool migrate_managed_fields write_status",
    );
    assert_strings(FailureKind::iter().map(<&str>::from), "stale over_quota invalid refused throttled unknown");
    assert_strings(RestartOutcome::iter().map(<&str>::from), "new_digest same_digest withdrawn");
    assert_strings(Kind::iter(), "TApp Pod ControllerRevision PersistentVolumeClaim");
    assert_strings(
        std::collections::BTreeSet::from_iter(RecreateCause::iter().map(|cause| cause.get_metric_label())),
        "field start_only_metadata init_container pull_policy unresizable restart_policy sidecar unrestartable
         missing_container never_started undrainable group_size claim_templates member_ended policy requested",
    );
}

#[test]
fn phases_and_reasons_do_not_change() {
    assert_variants::<Phase>(
        "Serving Pulling Resizing Draining Restarting Starting Pending Terminating Missing Killed Finished",
    );
    let stalls =
        "WatchFailing InvalidSpec ClaimsWouldDetach TemplateRefused ImageUnpullable NotInPlace ResizeDoesNotFit
         InstancesFailing NameTaken WriteRefused ClaimRefused FinishedWithFailure ProgressDeadlineExceeded";
    assert_strings(Reason::iter().filter(|reason| reason.is_stall()), stalls);
    assert_variants::<Reason>(&format!(
        "{stalls} Complete Partitioned Paused Held Updating Scaling InstancesUnavailable Unknown"
    ));
}

#[test]
fn actions_of_plan_do_not_change() {
    assert_variants::<ActionKind>("nothing create patch resize restart recreate delete stall");
    assert_variants::<ClaimAction>("create detach delete");
}

#[test]
fn annotation_values_do_not_change() {
    assert_strings(ClaimUse::iter(), "mounted unmounted detached");
    assert_strings(RestartRequest::iter(), "in-place recreate");
    assert_variants::<ResourceField>("requests.cpu requests.memory limits.cpu limits.memory");

    let container = json!({ "image": "app:1", "imageID": "app@sha256:a", "containerID": "c1", "superseded": "c2" });
    let baseline = json!({ "containers": { "app": container }, "patches": 2, "restarts": 3 });
    assert_eq!(json!(serde_json::from_value::<Baseline>(baseline.clone()).unwrap()), baseline);
}
