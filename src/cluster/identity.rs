//! The name of this node, and of the user.

use crate::cluster::dna;
use crate::common::context::Context;
use crate::common::node_name::NodeName;
use crate::common::paths;
use crate::sys::text::{shorten, without_bom};
use crate::sys::time::Timestamp;
use crate::sys::{failpoint, file, is_root, process};

/// With this, a test gives a node its own boot, as a Unix time.
const SIMULATED_BOOT: &str = "PCLUSTER_BOOTED_AT";

/// The first usable one of the setting, the Slurm name and the short host name. A run keeps the
/// name that it began with.
pub fn name(cx: &Context) -> NodeName {
    let find = || {
        let host = short_host_name();
        // A login node can have a compute node's Slurm name from its image.
        let is_own = |name: &NodeName| Some(name) == host.as_ref() || !dna::is_of_login_node(cx);
        slurm_name(cx).filter(is_own).or(host).unwrap_or_default()
    };
    cx.settings.node_name.get_or_init(find).clone()
}

fn slurm_name(cx: &Context) -> Option<NodeName> {
    let content = file::read(&cx.path(paths::SLURM_NODE_NAME), 4096).ok()??;
    let text = str::from_utf8(without_bom(&content.bytes)).ok()?;
    text.trim().parse().ok()
}

fn short_host_name() -> Option<NodeName> {
    let host = nix::unistd::gethostname().ok()?;
    host.to_str()?.split('.').next()?.parse().ok()
}

/// Who is running this command. A static binary cannot ask the system's user database.
pub fn user() -> String {
    let variable = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
    match ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(variable)
    {
        Some(user) => shorten(&user, 64),
        None if is_root() => "root".to_owned(),
        None => format!("uid {}", nix::unistd::geteuid()),
    }
}

pub fn booted_at() -> Option<Timestamp> {
    let seconds = match failpoint::variable(SIMULATED_BOOT) {
        Some(seconds) => seconds.parse().ok()?,
        None => procfs::boot_time_secs().ok()?.try_into().ok()?,
    };
    Some(chrono::DateTime::from_timestamp(seconds, 0)?.into())
}

pub fn boot_id() -> Option<String> {
    failpoint::variable(SIMULATED_BOOT).or_else(|| process::current_boot().ok())
}
