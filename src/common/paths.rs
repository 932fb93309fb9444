//! Where things are on a node.

use std::path::{Path, PathBuf};

pub const CONFIG: &str = "/etc/parallelcluster/pcluster-check-update.json";
pub const TRIGGER: &str = "/opt/parallelcluster/shared/update_trigger";
pub const CHECKPOINT: &str = "/opt/parallelcluster/scripts/update_checkpoint";
pub const LOG: &str = "/var/log/parallelcluster/pcluster-check-update.log";
pub const LOCK: &str = "/run/pcluster-check-update.lock";

/// A tick holds this from its last check until its work has ended.
pub const CLAIM: &str = "/run/pcluster-check-update.claim";
pub const STUCK_WORKERS: &str = "/run/pcluster-check-update.stuck";
/// On the head node: one driver of a rollout at a time, and one writer of its gate.
pub const DRIVER_LOCK: &str = "/run/pcluster-check-update.driver.lock";
pub const GATE_LOCK: &str = "/run/pcluster-check-update.gate.lock";
/// One file for each job that a prolog has noted. The epilog's script knows this name.
pub const JOBS: &str = "/run/pcluster-check-update.jobs";
/// A socket, on which the sleeping service hears of an epilog.
pub const SLEEPER: &str = "/run/pcluster-check-update.sleeper";
/// What must not outlast a boot has this before its name.
pub const VOLATILE_RECORDS: &str = "/run/pcluster-check-update";
pub const PROLOG_LOCK: &str = "/run/pcluster-check-update.prolog.lock";
pub const RECORDS: &str = "/var/lib/pcluster-check-update";

pub const SCRIPTS: &str = "/opt/parallelcluster/scripts";
/// ParallelCluster 3.16's, then 3.15's.
pub const STOCK_ACTIONS: [&str; 2] = ["cluster-update-action.sh", "cfn-hup-update-action.sh"];
pub const STORAGE_MAPPING: &str = "/etc/parallelcluster/shared_storages_data.yaml";

/// The cookbook's copy of the mapping from before its last update.
pub const PREVIOUS_STORAGE_MAPPING: &str =
    "/etc/parallelcluster/previous_shared_storages_data.yaml";
pub const SLURM_NODE_NAME: &str = "/etc/parallelcluster/slurm_plugin/slurm_nodename";
pub const NODE_DNA: &str = "/etc/chef/dna.json";
pub const SLURM_PROGRAMS: &str = "/opt/slurm/bin";
pub const PYTHONS: &str = "/opt/parallelcluster/pyenv/versions";
pub const FSTAB: &str = "/etc/fstab";
pub const EFS_STATE: &str = "/var/run/efs";
pub const GENERATED_UNITS: &str = "/run/systemd/generator";
/// The mapping lists it on a cluster whose own storage is EFS, but no node keeps it mounted.
pub const INIT_SHARED: &str = "/opt/parallelcluster/init_shared";
pub const SLURM_CONF: &str = "/opt/slurm/etc/slurm.conf";
pub const SLURM_HOOKS: &str = "/opt/slurm/etc/scripts";
pub const CHEF_CONFIG: &str = "/etc/chef/client.rb";
pub const CHEF_LOG: &str = "/var/log/chef-client.log";

/// `/`, or the directory given as `--root`.
#[derive(Clone, Debug)]
pub struct Root(pub PathBuf);

impl Root {
    pub fn join(&self, absolute: &str) -> PathBuf {
        self.0.join(absolute.trim_start_matches('/'))
    }
}

pub fn is_stock_action(program: &Path) -> bool {
    STOCK_ACTIONS.iter().any(|name| program.ends_with(name))
}

/// A `mount_dir` may lack its leading slash.
pub fn absolute(directory: &str) -> PathBuf {
    Path::new("/").join(directory).components().collect()
}
