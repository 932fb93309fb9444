//! Asks each filesystem whether it answers, and remembers which did not. Only workers touch a mount point.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use nix::sys::statfs::statfs;
use serde::{Deserialize, Serialize};

use crate::cluster::mount::{Mount, MountStatus};
use crate::common::context::Context;
use crate::common::json::Format;
use crate::common::records::RecordFile;
use crate::mounts::mount_point::MountPoint;
use crate::sys;
use crate::sys::worker::Worker;

/// So many are asked side by side, so that several which hang cost one timeout.
const AT_ONCE: usize = 200;

/// A directory's status, and its mount point if the right filesystem is there to be asked.
pub type Compared<'a> = (Mount, Option<&'a MountPoint>);

/// The filesystems that did not answer, by directory.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Answers {
    format: Format,
    /// That of the last heartbeat.
    half_hour: Option<i64>,
    hung: BTreeMap<String, Hung>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Hung {
    /// The answer is about this mount alone.
    row: String,
    detail: String,
}

fn answers_file(cx: &Context) -> RecordFile<Answers> {
    RecordFile::volatile(cx, "answers.json")
}

/// Stores the number of the present half hour. Returns whether that has changed it.
pub fn note_half_hour(cx: &Context, half_hour: i64) -> bool {
    let mut answers = last_answers(cx);
    answers.half_hour.replace(half_hour) != Some(half_hour) && store(cx, &answers)
}

/// Returns whether it could. Only a tick has a log, so an ordinary user, who never can, hears nothing.
fn store(cx: &Context, answers: &Answers) -> bool {
    let stored = answers_file(cx).store(answers);
    stored
        .inspect_err(|error| {
            cx.log
                .warning(format_args!("{error}, so no report shows a hung mount"))
        })
        .is_ok()
}

fn last_answers(cx: &Context) -> Answers {
    answers_file(cx).load_if_usable().unwrap_or_default()
}

/// Marks the mounts that did not answer when they were last asked. This asks none.
pub fn with_last_answers(cx: &Context, mounts: Vec<Compared>) -> Vec<Mount> {
    mark(mounts, &last_answers(cx))
}

pub fn ask(cx: &Context, mounts: Vec<Compared>) -> Vec<Mount> {
    let answers = ask_all(cx, &mounts);
    mark(mounts, &answers)
}

/// As `ask`, and the answers then stand in the node's report.
pub fn ask_and_store(cx: &Context, mounts: Vec<Compared>) -> Vec<Mount> {
    let answers = ask_all(cx, &mounts);
    if last_answers(cx) != answers {
        store(cx, &answers);
    }
    mark(mounts, &answers)
}

/// As `ask_and_store`, but it sets off no automount.
pub fn ask_and_store_mounted(cx: &Context, mut mounts: Vec<Compared>) {
    mounts.retain(|(_, point)| point.is_none_or(|point| point.mounted.is_some()));
    ask_and_store(cx, mounts);
}

fn mark(mounts: Vec<Compared>, answers: &Answers) -> Vec<Mount> {
    let marked = |(mount, point): Compared| match (answers.hung.get(&mount.directory), point) {
        (Some(hung), Some(point)) if hung.row == point.row => Mount {
            status: MountStatus::Hung,
            detail: Some(hung.detail.clone()),
            ..mount
        },
        _ => mount,
    };
    mounts.into_iter().map(marked).collect()
}

/// A directory that is not asked keeps its last answer.
fn ask_all(cx: &Context, mounts: &[Compared]) -> Answers {
    let mut answers = last_answers(cx);
    let to_ask: Vec<_> = mounts
        .iter()
        .filter_map(|(mount, point)| Some((&mount.directory, (*point)?)))
        .collect();
    for some in to_ask.chunks(AT_ONCE) {
        let workers: Vec<_> = some
            .iter()
            .map(|(_, point)| start_asking(cx, point))
            .collect();
        for (&(directory, point), worker) in some.iter().zip(workers) {
            match worker.and_then(Worker::receive_last::<()>) {
                Ok(()) => _ = answers.hung.remove(directory),
                Err(error) if says_nothing(&error) => {}
                Err(error) => {
                    let hung = Hung {
                        row: point.row.clone(),
                        detail: format!("it does not answer: {error}"),
                    };
                    answers.hung.insert(directory.clone(), hung);
                }
            }
        }
    }
    answers
}

fn start_asking(cx: &Context, point: &MountPoint) -> io::Result<Worker> {
    let path = cx.path(&point.path.to_string_lossy());
    // `stat` may be answered from a cache, but `statfs` goes to the server.
    Worker::start(cx.limit(&path), |sender| {
        sender.send(statfs(&path).map(drop).map_err(io::Error::from))
    })
}

/// Whether `error` is about the directory, the node or the user, and not about the filesystem.
fn says_nothing(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
        || sys::exhausted(error).is_some()
        || (error.kind() == ErrorKind::PermissionDenied && !sys::is_root())
}
