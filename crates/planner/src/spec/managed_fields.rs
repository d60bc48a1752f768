//! Migrates the managed fields of a TApp that was applied while the schema's lists were atomic, as up to 0.1.1.
//!
//! The API server leaves such a manager owning each list but none of its items. Its next server-side apply would
//! then keep every container, volume or field that it has dropped.

use serde_json::{Map, Value, json};
use tapp_state::model::template::{items, text};

/// The lists of a pod's spec that the schema merges by name.
const NAMED_LISTS: [&str; 3] = ["containers", "initContainers", "volumes"];

/// `managed_fields`, with each applier owning the contents of the lists that it owned whole. None if that is no change.
pub fn expand_atomic_lists(managed_fields: &str, spec: &str) -> Option<Value> {
    if !NAMED_LISTS.iter().any(|list| managed_fields.contains(&format!("\"f:{list}\":{{}}"))) {
        return None;
    }
    let (original, spec): (Vec<Value>, Value) =
        (serde_json::from_str(managed_fields).ok()?, serde_json::from_str(spec).ok()?);
    let mut templates = vec![("/f:template".to_owned(), &spec["template"])];
    for (name, template) in spec["templatePool"].as_object().into_iter().flatten() {
        templates.push((format!("/f:templatePool/f:{}", name.replace('~', "~0").replace('/', "~1")), template));
    }

    let mut expanded = original.clone();
    for (template_pointer, template) in templates {
        for list in NAMED_LISTS {
            let pointer = format!("/fieldsV1/f:spec{template_pointer}/f:spec/f:{list}");
            let owned: Vec<_> = original.iter().filter_map(|entry| entry.pointer(&pointer)).collect();
            for applier in expanded.iter_mut().filter(|entry| entry["operation"] == "Apply") {
                if let Some(Value::Object(fields)) = applier.pointer_mut(&pointer)
                    && fields.is_empty()
                {
                    *fields = collect_unowned_items(items(&template["spec"][list]), &owned);
                }
            }
        }
    }
    (expanded != original).then(|| expanded.into())
}

/// The field set of a list's items, without what the sets in `owned` have.
fn collect_unowned_items(list: &[Value], owned: &[&Value]) -> Map<String, Value> {
    let mut fields = Map::new();
    for item in list {
        let key = format!("k:{}", json!({ "name": text(&item["name"]) }));
        // Items that share a name are one atomic value to the API server.
        let is_duplicate = list.iter().filter(|other| other["name"] == item["name"]).count() > 1;
        let value = if is_duplicate { &Value::Null } else { item };
        if let Some(mut item_fields) = collect_unowned_fields(value, &select_children(owned, &key)) {
            if !is_duplicate {
                item_fields["f:name"] = json!({});
            }
            fields.insert(key, item_fields);
        }
    }
    fields
}

/// Inside an item, maps merge by key and all else is atomic. None if every field is in one of `owned`.
fn collect_unowned_fields(value: &Value, owned: &[&Value]) -> Option<Value> {
    let Some(children) = value.as_object().filter(|children| !children.is_empty()) else {
        return owned.is_empty().then(|| json!({}));
    };
    let mut fields = Map::new();
    for (name, child) in children {
        let key = format!("f:{name}");
        if let Some(child_fields) = collect_unowned_fields(child, &select_children(owned, &key)) {
            fields.insert(key, child_fields);
        }
    }
    if fields.is_empty() {
        return None;
    }
    fields.insert(".".into(), json!({}));
    Some(fields.into())
}

fn select_children<'a>(sets: &[&'a Value], key: &str) -> Vec<&'a Value> {
    sets.iter().filter_map(|set| set.get(key)).collect()
}
