//! Asks systemd about our units.

use std::io::{self, Read};
use std::process::{Command, Stdio};

use wait_timeout::ChildExt;

use crate::config::Settings;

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
    let mut systemctl = Command::new("systemctl")
        .args(["show", "--property", name, unit])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let Some(status) = systemctl.wait_timeout(settings.read_timeout)? else {
        systemctl.kill()?;
        return Err(io::Error::other("systemctl timed out"));
    };
    if !status.success() {
        return Err(io::Error::other(format!(
            "systemctl {}",
            crate::sys::process::describe_exit(status)
        )));
    }
    let mut answer = String::new();
    if let Some(stdout) = &mut systemctl.stdout {
        stdout.read_to_string(&mut answer)?;
    }
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    Ok(answer.lines().filter_map(value).collect())
}
