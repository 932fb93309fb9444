//! Whether a new node already has all that the update would give it.

use std::time::Duration;

use crate::base::time::Timestamp;
use crate::base::version::Version;
use crate::chef::rules::LastRun;

const FINALIZE_RECIPE: &str = "[aws-parallelcluster-entrypoints::finalize]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adoption {
    Now,
    AfterFinalize,
    /// With the reason.
    Never(&'static str),
}

/// What the node's boot has left behind.
pub struct Boot {
    pub node_type: Option<String>,
    pub dna_version: Option<Version>,
    pub dna_written_at: Timestamp,
    pub last_run: Option<LastRun>,
    /// A `cinc-client` has the process id of that run.
    pub is_still_running: bool,
}

/// A login node never adopts, because only the update runs its `OnNodeUpdated` and renews its login settings.
pub fn judge(boot: &Boot, target: &Version, limit: Duration, now: Timestamp) -> Adoption {
    use Adoption::{AfterFinalize, Never, Now};
    if boot.node_type.as_deref() != Some("ComputeFleet") {
        return Never("only a compute node adopts");
    }
    if boot.dna_version.as_ref() != Some(target) {
        return Never("it booted with another version");
    }
    let Some(run) = boot
        .last_run
        .as_ref()
        .filter(|it| it.run_list.contains(FINALIZE_RECIPE))
    else {
        return Never("the last run in Chef's log is not the boot's finalize");
    };
    // Chef logs whole seconds.
    if boot.dna_written_at.since(run.started_at) >= Duration::from_secs(1) {
        return Never("its dna was written after finalize began");
    }
    match () {
        () if run.has_failed => Never("finalize failed"),
        () if run.is_complete => Now,
        () if !boot.is_still_running => Never("finalize never finished"),
        () if now.since(run.started_at) < limit => AfterFinalize,
        () => Never("finalize has run for longer than node_bootstrap_timeout"),
    }
}
