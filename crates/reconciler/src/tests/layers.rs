//! The crate's modules are layers: each uses only those that `lib.rs` declares before it, so they form no cycle.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

/// The first segment of each path that begins with `crate::`, outside comments and tests.
fn used_modules(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]").next().unwrap();
    let code: String = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let first_segment = |path: &str| path.trim().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(first_segment).filter(|name: &String| !name.is_empty()).collect()
}

#[test]
fn each_module_uses_only_the_layers_below_it() {
    assert_eq!(used_modules("use crate::{a, b,};\n// crate::x\ncrate::c::D"), ["a", "b", "c"]);
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let declarations = include_str!("../lib.rs").split("#[cfg(test)]").next().unwrap().lines();
    let layers: Vec<_> = declarations
        .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'))
        .collect();
    assert!(layers.contains(&"decide"));
    for (height, module) in layers.iter().enumerate() {
        for file in sources(&root.join(module)) {
            for used in used_modules(&fs::read_to_string(&file).unwrap()) {
                assert!(layers[..=height].contains(&used.as_str()), "{} uses crate::{used}", file.display());
            }
        }
    }
}
