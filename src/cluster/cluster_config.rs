//! The cluster's configuration, which the head node keeps beside the trigger.

use std::io;

use serde_json::Value;

use crate::common::context::Context;
use crate::common::error::Result;
use crate::sys::file;

pub const NAME: &str = "cluster-config.yaml";
const MAX_BYTES: u64 = 16 << 20;

/// `parse` is one of those in `yaml`.
pub fn read(cx: &Context, parse: fn(&str) -> Result<Value, String>) -> Result<Value> {
    let path = cx.shared(NAME);
    cx.on_shared("read", &path, || {
        let config = parse(&file::read_text(&path, MAX_BYTES)?).map_err(io::Error::other)?;
        Some(config)
            .filter(Value::is_object)
            .ok_or_else(|| io::Error::other("it is not a YAML mapping"))
    })
}

pub fn login_pools(config: &mut Value) -> &mut [Value] {
    match config.pointer_mut("/LoginNodes/Pools") {
        Some(Value::Array(pools)) => pools,
        _ => &mut [],
    }
}
