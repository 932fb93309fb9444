//! What this node knows of its jobs: the prologs' notes, the `slurmstepd` processes, and Slurm's answer.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::client;
use super::rules::running::{Answer, Asked, JobId, LONGEST_DOUBT, of_step};
use crate::config::{Settings, paths};
use crate::dna;
use crate::error::{Error, Result};
use crate::node::identity;
use crate::node::records::RecordFile;
use crate::sys::{self, atomic, file, process, worker};

/// When to ask slurmctld, which thousands of nodes share.
#[derive(Clone, Copy, PartialEq)]
pub enum Ask {
    /// It then writes nothing either.
    Never,
    /// Nor does its last answer count, which may be about this job: the one whose prolog wants to know.
    ApartFrom(JobId),
    /// Only to learn whether a noted job has ended without its epilog.
    OfNotes,
    Always,
}

/// Slurm is asked only if no `slurmstepd` has answered, and no prolog is waiting.
pub fn running(settings: &Settings, ask: Ask) -> Result<bool> {
    let Notes {
        mut noted,
        mut waiting,
    } = Notes::read(settings)?;
    if let Ask::ApartFrom(job) = ask {
        noted.retain(|it| it.0 != job);
        waiting.push(job);
    }
    let may_ask = matches!(ask, Ask::OfNotes | Ask::Always) && waiting.is_empty();
    let mut is_noted = noted.iter().any(|(_, age)| *age < LONGEST_DOUBT);
    if is_noted && !may_ask {
        return Ok(true);
    }
    if dna::own::read_or_empty(settings).is_login_node() {
        return Ok(false);
    }
    let mut steps =
        worker::run(settings.limit("/proc".as_ref()), jobs_with_steps).unwrap_or_default();
    steps.retain(|job| !waiting.contains(job));
    for (job, age) in noted.iter().filter(|_| may_ask) {
        if steps.contains(job) {
            let _ = fs::File::open(note_path(settings, *job))
                .and_then(|it| it.set_modified(SystemTime::now()));
        } else if *age >= LONGEST_DOUBT {
            forget(settings, |it| it == *job)?;
        }
    }
    if !steps.is_empty() || !waiting.is_empty() {
        return Ok(!steps.is_empty());
    }

    let (record, now) = (RecordFile::volatile(settings, "asked.json"), sys::now());
    let mut asked: Option<Asked> = record.load().ok().flatten();
    let epilog = epilog_path(settings).metadata();
    let epilog_at = epilog
        .map(|it| file::modified_at(&it).into())
        .unwrap_or_default();
    if !asked.as_ref().is_some_and(|it| it.holds(epilog_at, now)) {
        if !may_ask || (ask == Ask::OfNotes && !is_noted) || !client::has(settings, "sinfo") {
            return Ok(is_noted);
        }
        let answer = ask_slurm(settings);
        asked = Asked::after(asked.as_ref(), answer, epilog_at, now);
        match &asked {
            Some(asked) => record.store(asked)?,
            None => _ = record.remove()?,
        }
        if answer == Some(Answer::Idle) {
            // A note that was made meanwhile is of a job that began after the answer.
            forget(settings, |job| noted.iter().any(|it| it.0 == job))?;
            return Ok(are_noted(settings));
        }
        is_noted |= answer.is_some();
    }
    Ok(is_noted || asked.is_some_and(|it| it.means_a_job(now)))
}

fn jobs_with_steps() -> io::Result<Vec<JobId>> {
    let job = |pid: i32| {
        // The command line of a user's process can hang with the mount that it uses.
        fs::metadata(format!("/proc/{pid}"))
            .ok()
            .filter(|it| it.uid() == 0)?;
        let job = of_step(&process::command_line(pid).ok()?.join(" "))?;
        (process::real_user(pid)? == 0).then_some(job)
    };
    Ok(process::all_ids()?.into_iter().filter_map(job).collect())
}

/// `squeue` would fetch every node, whatever its arguments.
fn ask_slurm(settings: &Settings) -> Option<Answer> {
    let node = identity::name(settings);
    let arguments = [
        "-h",
        "-a",
        "-N",
        "-n",
        node.as_str(),
        "-O",
        "CPUsState,StateComplete",
    ];
    Answer::parse(&client::ask(settings, "sinfo", &arguments).ok()?)
}

#[derive(Default)]
struct Notes {
    /// Each with the time since its prolog, or since its `slurmstepd` was last seen.
    noted: Vec<(JobId, Duration)>,
    /// The jobs whose prologs are still alive.
    waiting: Vec<JobId>,
}

impl Notes {
    fn read(settings: &Settings) -> Result<Self> {
        let directory = settings.root.join(paths::JOBS);
        let entries = file::if_present(fs::read_dir(&directory))
            .map_err(Error::local("list the jobs in", &directory))?;
        let mut notes = Self::default();
        for entry in entries.into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if let Ok(job) = name.parse() {
                let age = entry
                    .metadata()
                    .and_then(|it| it.modified())
                    .map(|it| it.elapsed());
                notes
                    .noted
                    .extend(age.map(|it| (job, it.unwrap_or_default())));
            } else if let Some(Ok(job)) = name.strip_suffix(".waiting").map(str::parse) {
                let prolog = serde_json::from_slice(&fs::read(entry.path()).unwrap_or_default());
                notes.waiting.extend(
                    prolog
                        .is_ok_and(|it| process::is_alive(&it))
                        .then_some::<JobId>(job),
                );
            }
        }
        Ok(notes)
    }
}

pub fn are_noted(settings: &Settings) -> bool {
    Notes::read(settings).is_ok_and(|it| !it.noted.is_empty())
}

pub fn note(settings: &Settings, job: JobId) -> Result<()> {
    write(&note_path(settings, job), b"")
}

pub fn forget(settings: &Settings, has_ended: impl Fn(JobId) -> bool) -> Result<()> {
    for (job, _) in Notes::read(settings)?
        .noted
        .into_iter()
        .filter(|it| has_ended(it.0))
    {
        let path = note_path(settings, job);
        file::if_present(fs::remove_file(&path)).map_err(Error::local("remove", &path))?;
    }
    let _ = connect_to_sleeper(settings).and_then(|socket| socket.send(&[0]));
    Ok(())
}

pub fn note_epilog(settings: &Settings, job: JobId) -> Result<()> {
    let noted = write(&epilog_path(settings), b"\n");
    let _ = fs::remove_file(waiting_path(settings, job));
    forget(settings, |it| it == job).and(noted)
}

/// It fails unless the service is asleep.
pub fn connect_to_sleeper(settings: &Settings) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket
        .connect(settings.root.join(paths::SLEEPER))
        .map(|()| socket)
}

/// While this lasts, no tick asks Slurm, and the job counts only if it is noted.
pub struct Waiting(PathBuf);

impl Waiting {
    pub fn begin(settings: &Settings, job: JobId) -> Result<Self> {
        let path = waiting_path(settings, job);
        let prolog = process::identify(std::process::id()).map_err(Error::local("write", &path))?;
        write(&path, &serde_json::to_vec(&prolog).unwrap_or_default()).map(|()| Self(path))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn note_path(settings: &Settings, job: JobId) -> PathBuf {
    settings.root.join(paths::JOBS).join(job.to_string())
}

fn waiting_path(settings: &Settings, job: JobId) -> PathBuf {
    note_path(settings, job).with_extension("waiting")
}

fn epilog_path(settings: &Settings) -> PathBuf {
    settings.root.join(paths::LAST_EPILOG)
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    atomic::create_parents(path)
        .and_then(|()| fs::write(path, bytes))
        .map_err(Error::local("write", path))
}
