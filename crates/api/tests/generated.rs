const REGENERATE: &str = "is stale: run `cargo run -p tapp-api --example generate`";

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn crd_file_is_current() {
    for path in ["crds/tapps.yaml", "deploy/helm/tapp/files/crd.yaml"] {
        assert!(read(path) == tapp_api::crd_yaml().unwrap(), "{path} {REGENERATE}");
    }
}

#[test]
fn reference_is_current() {
    assert!(read("docs/api.md") == tapp_api::reference_markdown(), "docs/api.md {REGENERATE}");
}

#[test]
fn crd_fits_client_side_apply() {
    assert!(tapp_api::crd().to_string().len() < 256 * 1024);
}
