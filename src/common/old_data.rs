//! What releases 0.1 to 0.3 have stored. It is converted where it is loaded, so that the rest of the
//! program knows one form, and the files in which they left the action's output open are closed.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::common::error::Result;
use crate::common::paths;

/// Deserializes the ledger of mounts, which release 0.2 kept in other lists.
pub fn ledger<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    stored: D,
) -> Result<T, D::Error> {
    let mut ledger = Value::deserialize(stored)?;
    if ["seen", "in_play", "missing", "left_behind"]
        .iter()
        .any(|key| ledger.get(key).is_some())
    {
        let list = |key: &str| ledger[key].as_array().cloned().unwrap_or_default();
        let directory = |entry: &Value| entry["fields"]["mount_dir"].as_str().map(paths::absolute);
        let (missing, mut left_behind) = (list("missing"), list("left_behind"));
        // That release promised to leave the others mounted.
        left_behind.retain(|old| missing.iter().any(|new| directory(new) == directory(old)));
        let other_sections = ledger["other_sections"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        let mapping = list("seen")
            .pop()
            .map(|seen| json!({"entries": seen["entries"], "other_sections": other_sections}));
        let owed = [missing, left_behind].concat();
        ledger = json!({"mapping": mapping, "changing": list("in_play"), "owed": owed});
    }
    Option::deserialize(ledger)
        .map(Option::unwrap_or_default)
        .map_err(D::Error::custom)
}
