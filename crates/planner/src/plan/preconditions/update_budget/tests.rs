use super::{BudgetVerdict::*, Health::*, *};
use BlockReason::{AvailabilityLimit, ExposureLimit};
use DisruptionLevel::{Drain, Resize, Stop};

fn build_request(health: Health, disruption: DisruptionLevel, limit: u32) -> BudgetRequest {
    BudgetRequest { disruption, limit, health, is_exposed: false, is_recovery: false }
}

#[test]
fn each_rule_has_its_verdict() {
    let plain = build_request;
    let recovery = |health, disruption, limit| BudgetRequest { is_recovery: true, ..plain(health, disruption, limit) };
    let exposed = |health, disruption, limit| BudgetRequest { is_exposed: true, ..plain(health, disruption, limit) };
    // The counts are: unavailable, returning, exposed, and the outage limit.
    let table = [
        ("nothing is down", [0, 0, 0, 0], plain(Serving, Drain, 1), Allowed),
        ("another is down", [1, 0, 0, 0], plain(Serving, Drain, 1), Blocked(AvailabilityLimit)),
        ("it is itself the one that is down", [1, 0, 0, 0], plain(Ready, Drain, 1), Allowed),
        ("the recheck passes", [1, 1, 0, 0], plain(Drained, Stop, 1), Allowed),
        ("another went down during the drain", [2, 1, 0, 0], plain(Drained, Stop, 1), Blocked(AvailabilityLimit)),
        ("the other is about to return", [2, 2, 0, 0], plain(Drained, Stop, 1), Deferred),
        ("a resize stops nothing", [3, 0, 0, 0], plain(Serving, Resize, 1), Allowed),
        ("a resize is exposure", [0, 0, 1, 0], plain(Serving, Resize, 1), Blocked(ExposureLimit)),
        ("a resize elsewhere is exposure", [0, 0, 1, 0], plain(Serving, Drain, 1), Blocked(ExposureLimit)),
        ("an unready one needs no availability", [4, 0, 0, 0], plain(Unready, Drain, 1), Allowed),
        ("an unready one is exposure", [4, 0, 1, 0], plain(Unready, Drain, 1), Blocked(ExposureLimit)),
        ("it is itself exposed", [4, 0, 2, 0], exposed(Unready, Stop, 1), Allowed),
        ("an unready one recovers", [4, 0, 3, 0], recovery(Unready, Stop, 1), Allowed),
        (
            "a Ready one has nothing to recover from",
            [4, 0, 0, 0],
            recovery(Serving, Drain, 1),
            Blocked(AvailabilityLimit),
        ),
        ("a total outage allows one more", [4, 0, 1, 2], plain(Unready, Drain, 1), Allowed),
        ("and no second", [4, 0, 2, 2], plain(Unready, Drain, 1), Blocked(ExposureLimit)),
        ("and none that is Ready", [1, 0, 1, 2], plain(Ready, Drain, 1), Blocked(ExposureLimit)),
        ("metadata needs no budget", [4, 0, 4, 0], plain(Serving, DisruptionLevel::None, 1), Allowed),
    ];
    for (case, [unavailable_count, returning_count, exposed_count, outage_limit], request, expected) in table {
        let budget = UpdateBudget { unavailable_count, returning_count, exposed_count, outage_limit };
        assert_eq!(budget.check(&request), expected, "{case}");
    }
}

/// Every state that an instance can be in, each with what it asks for.
fn list_requests(limit: u32) -> Vec<BudgetRequest> {
    let mut requests = Vec::new();
    for (health, disruption) in
        [(Serving, Resize), (Serving, Drain), (Ready, Drain), (Drained, Drain), (Drained, Stop), (Unready, Stop)]
    {
        requests.push(build_request(health, disruption, limit));
    }
    for health in [Serving, Unready] {
        requests.push(build_request(health, DisruptionLevel::None, limit));
    }
    requests.push(BudgetRequest { is_recovery: true, ..build_request(Unready, Stop, limit) });
    requests.push(BudgetRequest { is_exposed: true, ..build_request(Unready, DisruptionLevel::None, limit) });
    requests
}

/// Runs one plan over `instances`, in that order, and checks the rules on its result by counting afresh.
fn assert_plan_keeps_rules(instances: &[BudgetRequest], limit: usize, is_outage: bool) {
    let count =
        |predicate: &dyn Fn(&BudgetRequest) -> bool| instances.iter().filter(|request| predicate(request)).count();
    let (unavailable_before, exposed_before) =
        (count(&|request| request.health != Serving), count(&|request| request.is_exposed));
    let mut budget = UpdateBudget {
        unavailable_count: unavailable_before as u32,
        returning_count: count(&|request| request.health == Drained) as u32,
        exposed_count: exposed_before as u32,
        outage_limit: if is_outage { exposed_before as u32 + 1 } else { 0 },
    };
    let mut moving = Vec::new();
    for request in instances.iter().filter(|request| request.disruption > DisruptionLevel::None) {
        let verdict = budget.check(request);
        assert!(verdict == Allowed || !request.is_recovery, "rule 3: {instances:?}");
        if !matches!(verdict, Blocked(_)) {
            budget.record(request);
            moving.push((request, verdict));
        }
    }

    let is_disrupted = |request: &BudgetRequest| request.health != Unready && request.disruption >= Drain;
    let newly_unavailable =
        moving.iter().filter(|(request, _)| is_disrupted(request) && request.health == Serving).count();
    if moving.iter().any(|(request, verdict)| is_disrupted(request) && *verdict == Allowed) {
        assert!(unavailable_before + newly_unavailable <= limit, "rule 1: {instances:?}");
    }
    let limited_count = moving.iter().filter(|(request, _)| !request.is_recovery).count();
    let room = limit.saturating_sub(exposed_before).max(usize::from(is_outage));
    assert!(limited_count <= room, "rules 2 and 4: {instances:?}");
    let can_move = |request: &BudgetRequest| {
        request.disruption > DisruptionLevel::None && (request.health == Unready || unavailable_before < limit)
    };
    assert!(!moving.is_empty() || exposed_before >= limit || count(&can_move) == 0, "nothing moves: {instances:?}");
}

#[test]
fn rules_hold_for_every_state_of_up_to_four_instances() {
    for limit in 1..=4 {
        let requests = list_requests(limit);
        let mut combinations = vec![Vec::new()];
        for _ in 0..4 {
            let extend =
                |shorter: &Vec<_>| Vec::from_iter(requests.iter().map(|request| [&shorter[..], &[*request]].concat()));
            combinations = combinations.iter().flat_map(extend).collect();
            for instances in &combinations {
                assert_plan_keeps_rules(instances, limit as usize, false);
                assert_plan_keeps_rules(instances, limit as usize, true);
            }
        }
    }
}
