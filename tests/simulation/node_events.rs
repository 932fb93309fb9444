//! What each event of one node does.

use std::fs::File;
use std::process::Command;

use serde_json::json;

use crate::cluster::{Cluster, MINUTE, name};
use crate::history::{Interruption, NodeEvent};
use crate::machine::{self, ACTION, wait_until};
use crate::node::{CHECKPOINT, LOG};
use crate::rules::{Moment, chef_always_starts};
use crate::slurm::SlurmState;
use crate::stand_ins::{Block, SHARED};
use crate::storage::{self, CHOICES, CONSTANT, Kernel, LOCAL_DISK, UNMOUNTABLE};
use crate::truth::{Cause, End};

const LAST_MAPPING: &str = "var/lib/pcluster-check-update/last-mapping.yaml";
const CHEF_RETRIES_FOR: u64 = 11 * MINUTE;

impl Cluster {
    pub fn play_on(&mut self, index: usize, event: &NodeEvent) {
        let (has_dna, now) = (self.has_dna(index), self.now());
        let node = &mut self.nodes[index];
        let (disk, program) = (node.disk().clone(), |words| node.machine.program(words));
        let (place, is_busy) = (node.place, node.blocked_by().is_some());
        match *event {
            NodeEvent::Tick if node.is_timer_stopped => {}
            NodeEvent::Tick => {
                let command = program("check --quiet");
                self.run(index, command, Cause::Timer)
            }
            NodeEvent::TickInto(what) => {
                let command = program("check --quiet");
                // Only a prolog's note shows a job so soon.
                if what == Interruption::PauseWhileSlurmAnswers
                    || (self.shape.has_hooks && !node.is_login())
                {
                    disk.write("interruption", json!(what).to_string());
                }
                self.run(index, command, Cause::Timer);
                disk.remove("interruption");
            }
            NodeEvent::Force | NodeEvent::ForceIntoOutage => {
                let command = program("check --force");
                if matches!(event, NodeEvent::ForceIntoOutage) && node.settings.waits_for_jobs {
                    disk.write("outage", "");
                }
                self.run(index, command, Cause::Force);
            }
            NodeEvent::Mend => {
                let command = program("mounts mend");
                // It is asked to bring back what has drifted.
                node.truth.site.deleted.clear();
                self.run(index, command, Cause::Mend)
            }
            NodeEvent::TickUntilKilled(step) => {
                let mut command = program("check --quiet");
                disk.remove("trace");
                command
                    .env("PCLUSTER_FAILPOINT_TRACE", disk.path("trace"))
                    .env("PCLUSTER_FAILPOINT", format!("kill {step}"));
                self.run(index, command, Cause::Timer);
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
            NodeEvent::StartJob | NodeEvent::DownInSlurm(_) if node.is_login() => {}
            NodeEvent::StartJob if self.slots[place].is_down() => {}
            NodeEvent::StartJob => self.start_job(index),
            NodeEvent::EndJob | NodeEvent::EndJobWithoutEpilog => {
                let Some(job) = node.jobs.pop() else { return };
                node.truth.has_lost_epilog |= matches!(event, NodeEvent::EndJobWithoutEpilog);
                node.idle_since = now;
                node.show_jobs(false);
                if self.shape.has_hooks && matches!(event, NodeEvent::EndJob) {
                    let mut epilog = node.machine.program("slurm epilog");
                    let ran = machine::run(epilog.env("SLURM_JOB_ID", job.to_string()));
                    assert_eq!(ran.code, 0, "{}", ran.text);
                }
            }
            NodeEvent::Pause => node.is_paused = node.machine.run("pause").code == 0,
            NodeEvent::Resume if !node.is_paused => {}
            NodeEvent::Resume => node.is_paused = node.machine.run("resume").code != 0,
            NodeEvent::Reboot => self.reboot(index),
            NodeEvent::Launch | NodeEvent::LaunchFromOlder => {
                unreachable!("a launch is of a place")
            }
            NodeEvent::Terminate if node.is_login() => self.terminate(index),
            NodeEvent::Terminate if self.shape.has_daemons => {
                self.take_away(place, SlurmState::Down("not responding"))
            }
            NodeEvent::Terminate => self.take_away(place, SlurmState::PoweredDown),
            NodeEvent::StopTimer(is_stopped) => node.is_timer_stopped = is_stopped,
            NodeEvent::DownInSlurm(true) => self.set_slot(place, SlurmState::Down("by an admin")),
            NodeEvent::DownInSlurm(false) => self.set_slot(place, SlurmState::Up),
            NodeEvent::LoseMount(_)
            | NodeEvent::MountLocalDisk(_)
            | NodeEvent::MakeReadOnly(_)
            | NodeEvent::SpoilLine(_)
            | NodeEvent::DeleteLine(_)
            | NodeEvent::Configure(_)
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
            NodeEvent::MakeReadOnly(directory) => {
                self.edit_line(index, CHOICES[directory].0, Some("ro"))
            }
            NodeEvent::SpoilLine(directory) => {
                self.edit_line(index, CHOICES[directory].0, Some(UNMOUNTABLE))
            }
            NodeEvent::DeleteLine(directory) => self.edit_line(index, CHOICES[directory].0, None),
            NodeEvent::RotateLog => {
                _ = std::fs::rename(disk.path(LOG), disk.path(&format!("{LOG}.1")))
            }
            NodeEvent::Configure(settings) => node.configure(settings),
        }
    }

    pub fn has_dna(&self, index: usize) -> bool {
        let template = self.nodes[index].disk().read("template");
        self.shared.has(&format!("dna/{template}-dna.json"))
    }

    fn run(&mut self, index: usize, mut command: Command, cause: Cause) {
        let was_due = cause == Cause::Timer && chef_always_starts::is_due(self, index);
        let (publish, node) = (self.published(), &mut self.nodes[index]);
        if node.tick.is_some() {
            let code = machine::run(&mut command).code;
            node.disk().remove("outage");
            return self.judge(&Moment::SecondRun { node: index, code });
        }
        node.tick = Some(node.machine.start(&mut command, "output"));
        (node.started_at, node.works_at) = (self.disk.seconds(), publish);
        node.is_mend_by_hand = cause == Cause::Mend;
        self.follow(index, cause, was_due);
    }

    /// Lets the node's tick go on until it ends or blocks, and has that judged.
    fn follow(&mut self, index: usize, cause: Cause, was_due: bool) {
        let node = &mut self.nodes[index];
        let end = match node.advance_tick(&self.disk) {
            None => End::Blocked,
            Some(-1) => End::Killed,
            Some(code) => End::Exited(code),
        };
        if end == End::Killed {
            node.await_orphan();
        }
        if node.disk().has("outage") {
            node.disk().remove("outage");
            node.disk().remove(SHARED);
            node.disk().link(SHARED, &self.shared.0);
        }
        let run = self.take_in_run(index, cause, end, was_due);
        self.take_in_standing(index, &run);
        self.judge(&Moment::Ran {
            node: index,
            run: &run,
        });
    }

    fn continue_tick(&mut self, index: usize) {
        self.nodes[index].tick.as_ref().unwrap().resume();
        self.follow(index, Cause::Earlier, false);
    }

    fn unblock(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        node.unblock();
        if node.tick.is_some() {
            return self.continue_tick(index);
        }
        node.await_orphan();
        self.take_in_run(index, Cause::Earlier, End::Unseen, false);
    }

    /// Gives a tick whose action is blocked the half minute in which it must give way, if it must.
    pub fn watch_blocked_tick(&mut self, index: usize) {
        let node = &self.nodes[index];
        let is_over = match node.blocked_by() {
            Some(Block::Dna) => self.has_dna(index),
            Some(Block::Flaw) => self.now() >= node.blocked_at + CHEF_RETRIES_FOR,
            _ => false,
        };
        if is_over {
            self.unblock(index);
        }
        let must_give_way = chef_always_starts::must_give_way(self, index);
        let was_in_attempt = self.nodes[index].is_in_attempt();
        for _ in 0..3 {
            if self.nodes[index].tick.is_some() {
                self.disk.jump(10);
                self.continue_tick(index);
            }
        }
        self.judge(&Moment::Watched {
            node: index,
            was_in_attempt,
            must_give_way,
        });
    }

    fn reboot(&mut self, index: usize) {
        self.nodes[index].power_off();
        self.pass_boot();
        self.whole_since = None;
        let node = &mut self.nodes[index];
        node.hang(false);
        node.await_orphan();
        let before = Kernel::read(node.disk());
        Kernel::boot(node.disk());
        node.machine.booted_at = node.disk().wall_clock();
        // In mid-update a line can be missing, and then nobody can tell the loss from drift.
        if !node.truth.is_converged || node.truth.was_killed {
            let after = Kernel::read(node.disk());
            let lost = before
                .mounts
                .into_iter()
                .filter(|it| !after.shows(&it.directory, &it.filesystem));
            node.truth.drifted.extend(lost.map(|it| it.directory));
        }
    }

    /// ParallelCluster's own script first writes the checkpoint.
    fn run_by_hand(&mut self, index: usize, is_stock_script: bool) {
        let version = name(self.published().unwrap());
        if !self.nodes[index].disk().has(LAST_MAPPING) {
            self.take_differences_for_drift(index);
        }
        let node = &mut self.nodes[index];
        if is_stock_script {
            if node.checkpoint() == version {
                return;
            }
            node.disk().write(CHECKPOINT, format!("{version}\n"));
            // The program cannot know what the hook did for that script, and believes its checkpoint.
            node.truth.scripts.insert(version);
            node.truth.may_have_tried.extend(node.truth.tried.take());
        }
        machine::run(
            node.machine
                .command(node.disk().path(ACTION))
                .env("BY_HAND", "1"),
        );
        // No tick has noted the line that goes with that of `vol1`, so its loss is drift.
        node.truth.drifted.insert(CONSTANT.0.into());
        node.truth.has_been_run_by_hand = true;
        node.truth.unseen_runs_by_hand += 1;
        node.truth.has_lost_a_mapping |= node.truth.unseen_runs_by_hand >= 3;
        node.truth.site.forget_lines();
        node.truth.site.deleted.clear();
        self.take_in_run(index, Cause::Earlier, End::Unseen, false);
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
        if !self.shape.has_hooks || self.does_prolog_admit(index, job) {
            self.nodes[index].add_job(job);
        } else if self.shape.has_daemons {
            self.set_slot(self.nodes[index].place, SlurmState::Down("Prolog error"));
        }
    }

    fn does_prolog_admit(&mut self, index: usize, job: u32) -> bool {
        // The prolog's own tick is not driven in lockstep, so one that would wait for the dna is the timer's.
        let node = &self.nodes[index];
        if !self.has_dna(index) || node.blocked_by().is_some() {
            self.run(index, node.machine.program("check --quiet"), Cause::Timer);
        }
        let node = &self.nodes[index];
        let (is_busy, was_due) = (node.tick.is_some(), chef_always_starts::is_due(self, index));
        let mut prolog = node.machine.program(if is_busy {
            "slurm prolog --timeout 300ms"
        } else {
            "slurm prolog"
        });
        node.show_jobs(true);
        let ran = machine::run(prolog.env("SLURM_JOB_ID", job.to_string()));
        if let Ok(lock) = File::open(node.disk().path("run/pcluster-check-update.lock"))
            && !is_busy
        {
            wait_until("the prolog's tick ends", || lock.try_lock().is_ok());
            lock.unlock().unwrap();
        }
        node.show_jobs(false);
        let run = (!is_busy).then(|| self.take_in_run(index, Cause::Prolog, End::Unseen, was_due));
        if let Some(run) = &run {
            self.take_in_standing(index, run);
        }
        if ran.code != 0 {
            self.refusals.insert(index);
        }
        self.judge(&Moment::Prolog {
            node: index,
            ran: &ran,
            run: run.as_ref(),
        });
        ran.code == 0
    }
}
