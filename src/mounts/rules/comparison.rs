//! The one comparison: a status for each directory, from what is wanted there and what is there.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::device::Access;
use super::entry::Entry;
use super::fstab::FstabLine;
use super::place::{Occupant, Place};
use crate::base::text::shorten;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MountStatus {
    Ok,
    Ignored,
    Missing,
    Wrong,
    Fstab,
    Extra,
    Hung,
    /// From a later release.
    #[serde(other)]
    Unknown,
}

/// A directory's status, as reports and commands give it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub directory: String,
    pub filesystem: String,
    pub status: MountStatus,
    pub detail: Option<String>,
}

/// All that is known of one directory.
#[derive(Clone, Debug)]
pub struct Directory {
    /// As the mapping spells it.
    pub name: PathBuf,
    pub wanted: Option<Entry>,
    /// Its entries in the ledger's two lists.
    pub others: Vec<Entry>,
    pub is_ignored: bool,
    pub place: Place,
}

impl Directory {
    pub fn occupant(&self) -> Occupant<'_> {
        self.place.occupant(
            self.wanted.as_ref(),
            &self.others.iter().collect::<Vec<_>>(),
        )
    }

    pub fn has_right_mount(&self) -> bool {
        matches!((self.occupant(), &self.wanted), (Occupant::Known(it), Some(wanted)) if it.is_same_mount(wanted))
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

    /// Each line that the cookbook wrote here, with its entry.
    pub fn cookbooks_lines(&self) -> impl Iterator<Item = (&FstabLine, &Entry)> {
        let entry = |line: &FstabLine| {
            (self.wanted.iter().chain(&self.others)).find(|it| line.is_cookbooks(it))
        };
        self.place
            .lines
            .iter()
            .filter_map(move |line| Some((line, entry(line)?)))
    }

    /// `None` if nothing is wanted here, and nothing is left of what was.
    pub fn compare(&self) -> Option<Mount> {
        use MountStatus::{Extra, Fstab, Ignored, Missing, Ok, Wrong};
        let (entry, status, detail) = match (&self.wanted, self.occupant()) {
            (wanted, _) if self.is_ignored => (wanted.as_ref()?, Ignored, None),
            (Some(wanted), Occupant::Known(it)) if it.is_same_mount(wanted) => {
                match self.place.lines.first() {
                    Some(line) if line.mounts(wanted) => (wanted, Ok, None),
                    Some(line) => (
                        wanted,
                        Fstab,
                        Some(format!(
                            "the first line for it in /etc/fstab is `{}`",
                            line.text
                        )),
                    ),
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
            detail: detail.map(|it| shorten(&it, 300)),
        })
    }

    /// The numbers of the lines that must go, and the entry that needs one, so that a reboot does no harm.
    pub fn line_corrections(&self) -> (Vec<usize>, Option<&Entry>) {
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
                .is_some_and(|it| line.mounts(it))
        };
        let removed = self.cookbooks_lines().filter(|(line, _)| !may_stay(line));
        (
            removed.map(|(line, _)| line.number).collect(),
            listed.filter(|_| !self.place.lines.iter().any(may_stay)),
        )
    }
}

fn in_place_of(old: &Entry, access: &Access, wanted: &Entry) -> String {
    let how = match () {
        () if old.volume() != wanted.volume() && !old.is_efs() => format!(":/{}", old.volume()),
        () if old.id() != wanted.id() || !old.is_efs() => String::new(),
        () if *access != wanted.access() => format!(" {access}"),
        () => " with another IAM setting".to_owned(),
    };
    format!("{}{how} is mounted there", old.id())
}

impl MountStatus {
    pub fn is_fine(self) -> bool {
        matches!(self, Self::Ok | Self::Ignored)
    }

    /// A job would not find its files.
    pub fn is_serious(self) -> bool {
        matches!(self, Self::Missing | Self::Wrong)
    }
}

impl fmt::Display for MountStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Mount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}): ", self.directory, self.filesystem)?;
        match &self.detail {
            Some(detail) => f.write_str(detail),
            None => self.status.fmt(f),
        }
    }
}

/// Those that are not fine, in one line.
pub fn problems<'a>(mounts: impl IntoIterator<Item = &'a Mount>) -> Option<String> {
    let wrong = mounts.into_iter().filter(|it| !it.status.is_fine());
    let text = wrong.map(Mount::to_string).reduce(|a, b| a + "; " + &b)?;
    Some(shorten(&text, 500))
}
