//! No ordinary user can read the action's text, and that text goes with its failure.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::Moment;
use crate::cluster::Cluster;
use crate::stand_ins::SECRET;
use crate::truth::{Cause, End, Standing};

checks! {
    READABLE = "an ordinary user can read the action's text";
    OUTLIVES = "a text outlives its failure";
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    let Moment::Ran { node: index, run } = *moment else {
        return;
    };
    if !matches!(run.end, End::Exited(_)) || run.cause == Cause::Mend {
        return;
    }
    let (node, mut files) = (&cluster.nodes[index], Vec::new());
    for folder in ["var/lib", "var/log/parallelcluster", "run", "metrics"] {
        find_secret(&node.disk().path(folder), &mut files);
    }
    for file in [
        "update_status/NAME.json",
        "update_status/NAME.root",
        "update_history",
        "update_gate.json",
    ] {
        find_secret(
            &cluster.shared.path(&file.replace("NAME", &node.name)),
            &mut files,
        );
    }
    READABLE.on_node(cluster, index, !files.is_empty(), || {
        files.iter().all(|it| it.1 & 0o004 == 0)
    });
    let is_kept = |file: &str| {
        [".log", "failures.", "update_history"]
            .iter()
            .any(|it| file.contains(it))
    };
    let has_succeeded = cluster.words[&node.name].standing == Standing::Has
        && cluster
            .nodes
            .iter()
            .all(|it| it.name != node.name || !it.truth.was_killed);
    OUTLIVES.on_node(cluster, index, has_succeeded && !files.is_empty(), || {
        files.iter().all(|it| is_kept(&it.0))
    });
}

/// Adds each file at or beneath `path` that has the secret, with its mode.
fn find_secret(path: &Path, found: &mut Vec<(String, u32)>) {
    for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
        find_secret(&entry.path(), found);
    }
    if path.is_file() && std::fs::read_to_string(path).is_ok_and(|text| text.contains(SECRET)) {
        found.push((
            path.display().to_string(),
            path.metadata().unwrap().permissions().mode(),
        ));
    }
}
