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

pub mod action;
pub mod adoption;
pub mod base;
pub mod chef;
pub mod cli;
mod commands;
mod config;
pub mod dna;
pub mod doctor;
mod error;
pub mod fleet;
pub mod history;
pub mod mounts;
mod node;
pub mod output;
pub mod report;
pub mod rollout;
mod shared;
pub mod slurm;
mod sys;
pub mod tick;

pub use error::Exit;

/// Runs the command line. The calling process must have a single thread, because this forks.
pub fn run() -> Exit {
    sys::raw::prepare_process();
    sys::failpoint::arm();
    commands::run(cli::Cli::from_arguments())
}
