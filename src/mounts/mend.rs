//! The steps of a mend. They run in a supervised child, as the built-in action does.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::chef::chef_log::ChefLog;
use crate::chef::runner::{self, Runner};
use crate::cluster::dna::{self, deep_merge};
use crate::common::context::Context;
use crate::common::error::Error;
use crate::common::trigger::{self, Trigger};
use crate::common::{paths, systemd};
use crate::jobs;
use crate::mounts::comparison::Directory;
use crate::mounts::entry::Entry;
use crate::mounts::ledger::Ledger;
use crate::mounts::mapping::Mapping;
use crate::mounts::mount_point::Occupant;
use crate::mounts::state::MountState;
use crate::mounts::{files, inspect};
use crate::sys::atomic;
use crate::sys::text::escape;
use crate::update::child::Ending;
use crate::update::decision::Goal;

const STORAGE_RECIPE: &str = "aws-parallelcluster-environment::update_shared_storages";

type Step<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Default)]
pub struct Mend {
    ledger: Ledger,
    directories: Vec<PathBuf>,
    includes_drift: bool,
    ignores_jobs: bool,
    /// As it was when the mend was decided on. `None` if it could not be read.
    trigger: Option<Trigger>,
}

impl Mend {
    /// Chooses the directories: those that are owed, and on request those that have drifted too.
    pub fn plan(state: Option<&MountState>, goal: &Goal, trigger: Option<Trigger>) -> Self {
        let Some(MountState {
            ledger,
            directories,
        }) = state
        else {
            return Self::default();
        };
        let includes_drift = matches!(goal, Goal::Mend { .. });
        let chosen = directories.iter().filter(|directory| {
            directory.is_mendable() && (includes_drift || ledger.owes(directory))
        });
        // A node that owes nothing keeps no copy of the mapping.
        let wanted = directories
            .iter()
            .filter_map(|directory| directory.wanted.clone());
        Self {
            ledger: Ledger {
                mapping: Some(Mapping::of(wanted.collect())),
                ..ledger.clone()
            },
            directories: chosen.map(|directory| directory.name.clone()).collect(),
            includes_drift,
            ignores_jobs: *goal == Goal::Mend { ignores_jobs: true },
            trigger,
        }
    }

    pub fn run(&self, cx: &Context) -> Result<(), Ending> {
        self.mend_each(cx).map_err(|cause| Ending::StepFailed {
            cause: cause.to_string(),
            is_chef: false,
        })
    }

    /// One directory that fails does not hold up the others.
    fn mend_each(&self, cx: &Context) -> Step {
        let runner = Runner::new(&cx.settings.root, &[])?;
        if self.includes_drift {
            self.rewrite_fstab_lines(cx, |_| true)?;
        }
        let mut causes = Vec::new();
        for name in &self.directories {
            // The next tick finds the job or the version, and holds the rest back.
            if let Some(why) = self.reason_to_give_way(cx)? {
                say(format_args!("leaving {}, because {why}", name.display()));
                break;
            }
            if let Err(cause) = self.mend(cx, &runner, name) {
                causes.push(cause.to_string());
            }
        }
        if causes.is_empty() {
            Ok(())
        } else {
            Err(causes.join("; ").into())
        }
    }

    fn reason_to_give_way(&self, cx: &Context) -> Step<Option<String>> {
        if let Some(before) = &self.trigger
            && let Ok(after) = trigger::read(cx)
            && let Some(version) = after.version_replacing(before)
        {
            return Ok(Some(format!("{version} has been published")));
        }
        let has_job = !self.ignores_jobs && jobs::known(cx, None)?;
        Ok(has_job.then(|| "a job has started".to_owned()))
    }

    fn mend(&self, cx: &Context, runner: &Runner, name: &Path) -> Step {
        let is_here = |directory: &Directory| directory.name == name;
        self.rewrite_fstab_lines(cx, is_here)?;
        let directory = self.read_directory(cx, name)?;
        if !directory.is_mendable() {
            return Ok(());
        }
        let point = &directory.point;
        if point.mounted.is_some() {
            say(format_args!("unmounting {}", name.display()));
            runner.umount(&cx.path(&point.path.to_string_lossy()))?;
        }
        // It would mount the old filesystem again, and the cookbook would take it for a mount.
        if point.has_automount {
            let unit = systemd::unit_of(&point.path, "automount");
            systemd::systemctl(cx, &["stop", &unit])?;
        }
        self.rewrite_fstab_lines(cx, is_here)?;
        let mut directory = self.read_directory(cx, name)?;
        if let (Some(wanted), Occupant::Nothing) = (&directory.wanted, directory.occupant()) {
            say(format_args!(
                "mounting {} at {}",
                wanted.id(),
                name.display()
            ));
            mount(cx, runner, wanted)?;
            self.rewrite_fstab_lines(cx, is_here)?;
            directory = self.read_directory(cx, name)?;
        }
        match directory
            .compare()
            .filter(|mount| mount.status.is_serious() || directory.has_old_mount())
        {
            Some(left) => Err(format!("after the mend, {left}").into()),
            None => Ok(()),
        }
    }

    /// Rewrites the chosen directories' lines in /etc/fstab until none is stale. For some mounts only
    /// the line names the filesystem, so a stale line would give the next mount the old one's name.
    fn rewrite_fstab_lines(&self, cx: &Context, is_chosen: impl Fn(&Directory) -> bool) -> Step {
        loop {
            let mut directories = inspect::directories(cx, &self.ledger)?;
            directories.retain(&is_chosen);
            let corrections = MountState {
                ledger: self.ledger.clone(),
                directories,
            }
            .corrections(cx, true);
            files::write_fstab(cx, &corrections)?.iter().for_each(say);
            if corrections.removed.is_empty() {
                return Ok(());
            }
        }
    }

    fn read_directory(&self, cx: &Context, name: &Path) -> Step<Directory> {
        let mut directories = inspect::directories(cx, &self.ledger)?.into_iter();
        Ok(directories
            .find(|directory| directory.name == name)
            .ok_or("it has no entry")?)
    }
}
/// Mounts one filesystem with the cookbook's storage recipe. That mounts the difference between two mappings, whose paths it takes from the dna.
fn mount(cx: &Context, runner: &Runner, entry: &Entry) -> Step {
    let root = &cx.settings.root;
    let write = |name: &str, bytes: &[u8]| {
        let path = root.join(paths::RECORDS).join(name);
        atomic::PRIVATE
            .replace(&path, bytes)
            .map_err(Error::local("write", &path))
            .map(|()| path.clone())
    };
    let mapping = |entries| Mapping::of(entries).render().into_bytes();
    let paths = serde_json::json!({"cluster": {
        "previous_shared_storages_mapping_path": write("mend-previous.yaml", &mapping(Vec::new()))?,
        "shared_storages_mapping_path": write("mend-wanted.yaml", &mapping(vec![entry.clone()]))?,
    }});
    let (mut own, _) = dna::require(cx)?;
    deep_merge(&mut own.0, serde_json::from_value(paths)?);
    let attributes = write("mend-dna.json", &serde_json::to_vec(&own.0)?)?;
    runner::create_ec2_hint(root)?;
    let mut log = ChefLog::at_end(cx);
    let ran = runner.chef(&attributes, STORAGE_RECIPE);
    Ok(ran.map_err(|status| log.read().result().fatal.unwrap_or(status))?)
}

fn say(message: impl fmt::Display) {
    let _ = writeln!(io::stdout(), "mend: {}", escape(&message.to_string()));
}
