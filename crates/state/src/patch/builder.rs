//! Builds a JSON Patch for one object.

use super::IdentityLabels;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation, TestOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

pub(super) const LABELS: [&str; 2] = ["metadata", "labels"];
pub(super) const ANNOTATIONS: [&str; 2] = ["metadata", "annotations"];

/// A JSON Patch. Each `path` is a list of unescaped keys.
#[derive(serde::Serialize)]
pub struct PatchBuilder(Vec<PatchOperation>);

fn build_pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}

impl PatchBuilder {
    /// A patch that applies only to the object with this `uid`.
    pub fn new(uid: &str) -> PatchBuilder {
        PatchBuilder(Vec::with_capacity(10)).test(&["metadata", "uid"], uid)
    }

    /// The operations so far.
    pub fn into_operations(self) -> Vec<PatchOperation> {
        self.0
    }

    fn push(mut self, operation: PatchOperation) -> Self {
        self.0.push(operation);
        self
    }

    /// Fails the patch unless `path` has `value`. To the API server, a missing key equals null.
    pub fn test(self, path: &[&str], value: impl Into<Value>) -> Self {
        self.push(PatchOperation::Test(TestOperation { path: build_pointer(path), value: value.into() }))
    }

    /// Sets a key, or inserts into a list.
    pub fn add(self, path: &[&str], value: impl Into<Value>) -> Self {
        self.push(PatchOperation::Add(AddOperation { path: build_pointer(path), value: value.into() }))
    }

    pub(super) fn replace(self, path: &[&str], value: Value) -> Self {
        self.push(PatchOperation::Replace(ReplaceOperation { path: build_pointer(path), value }))
    }

    /// Creates an empty map, and fails the patch if another writer has created it meanwhile.
    pub fn create_map(self, path: &[&str]) -> Self {
        self.test(path, Value::Null).add(path, json!({}))
    }

    /// Sets `key` of `map`, or removes it if `value` is None. Removing a missing key would fail, so it is added first.
    pub fn set_key(self, map: [&str; 2], key: &str, value: Option<&str>) -> Self {
        let path = [map[0], map[1], key];
        match value {
            Some(value) => self.add(&path, value),
            None => self.add(&path, "").push(PatchOperation::Remove(RemoveOperation { path: build_pointer(&path) })),
        }
    }

    /// Sets each of `labels`.
    pub fn set_labels(self, labels: IdentityLabels) -> Self {
        labels.into_iter().fold(self, |patch, (key, value)| patch.set_key(LABELS, key, Some(&value)))
    }

    pub(super) fn annotate(self, key: &str, value: impl ToString) -> Self {
        self.set_key(ANNOTATIONS, key, Some(&value.to_string()))
    }
}
