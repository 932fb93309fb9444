//! /etc/fstab, as lines that are kept byte for byte.

use std::path::PathBuf;

use super::device::{Access, Device};
use super::entry::{Entry, absolute};
use crate::base::octal;
use crate::base::text::without_bom;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fstab {
    bytes: Vec<u8>,
    pub lines: Vec<FstabLine>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FstabLine {
    /// Counted from 1, with comments and blank lines.
    pub number: usize,
    pub text: String,
    pub device: Device,
    pub directory: PathBuf,
    filesystem_type: String,
    pub uses_iam: bool,
    mounts_at_boot: bool,
}

fn raw_lines(bytes: &[u8]) -> impl Iterator<Item = (&[u8], usize)> {
    without_bom(bytes)
        .split_inclusive(|&it| it == b'\n')
        .zip(1..)
}

impl Fstab {
    pub fn parse(bytes: Vec<u8>) -> Result<Self, String> {
        let mut lines = Vec::new();
        for (raw, number) in raw_lines(&bytes) {
            let text = String::from_utf8_lossy(raw.trim_ascii());
            if !text.is_empty() && !text.starts_with('#') {
                let unusable = || format!("line {number} is not a device, a directory and a type");
                lines.push(FstabLine::parse(&text, number).ok_or_else(unusable)?);
            }
        }
        Ok(Self { bytes, lines })
    }

    /// The file without the lines of these numbers, and with `added` at its end.
    pub fn edited(&self, removed: &[usize], added: &[String]) -> Vec<u8> {
        let mark = self.bytes.len() - without_bom(&self.bytes).len();
        let mut bytes = self.bytes[..mark].to_vec();
        let kept = raw_lines(&self.bytes).filter(|(_, number)| !removed.contains(number));
        kept.for_each(|(raw, _)| bytes.extend(raw));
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
    pub fn parse(text: &str, number: usize) -> Option<Self> {
        let fields: Vec<_> = text.split_ascii_whitespace().map(octal::unescape).collect();
        let [device, directory, filesystem_type] =
            fields.first_chunk().filter(|_| !text.contains('\0'))?;
        let options = || fields.get(3).into_iter().flat_map(|it| it.split(','));
        let has = |option| options().any(|it| it == option);
        let access_point = options().find_map(|it| it.strip_prefix("accesspoint="));
        let access = Access {
            uses_tls: has("tls"),
            access_point: access_point.filter(|it| !it.is_empty()).map(str::to_owned),
        };
        Some(Self {
            number,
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
            fstab.edited(&[1], &["new".to_owned()]),
            b"\xef\xbb\xbf# caf\xe9\r\n\r\nUUID=1\t/\text4\tdefaults\r\nfs-2:/ /b\\040c efs\nnew\n"
        );
        assert!(
            Fstab::parse(b"# x\nfs-1:/ /a\n".to_vec())
                .unwrap_err()
                .starts_with("line 2 ")
        );
    }
}
