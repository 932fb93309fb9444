//! The config file.

use std::path::Path;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::common::duration::Timeout;
use crate::common::error::{Error, Result};
use crate::common::json::{self, object_text};
use crate::common::node_name::NodeName;
use crate::common::values::{Action, DuringJobs, UserPath};
use crate::sys::text::{shorten, without_bom};
use crate::sys::{exhausted, file};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConfigFile {
    pub trigger_file: Option<UserPath>,
    pub checkpoint_file: Option<UserPath>,
    pub action: Option<Action>,
    pub read_timeout: Option<Timeout>,
    pub node_bootstrap_timeout: Option<Timeout>,
    pub kill_grace: Option<Timeout>,
    pub log_file: Option<UserPath>,
    pub restore_before_retry: Option<Vec<UserPath>>,
    pub node_name: Option<NodeName>,
    pub report: Option<bool>,
    pub metrics_file: Option<UserPath>,
    pub dna_timeout: Option<Timeout>,
    pub cluster_readiness_check_enabled: Option<bool>,
    pub action_runs_chef: Option<bool>,
    pub verify_mounts: Option<bool>,
    pub mend_mounts: Option<bool>,
    pub ignore_mounts: Option<Vec<String>>,
    pub max_refusals: Option<u16>,
    pub prolog_timeout: Option<Timeout>,
    pub adopt_boot_version: Option<bool>,
    pub during_jobs: Option<DuringJobs>,
    pub log_idle_ticks: Option<bool>,
}

impl ConfigFile {
    pub fn read(path: &Path, must_exist: bool) -> Result<Self> {
        let parsed = match file::read(path, MAX_BYTES) {
            Ok(Some(content)) => Self::parse(&content.bytes),
            Ok(None) if must_exist => Err("No such file or directory".to_owned()),
            Ok(None) => match file::dangling_link(path) {
                Some(link) => Err(format!("{} is a symbolic link to nothing", link.display())),
                None => Ok(Self::default()),
            },
            Err(error) if exhausted(&error).is_some() => {
                return Err(Error::local("read", path)(error));
            }
            Err(error) => Err(error.to_string()),
        };
        parsed.map_err(|cause| Error::Config {
            path: path.to_owned(),
            cause,
        })
    }

    /// The keys that are valid by themselves, up to the first syntax error.
    pub fn salvage(path: &Path) -> Self {
        let bytes = file::read(path, MAX_BYTES)
            .ok()
            .flatten()
            .map(|content| content.bytes)
            .unwrap_or_default();
        let mut members = Map::new();
        let _ = serde_json::Deserializer::from_slice(without_bom(&bytes))
            .deserialize_map(ValidMembers(&mut members));
        serde_json::from_value(members.into()).unwrap_or_default()
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = object_text(bytes).map_err(|error| error.to_string())?;
        let mut parser = serde_json::Deserializer::from_slice(text);
        let config = serde_path_to_error::deserialize(&mut parser).map_err(|error| {
            if error.inner().is_data() {
                format!(
                    "{}: {}",
                    shorten(&error.path().to_string(), 36),
                    json::describe(error.inner())
                )
            } else {
                error.inner().to_string()
            }
        })?;
        parser.end().map_err(|error| error.to_string())?;
        Ok(config)
    }
}

struct ValidMembers<'a>(&'a mut Map<String, Value>);

impl<'de> Visitor<'de> for ValidMembers<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some(member) = members.next_entry::<String, Value>()? {
            if serde_json::from_value::<ConfigFile>(Value::from_iter([member.clone()])).is_ok() {
                self.0.extend([member]);
            }
        }
        Ok(())
    }
}
