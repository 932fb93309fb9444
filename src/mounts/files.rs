//! Reads the cookbook's mapping file, and edits it and /etc/fstab.

use std::io;
use std::path::{Path, PathBuf};

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::paths;
use crate::mounts::fstab::Fstab;
use crate::mounts::ledger::Corrections;
use crate::mounts::mapping::Mapping;
use crate::sys::{atomic, file};

pub const MAX_BYTES: u64 = 4 << 20;

pub fn mapping_path(cx: &Context) -> PathBuf {
    cx.path(paths::STORAGE_MAPPING)
}

pub fn read_mapping(cx: &Context) -> Result<Option<Mapping>> {
    let path = mapping_path(cx);
    let content = file::read(&path, MAX_BYTES).map_err(Error::local("read", &path))?;
    let unusable = |cause| {
        Error::Failed(format!(
            "{} is not a storage mapping: {cause}",
            path.display()
        ))
    };
    content
        .map(|content| Mapping::parse(&content.bytes).map_err(unusable))
        .transpose()
}

pub fn write_mapping(cx: &Context, mapping: &Mapping) -> Result<()> {
    let path = mapping_path(cx);
    atomic::rewrite(&path, mapping.render().as_bytes()).map_err(Error::local("write", &path))?;
    cx.log.info(format_args!(
        "Rewrote {} from the mount table, so that Chef does the work that is left",
        path.display()
    ));
    Ok(())
}

/// Applies `corrections` to /etc/fstab as it is now. Returns what it has done, one sentence for each line.
pub fn write_fstab(cx: &Context, corrections: &Corrections) -> Result<Vec<String>> {
    let done = corrections.describe();
    if !done.is_empty() {
        let path = cx.path(paths::FSTAB);
        let bytes = read_fstab(cx)?.edited(&corrections.removed, &corrections.added);
        atomic::rewrite(&path, &bytes).map_err(Error::local("write", &path))?;
    }
    Ok(done)
}

pub fn read_fstab(cx: &Context) -> Result<Fstab> {
    let path = cx.path(paths::FSTAB);
    let content = file::read(&path, MAX_BYTES).map_err(Error::local("read", &path))?;
    Fstab::parse(content.map(|content| content.bytes).unwrap_or_default()).map_err(unusable(&path))
}

pub fn unusable(path: &Path) -> impl FnOnce(String) -> Error {
    move |cause| Error::local("parse", path)(io::Error::other(cause))
}
