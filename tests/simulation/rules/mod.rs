//! The oracle. Each file is one rule, with its checks and a `judge` that every moment passes through.
//! It shares no code with `src/`.

use std::collections::BTreeMap;

use crate::cluster::Cluster;
use crate::machine::Ran;
use crate::node::LOG;
use crate::stand_ins::{Actor, Deed};
use crate::storage::Kernel;
use crate::truth::{Cause, Run};

/// Declares a rule's checks. Each is named by the fault that it finds.
macro_rules! checks {
    ($($name:ident = $fault:literal;)*) => {
        $(const $name: super::Check = super::Check(module_path!(), $fault);)*
        pub const CHECKS: &[super::Check] = &[$($name),*];
    };
}

mod bad_is_not_green;
pub mod chef_always_starts;
mod edits_stand;
pub mod good_turns_green;
mod green_has_cause;
mod holds_hold;
pub mod jobs_are_safe;
mod no_overlap;
mod rollout_ends;
pub mod rollout_spends_one;
mod says_why;
mod text_is_private;

type Judge = fn(&Cluster, &Moment);

/// The first five are the promises of the README.
const RULES: [(&[Check], Judge); 12] = [
    (bad_is_not_green::CHECKS, bad_is_not_green::judge),
    (good_turns_green::CHECKS, good_turns_green::judge),
    (rollout_spends_one::CHECKS, rollout_spends_one::judge),
    (chef_always_starts::CHECKS, chef_always_starts::judge),
    (edits_stand::CHECKS, edits_stand::judge),
    (no_overlap::CHECKS, no_overlap::judge),
    (green_has_cause::CHECKS, green_has_cause::judge),
    (says_why::CHECKS, says_why::judge),
    (rollout_ends::CHECKS, rollout_ends::judge),
    (holds_hold::CHECKS, holds_hold::judge),
    (jobs_are_safe::CHECKS, jobs_are_safe::judge),
    (text_is_private::CHECKS, text_is_private::judge),
];

/// Its rule's module, and the fault that it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Check(pub &'static str, pub &'static str);

/// A command of the head node's that can say that the fleet is fine.
#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    Fleet,
    Wait,
    WaitNext,
    Mounts,
    Doctor,
}

/// With whether it has said so.
pub type Claim = (Command, bool);

/// `node` is an index into the cluster's nodes.
pub enum Moment<'a> {
    /// An attempt begins. The truth does not have it yet, and nor does it have a `Deed`.
    Start {
        node: usize,
        cause: Cause,
    },
    Deed {
        node: usize,
        cause: Cause,
        actor: Actor,
        deed: &'a Deed,
    },
    Ran {
        node: usize,
        run: &'a Run,
    },
    /// A run beside a tick whose action is blocked.
    SecondRun {
        node: usize,
        code: i32,
    },
    /// Half a minute has passed.
    Watched {
        node: usize,
        was_in_attempt: bool,
        must_give_way: bool,
    },
    Prolog {
        node: usize,
        ran: &'a Ran,
        /// What it has had the node do, unless a tick was already at work.
        run: Option<&'a Run>,
    },
    Asked {
        claims: &'a dyn Fn() -> Vec<Claim>,
    },
    /// `fleet wait --next` has had a turn.
    Waited {
        has_met_rollback: bool,
        code: Option<i32>,
    },
    /// The driver has made a pass, and has said this so far.
    Pass {
        said: &'a str,
    },
    DnaShared {
        code: i32,
    },
    /// Every fault has stopped, and the fleet has had its time.
    Ended,
}

#[derive(Default)]
pub struct Verdicts {
    /// The first failure of each check, with what the admin would see.
    pub faults: BTreeMap<Check, String>,
    /// How often each check's precondition has arisen.
    pub reach: BTreeMap<Check, u64>,
}

pub fn all_checks() -> impl Iterator<Item = Check> {
    RULES.iter().flat_map(|rule| rule.0).copied()
}

pub fn judge(cluster: &Cluster, moment: &Moment) {
    RULES.iter().for_each(|rule| rule.1(cluster, moment));
}

impl Check {
    /// Where the precondition `arises`, this must hold. `node` is the one to show if it does not.
    fn apply(
        self,
        cluster: &Cluster,
        node: Option<usize>,
        arises: bool,
        holds: impl FnOnce() -> bool,
    ) {
        if !arises {
            return;
        }
        let holds = holds();
        let mut verdicts = cluster.verdicts.borrow_mut();
        *verdicts.reach.entry(self).or_default() += 1;
        if !holds {
            let detail =
                || node.map_or_else(|| describe_fleet(cluster), |it| describe_node(cluster, it));
            verdicts.faults.entry(self).or_insert_with(detail);
        }
    }

    fn on_node(self, cluster: &Cluster, node: usize, arises: bool, holds: impl FnOnce() -> bool) {
        self.apply(cluster, Some(node), arises, holds);
    }

    fn on_fleet(self, cluster: &Cluster, arises: bool, holds: impl FnOnce() -> bool) {
        self.apply(cluster, None, arises, holds);
    }
}

fn describe_fleet(cluster: &Cluster) -> String {
    let head = &cluster.head;
    head.run("fleet").text + &head.disk.read("answers/node") + &head.disk.read("driver")
}

fn describe_node(cluster: &Cluster, index: usize) -> String {
    let node = &cluster.nodes[index];
    let log = node.disk().read(LOG);
    let is_telling = |line: &&str| !line.contains(" - Trigger ") && !line.contains("check started");
    let lines: Vec<_> = log.lines().filter(is_telling).map(|it| &it[26..]).collect();
    format!(
        "{}{:?}\n{}{}",
        node.machine.run("status").text,
        Kernel::read(node.disk()).mounts,
        node.disk().read("etc/fstab"),
        lines[lines.len().saturating_sub(24)..].join("\n")
    )
}
