//! The locks: one run at a time may change the node, and others can see when it is about to start work.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use fs2::FileExt;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{self, O_NOFOLLOW, O_NONBLOCK};

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::paths;
use crate::sys::{atomic, process};

/// Whoever can open the file can hold the lock, and so stop all updates.
const MODE: u32 = 0o600;

/// Held until it is dropped or the process dies.
pub struct Lock(File);

impl Lock {
    pub fn take(cx: &Context) -> Result<Self> {
        Self::take_within(cx, paths::LOCK, Duration::ZERO)
    }

    /// `name` is one of the locks in `paths`.
    pub fn take_within(cx: &Context, name: &str, patience: Duration) -> Result<Self> {
        let (path, began) = (cx.path(name), Instant::now());
        let file = open(&path).map_err(Error::local("open the lock", &path))?;
        while let Err(error) = FileExt::try_lock_exclusive(&file) {
            if error.kind() != ErrorKind::WouldBlock {
                return Err(Error::local("take the lock", &path)(error));
            }
            if began.elapsed() >= patience {
                let holder = holder(&path).map_or_else(String::new, |holder| format!(": {holder}"));
                return Err(Error::Busy { path, holder });
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Self(file))
    }

    /// Waits in the kernel, so that no other run can take the lock first.
    pub fn wait_for(cx: &Context) -> io::Result<Self> {
        let file = open(&cx.path(paths::LOCK))?;
        FileExt::lock_exclusive(&file).map(|()| Self(file))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that has just been forked still has its copy.
        let _ = FileExt::unlock(&self.0);
    }
}

/// Says that a tick is about to start an update or a mend, or runs one. A kill releases it.
///
/// The tick claims, and then reads the pause and the job notes. `pause` and the prolog write
/// theirs, and then test the claim. So one of the two always sees the other.
pub struct Claim {
    _file: File,
}

impl Claim {
    /// The caller holds the lock, so nobody else has the claim.
    pub fn take(cx: &Context) -> Result<Self> {
        let path = cx.path(paths::CLAIM);
        let take = || {
            let file = open(&path)?;
            fcntl(&file, FcntlArg::F_SETLK(&WHOLE_FILE))?;
            Ok(Self { _file: file })
        };
        take().map_err(Error::local("take the lock", &path))
    }

    /// Whether another process has the claim. A POSIX record lock can be tested without being
    /// taken, so this never gets in a tick's way.
    pub fn is_taken(cx: &Context) -> bool {
        let Ok(file) = File::open(cx.path(paths::CLAIM)) else {
            return false;
        };
        let mut lock = WHOLE_FILE;
        fcntl(&file, FcntlArg::F_GETLK(&mut lock)).is_ok() && lock.l_type == WHOLE_FILE.l_type
    }
}

const WHOLE_FILE: libc::flock = libc::flock {
    l_type: libc::F_WRLCK as libc::c_short,
    l_whence: 0,
    l_start: 0,
    l_len: 0,
    l_pid: 0,
};

pub struct Holder {
    pid: i32,
    pub is_stopped: bool,
}

/// Who has the lock at `path`, found without taking it.
pub fn holder(path: &Path) -> Option<Holder> {
    let inode = path.metadata().ok()?.ino();
    // The table's device numbers are not those of `stat` on every filesystem, so the process confirms it.
    let has_it_open = |pid: &i32| {
        let Ok(files) = std::fs::read_dir(format!("/proc/{pid}/fd")) else {
            // An ordinary user may not look at root's.
            return true;
        };
        let mut targets = files
            .flatten()
            .filter_map(|file| file.path().read_link().ok());
        targets.any(|target| target.file_name() == path.file_name())
    };
    let locks = procfs::locks()
        .ok()?
        .into_iter()
        .filter(|lock| lock.inode == inode);
    let pid = locks.filter_map(|lock| lock.pid).find(has_it_open)?;
    Some(Holder {
        pid,
        is_stopped: process::is_stopped(pid),
    })
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let pid = self.pid;
        write!(f, "process {pid}")?;
        if self.is_stopped {
            write!(
                f,
                " is stopped, and enforces no deadline until `kill -CONT {pid}`"
            )?;
        }
        Ok(())
    }
}

fn open(path: &Path) -> io::Result<File> {
    atomic::create_parents(path)?;
    let mut options = File::options();
    options.write(true).create(true).truncate(false).mode(MODE);
    let file = options.custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)?;
    if file.metadata()?.permissions().mode() & 0o777 != MODE {
        file.set_permissions(Permissions::from_mode(MODE))?;
    }
    Ok(file)
}
