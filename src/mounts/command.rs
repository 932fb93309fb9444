//! `mounts` and `mounts mend`.

use std::fmt::Write;

use super::rules::comparison::Mount;
use super::upkeep::Review;
use super::{files, probe};
use crate::base::format::Format;
use crate::base::text::escape;
use crate::cli::{MountsCommand, MountsFlags};
use crate::config::Settings;
use crate::dna;
use crate::error::{Error, Exit, Result};
use crate::node::identity;
use crate::node::lock::Lock;
use crate::node::log::Log;
use crate::output;
use crate::tick::Tick;

pub fn run(settings: &Settings, MountsFlags { command, json }: MountsFlags) -> Result<Exit> {
    dna::own::read_unless_head_node(settings)?;
    let not_here = "mounts are compared only where the action runs Chef, and verify_mounts is true";
    let review = Review::of_node(settings)?.ok_or_else(|| Error::Usage(not_here.to_owned()))?;
    let mounts = match command {
        None => probe::ask_each(settings, &review.sight),
        Some(_) if json => return Err(Error::Usage("`mounts mend` takes no --json".to_owned())),
        Some(MountsCommand::Mend { dry_run: true, .. }) => return rehearse(settings, &review),
        Some(MountsCommand::Mend { force, .. }) => {
            let _held = Lock::take(settings)?;
            let mut log = Log::open(Some(&settings.log_file), true);
            log.info(format_args!("A mend is asked for by {}", identity::user()));
            Tick::mend_on_request(settings, &mut log, force)?
        }
    };
    if json {
        output::json(&serde_json::json!({"format": Format, "mounts": mounts}))?;
    } else if mounts.is_empty() {
        output::line("This node has no EFS or FSx filesystem.")?;
    } else {
        output::lines(&table(&mounts))?;
    }
    Ok(Exit::unless_failed(
        mounts.iter().all(|it| it.status.is_fine()),
    ))
}

fn rehearse(settings: &Settings, review: &Review) -> Result<Exit> {
    let mut steps = files::describe(&review.sight, &review.corrections(settings, true));
    for directory in &review.sight.directories {
        let name = directory.name.display();
        if directory.is_mendable() {
            steps.extend(directory.has_old_mount().then(|| format!("unmount {name}")));
            steps.extend(
                directory
                    .wanted
                    .iter()
                    .map(|it| format!("mount {} at {name}", it.id())),
            );
        } else if let Some(mount) = directory.compare().filter(|it| it.status.is_serious()) {
            steps.push(format!("leave {mount}"));
        }
    }
    if steps.is_empty() {
        output::line("There is nothing to mend.")?;
    }
    steps
        .iter()
        .try_for_each(|it| output::line(format_args!("Would {it}")))?;
    Ok(Exit::Success)
}

fn table(mounts: &[Mount]) -> String {
    let width = mounts
        .iter()
        .map(|it| it.directory.len())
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
        let style = output::mount_style(*status);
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
