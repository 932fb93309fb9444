//! A new node takes the version that it booted with as applied, and runs no Chef.

pub mod rules;

use self::rules::{Adoption, Boot, judge};
use crate::base::time::Timestamp;
use crate::base::version::Version;
use crate::chef;
use crate::config::{Settings, paths};
use crate::dna;
use crate::sys::{self, process};

/// For a node that has never tried or applied a version.
pub fn consider(settings: &Settings, target: &Version) -> Adoption {
    let action = settings.action();
    if !settings.adopt_boot_version {
        return Adoption::Never("adopt_boot_version is off");
    } else if !action.is_parallelclusters() {
        return Adoption::Never("its action is not ParallelCluster's");
    }
    // The time is read second, so that it cannot be that of an earlier content.
    let dna = dna::own::read_or_empty(settings);
    let Ok(written_at) = settings
        .root
        .join(paths::NODE_DNA)
        .metadata()
        .and_then(|it| it.modified())
    else {
        return Adoption::Never("it has no dna");
    };
    let last_run = chef::log::last_run(settings);
    let name = last_run.as_ref().and_then(|it| process::name(it.pid?));
    let boot = Boot {
        node_type: dna.node_type(),
        dna_version: dna.config_version(),
        dna_written_at: Timestamp::from(chrono::DateTime::<chrono::Utc>::from(written_at)),
        is_still_running: name.is_some_and(|it| it.starts_with("cinc-client")),
        last_run,
    };
    judge(&boot, target, settings.time_limit(&dna).0, sys::now())
}
