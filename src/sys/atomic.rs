//! The one file writer: temporary file, fsync, rename, directory fsync.

use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::sys::failpoint;
use crate::sys::file::{self, directory_of, if_present};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

impl From<&Metadata> for Ownership {
    fn from(metadata: &Metadata) -> Self {
        Self {
            mode: metadata.mode() & 0o7777,
            uid: metadata.uid(),
            gid: metadata.gid(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Writer {
    mode: u32,
    owner: Option<(u32, u32)>,
    durable: bool,
    contended: bool,
    modified_at: Option<SystemTime>,
}

pub const PUBLIC: Writer = Writer {
    mode: 0o644,
    owner: None,
    durable: true,
    contended: false,
    modified_at: None,
};
pub const PRIVATE: Writer = Writer {
    mode: 0o600,
    ..PUBLIC
};
/// For a file that is written without the lock.
pub const CONTENDED: Writer = Writer {
    contended: true,
    ..PUBLIC
};
/// For a file that every tick writes afresh.
pub const VOLATILE: Writer = Writer {
    durable: false,
    ..PUBLIC
};

/// Content that is on disk and lacks only its name. Dropping it changes nothing.
pub struct Staged<'a> {
    temporary: NamedTempFile,
    path: &'a Path,
    durable: bool,
}

impl Writer {
    pub fn keeping(Ownership { mode, uid, gid }: Ownership) -> Self {
        Self {
            mode,
            owner: Some((uid, gid)),
            ..PUBLIC
        }
    }

    /// The same writer, but with the mode and owner of the file at `path`, if there is one.
    pub fn like(self, path: &Path) -> Self {
        match path.metadata() {
            Ok(metadata) => Self {
                contended: self.contended,
                ..Self::keeping((&metadata).into())
            },
            Err(_) => self,
        }
    }

    /// The same writer, for a file that only its owner may read.
    pub fn private(self) -> Self {
        Self {
            mode: PRIVATE.mode,
            ..self
        }
    }

    pub fn is_private(self) -> bool {
        self.mode == PRIVATE.mode
    }

    /// The same writer, for a file that must seem no newer than it was.
    pub fn dated(self, time: SystemTime) -> Self {
        Self {
            modified_at: Some(time),
            ..self
        }
    }

    pub fn replace(self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.stage(path, bytes)?.commit()
    }

    /// For another program's file, which may be missing, or a symbolic link, even one to nothing.
    pub fn replace_through_links(self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let follow = |link: &PathBuf| Some(directory_of(link).join(link.read_link().ok()?));
        let links = std::iter::successors(Some(path.to_owned()), follow).take(40);
        let target = links.last().unwrap_or_default();
        create_parents(&target)?;
        self.replace(&target, bytes)
    }

    pub fn stage<'a>(self, path: &'a Path, bytes: &[u8]) -> io::Result<Staged<'a>> {
        let mut temporary = self.create_temporary(path)?;
        failpoint::reach("write", path)?;
        let file = temporary.as_file_mut();
        file.write_all(bytes)?;
        if let Some((uid, gid)) = self.owner {
            fchown(&*file, Some(uid), Some(gid))?;
        }
        file.set_permissions(Permissions::from_mode(self.mode))?;
        if let Some(time) = self.modified_at {
            file.set_modified(time)?;
        }
        if self.durable {
            file.sync_all()?;
        }
        Ok(Staged {
            temporary,
            path,
            durable: self.durable,
        })
    }

    /// A sole writer reuses one name, so that kills leave no growing pile of temporary files.
    fn create_temporary(self, path: &Path) -> io::Result<NamedTempFile> {
        let mut name = OsString::from(".");
        name.push(path.file_name().unwrap_or_default());
        name.push(".tmp");
        if !self.contended {
            if_present(fs::remove_file(path.with_file_name(&name)))?;
        }
        let random_bytes = if self.contended { 6 } else { 0 };
        tempfile::Builder::new()
            .prefix(&name)
            .rand_bytes(random_bytes)
            .tempfile_in(directory_of(path))
    }
}

impl Staged<'_> {
    /// As `commit`, but it fails if the name is taken.
    pub fn link(self) -> io::Result<()> {
        fs::hard_link(self.temporary.path(), self.path)
    }

    pub fn commit(self) -> io::Result<()> {
        failpoint::reach("rename", self.path)?;
        self.temporary.persist(self.path)?;
        if self.durable {
            sync_name(self.path)
        } else {
            Ok(())
        }
    }
}

/// Replaces another program's file with what `change` makes of its present content. It keeps the
/// file's owner, mode and extended attributes, and a link to it.
pub fn edit(path: &Path, limit: u64, change: impl Fn(&[u8]) -> Vec<u8>) -> io::Result<()> {
    // Other writers take no lock, so the file is read again after the slow fsync.
    for _ in 0..5 {
        let Some(before) = file::read(path, limit)? else {
            return PUBLIC.replace_through_links(path, &change(&[]));
        };
        let target = path.canonicalize()?;
        let staged =
            Writer::keeping((&before.metadata).into()).stage(&target, &change(&before.bytes))?;
        // A filesystem without extended attributes answers with an error.
        for name in xattr::list(&target).into_iter().flatten() {
            if let Some(value) = xattr::get(&target, &name)? {
                xattr::set(staged.temporary.path(), &name, &value)?;
            }
        }
        staged.temporary.as_file().sync_all()?;
        if file::read(path, limit)?.is_some_and(|after| after.bytes == before.bytes) {
            return staged.commit();
        }
    }
    Err(io::Error::other("another program keeps changing it"))
}

/// Whether there was a file to remove.
pub fn remove(path: &Path) -> io::Result<bool> {
    failpoint::reach("remove", path)?;
    let removed = if_present(fs::remove_file(path))?.is_some();
    if removed {
        sync_name(path)?;
    }
    Ok(removed)
}

/// Durably creates the directories that lead to `path`.
pub fn create_parents(path: &Path) -> io::Result<()> {
    let missing: Vec<&Path> = path
        .ancestors()
        .skip(1)
        .take_while(|dir| !dir.exists())
        .collect();
    for directory in missing.into_iter().rev() {
        fs::create_dir_all(directory)?;
        File::open(directory_of(directory))?.sync_all()?;
    }
    Ok(())
}

fn sync_name(path: &Path) -> io::Result<()> {
    failpoint::reach("sync", path)?;
    File::open(directory_of(path))?.sync_all()
}
