//! Who has made an NFS mount that the kernel does not show under its server's name.
//!
//! Linux shows every mount of an export under the name by which it was first mounted, such as a site's
//! address. So the kernel's table alone cannot tell that mount from another server's with the same path.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::chef::log_reader::ChefMounts;
use crate::common::context::Context;
use crate::common::json::Format;
use crate::common::paths::absolute;
use crate::common::records::RecordFile;
use crate::mounts::comparison::Directory;
use crate::mounts::device::Device;
use crate::sys::atomic;
use crate::update::ledger::Entry;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Origins {
    format: Format,
    /// At most one for each directory.
    mounts: Vec<(PathBuf, Origin)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Origin {
    /// Chef or this program has mounted `entry`, and the kernel shows it as `source`.
    Ours { source: String, entry: Entry },
    /// The mount of this row was there before Chef wrote the directory's line, so that line does not name it.
    Earlier { row: String },
}

fn record(cx: &Context) -> RecordFile<Origins> {
    RecordFile::new(cx, "mount-origins.json", atomic::PUBLIC)
}

/// The directory's mount, if it has the path of one of its NFS entries, and the name of none.
fn unnamed_mount(directory: &Directory) -> Option<&Device> {
    let mounted = directory.point.mounted.as_ref()?;
    let has_path = |entry: &Entry| entry.line_type() == "nfs" && entry.volume() == mounted.volume;
    let is_candidate =
        !mounted.is_lustre && !mounted.is_proxy() && directory.entries().any(has_path);
    (is_candidate && !directory.entries().any(|entry| entry.is_named_by(mounted)))
        .then_some(mounted)
}

impl Origins {
    /// Nearly every node has no such mount, and then nothing is read.
    pub fn read_for(cx: &Context, directories: &[Directory]) -> Self {
        if directories
            .iter()
            .any(|directory| unnamed_mount(directory).is_some())
        {
            record(cx).load_if_usable().unwrap_or_default()
        } else {
            Self::default()
        }
    }

    /// Tells the `directories` what is known of their mounts.
    pub fn apply(&self, directories: &mut [Directory]) {
        for (name, origin) in &self.mounts {
            let Some(directory) = directories.iter_mut().find(|it| it.name == *name) else {
                continue;
            };
            let shown = unnamed_mount(directory).map(|mounted| mounted.text.clone());
            let point = &mut directory.point;
            match origin {
                Origin::Ours { source, entry } if shown.as_ref() == Some(source) => {
                    point.mounted = Some(Device::of_mount(&entry.device("")))
                }
                Origin::Ours { .. } => {}
                Origin::Earlier { row } => point.is_older_than_line = *row == point.row,
            }
        }
    }

    /// Learns from what a Chef run, or this program, has just mounted or skipped. Returns whether there was anything to learn.
    pub fn learn(&mut self, run: &ChefMounts, directories: &[Directory]) -> bool {
        let before = self.clone();
        for directory in directories {
            let (Some(mounted), Some(entry)) = (unnamed_mount(directory), &directory.wanted) else {
                continue;
            };
            let is_own = |name: &String| absolute(name) == directory.name;
            let origin = if run.mounted.iter().any(is_own) && entry.volume() == mounted.volume {
                Origin::Ours {
                    source: mounted.text.clone(),
                    entry: entry.clone(),
                }
            } else if run.processed.iter().any(is_own) && !directory.has_old_mount() {
                Origin::Earlier {
                    row: directory.point.row.clone(),
                }
            } else {
                continue;
            };
            self.mounts.retain(|(name, _)| *name != directory.name);
            self.mounts.push((directory.name.clone(), origin));
        }
        *self != before
    }

    pub fn store(&self, cx: &Context) {
        record(cx)
            .store(self)
            .unwrap_or_else(|error| cx.log.warning(error));
    }
}

/// Stores what `run` shows of the `directories`.
pub fn note(cx: &Context, run: &ChefMounts, directories: &[Directory]) {
    let mut origins = Origins::read_for(cx, directories);
    if origins.learn(run, directories) {
        origins.store(cx);
    }
}

/// As `note`, for a directory at which this program has just mounted.
pub fn note_own(cx: &Context, directory: &Directory) {
    let mounted = [directory.name.display().to_string()].into();
    note(
        cx,
        &ChefMounts {
            mounted,
            ..ChefMounts::default()
        },
        std::slice::from_ref(directory),
    );
}
