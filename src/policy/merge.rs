//! jq's `*` on two objects.

use serde_json::{Map, Value};

/// Objects merge recursively. Anything else in `over`, null included, replaces what `base` has.
pub fn deep_merge(base: &mut Map<String, Value>, over: Map<String, Value>) {
    for (key, value) in over {
        match (base.entry(key).or_insert(Value::Null), value) {
            (Value::Object(base), Value::Object(over)) => deep_merge(base, over),
            (slot, value) => *slot = value,
        }
    }
}
