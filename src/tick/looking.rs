//! The node as a tick would find it, seen without the lock and without a write.

use super::holds;
use super::rules::decision::Facts;
use crate::config::Settings;
use crate::dna;
use crate::error::Result;
use crate::mounts::upkeep;
use crate::node::{checkpoint, identity, records};
use crate::report::rules::Status;
use crate::shared::trigger;
use crate::sys;

pub struct Look {
    pub view: Status,
    pub facts: Facts,
    /// The records that cannot be read.
    pub damage: Vec<String>,
}

pub fn look(settings: &Settings) -> Result<Look> {
    let dna = dna::own::read_unless_head_node(settings)?;
    let mut trigger = trigger::read(settings);
    let (mut facts, damage, supervised) = read_node(settings)?;
    holds::read_jobs(settings, &mut facts)?;
    upkeep::recheck(settings, &mut facts)?;
    if let (Ok(trigger), false) = (&mut trigger, supervised) {
        // An unreadable gate shows as a hold.
        let _ = holds::ask_gate(settings, &mut facts, trigger);
    }
    let mut view = Status::of(
        identity::name(settings),
        trigger.as_ref().ok(),
        &facts,
        supervised,
        sys::now(),
    );
    view = identity::signed(view);
    view.node_type = dna.node_type();
    if supervised {
        let activity = records::activity(settings).load().ok().flatten();
        view.activity = activity
            .filter(|it| Some(&it.action) == facts.record.action_group.as_ref())
            .and_then(|it| it.text);
    }
    if let Err(error) = &trigger {
        view = view.stopped_by(None, error);
    }
    Ok(Look {
        view,
        facts,
        damage,
    })
}

/// Also says whether the process that runs the facts' attempt is alive.
fn read_node(settings: &Settings) -> Result<(Facts, Vec<String>, bool)> {
    let mut tries_left = 5;
    loop {
        let (mut facts, damage) = records::load_facts(settings)?;
        facts.checkpoint = checkpoint::read(settings)?;
        let supervised = records::attempt_in_progress(&facts.record).is_some();
        // A tick changes the checkpoint only between two changes of the record.
        if tries_left == 0 || records::load_facts(settings)?.0.record == facts.record {
            return Ok((facts, damage, supervised));
        }
        tries_left -= 1;
    }
}
