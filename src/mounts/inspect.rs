//! Reads what is at each directory. It touches no mount point, so it cannot hang.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::cluster::mount::Mount;
use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::json::parse_object;
use crate::common::{paths, systemd};
use crate::mounts::comparison::Directory;
use crate::mounts::device::{Access, Device};
use crate::mounts::exports::{self, Export};
use crate::mounts::files;
use crate::mounts::fstab::{self, FstabLine};
use crate::mounts::mount_point::{self, MountPoint};
use crate::mounts::origins::Origins;
use crate::sys::file;
use crate::sys::mount_table::{self, Row};
use crate::update::ledger::{Ledger, Mapping};

const MOST_LINKS: usize = 40;

#[derive(Default)]
pub struct Inspection {
    pub directories: Vec<Directory>,
    pub exports: Vec<Export>,
    /// What stands for the EBS volumes, if the dna's list of them is unusable.
    pub unknown_exports: Option<Mount>,
    /// A file beside the kernel's table that cannot be read, such as /etc/fstab. Nothing is mended without it.
    pub problem: Option<String>,
}

/// Each directory that the ledger names, with what the node shows there.
pub fn inspect(cx: &Context, ledger: &Ledger) -> Result<Inspection> {
    let is_ignored = |name: &Path| {
        name == Path::new(paths::INIT_SHARED)
            || cx
                .settings
                .ignore_mounts
                .iter()
                .any(|ignored| ignored == name)
    };
    let mut directories = ledger.directories(is_ignored);
    let mut exported = ledger
        .mapping
        .as_ref()
        .map(Mapping::exports)
        .unwrap_or_default();
    let in_dna = exports::ebs_directories(cx);
    for name in in_dna.iter().flatten() {
        if exported.iter().all(|(_, listed)| listed != name) {
            exported.push(("ebs".to_owned(), name.clone()));
        }
    }
    let unknown_exports = in_dna.err();
    if directories.is_empty() && exported.is_empty() {
        return Ok(Inspection {
            unknown_exports,
            ..Inspection::default()
        });
    }
    let root = &cx.settings.root.0;
    let root = root.canonicalize().map_err(Error::local("resolve", root))?;
    // The table of another node, beneath the root, stands for the kernel's.
    let given = cx.path(mount_table::PATH);
    let (path, prefix) = if given.exists() {
        (given, Path::new("/"))
    } else {
        (mount_table::PATH.into(), root.as_path())
    };
    let text = mount_table::read(&path).map_err(Error::local("read", &path))?;
    let mut rows = mount_table::parse(&text).map_err(files::unusable(&path))?;
    if prefix.parent().is_some() {
        rows.retain_mut(|row| {
            beneath(prefix, &row.point)
                .map(|point| row.point = point)
                .is_some()
        });
    }
    let table = Table::new(&root, &rows);

    let mut sources = Sources::read(cx, &root);
    for directory in directories
        .iter_mut()
        .filter(|directory| !directory.is_ignored)
    {
        let (point, port) = table.mount_point(&directory.name);
        directory.point = point;
        sources.complete(cx, directory, port);
    }
    Origins::read_for(cx, &directories).apply(&mut directories);
    uncover(&mut directories);
    let export = |(id, name): (String, PathBuf)| Export {
        id,
        is_ignored: is_ignored(&name),
        point: table.mount_point(&name).0,
        name,
    };
    Ok(Inspection {
        directories,
        exports: exported.into_iter().map(export).collect(),
        unknown_exports,
        problem: sources.problem,
    })
}

/// A directory that a wanted filesystem covers is an empty one within that filesystem.
fn uncover(directories: &mut [Directory]) {
    if directories
        .iter()
        .all(|directory| directory.point.covered_by.is_none())
    {
        return;
    }
    let right = directories
        .iter()
        .filter(|directory| directory.has_right_mount());
    let right: HashSet<_> = right
        .map(|directory| directory.point.path.clone())
        .collect();
    for Directory { point, .. } in directories {
        if point
            .covered_by
            .take_if(|above| right.contains(above))
            .is_some()
        {
            (point.mounted, point.has_automount) = (None, false);
        }
    }
}

/// The kernel's rows. Thousands may be of containers, so they are looked up by their mount points.
struct Table<'a> {
    root: &'a Path,
    rows: &'a [Row<'a>],
    by_point: HashMap<&'a OsStr, Vec<usize>>,
}

impl<'a> Table<'a> {
    fn new(root: &'a Path, rows: &'a [Row<'a>]) -> Self {
        let mut by_point: HashMap<_, Vec<_>> = HashMap::with_capacity(rows.len());
        for (index, row) in rows.iter().enumerate() {
            by_point
                .entry(row.point.as_os_str())
                .or_default()
                .push(index);
        }
        Self {
            root,
            rows,
            by_point,
        }
    }

    fn at(&self, point: &Path) -> &[usize] {
        self.by_point
            .get(point.as_os_str())
            .map_or(&[], Vec::as_slice)
    }

    fn mount_point(&self, name: &Path) -> (MountPoint, Option<&'a str>) {
        let path = resolve(self.root, name, |point| {
            Some(&self.rows[*self.at(point).last()?])
        });
        let mut above: Vec<_> = path.ancestors().flat_map(|point| self.at(point)).collect();
        above.sort();
        let rows: Vec<_> = above.into_iter().map(|index| &self.rows[*index]).collect();
        MountPoint::in_table(path, &rows)
    }
}

/// What names a filesystem where the kernel's table does not.
#[derive(Default)]
struct Sources {
    lines: Vec<FstabLine>,
    lines_by_directory: HashMap<PathBuf, Vec<usize>>,
    /// efs-utils keeps a file `ID.DIRECTORY.PORT` for each mount through its proxy, with dots for the
    /// slashes. These are their ids, by the rest of their names.
    efs_ids: Option<HashMap<String, String>>,
    problem: Option<String>,
}

impl Sources {
    fn read(cx: &Context, root: &Path) -> Self {
        let mut sources = Self::default();
        let bytes = sources.or_note(files::read(&cx.path(paths::FSTAB)));
        sources.lines = fstab::parse(&bytes.unwrap_or_default());
        for (index, line) in sources.lines.iter_mut().enumerate() {
            if let Some(directory) = beneath(root, &line.directory) {
                line.directory = directory;
            }
            sources
                .lines_by_directory
                .entry(line.directory.clone())
                .or_default()
                .push(index);
        }
        sources
    }

    fn or_note<T: Default>(&mut self, read: Result<T>) -> T {
        read.unwrap_or_else(|error| {
            self.problem.get_or_insert(error.to_string());
            T::default()
        })
    }

    /// `port` is that of a mount through efs-utils' proxy.
    fn complete(
        &mut self,
        cx: &Context,
        Directory { name, point, .. }: &mut Directory,
        port: Option<&str>,
    ) {
        let spellings = [name.as_path(), &point.path];
        let lines: BTreeSet<_> = spellings
            .iter()
            .filter_map(|path| self.lines_by_directory.get(*path))
            .flatten()
            .collect();
        point.lines = lines
            .into_iter()
            .map(|index| self.lines[*index].clone())
            .collect();
        if let (Some(port), Some(mounted)) = (port, &mut point.mounted) {
            let endings = spellings
                .map(|path| format!("{}.{port}", path.to_string_lossy().replace('/', ".")));
            let read = self.read_efs_state(cx, &endings, &mounted.volume);
            if let Some(device) = self.or_note(read) {
                *mounted = device;
            }
        }
        if point.has_automount {
            point.automounted = self.or_note(read_generated_unit(cx, &point.path));
        }
    }

    fn read_efs_state(
        &mut self,
        cx: &Context,
        endings: &[String],
        volume: &str,
    ) -> Result<Option<Device>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct StateFile {
            certificate: Option<String>,
            access_point: Option<String>,
        }
        let directory = cx.path(paths::EFS_STATE);
        let ids = match &self.efs_ids {
            Some(ids) => ids,
            None => self.efs_ids.insert(list_efs_ids(&directory)?),
        };
        let Some((ending, id)) = endings.iter().find_map(|ending| ids.get_key_value(ending)) else {
            return Ok(None);
        };
        let path = directory.join(format!("{id}{ending}"));
        let Some(bytes) = files::read(&path)? else {
            return Ok(None);
        };
        let state: StateFile =
            parse_object(&bytes).map_err(|error| files::unusable(&path)(error.to_string()))?;
        let access = Access {
            uses_tls: state.certificate.is_some(),
            access_point: state.access_point.filter(|id| !id.is_empty()),
        };
        Ok(Some(Device {
            access: Some(access),
            ..Device::parse(&format!("{id}:/{volume}"))
        }))
    }
}

fn list_efs_ids(directory: &Path) -> Result<HashMap<String, String>> {
    let names = match file::names(directory) {
        // Only root may look there. For other users the line decides.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Vec::new(),
        names => names.map_err(Error::local("list", directory))?,
    };
    let parts = names.iter().filter_map(|name| name.split_once('.'));
    let mounts = parts.filter(|(id, _)| id.starts_with("fs-"));
    Ok(mounts
        .map(|(id, rest)| (format!(".{rest}"), id.to_owned()))
        .collect())
}

fn beneath(root: &Path, path: &Path) -> Option<PathBuf> {
    Some(Path::new("/").join(path.strip_prefix(root).ok()?))
}

/// Follows symbolic links, but asks nothing of a mount point, or of a network filesystem on the way.
fn resolve<'a>(
    root: &Path,
    directory: &Path,
    top: impl Fn(&Path) -> Option<&'a Row<'a>>,
) -> PathBuf {
    let (mut done, mut rest) = (PathBuf::from("/"), directory.to_owned());
    let (mut links, mut is_remote) = (0, false);
    loop {
        let mut components = rest.components();
        let (first, after) = (components.next(), components.as_path());
        match first {
            None => return done,
            Some(Component::RootDir) => done = "/".into(),
            Some(Component::ParentDir) => drop(done.pop()),
            Some(Component::Normal(name)) => done.push(name),
            Some(_) => {}
        }
        let mount = if done.parent().is_some() {
            top(&done)
        } else {
            None
        };
        is_remote |= mount.is_some_and(|row| !mount_point::is_local(row.filesystem_type));
        let may_read =
            mount.is_none() && !is_remote && links < MOST_LINKS && done.parent().is_some();
        let on_disk = root.join(done.strip_prefix("/").unwrap_or(&done));
        rest = match may_read.then(|| on_disk.read_link()) {
            Some(Ok(target)) => {
                links += 1;
                done.pop();
                beneath(root, &target).unwrap_or(target).join(after)
            }
            _ => after.to_owned(),
        };
    }
}

fn read_generated_unit(cx: &Context, directory: &Path) -> Result<Option<Device>> {
    let path = cx
        .path(paths::GENERATED_UNITS)
        .join(systemd::unit_of(directory, "mount"));
    let bytes = files::read(&path)?.unwrap_or_default();
    Ok(String::from_utf8_lossy(&bytes)
        .lines()
        .find_map(|line| Some(Device::parse(line.strip_prefix("What=")?.trim()))))
}
