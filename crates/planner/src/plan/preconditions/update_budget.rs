//! The rules of the budget, numbered as in `docs/updates.md`.

use crate::plan::block_reason::BlockReason;
use tapp_state::tracked_pod::DisruptionLevel;

/// The counts that the rules compare with `maxUnavailable`. Each plan counts afresh, and then records its updates.
#[derive(Clone, Copy, Debug, Default)]
pub struct UpdateBudget {
    /// The desired instances that do not serve.
    pub unavailable_count: u32,
    /// Those of them that are back in a moment unless this plan keeps them drained.
    pub returning_count: u32,
    /// The instances that are moving to the update revision, or are on it and unavailable or terminally failed.
    pub exposed_count: u32,
    /// What rule 4 raises the exposure limit to. Zero unless it applies.
    pub outage_limit: u32,
}

/// One instance's next write, or the drain that it is waiting out.
#[derive(Clone, Copy, Debug)]
pub struct BudgetRequest {
    pub disruption: DisruptionLevel,
    /// The `maxUnavailable` that applies to it.
    pub limit: u32,
    pub health: Health,
    /// Whether `exposed_count` includes it.
    pub is_exposed: bool,
    /// Whether rule 3 applies, should it be `Health::Unready`.
    pub is_recovery: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Serving,
    /// Ready, or about to be, and unavailable: as while it is short of `minReadySeconds`.
    Ready,
    /// It was Ready when we closed its gate just now, and would be again. `returning_count` includes it.
    Drained,
    Unready,
}

#[derive(Clone, Debug, PartialEq)]
pub enum BudgetVerdict {
    Allowed,
    /// It stays drained, and is stopped once other drained instances have returned to service.
    Deferred,
    Blocked(BlockReason),
}

impl UpdateBudget {
    pub fn check(&self, request: &BudgetRequest) -> BudgetVerdict {
        let BudgetRequest { disruption, limit, health, is_exposed, is_recovery } = *request;
        let is_unready = health == Health::Unready;
        // Rule 3: the recovery exemption.
        if disruption == DisruptionLevel::None || (is_unready && is_recovery) {
            return BudgetVerdict::Allowed;
        }

        // Rule 1: the availability limit.
        let unavailable_after = self.unavailable_count + u32::from(health == Health::Serving);
        let exceeds_availability = !is_unready && disruption >= DisruptionLevel::Drain && unavailable_after > limit;
        let fits_after_returns = health == Health::Drained && self.unavailable_count - self.returning_count < limit;
        if exceeds_availability && !fits_after_returns {
            return BudgetVerdict::Blocked(BlockReason::AvailabilityLimit);
        }

        // Rule 2: the exposure limit. Rule 4: the total-outage exception.
        let exposure_limit = if is_unready { limit.max(self.outage_limit) } else { limit };
        if !is_exposed && self.exposed_count >= exposure_limit {
            return BudgetVerdict::Blocked(BlockReason::ExposureLimit);
        }
        if exceeds_availability { BudgetVerdict::Deferred } else { BudgetVerdict::Allowed }
    }

    /// Counts an instance that is moving.
    pub fn record(&mut self, request: &BudgetRequest) {
        if !request.is_exposed {
            self.exposed_count += 1;
        }
        self.record_availability(request);
    }

    /// Counts it under rule 1 only, as for an instance whose kubelet does not respond.
    pub fn record_availability(&mut self, request: &BudgetRequest) {
        match request.health {
            Health::Serving if request.disruption >= DisruptionLevel::Drain => self.unavailable_count += 1,
            Health::Drained if request.disruption >= DisruptionLevel::Drain => self.returning_count -= 1,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
