//! What a tick writes into /etc/fstab before it decides: the lines that an update has left wrong.

use crate::cluster::dna;
use crate::common::context::Context;
use crate::common::error::Result;
use crate::mounts::{removed_lines, state};
use crate::node::report::snapshot::Snapshot;
use crate::sys;

/// Reads the mounts again after each change. A pause holds every change.
pub fn correct_fstab(cx: &Context, node: &mut Snapshot) -> Result<()> {
    let Some(mounts) = node.mount_state().filter(|_| node.is_steady()) else {
        return Ok(());
    };
    if !mounts.ledger.is_open() && removed_lines::load(cx).is_empty() {
        return Ok(());
    }
    dna::read_unless_head_node(cx)?;
    let (facts, directories) = (&node.facts, &mounts.inspection.directories);
    if !mounts.ledger.lines_before.is_empty() {
        removed_lines::take_over(cx, facts, &mounts.ledger);
    }
    if mounts.inspection.problem.is_some() {
        return Ok(());
    }
    removed_lines::take_stock(cx, facts, directories);
    if facts.pause_at(sys::now()).is_some() {
        return Ok(());
    }
    if removed_lines::put_back(cx, directories, |change| state::log_change(cx, change)) {
        node.read_mounts(cx);
    }
    if let Some(mounts) = node.mount_state()
        && state::write_and_log_fstab(
            cx,
            &mounts.corrections(cx, false),
            node.facts.version_being_left(),
        )
    {
        node.read_mounts(cx);
    }
    Ok(())
}
