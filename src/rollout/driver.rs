//! Drives a rollout: shuts the gate, and then opens it to a few nodes at each pass.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::gate_file;
use super::gatekeeper::{self, act};
use super::rules::gate::{Canary, EXPIRES_AFTER, Gate, Limits};
use super::rules::step::{self, Memory, Step};
use crate::base::format::Format;
use crate::base::version::Version;
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::fleet::rules::Fleet;
use crate::fleet::survey::{Expected, Survey};
use crate::node::lock::Lock;
use crate::node::records::RecordFile;
use crate::shared::trigger;
use crate::sys::atomic;

/// The nodes of the rollout, for `resume`. The list can be too long for the gate.
#[derive(Serialize, Deserialize)]
struct Selection {
    format: Format,
    expected: Expected,
    ignore_silent: bool,
}

pub enum Pass {
    /// The gate waits for the next version.
    Waiting,
    Going {
        fleet: Fleet,
        before: Box<Gate>,
        after: Box<Gate>,
    },
    Ended(End),
}

pub enum End {
    Lifted,
    /// By `rollout release`.
    Released,
    /// With the reason.
    Halted(Option<String>),
    Superseded(Option<Version>),
}

pub struct Driver {
    pub survey: Survey,
    /// `None` until it is published.
    pub version: Option<Version>,
    memory: Memory,
    began: Instant,
    renewed: Instant,
    _only_one: Lock,
}

fn selection(settings: &Settings) -> RecordFile<Selection> {
    RecordFile::new(settings, "rollout.json", atomic::PUBLIC)
}

impl Driver {
    pub fn new(survey: Survey) -> Result<Self> {
        let _only_one = Lock::take_within(&survey.settings, paths::DRIVER_LOCK, Duration::ZERO)?;
        Ok(Self {
            survey,
            version: None,
            memory: Memory::default(),
            began: Instant::now(),
            renewed: Instant::now(),
            _only_one,
        })
    }

    pub fn remember_nodes(&self) -> Result<()> {
        let Survey {
            settings,
            expected,
            ignore_silent,
            ..
        } = &self.survey;
        selection(settings).store(&Selection {
            format: Format,
            expected: expected.clone(),
            ignore_silent: *ignore_silent,
        })
    }

    pub fn recall_nodes(&mut self) -> Result<()> {
        if let Some(stored) = selection(&self.survey.settings).load()? {
            (self.survey.expected, self.survey.ignore_silent) =
                (stored.expected, stored.ignore_silent);
        }
        Ok(())
    }

    /// The gate is shut before the version can be seen.
    pub fn start(
        &mut self,
        version: Option<&Version>,
        canary: Canary,
        limits: Limits,
    ) -> Result<()> {
        let settings = &self.survey.settings;
        let _held = gatekeeper::lock(settings)?;
        let (found, before) = (gate_file::read(settings)?, trigger::read(settings)?);
        let holds_before = found.governs();
        if let Some(open) = found
            .gate()?
            .filter(|_| holds_before && (version.is_none() || version == before.version.as_ref()))
        {
            return Err(Error::Usage(format!(
                "{open}; use `rollout resume` or `rollout release`"
            )));
        }
        if let Some(version) = version.filter(|it| Some(*it) == before.version.as_ref()) {
            return Err(Error::Usage(format!(
                "{version} is already published, so it is too late to gate it"
            )));
        }
        self.remember_nodes()?;
        let gate = Gate {
            format: Format,
            version: version.cloned(),
            before,
            holds_before,
            started: act(None),
            halted: None,
            released: String::new(),
            canary,
            limits,
        };
        gate_file::write(settings, &gate)?;
        self.version = gate.version;
        version.map_or(Ok(()), |it| trigger::replace(settings, it).map(drop))
    }

    pub fn resume(&mut self, change: impl FnOnce(&mut Gate)) -> Result<Gate> {
        let settings = &self.survey.settings;
        let _held = gatekeeper::lock(settings)?;
        let found = gate_file::read(settings)?;
        let mut gate = found.gate()?.cloned().ok_or_else(gatekeeper::no_rollout)?;
        let trigger = trigger::read(settings)?;
        let is_unpublished = trigger.is_same_publish(&gate.before);
        if gate.version.is_none() && !is_unpublished && !found.governs() {
            gate_file::remove(settings)?;
            return Err(gatekeeper::no_rollout());
        }
        change(&mut gate);
        // The limits may have shrunk, so places are given out afresh.
        if gate.halted.take().is_some()
            || found
                .gate()?
                .is_some_and(|it| (&it.limits, &it.canary) != (&gate.limits, &gate.canary))
        {
            gate.released.clear();
        }
        gate_file::write(settings, &gate)?;
        self.version.clone_from(&gate.version);
        // The last driver died between shutting the gate and publishing.
        if let Some(version) = gate.version.as_ref().filter(|_| is_unpublished) {
            trigger::replace(settings, version)?;
        }
        Ok(gate)
    }

    pub fn pass(&mut self) -> Result<Pass> {
        let fleet = self
            .version
            .is_some()
            .then(|| self.survey.look())
            .transpose()?;
        let settings = &self.survey.settings;
        let _held = gatekeeper::lock(settings)?;
        let found = gate_file::read(settings)?;
        let published = found
            .trigger
            .clone()
            .map_or_else(|| trigger::read(settings), Ok)?
            .version;
        if self.version.is_some() && published != self.version {
            gate_file::remove(settings)?;
            return Ok(Pass::Ended(End::Superseded(published)));
        }
        let Some(mut gate) = found.gate()?.cloned() else {
            return Ok(Pass::Ended(End::Released));
        };
        if self.version.is_none() && published.is_some() && published != gate.before.version {
            (self.version, gate.version) = (published.clone(), published);
            gate_file::write(settings, &gate)?;
        }
        if let Some(halted) = gate.halted {
            return Ok(Pass::Ended(End::Halted(halted.reason)));
        }
        let Some(fleet) = fleet.filter(|it| it.publish.trigger.version == self.version) else {
            if self.renewed.elapsed() > EXPIRES_AFTER / 60 {
                gate_file::write(settings, &gate)?;
                self.renewed = Instant::now();
            }
            return Ok(Pass::Waiting);
        };
        Ok(
            match step::step(&gate, &fleet, &mut self.memory, self.began.elapsed()) {
                Step::Continue(after) => {
                    if *after != gate {
                        gate_file::write(settings, &after)?;
                    }
                    Pass::Going {
                        fleet,
                        before: Box::new(gate),
                        after,
                    }
                }
                Step::Halt(reason) => {
                    gate.halted = Some(act(Some(reason.clone())));
                    gate_file::write(settings, &gate)?;
                    Pass::Ended(End::Halted(Some(reason)))
                }
                Step::Lift => {
                    gate_file::remove(settings)?;
                    Pass::Ended(End::Lifted)
                }
            },
        )
    }

    /// A gate whose version has not come must not outlast its driver. Returns the gate that stays.
    pub fn leave(&self) -> Result<Option<Gate>> {
        let settings = &self.survey.settings;
        let _held = gatekeeper::lock(settings)?;
        let found = gate_file::read(settings)?;
        let Some(mut gate) = found.gate()?.cloned() else {
            return Ok(None);
        };
        if gate.version.is_none() {
            if !found.governs() {
                return gate_file::remove(settings).map(|_| None);
            }
            gate.version = found.trigger.and_then(|it| it.version);
            gate_file::write(settings, &gate)?;
        }
        Ok(Some(gate))
    }
}
