//! A directory with one JSON file for each node. Each node writes its own, and the head node reads them all.

use std::collections::HashMap;
use std::fs::{self, FileType, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use chrono::{DateTime, Utc};
use nix::sys::statfs::{NFS_SUPER_MAGIC, statfs};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::common::context::Context;
use crate::common::failure::MAX_REASON_BYTES;
use crate::common::json::parse_object;
use crate::common::node_name::NodeName;
use crate::common::root_copy::{self, Pair};
use crate::sys;
use crate::sys::atomic::Writer;
use crate::sys::file;
use crate::sys::text::shorten;
use crate::sys::time::Timestamp;
use crate::sys::worker::{self, Sender, Worker};

/// On NFS every file costs a round trip, so the readers mostly wait.
const READERS: usize = 16;

pub fn path(directory: &Path, node: &NodeName) -> PathBuf {
    directory.join(format!("{node}.json"))
}

/// Not its parents: the shared directory may be a mount that is missing.
pub fn create_in_worker(directory: &Path) -> io::Result<()> {
    match fs::create_dir(directory) {
        // NFS answers `EACCES` for one that exists, if this user could not have made it.
        Err(error) if error.kind() == ErrorKind::AlreadyExists || directory.is_dir() => Ok(()),
        created => created,
    }
}

pub fn write_in_worker<T: NodeFile>(
    directory: &Path,
    node: &NodeName,
    content: &T,
    writer: Writer,
) -> io::Result<()> {
    create_in_worker(directory)?;
    root_copy::replace(writer, &path(directory, node), T::MAX_BYTES, content)
}

/// Removes a node's file, and root's copy of it. Returns whether there was one.
pub fn remove_in_worker(path: &Path) -> io::Result<bool> {
    file::if_present(fs::remove_file(root_copy::path(path)))?;
    Ok(file::if_present(fs::remove_file(path))?.is_some())
}

/// Removes the temporary files and the lone root's copies that kills have left over an hour before `now`.
pub fn sweep_in_worker(directory: &Path, now: Timestamp) -> io::Result<()> {
    for name in file::names(directory)? {
        let path = directory.join(&name);
        let is_temporary = name.starts_with('.') && name.contains(".tmp");
        let is_lone = name.ends_with(".root") && !path.with_extension("json").try_exists()?;
        if (is_temporary || is_lone)
            && modified_at(&path).is_ok_and(|time| now.since(time) > Duration::from_hours(1))
        {
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

pub fn modified_at(path: &Path) -> io::Result<Timestamp> {
    Ok(file::modified_at(&path.symlink_metadata()?).into())
}

pub fn read_in_worker<T: NodeFile>(path: &Path) -> io::Result<Option<Pair<T>>> {
    root_copy::read(path, T::MAX_BYTES, file::read_unless_link)
}

/// Parses a node's file, and adds the private texts if this user can read them.
pub fn parse_whole<T: NodeFile>(node: &NodeName, (public, whole): Pair<T>) -> Result<T, String> {
    let parsed = T::parse(node, &public.bytes)?;
    Ok(whole.ok().flatten().unwrap_or(parsed))
}

/// Changes whenever a file does.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub modified_at: DateTime<Utc>,
    pub changed_at: DateTime<Utc>,
    inode: u64,
    size: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Stored<T> {
    /// `None` if the file could not be read, so that it is tried again.
    pub stamp: Option<Stamp>,
    pub content: Result<T, String>,
}

pub type NodeFiles<T> = HashMap<NodeName, Stored<T>>;

#[derive(Serialize, Deserialize)]
enum ReadEvent<T> {
    Working,
    Unchanged(NodeName),
    Read(NodeName, Stored<T>),
    Done,
}

pub trait NodeFile: Serialize + DeserializeOwned + Send + Sync {
    const MAX_BYTES: u64;

    fn parse(node: &NodeName, bytes: &[u8]) -> Result<Self, String>;
}

/// Leaves out the error's line and column, so that `fleet` shows all corrupt files in one row.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    parse_object(bytes).map_err(|error| {
        if error.is_data() {
            error.to_string()
        } else {
            "not valid JSON".to_owned()
        }
    })
}

/// Cuts a node's text to size, so that 10,000 bad files cannot fill the head node's memory.
pub fn cut(text: &mut String) {
    if text.len() > MAX_REASON_BYTES {
        *text = shorten(text, MAX_REASON_BYTES);
    }
}

/// Reads the files of the `wanted` nodes, except those unchanged since `known`.
/// The timeout is for each step, not for the whole listing.
pub fn read<T: NodeFile>(
    cx: &Context,
    directory: &Path,
    wanted: impl Fn(&NodeName) -> bool,
    mut known: NodeFiles<T>,
) -> io::Result<NodeFiles<T>> {
    let job = |sender: &mut Sender| {
        let listed = list(directory, || sender.send(Ok(ReadEvent::<T>::Working)));
        let read = listed.map(|mut files| {
            files.retain(|(node, _)| wanted(node));
            read_all(
                directory,
                &trusted_writers(cx, directory),
                files,
                &known,
                sender,
            );
        });
        sender.send(read.map(|()| ReadEvent::<T>::Done));
    };
    let mut worker = Worker::start(cx.limit(directory), job)?;
    let mut files = NodeFiles::with_capacity(known.len());
    loop {
        match worker.receive()? {
            ReadEvent::Working => {}
            ReadEvent::Unchanged(node) => files.extend(known.remove_entry(&node)),
            ReadEvent::Read(node, stored) => files.extend([(node, stored)]),
            ReadEvent::Done => break,
        }
    }
    worker.finish();
    Ok(files)
}

/// Whose files to believe in a directory that anyone can write to. Empty for any other directory.
fn trusted_writers(cx: &Context, directory: &Path) -> Vec<u32> {
    /// Who root is on an export with `root_squash`.
    const NOBODY: u32 = 65534;
    match directory.metadata() {
        Ok(folder) if folder.mode() & 0o002 != 0 => {
            let publisher = cx
                .settings
                .trigger_file
                .metadata()
                .map_or(0, |trigger| trigger.uid());
            vec![0, NOBODY, folder.uid(), publisher]
        }
        _ => Vec::new(),
    }
}

/// The nodes that have a file, and its type. The listing gives that at no further cost.
pub fn list(
    directory: &Path,
    mut show_progress: impl FnMut(),
) -> io::Result<Vec<(NodeName, FileType)>> {
    let entries = file::if_present(fs::read_dir(directory))?;
    let mut files = Vec::new();
    for (count, entry) in entries.into_iter().flatten().enumerate() {
        let entry = entry?;
        let name = entry.file_name();
        let node = name
            .to_str()
            .and_then(|name| name.strip_suffix(".json")?.parse().ok());
        files.extend(node.zip(file::if_present(entry.file_type())?));
        if count % 100 == 0 {
            show_progress();
        }
    }
    Ok(files)
}

fn read_all<T: NodeFile>(
    directory: &Path,
    trusted: &[u32],
    files: Vec<(NodeName, FileType)>,
    known: &NodeFiles<T>,
    sender: &mut Sender,
) {
    let readers = READERS.min(files.len());
    let (queue, sender) = (Mutex::new(files.into_iter()), Mutex::new(sender));
    let next = || queue.lock().ok()?.next();
    let reader = || {
        while let Some(file) = next() {
            let progress = read_one(directory, trusted, file, known);
            if let Ok(mut sender) = sender.lock() {
                sender.send(Ok(progress));
            }
        }
    };
    thread::scope(|scope| {
        // This thread reads too, so a limit on processes only makes the reading slower.
        for _ in 1..readers {
            if thread::Builder::new().spawn_scoped(scope, reader).is_err() {
                break;
            }
        }
        reader();
    });
}

fn read_one<T: NodeFile>(
    directory: &Path,
    trusted: &[u32],
    (node, kind): (NodeName, FileType),
    known: &NodeFiles<T>,
) -> ReadEvent<T> {
    let path = path(directory, &node);
    let stamp = known.get(&node).and_then(|stored| stored.stamp);
    if stamp.is_some_and(|stamp| stamp.matches(&path)) {
        return ReadEvent::Unchanged(node);
    }
    // Opening a device can have effects of its own.
    let pair = if kind.is_file() {
        read_in_worker(&path)
    } else {
        Err(file::not_regular())
    };
    let (stamp, content) = match pair {
        Ok(Some(pair)) => {
            let metadata = &pair.0.metadata;
            let stamp = Stamp::of(metadata);
            let is_forgeable = metadata.mode() & 0o002 != 0
                || !(trusted.is_empty() || trusted.contains(&metadata.uid()));
            let parsed = if is_forgeable {
                Err("an ordinary user can have written it".to_owned())
            } else {
                parse_whole(&node, pair)
            };
            (Some(stamp), parsed)
        }
        Ok(None) => return ReadEvent::Working,
        Err(error) => (None, Err(error.to_string())),
    };
    let content = content.map_err(|cause| shorten(&cause, 200));
    ReadEvent::Read(node, Stored { stamp, content })
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self {
            modified_at: file::modified_at(metadata),
            changed_at: file::changed_at(metadata),
            inode: metadata.ino(),
            size: metadata.len(),
        }
    }

    pub fn matches(self, path: &Path) -> bool {
        path.symlink_metadata()
            .is_ok_and(|metadata| Self::of(&metadata) == self)
    }
}

/// The file server's clock, by which the ages of its files are measured. `None` if the server is another machine and this user may not write there.
pub fn server_time(cx: &Context) -> Option<Timestamp> {
    let directory = file::directory_of(&cx.settings.trigger_file);
    let ask = || match tempfile::tempfile_in(directory).and_then(|file| file.metadata()) {
        Ok(metadata) => Ok(Some(file::modified_at(&metadata).into())),
        Err(_) => Ok((statfs(directory)?.filesystem_type() != NFS_SUPER_MAGIC).then(sys::now)),
    };
    worker::run(cx.limit(directory), ask).ok()?
}
