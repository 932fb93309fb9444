//! The mounts that an attempt makes itself, because Chef would rewrite their lines and drop a site's options.

use std::path::PathBuf;

use crate::chef::builtin;
use crate::chef::runner::Runner;
use crate::common::context::Context;
use crate::mounts::comparison::Directory;
use crate::mounts::mount_point::Occupant;
use crate::mounts::{inspect, mend};
use crate::update::child::Ending;
use crate::update::ledger::Ledger;

/// The mount points of those `names` that wait for no other mount or unmount, the shallowest first.
pub fn mountable(cx: &Context, directories: &[Directory], names: &[PathBuf]) -> Vec<PathBuf> {
    let is_named = |directory: &&Directory| names.contains(&directory.name);
    let must_wait = |directory: &Directory| {
        let mut others = directories
            .iter()
            .filter(|other| !is_named(other) && other.is_nested_with(directory));
        others.any(|other| {
            other.has_old_mount()
                || (other.is_mendable() && directory.name.starts_with(&other.name))
        })
    };
    let free = directories
        .iter()
        .filter(is_named)
        .filter(|directory| !must_wait(directory));
    free.map(|directory| mend::on_disk(cx, directory)).collect()
}

/// Those that a complete Chef run has left missing, as beneath a directory that it has changed.
pub fn left_by_chef(cx: &Context, ledger: &Ledger) -> Vec<PathBuf> {
    let directories = inspect::inspect(cx, ledger).unwrap_or_default().directories;
    let is_left = |directory: &&Directory| {
        let line = directory
            .wanted
            .as_ref()
            .and_then(|entry| directory.sites_line(entry));
        directory.occupant() == Occupant::Nothing
            && line.is_some()
            && line == directory.point.lines.first()
    };
    let names: Vec<_> = ledger
        .owed_among(&directories)
        .filter(is_left)
        .map(|directory| directory.name.clone())
        .collect();
    mountable(cx, &directories, &names)
}

pub fn mount(cx: &Context, points: &[PathBuf], variables: &[(&str, String)]) -> Result<(), Ending> {
    points.iter().try_for_each(|point| {
        let name = format!("mounting {} from its line in /etc/fstab", point.display());
        builtin::say(&name);
        builtin::step(
            &name,
            Runner::new(&cx.settings.root, variables).and_then(|runner| runner.mount(point)),
        )
    })
}
