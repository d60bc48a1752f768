//! Finds the TApps in a file, reading it as kubectl would.

use crate::args::object_name;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use std::{io::Read, path::Path};
use tapp_api::names::{API_VERSION, KIND};
use tapp_state::model::template::text;

/// Far more than the API server takes for one object, and than any chart renders.
const LARGEST_FILE: u64 = 64 << 20;

#[derive(Debug)]
pub struct Manifest {
    /// The file, and the document in it.
    pub place: String,
    pub tapp: Value,
}

pub fn read(path: &Path) -> Result<Vec<Manifest>> {
    let (name, source): (_, Box<dyn Read>) = match path.to_str() {
        Some("-") => ("standard input".to_owned(), Box::new(std::io::stdin())),
        _ => (
            path.display().to_string(),
            Box::new(std::fs::File::open(path).with_context(|| path.display().to_string())?),
        ),
    };
    let mut bytes = Vec::new();
    source.take(LARGEST_FILE + 1).read_to_end(&mut bytes).with_context(|| name.clone())?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "{name} is larger than {} MiB", LARGEST_FILE >> 20);
    parse(&name, &bytes)
}

fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Manifest>> {
    let (source, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if let (true, Some(line)) = (malformed, source.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)))
    {
        bail!("{name}: line {} is not UTF-8", line + 1);
    }
    let documents: Vec<Value> = if source.trim_start().starts_with('{') {
        serde_json::Deserializer::from_str(&source).into_iter().collect::<Result<_, _>>().context(name.to_owned())?
    } else {
        // kubectl reads `0644` as octal. The size of the file is limit enough for what is spelled out in it.
        let budget = serde_saphyr::budget! { max_documents: 100_000, max_nodes: 10_000_000, max_events: 20_000_000 };
        let options = serde_saphyr::options! { legacy_octal_numbers: true, with_snippet: false, budget: budget };
        serde_saphyr::from_multiple_with_options(&source, options).context(name.to_owned())?
    };
    let mut found = Vec::new();
    for (index, document) in documents.into_iter().enumerate().filter(|(_, document)| !document.is_null()) {
        collect(format!("{name}: document {}", index + 1), document, &mut found)?;
    }
    Ok(found)
}

fn collect(place: String, mut object: Value, found: &mut Vec<Manifest>) -> Result<()> {
    let (kind, version) = (text(&object["kind"]).to_owned(), text(&object["apiVersion"]));
    ensure!(!kind.is_empty(), "{place} has no kind");
    if kind.eq_ignore_ascii_case(KIND) || (version == API_VERSION && !kind.ends_with("List")) {
        ensure!(kind == KIND, "{place}: kind is {kind:?}, and must be {KIND}");
        ensure!(version == API_VERSION, "{place}: apiVersion is {version:?}, and must be {API_VERSION}");
        ensure!(object["metadata"]["name"].is_string(), "{place} has no metadata.name");
        object_name(text(&object["metadata"]["name"])).with_context(|| format!("{place}: metadata.name"))?;
        ensure!(object["spec"].is_object(), "{place} has no spec");
        found.push(Manifest { place, tapp: object });
    } else if let (true, Value::Array(items)) = (kind.ends_with("List"), object["items"].take()) {
        for (index, item) in items.into_iter().enumerate() {
            collect(format!("{place}, item {}", index + 1), item, found)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const TAPP: &str = "apiVersion: apps.tkestack.io/v1\nkind: TApp\nmetadata: {name: web}\nspec:\n  templates:\n    1: canary\n  mode: 0644\n  paused: yes\n  script: |\n    a\n    é\n";

    #[test]
    fn files_as_people_save_them_read_alike() {
        let spec = json!({ "templates": { "1": "canary" }, "mode": 420, "paused": true, "script": "a\né\n" });
        let tapp = json!({ "apiVersion": API_VERSION, "kind": KIND, "metadata": { "name": "web" }, "spec": spec });
        let utf16: Vec<u8> = format!("\u{feff}{TAPP}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let files = [
            TAPP.to_owned(),
            format!("\u{feff}{}", TAPP.replace('\n', "\r\n")),
            format!("---\n# Source: empty.yaml\n---\nkind: Service\n---\n{TAPP}---\n"),
            format!("\u{feff}{}", serde_json::to_string_pretty(&tapp).unwrap().replace("  ", "\t")),
            format!(
                "{} {}",
                json!({ "kind": "Service" }),
                json!({ "kind": "List", "items": [{ "kind": "Pod" }, tapp] })
            ),
        ];
        for file in files.map(String::into_bytes).into_iter().chain([utf16]) {
            let found: Vec<_> = parse("file", &file).unwrap().into_iter().map(|manifest| manifest.tapp).collect();
            assert_eq!(found, std::slice::from_ref(&tapp), "{}", String::from_utf8_lossy(&file));
        }
    }

    #[test]
    fn errors_name_the_place() {
        let cases: [(Vec<u8>, &str); 6] = [
            (TAPP.replace("TApp", "TAp").into(), "document 1: kind is \"TAp\""),
            (TAPP.replace("    1: canary", "\t1: canary").into(), "line 6"),
            (format!("{TAPP}  mode: 1\n").into(), "line 12"),
            (
                format!("kind: Service\n---\n{}", TAPP.replace("apps.", "")).into(),
                "file: document 2: apiVersion is \"tkestack.io/v1\"",
            ),
            (TAPP.replace("web", "../x").into(), "document 1: metadata.name"),
            (TAPP.chars().map(|c| c as u8).collect(), "line 11 is not UTF-8"),
        ];
        for (file, place) in cases {
            let error = format!("{:#}", parse("file", &file).unwrap_err());
            assert!(error.contains(place), "{error}");
        }
    }
}
