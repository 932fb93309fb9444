//! The file server's clock. The ages of its files are measured by it, because no other need agree.

use nix::sys::statfs::{NFS_SUPER_MAGIC, statfs};

use crate::base::time::Timestamp;
use crate::config::Settings;
use crate::sys::{self, file, worker};

/// `None` if the server is another machine and this user may not write there.
pub fn now(settings: &Settings) -> Option<Timestamp> {
    let directory = file::directory_of(&settings.trigger_file);
    let ask = || match tempfile::tempfile_in(directory).and_then(|file| file.metadata()) {
        Ok(metadata) => Ok(Some(file::modified_at(&metadata).into())),
        Err(_) => Ok((statfs(directory)?.filesystem_type() != NFS_SUPER_MAGIC).then(sys::now)),
    };
    worker::run(settings.limit(directory), ask).ok()?
}
