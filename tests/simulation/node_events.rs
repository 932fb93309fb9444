//! What each event of one node does.

use std::fs::File;
use std::process::Command;

use crate::cluster::{Cluster, name};
use crate::history::{Fault, NodeEvent};
use crate::machine::{self, ACTION, wait_until};
use crate::node::LOG;
use crate::oracle::Cause;
use crate::storage::{self, CHOICES, CONSTANT, Kernel, LOCAL_DISK, Line};

const LAST_MAPPING: &str = "var/lib/pcluster-check-update/last-mapping.yaml";

impl Cluster {
    pub fn play_on(&mut self, index: usize, event: &NodeEvent) {
        let has_dna = self.has_dna(index);
        let node = &mut self.nodes[index];
        let (disk, program) = (node.disk().clone(), |words| node.machine.program(words));
        let is_busy = node.blocked_by().is_some();
        match *event {
            NodeEvent::Tick if node.is_timer_stopped => {}
            NodeEvent::Tick => {
                let command = program("check --quiet");
                self.tick(index, command, Cause::Timer)
            }
            NodeEvent::Force | NodeEvent::ForceIntoOutage => {
                let command = program("check --force");
                let shared = disk.path(crate::stand_ins::SHARED).read_link().unwrap();
                if matches!(event, NodeEvent::ForceIntoOutage) && node.settings.waits_for_jobs {
                    disk.write("outage", "");
                }
                self.tick_and_then(index, command, Cause::Force, || {
                    disk.remove("outage");
                    disk.remove(crate::stand_ins::SHARED);
                    disk.link(crate::stand_ins::SHARED, shared);
                });
            }
            NodeEvent::Mend => {
                let command = program("mounts mend");
                self.tick(index, command, Cause::Mend)
            }
            NodeEvent::TickUntilKilled(step) => {
                let mut command = program("check --quiet");
                disk.remove("trace");
                command
                    .env("PCLUSTER_FAILPOINT_TRACE", disk.path("trace"))
                    .env("PCLUSTER_FAILPOINT", format!("kill {step}"));
                self.tick(index, command, Cause::Timer);
            }
            NodeEvent::KillTick => node.truth.was_killed |= node.tick.take().is_some(),
            NodeEvent::Break(fault) => node.set_fault(Some(fault)),
            NodeEvent::Heal => {
                node.set_fault(None);
                if is_busy {
                    self.unblock(index);
                }
            }
            NodeEvent::RunActionByHand | NodeEvent::RunStockScript if is_busy || !has_dna => {}
            NodeEvent::RunActionByHand => self.run_by_hand(index, false),
            NodeEvent::RunStockScript => self.run_by_hand(index, true),
            NodeEvent::StartJob if node.pool.is_some() || node.is_down => {}
            NodeEvent::StartJob => self.start_job(index),
            NodeEvent::EndJob | NodeEvent::EndJobWithoutEpilog => {
                let Some(job) = node.jobs.pop() else { return };
                node.truth.has_lost_epilog |= matches!(event, NodeEvent::EndJobWithoutEpilog);
                node.show_jobs(false);
                if self.shape.has_hooks && matches!(event, NodeEvent::EndJob) {
                    let epilog = machine::run(
                        node.machine
                            .program("slurm epilog")
                            .env("SLURM_JOB_ID", job.to_string()),
                    );
                    assert_eq!(epilog.code, 0, "{}", epilog.text);
                }
            }
            NodeEvent::Pause => node.is_paused = node.machine.run("pause").code == 0,
            NodeEvent::Resume => node.is_paused = node.machine.run("resume").code != 0,
            NodeEvent::Reboot => {
                node.power_off();
                node.hang(false);
                node.await_orphan();
                let before = Kernel::read(&disk);
                Kernel::boot(&disk);
                self.note_reboot(index, &before);
            }
            NodeEvent::Launch => unreachable!("a launch is of a place"),
            NodeEvent::Terminate => {
                node.power_off();
                node.is_terminated = true;
            }
            NodeEvent::StopTimer(is_stopped) => node.is_timer_stopped = is_stopped,
            NodeEvent::DownInSlurm(is_down) => node.is_down = is_down && node.pool.is_none(),
            NodeEvent::LoseMount(_) | NodeEvent::MountLocalDisk(_) | NodeEvent::MakeReadOnly(_)
                if is_busy => {}
            NodeEvent::LoseMount(directory) | NodeEvent::MountLocalDisk(directory) => {
                let directory = CHOICES[directory].0;
                Kernel::unmount(&disk, directory);
                let within = CHOICES
                    .iter()
                    .filter(|it| storage::is_within(it.0, directory));
                node.truth.drifted.extend(within.map(|it| it.0.to_owned()));
                // The cookbook's lazy unmount would take along a disk beneath another directory.
                if matches!(event, NodeEvent::MountLocalDisk(_)) && !directory.starts_with("/a") {
                    Kernel::mount(&disk, directory, LOCAL_DISK);
                }
            }
            NodeEvent::HangMount => node.hang(true),
            NodeEvent::MakeReadOnly(directory) => self.make_read_only(index, CHOICES[directory].0),
            NodeEvent::RotateLog => {
                _ = std::fs::rename(disk.path(LOG), disk.path(&format!("{LOG}.1")))
            }
            NodeEvent::Configure(_) if is_busy => {}
            NodeEvent::Configure(settings) => node.configure(settings),
        }
        self.show_slurm();
    }

    fn has_dna(&self, index: usize) -> bool {
        self.shared.has(&format!(
            "dna/{}-dna.json",
            self.nodes[index].disk().read("template")
        ))
    }

    fn tick(&mut self, index: usize, command: Command, cause: Cause) {
        self.tick_and_then(index, command, cause, || {});
    }

    /// `afterwards` comes before the oracle looks.
    fn tick_and_then(
        &mut self,
        index: usize,
        mut command: Command,
        cause: Cause,
        afterwards: impl FnOnce(),
    ) {
        let node = &mut self.nodes[index];
        if node.tick.is_some() {
            let code = machine::run(&mut command).code;
            afterwards();
            return self.judge_second_run(index, code);
        }
        node.tick = Some(node.machine.start(&mut command));
        let code = self.advance(index);
        afterwards();
        self.judge_tick(index, cause, code);
    }

    fn advance(&mut self, index: usize) -> Option<i32> {
        let node = &mut self.nodes[index];
        let code = node.advance_tick(&self.disk);
        if code == Some(-1) {
            node.await_orphan();
        }
        code
    }

    fn continue_tick(&mut self, index: usize) {
        self.nodes[index].tick.as_ref().unwrap().resume();
        let code = self.advance(index);
        self.judge_tick(index, Cause::Earlier, code);
    }

    pub fn unblock(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        node.unblock();
        if node.tick.is_some() {
            return self.continue_tick(index);
        }
        node.await_orphan();
        self.judge_deeds(index, Cause::Earlier);
    }

    /// Gives a tick whose action is blocked the half minute in which it must give way, if it must.
    pub fn watch_blocked_tick(&mut self, index: usize) {
        if self.nodes[index]
            .blocked_by()
            .is_some_and(|why| why == "dna")
            && self.has_dna(index)
        {
            self.unblock(index);
        }
        // Its reader of the trigger takes real time, so a tick that is expected to end gets more turns.
        let turns = if self.must_give_way(index) { 100 } else { 3 };
        for turn in 0..turns {
            if self.nodes[index].tick.is_none() {
                return;
            }
            self.disk.jump(if turn < 3 { 10 } else { 1 });
            self.continue_tick(index);
        }
        self.judge_blocked_tick(index);
    }

    /// ParallelCluster's own script first writes the checkpoint.
    fn run_by_hand(&mut self, index: usize, is_stock_script: bool) {
        let version = name(self.published().unwrap());
        if !self.nodes[index].disk().has(LAST_MAPPING) {
            self.take_differences_for_drift(index);
        }
        let (node, checkpoint) = (
            &mut self.nodes[index],
            "opt/parallelcluster/scripts/update_checkpoint",
        );
        if is_stock_script {
            if node.disk().read(checkpoint).trim() == version {
                return;
            }
            node.disk().write(checkpoint, format!("{version}\n"));
            // The program cannot know what the hook did for that script, and believes its checkpoint.
            node.truth.scripts.insert(version);
        }
        machine::run(
            node.machine
                .command(node.disk().path(ACTION))
                .env("BY_HAND", "1"),
        );
        // No tick has noted the line that goes with that of `vol1`, so its loss is drift.
        node.truth.drifted.insert(CONSTANT.0.into());
        node.truth.read_only.clear();
        self.judge_deeds(index, Cause::Earlier);
    }

    /// The cookbook keeps one earlier mapping. Until a tick has copied one, a second run therefore
    /// leaves no trace of what the first has skipped.
    fn take_differences_for_drift(&mut self, index: usize) {
        let kernel = Kernel::read(self.nodes[index].disk());
        let mapped = self.storage(&self.nodes[index].truth.mapped).clone();
        for (directory, _) in CHOICES {
            if kernel.at(directory).map(|it| &it.filesystem) != mapped.get(directory) {
                self.nodes[index].truth.drifted.insert(directory.into());
            }
        }
    }

    fn start_job(&mut self, index: usize) {
        let job = self.now() as u32 * 10 + self.nodes[index].jobs.len() as u32;
        if self.shape.has_hooks {
            // The prolog's own tick is not driven in lockstep, so one that would block is the timer's.
            let node = &self.nodes[index];
            if matches!(node.fault, Some(Fault::ChefHangs(_) | Fault::ChefRetries))
                || !self.has_dna(index)
                || node.blocked_by().is_some()
            {
                let command = node.machine.program("check --quiet");
                self.tick(index, command, Cause::Timer);
            }
            let node = &self.nodes[index];
            let is_busy = node.tick.is_some();
            let mut prolog = node.machine.program(if is_busy {
                "slurm prolog --timeout 300ms"
            } else {
                "slurm prolog"
            });
            node.show_jobs(true);
            let code = machine::run(prolog.env("SLURM_JOB_ID", job.to_string())).code;
            if let Ok(lock) = File::open(node.disk().path("run/pcluster-check-update.lock"))
                && !is_busy
            {
                wait_until("the prolog's tick ends", || lock.try_lock().is_ok());
                lock.unlock().unwrap();
            }
            node.show_jobs(false);
            self.judge_prolog(index, code);
            if code != 0 {
                return;
            }
        }
        self.nodes[index].jobs.push(job);
        self.nodes[index].show_jobs(false);
    }

    /// The site edits, or writes, the line of a filesystem that the node's mapping and the trigger both want.
    fn make_read_only(&mut self, index: usize, directory: &str) {
        let mapped = self
            .storage(&self.nodes[index].truth.mapped)
            .get(directory)
            .cloned();
        let wanted = self.versions[self.published().unwrap_or(0)].get(directory);
        let (Some(filesystem), node) = (
            mapped.filter(|it| Some(it) == wanted),
            &mut self.nodes[index],
        ) else {
            return;
        };
        let lines = Line::read_all(node.disk());
        // Where the kernel does not name a filesystem its line does, so no site may list two at one directory.
        let is_other = |other: String| other != filesystem;
        if lines
            .iter()
            .any(|it| it.directory == directory && is_other(it.filesystem()))
            || Kernel::read(node.disk())
                .at(directory)
                .is_some_and(|it| is_other(it.filesystem.clone()))
        {
            return;
        }
        let mut line = Line::of(directory, &filesystem);
        line.options.insert_str(0, "ro,");
        line.enable(node.disk());
        node.truth.read_only.insert(directory.into(), filesystem);
    }
}
