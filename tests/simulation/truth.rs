//! What is true of a node. It comes from the events, the stand-ins' journal and the node's own
//! files, and never from what the program prints or reports.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::cluster::{Cluster, MINUTE, name};
use crate::history::NodeKind;
use crate::node::{Node, SITE};
use crate::rules::Moment;
use crate::site::Site;
use crate::stand_ins::{Actor, Block, Deed};
use crate::storage::{BAD, CHOICES, CONSTANT, Kernel, LOCAL_DISK, Line};

#[derive(Default)]
pub struct Truth {
    pub launched_at: u64,
    /// Until something runs the update recipe for another.
    pub boot_version: Option<String>,
    /// The last that Chef has completed for a tick, and any since by hand.
    pub versions: BTreeSet<String>,
    /// Those that need no `OnNodeUpdated` any more.
    pub scripts: BTreeSet<String>,
    /// The version in the cookbook's mapping.
    pub mapped: String,
    pub in_dynamodb: String,
    /// The last Chef run was complete.
    pub is_converged: bool,
    /// The version that a tick has last started, and may retry past any gate.
    pub tried: Option<String>,
    pub tries: Tries,
    /// As `tried`, where a kill or a run by hand leaves that open.
    pub may_have_tried: BTreeSet<String>,
    /// An attempt has begun, and its action has not been seen to end well.
    pub is_attempt_open: bool,
    /// The top directory of the mend that is under way.
    pub mending: Option<String>,
    /// Where something other than an update has changed the mounts, until they are right again.
    pub drifted: BTreeSet<String>,
    pub site: Site,
    /// The id of a mount that does not answer, and since when the node has been idle so.
    pub hung: Option<(u32, u64)>,
    /// The numbers of the last publishes at which a run has ended: at all; with the version, its
    /// script and all mounts but the drifted; and with those too.
    pub has_seen_publish: usize,
    pub completed: Option<usize>,
    pub fully_mounted: Option<usize>,
    /// The version whose mounts it has lacked under a job.
    pub owed_under_job: Option<String>,
    pub ticked_at: u64,
    /// Until a tick has ended with everything right.
    pub was_killed: bool,
    /// The note of such a job counts until a tick asks Slurm, which a prolog cannot do.
    pub has_lost_epilog: bool,
    /// Since the last tick.
    pub has_been_run_by_hand: bool,
    /// Those that no tick has followed. After three, no file has the mapping of the first.
    pub unseen_runs_by_hand: usize,
    pub has_lost_a_mapping: bool,
    /// An unwanted mount that another has covered is forgotten, and stays if it is uncovered again.
    pub has_had_covered_mount: bool,
    /// A mend's Chef run hides the boot's in the log.
    pub has_been_mended: bool,
}

/// The attempts at the version that a node has last started.
#[derive(Default)]
pub struct Tries {
    pub count: usize,
    pub first_began_at: u64,
    pub last_began_at: u64,
    pub first_failed_at: Option<u64>,
}

/// How a node stood when it last ran the program, and so what its report must say.
pub struct Word {
    pub instance: usize,
    pub publish: usize,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Has,
    /// It has not tried the version.
    Behind,
    Applying,
    Failed,
    /// The journal does not say.
    Unsure,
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

#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Exited(i32),
    Blocked,
    Killed,
    /// Nobody has waited for it, as for a prolog's tick or the action of a killed one.
    Unseen,
}

/// A run of the program, up to its end or to where its action blocks.
pub struct Run {
    pub cause: Cause,
    pub end: End,
    /// Before it, an update was due that nothing could rightly hold.
    pub was_due: bool,
    pub has_started: bool,
    pub has_reached_chef: bool,
    pub has_completed: bool,
    /// No stand-in has done anything, and no version was adopted.
    pub is_idle: bool,
    status: OnceCell<(i32, Value)>,
}

impl Run {
    /// The exit code and the JSON of `status` after it. Several rules judge one answer.
    pub fn status(&self, node: &Node) -> &(i32, Value) {
        self.status.get_or_init(|| node.machine.json("status"))
    }
}

impl Truth {
    fn take_in(&mut self, actor: Actor, deed: Deed) {
        let is_ours = actor != Actor::Hand;
        match deed {
            Deed::Began(version) => {
                self.is_converged = false;
                self.boot_version.take_if(|it| *it != version || !is_ours);
            }
            Deed::Mapped(version) => self.mapped = version,
            Deed::Completed(version) => {
                if is_ours {
                    self.versions.clear();
                }
                self.versions.insert(version.clone());
                (self.in_dynamodb, self.is_converged) = (version, true);
            }
            Deed::RanScript(version) => _ = self.scripts.insert(version),
            Deed::HookEnded if is_ours => {
                self.is_attempt_open = self.tried.as_ref() != Some(&self.mapped)
            }
            Deed::HookBegan if is_ours => self.is_attempt_open = true,
            Deed::Mending(directory) => {
                (self.mending, self.has_lost_epilog) = (Some(top_of(&directory)), false);
                self.has_been_mended = true;
            }
            Deed::Listed(directory) => self.site.forget_deletion(&directory),
            _ => {}
        }
    }
}

/// `/a` for `/a/home`. A mend treats those as one.
pub fn top_of(directory: &str) -> String {
    directory.split('/').take(2).collect::<Vec<_>>().join("/")
}

impl Cluster {
    /// Has the rules judge each deed in the node's journal, and takes it into the truth.
    pub fn take_in_run(&mut self, index: usize, cause: Cause, end: End, was_due: bool) -> Run {
        let deeds = self.nodes[index].take_deeds();
        let is_start = |(actor, deed): &(Actor, Deed)| {
            *actor == Actor::Attempt && matches!(deed, Deed::Began(_))
        };
        let node = &mut self.nodes[index];
        let has_reached_chef = deeds.iter().any(is_start);
        // An attempt can begin, and never get as far as Chef. It has then replaced the checkpoint.
        let has_new_checkpoint = node.has_new_checkpoint();
        let has_started = has_new_checkpoint
            && cause != Cause::Earlier
            && (has_reached_chef || node.checkpoint().is_empty() || node.blocked_by().is_some());
        let run = Run {
            cause,
            end,
            was_due,
            has_started,
            has_reached_chef,
            has_completed: deeds.iter().any(|it| matches!(it.1, Deed::Completed(_))),
            is_idle: deeds.is_empty() && !has_new_checkpoint && end == End::Exited(0),
            status: OnceCell::new(),
        };
        if cause != Cause::Earlier {
            node.truth.mending = None;
        }
        if has_started && !has_reached_chef {
            self.take_in_start(index, cause);
        }
        for entry in deeds {
            if has_started && is_start(&entry) {
                self.take_in_start(index, cause);
            }
            let (actor, deed) = entry;
            self.judge(&Moment::Deed {
                node: index,
                cause,
                actor,
                deed: &deed,
            });
            let node = &mut self.nodes[index];
            match deed {
                Deed::PauseCame => node.is_paused = true,
                Deed::JobCame(job) => node.add_job(job),
                deed => node.truth.take_in(actor, deed),
            }
        }
        run
    }

    fn take_in_start(&mut self, index: usize, cause: Cause) {
        self.judge(&Moment::Start { node: index, cause });
        let is_gated = self.gated_start(index, cause).is_some();
        if let Some(rollout) = self.rollout.as_mut().filter(|_| is_gated) {
            rollout.starters.push(index);
            rollout.trying.push(index);
            rollout.at_work += 1;
        }
        let (published, has_dna) = (self.published().map(name), self.has_dna(index));
        let (now, truth) = (self.now(), &mut self.nodes[index].truth);
        if truth.tried != published {
            truth.tries = Tries {
                first_began_at: now,
                ..Tries::default()
            };
        }
        (truth.tries.count, truth.tries.last_began_at) = (truth.tries.count + 1, now);
        (truth.tried, truth.is_attempt_open) = (published, true);
        truth.may_have_tried.clear();
        if !has_dna {
            // Nobody can tell what the dna will want, or keep Chef from any line.
            truth.site.forget_lines();
        }
    }

    /// Notes how the node stands after a run that may have reported.
    pub fn take_in_standing(&mut self, index: usize, run: &Run) {
        let (now, publish, published) =
            (self.now(), self.publishes.len(), self.published().map(name));
        if run.end == End::Killed {
            let truth = &mut self.nodes[index].truth;
            truth.was_killed = true;
            truth.may_have_tried.extend(published.clone());
        }
        let node = &self.nodes[index];
        let (is_complete, has_all) = (self.is_complete(node), self.has_exact_mounts(node));
        let is_settled =
            is_complete && self.has_finished(node) && matches!(run.end, End::Exited(0));
        let standing = self.standing(node, run, is_settled && has_all);
        let is_owing = self.has_version(node) && !is_complete && self.may_have_job(node);
        let has_wanted = self
            .lacking(node, &name(self.published().unwrap_or(0)))
            .is_empty();
        let right: Vec<_> = self
            .right_directories(node)
            .filter(|_| is_settled)
            .collect();
        let node = &mut self.nodes[index];
        let kernel = Kernel::read(node.disk());
        let truth = &mut node.truth;
        truth.has_had_covered_mount |= kernel
            .mounts
            .iter()
            .any(|it| kernel.at(&it.directory).is_none());
        truth.completed = is_complete.then_some(publish).or(truth.completed);
        truth.fully_mounted = has_wanted.then_some(publish).or(truth.fully_mounted);
        truth.owed_under_job = published
            .filter(|_| is_owing)
            .or(truth.owed_under_job.take());
        truth
            .drifted
            .retain(|directory| !right.contains(&directory.as_str()));
        truth.was_killed &= !(is_settled && has_all && run.has_completed);
        (truth.ticked_at, truth.unseen_runs_by_hand) = (now, 0);
        truth.has_been_run_by_hand &= standing != Some(Standing::Has);
        if matches!(run.end, End::Exited(_)) {
            truth.has_seen_publish = publish;
        }
        // Only an idle tick asks the filesystems, and only the half hour's first.
        if !(run.is_idle
            && run.cause == Cause::Timer
            && standing == Some(Standing::Has)
            && node.jobs.is_empty())
        {
            truth.hung = truth.hung.map(|(id, _)| (id, now));
        }
        if standing == Some(Standing::Failed) {
            truth.tries.first_failed_at.get_or_insert(now);
        }
        if let Some(standing) = standing {
            let word = Word {
                instance: index,
                publish,
                standing,
            };
            self.words.insert(node.name.clone(), word);
        }
    }

    /// `None` if its report is as it was.
    fn standing(&self, node: &Node, run: &Run, has_everything: bool) -> Option<Standing> {
        let (truth, published) = (&node.truth, self.published().map(name));
        let has_tried = published.is_some() && truth.tried == published;
        Some(match run.end {
            End::Blocked if node.blocked_by() == Some(Block::Mend) => Standing::Unsure,
            End::Blocked if run.has_started => Standing::Applying,
            End::Blocked if run.cause == Cause::Earlier => return None,
            End::Exited(0 | 1) if has_everything => Standing::Has,
            End::Exited(0 | 1)
                if has_tried && !(self.has_version(node) && self.has_script(node)) =>
            {
                Standing::Failed
            }
            End::Exited(0 | 1) if self.is_untried(node) => Standing::Behind,
            _ => Standing::Unsure,
        })
    }

    pub fn current_words(&self) -> impl Iterator<Item = &Word> {
        self.words
            .values()
            .filter(|it| it.publish == self.publishes.len())
    }

    /// By its last word at this publish.
    pub fn has_any_failed(&self) -> bool {
        self.current_words()
            .any(|it| it.standing == Standing::Failed)
    }

    /// How the instance stood when it last ran the program, if that was at this publish.
    pub fn standing_of(&self, index: usize) -> Option<Standing> {
        Some(
            self.current_words()
                .find(|it| it.instance == index)?
                .standing,
        )
    }

    /// Whether Slurm has a node of this kind, or its pool is to have one.
    pub fn has_kind(&self, kind: NodeKind) -> bool {
        match kind {
            NodeKind::Pool(pool) => self.pool_counts[pool] > 0,
            NodeKind::Queue(_) => (self.slots.iter().enumerate()).any(|(place, slot)| {
                slot.state != Default::default() && self.shape.kind_at(place) == kind
            }),
        }
    }

    /// The version's directories that do not show its filesystem.
    pub fn lacking(&self, node: &Node, version: &str) -> Vec<&String> {
        let kernel = Kernel::read(node.disk());
        let lacking = self
            .storage(version)
            .iter()
            .filter(|(at, filesystem)| !kernel.shows(at, filesystem));
        lacking.map(|(at, _)| at).collect()
    }

    /// Drift does not count.
    pub fn has_mounts(&self, node: &Node, version: &str) -> bool {
        self.lacking(node, version)
            .iter()
            .all(|it| node.truth.drifted.contains(*it))
    }

    /// It has the published version's mounts, and no other.
    pub fn has_exact_mounts(&self, node: &Node) -> bool {
        let version = self.published().map_or(node.truth.mapped.clone(), name);
        self.lacking(node, &version).is_empty()
            && Kernel::read(node.disk()).mounts.len() == self.storage(&version).len() + 1
    }

    /// At a directory that its mapping lacks. One that another covers is out of everyone's reach.
    pub fn has_extra_mount(&self, node: &Node) -> bool {
        let (kernel, storage) = (Kernel::read(node.disk()), self.storage(&node.truth.mapped));
        CHOICES
            .iter()
            .any(|it| !storage.contains_key(it.0) && kernel.at(it.0).is_some())
    }

    /// Those that are as the mapping wants them, also after a reboot.
    fn right_directories(&self, node: &Node) -> impl Iterator<Item = &'static str> {
        let (kernel, lines) = (Kernel::read(node.disk()), Line::read_all(node.disk()));
        let storage = self.storage(&node.truth.mapped);
        CHOICES
            .iter()
            .map(|it| it.0)
            .chain([CONSTANT.0])
            .filter(move |at| {
                let line = lines.iter().find(|it| it.directory == *at);
                let mount = kernel.mounts.iter().find(|it| it.directory == *at);
                match storage.get(*at) {
                    Some(wanted) => {
                        kernel.shows(at, wanted)
                            && line.is_some_and(|it| it.can_mount() && it.filesystem() == *wanted)
                    }
                    None => mount.is_none() && line.is_none(),
                }
            })
    }

    pub fn has_version(&self, node: &Node) -> bool {
        self.published()
            .is_none_or(|version| node.truth.versions.contains(&name(version)))
    }

    pub fn has_script(&self, node: &Node) -> bool {
        !node.is_login()
            || self
                .published()
                .is_none_or(|version| node.truth.scripts.contains(&name(version)))
    }

    pub fn is_complete(&self, node: &Node) -> bool {
        self.has_version(node)
            && self.has_script(node)
            && self
                .published()
                .is_none_or(|version| self.has_mounts(node, &name(version)))
    }

    /// Its last attempt, if it has made one, has ended well, and was at the published version.
    pub fn has_finished(&self, node: &Node) -> bool {
        let is_current =
            |version| node.checkpoint() == name(version) && node.truth.mapped == name(version);
        !node.truth.is_attempt_open
            && node.truth.is_converged
            && self.published().is_none_or(is_current)
    }

    /// Only the mounts can be left to do, and only this node's own update has made them so.
    pub fn has_applied_cleanly(&self, node: &Node) -> bool {
        let truth = &node.truth;
        self.has_finished(node)
            && truth.tried.as_ref() == Some(&truth.mapped)
            && !truth.was_killed
            && !truth.has_been_run_by_hand
            && truth.drifted.is_empty()
    }

    pub fn may_mend(&self, node: &Node) -> bool {
        !node.is_paused && !self.may_have_job(node) && !node.settings.never_mends
    }

    /// Nothing has started the published version on it.
    pub fn is_untried(&self, node: &Node) -> bool {
        self.published()
            .map(name)
            .is_some_and(|version| !self.may_retry(node, &version) && node.checkpoint() != version)
    }

    pub fn may_retry(&self, node: &Node, version: &str) -> bool {
        node.truth.tried.as_deref() == Some(version) || node.truth.may_have_tried.contains(version)
    }

    /// A job runs, or the node cannot know that none does.
    pub fn may_have_job(&self, node: &Node) -> bool {
        !node.is_login()
            && (!node.jobs.is_empty() || node.truth.has_lost_epilog || !self.does_slurm_answer())
    }

    /// A pause or a job may keep it from starting a version.
    pub fn may_be_held(&self, node: &Node) -> bool {
        node.is_paused || (node.settings.waits_for_jobs && self.may_have_job(node))
    }

    /// It has booted from launch templates that are well ahead of the trigger. `margin` widens the limits, or narrows them.
    pub fn awaits_publish(&self, node: &Node, margin: i64) -> bool {
        let (truth, half_hour) = (&node.truth, 30 * MINUTE);
        truth.tried.is_none()
            && truth.boot_version.is_some()
            && truth.boot_version != self.published().map(name)
            && truth.launched_at > (self.published_at() + half_hour).saturating_add_signed(-margin)
            && self.now() < (truth.launched_at + half_hour).saturating_add_signed(margin)
            && !self.shared.has("update_failed_marker")
    }

    /// A tick has applied the version in its mapping, whatever is published, and nothing holds the mend of a mount that it lacks.
    pub fn lacks_mendable_mount(&self, node: &Node) -> bool {
        let truth = &node.truth;
        let is_own = truth.is_converged
            && !truth.is_attempt_open
            && node.checkpoint() == truth.mapped
            && truth.versions.len() == 1
            && truth.tried.as_ref() == Some(&truth.mapped);
        let is_foreign = |mount: &crate::storage::Mount| {
            mount.filesystem == LOCAL_DISK && mount.directory != SITE
        };
        let is_mendable = !Kernel::read(node.disk()).mounts.iter().any(is_foreign)
            && !self.storage(&truth.mapped).values().any(|it| it == BAD)
            && Line::read_all(node.disk()).iter().all(Line::can_mount);
        is_own
            && is_mendable
            && node.jobs.is_empty()
            && self.does_slurm_answer()
            && !node.is_paused
            && !truth.was_killed
            && !self.has_mounts(node, &truth.mapped)
    }

    /// The rollout whose gate this start has to pass, if there is one.
    pub fn gated_start(&self, index: usize, cause: Cause) -> Option<&crate::rollout::Rollout> {
        let version = self.published()?;
        let is_first = cause != Cause::Force && !self.may_retry(&self.nodes[index], &name(version));
        self.rollout
            .as_ref()
            .filter(|it| is_first && it.version == Some(version))
    }
}
