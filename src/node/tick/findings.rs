//! What a tick writes before it decides, so that its record says what it has found on the node.

use crate::cluster::dna;
use crate::common::context::Context;
use crate::common::error::Result;
use crate::node::report::snapshot::Snapshot;
use crate::sys;
use crate::update::attempt;
use crate::update::facts::Facts;
use crate::update::ledger::Ledger;
use crate::update::record::BootVersion;

/// Brings the record and /etc/fstab up to date with the snapshot, unless that is incomplete or
/// somebody else's Chef is changing the mounts.
pub fn store(cx: &Context, node: &mut Snapshot) -> Result<()> {
    let is_chef_running = node
        .mount_state()
        .is_some_and(|mounts| mounts.is_chef_running);
    if node.fault.is_some() || node.mounts.is_err() || is_chef_running {
        return Ok(());
    }
    let stored = node.facts.record.clone();
    // Chef's log is rotated, and would then no longer show this.
    if node.facts.boot_version == Some(BootVersion::Unknown) {
        node.facts.record.boot_version = Some(BootVersion::Unknown);
    }
    accept_foreign_checkpoint(cx, &mut node.facts)?;
    write_owed_lines(cx, node)?;
    let ledger = match &node.mounts {
        Ok(Some(mounts)) => {
            mounts.write_copy(cx);
            mounts.ledger.clone()
        }
        Ok(None) => Ledger {
            owed: Vec::new(),
            ..stored.mounts.clone()
        },
        Err(_) => return Ok(()),
    };
    let record = &mut node.facts.record;
    record.mend.take_if(|_| ledger.owed.is_empty());
    record.mounts = ledger;
    if *record == stored {
        return Ok(());
    }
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

/// Corrects the owed lines of /etc/fstab, unless a pause holds the node.
fn write_owed_lines(cx: &Context, node: &mut Snapshot) -> Result<()> {
    if let Some(mounts) = node.mount_state()
        && mounts.ledger.is_open()
    {
        dna::read_unless_head_node(cx)?;
        if node.facts.pause_at(sys::now()).is_none()
            && let Some(ledger) = mounts.write_owed_lines(cx)
        {
            node.facts.record.mounts = ledger;
            node.read_mounts(cx);
        }
    }
    Ok(())
}
