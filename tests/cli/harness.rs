//! A node in a temporary directory.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_pcluster-check-update");
pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

pub const SHARED: &str = "opt/parallelcluster/shared";
pub const TRIGGER: &str = "opt/parallelcluster/shared/update_trigger";
pub const REPORTS: &str = "opt/parallelcluster/shared/update_status";
pub const REPORT: &str = "opt/parallelcluster/shared/update_status/n1.json";
pub const CHECKPOINT: &str = "opt/parallelcluster/scripts/update_checkpoint";
pub const ACTION: &str = "opt/parallelcluster/scripts/cluster-update-action.sh";
pub const CONFIG: &str = "etc/parallelcluster/pcluster-check-update.json";
pub const MAPPING: &str = "etc/parallelcluster/shared_storages_data.yaml";
pub const SLURM_NAME: &str = "etc/parallelcluster/slurm_plugin/slurm_nodename";
pub const DNA: &str = "etc/chef/dna.json";
pub const CLIENT_RB: &str = "etc/chef/client.rb";
pub const LOG: &str = "var/log/parallelcluster/pcluster-check-update.log";
pub const CHEF_LOG: &str = "var/log/chef-client.log";
pub const RECORDS: &str = "var/lib/pcluster-check-update";
pub const STATE: &str = "var/lib/pcluster-check-update/state.json";
pub const JOBS: &str = "run/pcluster-check-update.jobs";
pub const LOCK: &str = "run/pcluster-check-update.lock";

/// Shell that notes its process id, then blocks until `go` exists or the test has ended.
pub const BLOCK: &str =
    r#"echo $$ >pid.new; mv pid.new pid; while [ ! -e go ] && [ -d "$ROOT" ]; do sleep 0.02; done"#;
pub const DENIED: &str = "echo 'mount.nfs: access denied' >&2; exit 32";

pub struct Node {
    root: TempDir,
}

impl Node {
    /// Named `n1`, with nothing published and an action that succeeds.
    pub fn new() -> Self {
        let node = Self {
            root: TempDir::new().unwrap(),
        };
        node.chmod("", 0o755);
        node.mkdir(SHARED);
        node.write(SLURM_NAME, "n1\n");
        node.action("");
        node
    }

    pub fn with_applied(version: &str) -> Self {
        let node = Self::new();
        node.publish(version);
        node.check().exits(0);
        node.remove("runs");
        node
    }

    pub fn head() -> Self {
        let node = Self::new();
        node.write(DNA, r#"{"cluster": {"node_type": "HeadNode"}}"#);
        node
    }

    /// Another node, which shares this one's storage.
    pub fn neighbour(&self, name: &str) -> Self {
        let node = Self::new();
        node.write(SLURM_NAME, name);
        node.remove(SHARED);
        std::os::unix::fs::symlink(self.path(SHARED), node.path(SHARED)).unwrap();
        node
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.path().join(relative).components().collect()
    }

    pub fn text_path(&self, relative: &str) -> String {
        self.path(relative).to_str().unwrap().to_owned()
    }

    /// With mode 0755, whatever the umask.
    pub fn mkdir(&self, relative: &str) {
        fs::create_dir_all(self.path(relative)).unwrap();
        for directory in Path::new(relative).ancestors() {
            self.chmod(directory.to_str().unwrap(), 0o755);
        }
    }

    /// Atomically, with mode 0644.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) {
        self.mkdir(Path::new(relative).parent().unwrap().to_str().unwrap());
        let temporary = format!("{relative}.test");
        fs::write(self.path(&temporary), content).unwrap();
        self.chmod(&temporary, 0o644);
        fs::rename(self.path(&temporary), self.path(relative)).unwrap();
    }

    pub fn read(&self, relative: &str) -> String {
        let bytes = fs::read(self.path(relative));
        String::from_utf8(bytes.unwrap_or_else(|error| panic!("{relative}: {error}"))).unwrap()
    }

    pub fn json(&self, relative: &str) -> Value {
        serde_json::from_str(&self.read(relative)).unwrap()
    }

    pub fn edit(&self, relative: &str, change: impl FnOnce(&mut Value)) {
        let mut value = self.json(relative);
        change(&mut value);
        self.write(relative, value.to_string());
    }

    pub fn exists(&self, relative: &str) -> bool {
        self.path(relative).exists()
    }

    pub fn remove(&self, relative: &str) {
        let path = self.path(relative);
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }

    pub fn mode(&self, relative: &str) -> u32 {
        self.path(relative).metadata().unwrap().permissions().mode() & 0o7777
    }

    pub fn chmod(&self, relative: &str, mode: u32) {
        fs::set_permissions(self.path(relative), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn mkfifo(&self, relative: &str) {
        self.write(relative, "");
        self.remove(relative);
        nix::unistd::mkfifo(&self.path(relative), nix::sys::stat::Mode::S_IRWXU).unwrap();
    }

    pub fn backdate(&self, relative: &str, seconds: u64) {
        let time = SystemTime::now() - Duration::from_secs(seconds);
        fs::File::open(self.path(relative))
            .unwrap()
            .set_modified(time)
            .unwrap();
    }

    /// The names in a directory, sorted.
    pub fn list(&self, relative: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).into_iter().flatten();
        let mut names: Vec<_> = entries
            .map(|it| it.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Every file with its modification time, to show that nothing was written.
    pub fn snapshot(&self, relative: &str) -> Vec<(String, SystemTime)> {
        let modified = self.path(relative).metadata().unwrap().modified().unwrap();
        let below = self
            .list(relative)
            .into_iter()
            .flat_map(|name| self.snapshot(&format!("./{relative}/{name}")));
        below.chain([(relative.to_owned(), modified)]).collect()
    }

    /// A shell script that starts in the root. `$FROM` is the directory that it was run in.
    pub fn script(&self, relative: &str, body: &str) {
        self.script_for("sh", relative, body);
    }

    pub fn script_for(&self, shell: &str, relative: &str, body: &str) {
        let root = self.text_path("");
        let prelude = format!("export ROOT='{root}' FIXTURES='{FIXTURES}' FROM=$PWD; cd \"$ROOT\"");
        self.executable(relative, &format!("#!/bin/{shell}\n{prelude}\n{body}\n"));
    }

    pub fn executable(&self, relative: &str, text: &str) {
        self.write(relative, "");
        self.write("script", text);
        // A file that this process wrote may still be open in another test's fork, and so be "busy".
        let mut install = Command::new("install");
        assert!(
            install
                .arg("-m755")
                .args([self.path("script"), self.path(relative)])
                .status()
                .unwrap()
                .success()
        );
    }

    /// The stock action's stand-in. It adds its version to `runs`, and then runs `body`.
    pub fn action(&self, body: &str) {
        self.script(
            ACTION,
            &format!("printf '%s\\n' \"$PCLUSTER_UPDATE_VERSION\" >>runs\n{body}"),
        );
    }

    pub fn lines(&self, relative: &str) -> Vec<String> {
        let text = fs::read_to_string(self.path(relative)).unwrap_or_default();
        text.lines().map(str::to_owned).collect()
    }

    pub fn runs(&self) -> Vec<String> {
        self.lines("runs")
    }

    /// For `chef/cookbook.sh`: `a` is mounted, v1 maps `a`, and v2 maps `b`.
    pub fn set_up_mounts(&self) {
        for (file, content) in [
            (MAPPING, "a\n"),
            ("mnt/a", ""),
            ("mappings/v1", "a"),
            ("mappings/v2", "b"),
        ] {
            self.write(file, content);
        }
    }

    pub fn publish(&self, version: impl AsRef<[u8]>) {
        self.write(TRIGGER, version);
    }

    pub fn pass_half_an_hour(&self) {
        self.write("half-hour", self.lines("half-hour").concat() + "1");
    }

    /// Moves the clock of every run that has begun since the first call.
    pub fn jump(&self, seconds: u64) {
        let now = chrono::Utc::now().timestamp_nanos_opt().unwrap();
        self.write(
            "clock",
            self.lines("clock").join("\n") + &format!("\n{now} {seconds}"),
        );
    }

    pub fn configure(&self, config: Value) {
        self.write(CONFIG, config.to_string());
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_under(&[], arguments)
    }

    /// Runs the program through `wrapper`, such as `env` with options.
    pub fn command_under(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let mut words = wrapper.iter().chain([&PROGRAM, &"--root"]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).arg(self.path("")).args(arguments);
        if self.exists("clock") {
            command.env("PCLUSTER_CLOCK", self.path("clock"));
        }
        // No heartbeat falls into a test, unless the test moves this on.
        command
            .env("PCLUSTER_HALF_HOUR", self.lines("half-hour").concat() + "0")
            .env("PCLUSTER_HIDE_STEPS", "1")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments))
    }

    pub fn check(&self) -> Ran {
        self.run(&["check"])
    }

    pub fn status(&self) -> Value {
        self.run(&["status", "--json"]).json()
    }

    /// Starts a tick whose action has a [`BLOCK`], and returns once the action is in it.
    pub fn start_blocked(&self, command: &mut Command) -> Running {
        self.remove("pid");
        self.remove("go");
        let running = Running::start(command);
        wait_until("the action blocks", || self.exists("pid"));
        running
    }

    pub fn start_applying(&self, version: &str) -> Running {
        self.action(BLOCK);
        self.publish(version);
        self.start_blocked(&mut self.command(&[]))
    }

    pub fn release(&self) {
        self.write("go", "");
    }

    pub fn pid(&self, relative: &str) -> i32 {
        self.read(relative).trim().parse().unwrap()
    }
}

pub struct Running(Option<Child>);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(Some(command.spawn().unwrap()))
    }

    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn signal(mut self, signal: Signal) -> Self {
        kill(Pid::from_raw(self.child().id() as i32), signal).unwrap();
        self
    }

    pub fn pid(&mut self) -> i32 {
        self.child().id() as i32
    }

    pub fn kill(self) {
        self.signal(Signal::SIGKILL).wait().exits(-9);
    }

    /// Returns only once the program's pipes are closed, too.
    pub fn wait(mut self) -> Ran {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = (child.kill(), child.wait());
        }
    }
}

#[derive(Debug)]
pub struct Ran {
    /// Minus the signal, if one ended the program.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Ran {
    command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"))
        .into()
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: output
                .status
                .code()
                .unwrap_or_else(|| -output.status.signal().unwrap()),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert_has(&self.stdout, text);
        self
    }

    #[track_caller]
    pub fn complains(self, text: &str) -> Self {
        assert_has(&self.stderr, text);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The check of that name in the output of `doctor --json`.
    pub fn doctor_check(&self, name: &str) -> Value {
        let output = self.json();
        let checks = output["checks"].as_array().unwrap();
        let found = checks.iter().find(|check| check["name"] == name);
        found
            .unwrap_or_else(|| panic!("no check {name}: {self:?}"))
            .clone()
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// Every key of `expected` has the same value in `actual`.
#[track_caller]
pub fn assert_keys(actual: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(key), Some(value), "{key} in {actual:#}");
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let give_up = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < give_up, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn is_alive(pid: i32) -> bool {
    let stat = procfs::process::Process::new(pid).and_then(|process| process.stat());
    stat.is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X'))
}

pub fn is_stopped(pid: i32) -> bool {
    procfs::process::Process::new(pid)
        .and_then(|process| process.stat())
        .is_ok_and(|stat| stat.state == 'T')
}

pub fn fixture(relative: &str) -> String {
    fs::read_to_string(Path::new(FIXTURES).join(relative)).unwrap()
}

/// A JSON timestamp that many minutes from now.
pub fn in_minutes(minutes: i64) -> Value {
    (chrono::Utc::now() + chrono::TimeDelta::minutes(minutes))
        .to_rfc3339_opts(chrono::SecondsFormat::Millis, true)
        .into()
}
