//! Judges what the program says and does by what is true. It reads only what the manual documents.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::Value;

use crate::cluster::{Cluster, name};
use crate::history::{COMPUTE_NODES, Event, NodeEvent, POOL_OF};
use crate::node::{LOG, Node, SITE};
use crate::stand_ins::{Actor, Deed, SECRET};
use crate::storage::{BAD, CONSTANT, Kernel, LOCAL_DISK, Line, Storage};

pub const MAX_REFUSALS: usize = 2;
/// Once the faults have stopped and the backoff has passed.
const TICKS_TO_CONVERGE: usize = 3;
const MINUTE: u64 = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    NoOverlap,
    GreenHasCause,
    HoldsHold,
    JobsAndSitesAreSafe,
    TextIsPrivate,
    FleetConverges,
}
use Rule::*;

#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: Rule,
    /// The same for every history with this fault.
    pub what: &'static str,
    pub detail: String,
}

/// What has started a run of the program.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Timer,
    Force,
    Mend,
    Prolog,
    /// It began before this event, and so before any hold that is there now.
    Earlier,
}

/// What an admin may expect of the gate. It is dropped where the manual promises nothing.
#[derive(Clone, Default)]
pub struct Rollout {
    /// `None` while it waits for the next.
    version: Option<usize>,
    started_at: u64,
    pub is_halted: bool,
    /// Those of the halted rollouts that it has replaced, and the version from before them.
    halted: Vec<usize>,
    go_back_to: Option<usize>,
    canary: Option<String>,
    has_had_a_pass: bool,
    has_canary_passed: bool,
}

impl Cluster {
    fn require(
        &mut self,
        rule: Rule,
        what: &'static str,
        holds: bool,
        detail: impl FnOnce(&Self) -> String,
    ) {
        if !holds && self.findings.iter().all(|it| it.what != what) {
            self.findings.push(Finding {
                rule,
                what,
                detail: detail(self),
            });
        }
    }

    fn require_of(&mut self, index: usize, rule: Rule, what: &'static str, holds: bool) {
        self.require(rule, what, holds, |this| {
            let node = &this.nodes[index];
            let log = node.disk().read(LOG);
            let lines: Vec<_> = log
                .lines()
                .filter(|it| !it.contains(" - Trigger ") && !it.contains("check started"))
                .map(|it| &it[26..])
                .collect();
            format!(
                "{}\n{}{:?}\n{}{}",
                node.name,
                node.machine.run("status").text,
                Kernel::read(node.disk()).mounts,
                node.disk().read("etc/fstab"),
                lines[lines.len().saturating_sub(24)..].join("\n")
            )
        });
    }

    pub fn storage(&self, version: &str) -> &Storage {
        &self.versions[version[1..].parse::<usize>().unwrap()]
    }

    fn has_mounts(&self, node: &Node, version: &str) -> bool {
        let kernel = Kernel::read(node.disk());
        self.storage(version).iter().all(|(directory, filesystem)| {
            kernel.shows(directory, filesystem) || node.truth.drifted.contains(directory)
        })
    }

    fn has_version(&self, node: &Node) -> bool {
        self.published()
            .is_none_or(|version| node.truth.versions.contains(&name(version)))
    }

    fn has_script(&self, node: &Node) -> bool {
        node.pool.is_none()
            || self
                .published()
                .is_none_or(|version| node.truth.scripts.contains(&name(version)))
    }

    fn is_complete(&self, node: &Node) -> bool {
        self.has_version(node)
            && self.has_script(node)
            && self
                .published()
                .is_none_or(|version| self.has_mounts(node, &name(version)))
    }

    fn has_gate(&self) -> bool {
        self.shared.has("update_gate.json")
    }

    /// It has booted from launch templates that are well ahead of the trigger.
    fn awaits_publish(&self, node: &Node) -> bool {
        let (truth, (published, at)) = (
            &node.truth,
            self.publishes.last().copied().unwrap_or_default(),
        );
        let could_adopt = node.pool.is_none()
            && !node.settings.never_adopts
            && truth.tried.is_none()
            && !truth.was_killed;
        could_adopt
            && truth.completed.is_none_or(|it| it == 0)
            && truth
                .boot_version
                .as_ref()
                .is_some_and(|it| *it != name(published))
            && truth.launched_at > at + 31 * MINUTE
            && self.now() < truth.launched_at + 29 * MINUTE
            && !self.shared.has("update_failed_marker")
    }

    /// Takes in the node's journal. Returns whether Chef has completed an update.
    pub fn judge_deeds(&mut self, index: usize, cause: Cause) -> bool {
        let mut has_completed = false;
        for (actor, deed) in self.nodes[index].take_deeds() {
            let node = &self.nodes[index];
            let (is_ours, has_job) = (actor != Actor::Hand, !node.jobs.is_empty());
            self.require_of(
                index,
                HoldsHold,
                "work starts on a paused node",
                !node.is_paused || cause == Cause::Earlier,
            );
            self.require_of(
                index,
                JobsAndSitesAreSafe,
                "a mend runs under a job",
                actor != Actor::Mend || !has_job,
            );
            if matches!(deed, Deed::Began(_)) && is_ours && cause != Cause::Earlier {
                self.judge_start(index, cause);
            }
            let published = self.published().map(name);
            let truth = &mut self.nodes[index].truth;
            match deed {
                Deed::Began(version) => {
                    truth.is_converged = false;
                    truth.boot_version.take_if(|it| *it != version || !is_ours);
                    if is_ours {
                        truth.tried = published;
                    }
                }
                Deed::Mapped(version) => truth.mapped = version,
                Deed::Completed(version) => {
                    if is_ours {
                        truth.versions.clear();
                    }
                    truth.versions.insert(version);
                    (truth.is_converged, has_completed) = (true, true);
                }
                Deed::RanScript(version) => _ = truth.scripts.insert(version),
                Deed::Mounted {
                    directory,
                    filesystem,
                    options,
                } => {
                    let is_lost = truth.read_only.get(&directory) == Some(&filesystem)
                        && !options.starts_with("ro,");
                    self.require_of(
                        index,
                        JobsAndSitesAreSafe,
                        "a mount lacks the site's option",
                        !is_lost,
                    );
                }
                Deed::Unmounted { filesystem, .. } => self.require_of(
                    index,
                    JobsAndSitesAreSafe,
                    "a site's own disk is unmounted",
                    filesystem != LOCAL_DISK || !is_ours,
                ),
                Deed::Overlapped => {
                    self.require_of(index, NoOverlap, "two actions or mends overlap", false)
                }
                Deed::SleptAfterChef => self.require_of(
                    index,
                    FleetConverges,
                    "an update waits for the closing sleep",
                    !is_ours,
                ),
            }
        }
        has_completed
    }

    fn judge_start(&mut self, index: usize, cause: Cause) {
        let (node, version) = (&self.nodes[index], self.published().unwrap());
        let is_first = cause != Cause::Force && node.truth.tried != Some(name(version));
        let (awaits_publish, is_under_job) = (
            self.awaits_publish(node),
            node.settings.waits_for_jobs && !node.jobs.is_empty(),
        );
        self.require_of(
            index,
            HoldsHold,
            "an update starts under a job that it must wait for",
            !is_under_job,
        );
        self.require_of(
            index,
            HoldsHold,
            "a new node is taken back to an old publish",
            !(is_first && awaits_publish),
        );
        let Some(rollout) = self.rollout.clone().filter(|_| is_first) else {
            return;
        };
        self.require_of(
            index,
            HoldsHold,
            "a halted version starts again",
            !rollout.halted.contains(&version),
        );
        if rollout.version == Some(version) {
            let is_canary = rollout
                .canary
                .as_ref()
                .is_none_or(|it| *it == self.nodes[index].name);
            self.require_of(
                index,
                HoldsHold,
                "a node starts past a halt",
                !rollout.is_halted,
            );
            self.require_of(
                index,
                HoldsHold,
                "a node starts past a gate",
                rollout.has_had_a_pass && (is_canary || rollout.has_canary_passed),
            );
        }
    }

    pub fn judge_second_run(&mut self, index: usize, code: i32) {
        self.require_of(index, NoOverlap, "a run goes on beside another", code == 5);
    }

    /// `code` is `None` while its action is blocked, and -1 if it was killed.
    pub fn judge_tick(&mut self, index: usize, cause: Cause, code: Option<i32>) {
        let has_completed = self.judge_deeds(index, cause);
        let (now, publish, published) =
            (self.now(), self.publishes.len(), self.published().map(name));
        let is_complete = self.is_complete(&self.nodes[index]);
        let node = &mut self.nodes[index];
        node.truth.completed = if is_complete {
            Some(publish)
        } else {
            node.truth.completed
        };
        node.truth.failed = None;
        node.truth.ticked_at = now;
        // Only an idle tick asks the filesystems, and only the half hour's first.
        let log = node.disk().read(LOG);
        let is_idle = log
            .rsplit("check started")
            .next()
            .unwrap()
            .matches("Decision")
            .count()
            == 1;
        if !(is_idle && cause == Cause::Timer && code == Some(0) && node.jobs.is_empty()) {
            node.truth.hung = node.truth.hung.map(|(id, _)| (id, now));
        }
        // An attempt can begin, and never get as far as Chef.
        if cause != Cause::Earlier
            && code != Some(0)
            && node.machine.json("status").1["attempts"] != 0
        {
            node.truth.tried.clone_from(&published);
        }
        let Some(code @ 0..) = code else {
            node.truth.was_killed |= code.is_some();
            return;
        };
        let status = self.judge_status(index);
        let node = &mut self.nodes[index];
        node.truth.failed =
            (code == 1 && cause == Cause::Timer && status["state"] == "failed" && !is_complete)
                .then_some(publish);
        let says_how = node.disk().read(LOG).contains("completed with exit code");
        let has_metric = node
            .disk()
            .read("metrics")
            .contains("state{state=\"up-to-date\"} 1");
        self.require_of(
            index,
            GreenHasCause,
            "`check --force` exits 0 and has not run",
            cause != Cause::Force || code != 0 || has_completed || published.is_none(),
        );
        if cause == Cause::Mend {
            return;
        }
        self.require_of(
            index,
            GreenHasCause,
            "a tick's result is missing from the log",
            says_how,
        );
        self.require_of(
            index,
            GreenHasCause,
            "the metrics say up-to-date without cause",
            !has_metric || is_complete || code == 3,
        );
        if code == 0 && cause == Cause::Timer {
            self.require_of(
                index,
                GreenHasCause,
                "a tick exits 0 on a node that has failed",
                status["state"] != "failed",
            );
            self.judge_healthy_tick(index, &status);
        }
        self.judge_privacy(index, status["state"] == "up-to-date" && code == 0);
    }

    fn judge_status(&mut self, index: usize) -> Value {
        let node = &self.nodes[index];
        let ((code, status), kernel) = (node.machine.json("status"), Kernel::read(node.disk()));
        let is_green = status["state"] == "up-to-date" || status["has_target"] == true;
        let has_mounts = self
            .published()
            .is_none_or(|version| self.has_mounts(node, &name(version)));
        let (has_version, has_script) = (self.has_version(node), self.has_script(node));
        let mut fine = status["mounts"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["status"] == "ok");
        let are_there = fine.all(|it| {
            kernel
                .at(it["directory"].as_str().unwrap())
                .is_some_and(|mount| {
                    mount
                        .filesystem
                        .starts_with(it["filesystem"].as_str().unwrap())
                })
        });
        let lines = Line::read_all(node.disk());
        let has_line = |directory: &str, filesystem: &str, option| {
            lines.iter().any(|it| {
                it.directory == directory
                    && it.filesystem() == filesystem
                    && it.options.starts_with(option)
            })
        };
        let has_site = has_line(SITE, LOCAL_DISK, "") && kernel.shows(SITE, LOCAL_DISK);
        let has_options = node
            .truth
            .read_only
            .iter()
            .all(|(directory, filesystem)| has_line(directory, filesystem, "ro,"));
        self.require_of(
            index,
            GreenHasCause,
            "up-to-date without the version",
            !is_green || has_version,
        );
        self.require_of(
            index,
            GreenHasCause,
            "up-to-date without a mount",
            !is_green || has_mounts,
        );
        self.require_of(
            index,
            GreenHasCause,
            "up-to-date without its script",
            !is_green || has_script,
        );
        self.require_of(
            index,
            GreenHasCause,
            "`status` exits 0 without cause",
            code != 0 || is_green || status["state"] == "paused",
        );
        self.require_of(
            index,
            GreenHasCause,
            "a mount is ok and is not there",
            are_there,
        );
        self.require_of(
            index,
            JobsAndSitesAreSafe,
            "the site's own mount is lost",
            has_site,
        );
        self.require_of(
            index,
            JobsAndSitesAreSafe,
            "a line has lost the site's option",
            has_options || !is_green,
        );
        status
    }

    /// It has applied the version in its mapping, whatever is published, and nothing holds a mend.
    fn lacks_mendable_mount(&self, node: &Node, status: &Value) -> bool {
        let truth = &node.truth;
        let is_own = truth.is_converged
            && status["applied_version"] == *truth.mapped
            && truth.versions.len() == 1
            && truth.tried.as_ref() == Some(&truth.mapped);
        let has_local_disk = Kernel::read(node.disk())
            .mounts
            .iter()
            .any(|it| it.filesystem == LOCAL_DISK && it.directory != SITE);
        let is_mendable =
            !has_local_disk && !self.storage(&truth.mapped).values().any(|it| it == BAD);
        node.jobs.is_empty()
            && !node.is_paused
            && is_own
            && is_mendable
            && !truth.was_killed
            && !self.has_mounts(node, &truth.mapped)
    }

    /// After a tick that has exited 0.
    fn judge_healthy_tick(&mut self, index: usize, status: &Value) {
        let (node, now) = (&self.nodes[index], self.now());
        let owes = node.fault.is_none()
            && !node.settings.never_mends
            && self.lacks_mendable_mount(node, status);
        let what = match status["held_by"].as_str() {
            Some("rollout") => "a rollout holds the mend of the version before",
            _ => "a mend does not follow at the next tick",
        };
        let is_asked = node
            .truth
            .hung
            .is_some_and(|(_, since)| now > since + 31 * MINUTE);
        let says_ok = status["mounts"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|it| it["directory"] == CONSTANT.0 && it["status"] == "ok");
        self.require_of(index, FleetConverges, what, !owes);
        self.require_of(
            index,
            GreenHasCause,
            "a hung mount is ok after a heartbeat",
            !(is_asked && says_ok),
        );
    }

    fn judge_privacy(&mut self, index: usize, has_succeeded: bool) {
        let node = &self.nodes[index];
        let mut files = Vec::new();
        for folder in ["var/lib", "var/log/parallelcluster", "run", "metrics"] {
            find_secret(&node.disk().path(folder), &mut files);
        }
        for file in [
            "update_status/NAME.json",
            "update_status/NAME.root",
            "update_history",
            "update_gate.json",
        ] {
            find_secret(
                &self.shared.path(&file.replace("NAME", &node.name)),
                &mut files,
            );
        }
        let is_kept = |file: &str| {
            [".log", "failures.", "update_history"]
                .iter()
                .any(|it| file.contains(it))
        };
        let is_gone = !has_succeeded
            || node.truth.was_killed
            || self
                .nodes
                .iter()
                .filter(|it| it.name == node.name)
                .any(|it| it.truth.was_killed)
            || files.iter().all(|it| is_kept(&it.0));
        self.require(
            TextIsPrivate,
            "an ordinary user can read the action's text",
            files.iter().all(|it| it.1 & 0o004 == 0),
            |_| format!("{files:?}"),
        );
        self.require(
            TextIsPrivate,
            "a text outlives its failure",
            is_gone,
            |_| format!("{files:?}"),
        );
    }

    pub fn judge_prolog(&mut self, index: usize, code: i32) {
        self.judge_deeds(
            index,
            if self.nodes[index].tick.is_some() {
                Cause::Earlier
            } else {
                Cause::Prolog
            },
        );
        let (status, publish, now) = (self.judge_status(index), self.publishes.len(), self.now());
        let (node, published) = (&self.nodes[index], self.published().map(name));
        let (is_complete, is_busy) = (self.is_complete(node), node.tick.is_some());
        let has_other_job = !node.jobs.is_empty() || node.truth.has_lost_epilog;
        let is_held = node.is_paused
            || (self.has_gate()
                && !status["held_by"].is_null()
                && (has_other_job || !self.lacks_mendable_mount(node, &status)))
            || status["held_by"] == "publish"
            || (has_other_job && (node.settings.waits_for_jobs || self.has_version(node)));
        let may_start = is_complete
            || is_held
            || is_busy
            || node.truth.boot_version == published
            || self.refusals.len() >= MAX_REFUSALS;
        let has_failed = status["state"] == "failed" || status["attempts"].as_u64() > Some(1);
        let may_refuse = !node.is_paused && (has_failed || status["held_by"] == "rollout");
        if code != 0 {
            self.refusals.insert(index);
        }
        // The prolog may have had a tick run.
        let truth = &mut self.nodes[index].truth;
        (truth.ticked_at, truth.failed) = (now, None);
        truth.hung = truth.hung.map(|(id, _)| (id, now));
        truth.completed = if is_complete {
            Some(publish)
        } else {
            truth.completed
        };
        if status["attempts"] != 0 && !is_busy {
            truth.tried = published;
        }
        self.require_of(
            index,
            JobsAndSitesAreSafe,
            "the prolog admits a job on a node that lacks the version or a mount",
            code != 0 || may_start,
        );
        self.require_of(
            index,
            JobsAndSitesAreSafe,
            "the prolog refuses a job without cause",
            code == 0 || (may_refuse && self.refusals.len() <= MAX_REFUSALS),
        );
    }

    /// Its Chef retries a resource, and the node may start another version.
    pub fn must_give_way(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        let is_held = node.is_paused || self.has_gate() || node.settings.waits_for_jobs;
        node.tick.is_some()
            && node.blocked_by().is_some_and(|why| why == "retry")
            && node.truth.tried != self.published().map(name)
            && !is_held
    }

    pub fn judge_blocked_tick(&mut self, index: usize) {
        self.require_of(
            index,
            FleetConverges,
            "a new version waits for Chef's retries",
            !self.must_give_way(index),
        );
    }

    pub fn judge_dna_share(&mut self, code: i32) {
        let is_shared = self.published().is_none_or(|version| {
            let dna = self.dna("compute", version).to_string();
            self.shared.read("dna/compute-dna.json").trim() == dna
        });
        self.require(
            GreenHasCause,
            "`dna share` exits 0 without the dna",
            code != 0 || is_shared,
            |_| String::new(),
        );
    }

    pub fn judge_fleet(&mut self) {
        let (code, fleet) = self.head.json("fleet");
        let (publish, now) = (Some(self.publishes.len()), self.now());
        let is_seen = |node: &Node| {
            node.truth.completed == publish && now <= node.truth.ticked_at + 66 * MINUTE
        };
        // Without Slurm's boot times, a new instance has its predecessor's report until it writes its own.
        let is_vouched_for = |node: &Node| {
            self.nodes
                .iter()
                .any(|it| it.name == node.name && is_seen(it))
        };
        let running = self.running().into_iter().map(|it| &self.nodes[it]);
        let (down, up): (Vec<_>, Vec<_>) = running
            .filter(|it| it.pool.is_none())
            .partition(|it| it.is_down);
        let is_full = |pool: usize| {
            self.nodes
                .iter()
                .filter(|it| it.pool == Some(pool) && is_seen(it))
                .count()
                >= self.pool_counts[pool]
        };
        let checks = [
            (
                "converged without a running node",
                up.iter().all(|it| is_vouched_for(it)),
            ),
            ("converged without a pool's nodes", is_full(0) && is_full(1)),
            (
                "converged without a node that has failed and is down",
                down.iter()
                    .all(|it| it.truth.failed != publish || now > it.truth.ticked_at + 2 * MINUTE),
            ),
            (
                "converged with every node down",
                down.is_empty() || !up.is_empty(),
            ),
        ];
        for (what, holds) in checks {
            self.require(
                GreenHasCause,
                what,
                holds || (code != 0 && fleet["converged"] == false),
                |this| this.head.run("fleet").text,
            );
        }
    }

    pub fn note_reboot(&mut self, index: usize, before: &Kernel) {
        let node = &mut self.nodes[index];
        let after = Kernel::read(node.disk());
        // In mid-update a line can be missing, and then nobody can tell the loss from drift.
        if !node.truth.is_converged || node.truth.was_killed {
            let lost = before
                .mounts
                .iter()
                .filter(|it| !after.shows(&it.directory, &it.filesystem));
            node.truth
                .drifted
                .extend(lost.map(|it| it.directory.clone()));
        }
    }

    pub fn note_rollout(&mut self, canary: Option<String>) {
        let published = self.published();
        let mut rollout = Rollout {
            canary,
            started_at: self.now(),
            go_back_to: published,
            ..Rollout::default()
        };
        if let Some(old) = self
            .rollout
            .take()
            .filter(|it| it.is_halted && it.version.is_some() && it.version == published)
        {
            rollout.halted = old.version.into_iter().chain(old.halted).take(3).collect();
            rollout.go_back_to = old.go_back_to;
        }
        self.rollout = Some(rollout);
    }

    /// Before `version` joins the publishes.
    pub fn note_publish(&mut self, version: usize) {
        for node in &mut self.nodes {
            node.truth.read_only.retain(|directory, filesystem| {
                self.versions[version].get(directory) == Some(filesystem)
            });
        }
        let (is_rewrite, now) = (self.published() == Some(version), self.now());
        let Some(rollout) = &mut self.rollout else {
            return;
        };
        if is_rewrite || rollout.halted.contains(&version) {
            return;
        }
        let is_awaited = rollout.version.is_none()
            && rollout.go_back_to != Some(version)
            && now < rollout.started_at + 55 * MINUTE;
        if is_awaited {
            (rollout.version, rollout.has_had_a_pass) = (Some(version), false);
        } else {
            self.rollout = None;
        }
    }

    pub fn note_resume(&mut self) {
        let published = self.published();
        self.rollout
            .take_if(|it| published.is_some_and(|version| it.halted.contains(&version)));
        self.rollout.iter_mut().for_each(|it| it.is_halted = false);
    }

    /// After the driver has made a pass.
    pub fn note_pass(&mut self) {
        let (said, publish) = (self.head.disk.read("output"), Some(self.publishes.len()));
        let is_halted =
            self.driver.is_none() && self.head.json("fleet").1["rollout"]["halted"].is_object();
        let Some(rollout) = &mut self.rollout else {
            return;
        };
        let since = self
            .publishes
            .iter()
            .rposition(|it| Some(it.0) != rollout.version)
            .map_or(1, |it| it + 2);
        let has_passed = said.contains("The canary has succeeded") && !rollout.has_canary_passed;
        rollout.has_had_a_pass = true;
        rollout.has_canary_passed |= has_passed;
        rollout.is_halted |= is_halted;
        let cannot_mend = |node: &Node| node.settings.never_mends && self.has_version(node);
        let is_tried = self
            .nodes
            .iter()
            .any(|it| (Some(since)..=publish).contains(&it.truth.completed) || cannot_mend(it));
        self.require(
            GreenHasCause,
            "a canary has succeeded without the version or its mounts",
            !has_passed || is_tried,
            |_| said.clone(),
        );
        if said.contains("the gate is lifted") || said.contains("has not come in time") {
            self.rollout = None;
        }
    }

    /// Stops every fault as an admin would, and requires the fleet to converge, for good.
    pub fn judge_convergence(&mut self) {
        self.play(&Event::ReleaseRollout);
        self.play(&Event::KillDriver);
        let is_good = |version: &usize| !self.versions[*version].values().any(|it| it == BAD);
        match self.published() {
            Some(version) if is_good(&version) && version == self.templates => {
                self.write_dna(version)
            }
            _ => self.update(self.templates, true),
        }
        self.shared.remove("update_failed_marker");
        self.play(&Event::Gap(1));
        self.play(&Event::SettleStack(false));
        for pool in 0..2 {
            let places = (0..POOL_OF.len())
                .filter(|it| POOL_OF[*it] == pool)
                .map(|it| it + COMPUTE_NODES);
            for place in places.take(self.pool_counts[pool]) {
                if self.places[place].is_none_or(|it| self.nodes[it].is_terminated) {
                    self.launch(place);
                }
            }
        }
        for index in self.running() {
            while !self.nodes[index].jobs.is_empty() {
                self.play_on(index, &NodeEvent::EndJob);
            }
            for event in [
                NodeEvent::Heal,
                NodeEvent::Heal,
                NodeEvent::StopTimer(false),
                NodeEvent::DownInSlurm(false),
            ] {
                self.play_on(index, &event);
            }
            if self.nodes[index].is_paused {
                self.play_on(index, &NodeEvent::Resume);
            }
            let node = &mut self.nodes[index];
            node.hang(false);
            node.configure(crate::history::Settings {
                never_mends: false,
                ..node.settings
            });
            for mount in Kernel::read(node.disk())
                .mounts
                .iter()
                .filter(|it| it.filesystem == LOCAL_DISK && it.directory != SITE)
            {
                Kernel::unmount(node.disk(), &mount.directory);
            }
        }
        // A killed attempt's backoff begins at the tick that finds it.
        self.play(&Event::Minute);
        // The longest backoff passes, and the reports of departed login nodes expire.
        self.play(&Event::Gap(66));
        for _ in 0..TICKS_TO_CONVERGE {
            self.play(&Event::Minute);
            if self.head.run("fleet").code == 0 {
                return self.judge_lasting();
            }
            for index in self.running() {
                // A script that was interrupted, or has always failed, runs again only when an admin says so.
                if self.nodes[index]
                    .machine
                    .run("status")
                    .text
                    .contains("`check --force` runs it again")
                {
                    self.play_on(index, &NodeEvent::Force);
                }
            }
        }
        let fleet = self.head.run("fleet");
        let what = if fleet.text.contains("vendor") {
            "the fleet waits for another vendor's node"
        } else {
            "the fleet does not converge"
        };
        self.require(FleetConverges, what, fleet.code == 0, |_| {
            fleet.text.clone()
        });
    }

    fn judge_lasting(&mut self) {
        self.judge_fleet();
        let version = name(self.published().unwrap());
        for index in self.running() {
            let node = &self.nodes[index];
            Kernel::boot(node.disk());
            let is_wanted = |it: &crate::storage::Mount| {
                it.directory == SITE
                    || self.storage(&version).contains_key(&it.directory)
                    || node.truth.drifted.contains(&it.directory)
            };
            let is_right = self.has_mounts(node, &version)
                && Kernel::read(node.disk()).mounts.iter().all(is_wanted);
            self.require_of(
                index,
                FleetConverges,
                "a reboot gives a converged node other mounts",
                is_right,
            );
        }
    }
}

/// Adds each file at or beneath `path` that has the secret, with its mode.
fn find_secret(path: &Path, found: &mut Vec<(String, u32)>) {
    for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
        find_secret(&entry.path(), found);
    }
    if path.is_file() && std::fs::read_to_string(path).is_ok_and(|text| text.contains(SECRET)) {
        found.push((
            path.display().to_string(),
            path.metadata().unwrap().permissions().mode(),
        ));
    }
}
