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

mod chef;
mod cli;
mod cluster;
mod common;
mod doctor;
mod head;
mod jobs;
mod mounts;
mod node;
mod sys;
mod update;

pub use cli::help::{command, command_with_every_flag};
pub use common::error::Exit;

/// Runs the command line. The calling process must have a single thread, because this forks.
pub fn run() -> Exit {
    sys::raw::prepare_process();
    sys::failpoint::arm();
    cli::dispatch::run(cli::arguments::parse())
}

#[cfg(test)]
#[path = "../tests/models/mod.rs"]
mod models;
