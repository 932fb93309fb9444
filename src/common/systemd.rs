//! Our units, through `systemctl`.

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::common::context::Context;
use crate::sys::program::{self, Running};

pub const TIMER: &str = "pcluster-check-update.timer";
pub const SERVICE: &str = "pcluster-check-update.service";

/// systemd's own test of whether it runs. It keeps the host's systemd from answering for `--root`.
pub fn is_running(cx: &Context) -> bool {
    cx.path("/run/systemd/system").is_dir()
}

pub fn systemctl(cx: &Context, arguments: &[&str]) -> io::Result<String> {
    start_systemctl(cx, arguments, cx.time_left())?.finish()
}

pub fn start_systemctl(cx: &Context, arguments: &[&str], limit: Duration) -> io::Result<Running> {
    if !is_running(cx) {
        return Err(io::Error::other(format!(
            "systemd is not running in {}",
            cx.settings.root.0.display()
        )));
    }
    // Slurm's hooks have no PATH.
    let usual = ["/usr/bin", "/bin"].map(|directory| cx.path(directory));
    let program = program::find("systemctl", usual.into_iter().chain(program::on_path()));
    let program = program.ok_or_else(|| io::Error::other("systemctl is not installed"))?;
    Running::start(Command::new(program).args(arguments), limit)
}

pub fn timer_state(cx: &Context) -> io::Result<String> {
    Ok(property(cx, TIMER, "ActiveState")?.concat())
}

/// The values of one property. systemd 219 has no `--value`.
pub fn property(cx: &Context, unit: &str, name: &str) -> io::Result<Vec<String>> {
    let answer = systemctl(cx, &["show", "--property", name, unit])?;
    let value = |line: &str| Some(line.strip_prefix(name)?.strip_prefix('=')?.to_owned());
    Ok(answer.lines().filter_map(value).collect())
}

/// The name of a path's unit, as `systemd-escape --path` gives it.
pub fn unit_of(path: &Path, suffix: &str) -> String {
    let bytes = path.as_os_str().as_encoded_bytes().iter().skip(1);
    let escaped = bytes.enumerate().map(|(index, &byte)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b":_".contains(&byte) => char::from(byte).to_string(),
        _ => format!(r"\x{byte:02x}"),
    });
    format!("{}.{suffix}", escaped.collect::<String>())
}
