//! A dna document: the attributes that ParallelCluster gives Chef.

pub mod launch_templates;

use serde_json::{Map, Value};

use crate::base::text::shorten;
use crate::base::version::Version;

pub const MAX_BYTES: u64 = 16 << 20;

/// For a cause that names a missing or stale dna file.
pub const REMEDY: &str = "unless the update is being rolled back, run `dna share` on the head node";

pub fn is_plain_file_name(id: &str) -> bool {
    (1..=200).contains(&id.len())
        && !id.starts_with('.')
        && !id.contains(|c: char| c == '/' || c.is_control())
}

#[derive(Default)]
pub struct Dna(pub Map<String, Value>);

impl Dna {
    fn attribute(&self, key: &str) -> Option<&Value> {
        self.0.get("cluster")?.get(key)
    }

    pub fn node_type(&self) -> Option<String> {
        Some(shorten(self.attribute("node_type")?.as_str()?, 64))
    }

    pub fn is_head_node(&self) -> bool {
        self.node_type()
            .is_some_and(|node_type| node_type == "HeadNode")
    }

    /// Only one that can be part of a file name.
    pub fn launch_template_id(&self) -> Option<&str> {
        let id = self.attribute("launch_template_id")?.as_str()?;
        is_plain_file_name(id).then_some(id)
    }

    pub fn region(&self) -> Option<&str> {
        self.attribute("region")?
            .as_str()
            .filter(|it| it.starts_with(char::is_alphabetic))
    }

    pub fn config_version(&self) -> Option<Version> {
        self.attribute("cluster_config_version")?
            .as_str()?
            .parse()
            .ok()
    }

    /// An attribute that holds one value for each filesystem, with commas between them.
    pub fn list(&self, key: &str) -> Option<Vec<&str>> {
        Some(self.attribute(key)?.as_str()?.split(',').collect())
    }

    pub fn is_login_node(&self) -> bool {
        self.node_type().is_some_and(|it| it == "LoginNode")
    }

    pub fn bootstrap_timeout(&self) -> Option<&Value> {
        self.attribute("compute_node_bootstrap_timeout")
    }
}

/// As jq's `*`. Objects merge recursively. Anything else in `over`, null included, replaces what `base` has.
pub fn deep_merge(base: &mut Map<String, Value>, over: Map<String, Value>) {
    for (key, value) in over {
        match (base.entry(key).or_insert(Value::Null), value) {
            (Value::Object(base), Value::Object(over)) => deep_merge(base, over),
            (slot, value) => *slot = value,
        }
    }
}
