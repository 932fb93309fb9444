//! The steps of a mend. They run in a supervised child, as the built-in action does.

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::files;
use super::rules::comparison::Directory;
use super::rules::entry::Entry;
use super::rules::ledger::Ledger;
use super::rules::mapping::Mapping;
use super::rules::place::Occupant;
use super::sight::Sight;
use super::upkeep::Review;
use crate::base::text::escape;
use crate::chef::log::ChefLog;
use crate::chef::runner::{self, Runner};
use crate::config::{Settings, paths};
use crate::dna;
use crate::dna::rules::deep_merge;
use crate::error::Error;
use crate::node::systemd;
use crate::slurm::jobs::{self, Ask};
use crate::sys::atomic;

const STORAGE_RECIPE: &str = "aws-parallelcluster-environment::update_shared_storages";

type Step<T = ()> = Result<T, Box<dyn std::error::Error>>;

#[derive(Clone)]
pub struct Mend {
    pub settings: Settings,
    pub ledger: Ledger,
    pub directories: Vec<PathBuf>,
    pub ignores_jobs: bool,
}

impl Mend {
    /// One directory that fails does not hold up the others.
    pub fn run(&self) -> Result<(), String> {
        let runner = Runner::new(&self.settings.root, &[])?;
        let failed = |name: &PathBuf| {
            self.mend(&runner, name)
                .err()
                .map(|cause| cause.to_string())
        };
        let causes = self.directories.iter().filter_map(failed);
        causes.reduce(|a, b| a + "; " + &b).map_or(Ok(()), Err)
    }

    fn mend(&self, runner: &Runner, name: &Path) -> Step {
        let settings = &self.settings;
        let directory = self.look(name)?;
        if !directory.is_mendable() {
            return Ok(());
        }
        if !self.ignores_jobs && jobs::running(settings, Ask::Never)? {
            // The next tick finds the job, and holds the rest back.
            say(format_args!(
                "leaving {}, because a job has started",
                name.display()
            ));
            return Ok(());
        }
        let place = &directory.place;
        if place.mounted.is_some() {
            say(format_args!("unmounting {}", name.display()));
            runner.umount(&settings.root.join(&place.path.to_string_lossy()))?;
        }
        // It would mount the old filesystem again, and the cookbook would take it for a mount.
        if place.has_automount {
            let unit = systemd::unit_of(&place.path, "automount");
            systemd::systemctl(settings, &["stop", &unit])?;
        }
        let mut directory = self.look(name)?;
        if let (Some(wanted), Occupant::Nothing) = (&directory.wanted, directory.occupant()) {
            say(format_args!(
                "mounting {} at {}",
                wanted.id(),
                name.display()
            ));
            self.mount(runner, wanted)?;
            directory = self.look(name)?;
        }
        match directory
            .compare()
            .filter(|it| it.status.is_serious() || directory.has_old_mount())
        {
            Some(left) => Err(format!("after the mend, {left}").into()),
            None => Ok(()),
        }
    }

    /// It corrects the directory's lines, so that none outlasts its mount and passes for the next one's.
    fn look(&self, name: &Path) -> Step<Directory> {
        loop {
            let mut sight = Sight::take(&self.settings, &self.ledger)?;
            sight.directories.retain(|it| it.name == name);
            let review = Review {
                ledger: self.ledger.clone(),
                sight,
            };
            let corrections = review.corrections(&self.settings, true);
            files::correct_fstab(&self.settings, &review.sight, &corrections)?
                .iter()
                .for_each(say);
            if corrections.removed.is_empty() {
                return Ok(review
                    .sight
                    .directories
                    .into_iter()
                    .next()
                    .ok_or("it has no entry")?);
            }
        }
    }

    /// The recipe mounts the difference between two mappings, whose paths it takes from the dna.
    fn mount(&self, runner: &Runner, entry: &Entry) -> Step {
        let root = &self.settings.root;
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
        let (mut own, _) = dna::own::require(&self.settings)?;
        deep_merge(&mut own.0, serde_json::from_value(paths)?);
        let attributes = write("mend-dna.json", &serde_json::to_vec(&own.0)?)?;
        runner::create_ec2_hint(root)?;
        let mut log = ChefLog::at_end(&self.settings);
        let ran = runner.chef(&attributes, STORAGE_RECIPE);
        Ok(ran.map_err(|status| log.read().verdict().fatal.unwrap_or(status))?)
    }
}

fn say(message: impl fmt::Display) {
    let _ = writeln!(io::stdout(), "mend: {}", escape(&message.to_string()));
}
