//! `pause` and `resume`. Neither takes the lock, so both work during an action.

use crate::cluster::{dna, identity};
use crate::common::context::Context;
use crate::common::duration::Timeout;
use crate::common::error::{Error, Exit, Result};
use crate::common::hold::Pause;
use crate::common::json::Format;
use crate::common::output;
use crate::sys;
use crate::update::attempt;

pub fn pause(cx: &Context, reason: Option<String>, duration: Option<Timeout>) -> Result<Exit> {
    if dna::read_or_empty(cx).is_head_node() {
        return Err(Error::Usage("this is a head node, where a pause would hold nothing; run `pause` on the nodes, or hold the fleet with `rollout start` and `rollout halt`".to_owned()));
    }

    let since = sys::now();
    let until = duration.map(|duration| since.plus(duration.0));
    let pause = Pause {
        format: Format,
        by: identity::user(),
        reason,
        since,
        until,
    };
    attempt::pause_file(cx).store(&pause)?;
    output::announce(cx, format_args!("Updates are {pause}"))?;

    output::warn("a paused node makes `pcluster update-cluster` fail its readiness check");
    // The pause is stored first, so work that this does not find will not start.
    if attempt::is_at_work(cx) {
        let record = attempt::record_file(cx)
            .load_if_usable()
            .unwrap_or_default();
        output::warn(match (record.running(), record.mend_tries()) {
            (Some((attempt, _)), _) => {
                format!("the action that is applying {} goes on", attempt.version)
            }
            (None, Some(mend)) if mend.run().is_some() => {
                "the mend that is under way goes on".to_owned()
            }
            _ => "an update or a mend is just starting, and may go on".to_owned(),
        });
    }
    Ok(Exit::Success)
}

pub fn resume(cx: &Context) -> Result<Exit> {
    if attempt::pause_file(cx).remove()? {
        output::announce(
            cx,
            format_args!("Updates are resumed by {}", identity::user()),
        )?;
    } else {
        output::announce(cx, "Updates were not paused")?;
    }
    Ok(Exit::Success)
}
