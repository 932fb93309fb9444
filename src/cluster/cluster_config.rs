//! The cluster's configuration, which the head node keeps beside the trigger.

use std::io;

use serde_json::Value;

use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::yaml;
use crate::sys::file;

const MAX_BYTES: u64 = 16 << 20;

/// `parse` is one of those in `yaml`.
pub fn read(cx: &Context, parse: fn(&str) -> Result<Value, String>) -> Result<Value> {
    let path = cx.shared("cluster-config.yaml");
    cx.on_shared("read", &path, || {
        let bytes = file::read_up_to(file::open(&path)?.0, MAX_BYTES)?;
        parse(&String::from_utf8_lossy(&bytes)).map_err(io::Error::other)
    })
}

pub fn login_pools(config: &mut Value) -> &mut [Value] {
    match config.pointer_mut("/LoginNodes/Pools") {
        Some(Value::Array(pools)) => pools,
        _ => &mut [],
    }
}

/// How many login nodes the cluster should have. `None` if its configuration does not say.
pub fn count_login_nodes(cx: &Context) -> Option<usize> {
    let count = |pool: &Value| pool["Count"].as_str()?.parse::<u16>().ok().map(usize::from);
    let mut config = read(cx, yaml::parse).ok().filter(Value::is_object)?;
    login_pools(&mut config).iter().map(count).sum()
}
