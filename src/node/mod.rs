//! The commands of a compute or login node. `tick` is where the features meet the core.

pub mod admission;
pub mod check;
pub mod closing;
pub mod failures;
pub mod hand_back;
pub mod heartbeat;
pub mod late_script;
pub mod metrics;
pub mod mounts_command;
pub mod open_files;
pub mod pause;
pub mod plan;
pub mod prolog;
pub mod readiness;
pub mod reporter;
pub mod slurm_command;
pub mod snapshot;
pub mod status_command;
pub mod stock_run;
pub mod tick;
pub mod view;
pub mod watch;
