//! Drives a rollout: one pass after another, until the rules or an admin end it.

use std::fmt;
use std::time::{Duration, Instant};

use signal_hook::consts::SIGINT;

use crate::cluster::gate::{AuditEntry, Gate};
use crate::common::error::{Exit, Result};
use crate::common::output;
use crate::head::fleet::poller::Poller;
use crate::head::fleet::progress::{Progress, pause_after};
use crate::head::fleet::{Fleet, render};
use crate::head::rollout::gatekeeper::{self, audit_entry};
use crate::head::rollout::narration;
use crate::head::rollout::pass::{self, Driving, End};
use crate::sys;
use crate::sys::process::signal_name;
use crate::sys::time::format_duration;
use crate::sys::{failpoint, signals};

pub struct Driver<'a> {
    poller: Poller<'a>,
    driving: Driving,
    /// As the last pass left it.
    gate: Option<Gate>,
    last_fleet: Option<Fleet>,
    began: Instant,
    progress: Progress,
    /// What it is waiting out.
    trouble: Option<String>,
}

impl<'a> Driver<'a> {
    /// The caller holds the driver's lock. Nothing here fails for its output, or waits for a reader.
    pub fn drive(poller: Poller<'a>, gate: Gate, timeout: Option<Duration>) -> Exit {
        let mut driver = Self {
            poller,
            driving: Driving::new(&gate),
            gate: Some(gate),
            last_fleet: None,
            began: sys::instant(),
            progress: Progress::lines(false),
            trouble: None,
        };
        let began = driver.began;
        let stop = || match (signals::stop_request(), timeout) {
            (Some(signal), _) => Some((
                format!("Stopped by {}", signal_name(signal)),
                signal == SIGINT,
            )),
            (None, Some(limit)) if sys::instant() - began >= limit => {
                Some((format!("Timed out after {}", format_duration(limit)), true))
            }
            _ => None,
        };
        loop {
            let started = Instant::now();
            if let Some(end) = driver.pass() {
                let exit = Exit::success_if(matches!(end, End::Complete | End::LiftedByHand));
                driver.conclude(narration::end(&end, driver.driving.version.as_ref()));
                return exit;
            }
            let next_pass = sys::instant() + pause_after(started);
            failpoint::await_turn();
            while sys::instant() < next_pass && stop().is_none() {
                std::thread::sleep(Duration::from_millis(50));
            }
            if let Some((why, gives_up_waiting)) = stop() {
                driver.leave(why, gives_up_waiting);
                return Exit::Failed;
            }
        }
    }

    /// Every error is waited out, with the gate as it is.
    fn pass(&mut self) -> Option<End> {
        let cx = self.poller.cx;
        let (fleet, poll_error) = match self.poll() {
            Ok(fleet) => (fleet, None),
            Err(error) => (None, Some(error)),
        };
        let mut end = None;
        let applied = gatekeeper::apply(cx, |read| {
            let change;
            (change, end) = self.driving.pass(
                read,
                fleet.as_ref(),
                sys::instant() - self.began,
                |reason| AuditEntry {
                    by: "the driver".to_owned(),
                    ..audit_entry(Some(reason))
                },
            );
            change
        });
        let (read, after) = match applied {
            Ok(applied) => applied,
            Err(error) => {
                self.wait_out(Some(error.to_string()));
                return None;
            }
        };
        if let (Some(before), Some(after)) = (read.gate(), &after) {
            for step in narration::steps(before, after) {
                self.say(step);
            }
        }
        let is_empty = self.driving.version.is_some() && read.published().is_none();
        self.wait_out(match (poll_error, &read.file) {
            (Some(error), _) => Some(error.to_string()),
            (_, Err(cause)) => Some(format!("the gate is unusable: {cause}")),
            _ if is_empty => Some("the trigger is empty or gone".to_owned()),
            _ => after
                .as_ref()
                .zip(fleet.as_ref())
                .and_then(|(gate, fleet)| narration::obstacle(gate, fleet)),
        });
        if let Some(fleet) = fleet
            && fleet.publish.trigger.version == self.driving.version
        {
            let _ = self.progress.show(&fleet);
            self.last_fleet = Some(fleet);
        }
        if end.is_some() || after.is_some() {
            self.gate = after;
        }
        end
    }

    /// `None` until the rollout's version is published.
    fn poll(&mut self) -> Result<Option<Fleet>> {
        if self.driving.version.is_none() {
            return Ok(None);
        }
        if let Some(gate) = &self.gate {
            self.poller.follow(gate);
        }
        self.poller.poll().map(Some)
    }

    fn wait_out(&mut self, trouble: Option<String>) {
        if let Some(new) = &trouble
            && trouble != self.trouble
        {
            self.say(format_args!(
                "Waiting, with the gate as it is, because {new}"
            ));
        }
        self.trouble = trouble;
    }

    fn leave(&mut self, why: String, gives_up_waiting: bool) {
        match gatekeeper::apply(self.poller.cx, |read| pass::leave(read, gives_up_waiting)) {
            Ok((read, None)) if read.gate().is_some() => {
                self.gate = None;
                self.conclude(format!(
                    "{why}. The gate is removed, because the next version has not come"
                ));
            }
            applied => {
                if let Ok((_, Some(gate))) = applied {
                    self.gate = Some(gate);
                }
                self.conclude(why);
            }
        }
    }

    fn conclude(&self, message: String) {
        if let Some(fleet) = &self.last_fleet {
            let _ = render::print(&self.poller, fleet, &Default::default());
        }
        self.say(format_args!("{message}."));
        if let Some(fleet) = &self.last_fleet {
            self.say(narration::tally(fleet));
        }
        if let Some(gate) = &self.gate {
            self.say(narration::advice(
                self.poller.cx,
                gate,
                self.last_fleet.as_ref(),
            ));
        }
    }

    fn say(&self, message: impl fmt::Display) {
        let _ = output::announce(self.poller.cx, message);
    }
}
