//! The head node, shared storage and the nodes, and what each event of the whole cluster does.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::disk::Disk;
use crate::history::{COMPUTE_NODES, Changes, Event, NodeEvent, POOL_OF, Shape, Version};
use crate::machine::{Machine, Process};
use crate::node::Node;
use crate::oracle::{Finding, Rollout};
use crate::storage::{self, BAD, CHOICES, CONSTANT, Storage};

const TEMPLATES: [&str; 3] = ["compute", "p0", "p1"];

pub struct Cluster {
    pub shape: Shape,
    pub head: Machine,
    /// The first are compute nodes. Terminated ones stay, because their reports do.
    pub nodes: Vec<Node>,
    /// Which of `nodes` an event's number means.
    pub places: Vec<Option<usize>>,
    pub pool_counts: [usize; 2],
    /// The storage of v0, v1 and so on.
    pub versions: Vec<Storage>,
    /// Each publish's version, and its time.
    pub publishes: Vec<(usize, u64)>,
    /// The version that new nodes boot with.
    pub templates: usize,
    pub driver: Option<Process>,
    pub rollout: Option<Rollout>,
    /// The instances that have refused a job since the publish.
    pub refusals: BTreeSet<usize>,
    pub findings: Vec<Finding>,
    pub disk: Disk,
    pub shared: Disk,
    _directory: TempDir,
}

pub fn name(version: usize) -> String {
    format!("v{version}")
}

impl Cluster {
    pub fn new(shape: &Shape) -> Self {
        // Memory makes the program's many fsyncs cheap.
        let directory = TempDir::new_in("/dev/shm")
            .or_else(|_| TempDir::new())
            .unwrap();
        let disk = Disk(directory.path().into());
        let (shared, head) = (Disk(disk.path("shared")), Machine::new(&disk, "head"));
        head.disk.write(
            "etc/chef/dna.json",
            r#"{"cluster": {"node_type": "HeadNode", "region": "us-east-1"}}"#,
        );
        shared.write("update_trigger", "");
        disk.write("clock", "");
        let in_pool = |pool| {
            POOL_OF[..shape.login_nodes]
                .iter()
                .filter(|it| **it == pool)
                .count()
        };
        let mut cluster = Self {
            shape: shape.clone(),
            head,
            nodes: Vec::new(),
            places: vec![None; COMPUTE_NODES + POOL_OF.len()],
            pool_counts: [in_pool(0), in_pool(1)],
            versions: Vec::new(),
            publishes: Vec::new(),
            templates: 0,
            driver: None,
            rollout: None,
            refusals: BTreeSet::new(),
            findings: Vec::new(),
            disk,
            shared,
            _directory: directory,
        };
        cluster.add_version(&shape.storage);
        cluster.versions[0].retain(|_, filesystem| filesystem != BAD);
        cluster.write_pools();
        if shape.is_published {
            cluster.update(0, true);
            cluster.shared.write("stack", "UPDATE_COMPLETE");
        }
        for place in
            (0..shape.compute_nodes).chain(COMPUTE_NODES..COMPUTE_NODES + shape.login_nodes)
        {
            cluster.launch(place);
        }
        cluster
    }

    pub fn now(&self) -> u64 {
        self.disk.seconds()
    }

    pub fn published(&self) -> Option<usize> {
        self.publishes.last().map(|it| it.0)
    }

    pub fn running(&self) -> Vec<usize> {
        self.places
            .iter()
            .flatten()
            .copied()
            .filter(|it| !self.nodes[*it].is_terminated)
            .collect()
    }

    pub fn play(&mut self, event: &Event) {
        match event {
            Event::Minute => {
                self.pass_time(60);
                self.play(&Event::OnAll(NodeEvent::Tick));
                self.drive();
            }
            Event::Gap(minutes) => self.pass_time(minutes * 60),
            Event::Update(version) => {
                let (version, is_live) = self.choose(version);
                self.update(version, is_live);
            }
            Event::Publish(version) => {
                self.publish_with("publish --force", version, |this, words| {
                    _ = this.head.run(words)
                })
            }
            Event::PrepareTemplates(changes) => {
                self.templates = self.add_version(changes);
                self.versions[self.templates].retain(|_, filesystem| filesystem != BAD);
            }
            Event::FailUpdate => {
                self.shared.remove("dna");
                self.shared.write("update_failed_marker", "");
            }
            Event::LoseDna => self.shared.remove("dna/compute-dna.json"),
            Event::ShareDna => self.share_dna(),
            Event::SettleStack(false) => self.shared.write("stack", "UPDATE_COMPLETE"),
            Event::SettleStack(true) => self.shared.write("stack", "UPDATE_ROLLBACK_COMPLETE"),
            Event::ResizePool(pool, count) => {
                self.pool_counts[*pool] =
                    *count.min(&POOL_OF.iter().filter(|it| *it == pool).count());
                self.write_pools();
            }
            Event::StartRollout {
                version,
                force,
                canary,
            } => self.start_rollout(version.as_ref(), *force, *canary),
            Event::Halt => {
                if self.head.run("rollout halt").code == 0 {
                    self.rollout.iter_mut().for_each(|it| it.is_halted = true);
                }
                self.drive();
            }
            Event::ResumeRollout if self.driver.is_none() => {
                self.start_driver("rollout resume");
                if self.head.disk.read("output").contains("is resumed") {
                    self.note_resume();
                }
                self.note_pass();
            }
            Event::ResumeRollout => {}
            Event::ReleaseRollout => {
                assert_eq!(self.head.run("rollout release").code, 0);
                self.rollout = None;
                self.drive();
            }
            Event::KillDriver => self.driver = None,
            Event::On(place, NodeEvent::Launch) => self.launch(*place),
            Event::On(place, event) => {
                if let Some(node) = self.places[*place].filter(|it| !self.nodes[*it].is_terminated)
                {
                    self.play_on(node, event);
                }
            }
            Event::OnAll(event) => {
                for place in 0..self.places.len() {
                    if self.places[place].is_some() {
                        self.play(&Event::On(place, event.clone()));
                    }
                }
            }
        }
    }

    fn pass_time(&mut self, seconds: u64) {
        self.disk.jump(seconds);
        for node in self.running() {
            self.watch_blocked_tick(node);
        }
    }

    fn add_version(&mut self, changes: &Changes) -> usize {
        let mut storage = self
            .versions
            .get(self.published().unwrap_or(0))
            .cloned()
            .unwrap_or_default();
        storage.insert(CONSTANT.0.into(), CONSTANT.1.into());
        for &(directory, choice) in changes {
            let (directory, filesystems) = CHOICES[directory];
            match filesystems.get(choice) {
                Some(filesystem) => storage.insert(directory.into(), filesystem.to_string()),
                None => storage.remove(directory),
            };
        }
        self.versions.push(storage);
        self.versions.len() - 1
    }

    fn choose(&mut self, version: &Version) -> (usize, bool) {
        let was_published =
            self.templates == 0 || self.publishes.iter().any(|it| it.0 == self.templates);
        match version {
            Version::New(changes, is_live) if was_published => {
                (self.add_version(changes), *is_live)
            }
            Version::New(_, is_live) => (self.templates, *is_live),
            Version::Earlier(back) => (
                self.publishes.iter().nth_back(*back).map_or(0, |it| it.0),
                true,
            ),
        }
    }

    pub fn dna(&self, template: &str, version: usize) -> Value {
        let mut cluster = json!({"node_type": "ComputeFleet", "region": "us-east-1", "launch_template_id": template, "cluster_config_version": name(version), "storage": self.versions[version]});
        cluster
            .as_object_mut()
            .unwrap()
            .extend(storage::attributes(&self.versions[version]));
        if template != "compute" {
            (cluster["node_type"], cluster["pool_name"]) = ("LoginNode".into(), template.into());
        }
        json!({ "cluster": cluster })
    }

    pub fn update(&mut self, version: usize, is_live: bool) {
        self.shared.write("update_trigger", name(version));
        self.accompany_publish(version, is_live);
    }

    /// All that ParallelCluster writes with a trigger.
    fn accompany_publish(&mut self, version: usize, is_live: bool) {
        let is_rollback = self.publishes.iter().any(|it| it.0 == version);
        self.shared.write(
            "stack",
            if is_rollback {
                "UPDATE_ROLLBACK_IN_PROGRESS"
            } else {
                "UPDATE_IN_PROGRESS"
            },
        );
        self.shared
            .write("change-set.json", if is_live { "live" } else { "managed" });
        self.shared.write("cluster-config-version", name(version));
        self.shared.remove("update_failed_marker");
        self.write_dna(version);
        // No instance boots with a filesystem that cannot be mounted.
        if !self.versions[version].values().any(|it| it == BAD) {
            self.templates = version;
        }
        self.note_publish(version);
        self.publishes.push((version, self.now()));
        self.refusals.clear();
        self.disk.jump(1);
    }

    pub fn write_dna(&self, version: usize) {
        self.shared.write("dna/extra.json", "{}");
        for template in TEMPLATES {
            self.shared.write(
                &format!("dna/{template}-dna.json"),
                self.dna(template, version).to_string(),
            );
        }
    }

    /// Runs a command that may publish `version`.
    fn publish_with(
        &mut self,
        command: &str,
        version: &Version,
        run: impl FnOnce(&mut Self, &str),
    ) {
        let (version, is_live) = self.choose(version);
        let written_at = |this: &Self| {
            this.shared
                .path("update_trigger")
                .metadata()
                .unwrap()
                .modified()
                .unwrap()
        };
        let before = written_at(self);
        run(self, &format!("{command} {}", name(version)));
        if written_at(self) != before {
            self.accompany_publish(version, is_live);
        }
    }

    fn share_dna(&mut self) {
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
        self.judge_dna_share(code);
    }

    fn write_pools(&self) {
        let pool = |(index, count)| {
            format!(
                "  - Count: {count}\n    CustomActions:\n      OnNodeUpdated:\n        Script: s3://site/updated.sh\n    Name: p{index}\n"
            )
        };
        let pools: String = self.pool_counts.iter().enumerate().map(pool).collect();
        self.shared.write(
            "cluster-config.yaml",
            format!("LoginNodes:\n  Pools:\n{pools}"),
        );
        let [compute, p0, p1] = TEMPLATES.map(
            |it| json!({"LaunchTemplate": {"Name": it, "Version": "$Latest", "LogicalId": it}}),
        );
        let templates = json!({"Queues": {"q": {"ComputeResources": {"cr": compute}}}, "LoginPools": {"p0": p0, "p1": p1}});
        self.shared
            .write("launch-templates-config.json", templates.to_string());
    }

    /// A compute node takes its predecessor's name, and a login node gets a new one.
    pub fn launch(&mut self, place: usize) {
        if let Some(old) = self.places[place] {
            self.play_on(old, &NodeEvent::Terminate);
        }
        let pool = place.checked_sub(COMPUTE_NODES).map(|login| POOL_OF[login]);
        let name = match pool {
            Some(_) => format!("login-{}", self.nodes.len()),
            None => format!("q-st-cr-{place}"),
        };
        let dna = self.dna(TEMPLATES[pool.map_or(0, |pool| pool + 1)], self.templates);
        self.places[place] = Some(self.nodes.len());
        self.nodes.push(Node::launch(
            &self.disk,
            name,
            pool,
            &dna,
            self.shape.settings,
        ));
        self.show_slurm();
    }

    pub fn show_slurm(&self) {
        let mut answer = String::new();
        for node in self.places[..COMPUTE_NODES]
            .iter()
            .flatten()
            .map(|it| &self.nodes[*it])
        {
            let state = match node {
                _ if node.is_terminated => "IDLE+CLOUD+POWERED_DOWN",
                _ if node.is_down => "DOWN+CLOUD",
                _ if node.jobs.is_empty() => "IDLE+CLOUD",
                _ => "MIXED+CLOUD",
            };
            answer += &format!("NodeName={} State={state}\n", node.name);
        }
        if self.shape.has_stranger {
            answer += "NodeName=vendor-vm-1 State=ALLOCATED+CLOUD\n";
        }
        self.head.disk.write("answers/node", answer);
    }

    fn start_rollout(&mut self, version: Option<&Version>, force: bool, canary: Option<usize>) {
        self.driver = None;
        let canary = canary
            .and_then(|place| self.places[place])
            .map(|node| self.nodes[node].name.clone());
        let flags = canary
            .as_ref()
            .map_or(String::new(), |name| format!("--canary {name}"));
        let start = |this: &mut Self, words: &str| {
            this.start_driver(words);
            if this.head.disk.read("output").contains("Shut the gate") {
                this.note_rollout(canary);
            }
        };
        let command = format!("rollout start --allow-ungated {flags}");
        match version {
            Some(version) => self.publish_with(&format!("{command} --force"), version, start),
            None if force => start(self, &format!("{command} --next --force")),
            None => start(self, &format!("{command} --next")),
        }
    }

    fn start_driver(&mut self, words: &str) {
        let mut driver = self.head.start(&mut self.head.program(words));
        self.driver = driver.advance(|| {}).is_none().then_some(driver);
    }

    fn drive(&mut self) {
        let Some(mut driver) = self.driver.take() else {
            return;
        };
        self.disk.jump(5);
        driver.resume();
        self.driver = driver.advance(|| {}).is_none().then_some(driver);
        self.note_pass();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes.iter_mut().for_each(Node::power_off);
    }
}
