//! Chef, the hook, `mount`, Slurm and `aws`: this same binary, under their names. They copy what the
//! real ones were seen to do, and write the truth into the node's journal.

use std::env;
use std::fs::File;
use std::process::{self, ExitCode};
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, getpgrp, getppid};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::disk::Disk;
use crate::history::{Fault, Flaw, Interruption, NodeKind, Scope};
use crate::storage::{self, Kernel, Line, MAPPING};

pub const PROGRAMS: [&str; 8] = [
    "usr/bin/cinc-client",
    "usr/bin/mount",
    "usr/bin/umount",
    "usr/bin/sleep",
    "usr/bin/aws",
    "opt/parallelcluster/scripts/fetch_and_run",
    "opt/slurm/bin/sinfo",
    "opt/slurm/bin/scontrol",
];
pub const SHARED: &str = "opt/parallelcluster/shared";
pub const CHEF_LOG: &str = "var/log/chef-client.log";
/// Every failure prints this.
pub const SECRET: &str = "opensesame";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Actor {
    Attempt,
    Mend,
    /// An admin, or ParallelCluster's own script.
    Hand,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Deed {
    /// Chef has begun the update recipe with the dna of this version.
    Began(String),
    Mapped(String),
    Completed(String),
    HookBegan,
    RanScript(String),
    /// It has exited 0.
    HookEnded,
    /// A mend is about to mount or unmount at this directory.
    Mending(String),
    /// Chef has written the line of this directory.
    Listed(String),
    PauseCame,
    JobCame(u32),
    Mounted {
        directory: String,
        filesystem: String,
        options: String,
    },
    Unmounted {
        directory: String,
        filesystem: String,
    },
    Overlapped,
    SleptAfterChef,
}

/// What a stand-in waits in.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Block {
    Dna,
    Hang,
    Retry,
    /// Chef retries, and will fail.
    Flaw,
    Mend,
    /// An attempt's own `mount`.
    Mount,
}

struct StandIn {
    disk: Disk,
    actor: Actor,
    fault: Option<Fault>,
    steps: u8,
}

type Step = Result<(), String>;

/// `None` unless this process is a stand-in.
pub fn run() -> Option<ExitCode> {
    let arguments: Vec<String> = env::args().collect();
    let name = arguments[0].rsplit('/').next().unwrap();
    PROGRAMS
        .iter()
        .find(|path| path.ends_with(&format!("/{name}")))?;
    let disk = Disk(env::var("SIMULATION_ROOT").unwrap().into());
    let actor = match (env::var("BY_HAND"), env::var("PCLUSTER_UPDATE_VERSION")) {
        (Ok(_), _) => Actor::Hand,
        (_, Ok(_)) => Actor::Attempt,
        _ => Actor::Mend,
    };
    let fault = serde_json::from_str(&disk.read("fault")).unwrap_or_default();
    let mut this = StandIn {
        disk,
        actor,
        fault,
        steps: 0,
    };
    let after = |flag: &str| arguments.iter().skip_while(|it| *it != flag).nth(1);
    let last = arguments.last().unwrap();
    let result = match name {
        "sinfo" | "scontrol" if this.disk.has(&format!("{SHARED}/slurm-is-away")) => {
            Err("Unable to contact slurm controller".to_owned())
        }
        "sinfo" => {
            this.let_in(&[
                Interruption::PauseWhileSlurmAnswers,
                Interruption::JobWhileSlurmAnswers,
            ]);
            this.answer("sinfo")
        }
        "scontrol" => this.answer(last),
        "aws" => this.answer(after("--launch-template-name").unwrap()),
        "sleep" => this.sleep(),
        _ => {
            let work = File::create(this.disk.path("work.lock")).unwrap();
            if work.try_lock().is_err() {
                this.note(Deed::Overlapped);
            }
            let directory = last.trim_start_matches(this.disk.0.to_str().unwrap());
            match name {
                "cinc-client" => this.chef(after("--json-attributes"), after("--override-runlist")),
                "mount" => this.mount_listed(directory),
                "umount" => this.umount(directory),
                _ => {
                    this.note(Deed::HookBegan);
                    this.hook(after("--cluster-configuration"))
                        .inspect(|()| this.note(Deed::HookEnded))
                }
            }
        }
    };
    result.as_ref().err().inspect(|cause| eprintln!("{cause}"));
    Some(ExitCode::from(u8::from(result.is_err())))
}

pub fn log(disk: &Disk, entry: &str) {
    let now = disk.wall_clock();
    disk.append(
        CHEF_LOG,
        &format!("[{}+00:00] {entry}", now.format("%FT%T")),
    );
}

impl StandIn {
    fn note(&self, deed: Deed) {
        self.disk.append(
            "journal",
            &serde_json::to_string(&(self.actor, deed)).unwrap(),
        );
    }

    fn answer(&self, name: &str) -> Step {
        if self.disk.has("outage") {
            // From now on this node cannot read shared storage.
            self.disk.remove(SHARED);
            self.disk.link(SHARED, self.disk.path(SHARED));
        }
        print!("{}", self.disk.read(&format!("answers/{name}")));
        Ok(())
    }

    /// Plays the interruption that the simulation has left, if it is one of these.
    fn let_in(&self, wanted: &[Interruption]) {
        let left = serde_json::from_str(&self.disk.read("interruption")).ok();
        let Some(interruption) = left.filter(|it| wanted.contains(it)) else {
            return;
        };
        self.disk.remove("interruption");
        if interruption == Interruption::PauseWhileSlurmAnswers {
            let mut pause = process::Command::new(crate::machine::PROGRAM);
            assert!(
                pause
                    .arg("--root")
                    .arg(&self.disk.0)
                    .arg("pause")
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
            return self.note(Deed::PauseCame);
        }
        // What a prolog leaves once it has stopped waiting.
        let job = self.disk.seconds() as u32 * 10 + 9;
        self.disk
            .write(&format!("run/pcluster-check-update.jobs/{job}"), "");
        self.note(Deed::JobCame(job));
    }

    fn begin_to_mend(&self, directory: &str) {
        if self.actor == Actor::Mend {
            self.note(Deed::Mending(directory.into()));
            self.let_in(&[Interruption::JobInMend]);
        }
    }

    /// The version's flaw, if it shows on this node.
    fn flaw(&self, cluster: &Value) -> Option<Flaw> {
        let kind = serde_json::from_str(&self.disk.read("kind")).unwrap();
        let flaw: Flaw = serde_json::from_value(cluster["flaw"].clone()).ok()?;
        (flaw.hits(kind) && cluster["cluster_config_version"] != self.disk.read("booted-with"))
            .then_some(flaw)
    }

    /// Waits until the simulation removes the file. It dies with the action if the machine does.
    /// Nobody would release a run that is not driven in lockstep, so that goes straight on.
    fn block(&self, why: Block) {
        if env::var("PCLUSTER_LOCKSTEP").is_err() && why != Block::Dna {
            return;
        }
        // `mount` has a group of its own, beneath the action's.
        let action = if getpgrp() == Pid::this() {
            getppid()
        } else {
            getpgrp()
        };
        assert!(action.as_raw() > 1);
        let file = format!("blocked/{}", process::id());
        self.disk.write(&file, serde_json::to_string(&why).unwrap());
        while self.disk.has(&file) {
            std::thread::sleep(Duration::from_millis(10));
        }
        if !self.disk.has("blocked") {
            killpg(action, Signal::SIGKILL).unwrap();
            process::exit(1);
        }
    }

    fn sleep(&self) -> Step {
        if self.disk.has(&format!(
            "{SHARED}/dna/{}-dna.json",
            self.disk.read("template")
        )) {
            self.note(Deed::SleptAfterChef);
        } else {
            self.block(Block::Dna);
        }
        Ok(())
    }

    fn chef(&mut self, attributes: Option<&String>, recipe: Option<&String>) -> Step {
        let path = attributes.map_or(self.disk.path("etc/chef/dna.json"), Into::into);
        let dna: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let recipe = recipe.map_or("aws-parallelcluster-entrypoints::update", String::as_str);
        log(&self.disk, "INFO: *** Cinc Client 18.4.12 ***");
        log(
            &self.disk,
            &format!("INFO: Cinc-client pid: {}", process::id()),
        );
        log(&self.disk, &format!("INFO: Run List is [recipe[{recipe}]]"));
        let mapping = |key: &str| {
            let path = dna["cluster"][key].as_str().unwrap();
            storage::parse_mapping(&std::fs::read_to_string(path).unwrap())
        };
        let result = if recipe.ends_with("update_shared_storages") {
            self.change_mounts(
                &mapping("previous_shared_storages_mapping_path"),
                &mapping("shared_storages_mapping_path"),
            )
        } else {
            self.update(&dna["cluster"])
        };
        match &result {
            Ok(()) => log(&self.disk, "INFO: Cinc Client Run complete in 1.9 seconds"),
            Err(resource) => log(
                &self.disk,
                &format!(
                    "FATAL: RuntimeError: {resource} (stand-in::update line 1) had an error: RuntimeError: {SECRET}"
                ),
            ),
        }
        result
    }

    fn update(&mut self, cluster: &Value) -> Step {
        let version = cluster["cluster_config_version"]
            .as_str()
            .unwrap()
            .to_owned();
        self.note(Deed::Began(version.clone()));
        self.resource("bash[Wait cluster config files]")?;
        if version != self.disk.read(&format!("{SHARED}/cluster-config-version")) {
            return Err("bash[Wait cluster config files]".to_owned());
        }
        let (previous, wanted) = (
            self.disk.read(MAPPING),
            serde_json::from_value(cluster["storage"].clone()).unwrap(),
        );
        self.disk.write(
            "etc/parallelcluster/previous_shared_storages_data.yaml",
            &previous,
        );
        self.disk.write(MAPPING, storage::mapping(&wanted));
        self.note(Deed::Mapped(version.clone()));
        // The change set describes the latest update alone.
        if self.disk.read(&format!("{SHARED}/change-set.json")) == "live" {
            self.change_mounts(&storage::parse_mapping(&previous), &Vec::from_iter(wanted))?;
        }
        if let Some(flaw) = self
            .flaw(cluster)
            .filter(|it| !matches!(it.scope, Scope::Only(NodeKind::Pool(_))))
        {
            let name = "execute[flaw]";
            self.resource(name)?;
            if flaw.is_slow {
                log(
                    &self.disk,
                    &format!("INFO: Retrying execution of {name}, 9 attempts left"),
                );
                self.block(Block::Flaw);
            }
            return Err(name.to_owned());
        }
        self.resource("execute[Save cluster config version to DynamoDB]")?;
        self.note(Deed::Completed(version));
        Ok(())
    }

    fn resource(&mut self, name: &str) -> Step {
        log(
            &self.disk,
            &format!("INFO: Processing {name} action run (stand-in::update line 1)"),
        );
        self.steps += 1;
        match self.fault {
            Some(Fault::ChefFails(step)) if step == self.steps => return Err(name.to_owned()),
            Some(Fault::ChefDies(step)) if step == self.steps => {
                kill(Pid::this(), Signal::SIGKILL).unwrap()
            }
            Some(Fault::ChefHangs(step)) if step == self.steps && self.actor == Actor::Attempt => {
                self.block(Block::Hang)
            }
            Some(Fault::ChefRetries)
                if name.starts_with("mount[") && self.actor == Actor::Attempt =>
            {
                log(
                    &self.disk,
                    &format!("INFO: Retrying execution of {name}, 9 attempts left"),
                );
                self.block(Block::Retry);
                log(
                    &self.disk,
                    &format!("INFO: Processing {name} action run (stand-in::update line 1)"),
                );
                self.fault = None;
            }
            _ => {}
        }
        Ok(())
    }

    fn change_mounts(
        &mut self,
        previous: &[(String, String)],
        wanted: &[(String, String)],
    ) -> Step {
        for section in ["efs", "fsx"] {
            let only_in = |one: &[(String, String)], other: &[(String, String)]| -> Vec<Line> {
                let entries = one.iter().filter(|entry| {
                    storage::section(&entry.1) == section && !other.contains(entry)
                });
                entries
                    .map(|(directory, filesystem)| Line::of(directory, filesystem))
                    .collect()
            };
            for old in only_in(previous, wanted) {
                self.resource(&format!("execute[unmount {section}]"))?;
                self.unmount(&old.directory);
                self.resource(&format!("delete_lines[{}]", old.directory))?;
                Line::edit_all(&self.disk, |lines| {
                    lines.retain(|it| match section {
                        "efs" => it.directory != old.directory,
                        _ => !it.device.starts_with(&old.device),
                    })
                });
            }
            for new in only_in(wanted, previous) {
                let name = format!("mount[{}]", new.directory);
                self.resource(&name)?;
                if !Kernel::read(&self.disk)
                    .mounts
                    .iter()
                    .any(|it| it.directory == new.directory)
                {
                    self.mount(&new).map_err(|_| name.clone())?;
                    log(&self.disk, &format!("INFO: {name} mounted"));
                }
                self.resource(&name)?;
                self.note(Deed::Listed(new.directory.clone()));
                new.enable(&self.disk);
            }
        }
        Ok(())
    }

    fn mount(&self, line: &Line) -> Step {
        let (directory, filesystem) = (line.directory.clone(), line.filesystem());
        self.begin_to_mend(&directory);
        if self.fault == Some(Fault::MountsHang) && self.actor == Actor::Mend {
            self.block(Block::Mend);
        }
        if !line.mounts_on(&self.disk) || self.fault == Some(Fault::MountsFail) {
            return Err(format!("mount.nfs: {SECRET}"));
        }
        Kernel::mount(&self.disk, &directory, &filesystem);
        self.note(Deed::Mounted {
            directory,
            filesystem,
            options: line.options.clone(),
        });
        Ok(())
    }

    fn mount_listed(&self, directory: &str) -> Step {
        if self.fault == Some(Fault::MountsHang) && self.actor == Actor::Attempt {
            self.block(Block::Mount);
        }
        let lines = Line::read_all(&self.disk);
        self.mount(
            lines
                .iter()
                .find(|it| it.directory == directory)
                .ok_or("mount: can't find it in /etc/fstab")?,
        )
    }

    fn unmount(&self, directory: &str) {
        for gone in Kernel::unmount(&self.disk, directory) {
            self.note(Deed::Unmounted {
                directory: gone.directory,
                filesystem: gone.filesystem,
            });
        }
    }

    fn umount(&self, directory: &str) -> Step {
        self.begin_to_mend(directory);
        let kernel = Kernel::read(&self.disk);
        let top = kernel.at(directory).ok_or("umount: not mounted")?;
        let holds_another = kernel
            .mounts
            .iter()
            .any(|it| it.id > top.id && storage::is_within(&it.directory, directory));
        if holds_another || self.fault == Some(Fault::MountsAreBusy) {
            return Err(format!("umount: {directory}: target is busy."));
        }
        self.unmount(directory);
        Ok(())
    }

    /// Only the update's event looks at the stack. The boot's gets a `configuration` of its own.
    fn hook(&self, configuration: Option<&String>) -> Step {
        let dna: Value = serde_json::from_str(&self.disk.read("etc/chef/dna.json")).unwrap();
        let stack = self.disk.read(&format!("{SHARED}/stack"));
        let has_script = configuration.is_none_or(|path| {
            std::fs::read_to_string(path)
                .unwrap()
                .contains("updated.sh")
        });
        if dna["cluster"]["node_type"] != "LoginNode" || !has_script {
            return Ok(());
        }
        if configuration.is_none() && stack != "UPDATE_IN_PROGRESS" {
            println!("Post update hook called with CFN stack in state {stack}, doing nothing");
            return Ok(());
        }
        println!("Executing script 1 s3://site/updated.sh");
        match self.fault {
            fault if fault == Some(Fault::ScriptFails) || self.flaw(&dna["cluster"]).is_some() => {
                return Err(format!("Failed to execute script 1: {SECRET}"));
            }
            Some(Fault::ScriptHangs) if self.actor == Actor::Attempt => self.block(Block::Hang),
            _ => {}
        }
        self.note(Deed::RanScript(
            dna["cluster"]["cluster_config_version"]
                .as_str()
                .unwrap()
                .to_owned(),
        ));
        Ok(())
    }
}
