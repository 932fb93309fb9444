//! Asks systemd about our units.

use std::io;
use std::process::Command;

use crate::config::Settings;
use crate::sys::program;

pub const TIMER: &str = "pcluster-check-update.timer";
pub const SERVICE: &str = "pcluster-check-update.service";

/// The values of one property. systemd 219 has no `--value`.
pub fn property(settings: &Settings, unit: &str, name: &str) -> io::Result<Vec<String>> {
    // systemd's own test of whether it runs. It keeps the host's systemd from answering for `--root`.
    if !settings.root.join("/run/systemd/system").is_dir() {
        return Err(io::Error::other(format!(
            "systemd is not running in {}",
            settings.root.0.display()
        )));
    }
    let answer = program::run(
        Command::new("systemctl").args(["show", "--property", name, unit]),
        settings.read_timeout,
    )?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    Ok(answer.lines().filter_map(value).collect())
}
