//! Every history of one directory, searched whole through the real rules, against the five promises
//! of docs/proof.md. The world here is the kernel, Chef with the cookbook, and whatever can go wrong.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::json;

use crate::mounts::device::Device;
use crate::mounts::fstab::FstabLine;
use crate::mounts::ledger::Corrections;
use crate::mounts::mount_point::Occupant;
use crate::update::ledger::{Entry, Ledger, Mapping};

/// One of the search's two filesystems.
type Fs = usize;
const FOREIGN: Fs = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Note,
    Complete,
    SitesScript,
    ForgetRight,
    Offer,
    Corrections,
    Mend,
}

/// All that the rules see, and the ledger. A set of filesystems has one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Node {
    mounted: Option<Fs>,
    automount: Option<Fs>,
    lines: [Option<Fs>; 3],
    file: Option<Fs>,
    is_file_ours: bool,
    mapping: Option<Fs>,
    changing: u8,
    owed: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Call {
    Complete { has_mounted: bool },
    Correct,
    ForgetRight,
    Offer { in_dna: Option<Fs> },
    Debt,
}

#[derive(Clone, Copy, Default)]
struct Finding {
    is_serious: bool,
    names_the_disk: bool,
    is_mendable: bool,
    is_empty: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct World {
    node: Node,
    published: Option<Fs>,
    /// The change set lets the cookbook mount.
    is_live: bool,
    is_applied: bool,
    /// An attempt is yet to be closed: whether its Chef run was complete, and whether that logged a mount.
    unclosed: Option<(bool, bool)>,
    // The truth, which the rules do not see.
    last_written: Option<Fs>,
    changed_since_complete: u8,
    is_owed: bool,
    /// It was lost or replaced after Chef had made it right.
    may_have_drifted: bool,
    /// The node can know that, too.
    is_drift: bool,
    failed_with_work: bool,
}

struct Search {
    entries: [Entry; 2],
    lines: [FstabLine; 2],
    without: Option<Rule>,
    /// The rules are pure, and see far fewer states than there are worlds.
    answers: RefCell<HashMap<(Node, Call), (Node, Finding)>>,
}

fn bits(filesystems: impl IntoIterator<Item = Fs>) -> u8 {
    filesystems.into_iter().fold(0, |bits, it| bits | 1 << it)
}

impl Node {
    fn lines(&self) -> impl Iterator<Item = Fs> + use<> {
        self.lines.into_iter().flatten()
    }

    fn set_lines(&mut self, mut lines: impl Iterator<Item = Fs>) {
        self.lines = [(); 3].map(|()| lines.next());
        assert_eq!(lines.next(), None, "lines pile up");
    }
}

type Broken = &'static str;

fn promise(holds: bool, name: Broken) -> Result<(), Broken> {
    holds.then_some(()).ok_or(name)
}

impl World {
    fn occupant(&self) -> Option<Fs> {
        self.node.mounted.or(self.node.automount)
    }

    fn is_right(&self) -> bool {
        self.occupant() == self.published
    }
}

impl Search {
    fn uses(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    fn index(&self, entry: &Entry) -> Fs {
        self.entries.iter().position(|it| it == entry).unwrap()
    }

    fn mapping(&self, entry: Option<Fs>, is_ours: bool) -> Mapping {
        let entries = entry.iter().map(|it| self.entries[*it].clone()).collect();
        Mapping {
            entries,
            is_ours,
            ..Mapping::default()
        }
    }

    fn call(&self, world: &mut World, call: Call) -> Finding {
        let (mut answers, finding) = (self.answers.borrow_mut(), &mut Finding::default());
        (world.node, *finding) = *answers
            .entry((world.node, call))
            .or_insert_with(|| self.ask_the_rules(world.node, call));
        *finding
    }

    fn ask_the_rules(&self, mut node: Node, call: Call) -> (Node, Finding) {
        let list = |list: u8| {
            (0..2)
                .filter(|it| list >> it & 1 == 1)
                .map(|it| self.entries[it].clone())
                .collect()
        };
        let mut ledger = Ledger {
            mapping: Some(self.mapping(node.mapping, false)),
            changing: list(node.changing),
            owed: list(node.owed),
            ..Ledger::default()
        };
        ledger.note(self.mapping(node.file, node.is_file_ours));
        if !self.uses(Rule::Note) {
            ledger.changing.clear();
        }
        let mut directories = ledger.directories(|_| false);
        for place in directories.iter_mut().map(|it| &mut it.point) {
            place.mounted = node.mounted.map(|it| match self.entries.get(it) {
                None => Device::of_mount("/dev/nvme1n1"),
                // With efs-utils' state file.
                Some(entry) if entry.is_efs() => self.lines[it].device.clone(),
                Some(entry) => Device::of_mount(&format!("10.0.0.1@tcp:/{}", entry.volume())),
            });
            place.has_automount = node.automount.is_some();
            place.automounted = node
                .automount
                .map(|it| Device::parse(&self.lines[it].device.text));
            place.lines = node.lines().map(|it| self.lines[it].clone()).collect();
        }
        let mut corrections = Corrections::default();
        match call {
            Call::Complete { has_mounted } => ledger.complete(
                &has_mounted.then(|| "/d".to_owned()).into_iter().collect(),
                &directories,
            ),
            Call::Correct => {
                corrections = ledger.corrections(&directories, false, || Some("r".to_owned()))
            }
            Call::ForgetRight => ledger.forget_right(&directories),
            Call::Offer { in_dna } => {
                let offer = ledger.offer(
                    &directories,
                    |it| Some(in_dna? == self.index(it)),
                    |_, _| false,
                );
                corrections = offer.corrections;
                let offered = offer.entries.first().map(|it| self.index(it));
                (node.is_file_ours, node.file) =
                    (node.is_file_ours || node.file != offered, offered);
            }
            Call::Debt => {}
        }
        let kept = node.lines().filter(|it| {
            corrections
                .removed
                .iter()
                .all(|line| line.text != self.lines[*it].text)
        });
        let added = corrections
            .added
            .iter()
            .map(|text| self.lines.iter().position(|it| it.text == *text).unwrap());
        node.set_lines(kept.chain(added));
        let debt = ledger.owed_mounts(&directories);
        node.mapping = ledger
            .mapping
            .unwrap()
            .entries
            .first()
            .map(|it| self.index(it));
        [node.changing, node.owed] =
            [ledger.changing, ledger.owed].map(|list| bits(list.iter().map(|it| self.index(it))));
        let finding = Finding {
            is_serious: debt.serious.is_some(),
            names_the_disk: debt.serious.is_some_and(|it| it.contains("/dev/nvme1n1")),
            is_mendable: debt.is_mendable,
            is_empty: directories
                .iter()
                .all(|it| it.occupant() == Occupant::Nothing),
        };
        (node, finding)
    }

    /// What every tick does first.
    fn look(&self, world: &mut World) {
        if let Some((true, has_mounted)) =
            world.unclosed.take().filter(|_| self.uses(Rule::Complete))
        {
            let has_mounted = has_mounted && self.uses(Rule::SitesScript);
            self.call(world, Call::Complete { has_mounted });
        }
        if self.uses(Rule::Corrections) {
            self.call(world, Call::Correct);
        }
        if self.uses(Rule::ForgetRight) {
            self.call(world, Call::ForgetRight);
        }
    }

    /// An attempt whose Chef run gets through this many of its steps.
    fn attempt(&self, world: &mut World, steps: usize, is_dna_shared: bool) -> Result<(), Broken> {
        self.look(world);
        if self.uses(Rule::Offer) {
            let in_dna = world.published.filter(|_| is_dna_shared);
            self.call(world, Call::Offer { in_dna });
        }
        let (old, new) = (world.node.file, world.published);
        let mut whole = *world;
        let _ = self.chef(&mut whole, usize::MAX);
        let was_to_change = whole.is_right() && !world.is_right();
        let (is_complete, has_mounted) = self.chef(world, steps)?;
        world.unclosed = Some((is_complete, has_mounted));
        if is_complete {
            let is_efs_for_fsx = new.is_some_and(|it| self.entries[it].is_efs())
                && old.is_some_and(|it| !self.entries[it].is_efs());
            let is_excused = world.node.mounted == Some(FOREIGN)
                || is_efs_for_fsx
                || world.node.automount.is_some();
            promise(
                !world.failed_with_work || world.is_right() || is_excused,
                "2: a retry records undone work",
            )?;
            world.changed_since_complete = 0;
        }
        world.failed_with_work = !is_complete && (world.failed_with_work || was_to_change);
        Ok(())
    }

    /// Returns whether the run was complete, and whether it mounted.
    fn chef(&self, world: &mut World, mut steps: usize) -> Result<(bool, bool), Broken> {
        let (old, new, mut has_mounted) = (world.node.file, world.published, false);
        let mut goes_on = || steps.checked_sub(1).inspect(|left| steps = *left).is_some();
        if !goes_on() {
            return Ok((false, false));
        }
        (world.node.file, world.node.is_file_ours) = (new, false);
        if world.last_written != new {
            world.changed_since_complete |= bits(world.last_written.into_iter().chain(new));
            (world.last_written, world.is_owed) = (new, true);
            (world.may_have_drifted, world.is_drift) = (false, false);
        }
        let changes_mounts = world.is_live && old != new;
        for is_efs in [true, false].into_iter().filter(|_| changes_mounts) {
            let in_section = |it: &Fs| self.entries[*it].is_efs() == is_efs;
            if let Some(old) = old.filter(in_section) {
                if !goes_on() {
                    return Ok((false, has_mounted));
                }
                if let Some(unmounted) = world.node.mounted.take().filter(|_| !has_mounted) {
                    promise(
                        Some(unmounted) != new
                            && world.changed_since_complete & bits([unmounted]) != 0,
                        "3: Chef unmounts too much",
                    )?;
                }
                world.is_owed |= has_mounted;
                if !goes_on() {
                    return Ok((false, has_mounted));
                }
                world
                    .node
                    .set_lines(world.node.lines().filter(|it| !is_efs && *it != old));
                world.node.mounted = world.node.automount;
            }
            if let Some(new) = new.filter(in_section) {
                if !goes_on() {
                    return Ok((false, has_mounted));
                }
                has_mounted = world.occupant().is_none();
                world.node.mounted = world.occupant().or(Some(new));
                if !goes_on() {
                    return Ok((false, has_mounted));
                }
                self.enable(world, new);
            }
        }
        Ok((goes_on(), has_mounted))
    }

    /// Chef changes a line of the same device in place.
    fn enable(&self, world: &mut World, new: Fs) {
        let mut lines: Vec<_> = world.node.lines().collect();
        let same_device =
            |it: &&mut Fs| self.lines[**it].device.text == self.lines[new].device.text;
        match lines.iter_mut().rfind(same_device) {
            Some(line) => *line = new,
            None => lines.push(new),
        }
        world.node.set_lines(lines.into_iter());
    }

    /// A tick on a node that has the version. Its mend gets through this many steps: none under a job.
    fn idle_tick(&self, world: &mut World, steps: usize) -> Result<(), Broken> {
        self.look(world);
        let is_mendable = self.call(world, Call::Debt).is_mendable && self.uses(Rule::Mend);
        for step in (0..steps).filter(|_| is_mendable) {
            match step {
                0 => {
                    let unmounted = world.node.mounted.take();
                    promise(
                        unmounted.is_none_or(|it| it != FOREIGN && Some(it) != world.published),
                        "3: a mend unmounts too much",
                    )?;
                    promise(!world.is_drift, "drift is mended unasked")?;
                }
                1 => world.node.automount = None,
                2 | 4 => self.look(world),
                _ if self.call(world, Call::Debt).is_empty => {
                    world.node.mounted = world.node.mapping
                }
                _ => {}
            }
        }
        let debt = self.call(world, Call::Debt);
        let is_short = world.is_owed && world.published.is_some() && !world.is_right();
        promise(
            !is_short || debt.is_serious,
            "1: up to date while it owes a mount",
        )
    }

    fn reboot(&self, world: &mut World) {
        let first = world.node.lines[0];
        (world.node.mounted, world.node.automount) = (
            first.filter(|it| self.entries[*it].is_efs()),
            first.filter(|it| !self.entries[*it].is_efs()),
        );
    }

    /// With no more faults or jobs.
    fn settle(&self, mut world: World) -> Result<(), Broken> {
        if !world.is_applied {
            self.attempt(&mut world, usize::MAX, true)?;
        }
        self.idle_tick(&mut world, 5)?;
        if world.node.mounted == Some(FOREIGN) {
            let debt = self.call(&mut world, Call::Debt);
            return promise(
                world.node.owed == 0 || debt.names_the_disk,
                "4: it owes, and names nothing",
            );
        }
        promise(
            world.node.owed | world.node.changing == 0,
            "4: something stays owed",
        )?;
        let was_right = world.is_right();
        self.reboot(&mut world);
        promise(
            world.may_have_drifted || (was_right && world.is_right()),
            "5: a directory is not right",
        )
    }

    fn successors(&self, world: &World) -> Result<Vec<World>, Broken> {
        let mut all = Vec::new();
        let mut then = |event: &dyn Fn(&mut World) -> Result<(), Broken>| {
            let mut next = *world;
            event(&mut next)?;
            // A debt ends when the directory is right after a complete run.
            next.is_owed &=
                !(next.occupant() == next.last_written && next.changed_since_complete == 0);
            all.push(next);
            Ok(())
        };
        for (published, is_live) in [None, Some(0), Some(1)]
            .into_iter()
            .flat_map(|it| [(it, true), (it, false)])
        {
            then(&|it| {
                Ok(
                    (it.published, it.is_live, it.is_applied, it.failed_with_work) =
                        (published, is_live, false, false),
                )
            })?;
        }
        for steps in 0..=6 {
            if world.is_applied {
                then(&|it| self.idle_tick(it, steps.min(5)))?;
                continue;
            }
            for (is_dna_shared, succeeds) in [(true, true), (true, false), (false, true)] {
                then(&|it| {
                    self.attempt(it, steps, is_dna_shared)?;
                    it.is_applied = succeeds && matches!(it.unclosed, Some((true, _)));
                    Ok(())
                })?;
            }
        }
        then(&|it| {
            self.reboot(it);
            Ok(())
        })?;
        then(&|it| {
            it.node.mounted = it.occupant();
            Ok(())
        })?;
        for replacement in [None, Some(FOREIGN)]
            .into_iter()
            .filter(|_| world.node.automount.is_none())
        {
            then(&|it| {
                // Until the node has seen a mount right, it may still take its loss for owed.
                let is_listed = it.node.owed | it.node.changing != 0 || it.unclosed.is_some();
                let is_sites_script = it.unclosed == Some((true, true))
                    && replacement.is_none()
                    && self.entries.iter().all(Entry::is_efs);
                it.is_owed &= it.unclosed != Some((true, true));
                it.may_have_drifted |= !it.is_owed;
                it.is_drift |= !it.is_owed && !is_listed;
                it.node.mounted = replacement;
                if is_sites_script {
                    self.look(it);
                    it.is_drift = true;
                }
                Ok(())
            })?;
        }
        Ok(all)
    }

    /// Returns how many states there are.
    fn run(&self) -> Result<usize, String> {
        let start = |fs: Option<Fs>| World {
            node: Node {
                mounted: fs,
                lines: [fs, None, None],
                file: fs,
                mapping: fs,
                ..Node::default()
            },
            published: fs,
            last_written: fs,
            is_applied: true,
            ..World::default()
        };
        let mut queue = VecDeque::from([None, Some(0), Some(1)].map(start));
        let mut seen: HashSet<_> = queue.iter().copied().collect();
        while let Some(world) = queue.pop_front() {
            let next = self.settle(world).and_then(|()| self.successors(&world));
            let next = next.map_err(|broken| format!("{broken}, from {world:?}"))?;
            queue.extend(next.into_iter().filter(|it| seen.insert(*it)));
        }
        Ok(seen.len())
    }
}

fn search(entries: [Entry; 2], without: Option<Rule>) -> Result<usize, String> {
    let lines = entries
        .each_ref()
        .map(|it| FstabLine::parse(&it.line(Some("r")).unwrap()).unwrap());
    Search {
        entries,
        lines,
        without,
        answers: RefCell::default(),
    }
    .run()
}

fn efs(id: &str, access_point: &str) -> Entry {
    let fields = json!({"efs_fs_id": id, "mount_dir": "/d", "efs_encryption_in_transit": "true", "efs_access_point_id": access_point});
    Entry::new("efs", fields).unwrap()
}

fn lustre(id: &str, mount_name: &str) -> Entry {
    Entry::new("fsx", json!({"fsx_fs_id": id, "mount_dir": "/d", "fsx_fs_type": "LUSTRE", "fsx_mount_name": mount_name})).unwrap()
}

#[track_caller]
fn assert_holds(entries: [Entry; 2]) {
    let states = search(entries, None).unwrap();
    println!("{states} states");
    assert!(states > 1000);
}

#[test]
fn the_promises_hold_for_two_efs_filesystems() {
    assert_holds([efs("fs-1", "none"), efs("fs-2", "none")]);
}

#[test]
fn the_promises_hold_for_two_access_points() {
    assert_holds([efs("fs-1", "fsap-1"), efs("fs-1", "fsap-2")]);
}

#[test]
fn the_promises_hold_for_two_lustre_filesystems_that_the_kernel_cannot_tell_apart() {
    assert_holds([lustre("fs-1", "fsx"), lustre("fs-2", "fsx")]);
}

#[test]
fn the_promises_hold_for_efs_and_lustre() {
    assert_holds([efs("fs-1", "none"), lustre("fs-2", "name")]);
}

#[test]
fn without_any_one_rule_a_promise_breaks() {
    use Rule::*;
    for rule in [
        Note,
        Complete,
        SitesScript,
        ForgetRight,
        Offer,
        Corrections,
        Mend,
    ] {
        let searched = search([efs("fs-1", "none"), efs("fs-2", "none")], Some(rule));
        assert!(searched.is_err(), "{rule:?} is not needed");
    }
}
