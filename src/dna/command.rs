//! `dna share`.

use std::time::Duration;

use super::sharing::{Event, Sharing};
use crate::base::text::counted;
use crate::config::Settings;
use crate::dna;
use crate::error::{Error, Exit, Result};
use crate::output;
use crate::shared::trigger;

pub fn share(settings: &Settings, dry_run: bool, timeout: Duration) -> Result<Exit> {
    let own = dna::own::read_or_empty(settings);
    if !own.is_head_node() {
        return Err(Error::Usage(
            "`dna share` runs only on a ParallelCluster head node".to_owned(),
        ));
    }
    let Some(version) = trigger::read(settings)?.version else {
        return output::line("Nothing is published, so there is nothing to share.")
            .map(|()| Exit::Success);
    };
    if dna::shared::has_update_failed(settings)? {
        output::note(format_args!(
            "update_failed_marker exists, so {version} may be a failed update that ParallelCluster is rolling back"
        ));
    }
    let unshared = Sharing::new(settings, &own, &version, dry_run, timeout)?.run(|event| {
        let _ = match event {
            Event::Shared { template, file } if dry_run => output::line(format_args!(
                "Would share {version} of {template} as {}",
                file.display()
            )),
            Event::Shared { template, file } => output::announce(
                settings,
                format_args!("Shared {version} of {template} as {}", file.display()),
            ),
            Event::Waiting { template, cause } => {
                output::line(format_args!("Waiting for {template}: {cause}"))
            }
        };
    })?;
    for (template, cause) in &unshared {
        output::note(format_args!("{template}: {cause}"));
    }
    match unshared.len() {
        0 => Ok(Exit::Success),
        count => Err(Error::NotShared(format!(
            "{} could not be shared",
            counted(count, "launch template")
        ))),
    }
}
