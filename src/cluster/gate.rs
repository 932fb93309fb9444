//! The gate: one file beside the trigger, with which the head node holds nodes back from one version.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::cluster::hostlist;
use crate::common::json::Format;
use crate::common::node_name::NodeName;
use crate::common::trigger::Trigger;
use crate::common::version::Version;
use crate::sys::text::after_colon;
use crate::sys::time::Timestamp;

pub const MAX_BYTES: u64 = 128 << 10;
/// For each of its two host lists. Every held node reads the gate at each tick.
pub const MAX_LIST_BYTES: usize = 48 << 10;
const MOST_HALTED_VERSIONS: usize = 5;
/// How long a gate waits for the next version, unless `--timeout` is longer.
pub const LASTS: Duration = Duration::from_hours(1);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    pub format: Format,
    /// `None` while it waits for whichever version comes next.
    pub version: Option<Version>,
    /// The trigger as it was when the gate was shut.
    pub before: Trigger,
    /// It replaced the gate of `before`, which must stay shut until `version` is published.
    pub holds_before: bool,
    pub started: AuditEntry,
    pub halted: Option<AuditEntry>,
    /// The nodes that may start, until each has a result.
    #[serde(rename = "released")]
    pub admitted: String,
    /// How long after its last write a gate without a version waits for one. `None` stands for [`LASTS`].
    pub lasts: Option<Duration>,
    pub canary: Canary,
    pub limits: Limits,
    /// The halted gate that this one has replaced. It comes back if no next version does.
    pub replaced: Option<Box<Gate>>,
    /// The last version from before the halted rollouts that this one follows. Its return is a rollback.
    pub rollback_version: Option<Version>,
    /// The last few of those rollouts' versions, each with its halt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub halted_before: Vec<(Version, AuditEntry)>,
}

/// Who did something, when and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[display("by {by} at {at}{}", after_colon(reason))]
pub struct AuditEntry {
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

/// The gate's file, and the trigger as it was just afterwards: the gate of one version is removed
/// only after the next is published.
#[derive(Clone, Serialize, Deserialize)]
pub struct GateRead {
    /// With the time of its last write. The error says why the file is unusable.
    pub file: Result<Option<(Gate, Timestamp)>, String>,
    /// `None` if it cannot be read.
    pub trigger: Option<Trigger>,
}

impl GateRead {
    pub fn gate(&self) -> Option<&Gate> {
        Some(&self.file.as_ref().ok()?.as_ref()?.0)
    }

    pub fn published(&self) -> Option<&Version> {
        self.trigger.as_ref()?.version.as_ref()
    }

    /// The gate, if it holds nodes back from the published version.
    pub fn governing(&self) -> Option<&Gate> {
        let (gate, written_at) = self.file.as_ref().ok()?.as_ref()?;
        gate.governs(self.trigger.as_ref()?, *written_at)
            .then_some(gate)
    }

    /// The gate, if the trigger shows that its version has not come.
    pub fn ahead(&self) -> Option<&Gate> {
        let (gate, trigger) = (self.gate()?, self.trigger.as_ref()?);
        // A rollback, too, has the version from before.
        let cannot_be_rollback = gate.version.is_none() || gate.holds_before;
        let is_rewrite = cannot_be_rollback && trigger.version == gate.before.version;
        (is_rewrite || trigger.is_same_publish(&gate.before)).then_some(gate)
    }

    /// `gate` once its version has come. It then holds that one alone, and for as long as it takes.
    pub fn bound(&self, gate: &Gate) -> Gate {
        match self
            .published()
            .filter(|version| Some(*version) != gate.before.version.as_ref())
        {
            Some(new) if gate.version.as_ref().is_none_or(|own| own == new) => Gate {
                version: Some(new.clone()),
                holds_before: false,
                lasts: None,
                replaced: None,
                ..gate.clone()
            },
            _ => gate.clone(),
        }
    }

    /// The gate, unless another version has overtaken it.
    pub fn current(&self) -> Option<&Gate> {
        if self.published().is_none() {
            return self.gate();
        }
        self.governing().or(self.ahead())
    }
}

impl Gate {
    /// `written_at` and the trigger's time are both the file server's.
    fn governs(&self, trigger: &Trigger, written_at: Timestamp) -> bool {
        let is_in_time = |at| Timestamp::from(at).since(written_at) <= self.lasts.unwrap_or(LASTS);
        match &self.version {
            _ if trigger.version.is_none() => false,
            _ if trigger.version == self.before.version => self.holds_before,
            Some(version) => trigger.version.as_ref() == Some(version),
            None if trigger.version == self.rollback_version => false,
            None => trigger.modified_at.is_some_and(is_in_time),
        }
    }

    /// Takes the place of the `open` gate, whose version stays held until this one's comes.
    pub fn take_over(&mut self, open: &Self) {
        self.holds_before = true;
        self.halted_before = open.halted_versions();
        if open.halted.is_some() || open.version.is_none() {
            self.rollback_version = open.version_to_go_back_to().cloned();
        }
        self.replaced = match (&self.version, &open.version) {
            (Some(_), _) => None,
            (None, Some(_)) => Some(Box::new(Self {
                admitted: String::new(),
                ..open.clone()
            })),
            (None, None) => open.replaced.clone(),
        };
    }

    fn halted_versions(&self) -> Vec<(Version, AuditEntry)> {
        let own = self.version.clone().zip(self.halted.clone());
        let earlier = self
            .halted_before
            .iter()
            .filter(|(version, _)| Some(version) != self.version.as_ref());
        own.into_iter()
            .chain(earlier.cloned())
            .take(MOST_HALTED_VERSIONS)
            .collect()
    }

    /// The last version that no rollout has halted.
    pub fn version_to_go_back_to(&self) -> Option<&Version> {
        let version = self
            .rollback_version
            .as_ref()
            .or(self.before.version.as_ref());
        version.filter(|version| {
            Some(*version) != self.version.as_ref() && self.halt_of(version).is_none()
        })
    }

    pub fn halt_of(&self, version: &Version) -> Option<&AuditEntry> {
        Some(
            &self
                .halted_before
                .iter()
                .find(|(halted, _)| halted == version)?
                .1,
        )
    }

    /// The gate as it stands while `published` is. If that version was halted before, so is its gate.
    pub fn under(self, published: Option<&Version>) -> Self {
        let is_held_anyway = published == self.version.as_ref()
            || (self.holds_before && published == self.before.version.as_ref());
        let Some(halt) = published
            .and_then(|version| self.halt_of(version))
            .filter(|_| !is_held_anyway)
        else {
            return self;
        };
        Self {
            version: published.cloned(),
            halted: Some(halt.clone()),
            halted_before: self.halted_versions(),
            before: Trigger {
                version: self.version_to_go_back_to().cloned(),
                ..self.before
            },
            started: self.started,
            limits: self.limits,
            ..Self::default()
        }
    }

    pub fn describe(&self, has_driver: Option<bool>) -> String {
        match has_driver {
            Some(false) if self.halted.is_none() => {
                format!("{self}, but no driver is running to admit nodes; run `rollout resume`")
            }
            _ => self.to_string(),
        }
    }

    pub fn admitted_nodes(&self) -> HashSet<NodeName> {
        names(&self.admitted)
    }

    /// For a node that has not started the version which this gate governs.
    pub fn lets_start(&self, node: &NodeName) -> bool {
        self.halted.is_none() && hostlist::folded_contains(&self.admitted, node)
    }
}

pub fn names(list: &str) -> HashSet<NodeName> {
    hostlist::expand(list).into_iter().flatten().collect()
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
    /// Four batches of the stock action can outlast ParallelCluster's wait for its nodes.
    fn default() -> Self {
        Self::Percent(50)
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
                "The rollout of {version} is under way; it was started {}",
                self.started
            ),
        }
    }
}
