//! Rewrites the files that are generated from the types.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    for path in ["crds/tapps.yaml", "deploy/helm/tapp/files/crd.yaml"] {
        std::fs::write(root.join(path), tapp_api::crd_yaml()?)?;
    }
    std::fs::write(root.join("docs/api.md"), tapp_api::reference_markdown())?;
    Ok(())
}
