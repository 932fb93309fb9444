//! The cookbook's mapping file, `shared_storages_data.yaml`.

use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::common::paths;
use crate::common::yaml::{self, is_null};
use crate::update::ledger::{Entry, Mapping};

/// The sections that the cookbook mounts on a running node.
const SECTIONS: [&str; 2] = ["efs", "fsx"];
/// Tells our file from the cookbook's, also after a kill.
const HEADER: &str =
    "# Written by pcluster-check-update from the mount table, for the next Chef run.\n";

impl Mapping {
    /// What tells the storage recipe to mount `entries`, or with none, that nothing is mounted.
    pub fn of(entries: Vec<Entry>) -> Self {
        let empty = |name: &str| (name.to_owned(), Value::from(""));
        Self {
            entries,
            other_sections: ["ebs", "raid"].map(empty).into_iter().collect(),
            is_ours: true,
        }
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).map_err(|error| error.to_string())?;
        let Value::Object(mut other_sections) = yaml::parse_verbatim(text)? else {
            return Err("it is not a YAML mapping".to_owned());
        };
        let mut entries = Vec::new();
        for section in SECTIONS {
            let items = match other_sections.shift_remove(section) {
                Some(Value::Array(items)) => items,
                Some(other) if !other.as_str().is_some_and(is_null) => {
                    return Err(format!("{section} is not a list"));
                }
                _ => continue,
            };
            for item in items {
                entries.push(Entry::new(section, item)?);
            }
        }
        Ok(Self {
            entries,
            other_sections,
            is_ours: text.starts_with(HEADER),
        })
    }

    /// The EBS volumes and the RAID array, which the head node exports, each with its directory.
    pub fn exports(&self) -> Vec<(String, PathBuf)> {
        let mut exports = Vec::new();
        for (section, key) in [("ebs", "mount_dir"), ("raid", "raid_shared_dir")] {
            let items = self.other_sections.get(section).and_then(Value::as_array);
            for item in items.into_iter().flatten() {
                let id = yaml::text(&item["volume_id"]).unwrap_or(section);
                let directory = yaml::text(&item[key]).map(paths::absolute);
                exports.extend(directory.map(|directory| (id.to_owned(), directory)));
            }
        }
        exports
    }

    pub fn render(&self) -> String {
        let mut sections = self.other_sections.clone();
        for section in SECTIONS {
            let entries = self.entries.iter().filter(|entry| entry.section == section);
            let items: Vec<_> = entries.map(|entry| Map::clone(&entry.fields)).collect();
            // The cookbook's own file has no value where it has no entry.
            let value = if items.is_empty() {
                "".into()
            } else {
                items.into()
            };
            sections.insert(section.to_owned(), value);
        }
        HEADER.to_owned() + &yaml::render(&sections.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rewritten_file_keeps_every_scalar_as_it_was() {
        let text = "ebs:\n  - volume_id: vol-1\n    mount_dir: /e\nraid:\n  - raid_type: 0\n    raid_vol_array:\n      - \"a\"\n\
                    efs:\n  - efs_fs_id: fs-1\n    mount_dir: data\n    efs_access_point_id: \n\
                    fsx:\n  - fsx_fs_id: fs-2\n    mount_dir: /s/\n    fsx_mount_name: 01234567\n    fsx_dns_name: null\n";
        for saved in [
            text.to_owned(),
            format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")),
        ] {
            let mapping = Mapping::parse(saved.as_bytes()).unwrap();
            assert_eq!(mapping.render(), format!("{HEADER}{text}"));
            let directories: Vec<_> = mapping
                .entries
                .iter()
                .map(|it| it.directory().display().to_string())
                .collect();
            assert_eq!(directories, ["/data", "/s"]);
        }
    }

    #[test]
    fn other_text_is_refused() {
        let deep = "[".repeat(100_000);
        let doubled = |level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
        let aliases = "a0: &a0 x\n".to_owned() + &(1..64).map(doubled).collect::<String>();
        for text in [
            "",
            "a",
            "efs: 3",
            "efs: [x]",
            "efs: [{mount_dir: /a}]",
            &aliases,
            "efs: [",
            &deep,
        ] {
            assert!(Mapping::parse(text.as_bytes()).is_err(), "{text}");
        }
    }
}
