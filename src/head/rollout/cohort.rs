//! A node vouches only for its own. The compute nodes are one *cohort*, and each login pool is another.
//! A cohort is admitted one node at a time until one of its own has succeeded.

use std::collections::{BTreeMap, HashSet};

use derive_more::Display;

use crate::head::fleet::kind::Kind;
use crate::head::fleet::member::Member;
use crate::head::rollout::stage::{Stage, Staged, has_booted_with_version, is_held_by_job};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum Cohort<'a> {
    #[display("compute node")]
    Compute,
    #[display("node of {_0}")]
    Pool(Kind<'a>),
}

impl<'a> Cohort<'a> {
    pub fn of(node: &'a Member) -> Self {
        if node.is_login_node() {
            Self::Pool(Kind::of(node))
        } else {
            Self::Compute
        }
    }
}

/// The lowest is the best to go first. Slurm does not take a static node away, and on an idle one no job suffers from a bad version.
pub fn rank(node: &Member) -> impl Ord + use<> {
    let is_dynamic = !node.name.as_str().contains("-st-");
    (
        has_booted_with_version(node),
        node.is_login_node(),
        node.has_job(),
        is_dynamic,
    )
}

/// The nodes of each cohort in which none has succeeded.
fn unproven<'a>(nodes: &[Staged<'a>]) -> BTreeMap<Cohort<'a>, Vec<Staged<'a>>> {
    let done = nodes.iter().filter(|(_, stage)| *stage == Stage::Done);
    let proven: HashSet<_> = done.map(|(node, _)| Cohort::of(node)).collect();
    let mut cohorts: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &(node, stage) in nodes
        .iter()
        .filter(|(node, _)| !proven.contains(&Cohort::of(node)))
    {
        cohorts
            .entry(Cohort::of(node))
            .or_default()
            .push((node, stage));
    }
    cohorts
}

fn owing<'a>(members: &[Staged<'a>]) -> impl Iterator<Item = &'a Member> {
    let is_owing = |(node, stage): &&Staged| *stage == Stage::Owing && node.absence.is_none();
    members.iter().filter(is_owing).map(|(node, _)| *node)
}

/// Those of the `waiting` nodes that may be admitted beside the `busy` ones. The first of each unproven cohort come first.
pub fn admissible<'a>(
    nodes: &[Staged<'a>],
    busy: &[&Member],
    waiting: &[&'a Member],
) -> Vec<&'a Member> {
    let unproven = unproven(nodes);
    let mut admissible = Vec::new();
    for (cohort, members) in &unproven {
        if busy.iter().any(|node| Cohort::of(node) == *cohort)
            || !owing(members).all(is_held_by_job)
        {
            continue;
        }
        // A job may hold a mend for days, so an idle node tries the version too.
        let must_be_idle = owing(members).next().is_some();
        let may_go =
            |node: &&&Member| Cohort::of(node) == *cohort && !(must_be_idle && node.has_job());
        admissible.extend(waiting.iter().filter(may_go).min_by_key(|node| rank(node)));
    }
    admissible.extend(
        waiting
            .iter()
            .filter(|node| !unproven.contains_key(&Cohort::of(node))),
    );
    admissible
}

/// Nodes of an unproven cohort that would together be trying the version, were the gate lifted.
pub struct Crowd<'a> {
    pub cohort: Cohort<'a>,
    pub nodes: Vec<&'a Member>,
    /// One of them may yet succeed, once its job or its pause has ended.
    pub is_held: bool,
}

pub fn crowd<'a>(nodes: &[Staged<'a>]) -> Option<Crowd<'a>> {
    unproven(nodes).into_iter().find_map(|(cohort, members)| {
        let would_start = |(node, stage): &&Staged| match stage {
            Stage::Held | Stage::Waiting => true,
            // One that is down and has not answered has no instance.
            Stage::Straggling => node.absence.is_none() || node.answer().is_some(),
            Stage::Done
            | Stage::Owing
            | Stage::Adopted
            | Stage::Failed
            | Stage::Working
            | Stage::Awaited
            | Stage::Gone => false,
        };
        let nodes: Vec<_> = members
            .iter()
            .filter(would_start)
            .map(|(node, _)| *node)
            .collect();
        let is_one_trying = !owing(&members).all(is_held_by_job);
        let is_held = is_one_trying || members.iter().any(|(_, stage)| *stage == Stage::Held);
        (nodes.len() + usize::from(is_one_trying) > 1).then_some(Crowd {
            cohort,
            nodes,
            is_held,
        })
    })
}
