//! Reads the cookbook's mapping file, and edits it and /etc/fstab.

use std::path::PathBuf;

use super::rules::ledger::Corrections;
use super::rules::mapping::Mapping;
use super::sight::{MAX_BYTES, Sight};
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::node::log::Log;
use crate::sys::{atomic, file};

pub fn mapping_path(settings: &Settings) -> PathBuf {
    settings.root.join(paths::STORAGE_MAPPING)
}

pub fn read_mapping(settings: &Settings) -> Result<Option<Mapping>> {
    let path = mapping_path(settings);
    let content = file::read(&path, MAX_BYTES).map_err(Error::local("read", &path))?;
    let unusable = |cause| {
        Error::Mounts(format!(
            "{} is not a storage mapping: {cause}",
            path.display()
        ))
    };
    content
        .map(|it| Mapping::parse(&it.bytes).map_err(unusable))
        .transpose()
}

pub fn write_mapping(settings: &Settings, mapping: &Mapping, log: &mut Log) -> Result<()> {
    let path = mapping_path(settings);
    atomic::rewrite(&path, mapping.render().as_bytes()).map_err(Error::local("write", &path))?;
    log.info(format_args!(
        "Rewrote {} from the mount table, so that Chef does the work that is left",
        path.display()
    ));
    Ok(())
}

/// Returns what it has done, one sentence for each line.
pub fn correct_fstab(
    settings: &Settings,
    sight: &Sight,
    corrections: &Corrections,
) -> Result<Vec<String>> {
    let done = describe(sight, corrections);
    if !done.is_empty() {
        let path = settings.root.join(paths::FSTAB);
        let bytes = sight.fstab.edited(&corrections.removed, &corrections.added);
        atomic::rewrite(&path, &bytes).map_err(Error::local("write", &path))?;
    }
    Ok(done)
}

pub fn describe(sight: &Sight, Corrections { removed, added }: &Corrections) -> Vec<String> {
    let removed = sight
        .fstab
        .lines
        .iter()
        .filter(|it| removed.contains(&it.number));
    let removed = removed.map(|it| format!("remove `{}` from /etc/fstab", it.text));
    removed
        .chain(added.iter().map(|it| format!("add `{it}` to /etc/fstab")))
        .collect()
}
