//! A node whose action runs the stand-in for Chef and the cookbook.

use std::ops::Deref;
use std::process::Command;

use serde_json::json;

use crate::harness::*;

/// Filesystems and their directories. `fs-a` is EFS, and with `tls` in its id or as `fs-a+ap1` it has
/// TLS. `fs-l@name` is Lustre, as is an id with `fsx` in it, whose mount name is `fsx`. `fs-z:vol1` is OpenZFS.
pub type Storage = Vec<(&'static str, &'static str)>;

pub const SHARED_DNA: &str = "opt/parallelcluster/shared/dna/LT-dna.json";
pub const FSTAB: &str = "etc/fstab";
pub const TABLE: &str = "proc/self/mountinfo";
/// What the cookbook makes of a change set: only `EXISTING` alone lets it change mounts.
pub const EXISTING: &str = r#"{"changeSet": ["existing"]}"#;
pub const MANAGED: &str = r#"{"changeSet": ["existing", "managed"]}"#;
pub const NO_STORAGE: &str = r#"{"changeSet": []}"#;

/// Has the shape of ParallelCluster's: one loop waits for any dna file and works, and sleeps after
/// both. It exits 0 whatever Chef does.
const STOCK: &str = r#"printf '%s\n' "$PCLUSTER_UPDATE_VERSION" >>runs
    set -e; PATH=$ROOT/sleeper:$PATH dna=opt/parallelcluster/shared/dna/LT-dna.json GET_DNA_FILE=true
    while $GET_DNA_FILE; do
        if [ -e $dna ]; then
            GET_DNA_FILE=false
            cp $dna etc/chef/dna.json
            usr/bin/cinc-client && opt/parallelcluster/scripts/fetch_and_run
        fi
        sleep 60
    done"#;
/// Takes the place of that script's `sleep`. Only the closing one leaves `slept`.
const SLEEP: &str = r#"PATH=/usr/bin:/bin; [ ${1%.*} -ge 60 ] || exec sleep $1
    if [ -e opt/parallelcluster/shared/dna/LT-dna.json ] && [ ! -e waiting ]; then : >slept; exit; fi
    while [ ! -e opt/parallelcluster/shared/dna/LT-dna.json ] && [ -d "$ROOT" ]; do : >waiting; sleep 0.02; done
    rm -f waiting; [ -d "$ROOT" ]"#;

pub struct Cookbook {
    node: Node,
    is_builtin: bool,
}

impl Deref for Cookbook {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Cookbook {
    /// Booted with v1, which mounts `storage`. No tick has run. Its mounts are rows in a table of its own.
    pub fn booted(builtin: bool, storage: &Storage) -> Self {
        Self::boot_in_table(Node::new(), builtin, storage)
    }
    pub fn boot_in_table(node: Node, builtin: bool, storage: &Storage) -> Self {
        node.write(TABLE, "1 0 259:1 / / rw shared:1 - xfs /dev/root rw\n");
        Self::boot(node, builtin, storage)
    }

    pub fn boot(node: Node, is_builtin: bool, storage: &Storage) -> Self {
        node.mkdir("var/log");
        node.mkdir("run/systemd/generator");
        for (file, content) in [
            (SLURM_NAME, "n1"),
            (CLIENT_RB, ""),
            (FSTAB, ""),
            (MAPPING, "ebs:\nraid:\nefs:\nfsx:\n"),
        ] {
            node.write(file, content);
        }
        node.script_for("bash", ACTION, STOCK);
        node.script("sleeper/sleep", SLEEP);
        node.script(
            "usr/bin/cinc-client",
            r#"exec "$FIXTURES/chef/cinc-client" "$@""#,
        );
        node.script(
            "usr/bin/umount",
            r#"[ "$1 $#" = "-c 2" ] && exec "$FIXTURES/chef/kernel" umount "$2""#,
        );
        node.script(
            "usr/bin/mount",
            r#"[ $# = 1 ] && exec "$FIXTURES/chef/kernel" mount-listed "$1""#,
        );
        node.script("usr/bin/systemctl", r#"exec "$FIXTURES/chef/kernel" "$@""#);
        node.script(
            "opt/parallelcluster/scripts/fetch_and_run",
            "[ ! -e hook ] || . ./hook",
        );
        let node = Self { node, is_builtin };
        node.set(json!({}));
        node.update("v1", storage, EXISTING);
        node.run_stock_action();
        for of_the_boot in ["mount-calls", "slept", CHEF_LOG] {
            node.remove(of_the_boot);
        }
        node
    }

    pub fn applied(builtin: bool, storage: &Storage) -> Self {
        let node = Self::booted(builtin, storage);
        node.check().exits(0);
        node
    }

    /// The settings, beside the action.
    pub fn set(&self, mut config: serde_json::Value) {
        config["action"] = self.is_builtin.then_some("builtin").into();
        config["kill_grace"] = "200ms".into();
        self.configure(config);
    }

    pub fn run_stock_action(&self) {
        run(&mut Command::new(self.path(ACTION))).exits(0);
    }

    /// All that the head node writes before the trigger.
    pub fn share(&self, version: &str, storage: &Storage, change_set: &str) {
        let mut cluster = json!({"node_type": "ComputeFleet", "region": "us-east-1", "launch_template_id": "LT", "cluster_config_version": version});
        for (filesystem, directory) in storage {
            for (key, value) in attributes(filesystem, directory) {
                let earlier = cluster[key].as_str().map(|it| format!("{it},"));
                cluster[key] = (earlier.unwrap_or_default() + &value).into();
            }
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

    /// What is really mounted, as `DIRECTORY FILESYSTEM`, once every automount has been set off.
    pub fn mounted(&self) -> Vec<String> {
        for row in self
            .lines(TABLE)
            .iter()
            .filter(|it| it.contains(" autofs "))
        {
            self.kernel(&["look", row.split(' ').nth(4).unwrap()]);
        }
        let id = |name: &String| {
            Some(format!(
                "/{name} {}",
                self.lines(&format!("{name}/id")).pop()?
            ))
        };
        let with_nested = |name: String| [format!("{name}/home"), name];
        let mut mounts: Vec<_> = self
            .list("")
            .into_iter()
            .flat_map(with_nested)
            .filter_map(|name| id(&name))
            .collect();
        mounts.sort();
        mounts
    }

    pub fn kernel(&self, arguments: &[&str]) {
        let mut kernel = Command::new(format!("{FIXTURES}/chef/kernel"));
        run(kernel.args(arguments).env("ROOT", self.path(""))).exits(0);
    }

    pub fn reboot(&self) {
        self.remove("run");
        self.mkdir("run/systemd/system");
        self.kernel(&["reboot"]);
        self.remove("mount-calls");
    }

    pub fn mount_local_disk(&self, directory: &str) {
        self.kernel(&[
            "mount",
            "/dev/mapper/vg.01-lv_ephemeral",
            directory,
            "ext4",
            "noatime",
        ]);
        self.remove("mount-calls");
    }

    pub fn lose(&self, directory: &str) {
        self.kernel(&["umount", directory, "-fl"]);
        self.remove("mount-calls");
    }

    /// The calls of `mount` and `umount` since this was last asked.
    pub fn calls(&self) -> Vec<String> {
        let calls = self.lines("mount-calls");
        self.remove("mount-calls");
        calls
    }

    /// Keeps this program from replacing /etc/fstab, as `chattr +i` would. Chef, which writes in place, still can.
    pub fn pin_fstab(&self, is_pinned: bool) {
        match is_pinned {
            true => self.mkdir("etc/.fstab.tmp"),
            false => self.remove("etc/.fstab.tmp"),
        }
    }

    pub fn append(&self, file: &str, text: &str) {
        self.write(file, self.read(file) + text);
    }

    /// As a prolog would note it.
    pub fn set_job(&self, is_running: bool) {
        match is_running {
            true => self.write(&format!("{JOBS}/7"), ""),
            false => self.remove(JOBS),
        }
    }
}

fn attributes(filesystem: &str, directory: &str) -> Vec<(&'static str, String)> {
    let (id, rest) = filesystem
        .split_once(['+', '@', ':'])
        .unwrap_or((filesystem, ""));
    let fsx = |kind: &str, dns_name: String, mount_name: &str, path: String| {
        let keys = [
            "fsx_fs_ids",
            "fsx_shared_dirs",
            "fsx_fs_types",
            "fsx_dns_names",
            "fsx_mount_names",
            "fsx_volume_junction_paths",
        ];
        keys.into_iter()
            .zip([
                id.into(),
                directory.into(),
                kind.into(),
                dns_name,
                mount_name.into(),
                path,
            ])
            .collect()
    };
    match filesystem {
        _ if filesystem.contains(':') => fsx(
            "OPENZFS",
            format!("{id}.fsx.example"),
            "",
            format!("/{rest}"),
        ),
        _ if filesystem.contains('@') => fsx("LUSTRE", String::new(), rest, String::new()),
        _ if id.contains("fsx") => fsx("LUSTRE", String::new(), "fsx", String::new()),
        _ => vec![
            ("efs_fs_ids", id.into()),
            ("efs_shared_dirs", directory.into()),
            (
                "efs_encryption_in_transits",
                (id.contains("tls") || !rest.is_empty()).to_string(),
            ),
            (
                "efs_access_point_ids",
                if rest.is_empty() { "none" } else { rest }.into(),
            ),
        ],
    }
}

pub fn as_mounts(storage: &Storage) -> Vec<String> {
    let mount =
        |(id, directory): &(&str, &str)| format!("/{} {id}", directory.trim_start_matches('/'));
    let mut mounts: Vec<_> = storage.iter().map(mount).collect();
    mounts.sort();
    mounts
}

/// With no fault left, one tick makes the node right, and a reboot keeps it so.
#[track_caller]
pub fn assert_ends_with(node: &Cookbook, storage: &Storage) {
    node.remove("fault");
    wait_until("a tick gets the lock", || node.check().code != 5);
    assert_eq!(node.mounted(), as_mounts(storage), "{}", node.read(LOG));
    assert_eq!(node.status()["state"], "up-to-date");
    assert_eq!(
        node.lines(FSTAB)
            .iter()
            .filter(|line| line.contains(":/"))
            .count(),
        storage.len(),
        "{}",
        node.read(FSTAB)
    );
    node.run(&["mounts"]).exits(0);
    assert_eq!(node.json(STATE).get("mounts"), None);
    let calls = node.calls();
    node.reboot();
    assert_eq!(node.mounted(), as_mounts(storage));
    node.write(
        "mount-calls",
        calls.iter().map(|it| format!("{it}\n")).collect::<String>(),
    );
}
