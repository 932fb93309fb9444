//! How every history ends: an admin stops each fault, and the fleet must then converge.

use crate::cluster::Cluster;
use crate::history::{COMPUTE_NODES, Event, NodeEvent, POOL_OF, Settings};
use crate::node::SITE;
use crate::rules::Moment;
use crate::slurm::SlurmState;
use crate::storage::{Kernel, LOCAL_DISK, Line, UNMOUNTABLE};

/// Once the faults have stopped and the backoff has passed.
const TICKS_TO_CONVERGE: usize = 3;

impl Cluster {
    pub fn end(&mut self) {
        (self.driver, self.waiter, self.shape.has_daemons) = (None, None, false);
        self.abandon_update();
        self.play(&Event::SlurmAnswers(true));
        if self.has_gate() {
            self.play(&Event::ReleaseRollout);
        }
        self.rollout = None;
        self.publish_a_good_version();
        self.play(&Event::Gap(1));
        self.play(&Event::SettleStack(false));
        self.launch_what_is_missing();
        for index in self.running() {
            self.repair(index);
        }
        // A killed attempt's backoff begins at the tick that finds it.
        self.play(&Event::Minute);
        self.judge_head_node(3);
        // The longest backoff passes.
        self.play(&Event::Later(31));
        self.judge_head_node(3);
        for _ in 0..TICKS_TO_CONVERGE {
            if self.head.run("fleet").code == 0 {
                break;
            }
            self.force_withheld_scripts();
            self.play(&Event::Later(4));
        }
        self.judge(&Moment::Ended);
    }

    fn publish_a_good_version(&mut self) {
        if !self.is_good(self.templates) {
            self.set_templates(0);
        }
        if self.published() == Some(self.templates) {
            self.write_dna(self.templates);
        } else {
            self.update(self.templates, true);
        }
        self.shared.remove("update_failed_marker");
    }

    fn launch_what_is_missing(&mut self) {
        for pool in 0..2 {
            let places = (0..POOL_OF.len()).filter(|it| POOL_OF[*it] == pool);
            for place in places
                .take(self.pool_counts[pool])
                .map(|it| it + COMPUTE_NODES)
            {
                if self.instance_at(place).is_none() {
                    self.launch(place, self.templates);
                }
            }
        }
        for place in 0..COMPUTE_NODES {
            if self.slots[place].state != SlurmState::Absent && self.instance_at(place).is_none() {
                self.launch(place, self.templates);
            }
        }
    }

    fn repair(&mut self, index: usize) {
        while !self.nodes[index].jobs.is_empty() {
            self.play_on(index, &NodeEvent::EndJob);
        }
        for event in [
            NodeEvent::Heal,
            NodeEvent::Heal,
            NodeEvent::StopTimer(false),
            NodeEvent::DownInSlurm(false),
            NodeEvent::Resume,
        ] {
            self.play_on(index, &event);
        }
        let wanted = &self.versions[self.published().unwrap()];
        let node = &mut self.nodes[index];
        node.hang(false);
        node.configure(Settings {
            never_mends: false,
            ..node.settings
        });
        node.disk().write(UNMOUNTABLE, "is now known to mount");
        for mount in Kernel::read(node.disk()).mounts {
            // The program unmounts only what a mapping has named.
            let is_unnamed = node.truth.has_lost_a_mapping
                && wanted.get(&mount.directory) != Some(&mount.filesystem);
            if (mount.filesystem == LOCAL_DISK || is_unnamed) && mount.directory != SITE {
                Kernel::unmount(node.disk(), &mount.directory);
                Line::edit_all(node.disk(), |lines| {
                    lines.retain(|it| {
                        it.directory != mount.directory || it.filesystem() != mount.filesystem
                    })
                });
            }
        }
    }

    /// A script that was interrupted, or has always failed, runs again only when an admin says so.
    fn force_withheld_scripts(&mut self) {
        for index in self.running() {
            let status = self.nodes[index].machine.run("status").text;
            if status.contains("`check --force` runs it again") {
                self.play_on(index, &NodeEvent::Force);
            }
        }
    }
}
