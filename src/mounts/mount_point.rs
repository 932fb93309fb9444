//! What the node shows at one directory, and which filesystem that is.

use std::path::{Path, PathBuf};

use crate::common::paths;
use crate::mounts::device::{Access, Device};
use crate::mounts::fstab::FstabLine;
use crate::sys::mount_table::{self, Row};
use crate::update::ledger::Entry;

/// FSx gives this mount name to every Lustre filesystem of some deployment types.
const COMMON_MOUNT_NAME: &str = "fsx";

#[derive(Clone, Debug, Default)]
pub struct MountPoint {
    /// The directory, with its symbolic links resolved.
    pub path: PathBuf,
    /// The mount on top, with what efs-utils' state file adds to it.
    pub mounted: Option<Device>,
    /// A later mount further up, which hides the one here.
    pub covered_by: Option<PathBuf>,
    /// The kernel has an `autofs` row here.
    pub has_automount: bool,
    /// What systemd's generated unit mounts through that row.
    pub automounted: Option<Device>,
    pub lines: Vec<FstabLine>,
    /// The kernel's row of the mount on top, as text. It tells that mount from a later one.
    pub row: String,
    /// That mount was there before Chef wrote the directory's line.
    pub is_older_than_line: bool,
    /// Looking into the empty directory, or removing it, cannot hang.
    pub is_on_local_disk: bool,
}

pub fn is_local(filesystem_type: &str) -> bool {
    ["ext3", "ext4", "xfs", "btrfs", "tmpfs", "overlay"].contains(&filesystem_type)
}

#[derive(Clone, Debug, PartialEq)]
pub enum Occupant<'a> {
    Nothing,
    Known(&'a Entry),
    /// The filesystem of this entry, but with another access point or TLS setting than any entry has.
    Altered(&'a Entry, Access),
    /// What no mapping names. The text says what it is.
    Foreign(String),
}

impl MountPoint {
    /// Also returns the `port=` of a mount through efs-utils' proxy. `rows` are in the kernel's order.
    pub fn in_table<'a>(path: PathBuf, rows: &[&Row<'a>]) -> (Self, Option<&'a str>) {
        let rows: Vec<_> = rows
            .iter()
            .filter(|row| path.starts_with(&row.point))
            .collect();
        let above = rows.iter().filter(|row| row.point != path);
        let holder = above.max_by_key(|row| row.point.as_os_str().len());
        let is_on_local_disk = holder.is_none_or(|row| is_local(row.filesystem_type));
        let mut point = Self {
            path,
            is_on_local_disk,
            ..Self::default()
        };
        let Some(index) = rows.iter().rposition(|row| row.point == point.path) else {
            return (point, None);
        };
        // A row further up that comes later covers this one, unless this one was mounted on it.
        let top = rows[index];
        let parent = |row: &&&Row| rows.iter().copied().find(|other| other.id == row.parent);
        let beneath: Vec<_> = std::iter::successors(Some(top), parent)
            .take(rows.len())
            .collect();
        let covers = |row: &&&&Row| {
            row.point.parent().is_some() && !beneath.iter().any(|below| below.id == row.id)
        };
        point.covered_by = rows[index..]
            .iter()
            .find(covers)
            .map(|row| row.point.clone());
        point.has_automount =
            (rows.iter()).any(|row| row.point == point.path && row.filesystem_type == "autofs");
        point.row = format!(
            "{} {} {} {}",
            top.id, top.filesystem_type, top.source, top.options
        );
        let source = mount_table::unescape(top.source);
        point.mounted = match top.subtree {
            _ if top.filesystem_type == "autofs" => None,
            "/" => Some(Device::of_mount(&source)),
            subtree => Some(Device::of_mount(&format!("{source}[{subtree}]"))),
        };
        let port = top
            .options
            .split(',')
            .find_map(|option| option.strip_prefix("port="));
        let is_proxy = point.mounted.as_ref().is_some_and(Device::is_proxy);
        (point, if is_proxy { port } else { None })
    }

    /// Whether the mount on top is the head node's export of `directory`.
    pub fn has_export_of(&self, directory: &Path) -> bool {
        let is_nfs = self
            .row
            .split(' ')
            .nth(1)
            .is_some_and(|filesystem_type| filesystem_type.starts_with("nfs"));
        is_nfs
            && self.covered_by.is_none()
            && self
                .mounted
                .as_ref()
                .is_some_and(|device| paths::absolute(&device.volume) == directory)
    }

    /// `others` are the entries of this directory that earlier mappings had.
    pub fn occupant<'a>(&self, wanted: Option<&'a Entry>, others: &[&'a Entry]) -> Occupant<'a> {
        if let Some(above) = &self.covered_by {
            return Occupant::Foreign(format!("a mount at {} that covers it", above.display()));
        }
        // The cookbook adds a line even where it mounts nothing, so only the first that fits counts.
        let listed = || {
            self.automounted
                .iter()
                .chain(self.lines.iter().map(|line| &line.device))
        };
        let seen = match (&self.mounted, listed().next()) {
            (Some(mounted), _) => mounted,
            (None, Some(automounted)) if self.has_automount => automounted,
            _ => return Occupant::Nothing,
        };
        let foreign = || Occupant::Foreign(seen.to_string());
        let known = || wanted.into_iter().chain(others.iter().copied());
        let witness = listed().find(|device| device.could_be(seen));
        let Some(named) = (if seen.is_anonymous() {
            witness
        } else {
            Some(seen)
        }) else {
            // Chef mounts before it writes the line. An unwanted entry needs more than that, as it would be unmounted.
            let fits = |entry: &&Entry| {
                (entry.is_efs() || entry.is_lustre())
                    && (entry.is_lustre(), entry.volume()) == (seen.is_lustre, &seen.volume)
                    && seen
                        .access
                        .as_ref()
                        .is_none_or(|access| *access == entry.access())
                    && (Some(*entry) == wanted
                        || (entry.is_lustre() && entry.volume() != COMMON_MOUNT_NAME))
            };
            return known().find(fits).map_or_else(foreign, Occupant::Known);
        };
        // The kernel shows an ONTAP or OpenZFS volume by its address only if a site has mounted it so, here or elsewhere.
        let does_line_decide = !seen.is_proxy()
            && !self.is_older_than_line
            && self.lines.first().is_some_and(|line| line.device == *named);
        let is_named = |entry: &&Entry| {
            entry.is_named_by(named)
                && (!seen.is_anonymous() || entry.line_type() != "nfs" || does_line_decide)
        };
        let access = seen
            .access
            .as_ref()
            .or(witness.and_then(|device| device.access.as_ref()));
        let exact = || {
            known()
                .filter(is_named)
                .filter(|entry| access.is_none_or(|access| *access == entry.access()))
        };
        // Only the line shows whether a mount uses IAM.
        let as_listed = |entry: &&Entry| self.lines.first().is_some_and(|line| line.mounts(entry));
        match (
            exact().find(as_listed).or(exact().next()),
            known().find(is_named),
            access,
        ) {
            (Some(entry), ..) => Occupant::Known(entry),
            (None, Some(entry), Some(access)) if !seen.is_anonymous() || seen.is_proxy() => {
                Occupant::Altered(entry, access.clone())
            }
            _ if seen.is_anonymous()
                && !named.is_anonymous()
                && !known().any(|entry| entry.is_named_by(named)) =>
            {
                Occupant::Foreign(named.to_string())
            }
            _ => foreign(),
        }
    }
}
