//! Reading files that may be absent, huge, or not files at all.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use chrono::{DateTime, Utc};
use nix::libc::{O_NOCTTY, O_NOFOLLOW, O_NONBLOCK};
use serde::{Deserialize, Serialize};

use crate::sys::failpoint;

/// Where a log ended at some moment, such as Chef's when an attempt began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogMark {
    pub inode: Option<u64>,
    pub length: u64,
    /// The bytes before `length`, which tell a log that grew from one that was cut and rewritten.
    pub ending: Vec<u8>,
}

pub struct Content {
    pub bytes: Vec<u8>,
    pub metadata: Metadata,
}

/// `None` if there is no such file. More than `limit` bytes is `ErrorKind::FileTooLarge`.
pub fn read(path: &Path, limit: u64) -> io::Result<Option<Content>> {
    if_present(open(path).and_then(|opened| read_opened(opened, limit)))
}

/// As [`read`], for a directory that others write to.
pub fn read_unless_link(path: &Path, limit: u64) -> io::Result<Option<Content>> {
    if_present(open_with(path, O_NOFOLLOW).and_then(|opened| read_opened(opened, limit)))
}

/// Opens a regular file, without waiting for the writer of a FIFO.
pub fn open(path: &Path) -> io::Result<(File, Metadata)> {
    open_with(path, 0)
}

fn open_with(path: &Path, flags: i32) -> io::Result<(File, Metadata)> {
    let open = |more| {
        File::options()
            .read(true)
            .custom_flags(flags | O_NOCTTY | more)
            .open(path)
    };
    let file = match open(O_NONBLOCK) {
        // On an NFS server, a client's delegation has to be recalled first.
        Err(error) if error.kind() == ErrorKind::WouldBlock => open(0),
        opened => opened,
    }?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(not_regular());
    }
    Ok((file, metadata))
}

/// NFS remembers a failed lookup for half a minute, unless the directory is opened again.
pub fn forget_missing_names(path: &Path) {
    drop(File::open(directory_of(path)));
}

pub fn not_regular() -> io::Error {
    io::Error::other("not a regular file")
}

fn read_opened((file, metadata): (File, Metadata), limit: u64) -> io::Result<Content> {
    let bytes = read_up_to(file, limit)?;
    Ok(Content { bytes, metadata })
}

pub fn read_up_to(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let size = match limit >> 20 {
            0 => format!("{} KiB", limit >> 10),
            mebibytes => format!("{mebibytes} MiB"),
        };
        return Err(io::Error::new(
            ErrorKind::FileTooLarge,
            format!("larger than {size}"),
        ));
    }
    Ok(bytes)
}

/// The text of a file that must exist.
pub fn read_text(path: &Path, limit: u64) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_up_to(open(path)?.0, limit)?).into_owned())
}

/// The names in a directory. One that does not exist has none.
pub fn names(directory: &Path) -> io::Result<Vec<String>> {
    let entries = if_present(std::fs::read_dir(directory))?
        .into_iter()
        .flatten();
    let name = |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
    entries.map(|entry| entry.map(name)).collect()
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The symbolic link to nothing that makes `path` seem absent, if there is one.
pub fn dangling_link(path: &Path) -> Option<&Path> {
    for ancestor in path.ancestors() {
        if let Ok(metadata) = ancestor.symlink_metadata() {
            return (metadata.is_symlink() && !ancestor.exists()).then_some(ancestor);
        }
    }
    None
}

pub fn modified_at(metadata: &Metadata) -> DateTime<Utc> {
    time(metadata.mtime(), metadata.mtime_nsec())
}

pub fn changed_at(metadata: &Metadata) -> DateTime<Utc> {
    time(metadata.ctime(), metadata.ctime_nsec())
}

fn time(seconds: i64, nanoseconds: i64) -> DateTime<Utc> {
    let time = DateTime::from_timestamp(seconds, nanoseconds as u32).unwrap_or_default();
    time + failpoint::clock_ahead(time)
}

pub fn directory_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
