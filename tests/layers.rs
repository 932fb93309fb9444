//! Imports point one way, and the rules are pure.

use std::fs;
use std::path::Path;

/// A module may use its own line and those above it. It belongs to the longest path that it begins
/// with, except that `rules` and `command` stand for that module of every feature.
const LAYERS: [&str; 17] = [
    "base",
    "rules",
    "sys",
    "error",
    "config",
    "cli",
    "node shared",
    "output",
    "dna chef history slurm rollout::gate_file",
    "report adoption",
    "action",
    "mounts",
    "tick",
    "fleet history::gathering slurm::prolog",
    "rollout doctor",
    "command commands fleet::wait rollout::publish",
    "lib main",
];

fn layer(module: &str) -> usize {
    let inside = module.split("::").nth(1);
    let fits = |path: &&str| format!("{module}::").starts_with(&format!("{path}::"));
    let fit = |paths: &str| match paths.split(' ').any(|it| Some(it) == inside) {
        true if matches!(inside, Some("rules" | "command")) => Some(usize::MAX),
        _ => paths.split(' ').filter(fits).map(str::len).max(),
    };
    let best = (0..LAYERS.len()).filter(|it| fit(LAYERS[*it]).is_some());
    best.max_by_key(|it| fit(LAYERS[*it]))
        .unwrap_or_else(|| panic!("{module} is in no layer"))
}

/// Each module's path, and its source without the unit tests.
fn modules(directory: &Path, prefix: &str) -> Vec<(String, String)> {
    let read = |entry: fs::DirEntry| {
        let path = entry.path();
        let name = format!("{prefix}{}", path.file_stem().unwrap().display());
        if path.is_dir() {
            return modules(&path, &format!("{name}::"));
        }
        let source = fs::read_to_string(path).unwrap();
        let source = source.split("#[cfg(test)]").next().unwrap().to_owned();
        vec![(name.trim_end_matches("::mod").to_owned(), source)]
    };
    let entries = fs::read_dir(directory).unwrap();
    entries.flat_map(|it| read(it.unwrap())).collect()
}

fn all_modules() -> Vec<(String, String)> {
    modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "")
}

/// What `module` names through `crate::` and `super::`.
fn imports(module: &str, source: &str) -> Vec<String> {
    let parent = module.rsplit_once("::").map_or("", |it| it.0);
    let mut imports = Vec::new();
    for (start, base) in [
        ("crate::", String::new()),
        ("super::", format!("{parent}::")),
    ] {
        for rest in source.split(start).skip(1) {
            let end = rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
            let (path, rest) = rest.split_at(end.unwrap());
            let group = rest.strip_prefix('{').and_then(|it| it.split('}').next());
            let members = group.unwrap_or_default().split(',');
            imports.extend(members.map(|it| format!("{base}{path}{}", it.trim())));
        }
    }
    imports
}

#[test]
fn imports_point_one_way() {
    let mut wrong = Vec::new();
    for (module, source) in all_modules() {
        let upward = imports(&module, &source).into_iter();
        let upward = upward.filter(|used| layer(used) > layer(&module));
        wrong.extend(upward.map(|used| format!("{module} imports {used}")));
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_rules_touch_no_file_process_or_clock() {
    let mut rules = all_modules();
    rules.retain(|(module, _)| layer(module) <= layer("tick::rules"));
    assert!(rules.len() > 30);
    for (module, source) in rules {
        for effect in ["std::fs", "std::process", "std::env", "nix::", "::now("] {
            assert!(!source.contains(effect), "{module} uses {effect}");
        }
    }
}
