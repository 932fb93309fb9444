//! Every unsafe call in the program.
//!
//! The forks rest on one rule, which `require_one_thread` checks: a process that forks has a single
//! thread. So no other thread can hold the allocator's or any other mutex, and a child may run
//! ordinary Rust. File locks *are* held across a fork, so each child first closes its descriptors.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command};

use nix::libc;
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout};
use procfs::FromRead;
use procfs::process::Stat;

/// Undoes what a caller may have left us with.
pub fn prepare_process() {
    // While SIGCHLD is ignored, no child's exit status can be had.
    set_disposition(libc::SIGCHLD, Disposition::Default);
    let _ = SigSet::empty().thread_set_mask();
    // A file size limit then fails the write, as a full disk does.
    set_disposition(libc::SIGXFSZ, Disposition::Ignore);
    // Ordinary users read our records, and the action should run as it does under systemd.
    umask(Mode::from_bits_truncate(0o022));
}

/// True under `nohup`.
pub fn ignores_hangup() -> bool {
    let mut current = std::mem::MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with a null action the call only fills `current`, and all zeros is a valid `sigaction`.
    unsafe {
        libc::sigaction(libc::SIGHUP, std::ptr::null(), current.as_mut_ptr());
        current.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub fn ignore_hangup() {
    set_disposition(libc::SIGHUP, Disposition::Ignore);
}

/// After Ctrl-Z this process would keep its lock, and enforce no deadline.
pub fn refuse_suspension() {
    for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
        set_disposition(signal, Disposition::Ignore);
    }
}

pub fn restore_default_signals() {
    for signal in 1..=libc::SIGRTMAX() {
        set_disposition(signal, Disposition::Default);
    }
}

enum Disposition {
    Default,
    Ignore,
}

fn set_disposition(signal: libc::c_int, disposition: Disposition) {
    let handler = match disposition {
        Disposition::Default => libc::SIG_DFL,
        Disposition::Ignore => libc::SIG_IGN,
    };
    // SAFETY: neither value is a function, so no code of ours will run in a signal's context.
    unsafe { libc::signal(signal, handler) };
}

/// Does what it may: only root can raise a priority.
pub fn restore_normal_priority() {
    let normal = libc::sched_param { sched_priority: 0 };
    // SAFETY: the only pointer is to `normal`, which outlives the call.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_OTHER, &raw const normal);
        libc::setpriority(libc::PRIO_PROCESS, 0, 0);
    }
}

/// Whether glob(3) would find `path` for `pattern`.
pub fn matches_glob(pattern: &str, path: &str) -> bool {
    let (Ok(pattern), Ok(path)) = (CString::new(pattern), CString::new(path)) else {
        return false;
    };
    let flags = libc::FNM_PATHNAME | libc::FNM_PERIOD;
    // SAFETY: both pointers are to strings that end in a null byte and outlive the call, which only reads them.
    unsafe { libc::fnmatch(pattern.as_ptr(), path.as_ptr(), flags) == 0 }
}

/// Runs `body` in a copy of this process, in which `kept` is the only open descriptor.
/// `body` must not capture anything that owns another descriptor, and has no standard streams.
pub fn fork<F: AsFd>(kept: F, body: impl FnOnce(F)) -> io::Result<Pid> {
    require_one_thread()?;
    // SAFETY: this process has one thread, as has just been checked.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => live_and_exit(0, kept.as_fd().as_raw_fd(), || {
            body(kept);
            0
        }),
    }
}

/// As [`fork`], for a child that opens files of its own: its standard streams are `/dev/null`.
pub fn fork_without_files(body: impl FnOnce()) -> io::Result<Pid> {
    fork(
        std::fs::File::options()
            .read(true)
            .write(true)
            .open("/dev/null")?,
        |null| {
            let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
            body();
        },
    )
}

/// As [`fork`], but with the standard streams, directory and process group of `setup`, whose program
/// is not run, and with a [`Child`] to wait for. It returns without waiting for an `exec`.
pub fn spawn<F>(
    mut setup: Command,
    kept: F,
    body: impl Fn(&F) -> i32 + Send + Sync + 'static,
) -> io::Result<Child>
where
    F: AsFd + Send + Sync + 'static,
{
    require_one_thread()?;
    // `spawn` waits until the child closes a private pipe, which `live_and_exit` does first.
    let in_child = move || live_and_exit(3, kept.as_fd().as_raw_fd(), || body(&kept));
    // SAFETY: this process has one thread, so the closure need not be async-signal-safe.
    unsafe { setup.pre_exec(in_child) }.spawn()
}

/// For a program in a process group of its own, which Ctrl-C no longer reaches.
pub fn end_with_parent(command: &mut Command) {
    let in_child = || {
        Ok(nix::sys::prctl::set_pdeathsig(
            nix::sys::signal::Signal::SIGKILL,
        )?)
    };
    // SAFETY: the closure makes one system call and allocates nothing, so it is async-signal-safe.
    unsafe { command.pre_exec(in_child) };
}

/// The kernel keeps two links to the task directory, and one more for each thread. That costs an
/// idle tick far less than parsing a status file.
fn require_one_thread() -> io::Result<()> {
    match std::fs::metadata("/proc/self/task") {
        Ok(tasks) if tasks.nlink() > 3 && !is_emulated() => Err(io::Error::other(
            "a process with several threads may not fork",
        )),
        _ => Ok(()),
    }
}

/// qemu-user has a thread of its own, which it handles at a fork, and which it leaves out of this file.
fn is_emulated() -> bool {
    Stat::from_file("/proc/self/stat").is_ok_and(|stat| stat.num_threads <= 1)
}

fn live_and_exit(close_from: RawFd, kept: RawFd, body: impl FnOnce() -> i32) -> ! {
    // SAFETY: the owners of the closed descriptors are in the parent's stack frames, into which this
    // function neither returns nor unwinds. No static owns one.
    unsafe { close_fds::close_open_fds(close_from, &[kept]) };
    let status = catch_unwind(AssertUnwindSafe(body)).unwrap_or(1);
    // SAFETY: `_exit` has no precondition. Unlike `exit`, it flushes none of the parent's buffers.
    unsafe { libc::_exit(status) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_process_with_two_threads_cannot_fork() {
        let forked = std::thread::spawn(|| super::fork_without_files(|| {}));
        let error = forked.join().unwrap().unwrap_err();
        assert!(error.to_string().contains("several threads"));
    }
}
