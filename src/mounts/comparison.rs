//! The one comparison: a status for each directory, from what is wanted there and what is there.

use std::path::PathBuf;

use crate::cluster::mount::{Mount, MountStatus};
use crate::mounts::device::Access;
use crate::mounts::fstab::{FstabLine, Line};
use crate::mounts::mount_point::{MountPoint, Occupant};
use crate::sys::text::shorten;
use crate::update::ledger::Entry;

/// All that is known of one directory.
#[derive(Clone, Debug)]
pub struct Directory {
    /// As the mapping spells it.
    pub name: PathBuf,
    pub wanted: Option<Entry>,
    /// Its entries in the ledger's two lists.
    pub others: Vec<Entry>,
    pub is_ignored: bool,
    pub point: MountPoint,
}

impl Directory {
    /// The line for `entry`, if the site has added options to it.
    pub fn sites_line(&self, entry: &Entry) -> Option<&FstabLine> {
        let line = self.point.lines.iter().find(|line| line.names(entry));
        line.filter(|line| line.has_sites_options(entry))
    }

    /// Whether /etc/fstab has a line for the filesystem of `entry`, whatever an admin has made of its
    /// options. The line of another of the directory's entries is not one.
    pub fn has_line_for(&self, entry: &Entry) -> bool {
        let is_anothers = |line: &FstabLine| self.entries().any(|other| line.names(other));
        let is_own = |line: &FstabLine| {
            line.names(entry) || (entry.is_named_by(&line.device) && !is_anothers(line))
        };
        self.point.lines.iter().any(is_own)
    }

    /// The wanted one comes first.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.wanted.iter().chain(&self.others)
    }

    pub fn occupant(&self) -> Occupant<'_> {
        self.point.occupant(
            self.wanted.as_ref(),
            &self.others.iter().collect::<Vec<_>>(),
        )
    }

    pub fn has_right_mount(&self) -> bool {
        matches!((self.occupant(), &self.wanted), (Occupant::Known(mounted), Some(wanted)) if mounted.is_same_mount(wanted))
    }

    /// A filesystem that a mapping has named, but not the wanted mount. Nothing else is ever unmounted.
    pub fn has_old_mount(&self) -> bool {
        matches!(self.occupant(), Occupant::Known(_) | Occupant::Altered(..))
            && !self.has_right_mount()
    }

    /// Whether a mend has something to unmount or to mount here.
    pub fn is_mendable(&self) -> bool {
        let is_missing = self.wanted.is_some() && self.occupant() == Occupant::Nothing;
        !self.is_ignored && (is_missing || self.has_old_mount())
    }

    /// Whether one of the two lies beneath the other.
    pub fn is_nested_with(&self, other: &Self) -> bool {
        self.name != other.name
            && (self.name.starts_with(&other.name) || other.name.starts_with(&self.name))
    }

    /// Each line that the cookbook wrote here, with its entry.
    pub fn cookbooks_lines(&self) -> impl Iterator<Item = (&FstabLine, &Entry)> {
        let entry = |line: &FstabLine| {
            // Two access points of one filesystem differ only in their options.
            let exact = self
                .entries()
                .find(|entry| line.is_cookbooks(entry) && line.names(entry));
            exact.or_else(|| self.entries().find(|entry| line.is_cookbooks(entry)))
        };
        self.point
            .lines
            .iter()
            .filter_map(move |line| Some((line, entry(line)?)))
    }

    /// `None` if nothing is wanted here, and nothing is left of what was.
    pub fn compare(&self) -> Option<Mount> {
        use MountStatus::{Extra, Fstab, Ignored, Missing, Ok, Wrong};
        let (entry, status, detail) = match (&self.wanted, self.occupant()) {
            (wanted, _) if self.is_ignored => (wanted.as_ref()?, Ignored, None),
            (Some(wanted), Occupant::Known(mounted)) if mounted.is_same_mount(wanted) => {
                match self.point.lines.first() {
                    Some(line) if line.mounts(wanted) => (wanted, Ok, None),
                    Some(line) => (wanted, Fstab, Some(why_no_boot_would_mount(line, wanted))),
                    None => (
                        wanted,
                        Fstab,
                        Some("/etc/fstab has no line for it".to_owned()),
                    ),
                }
            }
            (Some(wanted), Occupant::Nothing) => {
                (wanted, Missing, Some("nothing is mounted there".to_owned()))
            }
            (Some(wanted), Occupant::Known(old)) => {
                (wanted, Wrong, Some(in_place_of(old, &old.access(), wanted)))
            }
            (Some(wanted), Occupant::Altered(old, access)) => {
                (wanted, Wrong, Some(in_place_of(old, &access, wanted)))
            }
            (Some(wanted), Occupant::Foreign(what)) => {
                (wanted, Wrong, Some(format!("{what} is in the way")))
            }
            (None, Occupant::Known(old) | Occupant::Altered(old, _)) => {
                (old, Extra, Some("it is still mounted".to_owned()))
            }
            (None, _) => (
                self.cookbooks_lines().next()?.1,
                Extra,
                Some("/etc/fstab still lists it".to_owned()),
            ),
        };
        Some(Mount {
            directory: self.name.display().to_string(),
            filesystem: entry.id().to_owned(),
            status,
            detail: detail.map(|detail| shorten(&detail, 300)),
        })
    }

    /// The lines that must go, and the entry that needs one, so that a reboot does no harm.
    pub fn line_corrections(&self) -> (Vec<Line>, Option<&Entry>) {
        let listed = match (self.occupant(), &self.wanted) {
            (_, Some(wanted)) if self.has_right_mount() => Some(wanted),
            // An automount has brought the old one back. Once systemd reloads, only a line tells the two apart.
            (Occupant::Known(old), Some(wanted))
                if old.is_lustre() && old.volume() == wanted.volume() =>
            {
                Some(old)
            }
            (Occupant::Known(_) | Occupant::Altered(..), _) => return (Vec::new(), None),
            (Occupant::Nothing | Occupant::Foreign(_), _) => None,
        };
        let may_stay = |line: &FstabLine| {
            listed
                .or(self.wanted.as_ref())
                .is_some_and(|entry| line.names(entry))
        };
        let removed = self.cookbooks_lines().filter(|(line, _)| !may_stay(line));
        (
            removed
                .map(|(line, entry)| Line::new(line, entry))
                .collect(),
            if self.point.lines.iter().any(may_stay) {
                None
            } else {
                listed
            },
        )
    }
}

/// It quotes no option, because every user can read a report, and an option may be a password.
fn why_no_boot_would_mount(first: &FstabLine, wanted: &Entry) -> String {
    if first.names(wanted) {
        "its line in /etc/fstab is not mounted at boot".to_owned()
    } else if wanted.is_named_by(&first.device) {
        "its line in /etc/fstab has another TLS, IAM or access point setting".to_owned()
    } else {
        format!(
            "the first line for it in /etc/fstab is for {}",
            first.device
        )
    }
}

fn in_place_of(old: &Entry, access: &Access, wanted: &Entry) -> String {
    let how = if !old.is_efs() && old.volume() != wanted.volume() {
        format!(":/{}", old.volume())
    } else if !old.is_efs() || old.id() != wanted.id() {
        String::new()
    } else if *access != wanted.access() {
        format!(" {access}")
    } else {
        " with another IAM setting".to_owned()
    };
    format!("{}{how} is mounted there", old.id())
}
