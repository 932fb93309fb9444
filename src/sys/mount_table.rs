//! The kernel's mount table. Reading it touches no mount point, so it cannot hang.

use std::io;
use std::path::PathBuf;

use procfs::process::MountInfo;

pub fn read() -> io::Result<Vec<MountInfo>> {
    // Any user can name a FUSE mount with bytes that are not text.
    let bytes = std::fs::read("/proc/self/mountinfo")?;
    let row = |line| {
        let mut row = MountInfo::from_line(line).map_err(io::Error::other)?;
        row.mount_point = unescape(&row.mount_point.to_string_lossy());
        Ok(row)
    };
    String::from_utf8_lossy(&bytes).lines().map(row).collect()
}

/// The mount table and /etc/fstab spell white space and backslashes in octal.
pub fn unescape(path: &str) -> PathBuf {
    let escapes = [
        (r"\040", " "),
        (r"\011", "\t"),
        (r"\012", "\n"),
        (r"\134", r"\"),
    ];
    escapes
        .iter()
        .fold(path.to_owned(), |path, (octal, plain)| {
            path.replace(octal, plain)
        })
        .into()
}
