//! Our units, through `systemctl`.

use std::io;
use std::process::Command;
use std::time::Duration;

use crate::config::Settings;
use crate::sys::program;

pub const TIMER: &str = "pcluster-check-update.timer";
pub const SERVICE: &str = "pcluster-check-update.service";

/// systemd's own test of whether it runs. It keeps the host's systemd from answering for `--root`.
pub fn is_running(settings: &Settings) -> bool {
    settings.root.join("/run/systemd/system").is_dir()
}

pub fn systemctl(settings: &Settings, arguments: &[&str], limit: Duration) -> io::Result<String> {
    if !is_running(settings) {
        return Err(io::Error::other(format!(
            "systemd is not running in {}",
            settings.root.0.display()
        )));
    }
    // Slurm's hooks have no PATH.
    let program = program::find("systemctl", program::on_path())
        .unwrap_or_else(|| settings.root.join("/bin/systemctl"));
    program::run(Command::new(program).args(arguments), limit)
}

pub fn timer_state(settings: &Settings) -> io::Result<String> {
    Ok(property(settings, TIMER, "ActiveState")?.concat())
}

/// The values of one property. systemd 219 has no `--value`.
pub fn property(settings: &Settings, unit: &str, name: &str) -> io::Result<Vec<String>> {
    let answer = systemctl(
        settings,
        &["show", "--property", name, unit],
        settings.read_timeout,
    )?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    Ok(answer.lines().filter_map(value).collect())
}
