//! Drives a rollout: one pass after another, until the rules or an admin end it.

use std::fmt;
use std::time::{Duration, Instant};

use signal_hook::consts::SIGINT;

use super::gatekeeper::{self, act};
use super::rules::gate::Gate;
use super::rules::pass::{self, Driving, End};
use super::{gate_file, narration};
use crate::base::time::spoken;
use crate::error::{Error, Exit, Result};
use crate::fleet::progress::{Progress, pause_after};
use crate::fleet::render;
use crate::fleet::rules::Fleet;
use crate::fleet::survey::Survey;
use crate::output;
use crate::sys::process::signal_name;
use crate::sys::signals::StopSignals;

pub struct Driver {
    survey: Survey,
    driving: Driving,
    /// As the last pass left it.
    gate: Option<Gate>,
    last_fleet: Option<Fleet>,
    began: Instant,
    progress: Progress,
    /// What it is waiting out.
    trouble: Option<String>,
}

impl Driver {
    /// The caller holds the driver's lock. Nothing here fails for its output, or waits for a reader.
    pub fn drive(
        survey: Survey,
        gate: Gate,
        timeout: Option<Duration>,
        signals: &StopSignals,
    ) -> Exit {
        let mut driver = Self {
            survey,
            driving: Driving::new(&gate),
            gate: Some(gate),
            last_fleet: None,
            began: Instant::now(),
            progress: Progress::lines(false),
            trouble: None,
        };
        let began = driver.began;
        let stop = || match (signals.received(), timeout) {
            (Some(signal), _) => Some((
                format!("Stopped by {}", signal_name(signal)),
                signal == SIGINT,
            )),
            (None, Some(limit)) if began.elapsed() >= limit => {
                Some((format!("Timed out after {}", spoken(limit)), true))
            }
            _ => None,
        };
        loop {
            let started = Instant::now();
            if let Some(end) = driver.pass() {
                let exit = Exit::unless_failed(matches!(end, End::Complete | End::LiftedByHand));
                driver.conclude(narration::end(&end, driver.driving.version.as_ref()));
                return exit;
            }
            let next_pass = Instant::now() + pause_after(started);
            while Instant::now() < next_pass && stop().is_none() {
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
        let looked = self
            .driving
            .version
            .is_some()
            .then(|| self.look())
            .transpose();
        let (fleet, mut end) = (looked.as_ref().ok().and_then(Option::as_ref), None);
        let applied = gatekeeper::apply(&self.survey.settings, |found| {
            let change;
            (change, end) = self
                .driving
                .pass(found, fleet, self.began.elapsed(), |reason| {
                    act(Some(reason))
                });
            change
        });
        let (found, after) = match applied {
            Ok(applied) => applied,
            Err(error) => {
                self.wait_out(Some(error.to_string()));
                return None;
            }
        };
        if let (Some(before), Some(after)) = (found.gate(), &after) {
            narration::steps(before, after)
                .into_iter()
                .for_each(|it| self.say(it));
        }
        let unusable = gate_file::usable(&self.survey.settings, &found).err();
        let is_empty = self.driving.version.is_some() && found.published().is_none();
        let trouble = (looked.as_ref().err().or(unusable.as_ref())).map(Error::to_string);
        self.wait_out(trouble.or(is_empty.then(|| "the trigger is empty or gone".to_owned())));
        if let Ok(Some(fleet)) =
            looked.map(|it| it.filter(|it| it.publish.trigger.version == self.driving.version))
        {
            let _ = self.progress.show(&fleet);
            self.last_fleet = Some(fleet);
        }
        if end.is_some() || after.is_some() {
            self.gate = after;
        }
        end
    }

    fn look(&mut self) -> Result<Fleet> {
        if let Some(gate) = &self.gate {
            self.survey.follow(gate);
        }
        self.survey.look()
    }

    fn wait_out(&mut self, trouble: Option<String>) {
        if let Some(new) = trouble.as_ref().filter(|_| trouble != self.trouble) {
            self.say(format_args!(
                "Waiting, with the gate as it is, because {new}"
            ));
        }
        self.trouble = trouble;
    }

    fn leave(&mut self, why: String, gives_up_waiting: bool) {
        match gatekeeper::apply(&self.survey.settings, |found| {
            pass::leave(found, gives_up_waiting)
        }) {
            Ok((found, None)) if found.gate().is_some() => {
                self.gate = None;
                self.conclude(format!(
                    "{why}. The gate is removed, because the next version has not come"
                ));
            }
            applied => {
                self.gate = applied.ok().and_then(|it| it.1).or(self.gate.take());
                self.conclude(why);
            }
        }
    }

    fn conclude(&self, message: String) {
        if let Some(fleet) = &self.last_fleet {
            let _ = render::print(&self.survey, fleet, &Default::default());
        }
        self.say(format_args!("{message}."));
        self.last_fleet
            .iter()
            .for_each(|it| self.say(narration::tally(it)));
        if let Some(gate) = &self.gate {
            self.say(narration::advice(
                &self.survey.settings,
                gate,
                self.last_fleet.as_ref(),
            ));
        }
    }

    fn say(&self, message: impl fmt::Display) {
        let _ = output::announce(&self.survey.settings, message);
    }
}
