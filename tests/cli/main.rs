//! Drives the real binary against temporary roots.

mod action;
mod builtin;
mod chef;
mod crash;
mod dna_share;
mod doctor;
mod fleet;
mod harness;
mod history;
mod host;
mod log;
mod overlap;
mod pause;
mod proof;
mod publish;
mod reports;
mod retry;
mod rollout;
mod settings;
mod slurm;
mod status;
mod stored_formats;
mod tick;
mod units;
mod verdicts;
