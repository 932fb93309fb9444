//! Runs a login node's `OnNodeUpdated` after ParallelCluster's hook has skipped it.

use std::error::Error as AnyError;
use std::ffi::OsStr;

use serde_json::Value;

use crate::chef::builtin::{say, step};
use crate::chef::runner::Runner;
use crate::cluster::{cluster_config, dna};
use crate::common::context::Context;
use crate::common::error::Error;
use crate::common::{paths, yaml};
use crate::sys::atomic;
use crate::update::child::Ending;

pub fn run(cx: &Context, variables: &[(&str, String)]) -> Result<(), Ending> {
    say("the stack is not being updated, so the hook skipped OnNodeUpdated; running it now");
    step(
        "running OnNodeUpdated late",
        run_as_boot_script(cx, variables),
    )
}

/// The hook runs the boot's script whatever the stack's state, so it gets a copy of the cluster's
/// configuration in which the update's script stands in that one's place.
fn run_as_boot_script(cx: &Context, variables: &[(&str, String)]) -> Result<(), Box<dyn AnyError>> {
    let mut config = cluster_config::read(cx, yaml::parse_verbatim)?;
    let (own_pool, mut has_script) = (dna::read_or_empty(cx).pool(), false);
    for pool in cluster_config::login_pools(&mut config) {
        let is_own = own_pool.is_none() || yaml::text(&pool["Name"]) == own_pool.as_deref();
        if let Some(Value::Object(actions)) = pool.get_mut("CustomActions") {
            let script = actions.remove("OnNodeUpdated").unwrap_or_default();
            has_script |= is_own && script.is_object();
            actions.insert("OnNodeConfigured".to_owned(), script);
        }
    }
    if !has_script {
        return Err("cluster-config.yaml has no such script for this node's pool".into());
    }
    let path = cx.path(paths::RECORDS).join("late-script.yaml");
    let copy = atomic::write_temporary(&path, yaml::render(&config).as_bytes())
        .map_err(Error::local("write", &path))?;
    let event = ["-postinstall", "--event-file-override", "/dev/null"].map(OsStr::new);
    let configuration = ["--cluster-configuration".as_ref(), copy.as_os_str()];
    let runner = Runner::new(&cx.settings.root, variables)?;
    Ok(runner.hook(&[&event[..], &configuration].concat())?)
}
