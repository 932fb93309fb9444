//! A node whose action runs the stand-in for Chef and the cookbook, with real mounts.

use std::ops::Deref;

use serde_json::json;

use super::Mounted;
use crate::harness::*;

/// Filesystem ids and their directories. An id with `tls` or `fsx` in it is mounted as such, and
/// so the mount table does not name it.
pub type Storage = Vec<(&'static str, &'static str)>;

pub const SHARED_DNA: &str = "opt/parallelcluster/shared/dna/LT-dna.json";
/// What the cookbook makes of a change set: only `EXISTING` alone lets it change mounts.
pub const EXISTING: &str = r#"{"changeSet": ["existing"]}"#;
pub const MANAGED: &str = r#"{"changeSet": ["existing", "managed"]}"#;
pub const NO_STORAGE: &str = r#"{"changeSet": []}"#;

/// As ParallelCluster's: it takes any dna file, and exits 0 whatever Chef does.
const STOCK: &str = r#"dna=opt/parallelcluster/shared/dna/LT-dna.json
    while [ ! -e $dna ] && [ -d "$ROOT" ]; do : >waiting; sleep 0.02; done
    cp $dna etc/chef/dna.json; usr/bin/cinc-client; true"#;

pub struct Cookbook {
    _root: Mounted,
    node: Node,
    /// With other keys in the dna, only Chef can tell what a new version wants.
    pub dna_prefix: &'static str,
}

impl Deref for Cookbook {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Cookbook {
    /// Booted with v1, which mounts `storage`. No tick has run.
    pub fn booted(builtin: bool, storage: &Storage) -> Self {
        let node = Node::new();
        let _root = Mounted::new(node.path(""), "tmpfs", "mode=755");
        node.mkdir("var/log");
        for (file, content) in [
            (SLURM_NAME, "n1"),
            (CLIENT_RB, ""),
            ("etc/fstab", ""),
            (MAPPING, "ebs:\nraid:\nefs:\nfsx:\n"),
        ] {
            node.write(file, content);
        }
        node.action(STOCK);
        node.script(
            "usr/bin/cinc-client",
            r#"exec "$FIXTURES/chef/cinc-client""#,
        );
        node.script("opt/parallelcluster/scripts/fetch_and_run", "");
        node.configure(json!({"action": builtin.then_some("builtin"), "kill_grace": "200ms"}));
        let node = Self {
            _root,
            node,
            dna_prefix: "",
        };
        node.update("v1", storage, EXISTING);
        node.run_stock_action();
        node.remove("mount-calls");
        node
    }

    pub fn applied(builtin: bool, storage: &Storage) -> Self {
        let node = Self::booted(builtin, storage);
        node.check().exits(0);
        node
    }

    pub fn run_stock_action(&self) {
        run(&mut std::process::Command::new(self.path(ACTION))).exits(0);
    }

    /// All that the head node writes before the trigger.
    pub fn share(&self, version: &str, storage: &Storage, change_set: &str) {
        let mut cluster = json!({"node_type": "ComputeFleet", "launch_template_id": "LT", "cluster_config_version": version});
        for section in ["efs", "fsx"] {
            let of_section = storage
                .iter()
                .filter(|(id, _)| id.contains("fsx") == (section == "fsx"));
            let (ids, directories): (Vec<_>, Vec<_>) = of_section.copied().unzip();
            cluster[format!("{}{section}_fs_ids", self.dna_prefix)] = ids.join(",").into();
            cluster[format!("{}{section}_shared_dirs", self.dna_prefix)] =
                directories.join(",").into();
        }
        self.write(&format!("{SHARED}/change-set.json"), change_set);
        self.write(&format!("{SHARED}/cluster-config-version"), version);
        self.write(crate::builtin::EXTRA, "{}");
        self.write(SHARED_DNA, json!({"cluster": cluster}).to_string());
    }

    pub fn update(&self, version: &str, storage: &Storage, change_set: &str) {
        self.share(version, storage, change_set);
        self.publish(version);
    }

    pub fn fault(&self, fault: &str) {
        self.write("fault", format!("{fault}\n"));
    }

    /// What is really mounted, as `DIRECTORY ID`.
    pub fn mounted(&self) -> Vec<String> {
        let id = |name: &String| {
            Some(format!(
                "/{name} {}",
                self.lines(&format!("{name}/id")).pop()?
            ))
        };
        self.list("").iter().filter_map(id).collect()
    }

    /// What /etc/fstab lists, in the same form.
    pub fn listed(&self) -> Vec<String> {
        let entry = |line: &String| {
            format!(
                "{} {}",
                line.split(' ').nth(1).unwrap(),
                line.split([':', '.']).next().unwrap()
            )
        };
        let mut entries: Vec<_> = self.lines("etc/fstab").iter().map(entry).collect();
        entries.sort();
        entries
    }

    pub fn mount_by_hand(&self, directory: &str, source: &str) {
        let mut mount = std::process::Command::new("mount");
        run(mount
            .args(["--mkdir", "-t", "tmpfs", source])
            .arg(self.path(directory)))
        .exits(0);
    }

    pub fn unmount_by_hand(&self, directory: &str) {
        nix::mount::umount(&self.path(directory)).unwrap();
    }
}

pub fn as_mounts(storage: &Storage) -> Vec<String> {
    let mount =
        |(id, directory): &(&str, &str)| format!("/{} {id}", directory.trim_start_matches('/'));
    let mut mounts: Vec<_> = storage.iter().map(mount).collect();
    mounts.sort();
    mounts
}
