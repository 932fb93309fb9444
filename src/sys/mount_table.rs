//! The kernel's mount table. Reading it touches no mount point, so it cannot hang.

use std::io;
use std::path::Path;

use super::file;
use crate::base::mountinfo::{self, Row};

pub const PATH: &str = "/proc/self/mountinfo";
const MAX_BYTES: u64 = 256 << 20;

pub fn read(path: &Path) -> io::Result<String> {
    let bytes = file::read_up_to(file::open(path)?.0, MAX_BYTES)?;
    // Any user can name a FUSE mount with bytes that are not text.
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn with_rows<T>(look: impl FnOnce(Vec<Row>) -> T) -> io::Result<T> {
    mountinfo::parse(&read(PATH.as_ref())?)
        .map(look)
        .map_err(io::Error::other)
}
