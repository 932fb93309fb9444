//! The kernel's mount table. Reading it touches no mount point, so it cannot hang.

use std::io;
use std::path::{Path, PathBuf};

use crate::sys::file;
use crate::sys::text::BYTE_ORDER_MARK;

#[derive(Clone, Debug)]
pub struct Row<'a> {
    pub id: u64,
    pub parent: u64,
    /// The directory of the filesystem that is mounted: `/`, unless it is a bind mount.
    pub subtree: &'a str,
    pub point: PathBuf,
    pub filesystem_type: &'a str,
    pub source: &'a str,
    pub options: &'a str,
}

pub const PATH: &str = "/proc/self/mountinfo";
const MAX_BYTES: u64 = 256 << 20;

/// Any user can name a FUSE mount with bytes that are not text, so those are replaced.
pub fn read(path: &Path) -> io::Result<String> {
    file::read_text(path, MAX_BYTES)
}

/// Calls `inspect` with this process's own table.
pub fn with_rows<T>(inspect: impl FnOnce(Vec<Row>) -> T) -> io::Result<T> {
    let text = read(PATH.as_ref())?;
    parse(&text).map(inspect).map_err(io::Error::other)
}

pub fn parse(text: &str) -> Result<Vec<Row<'_>>, String> {
    let mut rows = Vec::new();
    for (line, number) in text.trim_start_matches(BYTE_ORDER_MARK).lines().zip(1..) {
        if !line.trim().is_empty() {
            rows.push(row(line).ok_or_else(|| format!("line {number} is not a mount"))?);
        }
    }
    Ok(rows)
}

fn row(line: &str) -> Option<Row<'_>> {
    let mut fields = line.split(' ');
    Some(Row {
        id: fields.next()?.parse().ok()?,
        parent: fields.next()?.parse().ok()?,
        subtree: fields.nth(1)?,
        point: unescape(fields.next()?).into(),
        filesystem_type: fields.find(|field| *field == "-").and(fields.next())?,
        source: fields.next()?,
        options: fields.next().unwrap_or_default(),
    })
}

/// The kernel's table and /etc/fstab spell white space and backslashes in octal, as `\040`.
pub fn unescape(field: &str) -> String {
    if !field.contains('\\') {
        return field.to_owned();
    }
    let mut parts = field.split('\\');
    let mut plain = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.as_bytes() {
            [
                high @ b'0'..=b'7',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                rest @ ..,
            ] => {
                plain.push((high & 3) << 6 | (middle & 7) << 3 | low & 7);
                plain.extend(rest);
            }
            other => plain.extend(b"\\".iter().chain(other)),
        }
    }
    String::from_utf8_lossy(&plain).into_owned()
}

pub fn escape(text: &str) -> String {
    ['\\', ' ', '\t', '\n']
        .into_iter()
        .fold(text.to_owned(), |field, plain| {
            field.replace(plain, &format!("\\{:03o}", plain as u8))
        })
}
