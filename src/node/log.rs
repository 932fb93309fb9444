//! The log file, and its echo on stdout and stderr. Nothing here can stop an update.

use std::fmt::{Display, Write as _};
use std::fs::File;
use std::io::{self, IsTerminal, Stderr, Stdout, Write, stderr, stdout};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use chrono::{Datelike, Local, Timelike};
use nix::libc::{O_NOCTTY, O_NONBLOCK};

use crate::base::text::escape;
use crate::sys::atomic;
use crate::sys::stream::{Lossy, same_file};

/// Lines are gathered until `flush`, so that an idle tick needs few writes.
pub struct Log {
    file: Option<(File, PathBuf)>,
    unopened: Option<PathBuf>,
    stdout: Option<Lossy<Stdout>>,
    stderr: Lossy<Stderr>,
    gathered: String,
    has_complained: bool,
}

impl Log {
    pub fn open(path: Option<&Path>, print: bool) -> Self {
        let mut log = Self::holding_back(path, print);
        log.stop_holding_back();
        log
    }

    /// Its lines reach the file only if a warning, an error or `stop_holding_back` follows them.
    pub fn holding_back(path: Option<&Path>, print: bool) -> Self {
        Self {
            file: None,
            unopened: path.map(Path::to_owned),
            stdout: print.then(|| Lossy::new(stdout())),
            stderr: Lossy::new(stderr()),
            gathered: String::new(),
            has_complained: false,
        }
    }

    pub fn stop_holding_back(&mut self) {
        let Some(path) = self.unopened.take() else {
            return;
        };
        match open_for_append(&path) {
            Ok(file) => self.file = Some((file, path)),
            Err(error) => self.complain(&path, &error),
        }
        if self.stdout.is_some() && self.is_file(stdout()) {
            self.stdout = None;
        }
    }

    /// Returns the line's size in the log.
    pub fn info(&mut self, message: impl Display) -> usize {
        let line = line(message);
        self.gathered.push_str(&line);
        line.len()
    }

    pub fn warning(&mut self, message: impl Display) {
        self.stop_holding_back();
        self.info(format_args!("[WARNING] {message}"));
    }

    pub fn error(&mut self, message: impl Display) {
        self.stop_holding_back();
        let line = line(format_args!("[ERROR] {message}"));
        self.gathered.push_str(&line);
        self.flush();
        // On a terminal, or under a unit that appends both streams to the log, once is enough.
        let shown =
            self.is_file(stderr()) || (self.stdout.is_some() && same_file(stdout(), stderr()));
        if !shown {
            self.stderr.write(line.as_bytes());
        }
    }

    pub fn flush(&mut self) {
        if self.gathered.is_empty() || self.unopened.is_some() {
            return;
        }
        if let Some((file, path)) = &mut self.file
            && let Err(error) = file.write_all(self.gathered.as_bytes())
        {
            let path = path.clone();
            self.complain(&path, &error);
        }
        if let Some(stdout) = &mut self.stdout {
            stdout.write(self.gathered.as_bytes());
        }
        self.gathered.clear();
    }

    fn is_file(&self, stream: impl std::os::fd::AsFd) -> bool {
        self.file
            .as_ref()
            .is_some_and(|(file, _)| same_file(file, stream))
    }

    fn complain(&mut self, path: &Path, error: &io::Error) {
        if !std::mem::replace(&mut self.has_complained, true) {
            let warning = format!("[WARNING] cannot write the log {}: {error}", path.display());
            self.stderr.write(line(warning).as_bytes());
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        // An admin at a terminal still gets an answer.
        if self.unopened.take().is_some() && !stdout().is_terminal() {
            return;
        }
        self.flush();
    }
}

fn open_for_append(path: &Path) -> io::Result<File> {
    atomic::create_parents(path)?;
    let mut options = File::options();
    options
        .append(true)
        .create(true)
        .mode(0o644)
        .custom_flags(O_NONBLOCK | O_NOCTTY)
        .open(path)
}

/// The CloudWatch agent finds the start of an event by this form of timestamp.
fn line(message: impl Display) -> String {
    let now = Local::now().naive_local();
    let mut line = String::with_capacity(160);
    let _ = writeln!(
        line,
        "{:04}-{:02}-{:02} {:02}:{:02}:{:02},{:03} - {}",
        now.year(),
        now.month(),
        now.day(),
        now.hour(),
        now.minute(),
        now.second(),
        now.nanosecond() / 1_000_000,
        escape(&message.to_string())
    );
    line
}
