//! An admin at the head node: the commands that run there, and what may be expected of a rollout.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::cluster::{Cluster, MINUTE, TEMPLATES, name};
use crate::history::{COMPUTE_NODES, Event, NodeEvent, Version};
use crate::machine::Process;
use crate::node::Node;
use crate::rules::{Claim, Command, Moment, rollout_spends_one};
use crate::truth::Standing;

/// What an admin may expect of the gate.
#[derive(Clone, Default)]
pub struct Rollout {
    /// `None` while it waits for the next.
    pub version: Option<usize>,
    /// The number of that version's publish.
    pub publish: usize,
    started_at: u64,
    pub is_halted: bool,
    /// Those of the halted rollouts that it has replaced, and the version from before them.
    pub halted: Vec<usize>,
    go_back_to: Option<usize>,
    pub canary: Option<String>,
    pub batch: Option<usize>,
    pub has_had_a_pass: bool,
    /// The driver's passes since the publish.
    pub passes: usize,
    /// It began on a fleet that had everything, and nothing since is a reason to halt.
    pub is_sound: bool,
    /// The compute nodes whose timers have been stopped while they waited for their batch.
    pub stragglers: BTreeSet<usize>,
    pub has_canary_passed: bool,
    /// The instances that it has let start.
    pub starters: Vec<usize>,
    /// Those of them that had not made room for another by the driver's last pass.
    pub trying: Vec<usize>,
    /// The instances that had succeeded by then.
    pub succeeded: Vec<usize>,
    /// Those that were at work at the driver's last pass, and those that have started since.
    pub at_work: usize,
    /// A node had failed by the driver's last pass.
    pub has_met_failure: bool,
    /// Once the driver has lifted the gate: the instances that it knew of.
    pub lifted_for: Option<Vec<usize>>,
}

/// `fleet wait --next`.
pub struct Waiter {
    process: Process,
    began_at: Option<usize>,
    /// `None` until the next version has come.
    has_met_rollback: Option<bool>,
}

impl Cluster {
    /// Asks `fleet`, and in turn the other commands that can say that the fleet is fine.
    pub fn ask_head_node(&self, turn: usize) -> Vec<Claim> {
        let (code, fleet) = self.head.json("fleet");
        let mut claims = vec![(Command::Fleet, code == 0 || fleet["converged"] != false)];
        let succeeds = |words| self.head.run(words).code == 0;
        match turn % 4 {
            0 => claims.push((Command::Mounts, succeeds("fleet mounts"))),
            1 => claims.push((Command::Wait, succeeds("fleet wait --timeout 1ms"))),
            2 => claims.push((Command::Doctor, self.head.doctor_says_ok("fleet"))),
            _ => {}
        }
        claims
    }

    pub fn publish(&mut self, version: &Version) {
        let mut is_green = false;
        let command = "publish --force --wait --timeout 1ms";
        self.publish_with(command, version, |this, words| {
            is_green = this.head.run(words).code == 0
        });
        self.judge_claim((Command::Wait, is_green));
    }

    /// Runs a command that may publish `version`.
    fn publish_with(
        &mut self,
        command: &str,
        version: &Version,
        run: impl FnOnce(&mut Self, &str),
    ) {
        let (version, is_live) = self.choose(version);
        let before = self.shared.stamp("update_trigger");
        run(self, &format!("{command} {}", name(version)));
        if self.shared.stamp("update_trigger") != before {
            self.accompany_other_publish(version, is_live);
        }
    }

    pub fn wait_for_next(&mut self) {
        let mut process = self
            .head
            .start(&mut self.head.program("fleet wait --next"), "waiter");
        assert_eq!(process.advance(|| {}), None);
        self.waiter = Some(Waiter {
            process,
            began_at: self.published(),
            has_met_rollback: None,
        });
    }

    pub fn give_waiter_a_turn(&mut self) {
        let Some(mut waiter) = self.waiter.take() else {
            return;
        };
        if self.published() != waiter.began_at {
            let has_marker = self.shared.has("update_failed_marker");
            waiter.has_met_rollback.get_or_insert(has_marker);
        }
        self.disk.jump(5);
        waiter.process.resume();
        let code = waiter.process.advance(|| {});
        self.judge(&Moment::Waited {
            has_met_rollback: waiter.has_met_rollback == Some(true),
            code,
        });
        self.judge_claim((Command::WaitNext, code == Some(0)));
        self.waiter = code.is_none().then_some(waiter);
    }

    pub fn prune(&mut self) {
        assert_eq!(self.head.run("fleet prune --older-than 1s").code, 0);
        let shared = &self.shared;
        self.words
            .retain(|name, _| shared.has(&format!("update_status/{name}.json")));
    }

    pub fn share_dna(&mut self) {
        for template in TEMPLATES {
            let file = |name: &str, text: String| {
                format!("  - path: /tmp/{name}\n    content: |\n      {text}\n")
            };
            let files = file("dna.json", self.dna(template, self.templates).to_string())
                + &file("extra.json", "{}".into());
            let mail = format!(
                "Content-Type: multipart/mixed; boundary=\"B\"\n\n--B\nContent-Type: text/cloud-config\n\nwrite_files:\n{files}\n--B--\n"
            );
            let answer = json!({"LaunchTemplateVersions": [{"LaunchTemplateData": {"UserData": BASE64_STANDARD.encode(mail)}}]});
            self.head
                .disk
                .write(&format!("answers/{template}"), answer.to_string());
        }
        let code = self.head.run("dna share --timeout 1ms").code;
        self.judge(&Moment::DnaShared { code });
    }

    pub fn start_rollout(
        &mut self,
        version: Option<&Version>,
        force: bool,
        canary: Option<usize>,
        batch: Option<usize>,
    ) {
        self.driver = None;
        let canary = canary.and_then(|place| Some(self.nodes[self.places[place]?].name.clone()));
        let mut command = "rollout start --allow-ungated".to_owned();
        command.extend(canary.as_ref().map(|name| format!(" --canary {name}")));
        command.extend(batch.map(|count| format!(" --batch {count}")));
        let start = |this: &mut Self, words: &str| {
            this.start_driver(words);
            if this.head.disk.read("driver").contains("Shut the gate") {
                this.note_rollout(canary, batch);
            }
        };
        match version {
            Some(version) => self.publish_with(&format!("{command} --force"), version, start),
            None if force => start(self, &format!("{command} --next --force")),
            None => start(self, &format!("{command} --next")),
        }
    }

    pub fn halt(&mut self) {
        if self.head.run("rollout halt").code == 0 {
            self.rollout.iter_mut().for_each(|it| it.is_halted = true);
        }
        self.drive();
    }

    pub fn resume_rollout(&mut self) {
        if self.driver.is_some() {
            return;
        }
        self.start_driver("rollout resume");
        if self.head.disk.read("driver").contains("is resumed") {
            let published = self.published();
            self.rollout
                .take_if(|it| published.is_some_and(|version| it.halted.contains(&version)));
            self.rollout.iter_mut().for_each(|it| it.is_halted = false);
            self.note_pass();
        }
    }

    pub fn release_rollout(&mut self) {
        assert_eq!(self.head.run("rollout release").code, 0);
        self.rollout = None;
        self.drive();
    }

    fn start_driver(&mut self, words: &str) {
        let mut driver = self.head.start(&mut self.head.program(words), "driver");
        self.driver = driver.advance(|| {}).is_none().then_some(driver);
    }

    pub fn drive(&mut self) {
        let Some(mut driver) = self.driver.take() else {
            return;
        };
        self.disk.jump(5);
        driver.resume();
        self.driver = driver.advance(|| {}).is_none().then_some(driver);
        self.note_pass();
    }

    /// Every node that there has been is up and has everything, and none will be taken away.
    fn is_sound(&self) -> bool {
        let is_sound = |(index, node): (usize, &Node)| {
            let has_it = self
                .current_words()
                .any(|it| it.instance == index && it.standing == Standing::Has);
            let is_free = !node.is_paused && !node.is_timer_stopped && !self.may_have_job(node);
            let is_plain = node.truth.drifted.is_empty()
                && node.truth.site.lines.is_empty()
                && !node.settings.never_mends;
            has_it && is_free && is_plain && node.fault.is_none() && !node.is_terminated
        };
        self.whole_since.is_some()
            && self.nodes.iter().enumerate().all(is_sound)
            && self.running().len()
                == self.shape.compute_nodes + self.pool_counts.iter().sum::<usize>()
            && self.slots.iter().all(|it| !it.is_down())
            && !self.shape.are_dynamic.contains(&true)
    }

    /// A rollout stays sound through minutes and the publish that it waits for. Once a compute node has
    /// succeeded, another that waits may also be paused, or have its timer stopped.
    pub fn note_event_in_rollout(&mut self, event: &Event) {
        let Some(mut rollout) = self.rollout.take() else {
            return;
        };
        let is_proven = rollout
            .succeeded
            .iter()
            .any(|it| !self.nodes[*it].is_login());
        let waiting_at = |place: usize| {
            let index = self
                .instance_at(place)
                .filter(|_| is_proven && place < COMPUTE_NODES)?;
            self.is_untried(&self.nodes[index]).then_some(index)
        };
        rollout.is_sound &= match *event {
            Event::Minute => true,
            Event::Update(_) | Event::UpdateCluster(_) => rollout.version.is_none(),
            Event::On(place, NodeEvent::Pause) => waiting_at(place).is_some(),
            Event::On(place, NodeEvent::StopTimer(true)) => waiting_at(place)
                .filter(|it| !self.nodes[*it].is_paused)
                .is_some_and(|it| rollout.stragglers.insert(it)),
            _ => false,
        };
        self.rollout = Some(rollout);
    }

    fn note_rollout(&mut self, canary: Option<String>, batch: Option<usize>) {
        let published = self.published();
        let mut rollout = Rollout {
            canary,
            batch,
            started_at: self.now(),
            go_back_to: published,
            is_sound: self.is_sound(),
            ..Rollout::default()
        };
        if let Some(old) = self.rollout.take()
            && old.is_halted
            && old.version.is_some()
            && old.version == published
        {
            rollout.halted = old.version.into_iter().chain(old.halted).take(3).collect();
            rollout.go_back_to = old.go_back_to;
        }
        self.rollout = Some(rollout);
    }

    /// Call it before `version` joins the publishes.
    pub fn note_publish_in_rollout(&mut self, version: usize) {
        let is_good = self.is_good(version)
            && self.publishes.iter().all(|it| it.0 != version)
            && self
                .nodes
                .iter()
                .all(|it| it.truth.boot_version != Some(name(version)));
        let (is_rewrite, now) = (self.published() == Some(version), self.now());
        let Some(rollout) = &mut self.rollout else {
            return;
        };
        if rollout.lifted_for.is_none() && (is_rewrite || rollout.halted.contains(&version)) {
            return;
        }
        let is_awaited = rollout.version.is_none()
            && rollout.go_back_to != Some(version)
            && now < rollout.started_at + 55 * MINUTE;
        if is_awaited {
            (rollout.version, rollout.has_had_a_pass) = (Some(version), false);
            rollout.publish = self.publishes.len() + 1;
            rollout.is_sound &= is_good;
        } else {
            self.rollout = None;
        }
    }

    /// Takes the driver at its word: what it has said is what the admin now relies on.
    fn note_pass(&mut self) {
        let said = self.head.disk.read("driver");
        self.judge(&Moment::Pass { said: &said });
        let Some(mut rollout) = self.rollout.take() else {
            return;
        };
        rollout.has_had_a_pass = true;
        rollout.passes += usize::from(rollout.version.is_some());
        rollout.has_canary_passed |= said.contains("The canary has succeeded");
        rollout.is_halted |= said.contains("No further node starts");
        if self.does_slurm_answer() {
            rollout_spends_one::note_pass(self, &mut rollout);
        }
        if said.contains("the gate is lifted") {
            let is_known =
                |index: &usize| self.nodes[*index].truth.has_seen_publish >= rollout.publish;
            rollout.lifted_for = Some(self.running().into_iter().filter(is_known).collect());
            rollout.halted.clear();
        }
        self.rollout = (!said.contains("has not come in time")).then_some(rollout);
    }
}
