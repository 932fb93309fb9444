//! Asks each filesystem whether it answers. Only this touches a mount point, and only from workers.

use std::io;

use nix::errno::Errno;
use nix::sys::statfs::statfs;

use super::rules::comparison::{Directory, Mount, MountStatus};
use super::sight::Sight;
use crate::config::Settings;
use crate::sys::worker::Worker;

/// All are asked at once, so that several which hang cost one timeout.
pub fn ask_each(settings: &Settings, sight: &Sight) -> Vec<Mount> {
    let ask = |directory: &Directory| {
        let path = settings.root.join(&directory.place.path.to_string_lossy());
        // `stat` may be answered from a cache, but `statfs` goes to the server.
        Worker::start(settings.limit(&path), |sender| {
            sender.send(match statfs(&path) {
                Ok(_) | Err(Errno::EACCES | Errno::ENOENT) => Ok(()),
                Err(error) => Err(error.into()),
            })
        })
    };
    let asked: Vec<_> = (sight.directories.iter())
        .filter_map(|it| {
            Some((
                it.compare()?,
                (it.has_right_mount() && !it.is_ignored).then(|| ask(it)),
            ))
        })
        .collect();
    let judged = |(mount, asked): (Mount, Option<io::Result<Worker>>)| match asked
        .map(|it| it?.receive_last::<()>())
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
