//! Reads what is at each directory. It touches no mount point, so it cannot hang.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::rules::comparison::{Directory, Mount};
use super::rules::device::{Access, Device};
use super::rules::fstab::{Fstab, FstabLine};
use super::rules::ledger::Ledger;
use super::rules::place::Place;
use crate::base::format::parse_object;
use crate::base::mountinfo::{self, Row};
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::node::systemd;
use crate::sys::{file, mount_table};

pub const MAX_BYTES: u64 = 4 << 20;
const MOST_LINKS: usize = 40;
const LOCAL_TYPES: [&str; 6] = ["ext3", "ext4", "xfs", "btrfs", "tmpfs", "overlay"];

#[derive(Default)]
pub struct Sight {
    pub directories: Vec<Directory>,
    pub fstab: Fstab,
}

impl Sight {
    pub fn take(settings: &Settings, ledger: &Ledger) -> Result<Self> {
        let mut directories = ledger.directories(|name| {
            name == Path::new(paths::INIT_SHARED)
                || settings.ignore_mounts.iter().any(|it| it == name)
        });
        if directories.is_empty() {
            return Ok(Self::default());
        }
        let root = settings
            .root
            .0
            .canonicalize()
            .map_err(Error::local("resolve", &settings.root.0))?;
        // The table of another node, beneath the root, stands for the kernel's.
        let given = Some(settings.root.join(mount_table::PATH)).filter(|it| it.exists());
        let prefix = given.as_ref().map_or(root.as_path(), |_| Path::new("/"));
        let path = given.unwrap_or_else(|| mount_table::PATH.into());
        let text = mount_table::read(&path).map_err(Error::local("read", &path))?;
        let mut rows = mountinfo::parse(&text).map_err(unusable(&path))?;
        if prefix.parent().is_some() {
            rows.retain_mut(|row| {
                beneath(prefix, &row.point)
                    .map(|it| row.point = it)
                    .is_some()
            });
        }
        // Thousands of rows may be of containers, so they are looked up by their mount points.
        let mut by_point: HashMap<&OsStr, Vec<usize>> = HashMap::with_capacity(rows.len());
        for (index, row) in rows.iter().enumerate() {
            by_point
                .entry(row.point.as_os_str())
                .or_default()
                .push(index);
        }
        let at = |point: &Path| {
            by_point
                .get(point.as_os_str())
                .map_or(&[][..], Vec::as_slice)
        };

        let mut fstab = read_fstab(settings)?;
        for line in &mut fstab.lines {
            if let Some(directory) = beneath(&root, &line.directory) {
                line.directory = directory;
            }
        }
        for directory in directories.iter_mut().filter(|it| !it.is_ignored) {
            let path = resolve(&root, &directory.name, |point| {
                Some(&rows[*at(point).last()?])
            });
            let mut above: Vec<_> = path.ancestors().flat_map(at).collect();
            above.sort();
            let (mut place, port) = Place::in_table(
                path,
                &above.iter().map(|it| &rows[**it]).collect::<Vec<_>>(),
            );
            if let Some(port) = port {
                add_state_file(settings, &directory.name, port, &mut place)?;
            }
            if place.has_automount {
                place.automounted = read_generated_unit(settings, &place.path)?;
            }
            let is_here =
                |line: &&FstabLine| [&directory.name, &place.path].contains(&&line.directory);
            place.lines = fstab.lines.iter().filter(is_here).cloned().collect();
            directory.place = place;
        }
        Ok(Self { directories, fstab })
    }

    pub fn compare(&self) -> Vec<Mount> {
        self.directories
            .iter()
            .filter_map(Directory::compare)
            .collect()
    }
}

pub fn unusable(path: &Path) -> impl FnOnce(String) -> Error {
    move |cause| Error::local("parse", path)(io::Error::other(cause))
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
        let mount = top(&done).filter(|_| done.parent().is_some());
        is_remote |= mount.is_some_and(|it| !LOCAL_TYPES.contains(&it.filesystem_type));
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

fn read_fstab(settings: &Settings) -> Result<Fstab> {
    let path = settings.root.join(paths::FSTAB);
    let content = file::read(&path, MAX_BYTES).map_err(Error::local("read", &path))?;
    Fstab::parse(content.map(|it| it.bytes).unwrap_or_default()).map_err(unusable(&path))
}

/// efs-utils keeps a file `ID.DIRECTORY.PORT` for each mount through its proxy, with dots for the slashes.
fn add_state_file(settings: &Settings, name: &Path, port: &str, place: &mut Place) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct StateFile {
        certificate: Option<String>,
        access_point: Option<String>,
    }
    let directory = settings.root.join(paths::EFS_STATE);
    let files = match fs::read_dir(&directory) {
        // Only root may look there. For other users the line decides.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::PermissionDenied
            ) =>
        {
            return Ok(());
        }
        files => files.map_err(Error::local("list", &directory))?,
    };
    let endings =
        [name, &place.path].map(|it| format!("{}.{port}", it.to_string_lossy().replace('/', ".")));
    for file in files.flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        let id = name.split('.').next().filter(|it| it.starts_with("fs-"));
        let (Some(id), Some(mounted)) = (
            id.filter(|_| endings.iter().any(|it| name.ends_with(it))),
            &mut place.mounted,
        ) else {
            continue;
        };
        let path = file.path();
        if let Some(content) = file::read(&path, MAX_BYTES).map_err(Error::local("read", &path))? {
            let state: StateFile =
                parse_object(&content.bytes).map_err(|error| unusable(&path)(error.to_string()))?;
            *mounted = Device {
                access: Some(Access {
                    uses_tls: state.certificate.is_some(),
                    access_point: state.access_point.filter(|it| !it.is_empty()),
                }),
                ..Device::parse(&format!("{id}:/{}", mounted.volume))
            };
        }
    }
    Ok(())
}

fn read_generated_unit(settings: &Settings, directory: &Path) -> Result<Option<Device>> {
    let path = settings
        .root
        .join(paths::GENERATED_UNITS)
        .join(systemd::unit_of(directory, "mount"));
    let content = file::read(&path, MAX_BYTES).map_err(Error::local("read", &path))?;
    let text = String::from_utf8_lossy(content.as_ref().map_or(&[], |it| &it.bytes));
    Ok(text
        .lines()
        .find_map(|it| Some(Device::parse(it.strip_prefix("What=")?.trim()))))
}
