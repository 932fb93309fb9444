//! Chef's verdict on a run, from the lines that it logged.
//!
//! mixlib-log writes `[time] SEVERITY: message`, or the same without the time, and a message can
//! span lines. mixlib-shellout puts a failed command's output between two markers in its message.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::base::text::shorten;

const MAX_CAUSE_BYTES: usize = 512;

/// Where Chef's log ended when an attempt began.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogMark {
    pub inode: Option<u64>,
    pub length: u64,
    /// The bytes before `length`, which tell a log that grew from one that was cut and rewritten.
    pub ending: Vec<u8>,
    /// A rotated log that was modified later than this was rotated during the attempt.
    pub last_rotated_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Chef converged, so the mounts match the storage mapping, whatever failed afterwards.
    pub completed: bool,
    /// The cause, if Chef logged a fatal error.
    pub fatal: Option<String>,
}

#[derive(Default)]
pub struct VerdictReader {
    verdict: Verdict,
    in_fatal_message: bool,
    section: Section,
    stderr: String,
    last_stdout_line: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Section {
    #[default]
    Message,
    Stdout,
    Stderr,
}

impl VerdictReader {
    pub fn read_line(&mut self, line: &str) {
        let line = line.trim_end();
        match without_time(line) {
            Some(entry) => self.read_entry(entry),
            // A command's own `FATAL:` is not Chef's.
            None if self.section != Section::Message => self.read_command_output(line),
            None if line.starts_with("---- Begin output of ") => self.section = Section::Stdout,
            None if line.starts_with("FATAL:") || line.starts_with("INFO:") => {
                self.read_entry(line)
            }
            None => {}
        }
    }

    pub fn finish(mut self) -> Verdict {
        self.end_command_output();
        self.verdict
    }

    fn read_entry(&mut self, entry: &str) {
        self.end_command_output();
        self.in_fatal_message = false;
        if let Some(message) = entry.strip_prefix("FATAL:") {
            if !is_about_the_report(message) {
                self.verdict.fatal = Some(shorten(message.trim(), MAX_CAUSE_BYTES));
                self.in_fatal_message = true;
            }
            let no_cause = || "Chef logged a fatal error".to_owned();
            self.verdict.fatal.get_or_insert_with(no_cause);
        } else if entry.strip_prefix("INFO:").is_some_and(is_run_complete) {
            // A second run after a fatal one finds no difference to mount, so it proves nothing.
            self.verdict.completed |= self.verdict.fatal.is_none();
        }
    }

    fn read_command_output(&mut self, line: &str) {
        if line.starts_with("---- End output of ") {
            return self.end_command_output();
        }
        let stderr_start = line.strip_prefix("STDERR:");
        if stderr_start.is_some() {
            self.section = Section::Stderr;
        }
        let text = (stderr_start
            .or(line.strip_prefix("STDOUT:"))
            .unwrap_or(line))
        .trim();
        match self.section {
            _ if text.is_empty() => {}
            Section::Stdout => self.last_stdout_line = text.to_owned(),
            _ if self.stderr.is_empty() => self.stderr = text.to_owned(),
            _ if self.stderr.len() <= MAX_CAUSE_BYTES => self.stderr.extend(["; ", text]),
            _ => {}
        }
    }

    fn end_command_output(&mut self) {
        self.section = Section::Message;
        let outputs = [&mut self.stderr, &mut self.last_stdout_line].map(std::mem::take);
        let cause = outputs.iter().find(|output| !output.is_empty());
        if let Some(cause) = cause.filter(|_| self.in_fatal_message) {
            self.verdict.fatal = Some(shorten(cause, MAX_CAUSE_BYTES));
        }
    }
}

fn without_time(line: &str) -> Option<&str> {
    let (time, entry) = line.strip_prefix('[')?.split_once("] ")?;
    DateTime::parse_from_rfc3339(time).is_ok().then_some(entry)
}

/// Fatal lines that say where the stack trace is, or only that the forked run failed.
fn is_about_the_report(message: &str) -> bool {
    !message.contains(char::is_alphanumeric)
        || [
            "Stacktrace dumped to",
            "stacktrace.out",
            "ChildConvergeError",
        ]
        .iter()
        .any(|words| message.contains(words))
}

/// The product's name comes first: `Cinc Client`, `Chef Infra Client`.
fn is_run_complete(message: &str) -> bool {
    let is_name = |text: &str| text.chars().all(|c| c.is_alphabetic() || c == ' ');
    (message.split_once("Run complete")).is_some_and(|(product, _)| is_name(product))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(log: &str) -> (bool, Option<String>) {
        let mut reader = VerdictReader::default();
        let log = log.replace("@ ", "[2026-01-28T17:50:42+00:00] ");
        log.lines().for_each(|line| reader.read_line(line));
        let verdict = reader.finish();
        (verdict.completed, verdict.fatal)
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
        assert_eq!(verdict(&log("x", "denied\nagain")), failed("denied; again"));
        assert_eq!(verdict(&log("one\ntwo", "")), failed("two"));
        assert_eq!(verdict(&log("", "")), failed("Failed"));
    }

    #[test]
    fn lines_about_the_stack_trace_never_hide_the_cause() {
        let log = "@ FATAL: Stacktrace dumped to /x\n@ FATAL: -----\n@ FATAL: Errno::ENOENT: gone\n\
                   @ FATAL: Chef::Exceptions::ChildConvergeError: exit code 1\n";
        assert_eq!(verdict(log), failed("Errno::ENOENT: gone"));
        let cut_short = "@ FATAL: Stacktrace dumped to /x\n";
        assert_eq!(verdict(cut_short), failed("Chef logged a fatal error"));
    }

    #[test]
    fn quoted_words_are_no_verdict() {
        let log = "@ INFO: execute[grep FATAL: x] ran\n@ INFO: log[Run complete] written\n\
                   @ ERROR: ignored\n---- Begin output of psql ----\nSTDERR: x\nFATAL: no role\n\
                   ---- End output of psql ----\n";
        assert_eq!(verdict(log), (false, None));
    }

    #[test]
    fn completion_counts_only_before_a_fatal_error() {
        let (done, fatal) = (
            "@ INFO: Cinc Client Run complete in 3 seconds\r\n",
            "FATAL: x\n",
        );
        assert_eq!(verdict(done), (true, None));
        assert_eq!(verdict(&format!("{done}{fatal}")), (true, Some("x".into())));
        assert_eq!(verdict(&format!("{fatal}{done}")), failed("x"));
    }
}
