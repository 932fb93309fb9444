//! One pass of the driver: every way in which it changes the gate, and every way in which it ends by itself.

use std::time::Duration;

use super::gate::{Act, Found, Gate};
use super::step::{Memory, Step, step};
use crate::base::version::Version;
use crate::fleet::rules::Fleet;

/// Release 0.2 takes a gate without a version to last an hour from its last write.
const RENEW_EVERY: Duration = Duration::from_mins(1);

#[derive(Debug, PartialEq)]
pub enum End {
    Complete,
    /// By `rollout release`.
    LiftedByHand,
    /// With the reason.
    Halted(Option<String>),
    Superseded(Version),
    /// The version that `--next` waited for has not come.
    Expired,
}

#[derive(Debug, PartialEq)]
pub enum Change {
    Keep,
    Write(Box<Gate>),
    Remove,
}

#[derive(Default)]
pub struct Driving {
    /// `None` until it is published.
    pub version: Option<Version>,
    /// When a gate without a version expires.
    pub expires_at: Duration,
    renewed_at: Duration,
    had_trigger: bool,
    memory: Memory,
}

impl Driving {
    pub fn new(gate: &Gate) -> Self {
        Self {
            version: gate.version.clone(),
            expires_at: gate.lasts.unwrap_or_default(),
            had_trigger: gate.before.modified_at.is_some(),
            ..Self::default()
        }
    }

    /// `fleet` is `None` if the look at it has failed. `now` counts from the driver's start, and `halt` signs a halt.
    pub fn pass(
        &mut self,
        found: &Found,
        fleet: Option<&Fleet>,
        now: Duration,
        halt: impl FnOnce(String) -> Act,
    ) -> (Change, Option<End>) {
        if let Some(other) = found
            .published()
            .filter(|it| self.version.as_ref().is_some_and(|own| own != *it))
        {
            return (Change::Remove, Some(End::Superseded(other.clone())));
        }
        let Some(stored) = found.gate() else {
            // An unmounted directory has no gate either, and no trigger.
            let has_trigger = found.trigger.as_ref().is_some_and(|it| {
                it.modified_at.is_some() || (self.version.is_none() && !self.had_trigger)
            });
            self.memory.lose_sight();
            return (
                Change::Keep,
                (found.file.is_ok() && has_trigger).then_some(End::LiftedByHand),
            );
        };
        let mut gate = bound(found, stored);
        self.version.clone_from(&gate.version);
        let fleet = fleet.filter(|it| {
            it.publish.trigger.version == self.version && found.published() == self.version.as_ref()
        });
        let end = match (&gate.halted, &self.version, fleet) {
            (Some(halted), ..) => Some(End::Halted(halted.reason.clone())),
            (None, None, _) if now >= self.expires_at && found.ahead().is_some() => {
                return (Change::Remove, Some(End::Expired));
            }
            (None, None, _) if now >= self.renewed_at + RENEW_EVERY => {
                (gate.lasts, self.renewed_at) = (
                    Some(self.expires_at.saturating_sub(now).max(RENEW_EVERY)),
                    now,
                );
                return (Change::Write(Box::new(gate)), None);
            }
            (None, Some(_), Some(fleet)) => match step(&gate, fleet, &mut self.memory, now) {
                Step::Lift => return (Change::Remove, Some(End::Complete)),
                Step::Halt(reason) => {
                    Some(End::Halted(gate.halted.insert(halt(reason)).reason.clone()))
                }
                Step::Continue(next) => {
                    gate = *next;
                    None
                }
            },
            _ => {
                self.memory.lose_sight();
                None
            }
        };
        (change(stored, gate), end)
    }
}

/// What a driver that is stopped does to the gate. Only Ctrl-C and `--timeout` give up a wait for the next version.
pub fn leave(found: &Found, gives_up_waiting: bool) -> Change {
    match found.gate() {
        Some(gate) if gate.version.is_none() && gives_up_waiting && found.ahead().is_some() => {
            Change::Remove
        }
        Some(gate) => change(gate, bound(found, gate)),
        None => Change::Keep,
    }
}

/// Once its version has come, a gate holds that one alone, and for as long as it takes.
fn bound(found: &Found, gate: &Gate) -> Gate {
    match found
        .published()
        .filter(|it| Some(*it) != gate.before.version.as_ref())
    {
        Some(new) if gate.version.as_ref().is_none_or(|own| own == new) => Gate {
            version: Some(new.clone()),
            holds_before: false,
            lasts: None,
            ..gate.clone()
        },
        _ => gate.clone(),
    }
}

fn change(stored: &Gate, wanted: Gate) -> Change {
    if *stored == wanted {
        Change::Keep
    } else {
        Change::Write(Box::new(wanted))
    }
}
