//! Reads what is at each directory. It touches no mount point, so it cannot hang.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::common::context::Context;
use crate::common::error::{Error, Result};
use crate::common::json::parse_object;
use crate::common::{paths, systemd};
use crate::mounts::comparison::Directory;
use crate::mounts::device::{Access, Device};
use crate::mounts::files::{self, MAX_BYTES, unusable};
use crate::mounts::fstab::FstabLine;
use crate::mounts::ledger::Ledger;
use crate::mounts::mount_point::MountPoint;
use crate::sys::file;
use crate::sys::mount_table::{self, Row};

const MOST_LINKS: usize = 40;
const LOCAL_TYPES: [&str; 6] = ["ext3", "ext4", "xfs", "btrfs", "tmpfs", "overlay"];

/// Each directory that the ledger names, with what the node shows there.
pub fn directories(cx: &Context, ledger: &Ledger) -> Result<Vec<Directory>> {
    let mut directories = ledger.directories(|name| {
        name == Path::new(paths::INIT_SHARED)
            || cx
                .settings
                .ignore_mounts
                .iter()
                .any(|ignored| ignored == name)
    });
    if directories.is_empty() {
        return Ok(directories);
    }
    let root = cx
        .settings
        .root
        .0
        .canonicalize()
        .map_err(Error::local("resolve", &cx.settings.root.0))?;
    // The table of another node, beneath the root, stands for the kernel's.
    let given = Some(cx.path(mount_table::PATH)).filter(|table| table.exists());
    let prefix = given.as_ref().map_or(root.as_path(), |_| Path::new("/"));
    let path = given.unwrap_or_else(|| mount_table::PATH.into());
    let text = mount_table::read(&path).map_err(Error::local("read", &path))?;
    let mut rows = mount_table::parse(&text).map_err(unusable(&path))?;
    if prefix.parent().is_some() {
        rows.retain_mut(|row| {
            beneath(prefix, &row.point)
                .map(|point| row.point = point)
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

    let mut fstab = files::read_fstab(cx)?;
    for line in &mut fstab.lines {
        if let Some(directory) = beneath(&root, &line.directory) {
            line.directory = directory;
        }
    }
    for directory in directories
        .iter_mut()
        .filter(|directory| !directory.is_ignored)
    {
        let path = resolve(&root, &directory.name, |point| {
            Some(&rows[*at(point).last()?])
        });
        let mut above: Vec<_> = path.ancestors().flat_map(at).collect();
        above.sort();
        let (mut point, port) = MountPoint::in_table(
            path,
            &above.iter().map(|index| &rows[**index]).collect::<Vec<_>>(),
        );
        if let Some(port) = port {
            add_state_file(cx, &directory.name, port, &mut point)?;
        }
        if point.has_automount {
            point.automounted = read_generated_unit(cx, &point.path)?;
        }
        let is_here = |line: &&FstabLine| [&directory.name, &point.path].contains(&&line.directory);
        point.lines = fstab.lines.iter().filter(is_here).cloned().collect();
        directory.point = point;
    }
    Ok(directories)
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
        is_remote |= mount.is_some_and(|row| !LOCAL_TYPES.contains(&row.filesystem_type));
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

/// efs-utils keeps a file `ID.DIRECTORY.PORT` for each mount through its proxy, with dots for the slashes.
fn add_state_file(cx: &Context, name: &Path, port: &str, point: &mut MountPoint) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct StateFile {
        certificate: Option<String>,
        access_point: Option<String>,
    }
    let directory = cx.path(paths::EFS_STATE);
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
    let endings = [name, &point.path]
        .map(|path| format!("{}.{port}", path.to_string_lossy().replace('/', ".")));
    for file in files.flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        let id = name.split('.').next().filter(|id| id.starts_with("fs-"));
        let (Some(id), Some(mounted)) = (id, &mut point.mounted) else {
            continue;
        };
        if !endings.iter().any(|ending| name.ends_with(ending)) {
            continue;
        }
        let path = file.path();
        if let Some(content) = file::read(&path, MAX_BYTES).map_err(Error::local("read", &path))? {
            let state: StateFile =
                parse_object(&content.bytes).map_err(|error| unusable(&path)(error.to_string()))?;
            *mounted = Device {
                access: Some(Access {
                    uses_tls: state.certificate.is_some(),
                    access_point: state.access_point.filter(|id| !id.is_empty()),
                }),
                ..Device::parse(&format!("{id}:/{}", mounted.volume))
            };
        }
    }
    Ok(())
}

fn read_generated_unit(cx: &Context, directory: &Path) -> Result<Option<Device>> {
    let path = cx
        .path(paths::GENERATED_UNITS)
        .join(systemd::unit_of(directory, "mount"));
    let content = file::read(&path, MAX_BYTES).map_err(Error::local("read", &path))?;
    let text = String::from_utf8_lossy(content.as_ref().map_or(&[], |content| &content.bytes));
    Ok(text
        .lines()
        .find_map(|line| Some(Device::parse(line.strip_prefix("What=")?.trim()))))
}
