//! A login node's `OnNodeUpdated`: when it is owed, and what ParallelCluster's hook has done with it.

use crate::chef::evidence::Evidence;
use crate::cluster::dna::Dna;
use crate::common::version::Version;
use crate::update::child::Ending;
use crate::update::facts::Facts;
use crate::update::record::OwedScript;
use crate::update::transcript::Transcript;

const SKIPPED: &str = "Post update hook called with CFN stack in state ";
/// A script may always fail, or do harm each time.
const MOST_LATE_RUNS: u32 = 3;

/// Whether the script must succeed at `version`. It need not on a node that has that version or has
/// had it, or may have, as after a damaged record.
pub fn is_owed(facts: &Facts, dna: &Dna, version: &Version, runs_chef: bool) -> bool {
    let record = &facts.record;
    let may_have_applied = facts.checkpoint.version().filter(|_| record.was_damaged);
    let had = [
        facts.booted_with(),
        facts.applied_version(),
        record.previous_version.as_ref(),
        may_have_applied,
    ];
    // Where the dna is damaged, the hook will tell: it speaks of the script only on a node that has one.
    let may_be_login_node = dna.is_login_node() || (runs_chef && dna.node_type().is_none());
    may_be_login_node && !had.contains(&Some(version))
}

/// Whether the script may have been running when the attempt was cut off. It follows a complete Chef run.
pub fn may_have_been_interrupted(script: OwedScript, evidence: &Evidence) -> bool {
    let is_cut_off = evidence.ending.is_cut_off() || matches!(evidence.ending, Ending::Killed(_));
    is_cut_off && evidence.chef.completed && !script.was_skipped
}

/// The stack's state, if the hook has said that it did nothing.
pub fn skipped_in_state(output: &Transcript) -> Option<&str> {
    output
        .lines
        .iter()
        .rev()
        .find_map(|line| line.split_once(SKIPPED)?.1.strip_suffix(", doing nothing"))
}

/// Why the owed `script`, which the hook has skipped in this state of the stack, may not run late.
pub fn why_withheld(script: OwedScript, stack: &str, is_forced: bool) -> Option<String> {
    if stack == "UPDATE_ROLLBACK_IN_PROGRESS" {
        return Some("the stack is being rolled back".to_owned());
    }
    if is_forced {
        return None;
    }
    let why = if script.was_interrupted {
        "a run of it was interrupted, and it may reboot the node".to_owned()
    } else if script.late_runs >= MOST_LATE_RUNS {
        format!("it has failed in {MOST_LATE_RUNS} late runs")
    } else {
        return None;
    };
    Some(format!("{why}; `check --force` runs it again"))
}
