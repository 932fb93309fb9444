//! Who owns a path and what it is mounted from, for `doctor`.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::sys::worker::{self, Limit};
use crate::sys::{file, mount_table};

#[derive(Serialize, Deserialize)]
pub struct Inode {
    pub path: PathBuf,
    pub uid: u32,
    pub mode: u32,
    pub is_file: bool,
}

#[derive(Serialize, Deserialize)]
pub struct HoldingMount {
    pub point: PathBuf,
    pub filesystem: String,
    /// The directory asked about is the mount point, and not just beneath it.
    pub exact: bool,
}

/// `path` first, if it exists, then every directory below `top` through which it is reached.
pub fn chain(path: &Path, top: &Path, limit: Limit) -> io::Result<Vec<Inode>> {
    worker::run(limit, || {
        let resolved = file::if_present(path.canonicalize())?;
        let both = path.ancestors().chain(
            resolved
                .iter()
                .flat_map(|target| target.ancestors().skip(1)),
        );
        let mut entries = Vec::new();
        for path in both.filter(|path| !top.starts_with(path)) {
            entries.extend(file::if_present(path.metadata())?.map(|metadata| Inode {
                path: path.to_owned(),
                uid: metadata.uid(),
                mode: metadata.mode(),
                is_file: metadata.is_file(),
            }));
        }
        Ok(entries)
    })
}

/// The mount that holds `directory`.
pub fn mount(directory: &Path, limit: Limit) -> io::Result<Option<HoldingMount>> {
    worker::run(limit, || {
        let directory = directory.canonicalize()?;
        mount_table::with_rows(|rows| {
            let holding = rows
                .into_iter()
                .filter(|row| directory.starts_with(&row.point));
            // Of several mounts at one path this takes the last, which covers the others.
            let deepest = holding.max_by_key(|row| row.point.components().count())?;
            Some(HoldingMount {
                exact: deepest.point == directory,
                filesystem: deepest.filesystem_type.to_owned(),
                point: deepest.point,
            })
        })
    })
}

#[derive(Serialize, Deserialize)]
pub struct Folder {
    pub is_open_to_all: bool,
    /// Why a file cannot be written there, or in its parent if it does not exist yet.
    pub refusal: Option<String>,
    pub is_denied: bool,
}

/// Only a real write shows `root_squash` and a full disk. It goes to a file without a name.
pub fn folder(directory: &Path, try_a_write: bool, limit: Limit) -> io::Result<Folder> {
    worker::run(limit, || {
        let metadata = file::if_present(directory.metadata())?;
        let existing = if metadata.is_some() {
            directory
        } else {
            file::directory_of(directory)
        };
        let write = || {
            tempfile::tempfile_in(existing)
                .and_then(|mut file| file.write_all(b"\n").and_then(|()| file.sync_all()))
        };
        let refusal = try_a_write.then(write).and_then(Result::err);
        Ok(Folder {
            is_open_to_all: metadata.is_some_and(|metadata| metadata.mode() & 0o002 != 0),
            is_denied: refusal
                .as_ref()
                .is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied),
            refusal: refusal.map(|error| error.to_string()),
        })
    })
}
