//! The mounts that an attempt makes itself, because Chef would rewrite their lines and drop a site's options.

use std::path::PathBuf;

use crate::chef::builtin;
use crate::chef::evidence::Evidence;
use crate::chef::runner::Runner;
use crate::common::context::Context;
use crate::mounts::comparison::Directory;
use crate::mounts::mount_point::Occupant;
use crate::mounts::{inspect, mend, state};
use crate::update::child::Ending;
use crate::update::facts::Facts;

/// The mount points of those `names` that wait for no other mount or unmount, the shallowest first.
pub fn mountable(cx: &Context, directories: &[Directory], names: &[PathBuf]) -> Vec<PathBuf> {
    let (named, others): (Vec<_>, Vec<_>) = directories
        .iter()
        .partition(|directory| names.contains(&directory.name));
    let waits_for = |own: &Directory, other: &Directory| {
        let is_above = own.name.starts_with(&other.name);
        other.is_nested_with(own) && (other.has_old_mount() || (is_above && other.is_mendable()))
    };
    let is_free = |own: &&Directory| !others.iter().any(|other| waits_for(own, other));
    let free = named.into_iter().filter(is_free);
    free.map(|directory| mend::on_disk(cx, directory)).collect()
}

/// Those that a complete Chef run has left missing, as beneath a directory that it has changed.
pub fn left_by_chef(cx: &Context, facts: &Facts, evidence: &Evidence) -> Vec<PathBuf> {
    if !evidence.needs_proof {
        return Vec::new();
    }
    let (ledger, _) = state::ledger_after(cx, facts, evidence);
    let all = inspect::inspect(cx, &ledger)
        .unwrap_or_default()
        .directories;
    let mut names = Vec::new();
    for directory in ledger.owed_among(&all) {
        if let (Some(wanted), Occupant::Nothing) = (&directory.wanted, directory.occupant())
            && directory
                .sites_line(wanted)
                .is_some_and(|line| directory.point.lines.first() == Some(line))
        {
            names.push(directory.name.clone());
        }
    }
    mountable(cx, &all, &names)
}

pub fn mount(cx: &Context, points: &[PathBuf], variables: &[(&str, String)]) -> Result<(), Ending> {
    for point in points {
        let name = format!("mounting {} from its line in /etc/fstab", point.display());
        builtin::say(&name);
        let runner = Runner::new(&cx.settings.root, variables);
        builtin::step(&name, runner.and_then(|runner| runner.mount(point)))?;
    }
    Ok(())
}
