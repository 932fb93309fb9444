//! When a mend, or an attempt whose Chef is retrying a resource, must give way to another version.

use crate::cluster::gate_file;
use crate::common::context::Context;
use crate::common::hold::GateAnswer;
use crate::common::trigger;
use crate::common::trigger::Trigger;
use crate::common::version::Version;
use crate::jobs;
use crate::sys;
use crate::update::attempt;
use crate::update::facts::Facts;

/// The trigger as the running work sees it. `None` if it could not be read.
pub fn own_trigger(facts: &Facts) -> Option<Trigger> {
    let version = facts.version_behind_gate().or(facts.target()).cloned();
    Some(Trigger {
        version,
        ..facts.trigger.clone()?
    })
}

/// Another version than that of `own`, if it is published and nothing keeps this node from starting it.
pub fn find(cx: &Context, own: &Trigger) -> Option<Version> {
    let published = trigger::read(cx).ok()?;
    let version = published.version_replacing(own)?;
    let pause = attempt::pause_file(cx).load_if_usable();
    let is_held =
        pause.is_some_and(|pause| pause.holds_at(sys::now())) || jobs::hold_updates(cx, None);
    let is_open = matches!(
        gate_file::ask(cx, &published),
        Ok(GateAnswer::Open | GateAnswer::Admitted)
    );
    (is_open && !is_held).then(|| version.clone())
}
