//! What a tick does while its child runs: it reports progress, and looks out for a version to give way to.

use std::time::{Duration, Instant};

use crate::chef::chef_log::ChefLog;
use crate::chef::evidence::last_meaningful;
use crate::chef::log_reader::LogReader;
use crate::cluster::gate_file;
use crate::cluster::status::{State, Status};
use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::json::Format;
use crate::common::trigger::Trigger;
use crate::common::version::Version;
use crate::jobs;
use crate::node::report::activity::{self, Activity};
use crate::node::report::reporter::Reporting;
use crate::node::report::snapshot::Snapshot;
use crate::node::tick::plan::Plan;
use crate::sys;
use crate::sys::sensitive::Sensitive;
use crate::sys::text::shorten;
use crate::sys::time::format_duration;
use crate::sys::worker::Worker;
use crate::update::attempt;
use crate::update::child::{Child, Ending};
use crate::update::decision::{Decision, Work};
use crate::update::transcript::Transcript;

/// Thousands of nodes write to one file server, so news of progress is rationed.
const REPORT_EVERY: Duration = Duration::from_secs(29);
/// With `kill_grace`, work gives way within 30 s.
const READ_TRIGGER_EVERY: Duration = Duration::from_secs(10);
const MAX_ACTIVITY_BYTES: usize = 256;

pub struct Watch<'a> {
    cx: &'a Context,
    chef_log: Option<ChefLog>,
    activity: Activity,
    /// As it was last reported.
    status: Status,
    reporting: Option<Reporting>,
    next_report: Instant,
    is_mend: bool,
    /// Chef is retrying a resource.
    is_retrying: bool,
    /// The version that the work is for. `None` if the trigger could not be read.
    own: Option<Trigger>,
    trigger_reader: Option<Worker>,
    next_trigger_read: Instant,
}

impl<'a> Watch<'a> {
    /// Logs the start, and begins its report. The child does not wait for that.
    pub fn start(
        cx: &'a Context,
        node: &Snapshot,
        work: Work,
        plan: &Plan,
        child: &Child,
    ) -> Result<Self> {
        let status = node.status(cx, &Decision::Start(work));
        let limit = format_duration(plan.limit());
        cx.log.info(match plan {
            Plan::Update(update) => format!(
                "Attempt {}: running {}, for at most {limit}",
                status.attempts, update.action
            ),
            Plan::Mend(..) => format!("Mending the mounts, for at most {limit}"),
        });
        cx.log.flush();
        let mark = node
            .facts
            .record
            .running()
            .and_then(|(_, run)| run.chef_log.clone());
        Ok(Self {
            cx,
            chef_log: mark.map(|mark| ChefLog::resume(cx, mark)),
            activity: Activity {
                format: Format,
                action: child.identity.clone(),
                text: None,
            },
            reporting: Reporting::start_if_changed(cx, status.clone())?,
            status,
            next_report: sys::instant() + REPORT_EVERY,
            is_mend: matches!(plan, Plan::Mend(..)),
            is_retrying: false,
            own: node.facts.trigger_in_force(),
            trigger_reader: None,
            next_trigger_read: sys::instant() + READ_TRIGGER_EVERY,
        })
    }

    /// Returns an ending if the child must be cut off.
    pub fn poll(&mut self, output: &Transcript) -> Option<Ending> {
        if self.status.state == State::Applying {
            self.note_activity(output);
            self.report_activity();
        }
        (self.is_mend || self.is_retrying)
            .then(|| self.poll_rival())?
            .map(Ending::Superseded)
    }

    /// The attempt's part of Chef's log, up to now.
    pub fn read_chef_log(&mut self) -> LogReader {
        self.chef_log
            .as_mut()
            .map(ChefLog::read)
            .unwrap_or_default()
    }

    /// Waits for the last report of progress, and removes the activity, which quotes the action.
    pub fn finish(mut self) {
        self.await_report();
        let _ = activity::record(self.cx).remove();
    }

    fn await_report(&mut self) {
        if let Some(reporting) = self.reporting.take() {
            reporting.finish(self.cx);
        }
    }

    /// Stores what Chef is doing, or else the child's last words.
    fn note_activity(&mut self, output: &Transcript) {
        let (of_chef, last_lines) = (self.read_chef_log().activity(), output.last_lines());
        self.is_retrying = of_chef
            .as_ref()
            .is_some_and(|text| text.starts_with("retrying "));
        let own_words = if of_chef.is_some() {
            "Chef is running"
        } else {
            "the action is running"
        };
        let text = of_chef.as_deref().or(last_meaningful(&last_lines));
        let text = text.map(|text| Sensitive::new(own_words, shorten(text, MAX_ACTIVITY_BYTES)));
        if text != self.activity.text {
            self.activity.text = text;
            // Only `status` reads this, so a failure is of no consequence.
            let _ = activity::record(self.cx).store(&self.activity);
        }
    }

    fn report_activity(&mut self) {
        let is_due =
            self.activity.text != self.status.activity && sys::instant() >= self.next_report;
        if is_due && self.reporting.as_ref().is_none_or(Reporting::is_ready) {
            self.await_report();
            self.status.activity.clone_from(&self.activity.text);
            self.status.updated_at = Some(sys::now());
            self.reporting =
                Reporting::start_if_changed(self.cx, self.status.clone()).unwrap_or_default();
            self.next_report = sys::instant() + REPORT_EVERY;
        }
    }

    /// This never waits for shared storage.
    fn poll_rival(&mut self) -> Option<Version> {
        let own = self.own.as_ref()?;
        if let Some(reader) = self.trigger_reader.take_if(|reader| reader.is_ready()) {
            return reader.receive_last().ok()?;
        }
        if self.trigger_reader.is_none() && sys::instant() >= self.next_trigger_read {
            let path = &self.cx.settings.trigger_file;
            let reader = Worker::start(self.cx.limit(path), |sender| {
                sender.send(Ok(find_rival(self.cx, own)))
            });
            self.trigger_reader = reader.ok();
            self.next_trigger_read = sys::instant() + READ_TRIGGER_EVERY;
        }
        None
    }
}

/// Another version than that of `own`, if this node may start it now.
fn find_rival(cx: &Context, own: &Trigger) -> Option<Version> {
    let rival = gate_file::open_rival(cx, own)?;
    let is_held = attempt::read_pause(cx).ok()?.is_some() || jobs::hold_updates(cx, None);
    (!is_held).then_some(rival)
}
