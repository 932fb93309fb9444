//! Imports point one way, and the rules are pure.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// Each folder of `src/`, and the others that it may import.
const IMPORTS: [(&str, &str); 11] = [
    ("sys", ""),
    ("common", "sys"),
    ("update", "sys common"),
    ("cluster", "sys common"),
    ("chef", "sys common update cluster"),
    ("jobs", "sys common cluster"),
    ("mounts", "sys common update cluster chef jobs"),
    ("node", "sys common update cluster chef jobs mounts"),
    ("head", "sys common cluster"),
    (
        "doctor",
        "sys common update cluster chef jobs mounts node head",
    ),
    (
        "cli",
        "sys common update cluster chef jobs mounts node head doctor",
    ),
];

/// The modules that hold rules, and so touch no file, process or clock.
const RULES: [(&str, &str); 9] = [
    (
        "update",
        "decision descendants facts ledger record saved_copies",
    ),
    ("cluster", "gate hostlist incident mount slurm_conf status"),
    ("chef", "evidence line log_reader message on_node_updated"),
    ("common", "yaml"),
    ("jobs", "sinfo"),
    (
        "mounts",
        "comparison device entry fstab ledger line_memory mapping mount_point",
    ),
    ("node", "commands::readiness report::view"),
    (
        "head::fleet",
        "cause groups kind member node_list pools slurm_nodes stumbled tracker verdict",
    ),
    ("head::rollout", "canary cohort pass stage step"),
];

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

#[test]
fn imports_point_one_way() {
    let mut wrong = Vec::new();
    for (module, source) in all_modules() {
        let folder = module.split("::").next().unwrap();
        if ["lib", "main"].contains(&folder) {
            continue;
        }
        let row = IMPORTS.iter().find(|(name, _)| *name == folder);
        let (_, allowed) = row.unwrap_or_else(|| panic!("{folder} is not in the table"));
        // With these a module could name another folder unseen.
        assert!(
            !source.contains("super::") && !source.contains("crate::{"),
            "{module} must spell its imports as crate::FOLDER"
        );
        for path in source.split("crate::").skip(1) {
            let used = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            if used != folder && !allowed.split(' ').any(|name| name == used) {
                wrong.push(format!("{module} imports {used}"));
            }
        }
    }
    assert_eq!(wrong, [""; 0]);
}

/// The modules that each module names: in a path from `crate`, or as a child of its own.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let sources: BTreeMap<_, _> = all_modules().into_iter().collect();
    let module_of = |path: &str| {
        let mut parents = std::iter::successors(Some(path), |it| Some(it.rsplit_once("::")?.0));
        parents
            .find(|it| sources.contains_key(*it))
            .map(str::to_owned)
    };
    let mut imports = BTreeMap::new();
    for (module, source) in &sources {
        let mut paths = Vec::new();
        for rest in source.split("crate::").skip(1) {
            let end = rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
            let (path, after) = rest.split_at(end.unwrap());
            match after.strip_prefix('{').and_then(|it| it.split_once('}')) {
                Some((names, _)) => paths.extend(
                    names
                        .split(',')
                        .map(|name| format!("{path}{}", name.trim())),
                ),
                None => paths.push(path.to_owned()),
            }
        }
        let children = source.lines().filter_map(|line| {
            line.trim_start_matches("pub ")
                .strip_prefix("mod ")?
                .strip_suffix(';')
        });
        let used = children.filter(|child| source.contains(&format!("{child}::")));
        paths.extend(used.map(|child| format!("{module}::{child}")));
        // A trailing comma leaves a path without a name.
        let named = paths
            .iter()
            .filter(|path| !path.ends_with("::"))
            .filter_map(|path| module_of(path));
        imports.insert(module.clone(), named.filter(|it| it != module).collect());
    }
    imports
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut imports = imports();
    assert!(imports["node::tick"].contains("node::tick::closing"));
    // A module that imports none of the rest, or that none imports, is in no circle.
    while let Some(free) = imports.iter().find_map(|(module, used)| {
        let is_used = imports.values().any(|others| others.contains(module));
        (!is_used || !used.iter().any(|it| imports.contains_key(it))).then(|| module.clone())
    }) {
        imports.remove(&free);
    }
    assert!(imports.is_empty(), "{:?}", imports.keys());
}

#[test]
fn the_rooms_of_node_import_one_way() {
    let room = |module: &str| {
        ["node::report", "node::tick", "node::commands"]
            .iter()
            .position(|it| module.starts_with(it))
    };
    for (module, used) in imports().iter().filter(|it| it.0.starts_with("node::")) {
        assert!(room(module).is_some(), "{module} is in no room");
        for other in used {
            assert!(room(other) <= room(module), "{module} imports {other}");
        }
    }
}

#[test]
fn the_rules_touch_no_file_process_or_clock() {
    let sources: std::collections::HashMap<_, _> = all_modules().into_iter().collect();
    for (folder, names) in RULES {
        for module in names.split(' ').map(|name| format!("{folder}::{name}")) {
            for effect in [
                "std::fs",
                "std::process",
                "std::env",
                "nix::",
                "::now(",
                "Context",
                "worker::",
                "atomic::",
                "file::read",
            ] {
                assert!(!sources[&module].contains(effect), "{module} uses {effect}");
            }
        }
    }
}
