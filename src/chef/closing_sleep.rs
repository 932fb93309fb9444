//! Skips the minute that ParallelCluster's script sleeps after Chef has ended.
//!
//! One loop of that script both waits for the dna and works, so its `sleep 60` also follows the work.
//! Bash first sources the file that `BASH_ENV` names, and ours defines a `sleep` that returns at once
//! in just that case. Killing the sleep would fail the script.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::common::paths;
use crate::sys::program;

const SLEEP: &str =
    r#"sleep() { [[ $* == 60 && ${GET_DNA_FILE-} == false ]] || command sleep "$@"; }"#;

/// Returns the file, which must stay open until `command` runs. It has no name, so no other user can
/// write it. With `None`, the script runs as it is.
pub fn skip(command: &mut Command, script: &Path) -> Option<File> {
    let is_bash = program::shebang(script)?.trim_end().ends_with("bash");
    if !is_bash || !paths::is_stock_action(script) || !would_source_only_ours() {
        return None;
    }
    let mut file = File::from(memfd_create(c"skip-sleep", MFdFlags::empty()).ok()?);
    let descriptor = file.as_raw_fd();
    // What the script runs inherits neither the variable, the file nor, under `allexport`, the function.
    writeln!(
        file,
        "unset BASH_ENV; exec {descriptor}<&-; {SLEEP}; export -nf sleep"
    )
    .ok()?;
    command.env("BASH_ENV", format!("/proc/self/fd/{descriptor}"));
    Some(file)
}

/// In POSIX mode and in privileged mode bash ignores `BASH_ENV`, and so would pass it on.
fn would_source_only_ours() -> bool {
    let is_set = |name| std::env::var_os(name).is_some();
    let options = std::env::var("SHELLOPTS").unwrap_or_default();
    !["BASH_ENV", "POSIXLY_CORRECT", "POSIX_PEDANTIC"]
        .into_iter()
        .any(is_set)
        && !options
            .split(':')
            .any(|option| matches!(option, "posix" | "privileged"))
}
