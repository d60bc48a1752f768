//! The API reference, generated from the schema.

use crate::{TAppSpec, TAppStatus, crd::structural};
use serde_json::Value;

pub fn reference_markdown() -> String {
    let mut page = String::from(
        "# API reference\n\n\
         `apiVersion: apps.tkestack.io/v1`, `kind: TApp`. \
         Generated from `crates/api` by `cargo run -p tapp-api --example generate`.\n",
    );
    for (title, schema) in [("spec", structural::<TAppSpec>()), ("status", structural::<TAppStatus>())] {
        page += &format!("\n## {title}\n\n| Field | Type | Meaning |\n| --- | --- | --- |\n");
        rows("", &schema, &mut page);
    }
    page
}

fn rows(prefix: &str, schema: &Value, page: &mut String) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let Some(description) = field["description"].as_str() else { continue };
        let default = field.get("default").map_or_default(|value| format!(" Default: {value}."));
        *page += &format!("| `{prefix}{name}` | {} | {description}{default} |\n", type_name(field));
        rows(&format!("{prefix}{name}."), field, page);
        rows(&format!("{prefix}{name}[]."), &field["items"], page);
        rows(&format!("{prefix}{name}.*."), &field["additionalProperties"], page);
    }
}

fn type_name(schema: &Value) -> String {
    if let Some(variants) = schema["enum"].as_array() {
        let names: Vec<_> = variants.iter().filter_map(Value::as_str).map(|name| format!("`{name}`")).collect();
        return names.join(", ");
    }
    match (schema["type"].as_str(), schema.get("additionalProperties")) {
        (None, _) => "integer or percentage".into(),
        (Some("array"), _) => format!("list of {}", type_name(&schema["items"])),
        (_, Some(values)) => format!("map to {}", type_name(values)),
        (Some(name), None) => match (schema.get("minimum"), schema.get("maximum")) {
            (Some(least), Some(most)) => format!("{name}, {least} to {most}"),
            _ => name.into(),
        },
    }
}
