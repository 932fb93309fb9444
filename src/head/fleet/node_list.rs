//! Lists of nodes as people make them, often from the output of `sinfo`.

use crate::cluster::hostlist;
use crate::common::node_name::NodeName;

const HEADINGS: [&str; 12] = [
    "nodelist",
    "hostnames",
    "hostname",
    "nodename",
    "node_name",
    "node",
    "nodes",
    "name",
    "host",
    "hosts",
    "state",
    "partition",
];
const STATES: [&str; 19] = [
    "idle",
    "alloc",
    "allocated",
    "mix",
    "mixed",
    "down",
    "drain",
    "drained",
    "draining",
    "drng",
    "comp",
    "completing",
    "resv",
    "reserved",
    "maint",
    "unk",
    "plnd",
    "up",
    "running",
];

/// A heading or a state would otherwise be waited for, as a node that never reports.
pub fn parse(text: &str) -> Result<Vec<NodeName>, String> {
    let has_several_lines = text.trim().contains('\n');
    let lines = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.trim().is_empty());
    for (index, (line, number)) in lines.enumerate() {
        for (column, word) in line
            .split([' ', '\t', ','])
            .filter(|word| !word.is_empty())
            .enumerate()
        {
            let is_any = |words: &[&str]| {
                words.iter().any(|known| {
                    known.eq_ignore_ascii_case(
                        word.trim_end_matches(['*', '~', '#', '%', '!', '$', '@', '^', '-']),
                    )
                })
            };
            let what = if index == 0 && has_several_lines && is_any(&HEADINGS) {
                "a column heading"
            } else if column > 0 && is_any(&STATES) {
                "a node's state"
            } else {
                continue;
            };
            return Err(format!(
                "line {number}: {word:?} is {what}, not a node; give only the names, or use --slurm"
            ));
        }
    }
    hostlist::expand(text).map_err(|error| error.to_string())
}

/// Nodes report under their short names, so that is what a full DNS name stands for.
pub fn short(name: &NodeName) -> Option<NodeName> {
    let (first, _) = name.as_str().split_once('.')?;
    let is_address = first.bytes().all(|byte| byte.is_ascii_digit());
    if is_address { None } else { first.parse().ok() }
}
