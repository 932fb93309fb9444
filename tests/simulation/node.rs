//! A compute or login node: its instance, and its timer's tick.

use std::time::SystemTime;

use serde_json::{Value, json};

use crate::disk::Disk;
use crate::history::{Fault, NodeKind, Settings};
use crate::machine::{Machine, Process, is_alive, wait_until};
use crate::stand_ins::{self, Actor, Block, Deed};
use crate::storage::{self, Kernel, LOCAL_DISK, Line, MAPPING, Storage};
use crate::truth::Truth;

pub const CHECKPOINT: &str = "opt/parallelcluster/scripts/update_checkpoint";
pub const LOG: &str = "var/log/parallelcluster/pcluster-check-update.log";
pub const SITE: &str = "/site";

pub struct Node {
    pub machine: Machine,
    pub name: String,
    pub place: usize,
    pub kind: NodeKind,
    pub settings: Settings,
    pub fault: Option<Fault>,
    pub jobs: Vec<u32>,
    pub idle_since: u64,
    pub is_paused: bool,
    pub is_timer_stopped: bool,
    pub is_terminated: bool,
    /// A run whose action is blocked.
    pub tick: Option<Process>,
    /// Of the last run: when it began, what was published then, and whether it is `mounts mend`.
    pub started_at: u64,
    pub works_at: Option<usize>,
    pub is_mend_by_hand: bool,
    /// The stand-ins that have blocked, the latest last, and when that one did.
    blocked: Vec<String>,
    pub blocked_at: u64,
    checkpoint_stamp: Option<(u64, SystemTime)>,
    pub truth: Truth,
}

impl Node {
    /// Boots as ParallelCluster boots a node: with the template's dna, and its mounts.
    pub fn launch(
        cluster: &Disk,
        name: String,
        place: usize,
        kind: NodeKind,
        dna: &Value,
        settings: Settings,
    ) -> Self {
        let machine = Machine::new(cluster, &format!("instance-{}", cluster.list("").len()));
        let (disk, attributes) = (&machine.disk, &dna["cluster"]);
        let version = attributes["cluster_config_version"]
            .as_str()
            .unwrap()
            .to_owned();
        let storage: Storage = serde_json::from_value(attributes["storage"].clone()).unwrap();
        disk.write(
            "template",
            attributes["launch_template_id"].as_str().unwrap(),
        );
        disk.write("etc/chef/dna.json", dna.to_string());
        disk.write("etc/chef/client.rb", "");
        disk.write("kind", json!(kind).to_string());
        disk.write("booted-with", &version);
        disk.write("opt/slurm/etc/slurm.conf", "PrologFlags=Alloc\n");
        disk.write("answers/config", "PrologFlags = Alloc\n");
        disk.write(MAPPING, storage::mapping(&storage));
        Line::edit_all(disk, |lines| {
            lines.push(Line::of(SITE, LOCAL_DISK));
            lines.extend(
                storage
                    .iter()
                    .map(|(directory, filesystem)| Line::of(directory, filesystem)),
            );
        });
        Kernel::boot(disk);
        for entry in [
            "*** Cinc Client 18.4.12 ***",
            "Run List is [recipe[aws-parallelcluster-entrypoints::finalize]]",
            "Cinc Client Run complete in 2 seconds",
        ] {
            stand_ins::log(disk, &format!("INFO: {entry}"));
        }
        let truth = Truth {
            launched_at: disk.seconds(),
            boot_version: Some(version.clone()),
            versions: [version.clone()].into(),
            scripts: [version.clone()].into(),
            in_dynamodb: version.clone(),
            mapped: version,
            is_converged: true,
            ..Truth::default()
        };
        let mut node = Self {
            idle_since: truth.launched_at,
            machine,
            name,
            place,
            kind,
            settings,
            fault: None,
            jobs: Vec::new(),
            is_paused: false,
            is_timer_stopped: false,
            is_terminated: false,
            tick: None,
            started_at: 0,
            works_at: None,
            is_mend_by_hand: false,
            blocked: Vec::new(),
            blocked_at: 0,
            checkpoint_stamp: None,
            truth,
        };
        node.configure(settings);
        node.show_jobs(false);
        node
    }

    pub fn disk(&self) -> &Disk {
        &self.machine.disk
    }

    pub fn is_login(&self) -> bool {
        matches!(self.kind, NodeKind::Pool(_))
    }

    /// Both are compute nodes, or in one pool.
    pub fn is_peer_of(&self, other: &Self) -> bool {
        self.kind == other.kind || !(self.is_login() || other.is_login())
    }

    pub fn checkpoint(&self) -> String {
        self.disk().read(CHECKPOINT).trim().to_owned()
    }

    /// Whether the checkpoint has been written since this was last asked.
    pub fn has_new_checkpoint(&mut self) -> bool {
        let stamp = self.disk().stamp(CHECKPOINT);
        std::mem::replace(&mut self.checkpoint_stamp, stamp) != stamp
    }

    pub fn add_job(&mut self, job: u32) {
        self.jobs.push(job);
        self.show_jobs(false);
    }

    pub fn configure(&mut self, settings: Settings) {
        self.settings = settings;
        let config = json!({
            "node_name": self.name,
            "action": settings.is_builtin.then_some("builtin"),
            "during_jobs": if settings.waits_for_jobs { "wait" } else { "update" },
            "mend_mounts": !settings.never_mends,
            "adopt_boot_version": !settings.never_adopts,
            "max_refusals": crate::rules::jobs_are_safe::MAX_REFUSALS,
            "dna_timeout": "1ms",
            "metrics_file": self.disk().path("metrics"),
        });
        self.disk().write(
            "etc/parallelcluster/pcluster-check-update.json",
            config.to_string(),
        );
    }

    pub fn set_fault(&mut self, fault: Option<Fault>) {
        self.fault = fault;
        self.disk().write("fault", json!(fault).to_string());
    }

    /// `sinfo` also counts a job whose prolog is running.
    pub fn show_jobs(&self, is_one_starting: bool) {
        let is_idle = self.jobs.is_empty() && !is_one_starting;
        self.disk().write(
            "answers/sinfo",
            if is_idle {
                "0/2/0/2 idle+cloud\n"
            } else {
                "1/1/0/2 mixed+cloud\n"
            },
        );
    }

    pub fn take_deeds(&self) -> Vec<(Actor, Deed)> {
        let journal = self.disk().read("journal");
        self.disk().remove("journal");
        journal
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn newly_blocked(&self) -> Option<String> {
        let mut pids = self.disk().list("blocked").into_iter();
        pids.find(|pid| !pid.ends_with(".new") && !self.blocked.contains(pid))
    }

    /// Why a stand-in is blocked, if one is.
    pub fn blocked_by(&self) -> Option<Block> {
        let pid = self
            .blocked
            .last()
            .filter(|pid| is_alive(pid.parse().unwrap()))?;
        serde_json::from_str(&self.disk().read(&format!("blocked/{pid}"))).ok()
    }

    pub fn is_in_attempt(&self) -> bool {
        self.tick.is_some() && self.blocked_by() != Some(Block::Mend)
    }

    pub fn unblock(&self) {
        self.disk()
            .remove(&format!("blocked/{}", self.blocked.last().unwrap()));
    }

    /// Lets the tick run until it ends, which gives its exit code, or until its action is blocked.
    pub fn advance_tick(&mut self, cluster: &Disk) -> Option<i32> {
        let mut tick = self.tick.take().unwrap();
        loop {
            let code = tick.advance(|| {
                // The tick suspends itself at its next look at the action, which is due in a second.
                if let Some(pid) = self.newly_blocked() {
                    self.blocked.push(pid);
                    cluster.jump(1);
                    self.blocked_at = cluster.seconds();
                }
            });
            if code.is_some() {
                return code;
            }
            if self.blocked_by().is_some() {
                tick.await_workers(self.blocked.last().unwrap().parse().unwrap());
                self.tick = Some(tick);
                return None;
            }
            tick.resume();
        }
    }

    /// An action outlives a tick that is killed.
    pub fn await_orphan(&mut self) {
        let record: Value =
            serde_json::from_str(&self.disk().read("var/lib/pcluster-check-update/state.json"))
                .unwrap_or_default();
        let leader = record["action_group"]["pid"].as_i64();
        wait_until("the orphan ends or blocks", || {
            self.blocked.extend(self.newly_blocked());
            self.blocked_by().is_some() || !leader.is_some_and(|pid| is_alive(pid as i32))
        });
    }

    pub fn power_off(&mut self) {
        self.truth.was_killed |= self.tick.take().is_some();
        let _ = std::fs::rename(self.disk().path("blocked"), self.disk().path("lost"));
        self.disk().remove("lost");
        if let Some(pid) = std::mem::take(&mut self.blocked).last() {
            wait_until("the action is gone", || !is_alive(pid.parse().unwrap()));
        }
        self.jobs.clear();
        self.truth.has_lost_epilog = false;
        self.show_jobs(false);
        self.disk().remove("run");
    }

    /// A link to itself makes `statfs` fail, as a stale handle does.
    pub fn hang(&mut self, is_hung: bool) {
        let directory = storage::CONSTANT.0;
        let mount = Kernel::read(self.disk()).at(directory).map(|it| it.id);
        self.disk().remove(directory);
        self.truth.hung = mount
            .filter(|_| is_hung)
            .map(|id| (id, self.disk().seconds()));
        match self.truth.hung {
            Some(_) => self.disk().link(directory, self.disk().path(directory)),
            None => std::fs::create_dir(self.disk().path(directory)).unwrap(),
        }
    }
}
