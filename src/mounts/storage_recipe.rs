//! Mounts one filesystem with the cookbook's storage recipe. That mounts the difference between two
//! mappings, whose paths it takes from the dna.

use std::error::Error as AnyError;
use std::path::PathBuf;

use crate::chef::chef_log::ChefLog;
use crate::chef::runner::{self, Runner};
use crate::cluster::dna::{self, deep_merge};
use crate::common::context::Context;
use crate::common::error::Error;
use crate::common::paths;
use crate::sys::atomic;
use crate::update::ledger::{Entry, Mapping};

const RECIPE: &str = "aws-parallelcluster-environment::update_shared_storages";

/// The two mappings, and the dna.
fn files(cx: &Context) -> [PathBuf; 3] {
    ["mend-previous.yaml", "mend-wanted.yaml", "mend-dna.json"]
        .map(|name| cx.path(paths::RECORDS).join(name))
}

/// It runs in a child that may be killed, so the tick must call `remove_files` afterwards.
pub fn mount(cx: &Context, runner: &Runner, entry: &Entry) -> Result<(), Box<dyn AnyError>> {
    let [previous, wanted, attributes] = files(cx);
    let write = |path: &PathBuf, bytes: &[u8]| {
        atomic::PRIVATE
            .replace(path, bytes)
            .map_err(Error::local("write", path))
    };
    write(&previous, Mapping::of(Vec::new()).render().as_bytes())?;
    write(
        &wanted,
        Mapping::of(vec![entry.clone()]).render().as_bytes(),
    )?;
    let paths = serde_json::json!({"cluster": {
        "previous_shared_storages_mapping_path": previous,
        "shared_storages_mapping_path": wanted,
    }});
    let (mut own, _) = dna::require(cx)?;
    deep_merge(&mut own.0, serde_json::from_value(paths)?);
    write(&attributes, &serde_json::to_vec(&own.0)?)?;
    runner::create_ec2_hint(&cx.settings.root)?;
    let mut log = ChefLog::at_end(cx);
    let ran = runner.chef(&attributes, RECIPE);
    Ok(ran.map_err(|status| log.read().result().fatal.unwrap_or(status))?)
}

pub fn remove_files(cx: &Context) {
    for path in files(cx) {
        let _ = std::fs::remove_file(path);
    }
}
