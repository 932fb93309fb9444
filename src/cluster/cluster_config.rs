//! The cluster's configuration, which the head node keeps beside the trigger.

use std::io;

use serde_json::Value;

use crate::common::context::Context;
use crate::common::error::Result;
use crate::common::yaml;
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

/// Each login pool's name, and its `Count` if that is a number.
pub fn read_counts(cx: &Context) -> Result<Vec<(String, Option<usize>)>> {
    let entry = |pool: &Value| {
        let count = pool["Count"]
            .as_str()
            .and_then(|count| count.parse::<u16>().ok());
        (
            pool["Name"].as_str().unwrap_or_default().to_owned(),
            count.map(usize::from),
        )
    };
    Ok(login_pools(&mut read(cx, yaml::parse)?)
        .iter()
        .map(entry)
        .collect())
}
