//! The part of a container's resources that can be resized in place.

use super::quantity::Quantity;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use strum::{Display, EnumIter};

/// A value that a resize can change. Its text is stored in an annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, EnumIter, Display)]
pub enum ResourceField {
    /// `requests.cpu`.
    #[serde(rename = "requests.cpu")]
    #[strum(to_string = "requests.cpu")]
    CpuRequest,
    /// `requests.memory`.
    #[serde(rename = "requests.memory")]
    #[strum(to_string = "requests.memory")]
    MemoryRequest,
    /// `limits.cpu`.
    #[serde(rename = "limits.cpu")]
    #[strum(to_string = "limits.cpu")]
    CpuLimit,
    /// `limits.memory`.
    #[serde(rename = "limits.memory")]
    #[strum(to_string = "limits.memory")]
    MemoryLimit,
}

impl ResourceField {
    /// `requests` or `limits`.
    pub fn get_section(self) -> &'static str {
        if matches!(self, Self::CpuRequest | Self::MemoryRequest) { "requests" } else { "limits" }
    }

    /// `cpu` or `memory`.
    pub fn get_resource(self) -> &'static str {
        if matches!(self, Self::CpuRequest | Self::CpuLimit) { "cpu" } else { "memory" }
    }
}

/// Container name to the values that a resize sets.
pub type ResourceUpdates = BTreeMap<String, BTreeMap<ResourceField, Quantity>>;

/// A container's CPU and memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Resources {
    requests: Option<CpuAndMemory>,
    limits: Option<CpuAndMemory>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
struct CpuAndMemory {
    cpu: Option<Quantity>,
    memory: Option<Quantity>,
}

impl Resources {
    /// The value as a pod would have it: a missing request is copied from the limit.
    pub fn get(&self, field: ResourceField) -> Option<Quantity> {
        let (requests, limits) = (self.requests.unwrap_or_default(), self.limits.unwrap_or_default());
        let value = match field {
            ResourceField::CpuRequest => requests.cpu.or(limits.cpu),
            ResourceField::MemoryRequest => requests.memory.or(limits.memory),
            ResourceField::CpuLimit => limits.cpu,
            ResourceField::MemoryLimit => limits.memory,
        };
        value.map(Quantity::rounded_up_to_milli)
    }

    /// Whether the map `requests` or `limits` exists.
    pub fn has_section(&self, section: &str) -> bool {
        if section == "requests" { self.requests.is_some() } else { self.limits.is_some() }
    }

    /// Whether it has each of `values`.
    pub fn has(&self, values: &BTreeMap<ResourceField, Quantity>) -> bool {
        values.iter().all(|(field, value)| self.get(*field).unwrap_or_default() == *value)
    }
}

/// A pod's quality-of-service class, which a resize cannot change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QosClass {
    /// No container has a request or a limit.
    BestEffort,
    /// Neither of the others.
    Burstable,
    /// Every container's requests equal its limits.
    Guaranteed,
}

impl QosClass {
    /// The class of a pod with these `containers`.
    pub fn of(containers: impl IntoIterator<Item = Resources>) -> QosClass {
        let (mut any, mut guaranteed) = (false, true);
        for resources in containers {
            for (request, limit) in [
                (ResourceField::CpuRequest, ResourceField::CpuLimit),
                (ResourceField::MemoryRequest, ResourceField::MemoryLimit),
            ] {
                let [request, limit] =
                    [request, limit].map(|field| resources.get(field).filter(|value| !value.is_zero()));
                any |= request.is_some() || limit.is_some();
                guaranteed &= limit.is_some() && request == limit;
            }
        }
        match (any, guaranteed) {
            (false, _) => Self::BestEffort,
            (true, false) => Self::Burstable,
            (true, true) => Self::Guaranteed,
        }
    }
}
