//! Asks each filesystem whether it answers. Only this touches a mount point, and only from workers.

use std::io;

use nix::errno::Errno;
use nix::sys::statfs::statfs;

use crate::cluster::mount::{Mount, MountStatus};
use crate::common::context::Context;
use crate::mounts::comparison::Directory;
use crate::sys::worker::Worker;

/// All are asked at once, so that several which hang cost one timeout.
pub fn ask_each(cx: &Context, directories: &[Directory]) -> Vec<Mount> {
    let ask = |directory: &Directory| {
        let path = cx.path(&directory.point.path.to_string_lossy());
        // `stat` may be answered from a cache, but `statfs` goes to the server.
        Worker::start(cx.limit(&path), |sender| {
            sender.send(match statfs(&path) {
                Ok(_) | Err(Errno::EACCES | Errno::ENOENT) => Ok(()),
                Err(error) => Err(error.into()),
            })
        })
    };
    let asked: Vec<_> = directories
        .iter()
        .filter_map(|directory| {
            Some((
                directory.compare()?,
                (directory.has_right_mount() && !directory.is_ignored).then(|| ask(directory)),
            ))
        })
        .collect();
    let judged = |(mount, asked): (Mount, Option<io::Result<Worker>>)| match asked
        .map(|worker| worker?.receive_last::<()>())
    {
        Some(Err(error)) => Mount {
            status: MountStatus::Hung,
            detail: Some(format!("it does not answer: {error}")),
            ..mount
        },
        _ => mount,
    };
    asked.into_iter().map(judged).collect()
}
