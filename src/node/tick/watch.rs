//! What a tick does while its child runs: it reports progress, and looks out for a version to give way to.

use std::time::{Duration, Instant};

use crate::chef::chef_log::ChefLog;
use crate::chef::evidence::last_meaningful;
use crate::chef::log_reader::{ChefActivity, LogReader};
use crate::cluster::gate_file;
use crate::cluster::status::{LOGIN_HEARTBEAT_EVERY, State, Status};
use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::json::Format;
use crate::common::trigger::Trigger;
use crate::common::version::Version;
use crate::jobs;
use crate::mounts::removed_lines;
use crate::node::report::activity::{self, Activity};
use crate::node::report::outlets;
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
    reported_at: Instant,
    is_login_node: bool,
    /// The child does nothing but mount and unmount.
    pub is_mounting: bool,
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
        let reporting = outlets::start(cx, status.clone())?;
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
            is_login_node: reporting
                .as_ref()
                .is_some_and(|it| it.report().is_login_node()),
            reporting,
            status,
            reported_at: sys::instant(),
            is_mounting: matches!(plan, Plan::Mend(..)),
            is_retrying: false,
            own: node.facts.trigger_in_force(),
            trigger_reader: None,
            next_trigger_read: sys::instant() + READ_TRIGGER_EVERY,
        })
    }

    /// Returns an ending if the child must be cut off.
    pub fn poll(&mut self, output: &Transcript) -> Option<Ending> {
        // The file is read first, so that a line which Chef has removed is never taken for an admin's deletion.
        let fstab = self
            .chef_log
            .as_ref()
            .and_then(|_| removed_lines::read_fstab(self.cx));
        let log = self.read_chef_log();
        if let Some(file) = fstab {
            removed_lines::update(self.cx, |memory| {
                memory.follow_edits(&file, log.own_run().is_some() || !log.is_whole())
            });
        }
        if self.status.state == State::Applying {
            self.note_activity(log.activity(), output);
        }
        self.report_progress();
        (self.is_mounting || self.is_retrying)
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
    fn note_activity(&mut self, of_chef: Option<ChefActivity>, output: &Transcript) {
        self.is_retrying = matches!(of_chef, Some(ChefActivity::Retrying(_)));
        let (of_chef, last_lines) = (of_chef.map(|it| it.to_string()), output.last_lines());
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

    fn report_progress(&mut self) {
        let since = sys::instant() - self.reported_at;
        let is_due = (self.activity.text != self.status.activity && since >= REPORT_EVERY)
            || (self.is_login_node && since >= LOGIN_HEARTBEAT_EVERY);
        if is_due && self.reporting.as_ref().is_none_or(Reporting::is_ready) {
            self.await_report();
            self.status.activity.clone_from(&self.activity.text);
            self.status.updated_at = Some(sys::now());
            self.reporting = outlets::start(self.cx, self.status.clone()).unwrap_or_default();
            self.reported_at = sys::instant();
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
