//! What a command carries to everything that it calls: its settings, its log and its deadline.

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::common::error::{Error, Result};
use crate::common::log::Log;
use crate::common::paths;
use crate::common::settings::Settings;
use crate::sys::worker::{self, Limit};

pub struct Context {
    pub settings: Settings,
    pub log: Log,
    /// When a command with a time limit of its own stops waiting for anything.
    deadline: Cell<Option<Instant>>,
    is_repeated: bool,
}

impl Context {
    /// For a command that only prints, or for a supervised child.
    pub fn new(settings: Settings) -> Self {
        Self::with_log(settings, Log::open(None, false))
    }

    pub fn with_log(settings: Settings, log: Log) -> Self {
        Self {
            settings,
            log,
            deadline: Cell::new(None),
            is_repeated: false,
        }
    }

    /// The same, for a command that now changes something. With `print`, its log also goes to stdout.
    pub fn logging(&self, print: bool) -> Self {
        let log = Log::open(Some(&self.settings.log_file), print);
        Self::with_log(self.settings.clone(), log)
    }

    /// For a command that the timer or Slurm repeats however long storage hangs. It notes its stuck
    /// workers, so that they do not pile up.
    pub fn repeated(settings: Settings, log: Log) -> Self {
        Self {
            is_repeated: true,
            ..Self::with_log(settings, log)
        }
    }

    pub fn set_deadline(&self, deadline: Instant) {
        self.deadline.set(Some(deadline));
    }

    /// One of the `paths`, beneath `--root`.
    pub fn path(&self, absolute: &str) -> PathBuf {
        self.settings.root.join(absolute)
    }

    /// A file or directory next to the trigger.
    pub fn shared(&self, name: &str) -> PathBuf {
        self.settings.trigger_file.with_file_name(name)
    }

    /// The time limit for one call of another program.
    pub fn time_left(&self) -> Duration {
        let timeout = self.settings.read_timeout;
        match self.deadline.get() {
            Some(deadline) => timeout.min(deadline.saturating_duration_since(Instant::now())),
            None => timeout,
        }
    }

    /// The limits for a worker that touches `path`.
    pub fn limit(&self, path: &Path) -> Limit {
        Limit {
            each: self.settings.read_timeout,
            until: self.deadline.get(),
            path: path.to_owned(),
            stuck_notes: self.is_repeated.then(|| self.path(paths::STUCK_WORKERS)),
        }
    }

    /// Runs `job`, which touches `path` on shared storage, in a worker. An error says "cannot `operation` `path`".
    pub fn on_shared<T: Serialize + DeserializeOwned>(
        &self,
        operation: &'static str,
        path: &Path,
        job: impl FnOnce() -> io::Result<T>,
    ) -> Result<T> {
        worker::run(self.limit(path), job).map_err(Error::shared(operation, path))
    }
}
