//! Makes text fit one screen, whatever the size of the fleet.

use crate::cluster::hostlist;
use crate::common::error::Result;
use crate::common::node_name::NodeName;
use crate::common::output;
use crate::sys::text::{escape, shorten};

const COLUMNS: usize = 80;
/// What a heading and a few notes leave of 24 lines.
pub const ROWS: usize = 16;
const HOSTS_BYTES: usize = 100;
const CAUSE_BYTES: usize = 400;
const MORE_HOSTS: &str = ",...";

/// Which of the `candidates`, the most important first, fit. The first `always` do in any case.
pub fn fitting(
    candidates: impl Iterator<Item = (usize, String)>,
    always: usize,
) -> Vec<(usize, String)> {
    let (mut used, mut chosen) = (0, Vec::new());
    for (position, text) in candidates {
        let height = |line: &str| line.chars().count().div_ceil(COLUMNS).max(1);
        used += text.lines().map(height).sum::<usize>();
        if used > ROWS && chosen.len() >= always {
            break;
        }
        chosen.push((position, text));
    }
    chosen.sort();
    chosen
}

/// `names` are in natural order.
pub fn hosts<'a>(names: impl IntoIterator<Item = &'a NodeName>) -> String {
    let list = hostlist::fold(names).join(",");
    if list.len() <= HOSTS_BYTES {
        return list;
    }
    // Node names are ASCII.
    let start = &list[..HOSTS_BYTES];
    format!(
        "{}{MORE_HOSTS}",
        start.rsplit_once(',').map_or(start, |(whole, _)| whole)
    )
}

/// Whether `row` has a list from `hosts` that leaves some out.
pub fn has_cut_list(row: &str) -> bool {
    row.contains(MORE_HOSTS)
}

pub fn cause(text: &str) -> String {
    shorten(&escape(text), CAUSE_BYTES)
}

/// Prints a whole host list. `names` are in natural order. An empty list prints nothing, not even a newline.
pub fn print_host_list<'a>(names: impl IntoIterator<Item = &'a NodeName>) -> Result<()> {
    let list = hostlist::fold(names).join(",");
    if list.is_empty() {
        Ok(())
    } else {
        output::line(list)
    }
}
