//! The cookbook's mapping file, the mount table and /etc/fstab.

use std::io;
use std::path::{Path, PathBuf};

use super::rules::mapping::Mapping;
use super::rules::table::{Row, Tables};
use crate::base::text::without_bom;
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::sys::atomic::{self, Writer};
use crate::sys::{file, mount_table};

const MAX_BYTES: u64 = 4 << 20;

pub fn mapping_path(settings: &Settings) -> PathBuf {
    settings.root.join(paths::STORAGE_MAPPING)
}

/// The outer error is the disk's, and the inner one says why the text is no mapping.
pub fn read_mapping(settings: &Settings) -> Result<Option<Result<Mapping, String>>> {
    let path = mapping_path(settings);
    let content = file::read(&path, MAX_BYTES).map_err(Error::local("read", &path))?;
    let unusable = |cause| format!("{} is not a storage mapping: {cause}", path.display());
    Ok(content.map(|it| Mapping::parse(&it.bytes).map_err(unusable)))
}

pub fn write_mapping(settings: &Settings, mapping: &Mapping) -> Result<()> {
    let path = mapping_path(settings);
    let write = || {
        let writer = file::if_present(path.metadata())?
            .map_or(atomic::PUBLIC, |it| Writer::keeping((&it).into()));
        writer.replace_through_links(&path, mapping.render().as_bytes())
    };
    write().map_err(Error::local("write", &path))
}

/// Directories are given as the mapping names them, without `--root`.
pub fn read_tables(settings: &Settings) -> Result<Tables> {
    let given_root = &settings.root.0;
    let real_root = given_root
        .canonicalize()
        .map_err(Error::local("resolve", given_root))?;
    let beneath_root = |path: &Path| {
        let rest = path
            .strip_prefix(&real_root)
            .or(path.strip_prefix(given_root));
        Some(Path::new("/").join(rest.ok()?))
    };
    let mounted =
        mount_table::read().map_err(Error::local("read", "/proc/self/mountinfo".as_ref()))?;
    let mounted = mounted.into_iter().filter_map(|row| {
        Some(Row {
            directory: beneath_root(&row.mount_point)?,
            device: row.mount_source.unwrap_or_default(),
            is_automount: row.fs_type == "autofs",
            uses_tls: false,
        })
    });
    let line = |line: &str| {
        let mut fields = line.split_whitespace();
        let device = fields.next().filter(|it| !it.starts_with('#'))?.to_owned();
        let directory = mount_table::unescape(fields.next()?);
        Some(Row {
            directory: beneath_root(&directory).unwrap_or(directory),
            device,
            is_automount: false,
            uses_tls: fields
                .nth(1)
                .is_some_and(|options| options.split(',').any(|it| it == "tls")),
        })
    };
    let path = settings.root.join(paths::FSTAB);
    let fstab = read_text(&path).map_err(Error::local("read", &path))?;
    Ok(Tables {
        mounted: mounted.collect(),
        fstab: fstab.lines().filter_map(line).collect(),
    })
}

fn read_text(path: &Path) -> io::Result<String> {
    let bytes = file::read(path, MAX_BYTES)?
        .map(|it| it.bytes)
        .unwrap_or_default();
    Ok(String::from_utf8_lossy(without_bom(&bytes)).into_owned())
}
