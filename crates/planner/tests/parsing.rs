//! What we parse ourselves, by table and by seeded property.

use fastrand::Rng;
use serde_json::{Value, json};
use std::{assert_matches, collections::BTreeSet};
use tapp_api::{NumberOrPercent, names::annotation};
use tapp_planner::spec::{MaxUnavailable, Spec, StoredRevision, expand_atomic_lists};
use tapp_state::model::{
    image::is_same_image,
    pod_index::{PodIndex, format_ranges, parse_ordinal, parse_ranges},
    quantity::Quantity,
    template::Template,
};

fn noise(rng: &mut Rng, alphabet: &str) -> String {
    let alphabet: Vec<_> = alphabet.chars().collect();
    (0..rng.usize(..45)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect()
}

#[test]
fn quantities_are_exact() {
    let quantity = |text| Quantity::parse(text).unwrap_or_else(|| panic!("{text}"));
    for (a, b) in [
        ("0.5", "500m"),
        (".5", "5e-1"),
        ("1.5Gi", "1536Mi"),
        ("1E", "1e18"),
        ("+1k", "1000"),
        ("0.1n", "1n"),
        ("1.", "1"),
    ] {
        assert_eq!(quantity(a), quantity(b));
    }
    assert!(quantity("9007199254740993") > quantity("9007199254740992") && quantity("1Gi") > quantity("1G"));
    for text in ["", "Mi", "1mi", "1 Gi", "1.2.3", "1e", "1e99", "-1", "1e-2147483648"] {
        assert_eq!(Quantity::parse(text), None, "{text}");
    }
}

#[test]
fn quantities_survive_printing_and_noise() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..20_000 {
        let unit = ["n", "u", "m", "", "k", "M", "G", "Ki", "Mi", "Gi", "Ti", "e3"][rng.usize(..12)];
        let quantity = Quantity::parse(&format!("{}.{}{unit}", rng.u32(..), rng.u16(..))).unwrap();
        assert_eq!(Quantity::parse(&quantity.to_string()), Some(quantity));
        if let Some(quantity) = Quantity::parse(&noise(&mut rng, "00019999.eEi-+é")) {
            assert!(quantity.rounded_up_to_milli().saturating_add(quantity) >= quantity);
        }
    }
}

#[test]
fn ids_have_one_spelling() {
    for text in ["", "01", "+1", "-1", "1.0", " 1", "4294967296", "１"] {
        assert_eq!(parse_ordinal(text), None, "{text}");
    }
    assert_eq!(PodIndex::from_pod_name("web", "web-1-0"), None);
    assert_eq!(
        (parse_ranges("3-1"), parse_ranges("0,x"), parse_ranges("0-4000000000")),
        (Err("3-1"), Err("x"), Err("0-4000000000"))
    );
    let mut rng = Rng::with_seed(2);
    for _ in 0..2000 {
        let slot = PodIndex { ordinal: rng.u32(..), member: rng.u32(..3) };
        assert_eq!(PodIndex::from_pod_name("web-1", &slot.format_pod_name("web-1")), Some(slot));
        let ids: BTreeSet<_> = (0..rng.usize(1..20)).map(|_| rng.u32(..25)).collect();
        assert_eq!(parse_ranges(&format_ranges(ids.clone())), Ok(ids));
        let name = format!("web-{}", noise(&mut rng, "019-é"));
        assert!(PodIndex::from_pod_name("web", &name).is_none_or(|slot| slot.format_pod_name("web") == name));
    }
}

#[test]
fn a_percentage_rounds_up_and_is_never_zero() {
    for text in ["0%", "101%", "abc", "1", "%", "-5%", "1.5%"] {
        assert_eq!(MaxUnavailable::parse(&NumberOrPercent::Percent(text.into())), None, "{text}");
    }
    let mut rng = Rng::with_seed(3);
    for _ in 0..5000 {
        let (percent, instances) = (rng.u32(1..=100), rng.u32(1..=10_000));
        let budget =
            MaxUnavailable::parse(&NumberOrPercent::Percent(format!("{percent}%"))).unwrap().resolve(instances);
        assert!(budget * 100 >= percent * instances && (budget - 1) * 100 < percent * instances);
    }
}

#[test]
fn images_are_compared_by_meaning() {
    for (a, b, same) in [
        ("nginx", "docker.io/library/nginx:latest", true),
        ("team/app:1", "index.docker.io/team/app:1", true),
        ("localhost:5000/app", "localhost:5000/app:latest", true),
        ("nginx:1", "quay.io/nginx:1", false),
        ("library/a/b", "a/b", false),
        ("nginx:1", "nginx:1@sha256:a", false),
    ] {
        assert_eq!(is_same_image(a, b), same, "{a} {b}");
    }
}

fn template() -> Value {
    json!({ "metadata": { "labels": { "app": "web" } }, "spec": { "containers": [{ "name": "app", "image": "app:1", "args": ["é <&>", 9007199254740993_u64] }] } })
}

fn build_grouped_spec() -> Value {
    json!({ "replicas": 2, "template": template(), "templatePool": { "w": template() }, "templates": { "1": "w" }, "group": { "size": 2, "workerTemplates": { "default": "w" } } })
}

fn build_format_1_data() -> Value {
    let layout =
        json!({ "default": "default", "pins": { "1": "w" }, "groupSize": 2, "workerTemplates": { "default": "w" } });
    json!({ "format": 1, "layout": layout, "templates": { "default": template(), "w": template() } })
}

/// Pods and revisions in users' clusters carry these.
#[test]
fn hashes_and_the_revision_format_never_change() {
    let mut spec = build_grouped_spec();
    let without_claims = Spec::parse("web", &spec.to_string()).revision;
    spec["volumeClaimTemplates"] = json!([{ "spec": { "volumeMode": null }, "metadata": { "name": "data" } }]);
    let revision = Spec::parse("web", &spec.to_string()).revision;
    assert_eq!(Template::new(template()).hash.to_string(), "dfbe3eaa24e71c1c");
    assert_eq!(revision.compute_format_1_name("web"), "web-f7a236b948a2de14");
    assert_eq!(
        [without_claims.format_name("web"), revision.format_name("web")],
        ["web-039f054898f77562", "web-1cee75608cbd783e"]
    );

    let mut expected = build_format_1_data();
    expected["format"] = 2.into();
    expected["claimTemplates"] = json!([{ "metadata": { "name": "data" }, "spec": {} }]);
    // As text, since the server refuses every patch of a revision whose keys are out of order.
    assert_eq!(serde_json::to_string(&revision.build_data()).unwrap(), expected.to_string());
}

#[test]
fn format_1_revision_takes_its_claim_templates_from_its_annotation() {
    let parse = |annotations: Value| -> StoredRevision {
        let object = json!({ "metadata": { "annotations": annotations }, "data": build_format_1_data() });
        serde_json::from_str(&object.to_string()).unwrap()
    };
    let mut spec = build_grouped_spec();
    spec["volumeClaimTemplates"] = json!([{ "metadata": { "name": "data" } }]);
    let migrated = parse(json!({ annotation::MIGRATED_CLAIM_TEMPLATES: spec["volumeClaimTemplates"].to_string() }));
    assert!(!migrated.needs_migration);
    assert_eq!(migrated.revision.unwrap().hash, Spec::parse("web", &spec.to_string()).revision.hash);
    for annotations in [json!({}), json!({ annotation::MIGRATED_CLAIM_TEMPLATES: "not JSON" })] {
        assert_matches!(parse(annotations), StoredRevision { needs_migration: true, revision: Some(_), .. });
    }
}

#[test]
fn applier_of_an_atomic_list_gets_the_fields_that_no_other_manager_owns() {
    let in_template = |lists: Value| json!({ "f:spec": { "f:templatePool": { "f:a/b": { "f:spec": lists } } } });
    let entry = |operation: &str, lists: Value| json!({ "operation": operation, "fieldsV1": in_template(lists) });
    let app = json!({ "name": "app", "image": "app:1", "args": ["x"], "resources": { "limits": { "cpu": 1 } } });
    let pod = json!({ "containers": [app], "initContainers": null, "volumes": [{ "name": "v" }, { "name": "v" }] });
    let spec = json!({ "templatePool": { "a/b": { "spec": pod } } }).to_string();
    let other = entry("Update", json!({ "f:containers": { r#"k:{"name":"app"}"#: { "f:image": {} } } }));
    let atomic = entry("Apply", json!({ "f:containers": {}, "f:initContainers": {}, "f:volumes": {} }));

    let expanded = expand_atomic_lists(&json!([atomic, other]).to_string(), &spec).unwrap();
    let resources = json!({ ".": {}, "f:limits": { ".": {}, "f:cpu": {} } });
    let expected = json!({
        "f:containers": { r#"k:{"name":"app"}"#: { ".": {}, "f:name": {}, "f:args": {}, "f:resources": resources } },
        "f:initContainers": {},
        "f:volumes": { r#"k:{"name":"v"}"#: {} },
    });
    assert_eq!(expanded, json!([entry("Apply", expected), other]));
    assert_eq!(expand_atomic_lists(&expanded.to_string(), &spec), None);
}

#[test]
fn a_bad_spec_names_its_field() {
    let cases = [
        ("replicas", json!(-1), "spec.replicas: is -1, and must be from 0 to 10000"),
        ("replicas", json!("3"), "spec.replicas: invalid type"),
        (
            "template",
            Value::Null,
            "spec.defaultTemplateName: names the template \"default\", but spec.template is missing",
        ),
        ("templates", json!({ "0": "typo" }), "spec.templates[\"0\"]: names the template \"typo\""),
        ("statuses", json!({ "00": "Killed" }), "spec.statuses: the key \"00\""),
        ("template", (0..70).fold(json!(1), |inner, _| json!({ "spec": inner })), "spec.template: is nested"),
        ("selector", json!({}), "spec.selector: is empty"),
        ("selector", json!({ "matchLabels": { "app": "web,x" } }), "spec.selector: has \"web,x\""),
        (
            "selector",
            json!({ "matchLabels": { "app": "db" } }),
            "spec.selector: app=db does not match the labels of spec.template",
        ),
        ("updateStrategy", json!({ "maxUnavailable": 0 }), "spec.updateStrategy.maxUnavailable: 0 is not"),
        ("group", json!({ "workerTemplates": { "typo": "default" } }), "spec.group.workerTemplates: the key \"typo\""),
        (
            "volumeClaimTemplates",
            json!([{ "metadata": { "name": "../x" } }]),
            "spec.volumeClaimTemplates[0].metadata.name",
        ),
    ];
    for (field, value, expected) in cases {
        let mut spec = json!({ "template": template() });
        spec[field] = value;
        let error = Spec::parse("web", &spec.to_string()).error.unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    let leftover_pin = json!({ "replicas": 1, "template": template(), "templates": { "5": "gone" } });
    assert_eq!(Spec::parse("web", &leftover_pin.to_string()).error, None);
}
