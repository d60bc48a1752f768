//! Finds where two JSON values differ, and writes the field path as a user would.

use serde_json::Value;
use std::collections::BTreeSet;

/// One field that differs.
#[derive(Debug, PartialEq)]
pub struct Difference<'a> {
    /// Such as `spec.containers[app].image`.
    pub path: String,
    /// Null if the field is added.
    pub before: &'a Value,
    /// Null if the field is removed.
    pub after: &'a Value,
}

/// The innermost fields that differ, with `path` before each one's own.
pub fn list_differences<'a>(path: &str, before: &'a Value, after: &'a Value) -> Vec<Difference<'a>> {
    if before == after {
        return Vec::new();
    }
    let keys = |value: &'a Value| value.as_object().into_iter().flat_map(|map| map.keys());
    let one_is_absent = before.is_null() || after.is_null();
    let inner: Vec<_> = match (before, after) {
        _ if before.is_object() && after.is_object() || one_is_absent => {
            let keys: BTreeSet<_> = keys(before).chain(keys(after)).collect();
            let dot = if path.is_empty() { "" } else { "." };
            keys.into_iter()
                .flat_map(|key| list_differences(&format!("{path}{dot}{key}"), &before[key], &after[key]))
                .collect()
        }
        (Value::Array(old), Value::Array(new))
            if old.len() == new.len() && old.iter().zip(new).all(|(a, b)| a["name"] == b["name"]) =>
        {
            let item = |(index, (before, after)): (usize, (&'a Value, &'a Value))| {
                let name = before["name"].as_str().map_or(index.to_string(), String::from);
                list_differences(&format!("{path}[{name}]"), before, after)
            };
            old.iter().zip(new).enumerate().flat_map(item).collect()
        }
        _ => Vec::new(),
    };
    if inner.is_empty() { vec![Difference { path: path.into(), before, after }] } else { inner }
}
