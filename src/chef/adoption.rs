//! What a node takes over without running Chef: the version that it booted with, or one that the stock script applied.

use std::time::Duration;

use crate::chef::chef_log;
use crate::chef::log_reader::ChefRun;
use crate::cluster::dna::Dna;
use crate::cluster::{dna, shared_dna};
use crate::common::context::Context;
use crate::common::version::Version;
use crate::sys;
use crate::sys::time::Timestamp;
use crate::update::facts::{Adoption, Facts};
use crate::update::record::BootVersion;

const FINALIZE_RECIPE: &str = "[aws-parallelcluster-entrypoints::finalize]";

/// A publish follows its launch templates sooner than this.
const TEMPLATES_LEAD: Duration = Duration::from_mins(30);

/// Adds to the `facts` of a new node which version it booted with, and whether it can adopt the target.
pub fn examine(cx: &Context, facts: &mut Facts) {
    // The time is read second, so that it cannot be that of an earlier content.
    let (dna, written_at) = (dna::read_or_empty(cx), dna::written_at(cx));
    let log = chef_log::read_tail(cx);
    let has_been_updated = log.own_run().is_some_and(|run| !run.run_list.is_empty());
    let finalize = log
        .last_run
        .filter(|run| run.run_list.contains(FINALIZE_RECIPE));
    // Chef logs whole seconds.
    let is_before_dna =
        |run: &ChefRun| written_at >= Some(run.started_at.plus(Duration::from_secs(1)));
    if has_been_updated || finalize.as_ref().is_some_and(is_before_dna) {
        facts.boot_version = Some(BootVersion::Unknown);
    } else if facts.boot_version.is_none() {
        facts.boot_version = dna.config_version().map(BootVersion::Known);
    }
    facts.launched_at = facts.launched_at.or(written_at);
    facts.adoption = Some(consider(cx, facts, &dna, finalize));
}

/// Whether the node already has all that the target would give it.
fn consider(cx: &Context, facts: &Facts, dna: &Dna, finalize: Option<ChefRun>) -> Adoption {
    use Adoption::{AfterFinalize, AfterPublish, Never, Now};
    let is_overdue = |since| sys::now().since(since) >= dna::time_limit(cx, dna);
    // `finalize` starts the timer, and an update beside it would race the bootstrap.
    if let Some(run) = &finalize
        && chef_log::is_running(run)
        && !run.failed
    {
        return if is_overdue(run.started_at) {
            Never("finalize has run for longer than node_bootstrap_timeout")
        } else {
            AfterFinalize
        };
    }
    if !cx.settings.action().is_parallelclusters() {
        return Never("its action is not ParallelCluster's");
    }
    let Some(launched_at) = facts.launched_at else {
        return Never("it has no dna");
    };
    // The old version would take mounts from the node's first job or user.
    if has_booted_ahead(facts, launched_at)
        && !is_overdue(launched_at)
        && !shared_dna::has_update_failed(cx).unwrap_or(false)
    {
        return AfterPublish;
    }
    if !cx.settings.adopt_boot_version {
        return Never("adopt_boot_version is off");
    }
    // Only the update runs a login node's `OnNodeUpdated`, and renews its login settings.
    if dna.node_type().as_deref() != Some("ComputeFleet") {
        return Never("only a compute node adopts");
    }
    match (finalize, facts.booted_with()) {
        (None, _) => Never("the last run in Chef's log is not the boot's finalize"),
        (_, None) => Never("its dna was written after finalize began, or names no version"),
        (Some(run), _) if run.failed => Never("finalize failed"),
        (Some(run), _) if !run.completed => Never("finalize never finished"),
        (_, version) if version == facts.target() => Now,
        (Some(_), Some(_)) => Never("it booted with another version"),
    }
}

/// Whether the node booted with a version that is not yet published. A version's name does not say
/// whether it is the newer, but no template lags behind its publish for this long.
fn has_booted_ahead(facts: &Facts, launched_at: Timestamp) -> bool {
    let lead = facts
        .published_at()
        .map(|time| launched_at.since(time.into()));
    lead > Some(TEMPLATES_LEAD)
        && facts
            .booted_with()
            .is_some_and(|version| Some(version) != facts.target())
}

/// Why the checkpoint's `version` is not believed, after the stock script or an admin has run the
/// update. That script writes the checkpoint before Chef runs, and leaves it whatever Chef does.
pub fn doubt_checkpoint(cx: &Context, version: &Version) -> Option<&'static str> {
    if chef_log::read_tail(cx)
        .own_run()
        .is_some_and(|run| !run.completed || run.failed)
    {
        return Some("something else has run the update, and its Chef run did not succeed");
    }
    let is_other = dna::read_or_empty(cx)
        .config_version()
        .is_some_and(|in_dna| in_dna != *version);
    is_other.then_some(
        "something else has run the update, and the dna has another version than the checkpoint",
    )
}
