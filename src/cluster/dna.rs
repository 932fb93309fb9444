//! The dna: the attributes that ParallelCluster gives Chef, and this node's copy in /etc/chef/dna.json.

use std::io;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::common::context::Context;
use crate::common::duration::Timeout;
use crate::common::error::Error;
use crate::common::json::parse_object;
use crate::common::paths;
use crate::common::version::Version;
use crate::sys::atomic::Ownership;
use crate::sys::file;
use crate::sys::text::shorten;
use crate::sys::time::Timestamp;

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

    pub fn pool(&self) -> Option<String> {
        Some(shorten(self.attribute("pool_name")?.as_str()?, 64))
    }

    pub fn region(&self) -> Option<&str> {
        self.attribute("region")?
            .as_str()
            .filter(|region| region.starts_with(char::is_alphabetic))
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
        self.node_type()
            .is_some_and(|node_type| node_type == "LoginNode")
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

pub fn read(cx: &Context) -> io::Result<Option<(Dna, Ownership)>> {
    let Some(content) = file::read(&cx.path(paths::NODE_DNA), MAX_BYTES)? else {
        return Ok(None);
    };
    Ok(Some((
        Dna(parse_object(&content.bytes)?),
        (&content.metadata).into(),
    )))
}

/// This node's dna, or an empty one. Hosts outside ParallelCluster have none, so most commands do without.
pub fn read_or_empty(cx: &Context) -> Dna {
    match read(cx) {
        Ok(Some((dna, _))) => dna,
        _ => Dna::default(),
    }
}

/// An idle tick asks this, so a dna that lacks the word is not parsed.
pub fn is_of_login_node(cx: &Context) -> bool {
    let text = file::read_text(&cx.path(paths::NODE_DNA), MAX_BYTES);
    text.is_ok_and(|text| text.contains("\"LoginNode\"")) && read_or_empty(cx).is_login_node()
}

/// Why this node's dna cannot be used, if it exists.
pub fn problem(cx: &Context) -> Option<String> {
    let error = read(cx).err()?;
    Some(format!(
        "cannot read {}: {error}",
        cx.path(paths::NODE_DNA).display()
    ))
}

/// When this node's dna was last written.
pub fn written_at(cx: &Context) -> Option<Timestamp> {
    Some(file::modified_at(&cx.path(paths::NODE_DNA).metadata().ok()?).into())
}

/// As `read_or_empty`, for what a head node must not do.
pub fn read_unless_head_node(cx: &Context) -> Result<Dna, Error> {
    let dna = read_or_empty(cx);
    if dna.is_head_node() {
        return Err(Error::HeadNode);
    }
    Ok(dna)
}

/// For work that cannot be done without it.
pub fn require(cx: &Context) -> Result<(Dna, Ownership), String> {
    read(cx)
        .map_err(|error| unusable(cx, &format!("is unusable ({error})")))?
        .ok_or_else(|| unusable(cx, "does not exist"))
}

pub fn unusable(cx: &Context, problem: &str) -> String {
    format!(
        "{} {problem}; copy it from another node of the same compute resource or login pool, or replace this node",
        cx.path(paths::NODE_DNA).display()
    )
}

/// The time limit for one attempt or mend: the setting, else the dna's own, else 30 minutes.
pub fn time_limit(cx: &Context, dna: &Dna) -> Duration {
    const DEFAULT: Duration = Duration::from_mins(30);
    if let Some(limit) = cx.settings.node_bootstrap_timeout {
        return limit;
    }
    let Some(value) = dna.attribute("compute_node_bootstrap_timeout") else {
        return DEFAULT;
    };
    match Timeout::try_from(value.clone()) {
        Ok(Timeout(limit)) => limit,
        Err(cause) => {
            cx.log.warning(format_args!(
                "ignoring cluster.compute_node_bootstrap_timeout in {}: {cause}",
                cx.path(paths::NODE_DNA).display()
            ));
            DEFAULT
        }
    }
}
