//! Random histories through the real binary, beside a poller that only compares and runs.

use fastrand::Rng;

use super::cookbook::*;
use crate::harness::*;

const CHOICES: [(&str, &[&str]); 3] = [
    ("/a", &["fs-a1", "fs-a2", "fs-atls"]),
    ("b", &["fs-btls1", "fs-btls2"]),
    ("/c", &["fs-cfsx1", "fs-cfsx2", "fs-ctls"]),
];

struct History {
    random: Rng,
    ours: Cookbook,
    poller: Cookbook,
    builtin: bool,
    /// The storage of v1, v2 and so on.
    versions: Vec<Storage>,
    published: usize,
    /// Every attempt at one publish has met the same fault, so our retries had no luck of their own.
    is_comparable: bool,
    saw_a_fault: bool,
}

fn name(index: usize) -> String {
    format!("v{}", index + 1)
}

fn changed(random: &mut Rng, storage: &Storage) -> Storage {
    let choose = |(directory, ids): (&'static str, &[&'static str])| match random.u8(..6) {
        0 => None,
        1 | 2 => Some((*random.choice(ids)?, directory)),
        _ => storage.iter().find(|it| it.1 == directory).copied(),
    };
    CHOICES.into_iter().filter_map(choose).collect()
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let (first, builtin) = (changed(&mut random, &vec![]), random.bool());
        let (mut ours, poller) = (
            Cookbook::booted(builtin, &first),
            Cookbook::booted(false, &first),
        );
        ours.dna_prefix = if random.bool() { "" } else { "hidden_" };
        Self {
            random,
            ours,
            poller,
            builtin,
            versions: vec![first],
            published: 0,
            is_comparable: seed.is_multiple_of(2),
            saw_a_fault: false,
        }
    }

    fn publish(&mut self, is_last: bool) {
        let before = self.published;
        if before > 0 && self.random.u8(..3) == 0 {
            self.published = self.random.usize(..before);
        } else {
            self.versions
                .push(changed(&mut self.random, &self.versions[before]));
            self.published = self.versions.len() - 1;
        }
        let storage = self.versions[self.published].clone();
        let change_set = match self.random.u8(..6) {
            _ if storage == self.versions[before] => NO_STORAGE,
            0 => MANAGED,
            _ => EXISTING,
        };
        let fault = (!is_last && self.random.u8(..4) > 0).then(|| self.random_fault());
        let is_paused = !is_last && self.random.u8(..8) == 0;
        for node in [&self.ours, &self.poller] {
            node.update(&name(self.published), &storage, change_set);
            node.remove("fault");
        }
        if is_paused {
            return;
        }
        if let Some(fault) = fault {
            self.ours.fault(&fault);
            self.poller.fault(&fault.replace("crash", "die"));
        }
        self.poller.run_stock_action();
        for _ in 0..self.random.u8(1..=2) {
            self.tick();
            if !self.is_comparable && !is_last {
                self.disturb(before, change_set);
            }
        }
    }

    fn random_fault(&mut self) -> String {
        self.saw_a_fault = true;
        format!(
            "{} {}",
            self.random.u8(1..10),
            self.random.choice(["fail", "die", "crash"]).unwrap()
        )
    }

    fn disturb(&mut self, other: usize, change_set: &str) {
        match self.random.u8(..3) {
            0 => self.ours.remove("fault"),
            1 if !self.builtin => {
                self.ours
                    .share(&name(other), &self.versions[other], EXISTING);
                self.tick();
                self.ours.share(
                    &name(self.published),
                    &self.versions[self.published],
                    change_set,
                );
            }
            _ => {
                let fault = self.random_fault();
                self.ours.fault(&fault);
            }
        }
    }

    fn tick(&self) {
        self.tick_once(false);
    }

    fn tick_once(&self, is_retry: bool) {
        let (node, before) = (&self.ours, self.ours.mounted());
        wait_until("a tick gets the lock", || node.check().code != 5);
        for call in node.lines("mount-calls") {
            let (call, version) = call.rsplit_once(" v").unwrap();
            let mut wanted = as_mounts(&self.versions[version.parse::<usize>().unwrap() - 1]);
            wanted.retain(|it| before.contains(it));
            // Only a run that was given another version's dna cannot know better.
            let is_target = format!("v{version}") == name(self.published);
            assert!(
                !is_target
                    || call
                        .strip_prefix("umount ")
                        .is_none_or(|it| !wanted.iter().any(|wanted| wanted == it)),
                "a wanted filesystem was unmounted: {call}"
            );
        }
        node.remove("mount-calls");
        let status = node.status();
        // One retry is for a wrong guess at what an unknown version wants.
        if status["failure_kind"] == "mounts" && status["attempts"] != 0 && !is_retry {
            return self.tick_once(true);
        }
        if status["state"] == "up-to-date"
            || (status["failure_kind"] == "mounts" && status["attempts"] == 0)
        {
            self.assert_honest(status["reason"].as_str().unwrap_or_default());
        }
    }

    /// The node has finished with the version, and must have named all that is wrong.
    fn assert_honest(&self, reason: &str) {
        let node = &self.ours;
        let (wanted, mounted, listed) = (
            as_mounts(&self.versions[self.published]),
            node.mounted(),
            node.listed(),
        );
        let log = node.read(LOG);
        for mount in wanted.iter().chain(&mounted).chain(&listed) {
            let (directory, id) = mount.split_once(' ').unwrap();
            let is = |list: &[String]| list.contains(mount);
            let is_missing = is(&wanted) && !is(&mounted);
            assert_eq!(
                reason.contains(&format!("{directory} ({id})")),
                is_missing,
                "{mount}: {reason}"
            );
            if !is_missing && (is(&wanted) != is(&mounted) || is(&wanted) != is(&listed)) {
                let mut warnings = log
                    .lines()
                    .filter(|line| line.contains("Chef has finished, but"));
                assert!(
                    warnings.any(|it| it.contains(id) && it.ends_with(directory)),
                    "nothing says that {mount} is wrong"
                );
            }
        }
    }

    /// Returns whether the history had faults, and whether we, and the poller, ended right.
    fn play(&mut self) -> [bool; 3] {
        for left in (0..self.random.u8(2..6)).rev() {
            self.publish(left == 0);
        }
        let node = &self.ours;
        assert_eq!(
            node.read(CHECKPOINT).trim(),
            name(self.published),
            "no convergence"
        );
        node.write(&format!("{SHARED}/change-set.json"), EXISTING);
        node.run(&["--force"]);
        assert_eq!(
            node.lines("mount-calls"),
            [""; 0],
            "finished work was replayed"
        );
        let wanted = as_mounts(&self.versions[self.published]);
        let [ours, pollers] = [node, &self.poller].map(|it| it.mounted() == wanted);
        assert!(
            ours || !pollers || !self.is_comparable,
            "worse than the poller"
        );
        [self.saw_a_fault, ours, pollers]
    }
}

#[test]
#[ignore = "needs root"]
fn every_history_ends_with_the_right_mounts_or_says_what_is_wrong() {
    let count = std::env::var("HISTORIES").map_or(40, |it| it.parse().unwrap());
    let mut better = 0;
    for seed in 0..count {
        let mut history = History::new(seed);
        let played = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| history.play()));
        let ended = played.unwrap_or_else(|_| {
            panic!(
                "with seed {seed} and {:?}:\n{}",
                history.versions,
                history
                    .ours
                    .lines(LOG)
                    .iter()
                    .filter(|it| ["Rewrote", "[WARNING]", "[ERROR]", "is applied"]
                        .iter()
                        .any(|word| it.contains(word)))
                    .cloned()
                    .collect::<Vec<_>>()
                    .join("\n")
            )
        });
        better += u64::from(ended == [true, true, false]);
    }
    assert!(
        better > count / 20,
        "only {better} histories put the mounts to the test"
    );
}
