//! What this node knows of its jobs: the prologs' notes, the `slurmstepd` processes, and Slurm's answer.

pub mod sinfo;
pub mod sleeping;

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use crate::cluster::{dna, identity, slurm};
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::paths;
use crate::common::records::RecordFile;
use crate::common::values::DuringJobs;
use crate::jobs::sinfo::{Answer, Asked, JobId, LONGEST_DOUBT, of_step};
use crate::sys::{self, atomic, failpoint, file, process, worker};

/// Whether a job runs, by the notes, the `slurmstepd` processes and Slurm's last answer. This asks
/// nobody, and writes nothing. A prolog gives its `own_job`, which does not count.
pub fn known(cx: &Context, own_job: Option<JobId>) -> Result<bool> {
    let mut notes = Notes::read(cx)?;
    notes.noted.retain(|job| Some(*job) != own_job);
    notes.waiting.extend(own_job);
    if !notes.noted.is_empty() {
        return Ok(true);
    }
    if let Some(is_running) = known_without_slurm(cx, &notes) {
        return Ok(is_running);
    }
    let last = last_answer(cx).load_if_usable();
    Ok(last.is_some_and(|last| last.is_recent(sys::now()) && last.means_a_job(sys::now())))
}

/// Whether a job runs. If the node cannot tell by itself, this asks slurmctld, which thousands of
/// nodes share. It stores the answer, and drops the notes of jobs that have ended without an epilog.
pub fn ask_slurm_and_drop_ended_notes(cx: &Context) -> Result<bool> {
    let notes = Notes::read(cx)?;
    if let Some(is_running) = known_without_slurm(cx, &notes) {
        return Ok(is_running || !notes.noted.is_empty());
    }
    if !slurm::has(cx, "sinfo") {
        // Nobody can be asked, so a note counts for as long as an outage would.
        forget(cx, |job| {
            note_age(cx, job).is_some_and(|age| age >= LONGEST_DOUBT)
        })?;
        return Ok(are_noted(cx));
    }
    let (record, now) = (last_answer(cx), sys::now());
    let asked = Asked::after(record.load_if_usable().as_ref(), run_sinfo(cx), now);
    match &asked {
        Some(asked) => record.store(asked)?,
        None => _ = record.remove()?,
    }
    if asked.is_some_and(|asked| asked.means_a_job(now)) {
        return Ok(true);
    }
    // A note that was made meanwhile is of a job that began after the answer.
    forget(cx, |job| notes.noted.contains(&job))?;
    Ok(are_noted(cx))
}

/// Under `"during_jobs": "wait"`, a note whose epilog was lost would hold every update.
pub fn drop_ended_notes(cx: &Context) -> Result<()> {
    if hold_updates(cx, None) {
        ask_slurm_and_drop_ended_notes(cx)?;
    }
    Ok(())
}

/// Whether `during_jobs` is `wait`, and a prolog has noted a job other than `own_job`.
pub fn hold_updates(cx: &Context, own_job: Option<JobId>) -> bool {
    cx.settings.during_jobs == DuringJobs::Wait
        && Notes::read(cx).is_ok_and(|notes| notes.noted.iter().any(|job| Some(*job) != own_job))
}

/// `None` if only Slurm can say whether a job runs. While a prolog waits, Slurm would count its job.
fn known_without_slurm(cx: &Context, notes: &Notes) -> Option<bool> {
    if notes.noted.is_empty() && dna::is_of_login_node(cx) {
        return Some(false);
    }
    let has_step = have_steps(cx, &notes.waiting);
    (has_step || !notes.waiting.is_empty()).then_some(has_step)
}

/// Whether root has a `slurmstepd` for any job but these.
pub fn have_steps(cx: &Context, apart_from: &[JobId]) -> bool {
    // A Slurm job on the machine that runs a test must hold nothing in that test.
    if failpoint::variable("PCLUSTER_HIDE_STEPS").is_some() {
        return false;
    }
    let steps = worker::run(cx.limit("/proc".as_ref()), jobs_with_steps).unwrap_or_default();
    steps.iter().any(|job| !apart_from.contains(job))
}

fn last_answer(cx: &Context) -> RecordFile<Asked> {
    RecordFile::volatile(cx, "asked.json")
}

fn jobs_with_steps() -> io::Result<Vec<JobId>> {
    let job = |pid: i32| {
        // The command line of a user's process can hang with the mount that it uses.
        fs::metadata(format!("/proc/{pid}"))
            .ok()
            .filter(|metadata| metadata.uid() == 0)?;
        let job = of_step(&process::command_line(pid).ok()?.join(" "))?;
        (process::real_user(pid)? == 0).then_some(job)
    };
    Ok(process::all_ids()?.into_iter().filter_map(job).collect())
}

/// `None` if Slurm gives no answer. `squeue` would fetch every node, whatever its arguments.
fn run_sinfo(cx: &Context) -> Option<Answer> {
    let node = identity::name(cx);
    // Without a width, the state is cut at 20 characters.
    let columns = "CPUsState:60,StateComplete:500";
    let arguments = [
        "--local",
        "-h",
        "-a",
        "-N",
        "-n",
        node.as_str(),
        "-O",
        columns,
    ];
    Answer::parse(&slurm::ask(cx, "sinfo", &arguments).ok()?)
}

#[derive(Default)]
struct Notes {
    noted: Vec<JobId>,
    /// The jobs whose prologs are still alive.
    waiting: Vec<JobId>,
}

impl Notes {
    fn read(cx: &Context) -> Result<Self> {
        let directory = cx.path(paths::JOBS);
        let names =
            file::names(&directory).map_err(Error::local("list the jobs in", &directory))?;
        let mut notes = Self::default();
        for name in names {
            if let Ok(job) = name.parse() {
                notes.noted.push(job);
            } else if let Some(Ok(job)) = name.strip_suffix(".waiting").map(str::parse)
                && let Ok(prolog) =
                    serde_json::from_slice(&fs::read(directory.join(&name)).unwrap_or_default())
                && process::is_alive(&prolog)
            {
                notes.waiting.push(job);
            }
        }
        Ok(notes)
    }
}

pub fn are_noted(cx: &Context) -> bool {
    Notes::read(cx).is_ok_and(|notes| !notes.noted.is_empty())
}

pub fn note(cx: &Context, job: JobId) -> Result<()> {
    write(&note_path(cx, job), b"")
}

/// Drops the notes of the jobs that have ended, and tells the sleeping service.
pub fn forget(cx: &Context, has_ended: impl Fn(JobId) -> bool) -> Result<()> {
    for job in Notes::read(cx)?
        .noted
        .into_iter()
        .filter(|job| has_ended(*job))
    {
        let path = note_path(cx, job);
        file::if_present(fs::remove_file(&path)).map_err(Error::local("remove", &path))?;
    }
    let _ = connect_to_sleeper(cx).and_then(|socket| socket.send(&[0]));
    Ok(())
}

pub fn note_epilog(cx: &Context, job: JobId) -> Result<()> {
    let _ = fs::remove_file(waiting_path(cx, job));
    forget(cx, |noted| noted == job)
}

/// Connects to the service's socket, which works only while the service is asleep.
pub fn connect_to_sleeper(cx: &Context) -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.connect(cx.path(paths::SLEEPER)).map(|()| socket)
}

/// Marks a prolog that waits for an update. Meanwhile no tick asks Slurm, and its job counts only if it is noted.
pub struct Waiting(PathBuf);

impl Waiting {
    pub fn begin(cx: &Context, job: JobId) -> Result<Self> {
        let path = waiting_path(cx, job);
        let prolog = process::identify(std::process::id()).map_err(Error::local("write", &path))?;
        write(&path, &serde_json::to_vec(&prolog).unwrap_or_default()).map(|()| Self(path))
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

fn note_path(cx: &Context, job: JobId) -> PathBuf {
    cx.path(paths::JOBS).join(job.to_string())
}

fn note_age(cx: &Context, job: JobId) -> Option<Duration> {
    let metadata = note_path(cx, job).metadata().ok()?;
    Some(sys::now().since(file::modified_at(&metadata).into()))
}

fn waiting_path(cx: &Context, job: JobId) -> PathBuf {
    note_path(cx, job).with_extension("waiting")
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    atomic::create_parents(path)
        .and_then(|()| fs::write(path, bytes))
        .map_err(Error::local("write", path))
}
