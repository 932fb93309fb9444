//! Runs a login node's `OnNodeUpdated` after ParallelCluster's hook has skipped it.

use std::error::Error as AnyError;
use std::ffi::OsStr;
use std::fmt::Display;

use serde_json::Value;

use crate::chef::builtin::{say, step};
use crate::chef::runner::{RunError, Runner};
use crate::cluster::{cluster_config, dna};
use crate::common::context::Context;
use crate::common::error::Error;
use crate::common::failure::MAX_REASON_BYTES;
use crate::common::{paths, yaml};
use crate::sys::atomic;
use crate::sys::text::shorten;
use crate::update::child::Ending;

const COPY: &str = "late-script.yaml";

/// Runs the script from the copy that `write_configuration` has made. It gives `NotStarted` only if the script has not run.
pub fn run(cx: &Context, variables: &[(&str, String)]) -> Result<(), Ending> {
    say("the stack is not being updated, so the hook skipped OnNodeUpdated; running it now");
    let runner = Runner::new(&cx.settings.root, variables).map_err(not_started)?;
    let copy = cx.path(paths::RECORDS).join(COPY);
    let event = ["-postinstall", "--event-file-override", "/dev/null"].map(OsStr::new);
    let configuration = ["--cluster-configuration".as_ref(), copy.as_os_str()];
    match runner.hook(&[&event[..], &configuration].concat()) {
        Err(RunError::NotStarted(cause)) => Err(not_started(cause)),
        result => step("running OnNodeUpdated late", result),
    }
}

pub fn not_started(cause: impl Display) -> Ending {
    Ending::ScriptNotStarted(shorten(&cause.to_string(), MAX_REASON_BYTES / 2))
}

pub fn remove_configuration(cx: &Context) {
    let _ = std::fs::remove_file(cx.path(paths::RECORDS).join(COPY));
}

/// The hook runs the boot's script whatever the stack's state, so it gets a copy of the cluster's
/// configuration in which the update's script stands in that one's place.
pub fn write_configuration(cx: &Context) -> Result<(), Box<dyn AnyError>> {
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
    let path = cx.path(paths::RECORDS).join(COPY);
    let written = atomic::PRIVATE.replace(&path, yaml::render(&config).as_bytes());
    Ok(written.map_err(Error::local("write", &path))?)
}
