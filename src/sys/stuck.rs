//! Keeps the workers that outlive SIGKILL on a hung mount down to a few.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::{atomic, file, mount_table, process};
use crate::base::mountinfo::Row;
use crate::base::process::ProcessIdentity;
use crate::base::time::spoken;

const MOST_AT_ONE_PLACE: usize = 3;

#[derive(Serialize, Deserialize)]
struct Note {
    worker: ProcessIdentity,
    place: PathBuf,
    /// After a fresh mount the place may answer, although the old workers never return.
    mounts: Vec<u64>,
}

/// `path` has the notes of the stuck workers.
pub fn refuse_another(path: &Path, place: &Path, timeout: Duration) -> io::Result<()> {
    let Some(notes) = living(path) else {
        return Ok(());
    };
    if notes.is_empty() {
        let _ = std::fs::remove_file(path);
    }
    let mounts = mounts(place);
    let stuck = notes
        .iter()
        .filter(|it| it.place == place && it.mounts == mounts)
        .count();
    if stuck < MOST_AT_ONE_PLACE {
        return Ok(());
    }
    Err(io::Error::other(format!(
        "{stuck} earlier tries timed out after {} and are still stuck",
        spoken(timeout)
    )))
}

/// Does what it can: without the note, there is only one more worker.
pub fn note(path: &Path, place: &Path, pid: Pid) {
    if let Ok(worker) = process::identify(pid.as_raw().cast_unsigned()) {
        let mut notes = living(path).unwrap_or_default();
        notes.push(Note {
            worker,
            place: place.to_owned(),
            mounts: mounts(place),
        });
        let _ = atomic::VOLATILE.replace(path, &serde_json::to_vec(&notes).unwrap_or_default());
    }
}

fn living(path: &Path) -> Option<Vec<Note>> {
    let mut notes: Vec<Note> =
        serde_json::from_slice(&file::read(path, 1 << 20).ok()??.bytes).ok()?;
    notes.retain(|note| process::is_alive(&note.worker));
    Some(notes)
}

/// `place` may lead through a link to any mount. Only each login's own tmpfs is left out.
fn mounts(place: &Path) -> Vec<u64> {
    let matters = |it: &&Row| it.filesystem_type != "tmpfs" || place.starts_with(&it.point);
    mount_table::with_rows(|rows| rows.iter().filter(matters).map(|it| it.id).collect())
        .unwrap_or_default()
}
