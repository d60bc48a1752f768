//! What a stage returns, and how it turns an action into that.

use super::block_reason::{BlockReason, Stall};
use crate::{
    action::{Action, FailureKind, RequestKey, Verb},
    cache::Snapshot,
};
use std::collections::HashSet;
use tapp_api::Reason;
use tapp_state::{
    Time,
    model::{pod_index::PodIndex, time::select_earliest},
};

/// A stage stops at this many actions. The reconciler plans again long before it has sent them.
const MAX_ACTIONS: usize = 192;
/// A request that loses a race this often in a row is worth a mention in status.
const MAX_SILENT_CONFLICTS: u32 = 3;

/// Outputs merge with `+`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct StageOutput {
    pub actions: Vec<Action>,
    /// Each with the pod that it is about, if it is about one.
    pub block_reasons: Vec<(Option<PodIndex>, BlockReason)>,
    /// For `status.notes`.
    pub notes: Vec<String>,
    /// When to plan again, if nothing else happens.
    pub requeue_at: Option<Time>,
}

impl std::ops::AddAssign for StageOutput {
    fn add_assign(&mut self, other: StageOutput) {
        self.actions.extend(other.actions);
        self.block_reasons.extend(other.block_reasons);
        self.notes.extend(other.notes);
        self.requeue_at = select_earliest(self.requeue_at, other.requeue_at);
    }
}

impl std::ops::Add for StageOutput {
    type Output = StageOutput;

    fn add(mut self, other: StageOutput) -> StageOutput {
        self += other;
        self
    }
}

impl std::iter::Sum for StageOutput {
    fn sum<I: Iterator<Item = StageOutput>>(outputs: I) -> StageOutput {
        outputs.fold(StageOutput::default(), |total, output| total + output)
    }
}

impl StageOutput {
    pub fn from_requeue(requeue_at: Option<Time>) -> StageOutput {
        StageOutput { requeue_at, ..StageOutput::default() }
    }

    pub fn from_stall(reason: BlockReason) -> StageOutput {
        StageOutput { block_reasons: vec![(None, reason)], ..StageOutput::default() }
    }

    pub fn from_wait(index: PodIndex, reason: BlockReason) -> StageOutput {
        StageOutput { block_reasons: vec![(Some(index), reason)], ..StageOutput::default() }
    }

    pub fn from_note(note: impl Into<String>) -> StageOutput {
        StageOutput { notes: vec![note.into()], ..StageOutput::default() }
    }

    pub fn is_full(&self) -> bool {
        self.actions.len() >= MAX_ACTIONS
    }

    /// One request at a time is sent for each key, so only the first action of each is kept.
    pub fn deduplicate_actions(&mut self) {
        let mut keys = HashSet::new();
        self.actions.retain(|action| keys.insert(action.get_key()));
    }

    /// The first stall of the most significant reason.
    pub fn find_stall(&self) -> Option<Stall> {
        let stalls = self.block_reasons.iter().filter_map(|(_, block)| Some((block.get_stall_reason()?, block)));
        stalls.min_by_key(|(reason, _)| *reason).map(|(reason, block)| Stall { reason, message: block.to_string() })
    }
}

/// The answer of a precondition, from the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    #[default]
    Allowed,
    /// A response is a moment away, so readiness gates stay as they are.
    Pending,
    /// Readiness gates reopen.
    Blocked,
}

/// A verdict, with the actions that it requires and the reasons for it. Results merge with `+`, and the worst wins.
#[derive(Debug, Default)]
#[must_use]
pub struct CheckResult {
    pub verdict: Verdict,
    pub output: StageOutput,
}

impl CheckResult {
    pub fn allow(output: StageOutput) -> CheckResult {
        CheckResult { verdict: Verdict::Allowed, output }
    }

    pub fn defer(output: StageOutput) -> CheckResult {
        CheckResult { verdict: Verdict::Pending, output }
    }

    pub fn block(output: StageOutput) -> CheckResult {
        CheckResult { verdict: Verdict::Blocked, output }
    }

    pub fn is_allowed(&self) -> bool {
        self.verdict == Verdict::Allowed
    }

    pub fn into_result(self) -> Result<(), CheckResult> {
        if self.is_allowed() { Ok(()) } else { Err(self) }
    }

    /// Runs `check` only if this allows.
    pub fn and_then(self, check: impl FnOnce() -> CheckResult) -> CheckResult {
        if self.is_allowed() { self + check() } else { self }
    }
}

impl std::ops::Add for CheckResult {
    type Output = CheckResult;

    fn add(self, other: CheckResult) -> CheckResult {
        CheckResult { verdict: self.verdict.max(other.verdict), output: self.output + other.output }
    }
}

impl std::iter::Sum for CheckResult {
    fn sum<I: Iterator<Item = CheckResult>>(results: I) -> CheckResult {
        results.fold(CheckResult::default(), |total, result| total + result)
    }
}

/// The action, unless it is backing off, a request for its key is in flight, or a watch that it needs is stale.
pub fn enqueue_action(snapshot: &Snapshot, action: Action) -> StageOutput {
    let requests = &snapshot.tapp.requests;
    let retry_at = requests.get_failure(&action).and_then(|failure| failure.retry_at.filter_future(snapshot.now));
    let mut output = StageOutput::from_requeue(retry_at);
    if retry_at.is_none()
        && !requests.in_flight.contains(&action.get_key())
        && snapshot.is_fresh(action.get_freshness())
    {
        output.actions.push(action);
    }
    output
}

/// Like `enqueue_action`, and reports its failure.
pub fn enqueue_write(snapshot: &Snapshot, action: Action) -> StageOutput {
    let failure = report_failure(snapshot, action.get_key(), action.get_verb());
    enqueue_action(snapshot, action) + failure
}

/// Stalls if the request keeps failing.
pub fn report_failure(snapshot: &Snapshot, key: RequestKey, verb: Verb) -> StageOutput {
    let mut output = StageOutput::default();
    let Some(failure) = snapshot.tapp.requests.failures.get(&(key.clone(), verb)) else { return output };
    if let RequestKey::Pod(index) = key
        && (failure.kind != FailureKind::Stale || failure.attempts > MAX_SILENT_CONFLICTS)
    {
        output += StageOutput::from_wait(index, BlockReason::Retry(failure.message.clone()));
    }
    if failure.is_lasting() {
        let reason = if matches!(key, RequestKey::Claim(_)) { Reason::ClaimRefused } else { Reason::WriteRefused };
        let (verb, subject) = (verb.to_string().replace('_', " "), key.format_subject(&snapshot.tapp.key.name));
        output += StageOutput::from_stall(BlockReason::WriteFailed {
            reason,
            verb,
            subject,
            message: failure.message.clone(),
        });
    }
    output
}

/// Sends a read or a dry run whose answer is needed. If it keeps failing, that stalls with `reason` and `problem`.
pub fn require_response(snapshot: &Snapshot, action: Action, reason: Reason, problem: &'static str) -> CheckResult {
    let Some(failure) = snapshot.tapp.requests.get_failure(&action).filter(|failure| failure.is_lasting()) else {
        return CheckResult::defer(enqueue_action(snapshot, action));
    };
    let (subject, message) = (action.format_subject(&snapshot.tapp.key.name), failure.message.clone());
    CheckResult::block(
        enqueue_action(snapshot, action)
            + StageOutput::from_stall(BlockReason::CheckFailed { reason, subject, problem, message }),
    )
}
