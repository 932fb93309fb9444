//! /etc/fstab, as lines that are kept byte for byte.

use std::path::PathBuf;

use crate::common::paths::absolute;
use crate::mounts::device::{Access, Device};
use crate::mounts::entry::Entry;
use crate::sys::mount_table;
use crate::sys::text::without_bom;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fstab {
    bytes: Vec<u8>,
    pub lines: Vec<FstabLine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FstabLine {
    pub text: String,
    pub device: Device,
    pub directory: PathBuf,
    filesystem_type: String,
    pub uses_iam: bool,
    mounts_at_boot: bool,
}

fn raw_lines(bytes: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    without_bom(bytes)
        .split_inclusive(|&byte| byte == b'\n')
        .zip(1..)
}

impl Fstab {
    pub fn parse(bytes: Vec<u8>) -> Result<Self, String> {
        let mut lines = Vec::new();
        for (raw, number) in raw_lines(&bytes) {
            let text = String::from_utf8_lossy(raw.trim_ascii());
            if !text.is_empty() && !text.starts_with('#') {
                let unusable = || format!("line {number} is not a device, a directory and a type");
                lines.push(FstabLine::parse(&text).ok_or_else(unusable)?);
            }
        }
        Ok(Self { bytes, lines })
    }

    /// The file without the `removed` lines, and with `added` at its end.
    pub fn edited(&self, removed: &[String], added: &[String]) -> Vec<u8> {
        let mark = self.bytes.len() - without_bom(&self.bytes).len();
        let mut bytes = self.bytes[..mark].to_vec();
        for (raw, _) in raw_lines(&self.bytes) {
            if !removed
                .iter()
                .any(|line| *line == String::from_utf8_lossy(raw.trim_ascii()))
            {
                bytes.extend(raw);
            }
        }
        for line in added {
            if bytes.len() > mark && !bytes.ends_with(b"\n") {
                bytes.push(b'\n');
            }
            bytes.extend(line.bytes().chain([b'\n']));
        }
        bytes
    }
}

impl FstabLine {
    pub fn parse(text: &str) -> Option<Self> {
        let fields: Vec<_> = text
            .split_ascii_whitespace()
            .map(mount_table::unescape)
            .collect();
        let [device, directory, filesystem_type] = fields.first_chunk()?;
        if text.contains('\0') {
            return None;
        }
        let options = || fields.get(3).into_iter().flat_map(|field| field.split(','));
        let has = |option| options().any(|given| given == option);
        let access_point = options().find_map(|option| option.strip_prefix("accesspoint="));
        let access = Access {
            uses_tls: has("tls"),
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
            uses_iam: has("iam"),
            mounts_at_boot: !has("noauto") || has("x-systemd.automount"),
        })
    }

    /// Whether a boot would mount `entry` from this line.
    pub fn mounts(&self, entry: &Entry) -> bool {
        entry.is_named_by(&self.device)
            && self.device.access == Some(entry.access())
            && self.uses_iam == entry.uses_iam()
            && self.mounts_at_boot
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
        let text = b"\xef\xbb\xbffs-1:/ /a efs\n# caf\xe9\r\n\r\nUUID=1\t/\text4\tdefaults\r\nfs-2:/ /b\\040c efs";
        let fstab = Fstab::parse(text.to_vec()).unwrap();
        assert_eq!(fstab.lines[2].directory, PathBuf::from("/b c"));
        assert_eq!(fstab.edited(&[], &[]), text);
        assert_eq!(
            fstab.edited(&["fs-1:/ /a efs".to_owned()], &["new".to_owned()]),
            b"\xef\xbb\xbf# caf\xe9\r\n\r\nUUID=1\t/\text4\tdefaults\r\nfs-2:/ /b\\040c efs\nnew\n"
        );
        assert!(
            Fstab::parse(b"# x\nfs-1:/ /a\n".to_vec())
                .unwrap_err()
                .starts_with("line 2 ")
        );
    }
}
