//! The steps of a mend. They run in a supervised child, as the built-in action does.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use crate::chef::runner::Runner;
use crate::cluster::gate_file;
use crate::common::context::Context;
use crate::common::systemd;
use crate::common::trigger::Trigger;
use crate::common::version::Version;
use crate::jobs;
use crate::mounts::comparison::Directory;
use crate::mounts::ledger::Corrections;
use crate::mounts::mount_point::Occupant;
use crate::mounts::state::{self, MountState};
use crate::mounts::{files, inspect, origins, removed_lines, storage_recipe};
use crate::sys::text::escape;
use crate::sys::{process, worker};
use crate::update::child::Ending;
use crate::update::decision::Goal;
use crate::update::facts::Facts;
use crate::update::ledger::{Entry, Ledger, Mapping};

type Cause = Box<dyn std::error::Error>;
type Step<T = ()> = Result<T, Cause>;

#[derive(Default)]
pub struct Mend {
    ledger: Ledger,
    /// Each is one directory, followed by those that lie beneath it.
    families: Vec<Vec<PathBuf>>,
    includes_drift: bool,
    ignores_jobs: bool,
    /// `None` if it could not be read.
    trigger: Option<Trigger>,
    /// The version that had the lines which the mend removes.
    version_being_left: Option<Version>,
}

impl Mend {
    /// Chooses the directories: those that are owed, and on request those that have drifted too.
    pub fn plan(state: Option<&MountState>, goal: &Goal, facts: &Facts) -> Self {
        let Some(MountState {
            ledger, inspection, ..
        }) = state
        else {
            return Self::default();
        };
        let (directories, includes_drift) =
            (&inspection.directories, matches!(goal, Goal::Mend { .. }));
        let owed: HashSet<_> = ledger
            .owed_among(directories)
            .map(|directory| &directory.name)
            .collect();
        let mut families: Vec<Vec<PathBuf>> = Vec::new();
        for directory in directories.iter().filter(|directory| !directory.is_ignored) {
            let name = directory.name.clone();
            match families.last_mut() {
                Some(family) if name.starts_with(&family[0]) => family.push(name),
                _ if directory.is_mendable() && (includes_drift || owed.contains(&name)) => {
                    families.push(vec![name])
                }
                _ => {}
            }
        }
        // A node that owes nothing has no mapping in its ledger.
        let wanted = directories
            .iter()
            .filter_map(|directory| directory.wanted.clone());
        Self {
            ledger: Ledger {
                mapping: Some(Mapping::of(wanted.collect())),
                ..ledger.clone()
            },
            families,
            includes_drift,
            ignores_jobs: *goal == Goal::Mend { ignores_jobs: true },
            trigger: facts.trigger_in_force(),
            version_being_left: facts.version_being_left().cloned(),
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
        let mut causes = Vec::new();
        if self.includes_drift {
            causes.extend(self.rewrite_fstab_lines(cx, None).err());
        }
        for family in &self.families {
            if self.must_give_way(cx, &family[0])? {
                break;
            }
            self.mend_family(cx, &runner, family, &mut causes)?;
        }
        let causes: Vec<_> = causes.iter().map(ToString::to_string).collect();
        if causes.is_empty() {
            Ok(())
        } else {
            Err(causes.join("; ").into())
        }
    }

    /// Unmounts, deepest first, and then mounts, shallowest first.
    fn mend_family(
        &self,
        cx: &Context,
        runner: &Runner,
        family: &[PathBuf],
        causes: &mut Vec<Cause>,
    ) -> Step {
        let (mut failed, mut moved_aside) = (HashSet::new(), HashSet::new());
        for name in family.iter().rev() {
            match self.clear(cx, runner, name) {
                Ok(true) => _ = moved_aside.insert(name),
                Ok(false) => {}
                Err(cause) => {
                    failed.insert(name);
                    causes.push(cause);
                }
            }
        }
        for (index, name) in family.iter().enumerate() {
            let must_return = moved_aside.contains(name);
            if !failed.contains(name)
                && (index == 0 || must_return || !self.must_give_way(cx, name)?)
            {
                causes.extend(self.fill(cx, runner, name, must_return).err());
            }
        }
        Ok(())
    }

    /// Whether a new version or a job has come. The next tick then finds that, and holds the rest back.
    fn must_give_way(&self, cx: &Context, name: &Path) -> Step<bool> {
        let rival = |own| gate_file::open_rival(cx, own);
        let why = match self.trigger.as_ref().and_then(rival) {
            Some(version) => format!("{version} has been published"),
            None if !self.ignores_jobs && jobs::known(cx, None)? => "a job has started".to_owned(),
            None => return Ok(false),
        };
        say(format_args!("leaving {}, because {why}", name.display()));
        Ok(true)
    }

    /// Unmounts what must go from `name`. Returns whether that was a wanted filesystem, which kept one above it busy.
    fn clear(&self, cx: &Context, runner: &Runner, name: &Path) -> Step<bool> {
        self.rewrite_fstab_lines(cx, Some(name))?;
        let (directory, must_go) = self.read_directory(cx, name)?;
        let above = must_go.iter().find(|other| name.starts_with(&other.name));
        let is_moved_aside = directory.has_right_mount() && above.is_some();
        if !directory.is_mendable() && !is_moved_aside {
            return Ok(false);
        }
        let (point, path) = (&directory.point, on_disk(cx, &directory));
        if let Some(pid) = unmount_under_way(cx, &path) {
            return Err(format!(
                "{}: an earlier umount, process {pid}, is stuck there",
                name.display()
            )
            .into());
        }
        // A wanted filesystem is not disturbed for an unmount that would fail anyway.
        if is_moved_aside
            && let Some(above) = above
            && process::user_of(&on_disk(cx, above)).is_some()
        {
            return Ok(false);
        }
        if point.mounted.is_some() || point.has_automount {
            // A line that outlived its mount would bring that back at the next boot.
            files::write_fstab(cx, &Corrections::default())?;
        }
        if point.mounted.is_some() {
            say(format_args!("unmounting {}", name.display()));
            runner.umount(&path, cx.settings.read_timeout).map_err(
                |cause| match process::user_of(&path) {
                    Some(user) => format!("{}; {user} uses it", cause.trim_end_matches('.')),
                    None => cause,
                },
            )?;
        }
        // An automount would mount the old filesystem again, and the cookbook would take it for a mount.
        if point.has_automount {
            systemd::systemctl(cx, &["stop", &systemd::unit_of(&point.path, "automount")])?;
        }
        // Left behind, the directory would take a job's output onto the local disk.
        if directory.wanted.is_none() && point.is_on_local_disk {
            let _ = fs::remove_dir(&path);
        }
        Ok(is_moved_aside)
    }

    /// Mounts what is wanted at `name`, and confirms the result in the kernel's table.
    fn fill(&self, cx: &Context, runner: &Runner, name: &Path, must_return: bool) -> Step {
        self.rewrite_fstab_lines(cx, Some(name))?;
        let (mut directory, must_go) = self.read_directory(cx, name)?;
        if let (Some(wanted), Occupant::Nothing) = (&directory.wanted, directory.occupant()) {
            if !must_return && let Some(other) = must_go.first() {
                return Err(format!(
                    "{} waits for the unmount of {}",
                    name.display(),
                    other.name.display()
                )
                .into());
            }
            say(format_args!(
                "mounting {}",
                describe_mount(cx, wanted, &directory)
            ));
            mount(cx, runner, &directory, wanted)?;
            origins::note_own(cx, &self.read_directory(cx, name)?.0);
            self.rewrite_fstab_lines(cx, Some(name))?;
            directory = self.read_directory(cx, name)?.0;
        }
        match directory.compare() {
            Some(left) if left.status.is_serious() || directory.has_old_mount() => {
                Err(format!("after the mend, {left}").into())
            }
            _ => Ok(()),
        }
    }

    /// Rewrites the lines of one directory, or of all, until none is stale. For some mounts only the
    /// line names the filesystem, so a stale line would give the next mount the old one's name.
    fn rewrite_fstab_lines(&self, cx: &Context, name: Option<&Path>) -> Step {
        loop {
            let mut directories = self.read_directories(cx)?;
            directories.retain(|directory| name.is_none_or(|name| directory.name == name));
            if removed_lines::put_back(cx, &directories, say) {
                continue;
            }
            let corrections = state::corrections(cx, &self.ledger, &directories, true);
            if corrections != Corrections::default() {
                removed_lines::correct_fstab(cx, &corrections, self.version_being_left.as_ref())?;
                corrections.describe().iter().for_each(say);
            }
            if corrections.removed.is_empty() {
                return Ok(());
            }
        }
    }

    /// The directory, and those above or below it that have a filesystem which must go.
    fn read_directory(&self, cx: &Context, name: &Path) -> Step<(Directory, Vec<Directory>)> {
        let mut others = self.read_directories(cx)?;
        let directory = others
            .iter()
            .find(|other| other.name == name)
            .cloned()
            .ok_or("it has no entry")?;
        others.retain(|other| other.is_nested_with(&directory) && other.has_old_mount());
        Ok((directory, others))
    }

    fn read_directories(&self, cx: &Context) -> Step<Vec<Directory>> {
        let inspection = inspect::inspect(cx, &self.ledger)?;
        match inspection.problem {
            Some(problem) => Err(problem.into()),
            None => Ok(inspection.directories),
        }
    }
}
/// Mounts `wanted` from the directory's line, which Chef would rewrite, and with it a site's options. Without a line, Chef mounts it.
pub fn mount(cx: &Context, runner: &Runner, directory: &Directory, wanted: &Entry) -> Step {
    if directory
        .point
        .lines
        .first()
        .is_some_and(|line| line.names(wanted))
    {
        Ok(runner.mount(&on_disk(cx, directory))?)
    } else {
        storage_recipe::mount(cx, runner, wanted)
    }
}

fn say(message: impl fmt::Display) {
    let _ = writeln!(io::stdout(), "mend: {}", escape(&message.to_string()));
}

fn on_disk(cx: &Context, directory: &Directory) -> PathBuf {
    cx.path(&directory.point.path.to_string_lossy())
}

/// `fs-1 at /data`, and the local files that this mount would hide.
pub fn describe_mount(cx: &Context, wanted: &Entry, directory: &Directory) -> String {
    let (point, text) = (
        &directory.point,
        format!("{} at {}", wanted.id(), directory.name.display()),
    );
    if point.is_on_local_disk
        && point.row.is_empty()
        && let Ok(mut files) = fs::read_dir(on_disk(cx, directory))
        && let Some(Ok(file)) = files.next()
    {
        return format!(
            "{text}, which hides the local files there, such as {}",
            file.file_name().display()
        );
    }
    text
}

/// The id of a `umount` of `path` that still lives. It may yet take away whatever is mounted there next.
fn unmount_under_way(cx: &Context, path: &Path) -> Option<i32> {
    let is_of_path = |pid: &i32| {
        let words = worker::run(cx.limit(Path::new("/proc")), || process::command_line(*pid));
        words.is_ok_and(|words| words.iter().any(|word| Path::new(word) == path))
    };
    let mut unmounts = process::all_ids().ok()?.into_iter().filter(|pid| {
        process::name(*pid).is_some_and(|name| name.starts_with("umount"))
            && process::real_user(*pid) == Some(nix::unistd::getuid().as_raw())
    });
    unmounts.find(is_of_path)
}
