//! A new node takes the version that it booted with as applied, and runs no Chef.

use std::time::Duration;

use crate::chef::chef_log;
use crate::chef::log_reader::LastRun;
use crate::cluster::dna;
use crate::common::context::Context;
use crate::common::paths;
use crate::common::version::Version;
use crate::sys::time::Timestamp;
use crate::sys::{self, process};
use crate::update::facts::Adoption;

/// For a node that has never tried or applied a version.
pub fn consider(cx: &Context, target: &Version) -> Adoption {
    let action = cx.settings.action();
    if !cx.settings.adopt_boot_version {
        return Adoption::Never("adopt_boot_version is off");
    } else if !action.is_parallelclusters() {
        return Adoption::Never("its action is not ParallelCluster's");
    }
    // The time is read second, so that it cannot be that of an earlier content.
    let dna = dna::read_or_empty(cx);
    let Ok(written_at) = cx
        .path(paths::NODE_DNA)
        .metadata()
        .and_then(|metadata| metadata.modified())
    else {
        return Adoption::Never("it has no dna");
    };
    let last_run = chef_log::last_run(cx);
    let name = last_run.as_ref().and_then(|run| process::name(run.pid?));
    let boot = Boot {
        node_type: dna.node_type(),
        dna_version: dna.config_version(),
        dna_written_at: Timestamp::from(chrono::DateTime::<chrono::Utc>::from(written_at)),
        is_still_running: name.is_some_and(|name| name.starts_with("cinc-client")),
        last_run,
    };
    judge(&boot, target, dna::time_limit(cx, &dna), sys::now())
}

const FINALIZE_RECIPE: &str = "[aws-parallelcluster-entrypoints::finalize]";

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
        .filter(|run| run.run_list.contains(FINALIZE_RECIPE))
    else {
        return Never("the last run in Chef's log is not the boot's finalize");
    };
    // Chef logs whole seconds.
    if boot.dna_written_at.since(run.started_at) >= Duration::from_secs(1) {
        return Never("its dna was written after finalize began");
    }
    if run.has_failed {
        Never("finalize failed")
    } else if run.is_complete {
        Now
    } else if !boot.is_still_running {
        Never("finalize never finished")
    } else if now.since(run.started_at) < limit {
        AfterFinalize
    } else {
        Never("finalize has run for longer than node_bootstrap_timeout")
    }
}
