//! The small JSON files that last from one tick to the next.

use std::io;
use std::marker::PhantomData;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::base::format::parse_object;
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::sys::atomic::{self, Writer};
use crate::sys::{exhausted, file, process};
use crate::tick::rules::decision::Facts;
use crate::tick::rules::pause::Pause;
use crate::tick::rules::record::{Activity, Attempt, Fault, Record};

const MAX_BYTES: u64 = 64 << 20;

pub struct RecordFile<T> {
    path: PathBuf,
    writer: Writer,
    content: PhantomData<T>,
}

pub fn state(settings: &Settings) -> RecordFile<Record> {
    RecordFile::new(settings, "state.json", atomic::PUBLIC)
}

pub fn pause(settings: &Settings) -> RecordFile<Pause> {
    RecordFile::new(settings, "pause.json", atomic::CONTENDED)
}

pub fn activity(settings: &Settings) -> RecordFile<Activity> {
    RecordFile::volatile(settings, "activity.json")
}

/// It is under /run, because the fault may be that the disk cannot be written.
pub fn fault(settings: &Settings) -> RecordFile<Fault> {
    RecordFile::volatile(settings, "fault.json")
}

/// The facts without the checkpoint, and what is damaged. Damage never stops an update.
pub fn load_facts(settings: &Settings) -> Result<(Facts, Vec<String>)> {
    let (mut facts, mut damage) = (Facts::default(), Vec::new());
    match state(settings).load_unless_damaged()? {
        Ok(record) => facts.record = record.unwrap_or_default(),
        Err(error) => {
            facts.record_damaged = true;
            damage.push(format!("{error}; it counts as an unfinished attempt"));
        }
    }
    match pause(settings).load_unless_damaged()? {
        Ok(pause) => facts.pause = pause,
        Err(error) => damage.push(format!("{error}; updates are not paused")),
    }
    Ok((facts, damage))
}

/// Replaces the record on disk, and then the one in `facts`.
pub fn store(settings: &Settings, facts: &mut Facts, record: Record) -> Result<()> {
    state(settings).store(&record)?;
    facts.record = record;
    facts.record_damaged = false;
    Ok(())
}

/// The record's attempt, if the `check` that runs it is still alive.
pub fn attempt_in_progress(record: &Record) -> Option<&Attempt> {
    record.attempt.as_ref().filter(|it| is_supervised(it))
}

/// Whether an attempt or a mend is under way.
pub fn is_at_work(record: &Record) -> bool {
    record.attempt.iter().chain(&record.mend).any(is_supervised)
}

fn is_supervised(attempt: &Attempt) -> bool {
    attempt
        .run()
        .is_some_and(|run| process::is_alive(&run.supervisor))
}

impl<T: Serialize + DeserializeOwned> RecordFile<T> {
    pub fn new(settings: &Settings, name: &str, writer: Writer) -> Self {
        let path = settings.root.join(paths::RECORDS).join(name);
        Self {
            path,
            writer,
            content: PhantomData,
        }
    }

    /// A record under /run, which a boot forgets.
    pub fn volatile(settings: &Settings, name: &str) -> Self {
        Self {
            path: settings
                .root
                .join(&format!("{}.{name}", paths::VOLATILE_RECORDS)),
            writer: atomic::VOLATILE,
            content: PhantomData,
        }
    }

    pub fn load(&self) -> Result<Option<T>> {
        let load = || -> io::Result<_> {
            let content = file::read(&self.path, MAX_BYTES)?;
            Ok(content
                .map(|content| parse_object(&content.bytes))
                .transpose()?)
        };
        load().map_err(Error::local("read the record", &self.path))
    }

    /// The inner error is damage. A lack of descriptors says nothing of the file, so it is the outer one.
    pub fn load_unless_damaged(&self) -> Result<Result<Option<T>>> {
        match self.load() {
            Err(Error::Local {
                source,
                operation,
                path,
            }) if exhausted(&source).is_some() => Err(Error::Local {
                operation,
                path,
                source,
            }),
            loaded => Ok(loaded),
        }
    }

    pub fn store(&self, value: &T) -> Result<()> {
        let store = || {
            let mut text = serde_json::to_vec(value)?;
            text.push(b'\n');
            if text.len() as u64 > MAX_BYTES {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
            atomic::create_parents(&self.path)?;
            self.clear_directory_in_the_way()?;
            self.writer.replace(&self.path, &text)
        };
        store().map_err(Error::local("write the record", &self.path))
    }

    /// Whether there was one.
    pub fn remove(&self) -> Result<bool> {
        (self
            .clear_directory_in_the_way()
            .and_then(|()| atomic::remove(&self.path)))
        .map_err(Error::local("remove the record", &self.path))
    }

    /// The one kind of damage that a rename cannot replace.
    fn clear_directory_in_the_way(&self) -> io::Result<()> {
        if self.path.is_dir() {
            std::fs::remove_dir_all(&self.path)
        } else {
            Ok(())
        }
    }
}
