//! /etc/fstab, read as libmount reads it. An edit keeps every other line byte for byte.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::common::paths::absolute;
use crate::mounts::device::{Access, Device};
use crate::sys::mount_table;
use crate::update::ledger::Entry;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FstabLine {
    pub text: String,
    pub device: Device,
    pub directory: PathBuf,
    pub filesystem_type: String,
    options: Vec<String>,
}

/// A line that is given by its text, so that an edit fits the file as it is when it is written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub text: String,
    /// The entry that it is for.
    pub entry: Entry,
}

impl Line {
    pub fn new(line: &FstabLine, entry: &Entry) -> Self {
        Self {
            text: line.text.clone(),
            entry: entry.clone(),
        }
    }

    pub fn has_sites_options(&self) -> bool {
        FstabLine::parse(&self.text).is_some_and(|line| line.has_sites_options(&self.entry))
    }
}

/// The file with `line` before the first of the `others`, or else at its end.
pub fn with_line_before(bytes: &[u8], line: &str, others: &[FstabLine]) -> Vec<u8> {
    let is_other = |raw: &&[u8]| others.iter().any(|other| other.text == text_of(raw));
    let before = bytes
        .split_inclusive(|&byte| byte == b'\n')
        .take_while(|raw| !is_other(raw));
    let (start, rest) = bytes.split_at(before.map(<[u8]>::len).sum());
    [&edited(start, &[], &[line.to_owned()]), rest].concat()
}

/// The lines that `mount` would use. It skips the others, so they count for nothing.
pub fn parse(bytes: &[u8]) -> Vec<FstabLine> {
    bytes
        .split(|&byte| byte == b'\n')
        .filter_map(|raw| FstabLine::parse(&text_of(raw)))
        .collect()
}

/// The file without the `removed` lines, and with those of the `added` that it lacks at its end.
pub fn edited(bytes: &[u8], removed: &[String], added: &[String]) -> Vec<u8> {
    let removed: HashSet<_> = removed.iter().collect();
    let (mut edited, mut kept) = (Vec::new(), HashSet::new());
    for raw in bytes.split_inclusive(|&byte| byte == b'\n') {
        let text = text_of(raw);
        if !removed.contains(&text) {
            edited.extend(raw);
            kept.insert(text);
        }
    }
    for line in added.iter().filter(|line| !kept.contains(*line)) {
        if !edited.is_empty() && !edited.ends_with(b"\n") {
            edited.push(b'\n');
        }
        edited.extend(line.bytes().chain([b'\n']));
    }
    edited
}

fn text_of(raw: &[u8]) -> String {
    let raw = raw.strip_suffix(b"\n").unwrap_or(raw);
    let text = String::from_utf8_lossy(raw.strip_suffix(b"\r").unwrap_or(raw));
    text.trim_matches(BLANKS).to_owned()
}

const BLANKS: [char; 2] = [' ', '\t'];

impl FstabLine {
    pub fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text
            .split(BLANKS)
            .filter(|field| !field.is_empty())
            .collect();
        let has_numbers = fields
            .iter()
            .skip(4)
            .take(2)
            .all(|field| field.parse::<i64>().is_ok());
        if text.starts_with('#') || text.contains('\0') || !has_numbers {
            return None;
        }
        let fields: Vec<_> = fields.into_iter().map(mount_table::unescape).collect();
        let [device, directory, filesystem_type] = fields.first_chunk()?;
        let options = || fields.get(3).into_iter().flat_map(|field| field.split(','));
        let access_point = options().find_map(|option| option.strip_prefix("accesspoint="));
        let access = Access {
            uses_tls: options().any(|option| option == "tls"),
            access_point: access_point.filter(|id| !id.is_empty()).map(str::to_owned),
        };
        Some(Self {
            text: text.to_owned(),
            device: Device {
                access: Some(access),
                ..Device::parse(device)
            },
            directory: absolute(directory),
            filesystem_type: filesystem_type.clone(),
            options: options().map(str::to_owned).collect(),
        })
    }

    /// Whether this line is for the mount of `entry`, whatever options a site has added.
    pub fn names(&self, entry: &Entry) -> bool {
        entry.is_named_by(&self.device)
            && self.device.access == Some(entry.access())
            && self.has("iam") == entry.uses_iam()
    }

    /// Whether a boot would mount `entry` from this line.
    pub fn mounts(&self, entry: &Entry) -> bool {
        self.names(entry) && (!self.has("noauto") || self.has("x-systemd.automount"))
    }

    /// Whether it has an option that the cookbook would drop in writing the line of `entry`.
    pub fn has_sites_options(&self, entry: &Entry) -> bool {
        let usual = entry.options();
        self.options
            .iter()
            .any(|option| !usual.split(',').any(|known| known == option))
    }

    fn has(&self, option: &str) -> bool {
        self.options.iter().any(|given| given == option)
    }

    /// Whether the cookbook wrote it for the filesystem of `entry`, with whichever options.
    pub fn is_cookbooks(&self, entry: &Entry) -> bool {
        entry.is_named_by(&self.device) && self.filesystem_type == entry.line_type()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_leaves_every_other_byte_alone() {
        let text = b"\xef\xbb\xbf# caf\xe9\r\nfs-1:/ /a efs\r\n\r\n,nofail\nUUID=1\t/\text4\tdefaults # x\nfs-2:/ /b\\040c efs";
        let directories: Vec<_> = parse(text).into_iter().map(|line| line.directory).collect();
        assert_eq!(directories, ["/a", "/b c"].map(PathBuf::from));
        assert_eq!(edited(text, &[], &[]), text);
        assert_eq!(
            edited(text, &["fs-1:/ /a efs".to_owned()], &["new".to_owned()]),
            b"\xef\xbb\xbf# caf\xe9\r\n\r\n,nofail\nUUID=1\t/\text4\tdefaults # x\nfs-2:/ /b\\040c efs\nnew\n"
        );
    }
}
