//! `publish`.

use super::gatekeeper;
use crate::base::version::Version;
use crate::cli::PublishFlags;
use crate::config::Settings;
use crate::dna;
use crate::error::{Error, Exit, Result};
use crate::fleet::{self, wait};
use crate::node::identity;
use crate::output;

pub fn run(settings: &Settings, flags: &PublishFlags) -> Result<Exit> {
    refuse_head_node(settings, flags.force)?;
    // A mistake in the node list should come out before the fleet is set in motion.
    let survey = fleet::command::survey(settings, &flags.expected)?;
    let replaced = gatekeeper::publish(settings, &flags.version)?;
    let replaced = replaced.as_ref().map_or("no version", Version::as_str);
    let (version, user) = (&flags.version, identity::user());
    output::announce(
        settings,
        format_args!("Published {version} in place of {replaced}, by {user}"),
    )?;
    if flags.wait {
        wait::run(survey, &flags.waiting, &Default::default(), Some(version))
    } else {
        Ok(Exit::Success)
    }
}

pub fn refuse_head_node(settings: &Settings, force: bool) -> Result<()> {
    if !force && dna::own::read_or_empty(settings).is_head_node() {
        return Err(Error::Usage(
            "this is a ParallelCluster head node: `pcluster update-cluster` already publishes, and a \
             made-up version would start the action on every node; use --force if the fleet has a \
             custom action"
                .to_owned(),
        ));
    }
    Ok(())
}
