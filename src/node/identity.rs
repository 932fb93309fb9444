//! Who this node is: its name, and what ParallelCluster's dna.json says of it.

use std::io;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::config::duration::Timeout;
use crate::config::{Settings, paths};
use crate::error::Error;
use crate::policy::format::parse_object;
use crate::policy::node_name::NodeName;
use crate::policy::text::{shorten, without_bom};
use crate::policy::version::Version;
use crate::shared::dna::MAX_BYTES;
use crate::sys::atomic::Ownership;
use crate::sys::file;

pub const DEFAULT_BOOTSTRAP_TIMEOUT: Duration = Duration::from_secs(1800);

/// The first usable one of the setting, the Slurm name and the short host name.
pub fn name(settings: &Settings) -> NodeName {
    let slurm_name = || {
        let content = file::read(&settings.root.join(paths::SLURM_NODE_NAME), 4096).ok()??;
        str::from_utf8(without_bom(&content.bytes))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    let host_name = || {
        nix::unistd::gethostname()
            .ok()?
            .to_str()?
            .split('.')
            .next()?
            .parse()
            .ok()
    };
    (settings
        .node_name
        .clone()
        .or_else(slurm_name)
        .or_else(host_name))
    .unwrap_or_else(NodeName::unnamed)
}

/// Who is running this command. A static binary cannot ask the system's user database.
pub fn user() -> String {
    let variable = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
    match ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(variable)
    {
        Some(user) => shorten(&user, 64),
        None if crate::sys::is_root() => "root".to_owned(),
        None => format!("uid {}", nix::unistd::geteuid()),
    }
}

#[derive(Default)]
pub struct Dna(pub Map<String, Value>);

impl Dna {
    pub fn read(settings: &Settings) -> io::Result<Option<(Self, Ownership)>> {
        let Some(content) = file::read(&settings.root.join(paths::NODE_DNA), MAX_BYTES)? else {
            return Ok(None);
        };
        Ok(Some((
            Self(parse_object(&content.bytes)?),
            (&content.metadata).into(),
        )))
    }

    /// Hosts outside ParallelCluster have no such file, so most commands do without.
    pub fn read_or_empty(settings: &Settings) -> Self {
        Self::read(settings)
            .ok()
            .flatten()
            .map(|(dna, _)| dna)
            .unwrap_or_default()
    }

    /// As `read_or_empty`, for what a head node must not do.
    pub fn read_unless_head_node(settings: &Settings) -> Result<Self, Error> {
        let dna = Self::read_or_empty(settings);
        if dna.is_head_node() {
            return Err(Error::HeadNode);
        }
        Ok(dna)
    }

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
        (!id.is_empty() && !id.contains(['/', '\0'])).then_some(id)
    }

    pub fn config_version(&self) -> Option<Version> {
        self.attribute("cluster_config_version")?
            .as_str()?
            .parse()
            .ok()
    }

    pub fn bootstrap_timeout(&self) -> Result<Option<Duration>, String> {
        let value = self.attribute("compute_node_bootstrap_timeout").cloned();
        value
            .map(|value| Ok(Timeout::try_from(value)?.0))
            .transpose()
    }
}
