//! Every change to the gate. Each is made under a local lock, so that none undoes another.

use super::gate_file;
use super::rules::gate::{Act, Gate};
use crate::base::version::Version;
use crate::config::{Settings, paths};
use crate::error::{Error, Result};
use crate::node::identity;
use crate::node::lock::Lock;
use crate::shared::trigger;
use crate::sys;

pub fn lock(settings: &Settings) -> Result<Lock> {
    Lock::take_within(settings, paths::GATE_LOCK, settings.read_timeout * 3)
}

pub fn act(reason: Option<String>) -> Act {
    Act {
        by: identity::user(),
        at: sys::now(),
        reason,
    }
}

pub fn no_rollout() -> Error {
    Error::Usage("there is no rollout; `rollout start` begins one".to_owned())
}

/// Returns the gate as it now is.
pub fn change(settings: &Settings, change: impl FnOnce(&mut Gate)) -> Result<Gate> {
    let _held = lock(settings)?;
    let mut gate = gate_file::read(settings)?
        .gate()?
        .cloned()
        .ok_or_else(no_rollout)?;
    change(&mut gate);
    gate_file::write(settings, &gate)?;
    Ok(gate)
}

/// Whether there was a gate.
pub fn release(settings: &Settings) -> Result<bool> {
    let _held = lock(settings)?;
    gate_file::remove(settings)
}

/// Publishes past any gate of another version. Returns the version that it replaced.
pub fn publish(settings: &Settings, version: &Version) -> Result<Option<Version>> {
    let found = gate_file::read(settings)?;
    let is_obsolete = match found
        .gate()
        .map(|gate| gate.and_then(|it| it.version.as_ref()))
    {
        Ok(Some(gated)) if gated == version => {
            return Err(Error::Usage(format!(
                "{version} is gated by a rollout; use `rollout resume` or `rollout release`"
            )));
        }
        Ok(gated) => gated.is_some(),
        // It would hold up even a rollback.
        Err(_) => true,
    };
    let _held = is_obsolete.then(|| lock(settings)).transpose()?;
    // In the other order, the gated version would be open to all for a moment.
    let replaced = trigger::replace(settings, version)?;
    if is_obsolete {
        gate_file::remove(settings)?;
    }
    Ok(replaced)
}
