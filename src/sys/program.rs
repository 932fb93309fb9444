//! Other programs, run as an argv and with a deadline.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use derive_more::Display;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::sys::process::describe_exit;
use crate::sys::text::{abridge, after_colon, shorten};
use crate::sys::time::format_duration;
use crate::sys::{self, file, raw};

const MAX_OUTPUT_BYTES: u64 = 256 << 20;

pub fn on_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .filter(|directory| directory.is_absolute())
        .collect()
}

pub fn find(name: &str, directories: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    directories
        .into_iter()
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}

/// What follows the `#!` of the script at `path`.
pub fn shebang(path: &Path) -> Option<String> {
    let (mut start, (script, _)) = (Vec::new(), file::open(path).ok()?);
    script.take(256).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    start.split('\n').next().map(str::to_owned)
}

/// Why the `#!` line of the script at `path` cannot work, if it cannot.
pub fn interpreter_problem(path: &Path) -> Option<String> {
    let line = shebang(path)?;
    if line.ends_with('\r') {
        return Some(
            "its #! line ends in a carriage return; save it with Unix line ends".to_owned(),
        );
    }
    match line.split_ascii_whitespace().next() {
        Some(interpreter) if Path::new("/").join(interpreter).exists() => None,
        Some(interpreter) => Some(format!(
            "its #! line names {}, which does not exist",
            abridge(interpreter)
        )),
        None => Some("its #! line names no program".to_owned()),
    }
}

/// Returns what the program printed. An error has its last words.
pub fn run(command: &mut Command, limit: Duration) -> io::Result<String> {
    Running::start(command, limit)?.finish()
}

/// Its output goes to files in memory, so that several can run without a thread to drain each.
pub struct Running {
    name: String,
    child: Child,
    outputs: [File; 2],
    limit: Duration,
    started: Instant,
}

impl Running {
    pub fn start(command: &mut Command, limit: Duration) -> io::Result<Self> {
        let name = command.get_program().display().to_string();
        let output = || memfd_create(c"output", MFdFlags::MFD_CLOEXEC).map(File::from);
        let outputs = [output()?, output()?];
        command
            .stdin(Stdio::null())
            .stdout(outputs[0].try_clone()?)
            .stderr(outputs[1].try_clone()?);
        raw::end_with_parent(command.process_group(0));
        let child = command
            .spawn()
            .map_err(|error| io::Error::other(format!("{name} could not start: {error}")))?;
        Ok(Self {
            name,
            child,
            outputs,
            limit,
            started: Instant::now(),
        })
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Returns what the program printed. An error has its last words.
    pub fn finish(self) -> io::Result<String> {
        self.wait()?
            .map_err(|failure| io::Error::other(failure.to_string()))
    }

    /// As `finish`, but a program that has ended by itself gives the inner error.
    pub fn wait(mut self) -> io::Result<Result<String, Failure>> {
        sys::wait_until(self.limit.saturating_sub(self.started.elapsed()), || {
            self.has_ended()
        });
        let name = &self.name;
        let Some(status) = self.child.try_wait()? else {
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("{name} timed out after {}", format_duration(self.limit)),
            ));
        };
        let [stdout, stderr] = self.outputs.each_ref().map(|mut output| -> io::Result<_> {
            output.rewind()?;
            Ok(String::from_utf8_lossy(&file::read_up_to(output, MAX_OUTPUT_BYTES)?).into_owned())
        });
        if status.success() {
            return stdout.map(Ok);
        }
        let said = stdout? + "\n" + &stderr?;
        let last = said.lines().map(str::trim).rfind(|line| !line.is_empty());
        Ok(Err(Failure {
            how: format!("{name} {}", describe_exit(status)),
            last_words: last.map(|line| shorten(line, 600)),
        }))
    }
}

/// A program has ended, and not with status 0.
#[derive(Display)]
#[display("{how}{}", after_colon(last_words))]
pub struct Failure {
    pub how: String,
    pub last_words: Option<String>,
}

impl Drop for Running {
    fn drop(&mut self) {
        // A wrapper script's children would otherwise outlive the deadline.
        if !self.has_ended() {
            let _ = killpg(
                Pid::from_raw(self.child.id().cast_signed()),
                Signal::SIGKILL,
            );
            let _ = self.child.try_wait();
        }
    }
}
