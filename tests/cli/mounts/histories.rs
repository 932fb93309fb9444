//! Random histories through the real binary.

use fastrand::Rng;

use crate::cookbook::*;
use crate::harness::*;

const CHOICES: [(&str, &[&str]); 5] = [
    ("/a", &["fs-a1", "fs-a2", "fs-a1+ap1", "fs-a1+ap2"]),
    ("/a/home", &["fs-h1", "fs-h2", "fs-y:home"]),
    ("b", &["fs-btls1", "fs-btls2", "fs-b@name"]),
    ("/c", &["fs-cfsx1", "fs-cfsx2", "fs-ctls"]),
    ("/d", &["fs-z:vol1", "fs-z:vol2"]),
];

struct History {
    random: Rng,
    node: Cookbook,
    /// The storage of v1, v2 and so on.
    versions: Vec<Storage>,
    published: usize,
    /// The directories that this history has disturbed, and that may therefore have drifted.
    disturbed: Vec<&'static str>,
}

fn changed(random: &mut Rng, storage: &Storage) -> Storage {
    let choose = |(directory, ids): (&'static str, &[&'static str])| match random.u8(..6) {
        0 => None,
        1 | 2 => Some((*random.choice(ids)?, directory)),
        _ => storage.iter().find(|it| it.1 == directory).copied(),
    };
    // Its line goes with that of `vol1`.
    CHOICES
        .into_iter()
        .filter_map(choose)
        .chain([("fs-z:vol10", "/e")])
        .collect()
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let first = changed(&mut random, &vec![]);
        Self {
            node: Cookbook::applied(random.bool(), &first),
            random,
            versions: vec![first],
            published: 0,
            disturbed: Vec::new(),
        }
    }

    fn wanted(&self) -> Vec<String> {
        as_mounts(&self.versions[self.published])
    }

    fn publish(&mut self) {
        let before = self.published;
        if before > 0 && self.random.u8(..3) == 0 {
            self.published = self.random.usize(..before);
        } else {
            self.versions
                .push(changed(&mut self.random, &self.versions[before]));
            self.published = self.versions.len() - 1;
        }
        let change_set = self
            .random
            .choice([EXISTING, EXISTING, EXISTING, MANAGED])
            .unwrap();
        self.node.update(
            &format!("v{}", self.published + 1),
            &self.versions[self.published],
            change_set,
        );
    }

    fn step(&mut self) {
        let (node, directory) = (
            &self.node,
            self.random.choice(["/a", "/b", "/c", "/d"]).unwrap(),
        );
        match self.random.u8(..20) {
            0..3 => self.publish(),
            3..6 => node.fault(&format!(
                "{} {}",
                self.random.u8(1..12),
                self.random.choice(["fail", "die", "crash"]).unwrap()
            )),
            6 => node.remove("fault"),
            7 => node.reboot(),
            8 => node.set_job(self.random.bool()),
            9 => {
                self.disturbed.push(directory);
                node.lose(directory);
                if self.random.bool() && !node.read(TABLE).contains(&format!(" {directory} ")) {
                    node.mount_local_disk(directory);
                }
            }
            // The stand-in would take a crash of the tick to mean some other process.
            10 if !node.lines("fault").concat().contains("crash") => {
                // Nothing has noted the line that goes with that of `vol1`, so its loss is drift.
                self.disturbed.push("/e");
                node.run_stock_action();
            }
            11 => node.append(
                FSTAB,
                self.random
                    .choice([",nofail\n", "\n# a note\r\n", "fs-x:/ /a efs tls # later\n"])
                    .unwrap(),
            ),
            12 => node.pin_fstab(self.random.bool()),
            13 => {
                // A site adds a line while the action runs.
                node.write(
                    "hook",
                    "PATH=/usr/bin:/bin; rm hook; echo 'none /site tmpfs noauto 0 0' | tee -a etc/fstab >>site-lines",
                );
            }
            _ => self.tick(),
        }
    }

    fn is_disturbed(&self, mount: &str) -> bool {
        self.disturbed.iter().any(|it| mount.starts_with(it))
    }

    fn tick(&self) {
        let (node, wanted) = (&self.node, self.wanted());
        let before = node.mounted();
        node.calls();
        wait_until("a tick gets the lock", || node.check().code != 5);
        for call in node.calls() {
            let Some(mount) = call.strip_prefix("umount ").map(str::to_owned) else {
                continue;
            };
            assert!(
                !mount.ends_with("foreign"),
                "a foreign filesystem was unmounted"
            );
            let may_be_in_the_way = mount.starts_with("/a/home");
            assert!(
                may_be_in_the_way || !(wanted.contains(&mount) && before.contains(&mount)),
                "{mount} was right"
            );
        }
        let (status, mounted) = (node.status(), node.mounted());
        if status["state"] != "up-to-date" {
            return;
        }
        for mount in &wanted {
            let listed = status["mounts"].as_array().unwrap().iter();
            let said = &listed
                .clone()
                .find(|it| it["directory"] == mount.split(' ').next().unwrap())
                .unwrap()["status"];
            let is_there = said == "ok"
                || (said == "fstab" && (node.exists("etc/.fstab.tmp") || mount.starts_with("/e")));
            assert_eq!(is_there, mounted.contains(mount), "{mount} is {said}");
            assert!(is_there || self.is_disturbed(mount), "{mount} is owed");
        }
    }

    /// Returns whether a mend had work to do.
    fn play(&mut self) -> bool {
        (0..24).for_each(|_| self.step());
        self.node.remove("fault");
        self.node.set_job(false);
        self.node.pin_fstab(false);
        (0..2).for_each(|_| self.tick());
        let status = self.node.status();
        let reason = status["reason"].as_str().unwrap_or_default();
        assert!(
            status["state"] == "up-to-date"
                || (reason.contains("is in the way")
                    && self.node.read(TABLE).contains("lv_ephemeral")),
            "{reason}"
        );
        for _ in 0..2 {
            let [mut mounted, mut wanted] = [self.node.mounted(), self.wanted()];
            mounted.retain(|it| !self.is_disturbed(it));
            wanted.retain(|it| !self.is_disturbed(it));
            assert_eq!(mounted, wanted);
            self.node.reboot();
        }
        assert_eq!(
            self.node.read(FSTAB).matches("/site").count(),
            self.node.lines("site-lines").len()
        );
        self.node.read(LOG).contains("Mending the mounts")
    }
}

#[test]
fn every_history_ends_with_the_right_mounts_or_says_what_is_wrong() {
    let count = std::env::var("HISTORIES").map_or(24, |it| it.parse().unwrap());
    let mut mended = 0;
    for seed in 0..count {
        let mut history = History::new(seed);
        let played = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| history.play()));
        mended += u64::from(played.unwrap_or_else(|_| {
            let mut log = history.node.lines(LOG);
            log.retain(|it| {
                ["Mounts:", "mend:", "[WARNING]", "[ERROR]", "Decision"]
                    .iter()
                    .any(|word| it.contains(word))
            });
            panic!(
                "with seed {seed} and {:?}:\n{}",
                history.versions,
                log.join("\n")
            )
        }));
    }
    assert!(mended > count / 5, "only {mended} histories needed a mend");
}
