//! Lists of nodes as people make them, often from the output of `sinfo`.

use crate::cluster::hostlist;
use crate::common::node_name::NodeName;
use crate::sys::text::shorten;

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

/// A heading or a second column would otherwise be waited for, as a node that never reports.
pub fn parse(text: &str) -> Result<Vec<NodeName>, String> {
    let mut may_be_heading = text.trim().contains('\n');
    for (line, number) in text.lines().zip(1..) {
        let refuse = |word, what| {
            Err(format!(
                "line {number}: {:?} is {what}; give one name or host list a line",
                shorten(word, 80)
            ))
        };
        let mut words = line.split_whitespace();
        let Some(mut word) = words.next() else {
            continue;
        };
        let first_cell = word.split(',').next().unwrap_or(word);
        if may_be_heading
            && HEADINGS
                .iter()
                .any(|heading| heading.eq_ignore_ascii_case(first_cell))
        {
            return refuse(first_cell, "a column heading");
        }
        may_be_heading = false;
        for next in words {
            // A space beside a comma is still within one host list.
            if !word.ends_with(',') && !next.starts_with(',') {
                return refuse(next, "a second word");
            }
            word = next;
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
