//! The lock that lets one run at a time change the node.

use std::fs::{File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fs2::FileExt;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};

use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::sys::{atomic, process};

/// Whoever can open the file can hold the lock, and so stop all updates.
const MODE: u32 = 0o600;

/// Held until it is dropped or the process dies.
pub struct Lock(File);

impl Lock {
    pub fn take(settings: &Settings) -> Result<Self> {
        Self::take_with(settings.root.join(paths::LOCK), FileExt::try_lock_exclusive)
    }

    pub fn wait_for(settings: &Settings) -> Result<Self> {
        Self::take_with(settings.root.join(paths::LOCK), FileExt::lock_exclusive)
    }

    /// For the other locks in `paths`.
    pub fn take_within(settings: &Settings, name: &str, patience: Duration) -> Result<Self> {
        let deadline = Instant::now() + patience;
        Self::take_with(settings.root.join(name), |file| {
            loop {
                match FileExt::try_lock_exclusive(file) {
                    Err(error)
                        if error.kind() == ErrorKind::WouldBlock && Instant::now() < deadline =>
                    {
                        std::thread::sleep(Duration::from_millis(20))
                    }
                    taken => return taken,
                }
            }
        })
    }

    fn take_with(path: PathBuf, lock: impl Fn(&File) -> io::Result<()>) -> Result<Self> {
        let file = open(&path).map_err(Error::local("open the lock", &path))?;
        match lock(&file) {
            Ok(()) => Ok(Self(file)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(Error::Busy {
                holder: holder(&path)
                    .map(|it| format!(": {it}"))
                    .unwrap_or_default(),
                path,
            }),
            Err(error) => Err(Error::local("take the lock", &path)(error)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that has just been forked still has its copy.
        let _ = FileExt::unlock(&self.0);
    }
}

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
        let mut targets = files.flatten().filter_map(|it| it.path().read_link().ok());
        targets.any(|it| it.file_name() == path.file_name())
    };
    let locks = procfs::locks()
        .ok()?
        .into_iter()
        .filter(|it| it.inode == inode);
    let pid = locks.filter_map(|it| it.pid).find(has_it_open)?;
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
