//! What a node takes over without running Chef: the version that it booted with, or one that the stock script applied.

use std::time::Duration;

use crate::chef::chef_log;
use crate::cluster::dna;
use crate::common::context::Context;
use crate::common::version::Version;
use crate::sys;
use crate::update::facts::Adoption;

const FINALIZE_RECIPE: &str = "[aws-parallelcluster-entrypoints::finalize]";

/// Whether a node that has never tried or applied a version already has all that `target` would give it.
pub fn consider(cx: &Context, target: &Version) -> Adoption {
    use Adoption::{AfterFinalize, Never, Now};
    // The time is read second, so that it cannot be that of an earlier content.
    let (dna, dna_written_at) = (dna::read_or_empty(cx), dna::written_at(cx));
    let finalize = chef_log::read_tail(cx)
        .last_run
        .filter(|run| run.run_list.contains(FINALIZE_RECIPE));
    // `finalize` starts the timer, and an update beside it would race the bootstrap.
    if let Some(run) = &finalize
        && chef_log::is_running(run)
        && !run.failed
    {
        let is_overdue = sys::now().since(run.started_at) >= dna::time_limit(cx, &dna);
        return if is_overdue {
            Never("finalize has run for longer than node_bootstrap_timeout")
        } else {
            AfterFinalize
        };
    }
    if !cx.settings.adopt_boot_version {
        return Never("adopt_boot_version is off");
    }
    if !cx.settings.action().is_parallelclusters() {
        return Never("its action is not ParallelCluster's");
    }
    let Some(dna_written_at) = dna_written_at else {
        return Never("it has no dna");
    };
    // Only the update runs a login node's `OnNodeUpdated`, and renews its login settings.
    if dna.node_type().as_deref() != Some("ComputeFleet") {
        return Never("only a compute node adopts");
    }
    if dna.config_version().as_ref() != Some(target) {
        return Never("it booted with another version");
    }
    match finalize {
        None => Never("the last run in Chef's log is not the boot's finalize"),
        // Chef logs whole seconds.
        Some(run) if dna_written_at.since(run.started_at) >= Duration::from_secs(1) => {
            Never("its dna was written after finalize began")
        }
        Some(run) if run.failed => Never("finalize failed"),
        Some(run) if run.completed => Now,
        Some(_) => Never("finalize never finished"),
    }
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
