//! What Chef's log says of an attempt: which run was its own, how that ended, and what it is doing.

use std::collections::BTreeSet;

use derive_more::Display;

use crate::chef::line::{Line, Section, time};
use crate::chef::message::Message;
use crate::sys::text::shorten;
use crate::sys::time::Timestamp;

pub const UPDATE_RECIPE: &str = "aws-parallelcluster-entrypoints::update";
const MAX_NAME_BYTES: usize = 200;
const MAX_MOUNTS: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ChefResult {
    /// Chef converged, whatever failed afterwards.
    pub completed: bool,
    /// The cause, if Chef logged a fatal error.
    pub fatal: Option<String>,
}

/// What Chef is doing. A resource is named as in `mount[/data]`.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum ChefActivity {
    #[display("waiting for another Chef run to end")]
    WaitingForLock,
    #[display("loading Chef's cookbooks")]
    Loading,
    #[display("running {_0}")]
    Running(String),
    #[display("retrying {_0}")]
    Retrying(String),
}

/// The directories of a run's `mount` resources.
#[derive(Clone, Debug, Default)]
pub struct ChefMounts {
    /// Chef also logs `Processing` for a mount that it skips, because something is mounted there.
    pub processed: BTreeSet<String>,
    pub mounted: BTreeSet<String>,
}

#[derive(Clone, Default)]
pub struct LogReader {
    section: Section,
    /// All the lines, whichever run wrote them.
    whole: ChefRun,
    /// The lines since the latest run began, until its run list shows it to be another's.
    latest: Option<ChefRun>,
    earlier: Option<ChefRun>,
    /// What was logged by a Chef that has not begun its run.
    starting: ChefRun,
    waits_for_lock: bool,
    has_gap: bool,
    /// The last run that began, whatever its recipe.
    pub last_run: Option<ChefRun>,
}

impl LogReader {
    pub fn read_line(&mut self, text: &str) {
        let line = self.section.read(text);
        if let Line::Note(note) = line {
            self.find_boundary(note);
            if is_banner(note) {
                self.last_run = time(text).map(|started_at| ChefRun {
                    started_at,
                    ..ChefRun::default()
                });
            }
        }
        self.last_run.iter_mut().for_each(|run| run.read(line));
        self.whole.read(line);
        self.latest
            .as_mut()
            .unwrap_or(&mut self.starting)
            .read(line);
    }

    fn find_boundary(&mut self, note: &str) {
        let another_chef_starts = note.starts_with("Started ") && note.contains(" Zero at ");
        if is_banner(note) {
            self.earlier = self
                .latest
                .replace(ChefRun::default())
                .or(self.earlier.take());
            self.waits_for_lock = false;
        } else if run_list(note).is_some_and(|list| !list.contains(&format!("[{UPDATE_RECIPE}]"))) {
            self.latest = None;
            self.starting.is_foreign = true;
        } else if another_chef_starts {
            self.earlier = self
                .latest
                .take_if(|run| run.completed)
                .or(self.earlier.take());
            self.starting = ChefRun::default();
        } else if note.contains("is running, will wait for it") {
            self.waits_for_lock = true;
            self.starting.is_foreign = true;
        }
    }

    /// The last run that began in these lines, and whose run list, if logged, is the update recipe.
    pub fn own_run(&self) -> Option<&ChefRun> {
        self.latest.as_ref().or(self.earlier.as_ref())
    }

    /// Why Chef gave up before it began a run.
    pub fn fatal_at_start(&self) -> Option<String> {
        if self.starting.is_foreign {
            None
        } else {
            self.starting.result().fatal
        }
    }

    /// What Chef is doing, from its start to the end of its run.
    pub fn activity(&self) -> Option<ChefActivity> {
        match self.own_run() {
            None => self.waits_for_lock.then_some(ChefActivity::WaitingForLock),
            Some(run) if run.completed || run.failed => None,
            Some(run) => Some(run.activity.clone().unwrap_or(ChefActivity::Loading)),
        }
    }

    pub fn is_whole(&self) -> bool {
        !self.has_gap
    }

    /// Lines may have been lost here, so a retry may have ended unseen.
    pub fn note_gap(&mut self) {
        self.has_gap = true;
        for run in self.latest.iter_mut().chain(&mut self.earlier) {
            if let Some(ChefActivity::Retrying(resource)) = &run.activity {
                run.activity = Some(ChefActivity::Running(resource.clone()));
            }
        }
    }

    /// The result of all the lines together, for an attempt that needs no proof.
    pub fn result(&self) -> ChefResult {
        self.whole.result()
    }
}

#[derive(Clone, Default)]
pub struct ChefRun {
    pub started_at: Timestamp,
    pub pid: Option<i32>,
    pub run_list: String,
    pub completed: bool,
    pub failed: bool,
    is_foreign: bool,
    first_fatal: Option<Message>,
    /// A forked run logs its cause as an error, and its parent only that the child failed.
    last_error: Option<Message>,
    open: Open,
    explanation: Option<String>,
    /// That the run's own process has failed. This is the cause only if nothing says more.
    child_failure: Option<String>,
    activity: Option<ChefActivity>,
    pub mounts: ChefMounts,
}

/// What the next lines of text belong to.
#[derive(Clone, Copy, Default)]
enum Open {
    #[default]
    Nothing,
    Fatal,
    Error,
    Explanation,
}

impl ChefRun {
    fn read(&mut self, line: Line) {
        match (line, self.open) {
            (Line::Fatal(text), _) => {
                self.failed = true;
                self.open = Open::Nothing;
                if let Some((_, how)) = text.split_once("ChildConvergeError: ") {
                    self.child_failure = Some(shorten(how, MAX_NAME_BYTES));
                }
                if self.first_fatal.is_none() {
                    (self.first_fatal, self.open) = (Message::begin(text), Open::Fatal);
                }
            }
            (Line::Error(text), _) => {
                self.open = Open::Nothing;
                let keeps_resource = self
                    .last_error
                    .as_ref()
                    .is_some_and(Message::names_a_resource);
                if let Some(message) = Message::begin(text)
                    .filter(|message| message.names_a_resource() || !keeps_resource)
                {
                    (self.last_error, self.open) = (Some(message), Open::Error);
                }
            }
            (Line::Note(note), _) => self.read_note(note),
            (Line::Text("Missing Cookbooks:" | "Server Response:"), _) => {
                self.open = Open::Explanation
            }
            (Line::Text(text), Open::Explanation) if text.contains(char::is_alphanumeric) => {
                let explanation = self.explanation.get_or_insert_default();
                *explanation = shorten(format!("{explanation} {text}").trim(), MAX_NAME_BYTES);
                if !text.ends_with(':') {
                    self.open = Open::Nothing;
                }
            }
            (_, Open::Fatal) => {
                if let Some(message) = &mut self.first_fatal {
                    message.continue_with(line);
                }
            }
            (_, Open::Error) => {
                if let Some(message) = &mut self.last_error {
                    message.continue_with(line);
                }
            }
            _ => {}
        }
    }

    fn read_note(&mut self, note: &str) {
        self.open = Open::Nothing;
        let resource = |verb: &str, after: &str| {
            let rest = note.strip_prefix(verb)?;
            Some(shorten(&rest[..=rest.rfind(after)?], MAX_NAME_BYTES))
        };
        if let Some(resource) = resource("Processing ", "] action ") {
            let directory = resource
                .strip_prefix("mount[")
                .and_then(|rest| rest.strip_suffix(']'));
            add_directory(&mut self.mounts.processed, directory);
            self.activity = Some(ChefActivity::Running(resource));
        } else if let Some(rest) = note.strip_prefix("mount[") {
            add_directory(&mut self.mounts.mounted, rest.strip_suffix("] mounted"));
        } else if let Some(resource) = resource("Retrying execution of ", "], ") {
            self.activity = Some(ChefActivity::Retrying(resource));
        } else if is_run_complete(note) {
            // A second run after a fatal one finds no difference to mount, so it proves nothing.
            self.completed |= !self.failed;
        } else if let Some(list) = run_list(note) {
            self.run_list = shorten(list, MAX_NAME_BYTES);
        } else if let Some((_, pid)) = note.split_once("-client pid: ") {
            self.pid = self.pid.or(pid.parse().ok());
        }
    }

    pub fn result(&self) -> ChefResult {
        let cause = || match self.first_fatal.as_ref().or(self.last_error.as_ref()) {
            Some(message) if !message.is_http_status() => message.cause(),
            message => (self.explanation.clone().or(message.map(Message::cause)))
                .or(self.child_failure.clone())
                .unwrap_or_else(|| "Chef logged a fatal error".to_owned()),
        };
        ChefResult {
            completed: self.completed,
            fatal: self.failed.then(cause),
        }
    }
}

fn add_directory(directories: &mut BTreeSet<String>, directory: Option<&str>) {
    if directories.len() < MAX_MOUNTS {
        directories.extend(directory.map(str::to_owned));
    }
}

fn is_banner(note: &str) -> bool {
    note.starts_with("*** ") && note.ends_with(" ***") && note.contains(" Client ")
}

fn run_list(note: &str) -> Option<&str> {
    note.strip_prefix("Run List is ")
        .or(note.strip_prefix("Overridden Run List: "))
}

/// The product's name comes first: `Cinc Client`, `Chef Infra Client`.
fn is_run_complete(message: &str) -> bool {
    let is_name = |text: &str| text.chars().all(|c| c.is_alphabetic() || c == ' ');
    (message.split_once("Run complete")).is_some_and(|(product, _)| is_name(product))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result(log: &str) -> (bool, Option<String>) {
        let mut reader = LogReader::default();
        let log = log.replace("@ ", "[2026-01-28T17:50:42+00:00] ");
        log.lines().for_each(|line| reader.read_line(line));
        let result = reader.result();
        (result.completed, result.fatal)
    }

    fn failed(cause: &str) -> (bool, Option<String>) {
        (false, Some(cause.to_owned()))
    }

    #[test]
    fn a_failed_command_gives_its_stderr_or_else_its_last_stdout() {
        let log = |out: &str, err: &str| {
            format!(
                "@ FATAL: Failed\n---- Begin output of m ----\nSTDOUT: {out}\nSTDERR: {err}\n\
                 ---- End output of m ----\nRan m returned 32\n"
            )
        };
        assert_eq!(result(&log("x", "denied\nagain")), failed("denied; again"));
        assert_eq!(result(&log("one\ntwo", "")), failed("one; two"));
        assert_eq!(result(&log("", "")), failed("Failed"));
    }

    #[test]
    fn lines_about_the_stack_trace_never_hide_the_cause() {
        let log = "@ FATAL: Stacktrace dumped to /x\n@ FATAL: -----\n@ FATAL: Errno::ENOENT: gone\n\
                   @ FATAL: Chef::Exceptions::ChildConvergeError: exit code 1\n";
        assert_eq!(result(log), failed("Errno::ENOENT: gone"));
        let cut_short = "@ FATAL: Stacktrace dumped to /x\n";
        assert_eq!(result(cut_short), failed("Chef logged a fatal error"));
    }

    #[test]
    fn quoted_words_are_no_verdict() {
        let log = "@ INFO: execute[grep FATAL: x] ran\n@ INFO: log[Run complete] written\n\
                   @ ERROR: ignored\n---- Begin output of psql ----\nSTDERR: x\nFATAL: no role\n\
                   ---- End output of psql ----\n";
        assert_eq!(result(log), (false, None));
    }

    #[test]
    fn completion_counts_only_before_a_fatal_error() {
        let (done, fatal) = (
            "@ INFO: Cinc Client Run complete in 3 seconds\r\n",
            "FATAL: x\n",
        );
        assert_eq!(result(done), (true, None));
        assert_eq!(result(&format!("{done}{fatal}")), (true, Some("x".into())));
        assert_eq!(result(&format!("{fatal}{done}")), failed("x"));
    }

    fn own_run(log: &str) -> Option<(bool, Option<String>)> {
        let mut reader = LogReader::default();
        let log = log
            .replace("START", "@ INFO: *** Cinc Client 18.4.12 ***")
            .replace("DONE", "@ INFO: Cinc Client Run complete in 1 seconds");
        let log = log.replace("@ ", "[2026-01-28T17:50:42+00:00] ");
        log.lines().for_each(|line| reader.read_line(line));
        reader
            .own_run()
            .map(|run| (run.result().completed, run.result().fatal))
    }

    #[test]
    fn only_the_last_update_run_that_began_here_counts() {
        let other = "START\n@ INFO: Run List is [recipe[site::backup]]";
        assert_eq!(own_run("DONE"), None);
        assert_eq!(own_run(&format!("{other}\nDONE")), None);
        assert_eq!(own_run("@ FATAL: theirs\nSTART\nDONE"), Some((true, None)));
        assert_eq!(own_run("START\nDONE\nSTART"), Some((false, None)));
        assert_eq!(
            own_run(&format!("START\nDONE\n{other}\n@ FATAL: x")),
            Some((true, None))
        );
        assert_eq!(
            own_run(&format!("START\n{other}\nDONE")),
            Some((false, None))
        );
        assert_eq!(
            own_run("START\nDONE\n@ INFO: Started Cinc Zero at x\n@ FATAL: theirs"),
            Some((true, None))
        );
        assert_eq!(
            own_run("START\n  * x[y] action run@ FATAL: late"),
            Some(failed("late"))
        );
    }

    #[test]
    fn long_output_gives_its_errors() {
        let noise = "Warning: cannot find a proxy\n".repeat(30);
        let log = format!(
            "@ FATAL: E: bash[x] (c::r line 1) had an error: E: Expected process to exit with [0], but received '1'\n\
             ---- Begin output of x ----\nSTDOUT: \nSTDERR: {noise}disk quota: write failed\n{noise}"
        );
        assert_eq!(result(&log), failed("bash[x]: disk quota: write failed"));
    }
}
