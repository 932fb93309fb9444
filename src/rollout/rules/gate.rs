//! The gate: one file beside the trigger, with which the head node holds nodes back from one version.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::format::Format;
use crate::base::hostlist;
use crate::base::node_name::NodeName;
use crate::base::time::Timestamp;
use crate::base::version::{Trigger, Version};

pub const MAX_BYTES: u64 = 128 << 10;
/// For each of its two host lists. Every held node reads the gate at each tick.
pub const MAX_LIST_BYTES: usize = 48 << 10;
/// A gate that waits for the next version holds nothing that comes later than this after its last write.
pub const EXPIRES_AFTER: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    pub format: Format,
    /// `None` while it waits for whichever version comes next.
    pub version: Option<Version>,
    /// The trigger as it was when the gate was shut.
    pub before: Trigger,
    /// It replaced the gate of `before`, which must stay shut until `version` is published.
    pub holds_before: bool,
    pub started: Act,
    pub halted: Option<Act>,
    /// The nodes that may start, until each has a result.
    pub released: String,
    pub canary: Canary,
    pub limits: Limits,
}

/// Who did something, when and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Act {
    pub by: String,
    pub at: Timestamp,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Canary {
    pub nodes: String,
    /// Otherwise the driver chooses one, and another if that one never starts.
    pub is_given: bool,
    /// It has succeeded, and the soak has passed.
    pub has_passed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub batch: Batch,
    pub max_failed: usize,
    pub soak: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Batch {
    Nodes(usize),
    Percent(usize),
}

impl Gate {
    /// `written_at` and the trigger's time are both the file server's.
    pub fn governs(&self, trigger: &Trigger, written_at: Timestamp) -> bool {
        match &self.version {
            _ if trigger.version.is_none() => false,
            _ if self.holds_before && trigger.is_same_publish(&self.before) => true,
            Some(version) => trigger.version.as_ref() == Some(version),
            None => {
                trigger.version != self.before.version
                    && trigger
                        .modified_at
                        .is_some_and(|it| Timestamp::from(it).since(written_at) <= EXPIRES_AFTER)
            }
        }
    }

    /// For a node that has not started the version which this gate governs.
    pub fn lets_start(&self, node: &NodeName) -> bool {
        self.halted.is_none() && hostlist::folded_contains(&self.released, node)
    }
}

impl Batch {
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count,
            Self::Percent(percent) => (nodes.saturating_mul(percent) / 100).max(1),
        }
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self::Percent(25)
    }
}

impl FromStr for Batch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.strip_suffix('%').map(str::parse), text.parse()) {
            (Some(Ok(percent @ 1..=100)), _) => Ok(Self::Percent(percent)),
            (_, Ok(count @ 1..)) => Ok(Self::Nodes(count)),
            _ => Err("give a number above zero, or 1% to 100%"),
        }
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by {} at {}", self.by, self.at)?;
        self.reason
            .iter()
            .try_for_each(|reason| write!(f, ": {reason}"))
    }
}

impl fmt::Display for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self
            .version
            .as_ref()
            .map_or("the next version", Version::as_str);
        match &self.halted {
            Some(halted) => write!(f, "The rollout of {version} was halted {halted}"),
            None => write!(
                f,
                "The rollout of {version} is open; it was started {}",
                self.started
            ),
        }
    }
}
