//! The cases in which a rule is not enforced. `docs/testing.md` gives the reason for each.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
pub enum Exemption {
    // Limits of what any controller can know or do.
    SlowKubelet,
    UnobservedReadiness,
    RepeatedDelete,
    LateCreate,
    EvictedDuringDelete,
    ConcurrentBudgetEdit,
    UnobservedChange,
    DeletedStableRevision,
    // Documented behaviour.
    GroupRestart,
    AlreadyDrained,
    PausedOrPartitioned,
    UnknownTemplate,
    DeferredClaims,
    RetriedRelease,
    UntriedTemplate,
    NewPinnedInstance,
    NewBatchInstance,
    StableRevisionDropsClaim,
    ServedBadImage,
    UnresponsiveKubelet,
    FinishedGroup,
    PullTimeout,
    // What the checker cannot tell from the objects.
    TerminalPod,
    AbandonedResize,
    PartlyMovedGroup,
    UnreadyGroupDelete,
    ImageAlias,
}

/// The instances that a rule counts, each with the exemption that leaves it out, if one does.
#[derive(Clone, Debug)]
pub struct CountedInstances(pub Vec<(u64, Option<Exemption>)>);

impl CountedInstances {
    pub fn list_all(&self) -> Vec<u64> {
        self.0.iter().map(|(ordinal, _)| *ordinal).collect()
    }

    pub fn list_unexempted(&self) -> Vec<u64> {
        self.0.iter().filter(|(_, exemption)| exemption.is_none()).map(|(ordinal, _)| *ordinal).collect()
    }

    /// The first instance's exemption, which applies if the rule `holds` for the instances that have none.
    pub fn find_exemption(&self, holds: impl Fn(&[u64]) -> bool) -> Option<(Exemption, bool)> {
        let exemption = self.0.iter().find_map(|(_, exemption)| *exemption)?;
        Some((exemption, holds(&self.list_unexempted())))
    }
}

/// The first of `exemptions` that applies.
pub fn select_exemption(exemptions: &[(Exemption, bool)]) -> Option<Exemption> {
    exemptions.iter().find(|(_, applies)| *applies).map(|(exemption, _)| *exemption)
}

/// How often each exemption was used.
pub type ExemptionCounts = BTreeMap<Exemption, u64>;

#[cfg(test)]
mod tests {
    use super::*;
    use strum::IntoEnumIterator;

    #[test]
    fn docs_give_a_reason_for_exactly_these_exemptions() {
        let (_, section) = include_str!("../../../../docs/testing.md").split_once("### Exemptions").unwrap();
        let documented: Vec<_> =
            section.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
        assert_eq!(documented, Vec::from_iter(Exemption::iter().map(|exemption| exemption.to_string())));
    }
}
