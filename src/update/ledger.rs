//! What the record keeps of the mounts, so that one write stores both. `mounts` has the rules.

use std::sync::Arc;

use chrono::{DateTime, Utc};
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
    /// The lines of wanted entries when the attempt began. Removing `/vol1` also removes that of `/vol10`.
    pub lines_before: Vec<String>,
    /// The time of a trigger that this node may have booted ahead of. Until the trigger moves, nothing becomes owed.
    pub ahead_of: Option<DateTime<Utc>>,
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
