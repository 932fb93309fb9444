//! The head node, shared storage and the nodes, and what each event of the whole cluster does.

use std::cell::{LazyCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::admin::Waiter;
use crate::director::Director;
use crate::disk::Disk;
use crate::history::{
    COMPUTE_NODES, Changes, Event, Flaw, NodeEvent, NodeKind, POOL_OF, Shape, Version,
};
use crate::machine::{Machine, Process};
use crate::node::Node;
use crate::rollout::{Gated, Rollout};
use crate::rules::{self, Claim, Moment, Verdicts};
use crate::slurm::{Slot, SlurmState};
use crate::storage::{self, BAD, CHOICES, CONSTANT, Storage};
use crate::truth::Word;

pub const TEMPLATES: [&str; 3] = ["compute", "p0", "p1"];
pub const MINUTE: u64 = 60;

pub struct Cluster {
    pub shape: Shape,
    pub head: Machine,
    /// Every instance that there has been. Terminated ones stay, because their reports do.
    pub nodes: Vec<Node>,
    /// Which of `nodes` an event's number means. The first places are those of compute nodes.
    pub places: Vec<Option<usize>>,
    pub slots: [Slot; COMPUTE_NODES],
    pub pool_counts: [usize; 2],
    /// The storage of v0, v1 and so on.
    pub versions: Vec<Storage>,
    pub flaws: BTreeMap<usize, Flaw>,
    /// Each publish's version, and its time.
    pub publishes: Vec<(usize, u64)>,
    /// The version that new nodes boot with, and the one before.
    pub templates: usize,
    pub older_templates: usize,
    pub director: Director,
    pub driver: Option<Process>,
    pub waiter: Option<Waiter>,
    pub rollout: Option<Rollout>,
    pub gated: Gated,
    /// The instances that have refused a job since the publish.
    pub refusals: BTreeSet<usize>,
    /// For each node name, how its last instance stood when it last ran the program.
    pub words: BTreeMap<String, Word>,
    /// Since when an admin has had every right to a green fleet.
    pub whole_since: Option<u64>,
    pub verdicts: RefCell<Verdicts>,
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
            slots: Default::default(),
            pool_counts: [in_pool(0), in_pool(1)],
            versions: Vec::new(),
            flaws: BTreeMap::new(),
            publishes: Vec::new(),
            templates: 0,
            older_templates: 0,
            director: Director::default(),
            driver: None,
            waiter: None,
            rollout: None,
            gated: Gated::default(),
            refusals: BTreeSet::new(),
            words: BTreeMap::new(),
            whole_since: None,
            verdicts: RefCell::default(),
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
        for place in shape.places() {
            cluster.launch(place, 0);
        }
        cluster
    }

    pub fn now(&self) -> u64 {
        self.disk.seconds()
    }

    pub fn published(&self) -> Option<usize> {
        self.publishes.last().map(|it| it.0)
    }

    pub fn published_at(&self) -> u64 {
        self.publishes.last().map_or(0, |it| it.1)
    }

    pub fn storage(&self, version: &str) -> &Storage {
        &self.versions[version[1..].parse::<usize>().unwrap()]
    }

    pub fn instance_at(&self, place: usize) -> Option<usize> {
        self.places[place].filter(|it| !self.nodes[*it].is_terminated)
    }

    pub fn running(&self) -> Vec<usize> {
        (0..self.places.len())
            .filter_map(|place| self.instance_at(place))
            .collect()
    }

    pub fn has_gate(&self) -> bool {
        self.shared.has("update_gate.json")
    }

    pub fn judge(&self, moment: &Moment) {
        rules::judge(self, moment);
    }

    /// Has the rules judge what the head node says now. It is asked only if a rule has an expectation.
    pub fn judge_head_node(&mut self, turn: usize) {
        let is_whole = rules::good_turns_green::is_whole(self);
        self.whole_since = is_whole.then(|| self.whole_since.unwrap_or(self.now()));
        let claims = LazyCell::new(|| self.ask_head_node(turn));
        self.judge(&Moment::Asked {
            claims: &|| claims.clone(),
        });
    }

    pub fn judge_claim(&self, claim: Claim) {
        self.judge(&Moment::Asked {
            claims: &|| vec![claim],
        });
    }

    pub fn play(&mut self, event: &Event) {
        match *event {
            Event::Minute => self.play(&Event::Later(1)),
            Event::Later(minutes) => {
                self.pass_time(minutes * MINUTE);
                self.direct();
                self.play(&Event::OnAll(NodeEvent::Tick));
                self.drive();
                self.give_waiter_a_turn();
            }
            Event::Gap(minutes) => self.pass_time(minutes * MINUTE),
            Event::UpdateCluster(ref version) => self.update_cluster(version),
            Event::Update(ref version) => {
                let (version, is_live) = self.choose(version);
                self.update(version, is_live);
            }
            Event::Publish(ref version) => self.publish(version),
            Event::PrepareTemplates(ref changes) => {
                let version = self.add_version(changes);
                self.versions[version].retain(|_, filesystem| filesystem != BAD);
                self.set_templates(version);
            }
            Event::FailUpdate => self.fail_update(),
            Event::LoseDna => self.shared.remove("dna/compute-dna.json"),
            Event::ShareDna => self.share_dna(),
            Event::SettleStack(false) => self.shared.write("stack", "UPDATE_COMPLETE"),
            Event::SettleStack(true) => self.shared.write("stack", "UPDATE_ROLLBACK_COMPLETE"),
            Event::ResizePool(pool, count) => {
                self.pool_counts[pool] =
                    count.min(POOL_OF.iter().filter(|it| **it == pool).count());
                self.director.pools_resized_at = self.now();
                self.write_pools();
            }
            Event::Submit(place) => self.submit(place),
            Event::HasCapacity(has_some) => self.director.lacks_capacity = !has_some,
            Event::StopFleet => self.stop_fleet(SlurmState::PoweringDown),
            Event::StopFleetInMidPass => self.stop_fleet(SlurmState::DownAndPoweredDown),
            Event::StartFleet => self.start_fleet(),
            // A cluster has at least one queue.
            Event::RemoveFromSlurm(0) => {}
            Event::RemoveFromSlurm(place) => self.take_away(place, SlurmState::Absent),
            Event::SlurmAnswers(true) => self.shared.remove("slurm-is-away"),
            Event::SlurmAnswers(false) => self.shared.write("slurm-is-away", ""),
            Event::StartRollout {
                ref version,
                force,
                canary,
                batch,
            } => self.start_rollout(version.as_ref(), force, canary, batch),
            Event::Halt => self.halt(),
            Event::ResumeRollout => self.resume_rollout(),
            Event::ReleaseRollout => self.release_rollout(),
            Event::KillDriver => self.driver = None,
            Event::WaitForNext => self.wait_for_next(),
            Event::Prune => self.prune(),
            Event::On(place, NodeEvent::Launch) => self.launch(place, self.templates),
            Event::On(place, NodeEvent::LaunchFromOlder) => {
                self.launch(place, self.older_templates)
            }
            Event::On(place, ref event) => {
                if let Some(index) = self.instance_at(place) {
                    self.play_on(index, event);
                }
            }
            Event::OnAll(ref event) => {
                for place in 0..self.places.len() {
                    if self.places[place].is_some() {
                        self.play(&Event::On(place, event.clone()));
                    }
                }
            }
        }
        self.show_slurm();
    }

    fn pass_time(&mut self, seconds: u64) {
        // It would otherwise take the reports that it finds afterwards for new.
        self.give_waiter_a_turn();
        self.disk.jump(seconds);
        for index in self.running() {
            self.watch_blocked_tick(index);
        }
    }

    fn add_version(&mut self, changes: &Changes) -> usize {
        let last = self.versions.get(self.published().unwrap_or(0));
        let mut storage = last.cloned().unwrap_or_default();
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

    /// The version's number, and whether the cookbook changes its mounts. Templates that are ahead are published first.
    pub fn choose(&mut self, version: &Version) -> (usize, bool) {
        let was_published =
            self.templates == 0 || self.publishes.iter().any(|it| it.0 == self.templates);
        match version {
            Version::New(changes, is_live) if was_published => {
                (self.add_version(changes), *is_live)
            }
            Version::New(_, is_live) => (self.templates, *is_live),
            Version::Flawed(changes, flaw) => {
                let version = self.add_version(changes);
                self.flaws.insert(version, *flaw);
                (version, true)
            }
            Version::Earlier(back) => (
                self.publishes.iter().nth_back(*back).map_or(0, |it| it.0),
                true,
            ),
        }
    }

    /// No instance boots with a filesystem that cannot be mounted.
    pub fn can_boot(&self, version: usize) -> bool {
        !self.versions[version].values().any(|it| it == BAD)
    }

    pub fn is_good(&self, version: usize) -> bool {
        self.can_boot(version) && !self.flaws.contains_key(&version)
    }

    pub fn set_templates(&mut self, version: usize) {
        if version != self.templates {
            (self.older_templates, self.templates) = (self.templates, version);
            self.director.templates_changed_at = self.now();
        }
    }

    pub fn dna(&self, template: &str, version: usize) -> Value {
        let mut cluster = json!({"node_type": "ComputeFleet", "region": "us-east-1", "launch_template_id": template, "cluster_config_version": name(version), "storage": self.versions[version], "flaw": self.flaws.get(&version)});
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
        self.accompany_other_publish(version, is_live);
    }

    /// For a publish that is not the director's.
    pub fn accompany_other_publish(&mut self, version: usize, is_live: bool) {
        self.abandon_update();
        self.shared.remove("update_failed_marker");
        if self.can_boot(version) {
            self.set_templates(version);
        }
        self.accompany_publish(
            version,
            is_live,
            self.publishes.iter().any(|it| it.0 == version),
        );
    }

    /// All that ParallelCluster writes with a trigger.
    pub fn accompany_publish(&mut self, version: usize, is_live: bool, is_rollback: bool) {
        let stack = if is_rollback {
            "UPDATE_ROLLBACK"
        } else {
            "UPDATE"
        };
        self.shared.write("stack", format!("{stack}_IN_PROGRESS"));
        self.shared
            .write("change-set.json", if is_live { "live" } else { "managed" });
        self.shared.write("cluster-config-version", name(version));
        self.write_dna(version);
        self.note_publish_in_rollout(version);
        for node in &mut self.nodes {
            let mapped = &self.versions[node.truth.mapped[1..].parse::<usize>().unwrap()];
            node.truth
                .site
                .note_publish(version, &self.versions[version], mapped);
        }
        self.publishes.push((version, self.now()));
        self.refusals.clear();
        self.whole_since = None;
        self.disk.jump(2);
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
    pub fn launch(&mut self, place: usize, version: usize) {
        if !self.can_boot(version) {
            return;
        }
        if let Some(old) = self.places[place] {
            self.terminate(old);
            self.pass_boot();
        }
        let kind = self.shape.kind_at(place);
        let (name, template) = match kind {
            NodeKind::Pool(pool) => (format!("login-{}", self.nodes.len()), TEMPLATES[pool + 1]),
            NodeKind::Queue(_) => {
                self.set_slot(place, SlurmState::Up);
                (self.shape.slurm_name(place), TEMPLATES[0])
            }
        };
        let dna = self.dna(template, version);
        self.places[place] = Some(self.nodes.len());
        self.nodes.push(Node::launch(
            &self.disk,
            name,
            place,
            kind,
            &dna,
            self.shape.settings,
        ));
        self.show_slurm();
    }

    /// No boot follows another within a minute.
    pub fn pass_boot(&self) {
        self.disk.jump(70);
    }

    pub fn terminate(&mut self, index: usize) {
        self.nodes[index].power_off();
        self.nodes[index].is_terminated = true;
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.nodes.iter_mut().for_each(Node::power_off);
    }
}
