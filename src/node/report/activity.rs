//! What a running action is doing, for `status`.

use serde::{Deserialize, Serialize};

use crate::common::context::Context;
use crate::common::json::Format;
use crate::common::records::RecordFile;
use crate::sys::process::ProcessIdentity;
use crate::sys::sensitive::Sensitive;

#[derive(Serialize, Deserialize)]
pub struct Activity {
    pub format: Format,
    pub action: ProcessIdentity,
    pub text: Option<Sensitive>,
}

pub fn record(cx: &Context) -> RecordFile<Activity> {
    RecordFile::volatile(cx, "activity.json")
}
