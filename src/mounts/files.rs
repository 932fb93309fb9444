//! The files of the mounts: the cookbook's mapping, our copy of it, and /etc/fstab.

use std::io;
use std::path::{Path, PathBuf};

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::paths;
use crate::mounts::fstab::{self, FstabLine};
use crate::mounts::ledger::Corrections;
use crate::sys::{atomic, file};
use crate::update::ledger::Mapping;

pub const MAX_BYTES: u64 = 4 << 20;

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    let content = file::read(path, MAX_BYTES).map_err(Error::local("read", path))?;
    Ok(content.map(|content| content.bytes))
}

pub fn unusable(path: &Path) -> impl FnOnce(String) -> Error {
    move |cause| Error::local("parse", path)(io::Error::other(cause))
}

/// The mapping as it was when nothing was last owed. A difference from it shows that somebody else has run Chef.
pub fn copy_path(cx: &Context) -> PathBuf {
    cx.path(paths::RECORDS).join("last-mapping.yaml")
}

pub fn write_mapping(cx: &Context, mapping: &Mapping) -> Result<()> {
    let (path, text) = (cx.path(paths::STORAGE_MAPPING), mapping.render());
    atomic::edit(&path, MAX_BYTES, |_| text.clone().into_bytes())
        .map_err(Error::local("write", &path))?;
    cx.log.info(format_args!(
        "Rewrote {} from the mount table, so that Chef does the work that is left",
        path.display()
    ));
    Ok(())
}

/// Applies `corrections` to /etc/fstab as it is now. With none, this proves that the file can be written.
pub fn write_fstab(cx: &Context, Corrections { removed, added }: &Corrections) -> Result<()> {
    let removed: Vec<_> = removed.iter().map(|line| line.text.clone()).collect();
    edit_fstab(cx, |bytes| fstab::edited(bytes, &removed, added))
}

/// Adds `line` before the `others` of its directory, because `mount` takes the first.
pub fn insert_into_fstab(cx: &Context, line: &str, others: &[FstabLine]) -> Result<()> {
    edit_fstab(cx, |bytes| fstab::with_line_before(bytes, line, others))
}

fn edit_fstab(cx: &Context, change: impl Fn(&[u8]) -> Vec<u8>) -> Result<()> {
    let path = cx.path(paths::FSTAB);
    atomic::edit(&path, MAX_BYTES, change).map_err(Error::local("write", &path))
}
