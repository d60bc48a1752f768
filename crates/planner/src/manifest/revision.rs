//! ControllerRevisions.

use super::OwnerContext;
use crate::spec::{Revision, RevisionRecord};
use serde::Serialize;
use serde_json::{Value, json};
use tapp_api::names::{annotation, label};
use tapp_state::{
    Time,
    model::{
        meta::Owner,
        template::{drop_if_empty, drop_nulls},
    },
};

#[derive(Serialize)]
struct ControllerRevision<T> {
    metadata: Value,
    revision: i64,
    data: T,
}

/// As a merge patch: null removes a key.
pub fn build_revision_annotations(record: &RevisionRecord) -> Value {
    json!({
        annotation::STABLE: record.stability.map(|stability| stability.to_string()),
        annotation::COMPLETED_AT: record.completed_at.map(Time::format_rfc3339),
        annotation::FAILED: record.failed_number.map(|number| number.to_string()),
    })
}

/// As JSON text. Its data is immutable byte for byte, and every patch re-encodes it, so it is escaped as Go does.
pub fn build_controller_revision(
    owner: &OwnerContext,
    name: &str,
    revision: &Revision,
    number: i64,
    record: &RevisionRecord,
) -> String {
    let mut metadata = json!({
        "name": name,
        "labels": { label::NAME: owner.identity.name },
        "annotations": build_revision_annotations(record),
        "ownerReferences": [Owner::tapp(owner.identity)],
    });
    drop_nulls(&mut metadata);
    drop_if_empty(&mut metadata, "annotations");
    let object = ControllerRevision { metadata, revision: number, data: revision.build_data() };
    let mut json = serde_json::to_string(&object).unwrap_or_default();
    for character in ['<', '>', '&', '\u{2028}', '\u{2029}'] {
        json = json.replace(character, &format!("\\u{:04x}", u32::from(character)));
    }
    json
}
