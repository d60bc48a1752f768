//! In both pure crates, a top-level module imports only those that `lib.rs` declares before it, so none form a cycle.

use std::{fs, path::Path};

/// The source of a module and of all its submodules.
fn read_sources(path: &Path) -> String {
    let mut source = fs::read_to_string(path.with_extension("rs")).unwrap_or_default();
    for entry in fs::read_dir(path).into_iter().flatten() {
        source += &read_sources(&entry.unwrap().path().with_extension(""));
    }
    source
}

/// The first segment of every path that starts with `crate::`, also within braces.
fn list_imported_modules(source: &str) -> Vec<String> {
    let mut modules = Vec::new();
    for path in source.split("crate::").skip(1) {
        let (mut depth, mut top_level) = (0, String::new());
        for character in path.chars() {
            match character {
                '{' => depth += 1,
                '}' => depth -= 1,
                _ if depth <= 1 => top_level.push(character),
                _ => {}
            }
            if depth == 0 && !character.is_alphanumeric() && character != '_' {
                break;
            }
        }
        modules
            .extend(top_level.split(',').filter_map(|item| item.split(':').next()).map(|name| name.trim().to_owned()));
    }
    modules
}

#[test]
fn imports_are_found_in_nested_lists() {
    let source = "use crate::{\n    a::{x, y},\n    b::z,\n};\nfn f() { crate::c::g() }";
    assert_eq!(list_imported_modules(source), ["a", "b", "", "c"]);
}

#[test]
fn modules_import_only_earlier_ones() {
    for name in ["state", "planner"] {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(name).join("src");
        let root = fs::read_to_string(directory.join("lib.rs")).unwrap();
        let modules: Vec<_> = root
            .lines()
            .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'))
            .collect();
        assert!(modules.len() > 5, "{name}: {modules:?}");
        for (index, module) in modules.iter().enumerate() {
            let source = read_sources(&directory.join(module));
            assert!(!source.is_empty(), "{name}::{module}");
            for imported in list_imported_modules(&source) {
                assert!(
                    !modules[index + 1..].contains(&&*imported),
                    "{name}::{module} imports the later module {imported}"
                );
            }
        }
    }
}
