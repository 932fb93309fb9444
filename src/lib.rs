//! The inside of the `pcluster-check-update` program.
//!
//! **This library is not a public interface.** It exists for the program's own tests and build
//! tools, and any item may change in any release. The command line, the config file, the exit
//! codes and the files on disk are the interface; `docs/` describes them.
#![cfg_attr(
    not(test),
    deny(clippy::unwrap_used, clippy::expect_used, clippy::panic),
    // These macros panic when the stream is closed.
    deny(clippy::print_stdout, clippy::print_stderr)
)]

pub mod chef;
pub mod cli;
pub mod cluster;
pub mod common;
pub mod doctor;
pub mod head;
pub mod jobs;
pub mod mounts;
pub mod node;
pub mod sys;
pub mod update;

pub use common::error::Exit;

/// Runs the command line. The calling process must have a single thread, because this forks.
pub fn run() -> Exit {
    sys::raw::prepare_process();
    sys::failpoint::arm();
    cli::dispatch::run(cli::Cli::from_arguments())
}
