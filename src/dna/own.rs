//! This node's /etc/chef/dna.json.

use std::io;

use super::rules::{Dna, MAX_BYTES};
use crate::base::format::parse_object;
use crate::config::{Settings, paths};
use crate::error::Error;
use crate::sys::atomic::Ownership;
use crate::sys::file;

pub fn read(settings: &Settings) -> io::Result<Option<(Dna, Ownership)>> {
    let Some(content) = file::read(&settings.root.join(paths::NODE_DNA), MAX_BYTES)? else {
        return Ok(None);
    };
    Ok(Some((
        Dna(parse_object(&content.bytes)?),
        (&content.metadata).into(),
    )))
}

/// Hosts outside ParallelCluster have no such file, so most commands do without.
pub fn read_or_empty(settings: &Settings) -> Dna {
    read(settings)
        .ok()
        .flatten()
        .map(|(dna, _)| dna)
        .unwrap_or_default()
}

/// As `read_or_empty`, for what a head node must not do.
pub fn read_unless_head_node(settings: &Settings) -> Result<Dna, Error> {
    let dna = read_or_empty(settings);
    if dna.is_head_node() {
        return Err(Error::HeadNode);
    }
    Ok(dna)
}

/// For work that cannot be done without it.
pub fn require(settings: &Settings) -> Result<(Dna, Ownership), String> {
    read(settings)
        .map_err(|error| unusable(settings, &format!("is unusable ({error})")))?
        .ok_or_else(|| unusable(settings, "does not exist"))
}

pub fn unusable(settings: &Settings, problem: &str) -> String {
    format!(
        "{} {problem}; copy it from another node of the same compute resource or login pool, or replace this node",
        settings.root.join(paths::NODE_DNA).display()
    )
}
