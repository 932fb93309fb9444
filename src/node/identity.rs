//! The name of this node, and of the user.

use crate::base::node_name::NodeName;
use crate::base::text::{shorten, without_bom};
use crate::base::time::Timestamp;
use crate::config::{Settings, paths};
use crate::sys::file;

/// The first usable one of the setting, the Slurm name and the short host name.
pub fn name(settings: &Settings) -> NodeName {
    let slurm_name = || {
        let content = file::read(&settings.root.join(paths::SLURM_NODE_NAME), 4096).ok()??;
        str::from_utf8(without_bom(&content.bytes))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    let host_name = || {
        nix::unistd::gethostname()
            .ok()?
            .to_str()?
            .split('.')
            .next()?
            .parse()
            .ok()
    };
    (settings
        .node_name
        .clone()
        .or_else(slurm_name)
        .or_else(host_name))
    .unwrap_or_default()
}

/// Who is running this command. A static binary cannot ask the system's user database.
pub fn user() -> String {
    let variable = |name| std::env::var(name).ok().filter(|user| !user.is_empty());
    match ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(variable)
    {
        Some(user) => shorten(&user, 64),
        None if crate::sys::is_root() => "root".to_owned(),
        None => format!("uid {}", nix::unistd::geteuid()),
    }
}

pub fn booted_at() -> Option<Timestamp> {
    let seconds = procfs::boot_time_secs().ok()?.try_into().ok()?;
    Some(chrono::DateTime::from_timestamp(seconds, 0)?.into())
}
