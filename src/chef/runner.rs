//! Chef, `mount`, `umount` and the post-update hook, run as ParallelCluster runs them.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use derive_more::Display;

use crate::common::error::Error;
use crate::common::paths::{self, Root};
use crate::sys::atomic;
use crate::sys::process::describe_exit;
use crate::sys::program::Running;

const PATH: [&str; 4] = ["/usr/local/bin", "/bin", "/usr/bin", "/opt/aws/bin"];
const ENVIRONMENT_FILE: &str = "/etc/parallelcluster/pcluster_cookbook_environment.sh";
const CHEF_DIRECTORY: &str = "/etc/chef";
const EC2_HINT: &str = "/etc/chef/ohai/hints/ec2.json";

/// Status 1 is only a last test that came out false; above it lie syntax errors and missing commands.
const PRINT_ENVIRONMENT: &str =
    r#". "$0" >&2; status=$?; [ $status -le 1 ] || exit $status; exec /usr/bin/env -0"#;

pub struct Runner<'a> {
    root: &'a Root,
    environment: Vec<(OsString, OsString)>,
}

impl<'a> Runner<'a> {
    pub fn new(root: &'a Root, variables: &[(&str, String)]) -> Result<Self, String> {
        let path = std::env::join_paths(PATH.map(|entry| root.join(entry)))
            .map_err(|error| error.to_string())?;
        let ours = variables
            .iter()
            .map(|(name, value)| (name.into(), value.into()));
        let environment = std::env::vars_os()
            .chain(ours)
            .chain([("PATH".into(), path)])
            .collect();
        let mut runner = Self { root, environment };
        let file = root.join(ENVIRONMENT_FILE);
        if file.exists() {
            runner
                .source(&file)
                .map_err(|cause| format!("{}: {cause}", file.display()))?;
        }
        Ok(runner)
    }

    fn source(&mut self, file: &Path) -> Result<(), String> {
        let mut shell = self.command("/bin/bash");
        shell
            .args(["-c", PRINT_ENVIRONMENT])
            .arg(file)
            .stderr(Stdio::inherit());
        let output = shell
            .output()
            .map_err(|error| format!("/bin/bash could not start: {error}"))?;
        if !output.status.success() || output.stdout.is_empty() {
            return Err(format!("the shell {}", describe_exit(output.status)));
        }
        let variable = |entry: &[u8]| {
            let mut parts = entry.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            Some((parts.next()?.to_owned(), parts.next()?.to_owned()))
        };
        self.environment = output
            .stdout
            .split(|&byte| byte == 0)
            .filter_map(variable)
            .collect();
        Ok(())
    }

    pub fn chef(&self, attributes: &Path, recipe: &str) -> Result<(), String> {
        let mut chef = self.command("cinc-client");
        chef.arg("--local-mode")
            .arg("--config")
            .arg(self.root.join(paths::CHEF_CONFIG))
            .args(["--log_level", "info", "--logfile"])
            .arg(self.root.join(paths::CHEF_LOG))
            .args([
                "--force-formatter",
                "--no-color",
                "--chef-zero-port",
                "8889",
                "--json-attributes",
            ])
            .arg(attributes)
            .args(["--override-runlist", recipe]);
        run(&mut chef).map_err(|error| error.to_string())
    }

    /// Neither forced nor lazy, so a busy filesystem stays. `-c` keeps it from asking a server that may be gone.
    pub fn umount(&self, directory: &Path, limit: Duration) -> Result<(), String> {
        run_for_last_words(self.command("umount").arg("-c").arg(directory), limit)
    }

    /// Mounts what /etc/fstab lists for `directory`.
    pub fn mount(&self, directory: &Path) -> Result<(), String> {
        std::fs::create_dir_all(directory)
            .map_err(|error| Error::local("create", directory)(error).to_string())?;
        run_for_last_words(self.command("mount").arg(directory), Duration::MAX)
    }

    pub fn hook(&self, arguments: &[&OsStr]) -> Result<(), RunError> {
        run(self
            .command(self.root.join(paths::SCRIPTS).join("fetch_and_run"))
            .args(arguments))
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root.join(CHEF_DIRECTORY));
        command.env_clear().envs(self.environment.iter().cloned());
        command
    }
}

/// Each names the program.
#[derive(Display)]
pub enum RunError {
    NotStarted(String),
    Failed(String),
}

fn run(command: &mut Command) -> Result<(), RunError> {
    let (status, program) = (command.status(), command.get_program().display());
    match status {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(RunError::Failed(format!(
            "{program} {}",
            describe_exit(status)
        ))),
        Err(error) => Err(RunError::NotStarted(format!(
            "{program} could not start: {error}"
        ))),
    }
}

/// These programs name themselves in their errors, so their last words say all.
fn run_for_last_words(command: &mut Command, limit: Duration) -> Result<(), String> {
    match Running::start(command, limit).and_then(Running::wait) {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(failure)) => Err(failure.last_words.unwrap_or(failure.how)),
        Err(error) => Err(error.to_string()),
    }
}

/// Its mere presence tells Ohai that this is EC2.
pub fn create_ec2_hint(root: &Root) -> Result<(), Error> {
    let path = root.join(EC2_HINT);
    if path.exists() {
        return Ok(());
    }
    atomic::create_parents(&path)
        .and_then(|()| atomic::PUBLIC.replace(&path, b""))
        .map_err(Error::local("write", &path))
}
