//! The EBS volumes and the RAID array, which the head node exports. They are compared, but never owed or mended.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use crate::cluster::dna;
use crate::cluster::mount::{Mount, MountStatus};
use crate::common::context::Context;
use crate::common::json::parse_object;
use crate::common::paths;
use crate::mounts::mount_point::{MountPoint, Occupant};
use crate::sys::file;
use crate::sys::text::abridge;

const MOST_DIRECTORIES: usize = 1000;

pub struct Export {
    pub id: String,
    pub name: PathBuf,
    pub is_ignored: bool,
    pub point: MountPoint,
}

impl Export {
    pub fn compare(&self) -> Mount {
        let (status, detail) = match self.point.occupant(None, &[]) {
            _ if self.is_ignored => (MountStatus::Ignored, None),
            _ if self.point.has_export_of(&self.name) => (MountStatus::Ok, None),
            Occupant::Foreign(what) => (MountStatus::Wrong, Some(format!("{what} is in the way"))),
            _ => (
                MountStatus::Missing,
                Some("nothing is mounted there".to_owned()),
            ),
        };
        Mount {
            directory: self.name.display().to_string(),
            filesystem: self.id.clone(),
            status,
            detail,
        }
    }
}

/// The directories of the EBS volumes. Only the head node's dna names the volumes themselves, so no
/// other node's mapping lists any. The error is what stands for them in the place of a status.
pub fn ebs_directories(cx: &Context) -> Result<Vec<PathBuf>, Mount> {
    // Every tick reads this, so the rest of the dna is skipped.
    #[derive(Default, Deserialize)]
    struct Dna {
        cluster: Cluster,
    }
    #[derive(Default, Deserialize)]
    struct Cluster {
        #[serde(default)]
        ebs_shared_dirs: Value,
    }
    let path = cx.path(paths::NODE_DNA);
    let content = file::read(&path, dna::MAX_BYTES).unwrap_or_default();
    let dna: Dna = content
        .and_then(|content| parse_object(&content.bytes).ok())
        .unwrap_or_default();
    parse_directories(&dna.cluster.ebs_shared_dirs).map_err(|cause| Mount {
        directory: "ebs_shared_dirs".to_owned(),
        filesystem: "ebs".to_owned(),
        status: MountStatus::Unknown,
        detail: Some(format!(
            "cluster.ebs_shared_dirs in {} {cause}",
            path.display()
        )),
    })
}

fn parse_directories(list: &Value) -> Result<Vec<PathBuf>, String> {
    let text = match list {
        Value::Null => "",
        Value::String(text) => text,
        _ => return Err("is not a string of directories with commas between them".to_owned()),
    };
    let names = text
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty());
    let names: Vec<_> = names.take(MOST_DIRECTORIES + 1).collect();
    if names.len() > MOST_DIRECTORIES {
        return Err(format!("has more than {MOST_DIRECTORIES} directories"));
    }
    let is_unusable = |name: &&&str| {
        name.len() > 255
            || name.contains(char::is_control)
            || paths::absolute(name).parent().is_none()
    };
    match names.iter().find(is_unusable) {
        Some(name) => Err(format!(
            "has {:?}, which is no shared directory",
            abridge(name)
        )),
        None => Ok(names.into_iter().map(paths::absolute).collect()),
    }
}
