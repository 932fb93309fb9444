//! A process, as records name it.

use serde::{Deserialize, Serialize};

/// Enough to tell a process from a later one with the same id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessIdentity {
    pub pid: i32,
    pub session: i32,
    pub start_ticks: u64,
    pub boot_id: String,
}

/// A living process, seen while looking for an action's descendants.
#[derive(Clone, Debug, Default)]
pub struct Sighting {
    pub identity: ProcessIdentity,
    pub parent: i32,
    pub group: i32,
    pub name: String,
    /// It has the mark that only the action's descendants inherit.
    pub is_marked: bool,
    /// It is marked, and its real user is neither root nor the one who runs this program.
    pub is_anothers: bool,
    /// The systemd service in whose cgroup it is.
    pub service: Option<String>,
}
