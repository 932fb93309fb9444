//! `doctor`'s checks of the action and of the node's own files.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::cluster::dna::Dna;
use crate::cluster::mount::{MountStatus, problems};
use crate::common::context::Context;
use crate::common::values::Action;
use crate::common::{lock, paths};
use crate::doctor::finding::{Finding, Findings, Grade, failed, in_worker, ok, warning};
use crate::doctor::permissions;
use crate::mounts::probe;
use crate::mounts::state::MountState;
use crate::sys::{self, file, mount_table, program};
use crate::update::attempt;

pub fn action(cx: &Context, dna: &Dna) -> Findings {
    let Action::Program(program, _) = cx.settings.action() else {
        return vec![("action", builtin(cx, dna))];
    };
    let program = in_path(program);
    // A custom action may live on shared storage.
    let remedy = "make it reachable, or set `action`";
    let finding = in_worker(cx, &program, remedy, || executable(&program));
    vec![
        ("action", finding),
        ("action-permissions", permissions::check(cx, &program)),
    ]
}

fn executable(program: &Path) -> io::Result<Finding> {
    let shown = program.display();
    let is = |what: &str, remedy: &str| failed(format_args!("{shown} {what}"), remedy);
    Ok(match file::if_present(program.metadata())? {
        None => is("does not exist", "install it, or set `action`"),
        Some(found) if !found.is_file() => is("is not a file", "set `action` to a program"),
        Some(found) if found.mode() & 0o111 == 0 => {
            is("is not executable", &format!("chmod u+x {shown}"))
        }
        Some(_) => match program::interpreter_problem(program) {
            Some(problem) => failed(format_args!("{shown}: {problem}"), "correct its first line"),
            None => ok(format_args!("{shown} is executable")),
        },
    })
}

fn builtin(cx: &Context, dna: &Dna) -> Finding {
    let path = cx.path(paths::NODE_DNA);
    match dna.launch_template_id() {
        Some(id) => ok(format_args!(
            "builtin, for the launch template {id} in {}",
            path.display()
        )),
        None => failed(
            format_args!(
                "builtin needs cluster.launch_template_id from {}",
                path.display()
            ),
            "copy that file from another node of the same compute resource or login pool",
        ),
    }
}

fn in_path(program: PathBuf) -> PathBuf {
    match program.to_str() {
        Some(name) if program.is_relative() => {
            program::find(name, program::on_path()).unwrap_or(program)
        }
        _ => program,
    }
}

pub fn local_state(cx: &Context) -> Findings {
    let directory = cx.path(paths::RECORDS);
    let (facts, damage) = attempt::read_facts(cx)
        .unwrap_or_else(|error| (Default::default(), vec![error.to_string()]));
    let lock = cx.path(paths::LOCK);
    let lock = match lock::holder(&lock).filter(|holder| holder.is_stopped) {
        Some(holder) => failed(
            format_args!("{} is held, and {holder}", lock.display()),
            "continue that process, or kill it",
        ),
        None => writable(&lock, false),
    };
    let mut findings = vec![
        (
            "checkpoint",
            writable(file::directory_of(&cx.settings.checkpoint_file), true),
        ),
        ("local-state", writable(&directory, true)),
        ("lock", lock),
    ];
    let remedy =
        "the next attempt replaces a damaged state.json, and `resume` removes a damaged pause.json";
    for damage in damage {
        findings.push(("records", warning(damage, remedy)));
    }
    if let Some(pause) = facts.pause_at(sys::now()) {
        findings.push((
            "pause",
            warning(
                format_args!("updates are {pause}"),
                "pcluster-check-update resume",
            ),
        ));
    }
    findings
}

pub fn log(cx: &Context) -> Finding {
    writable(&cx.settings.log_file, false)
}

pub fn metrics(path: &Path) -> Finding {
    if path.is_dir() {
        return writable(path, false);
    }
    writable(file::directory_of(path), true)
}

/// What is missing will be created, so the nearest thing that exists is what counts.
fn writable(path: &Path, is_directory: bool) -> Finding {
    let existing = path.ancestors().find(|path| path.exists()).unwrap_or(path);
    let unwritable = |cause: &dyn std::fmt::Display, remedy| {
        failed(
            format_args!("{} cannot be written: {cause}", path.display()),
            remedy,
        )
    };
    let must_be_directory = is_directory || existing != path;
    if existing.is_dir() != must_be_directory {
        return unwritable(
            &format_args!("{} is in the way", existing.display()),
            "move it away",
        );
    }
    match access(existing, AccessFlags::W_OK).map_err(std::io::Error::from) {
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied && !sys::is_root() => {
            Finding {
                result: Grade::Warning,
                ..unwritable(&error, "run `doctor` as root to check this")
            }
        }
        Err(error) => unwritable(
            &error,
            "remount its filesystem read-write, or correct its permissions",
        ),
        Ok(()) if existing.is_dir() || existing.is_file() => match fs2::free_space(existing) {
            Ok(0) => unwritable(&"its filesystem is full", "free some space"),
            _ => ok(format_args!("{} is writable", path.display())),
        },
        Ok(()) => warning(
            format_args!("{} is not a regular file", path.display()),
            "make it one",
        ),
    }
}

/// Drift may be deliberate, so it is only a warning.
pub fn mounts(cx: &Context) -> Findings {
    let state = match MountState::read_without_trigger(cx) {
        Ok(Some(state)) => state,
        Ok(None) => return Vec::new(),
        Err(error) => {
            return vec![(
                "mounts",
                failed(error, "correct the file; nothing is mended until then"),
            )];
        }
    };
    let (directories, mounts) = (
        &state.inspection.directories,
        probe::ask(cx, state.compare()),
    );
    let remedy = "`mounts` shows them, and `mounts mend` repairs them; list those that you manage yourself in ignore_mounts";
    let finding = match (&state.inspection.problem, problems(&mounts)) {
        (Some(problem), _) => failed(problem, "correct the file; nothing is mended until then"),
        (_, None) => ok("every shared filesystem is mounted and answers"),
        (_, Some(text)) if mounts.iter().any(|mount| mount.status == MountStatus::Hung) => {
            failed(text, "check the file server, and the network to it")
        }
        (_, Some(text)) if state.ledger.owed_mounts(directories).serious.is_some() => {
            failed(text, remedy)
        }
        (_, Some(text)) if state.ledger.is_open() => warning(
            format_args!("an update has not finished with the mounts: {text}"),
            remedy,
        ),
        (_, Some(text)) => warning(format_args!("drift: {text}"), remedy),
    };
    vec![("mounts", finding), ("fstab", fstab(cx))]
}

/// The file is replaced by a rename, so its directory counts too, and it must not be a mount point.
fn fstab(cx: &Context) -> Finding {
    let path = cx.path(paths::FSTAB);
    let path = path.canonicalize().unwrap_or(path);
    if mount_table::with_rows(|rows| rows.iter().any(|row| row.point == path)).unwrap_or(false) {
        return failed(
            format_args!("{} cannot be written: it is a mount point", path.display()),
            "unmount it; until then no mend unmounts anything",
        );
    }
    match writable(file::directory_of(&path), true) {
        finding if finding.result == Grade::Ok => writable(&path, false),
        finding => finding,
    }
}
