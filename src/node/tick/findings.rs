//! What a tick writes before it decides, so that its record says what it has found on the node.

use crate::cluster::dna;
use crate::common::context::Context;
use crate::common::error::Result;
use crate::node::report::snapshot::Snapshot;
use crate::update::attempt;
use crate::update::facts::{Adoption, Facts};
use crate::update::ledger::Ledger;

/// Brings the record up to date with a steady snapshot.
pub fn store(cx: &Context, node: &mut Snapshot) -> Result<()> {
    if !node.is_steady() {
        return Ok(());
    }
    let stored = node.facts.record.clone();
    // Chef's log is rotated and the dna is replaced, and they would then no longer show these.
    if node
        .facts
        .adoption
        .is_some_and(|adoption| adoption != Adoption::Now)
    {
        let facts = &mut node.facts;
        facts.record.boot_version.clone_from(&facts.boot_version);
        facts.record.launched_at = facts.launched_at;
    }
    accept_foreign_checkpoint(cx, &mut node.facts)?;
    let ledger = match node.mount_state() {
        Some(mounts) => {
            mounts.write_copies(cx);
            Ledger {
                lines_before: Vec::new(),
                ..mounts.ledger.clone()
            }
        }
        None => Ledger {
            owed: Vec::new(),
            ..stored.mounts.clone()
        },
    };
    let record = &mut node.facts.record;
    record.mend.take_if(|_| ledger.owed.is_empty());
    record.mounts = ledger;
    if *record == stored {
        return Ok(());
    }
    dna::read_unless_head_node(cx)?;
    attempt::record_file(cx).store(record)
}

/// Takes a believed checkpoint of the stock script's into the record, so that it is examined only once.
fn accept_foreign_checkpoint(cx: &Context, facts: &mut Facts) -> Result<()> {
    if let Some(version) = facts.foreign_version()
        && cx.settings.runs_chef()
    {
        dna::read_unless_head_node(cx)?;
        facts.record = facts.record.clone().after_success(version.clone());
    }
    Ok(())
}
