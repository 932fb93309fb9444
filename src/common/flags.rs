//! The settings that can be given as flags.

use clap::{Args, ValueHint};

use crate::common::duration::Timeout;
use crate::common::node_name::NodeName;
use crate::common::values::{Action, UserPath};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Settings")]
pub struct SettingFlags {
    /// Put every default path under DIR
    #[arg(long, global = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub root: Option<UserPath>,
    /// The config file [default: /etc/parallelcluster/pcluster-check-update.json]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub config: Option<UserPath>,
    /// The published version [default: /opt/parallelcluster/shared/update_trigger]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub trigger_file: Option<UserPath>,
    /// This node's version [default: /opt/parallelcluster/scripts/update_checkpoint]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub checkpoint_file: Option<UserPath>,
    /// The update program, or `builtin` [default: ParallelCluster's script]
    #[arg(long, global = true, value_name = "PATH", value_hint = ValueHint::FilePath)]
    pub action: Option<Action>,
    /// The limit for each read, and each access to shared storage [default: 20s]
    #[arg(long, global = true, value_name = "DURATION")]
    pub read_timeout: Option<Timeout>,
    /// The limit for the action [default: from /etc/chef/dna.json, else 30m]
    #[arg(long, global = true, value_name = "DURATION")]
    pub node_bootstrap_timeout: Option<Timeout>,
    /// The time between SIGTERM and SIGKILL [default: 10s]
    #[arg(long, global = true, value_name = "DURATION")]
    pub kill_grace: Option<Timeout>,
    /// The log [default: /var/log/parallelcluster/pcluster-check-update.log]
    #[arg(long, global = true, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub log_file: Option<UserPath>,
    /// This node's name in reports [default: its Slurm name, else its short host name]
    #[arg(long, global = true, value_name = "NAME")]
    pub node_name: Option<NodeName>,
    /// How long the built-in action waits for its dna files [default: 5m]
    #[arg(long, global = true, value_name = "DURATION")]
    pub dna_timeout: Option<Timeout>,
}

/// Parses the `--reason` of a pause or a halt. It travels in a file that many machines read.
pub fn reason(text: &str) -> Result<String, String> {
    const MAX_BYTES: usize = 512;
    if text.len() > MAX_BYTES {
        return Err(format!("it is longer than {MAX_BYTES} bytes"));
    }
    Ok(text.to_owned())
}
