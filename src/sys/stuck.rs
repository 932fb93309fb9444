//! Keeps the workers that outlive SIGKILL on a hung mount down to a few.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::sys::mount_table::{self, Row};
use crate::sys::process::{self, ProcessIdentity};
use crate::sys::time::format_duration;
use crate::sys::{atomic, file};

const MOST_AT_ONE_PATH: usize = 3;

#[derive(Serialize, Deserialize)]
struct Note {
    worker: ProcessIdentity,
    #[serde(rename = "place")]
    path: PathBuf,
    /// After a fresh mount the place may answer, although the old workers never return.
    mounts: Vec<u64>,
}

/// Fails if too many workers are already stuck at `path`.
pub fn refuse_another(notes_file: &Path, path: &Path, timeout: Duration) -> io::Result<()> {
    let Some(notes) = living(notes_file) else {
        return Ok(());
    };
    if notes.is_empty() {
        let _ = std::fs::remove_file(notes_file);
    }
    let mounts = mounts(path);
    let stuck = notes
        .iter()
        .filter(|note| note.path == path && note.mounts == mounts)
        .count();
    if stuck < MOST_AT_ONE_PATH {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "{stuck} earlier tries timed out after {} and are still stuck",
        format_duration(timeout)
    )))
}

/// Records a worker that has timed out at `path`. A failure is ignored: it costs only one more worker.
pub fn note(notes_file: &Path, path: &Path, pid: Pid) {
    if let Ok(worker) = process::identify(pid.as_raw().cast_unsigned()) {
        let mut notes = living(notes_file).unwrap_or_default();
        notes.push(Note {
            worker,
            path: path.to_owned(),
            mounts: mounts(path),
        });
        let _ =
            atomic::VOLATILE.replace(notes_file, &serde_json::to_vec(&notes).unwrap_or_default());
    }
}

fn living(notes_file: &Path) -> Option<Vec<Note>> {
    let mut notes: Vec<Note> =
        serde_json::from_slice(&file::read(notes_file, 1 << 20).ok()??.bytes).ok()?;
    notes.retain(|note| process::is_alive(&note.worker));
    Some(notes)
}

/// The ids of the mounts that `path` may lead to through a link: all but each login's own tmpfs.
fn mounts(path: &Path) -> Vec<u64> {
    let matters = |row: &&Row| row.filesystem_type != "tmpfs" || path.starts_with(&row.point);
    mount_table::with_rows(|rows| rows.iter().filter(matters).map(|row| row.id).collect())
        .unwrap_or_default()
}
