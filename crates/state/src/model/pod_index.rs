//! Instance ids, the pod names made from them, and lists of them as text.

use std::{collections::BTreeSet, fmt::Write};
use tapp_api::MAX_PODS;

/// An instance's id, from 0.
pub type Ordinal = u32;

/// A pod's place in a TApp. Member 0 is the leader, or the only pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodIndex {
    /// Its instance.
    pub ordinal: Ordinal,
    /// Its index in its group.
    pub member: u32,
}

impl PodIndex {
    /// The leader of the instance, or its only pod.
    pub fn for_leader(ordinal: Ordinal) -> PodIndex {
        PodIndex { ordinal, member: 0 }
    }

    /// The name of this pod of the TApp `tapp`.
    pub fn format_pod_name(self, tapp: &str) -> String {
        match self.member {
            0 => format!("{tapp}-{}", self.ordinal),
            member => format!("{tapp}-{}-{member}", self.ordinal),
        }
    }

    /// None if `pod` is not the name of a pod of the TApp `tapp`.
    pub fn from_pod_name(tapp: &str, pod: &str) -> Option<PodIndex> {
        let suffix = pod.strip_prefix(tapp)?.strip_prefix('-')?;
        match suffix.split_once('-') {
            None => parse_ordinal(suffix).map(PodIndex::for_leader),
            Some((ordinal, member)) => {
                Some(PodIndex { ordinal: parse_ordinal(ordinal)?, member: parse_ordinal(member).filter(|m| *m > 0)? })
            }
        }
    }
}

/// Accepts only the spelling that pod names use, so that an id has one key.
pub fn parse_ordinal(text: &str) -> Option<Ordinal> {
    let canonical = text.bytes().all(|byte| byte.is_ascii_digit()) && (text == "0" || !text.starts_with('0'));
    text.parse().ok().filter(|_| canonical)
}

/// Folds ascending ids into text such as `0,3-5`.
pub fn format_ranges(ordinals: impl IntoIterator<Item = Ordinal>) -> String {
    let mut text = String::new();
    let mut ordinals = ordinals.into_iter().peekable();
    while let Some(first) = ordinals.next() {
        let mut last = first;
        while let Some(next) = ordinals.next_if(|next| last.checked_add(1) == Some(*next)) {
            last = next;
        }
        let comma = if text.is_empty() { "" } else { "," };
        let _ = if first == last { write!(text, "{comma}{first}") } else { write!(text, "{comma}{first}-{last}") };
    }
    text
}

/// Reads text such as `0,3-5`. The error is the part that is no id or range.
pub fn parse_ranges(text: &str) -> Result<BTreeSet<Ordinal>, &str> {
    let mut ordinals = BTreeSet::new();
    for part in text.split(',').map(str::trim) {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (parse_ordinal(first.trim()), parse_ordinal(last.trim())) {
            (Some(first), Some(last)) if first <= last && last < MAX_PODS => ordinals.extend(first..=last),
            _ => return Err(part),
        }
    }
    Ok(ordinals)
}
