//! Filesystems, as the cookbook describes them and as the kernel shows them.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::disk::Disk;

/// Each directory's filesystem. `fs-a` is EFS, with TLS if its id says so. `fs-b@name` is Lustre,
/// `fs-z:vol1` is OpenZFS, and `fs-bad` can never be mounted.
pub type Storage = BTreeMap<String, String>;

pub const CHOICES: [(&str, [&str; 3]); 4] = [
    ("/a", ["fs-a1", "fs-a2", "fs-atls"]),
    ("/a/home", ["fs-h1", "fs-h2", "fs-y:home"]),
    ("/b", ["fs-btls", "fs-b@name", BAD]),
    ("/d", ["fs-z:vol1", "fs-z:vol2", "fs-d"]),
];
/// Every version has it. The cookbook removes its line with that of `vol1`.
pub const CONSTANT: (&str, &str) = ("/e", "fs-z:vol10");
pub const BAD: &str = "fs-bad";
/// `mount` refuses a line with this option, until the node has a file of this name.
pub const UNMOUNTABLE: &str = "x-unmountable";
pub const LOCAL_DISK: &str = "/dev/nvme1n1";
pub const FSTAB: &str = "etc/fstab";
pub const MAPPING: &str = "etc/parallelcluster/shared_storages_data.yaml";

pub fn section(filesystem: &str) -> &'static str {
    if filesystem.contains([':', '@']) {
        "fsx"
    } else {
        "efs"
    }
}

fn fields(directory: &str, filesystem: &str) -> Vec<(&'static str, String)> {
    let fsx = |id: &str, kind: &str, server: String, name: &str, path: String| {
        vec![
            ("fsx_fs_id", id.into()),
            ("mount_dir", directory.into()),
            ("fsx_fs_type", kind.into()),
            ("fsx_dns_name", server),
            ("fsx_mount_name", name.into()),
            ("fsx_volume_junction_path", path),
        ]
    };
    if let Some((id, volume)) = filesystem.split_once(':') {
        return fsx(
            id,
            "OPENZFS",
            format!("{id}.fsx.example"),
            "",
            format!("/{volume}"),
        );
    }
    if let Some((id, name)) = filesystem.split_once('@') {
        return fsx(
            id,
            "LUSTRE",
            format!("{id}.fsx.example"),
            name,
            String::new(),
        );
    }
    vec![
        ("efs_fs_id", filesystem.into()),
        ("mount_dir", directory.into()),
        (
            "efs_encryption_in_transit",
            filesystem.contains("tls").to_string(),
        ),
    ]
}

/// The dna's lists.
pub fn attributes(storage: &Storage) -> Map<String, Value> {
    let mut lists: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (directory, filesystem) in storage {
        for (key, value) in fields(directory, filesystem) {
            let key = key.replace("mount_dir", &format!("{}_shared_dir", section(filesystem)));
            lists.entry(key + "s").or_default().push(value);
        }
    }
    lists
        .into_iter()
        .map(|(key, list)| (key, list.join(",").into()))
        .collect()
}

pub fn mapping(storage: &Storage) -> String {
    let mut text = "ebs:\nraid:\n".to_owned();
    for name in ["efs", "fsx"] {
        writeln!(text, "{name}:").unwrap();
        for (directory, filesystem) in storage.iter().filter(|it| section(it.1) == name) {
            for (index, (key, value)) in fields(directory, filesystem).iter().enumerate() {
                writeln!(
                    text,
                    "  {} {key}: {value}",
                    if index == 0 { '-' } else { ' ' }
                )
                .unwrap();
            }
        }
    }
    text
}

/// Its directories with their filesystems. One that the program has written can have two at a directory.
pub fn parse_mapping(text: &str) -> Vec<(String, String)> {
    let entry = |item: &str| {
        let value = |key: &str| {
            Some(item.split_once(key)?.1.lines().next()?.trim()).filter(|it| !it.is_empty())
        };
        let name = value("mount_name:").map(|name| format!("@{name}"));
        let volume = value("junction_path:").map(|path| path.replace('/', ":"));
        (
            value("mount_dir:").unwrap().to_owned(),
            value("fs_id:").unwrap().to_owned() + &name.or(volume).unwrap_or_default(),
        )
    };
    text.split("  - ").skip(1).map(entry).collect()
}

/// A line of /etc/fstab.
#[derive(Clone, PartialEq)]
pub struct Line {
    pub device: String,
    pub directory: String,
    pub kind: String,
    pub options: String,
}

impl Line {
    /// As the cookbook writes it.
    pub fn of(directory: &str, filesystem: &str) -> Self {
        let (device, kind, options) = match (filesystem.split_once(':'), filesystem.split_once('@'))
        {
            (Some((id, volume)), _) => {
                (format!("{id}.fsx.example:/{volume}"), "nfs", "nfsvers=4.2")
            }
            (_, Some((id, name))) => (
                format!("{id}.fsx.example@tcp:/{name}"),
                "lustre",
                "defaults,_netdev,flock,user_xattr,noatime,noauto,x-systemd.automount",
            ),
            _ if filesystem == LOCAL_DISK => (filesystem.to_owned(), "ext4", "noatime"),
            _ if filesystem.contains("tls") => {
                (format!("{filesystem}:/"), "efs", "_netdev,noresvport,tls")
            }
            _ => (format!("{filesystem}:/"), "efs", "_netdev,noresvport"),
        };
        Self {
            device,
            directory: directory.into(),
            kind: kind.into(),
            options: options.into(),
        }
    }

    pub fn filesystem(&self) -> String {
        self.device
            .replace(".fsx.example@tcp:/", "@")
            .replace(".fsx.example:/", ":")
            .replace(":/", "")
    }

    pub fn can_mount(&self) -> bool {
        self.filesystem() != BAD && !self.options.contains(UNMOUNTABLE)
    }

    pub fn mounts_on(&self, disk: &Disk) -> bool {
        self.can_mount() || (self.filesystem() != BAD && disk.has(UNMOUNTABLE))
    }

    pub fn read_all(disk: &Disk) -> Vec<Self> {
        let parse = |line: &str| {
            let mut words = line.split(' ').map(str::to_owned);
            Some(Self {
                device: words.next()?,
                directory: words.next()?,
                kind: words.next()?,
                options: words.next()?,
            })
        };
        disk.read(FSTAB).lines().filter_map(parse).collect()
    }

    pub fn edit_all(disk: &Disk, change: impl FnOnce(&mut Vec<Self>)) {
        let mut lines = Self::read_all(disk);
        change(&mut lines);
        let text = |it: &Self| {
            format!(
                "{} {} {} {} 0 0\n",
                it.device, it.directory, it.kind, it.options
            )
        };
        disk.write(FSTAB, lines.iter().map(text).collect::<String>());
    }

    /// Replaces the line of the same device and directory, or appends this one, as Chef does.
    pub fn enable(self, disk: &Disk) {
        Self::edit_all(disk, |lines| {
            match lines
                .iter_mut()
                .find(|it| (&it.device, &it.directory) == (&self.device, &self.directory))
            {
                Some(line) => *line = self,
                None => lines.push(self),
            }
        });
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub id: u32,
    parent: u32,
    pub directory: String,
    pub filesystem: String,
}

/// What is really mounted, the oldest first.
#[derive(Default, Serialize, Deserialize)]
pub struct Kernel {
    pub mounts: Vec<Mount>,
    count: u32,
}

pub fn is_within(directory: &str, above: &str) -> bool {
    std::path::Path::new(directory).starts_with(above)
}

impl Kernel {
    pub fn read(disk: &Disk) -> Self {
        serde_json::from_str(&disk.read("kernel")).unwrap_or_default()
    }

    /// The mount in which a look into `directory` ends.
    fn holder(&self, directory: &str) -> Option<&Mount> {
        self.mounts
            .iter()
            .rfind(|it| is_within(directory, &it.directory))
    }

    pub fn at(&self, directory: &str) -> Option<&Mount> {
        self.holder(directory)
            .filter(|it| it.directory == directory)
    }

    pub fn shows(&self, directory: &str, filesystem: &str) -> bool {
        self.at(directory)
            .is_some_and(|it| it.filesystem == filesystem)
    }

    pub fn mount(disk: &Disk, directory: &str, filesystem: &str) {
        let mut kernel = Self::read(disk);
        kernel.count += 1;
        let (id, parent) = (
            100 + kernel.count,
            kernel.holder(directory).map_or(1, |it| it.id),
        );
        kernel.mounts.push(Mount {
            id,
            parent,
            directory: directory.into(),
            filesystem: filesystem.into(),
        });
        let _ = std::fs::create_dir_all(disk.path(directory));
        if filesystem.contains("tls") {
            let state = format!(
                "var/run/efs/{filesystem}{}.{id}",
                directory.replace('/', ".")
            );
            disk.write(&state, r#"{"certificate": "c"}"#);
        }
        kernel.write(disk);
    }

    /// Lazily, so the mounts beneath go too. Returns all that went.
    pub fn unmount(disk: &Disk, directory: &str) -> Vec<Mount> {
        let mut kernel = Self::read(disk);
        let top = kernel.at(directory).map_or(u32::MAX, |it| it.id);
        let goes = |it: &mut Mount| it.id >= top && is_within(&it.directory, directory);
        let gone = kernel.mounts.extract_if(.., goes).collect();
        kernel.write(disk);
        gone
    }

    pub fn boot(disk: &Disk) {
        Self {
            mounts: Vec::new(),
            ..Self::read(disk)
        }
        .write(disk);
        let mut lines = Line::read_all(disk);
        lines.sort_by(|a, b| a.directory.cmp(&b.directory));
        lines.dedup_by_key(|line| line.directory.clone());
        for line in lines.iter().filter(|line| line.mounts_on(disk)) {
            Self::mount(disk, &line.directory, &line.filesystem());
        }
    }

    fn write(&self, disk: &Disk) {
        let mut table = "1 0 259:1 / / rw shared:1 - xfs /dev/root rw\n".to_owned();
        for Mount {
            id,
            parent,
            directory,
            filesystem,
        } in &self.mounts
        {
            let line = Line::of(directory, filesystem);
            let source = match line.kind.as_str() {
                "efs" if filesystem.contains("tls") => "nfs4 127.0.0.1:/".to_owned(),
                "efs" => format!("nfs4 {filesystem}.efs.us-east-1.amazonaws.com:/"),
                "lustre" => "lustre 10.0.0.1@tcp:/name".to_owned(),
                kind => format!("{kind} {}", line.device),
            };
            writeln!(
                table,
                "{id} {parent} 0:50 / {directory} rw - {source} rw,port={id}"
            )
            .unwrap();
        }
        disk.write("proc/self/mountinfo", table);
        disk.write("kernel", serde_json::to_string(self).unwrap());
    }
}
