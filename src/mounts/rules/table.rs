//! What the kernel's mount table and /etc/fstab say is at a directory.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::mapping::Entry;

#[derive(Clone, Debug, Default)]
pub struct Tables {
    /// In the kernel's order, so the last at a directory is on top.
    pub mounted: Vec<Row>,
    pub fstab: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub directory: PathBuf,
    pub device: String,
    pub is_automount: bool,
    pub uses_tls: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Occupant<'a> {
    Nothing,
    /// A filesystem that no mapping names.
    Foreign,
    Known(&'a Entry),
}

impl Tables {
    pub fn lists(&self, entry: &Entry) -> bool {
        let directory = entry.directory();
        (self.fstab.iter())
            .any(|line| line.directory == directory && entry.is_named_by(&line.device))
    }

    /// `known` has the likeliest entries first, for a mount that nothing names. The `unused` lines of
    /// /etc/fstab are known to be of filesystems that were not mounted.
    pub fn occupant<'a>(
        &self,
        directory: &Path,
        known: impl Iterator<Item = &'a Entry>,
        unused: &[Row],
    ) -> Occupant<'a> {
        // The cookbook adds a line even where it finds the directory taken, so a second line at
        // one directory was never mounted.
        let lines = || self.fstab.iter().filter(|it| it.directory == directory);
        let line = lines().find(|it| !unused.contains(it));
        let top = self.mounted.iter().rfind(|it| it.directory == directory);
        // An automount point stays until the next boot, even after its line is removed.
        let Some(top) = top.filter(|top| !top.is_automount || lines().next().is_some()) else {
            return Occupant::Nothing;
        };
        let mut candidates: Vec<_> = known.filter(|it| it.directory() == directory).collect();
        // The kernel shows only an address for Lustre, and for EFS with TLS.
        let is_telling = |row: &&Row| {
            has_aws_id(&row.device) || candidates.iter().any(|it| it.is_named_by(&row.device))
        };
        if let Some(row) = [top].into_iter().chain(line).find(is_telling) {
            candidates.retain(|it| it.is_named_by(&row.device));
            candidates.sort_by_key(|it| line.is_some_and(|line| line.uses_tls != it.uses_tls()));
        }
        candidates
            .first()
            .map_or(Occupant::Foreign, |it| Occupant::Known(it))
    }
}

pub fn has_aws_id(device: &str) -> bool {
    device
        .split('.')
        .any(|label| label.starts_with("fs-") || label.starts_with("fc-"))
}
