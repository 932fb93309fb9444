//! The compute nodes as Slurm shows them, in the states that ParallelCluster's daemons were seen to cause.

use std::fmt::Write;

use chrono::{DateTime, Utc};

use crate::cluster::Cluster;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SlurmState {
    /// Slurm has no such node.
    #[default]
    Absent,
    Up,
    PoweringUp,
    PoweringDown,
    PoweredDown,
    /// With the reason. A static node stays so while its replacement boots.
    Down(&'static str),
    /// A static node that found no capacity when the fleet was started, or was set down while it was stopped.
    DownAndPoweredDown,
    /// A replacement, just before it registers.
    Unregistered,
}

/// One node name in Slurm, which instance after instance takes.
#[derive(Clone, Copy, Default)]
pub struct Slot {
    pub state: SlurmState,
    pub since: u64,
    since_by_the_wall: DateTime<Utc>,
}

impl Slot {
    pub fn is_down(self) -> bool {
        matches!(
            self.state,
            SlurmState::Down(_) | SlurmState::DownAndPoweredDown
        )
    }
}

impl Cluster {
    pub fn set_slot(&mut self, place: usize, state: SlurmState) {
        if self.slots[place].state != state {
            self.slots[place] = Slot {
                state,
                since: self.now(),
                since_by_the_wall: self.disk.wall_clock(),
            };
        }
    }

    pub fn does_slurm_answer(&self) -> bool {
        !self.shared.has("slurm-is-away")
    }

    pub fn show_slurm(&self) {
        let (mut answer, time) = (String::new(), |at: DateTime<Utc>| at.format("%FT%T"));
        for (place, slot) in self.slots.iter().enumerate() {
            let node = self.places[place].map(|it| &self.nodes[it]);
            let (state, reason) = match slot.state {
                SlurmState::Absent => continue,
                SlurmState::Up if node.is_some_and(|it| !it.jobs.is_empty()) => ("MIXED", None),
                SlurmState::Up => ("IDLE", None),
                SlurmState::PoweringUp => ("MIXED+NOT_RESPONDING+POWERING_UP", None),
                SlurmState::PoweringDown => ("IDLE+POWERING_DOWN", None),
                SlurmState::PoweredDown => ("IDLE+POWERED_DOWN", None),
                SlurmState::Down(reason) => ("DOWN+DRAIN", Some(reason)),
                SlurmState::DownAndPoweredDown => ("DOWN+POWERED_DOWN", Some("no capacity")),
                SlurmState::Unregistered => ("IDLE+NOT_RESPONDING", None),
            };
            let booted = node.filter(|_| slot.state != SlurmState::Unregistered);
            let booted = booted.map_or("None".into(), |it| time(it.machine.booted_at).to_string());
            let name = self.shape.slurm_name(place);
            write!(
                answer,
                "NodeName={name} State={state}+CLOUD BootTime={booted}"
            )
            .unwrap();
            if let Some(reason) = reason {
                write!(
                    answer,
                    " Reason={reason} [root@{}]",
                    time(slot.since_by_the_wall)
                )
                .unwrap();
            }
            answer.push('\n');
        }
        if self.shape.has_stranger {
            answer += "NodeName=vendor-vm-1 State=ALLOCATED+CLOUD\n";
        }
        self.head.disk.write("answers/node", answer);
    }
}
