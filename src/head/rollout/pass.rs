//! One pass of the driver: every way in which it changes the gate, and every way in which it ends by itself.

use std::time::Duration;

use crate::cluster::gate::{AuditEntry, Gate, GateRead};
use crate::common::version::Version;
use crate::head::fleet::Fleet;
use crate::head::rollout::step::{DriverState, Step, step};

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

    had_trigger: bool,
    driver_state: DriverState,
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

    /// `fleet` is `None` if its poll has failed. `now` counts from the driver's start, and `halt` signs a halt.
    pub fn pass(
        &mut self,
        read: &GateRead,
        fleet: Option<&Fleet>,
        now: Duration,
        halt: impl FnOnce(String) -> AuditEntry,
    ) -> (Change, Option<End>) {
        if let (Some(own), Some(other)) = (&self.version, read.published())
            && own != other
        {
            return match read.governing() {
                // A version that was halted has come back.
                Some(gate) => (
                    Change::Write(Box::new(gate.clone())),
                    Some(End::Halted(Some(format!("{other} was halted before")))),
                ),
                None => (Change::Remove, Some(End::Superseded(other.clone()))),
            };
        }
        let Some(stored) = read.gate() else {
            // An unmounted directory has no gate either, and no trigger.
            let has_trigger = read.trigger.as_ref().is_some_and(|trigger| {
                trigger.modified_at.is_some() || (self.version.is_none() && !self.had_trigger)
            });
            self.driver_state.restart_slot_timers();
            return (
                Change::Keep,
                (read.file.is_ok() && has_trigger).then_some(End::LiftedByHand),
            );
        };
        if stored.version.is_none()
            && let Some(back) = &stored.rollback_version
            && read.published() == Some(back)
        {
            return (Change::Remove, Some(End::Superseded(back.clone())));
        }
        let mut gate = read.bound(stored);
        self.version.clone_from(&gate.version);
        let fleet = fleet.filter(|fleet| {
            fleet.publish.trigger.version == self.version
                && read.published() == self.version.as_ref()
        });
        let end = match (&gate.halted, &self.version, fleet) {
            (Some(halted), ..) => Some(End::Halted(halted.reason.clone())),
            (None, None, _) if now >= self.expires_at && read.ahead().is_some() => {
                return (give_up_waiting(stored), Some(End::Expired));
            }

            (None, Some(_), Some(fleet)) => match step(&gate, fleet, &mut self.driver_state, now) {
                Step::Lift => return (Change::Remove, Some(End::Complete)),
                Step::Halt(reason) => {
                    Some(End::Halted(gate.halted.insert(halt(reason)).reason.clone()))
                }
                Step::Continue(next) => {
                    gate = *next;
                    None
                }
            },
            (None, None, _) | (None, Some(_), None) => {
                self.driver_state.restart_slot_timers();
                None
            }
        };
        (change(stored, gate), end)
    }
}

/// What a driver that is stopped does to the gate. Only Ctrl-C and `--timeout` give up a wait for the next version.
pub fn leave(read: &GateRead, gives_up_waiting: bool) -> Change {
    match read.gate() {
        Some(gate) if gate.version.is_none() && gives_up_waiting && read.ahead().is_some() => {
            give_up_waiting(gate)
        }
        Some(gate)
            if gate.version.is_none()
                && read.published().is_some()
                && read.published() == gate.rollback_version.as_ref() =>
        {
            Change::Remove
        }
        Some(gate) => change(gate, read.bound(gate)),
        None => Change::Keep,
    }
}

fn give_up_waiting(gate: &Gate) -> Change {
    gate.replaced.clone().map_or(Change::Remove, Change::Write)
}

fn change(stored: &Gate, wanted: Gate) -> Change {
    if *stored == wanted {
        Change::Keep
    } else {
        Change::Write(Box::new(wanted))
    }
}
