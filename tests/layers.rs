//! Imports point one way: each part of the program uses only the parts listed for it.

use std::fs;
use std::path::Path;

const LAYERS: [(&str, &str); 12] = [
    ("base", ""),
    ("policy", "base"),
    ("sys", "base"),
    ("error", "base sys"),
    ("config", "base sys error"),
    ("cli", "base policy config"),
    ("node", "base policy sys error config"),
    ("shared", "base policy sys error config"),
    ("action", "base policy sys error config node shared"),
    ("tick", "base policy sys error config node shared action"),
    ("head", "base policy sys error config node shared"),
    (
        "commands",
        "base policy sys error config cli node shared tick head",
    ),
];

fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|it| source(&it.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

fn layer(name: &str) -> String {
    source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(name))
}

#[test]
fn imports_point_one_way() {
    for (name, allowed) in LAYERS {
        for path in layer(name).replace("$crate::", "").split("crate::").skip(1) {
            let used = path.split(|c: char| !c.is_alphabetic()).next().unwrap();
            assert!(
                used == name || allowed.split(' ').any(|it| it == used),
                "{name} imports {used}"
            );
        }
    }
}

#[test]
fn the_rules_touch_no_file_process_or_clock() {
    let rules = layer("base") + &layer("policy");
    for effect in ["std::fs", "std::process", "std::env", "::now("] {
        assert!(!rules.contains(effect), "{effect}");
    }
}
