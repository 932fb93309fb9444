//! The log file, and its echo on stdout and stderr. Nothing here can stop an update.

use std::cell::RefCell;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, IsTerminal, Stderr, Stdout, Write, stderr, stdout};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Local};

use crate::common::log_file;
use crate::sys::stream::{Lossy, same_file};
use crate::sys::text::escape;
use crate::sys::{sensitive, stream};

pub struct Log(RefCell<Outputs>);

struct Outputs {
    path: Option<PathBuf>,
    file: Option<File>,
    is_holding_back: bool,
    stdout: Option<Lossy<Stdout>>,
    stderr: Lossy<Stderr>,
    /// Lines are gathered until `flush`, so that an idle tick needs few writes.
    gathered: String,
    /// The same lines for stdout. They differ if that is the journal.
    to_print: String,
    has_complained: bool,
}

impl Log {
    pub fn open(path: Option<&Path>, print: bool) -> Self {
        let log = Self::holding_back(path, print);
        log.stop_holding_back();
        log
    }

    /// A log whose lines reach the file only if a warning, an error or `stop_holding_back` follows them.
    pub fn holding_back(path: Option<&Path>, print: bool) -> Self {
        Self(RefCell::new(Outputs {
            path: path.map(Path::to_owned),
            file: None,
            is_holding_back: path.is_some(),
            stdout: print.then(|| Lossy::new(stdout())),
            stderr: Lossy::new(stderr()),
            gathered: String::new(),
            to_print: String::new(),
            has_complained: false,
        }))
    }

    pub fn stop_holding_back(&self) {
        self.0.borrow_mut().open_file();
    }

    pub fn info(&self, message: impl Display) {
        self.0.borrow_mut().gather(Local::now(), message);
    }

    /// Logs a line that the action has printed, and returns its size in the log.
    pub fn action_output(&self, text: &str) -> usize {
        let (mut outputs, line) = (
            self.0.borrow_mut(),
            line(Local::now(), format_args!("[action] {text}")),
        );
        outputs.gathered += &line;
        if outputs.stdout.is_some() && !stream::is_journal() {
            outputs.to_print += &line;
        }
        line.len()
    }

    pub fn warning(&self, message: impl Display) {
        self.stop_holding_back();
        self.info(format_args!("[WARNING] {message}"));
    }

    /// Also writes the line to stderr, which under systemd is the journal.
    pub fn error(&self, message: impl Display) {
        let (time, message) = (Local::now(), format_args!("[ERROR] {message}"));
        let mut outputs = self.0.borrow_mut();
        outputs.open_file();
        outputs.gather(time, message);
        outputs.flush();
        // On a terminal, or under a unit that appends both streams to the log, once is enough.
        let is_printed = outputs.stdout.is_some() && same_file(stdout(), stderr());
        if !is_printed && !outputs.is_file(stderr()) {
            // Whatever collects the errors of an unattended run may be open to others.
            let is_attended = outputs.stdout.is_some() || stderr().is_terminal();
            let render = || line(time, message);
            let text = if is_attended {
                sensitive::show(render)
            } else {
                render()
            };
            outputs.stderr.write(text.as_bytes());
        }
    }

    pub fn flush(&self) {
        self.0.borrow_mut().flush();
    }
}

impl Outputs {
    fn gather(&mut self, time: DateTime<Local>, message: impl Display) {
        self.gathered += &sensitive::reveal(|| line(time, &message));
        if self.stdout.is_some() {
            self.to_print += &sensitive::show(|| line(time, &message));
        }
    }
    fn open_file(&mut self) {
        let was_holding_back = std::mem::take(&mut self.is_holding_back);
        if was_holding_back && let Some(path) = &self.path {
            match log_file::open(path) {
                Ok(file) => self.file = Some(file),
                Err(error) => self.complain(&error),
            }
            if self.stdout.is_some() && self.is_file(stdout()) {
                self.stdout = None;
            }
        }
    }

    fn flush(&mut self) {
        if self.gathered.is_empty() || self.is_holding_back {
            return;
        }
        // CloudWatch's agent leaves a file that has been rotated.
        if let (Some(path), Some(file)) = (&self.path, &mut self.file)
            && !log_file::is_at(file, path)
            && let Ok(new) = log_file::open(path)
        {
            *file = new;
        }
        if let Some(file) = &mut self.file
            && let Err(error) = file.write_all(self.gathered.as_bytes())
        {
            self.complain(&error);
        }
        if let Some(stdout) = &mut self.stdout {
            stdout.write(self.to_print.as_bytes());
        }
        self.gathered.clear();
        self.to_print.clear();
    }

    fn is_file(&self, stream: impl AsFd) -> bool {
        self.file
            .as_ref()
            .is_some_and(|file| same_file(file, stream))
    }

    fn complain(&mut self, error: &io::Error) {
        if !self.has_complained
            && let Some(path) = &self.path
        {
            let warning = format!("[WARNING] cannot write the log {}: {error}", path.display());
            self.stderr.write(line(Local::now(), warning).as_bytes());
        }
        self.has_complained = true;
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        // An admin at a terminal still gets an answer.
        if self.is_holding_back && stdout().is_terminal() {
            self.is_holding_back = false;
        }
        self.flush();
    }
}

/// The CloudWatch agent finds the start of an event by this form of timestamp.
fn line(time: DateTime<Local>, message: impl Display) -> String {
    let now = time.format("%Y-%m-%d %H:%M:%S,%3f");
    format!("{now} - {}\n", escape(&message.to_string()))
}
