//! One filesystem at one directory, as the cookbook's mapping gives it.

use std::hash::{Hash, Hasher};
use std::path::PathBuf;

use serde_json::Value;

use crate::cluster::dna::Dna;
use crate::common::paths::absolute;
use crate::common::yaml::is_null;
use crate::mounts::device::{Access, Device};
use crate::sys::mount_table;
use crate::update::ledger::Entry;

impl Entry {
    pub fn new(section: &str, item: Value) -> Result<Self, String> {
        let entry = Self {
            section: section.to_owned(),
            fields: serde_json::from_value(item).unwrap_or_default(),
        };
        if entry.id().is_empty() || entry.text("mount_dir").is_none() {
            return Err(format!(
                "an entry of {section} lacks {section}_fs_id or mount_dir"
            ));
        }
        Ok(entry)
    }

    pub fn id(&self) -> &str {
        (self.text("efs_fs_id").or(self.text("fsx_fs_id"))).unwrap_or_default()
    }

    pub fn directory(&self) -> PathBuf {
        absolute(self.text("mount_dir").unwrap_or_default())
    }

    pub fn is_efs(&self) -> bool {
        self.section == "efs"
    }

    pub fn is_lustre(&self) -> bool {
        matches!(self.text("fsx_fs_type"), Some("LUSTRE" | "FILECACHE"))
    }

    /// The type in its line of /etc/fstab.
    pub fn line_type(&self) -> &'static str {
        if self.is_efs() {
            "efs"
        } else if self.is_lustre() {
            "lustre"
        } else {
            "nfs"
        }
    }

    /// Lustre's mount name, or the path of an ONTAP or OpenZFS volume. Empty for EFS.
    pub fn volume(&self) -> &str {
        let key = if self.is_lustre() {
            "fsx_mount_name"
        } else {
            "fsx_volume_junction_path"
        };
        self.text(key).unwrap_or_default().trim_matches('/')
    }

    pub fn access(&self) -> Access {
        let uses_tls = self.text("efs_encryption_in_transit") == Some("true");
        let access_point = self
            .text("efs_access_point_id")
            .filter(|id| uses_tls && *id != "none");
        Access {
            uses_tls,
            access_point: access_point.map(str::to_owned),
        }
    }

    pub fn uses_iam(&self) -> bool {
        self.access().uses_tls && self.text("efs_iam_authorization") == Some("true")
    }

    /// Whether `device` has this filesystem's id and volume, whatever its options.
    pub fn is_named_by(&self, device: &Device) -> bool {
        let has_id = device.server.split('.').any(|label| label == self.id());
        // Two storage machines of one ONTAP filesystem share its id.
        let is_server = match self.text("fsx_dns_name") {
            Some(name) => name.eq_ignore_ascii_case(&device.server) || (self.is_lustre() && has_id),
            None => has_id,
        };
        is_server && device.is_lustre == self.is_lustre() && device.volume == self.volume()
    }

    /// Whether mounting either would give the same mount. They may still be spelled differently.
    pub fn is_same_mount(&self, other: &Self) -> bool {
        let identity = |entry: &Self| (entry.device(""), entry.access(), entry.uses_iam());
        // Each tick asks this of every wanted entry and itself.
        std::ptr::eq(self, other) || (self.id() == other.id() && identity(self) == identity(other))
    }

    /// As the cookbook names it to `mount`. Only FSx without a DNS name needs the `region`.
    pub fn device(&self, region: &str) -> String {
        let domain = match region.split('-').nth(1) {
            Some("iso") => "c2s.ic.gov",
            Some("isob") => "sc2s.sgov.gov",
            _ => "amazonaws.com",
        };
        let server = match self.text("fsx_dns_name") {
            _ if self.is_efs() => self.id().to_owned(),
            Some(name) => name.to_owned(),
            None => format!("{}.fsx.{region}.{domain}", self.id()),
        };
        let network = if self.is_lustre() { "@tcp" } else { "" };
        format!("{server}{network}:/{}", self.volume())
    }

    /// The options that the cookbook gives it.
    pub fn options(&self) -> String {
        const LUSTRE: &str = "defaults,_netdev,flock,user_xattr,noatime,noauto,x-systemd.automount";
        let Access {
            uses_tls,
            access_point,
        } = self.access();
        match self.text("fsx_fs_type") {
            Some("LUSTRE") => LUSTRE.to_owned(),
            Some("FILECACHE") => format!("{LUSTRE},x-systemd.requires=network.service"),
            Some("OPENZFS") => "nfsvers=4.2".to_owned(),
            _ if !self.is_efs() => "defaults".to_owned(),
            _ => {
                let mut options = vec!["_netdev,noresvport".to_owned()];
                options.extend(uses_tls.then(|| "tls".to_owned()));
                options.extend(self.uses_iam().then(|| "iam".to_owned()));
                options.extend(access_point.map(|id| format!("accesspoint={id}")));
                options.join(",")
            }
        }
    }

    /// The line that the cookbook would write into /etc/fstab. `None` if it needs the region, and that is unknown.
    pub fn line(&self, region: Option<&str>) -> Option<String> {
        let has_server = self.is_efs() || self.text("fsx_dns_name").is_some();
        let device = self.device(region.or(has_server.then_some(""))?);
        let directory = self.directory().display().to_string();
        let fields = [&device, &directory, self.line_type(), &self.options()];
        Some(fields.map(mount_table::escape).join(" ") + " 0 0")
    }

    /// Whether the cookbook would write this same entry again from `dna`, whose lists are named after its keys.
    pub fn is_in(&self, dna: &Dna) -> bool {
        fn plain(text: Option<&str>) -> Option<&str> {
            text.filter(|text| !is_null(text) && *text != "none")
        }
        let directories = dna.list(&format!("{}_shared_dirs", self.section));
        let has_at = |index: usize| {
            self.fields.keys().all(|key| {
                let listed = dna.list(&format!("{key}s"));
                listed.is_none_or(|list| plain(list.get(index).copied()) == plain(self.text(key)))
            })
        };
        let mut directories = directories.into_iter().flatten().enumerate();
        directories
            .any(|(index, directory)| absolute(directory) == self.directory() && has_at(index))
    }
}

impl Hash for Entry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.id(), self.text("mount_dir")).hash(state);
    }
}
