//! A container's own `restartPolicy` and `restartPolicyRules`, from Kubernetes 1.35.

use serde::Deserialize;

/// The reason that the kubelet gives for containers which a `RestartAllContainers` rule has stopped.
pub const RESTARTING_ALL_CONTAINERS: &str = "RestartingAllContainers";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RestartRule {
    pub action: RestartAction,
    exit_codes: ExitCodes,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum RestartAction {
    Restart,
    RestartAllContainers,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ExitCodes {
    operator: Operator,
    values: Vec<i64>,
}

#[derive(Default, Deserialize)]
enum Operator {
    In,
    NotIn,
    #[default]
    #[serde(other)]
    Unknown,
}

/// The action of the first rule that matches `exit_code`.
pub fn find_restart_action(rules: &[RestartRule], exit_code: i64) -> Option<RestartAction> {
    let matching = rules.iter().find(|RestartRule { exit_codes, .. }| match exit_codes.operator {
        Operator::In => exit_codes.values.contains(&exit_code),
        Operator::NotIn => !exit_codes.values.contains(&exit_code),
        Operator::Unknown => false,
    });
    matching.map(|rule| rule.action)
}

/// Whether the container's own `policy` and `rules` keep it stopped after it exits with `exit_code`.
pub fn is_permanent_exit(policy: &str, rules: &[RestartRule], exit_code: i64) -> bool {
    match find_restart_action(rules, exit_code) {
        Some(RestartAction::Restart | RestartAction::RestartAllContainers) => false,
        Some(RestartAction::Unknown) | None => policy == "Never" || (policy == "OnFailure" && exit_code == 0),
    }
}
