//! What the record keeps of the mounts, so that one write stores both. `mounts` has the rules.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::common::yaml;

/// Empty on a node whose last Chef run left everything right.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// The last that the cookbook wrote.
    pub mapping: Option<Mapping>,
    pub changing: Vec<Entry>,
    pub owed: Vec<Entry>,
    /// Those of either list that have been seen mounted, with a line in /etc/fstab. If that line goes, an admin has deleted it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub listed: Vec<Entry>,
    /// The lines of /etc/fstab that releases 0.2 to 0.5 kept here. A tick moves them to the file of removed lines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lines_before: Vec<String>,
}

/// The cookbook's mapping file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    pub entries: Vec<Entry>,
    /// EBS and RAID, which are passed on as they are.
    pub other_sections: Map<String, Value>,
    #[serde(skip)]
    pub is_ours: bool,
}

/// One filesystem at one directory. Its values are YAML, as the cookbook wrote them.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub section: String,
    /// Shared, because every tick copies each entry twice.
    pub fields: Arc<Map<String, Value>>,
}

impl Ledger {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Entry {
    pub fn text(&self, key: &str) -> Option<&str> {
        // An entry has a handful of keys, so a search is several times cheaper than a hash.
        let (_, value) = self.fields.iter().find(|(name, _)| *name == key)?;
        yaml::text(value)
    }
}

/// Whole entries, as the cookbook compares them.
impl PartialEq for Entry {
    fn eq(&self, other: &Self) -> bool {
        let mut keys = self.fields.keys().chain(other.fields.keys());
        keys.all(|key| key == "mount_dir_permissions" || self.text(key) == other.text(key))
    }
}
