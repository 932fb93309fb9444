//! Finds out how a child came out, and ends what an unsuccessful one has left running.

use crate::chef::evidence::Evidence;
use crate::chef::log_reader::{ChefResult, LogReader};
use crate::cluster::dna;
use crate::cluster::shared_dna::{self, SharedDna};
use crate::common::context::Context;
use crate::common::paths;
use crate::common::version::Version;
use crate::mounts::{inspect, origins, state};
use crate::node::tick::watch::Watch;
use crate::update::child::{Child, Ending};
use crate::update::facts::Facts;
use crate::update::leftovers;
use crate::update::record::Record;

/// The evidence of an action that has just ended. All that follows goes by this one result.
pub fn examine_action(
    cx: &Context,
    facts: &mut Facts,
    version: &Version,
    (child, ending): (&mut Child, &Ending),
    watch: &mut Watch,
) -> Evidence {
    let first = gather_evidence(cx, facts, version, ending, &watch.read_chef_log());
    if first.is_success() {
        child.finish(&cx.log);
        return first;
    }
    if ending.is_cut_off() {
        cx.log
            .warning(format_args!("{}; ending its processes", ending.of_action()));
        cx.log.flush();
    }
    // Chef's log is read before the kill, to spare a complete run's daemons, and after it, because Chef may finish meanwhile.
    facts.record.has_chef_completed = first.needs_proof && first.chef.completed;
    end_leftovers(cx, &mut facts.record, child);
    child.finish(&cx.log);
    let mut evidence = gather_evidence(cx, facts, version, ending, &watch.read_chef_log());
    evidence.read_output(&child.transcript);
    explain_cut_off(cx, &mut evidence, first);
    evidence
}

/// Stores who has made the mounts that the attempt's Chef run has come across.
pub fn note_origins(cx: &Context, facts: &Facts, evidence: &Evidence) {
    if evidence.needs_proof
        && !evidence.mounts.processed.is_empty()
        && let Ok(inspection) = inspect::inspect(cx, &state::note_mapping(cx, facts).ledger)
    {
        origins::note(cx, &evidence.mounts, &inspection.directories);
    }
}

/// What a failed child left running would overlap with the retry. A survivor stays on record.
pub fn end_leftovers(cx: &Context, record: &mut Record, child: &mut Child) {
    if let Err(error) = leftovers::end(cx, record, |time| child.linger(time, &cx.log)) {
        cx.log.warning(error);
    }
}

/// Reads how the attempt at `version` came out, and writes nothing.
pub fn gather_evidence(
    cx: &Context,
    facts: &Facts,
    version: &Version,
    ending: &Ending,
    chef_log: &LogReader,
) -> Evidence {
    let mut evidence = Evidence::new(
        version.clone(),
        ending.clone(),
        facts.record.action_runs_chef,
        chef_log,
    );
    if evidence.needs_proof {
        evidence.dna_version = dna::read_or_empty(cx).config_version();
        evidence.mapping_problem = state::ledger_after(cx, facts, &evidence).1;
        let path = cx.path(paths::CHEF_LOG);
        if !evidence.chef.completed && fs2::free_space(&path).is_ok_and(|bytes| bytes == 0) {
            evidence.stray_fatal.get_or_insert(format!(
                "{} cannot be written: No space left on device",
                path.display()
            ));
        }
    }
    evidence
}

/// Says what an action that was stopped had been doing, or waiting for.
fn explain_cut_off(cx: &Context, evidence: &mut Evidence, before_kill: Evidence) {
    if !evidence.needs_proof {
        return;
    }
    let is_cut_off = evidence.ending.is_cut_off();
    // A Chef that we stop logs that as its fatal error, which hides what it was doing.
    if before_kill.has_begun && before_kill.chef == ChefResult::default() {
        (evidence.chef.fatal, evidence.activity) = (None, before_kill.activity);
        if is_cut_off {
            evidence.stray_fatal = None;
        }
    }
    if is_cut_off
        && !evidence.has_begun
        && let Ok(SharedDna::NotYet(problem)) =
            shared_dna::read_template(cx, &dna::read_or_empty(cx), &evidence.target)
    {
        evidence.shared_dna_problem = Some(format!("{problem}; {}", dna::REMEDY));
    }
}
