//! `mounts` and `mounts mend`.

use std::fmt::Write;

use clap::{Args, Subcommand};

use crate::cluster::mount::Mount;
use crate::cluster::{dna, identity};
use crate::common::context::Context;
use crate::common::error::{Error, Exit, Result};
use crate::common::json::Format;
use crate::common::lock::Lock;
use crate::common::output;
use crate::mounts::state::MountState;
use crate::mounts::{mend, probe};
use crate::node::tick;
use crate::node::tick::outcome::Outcome;
use crate::sys::text::escape;
use crate::update::decision::Goal;

#[derive(Args)]
pub struct MountsFlags {
    #[command(subcommand)]
    pub command: Option<MountsCommand>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum MountsCommand {
    /// Repair the mounts: mount what is missing, and unmount what an update has removed
    Mend {
        /// Print the steps; change nothing
        #[arg(long)]
        dry_run: bool,
        /// Mend although a job runs
        #[arg(long)]
        force: bool,
    },
}

pub fn run(cx: &Context, MountsFlags { command, json }: MountsFlags) -> Result<Exit> {
    dna::read_unless_head_node(cx)?;
    let state = read_state(cx)?;
    if let Some(problem) = &state.inspection.problem {
        output::warn(problem);
    }
    match command {
        None => print(&probe::ask_and_store(cx, state.compare()), json),
        Some(_) if json => Err(Error::Usage("`mounts mend` takes no --json".to_owned())),
        Some(MountsCommand::Mend { dry_run: true, .. }) => print_steps(cx, &state),
        Some(MountsCommand::Mend { force, .. }) => mend(cx, force),
    }
}

fn read_state(cx: &Context) -> Result<MountState> {
    let not_here = "mounts are compared only where the action runs Chef, and verify_mounts is true";
    MountState::read_without_trigger(cx)?.ok_or_else(|| Error::Usage(not_here.to_owned()))
}

fn mend(cx: &Context, ignores_jobs: bool) -> Result<Exit> {
    let _held = Lock::take(cx)?;
    let cx = &cx.logging(true);
    cx.log
        .info(format_args!("{} has run `mounts mend`", identity::user()));
    let outcome = tick::tick(cx, Goal::Mend { ignores_jobs })?;
    cx.log.flush();
    let exit = print(&probe::ask_and_store(cx, read_state(cx)?.compare()), false)?;
    match outcome {
        Outcome::Success => Ok(exit),
        Outcome::Failure(_, cause) => Err(Error::Unsuccessful(cause)),
    }
}

fn print(mounts: &[Mount], json: bool) -> Result<Exit> {
    if json {
        output::json(&serde_json::json!({"format": Format, "mounts": mounts}))?;
    } else if mounts.is_empty() {
        output::line("This node has no shared filesystem.")?;
    } else {
        output::lines(&table(mounts))?;
    }
    Ok(Exit::success_if(
        mounts.iter().all(|mount| mount.status.is_fine()),
    ))
}

fn print_steps(cx: &Context, state: &MountState) -> Result<Exit> {
    let mut steps = state.corrections(cx, true).describe();
    for directory in &state.inspection.directories {
        let name = directory.name.display();
        if directory.is_mendable() {
            if directory.has_old_mount() {
                steps.push(format!("unmount {name}"));
            }
            if let Some(wanted) = &directory.wanted {
                steps.push(format!(
                    "mount {}",
                    mend::describe_mount(cx, wanted, directory)
                ));
            }
        } else if let Some(mount) = directory.compare()
            && mount.status.is_serious()
        {
            steps.push(format!("leave {mount}"));
        }
    }
    if steps.is_empty() {
        output::line("There is nothing to mend.")?;
    }
    for step in steps {
        output::line(format_args!("Would {step}"))?;
    }
    Ok(Exit::Success)
}

fn table(mounts: &[Mount]) -> String {
    let width = mounts
        .iter()
        .map(|mount| mount.directory.len())
        .max()
        .unwrap_or(0);
    let mut text = String::new();
    for Mount {
        directory,
        filesystem,
        status,
        detail,
    } in mounts
    {
        let style = status.style();
        let rest = format!(
            "{directory:width$}  {filesystem}  {}",
            detail.as_deref().unwrap_or_default()
        );
        let _ = writeln!(
            text,
            "{style}{:7}{style:#}  {}",
            status.to_string(),
            escape(rest.trim_end())
        );
    }
    text
}
