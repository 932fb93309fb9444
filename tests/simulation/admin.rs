//! An admin at the head node: the commands that run there.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::cluster::{Cluster, TEMPLATES, name};
use crate::history::Version;
use crate::machine::Process;
use crate::rules::{Claim, Command, Moment};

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
            self.gated.has_halted = true;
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
}
