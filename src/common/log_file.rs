//! Keeps the log's files closed to other users. Anyone may create a file in their directory.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::libc::{O_NOCTTY, O_NOFOLLOW, O_NONBLOCK};

use crate::sys::file::{self, if_present};
use crate::sys::{self, atomic};

/// Opens the log for appending. Another user's file or link is renamed aside first.
pub fn open(path: &Path) -> io::Result<File> {
    atomic::create_parents(path)?;
    let mut options = File::options();
    options
        .append(true)
        .mode(0o600)
        .custom_flags(O_NONBLOCK | O_NOCTTY);
    // Each further round follows a rename, or a race with another process.
    for _ in 0..4 {
        match if_present(path.symlink_metadata())? {
            Some(found) if is_planted(path, &found)? => {
                let now = sys::now().utc().timestamp_millis();
                fs::rename(
                    path,
                    path.with_added_extension(format!("of-uid-{}-{now}", found.uid())),
                )?;
            }
            Some(found) => {
                let file = options.clone().create(found.is_symlink()).open(path)?;
                let opened = file.metadata()?;
                if found.is_symlink() || opened.ino() == found.ino() {
                    return close_to_others(&file, &opened).map(|()| file);
                }
            }
            None => match options.clone().create_new(true).open(path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => return created,
            },
        }
    }
    Err(io::Error::other("another program keeps replacing it"))
}

pub fn is_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), path.metadata()), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

/// Closes the log at `path`, and the files that a rotation has made of it.
pub fn close_with_rotated(path: &Path) -> io::Result<()> {
    let own = path.file_name().unwrap_or_default().to_string_lossy();
    for name in file::names(file::directory_of(path))? {
        if let Some([] | [b'.' | b'-', ..]) = name.strip_prefix(&*own).map(str::as_bytes) {
            close(&path.with_file_name(name))?;
        }
    }
    Ok(())
}

/// Closes the file at `path`, if it is a regular one of our own.
pub fn close(path: &Path) -> io::Result<()> {
    match if_present(path.symlink_metadata())? {
        Some(found) if found.is_file() && is_ours(&found) => {
            let file = File::options()
                .read(true)
                .custom_flags(O_NOFOLLOW | O_NONBLOCK)
                .open(path)?;
            close_to_others(&file, &file.metadata()?)
        }
        _ => Ok(()),
    }
}

/// The owner's and the group's access stay as the site has set them.
fn close_to_others(file: &File, metadata: &Metadata) -> io::Result<()> {
    if metadata.is_file() && metadata.mode() & 0o007 != 0 {
        file.set_permissions(Permissions::from_mode(metadata.mode() & 0o7770))?;
    }
    Ok(())
}

fn is_ours(metadata: &Metadata) -> bool {
    [0, nix::unistd::geteuid().as_raw()].contains(&metadata.uid())
}

fn is_planted(path: &Path, found: &Metadata) -> io::Result<bool> {
    Ok(!is_ours(found) && file::directory_of(path).metadata()?.mode() & 0o022 != 0)
}
