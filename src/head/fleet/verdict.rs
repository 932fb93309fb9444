//! Whether the fleet is whole. Every command that can say so asks here.

use crate::head::fleet::Fleet;
use crate::head::fleet::member::Member;
use crate::head::fleet::slurm_nodes::Absence;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Converged,
    /// Slurm should have said which nodes run, and could not be asked.
    NodesUnknown,
    /// A node that counts lacks the version.
    NodesBehind,
    PoolShort,
    /// No compute node counts, and the version may be why some are down.
    AllDown,
    /// No node has the version, and nothing shows that none runs.
    NoEvidence,
}

impl Fleet {
    /// The questions are in order of precedence.
    pub fn verdict(&self) -> Verdict {
        if self.may_lack_nodes {
            return Verdict::NodesUnknown;
        }
        if !self.expected().all(Member::has_version_and_mounts) {
            return Verdict::NodesBehind;
        }
        if self.has_short_pool {
            return Verdict::PoolShort;
        }
        if self.expected().all(Member::is_login_node) && !self.down().all(is_innocent) {
            return Verdict::AllDown;
        }
        let runs_no_compute_node = self.is_from_slurm && self.listed().all(Member::is_login_node);
        if self.expected().next().is_none() && !runs_no_compute_node {
            return Verdict::NoEvidence;
        }
        Verdict::Converged
    }

    pub fn converged(&self) -> bool {
        self.verdict() == Verdict::Converged
    }

    /// The nodes that Slurm has down, and that do not count.
    pub fn down(&self) -> impl Iterator<Item = &Member> {
        let is_down =
            |node: &&Member| node.in_slurm.is_down && node.absence != Some(Absence::Unmanaged);
        self.nodes
            .iter()
            .filter(is_down)
            .filter(|node| !node.counts())
    }
}

/// It was only powered down, or it went down before the publish and has no instance that still reports.
fn is_innocent(node: &Member) -> bool {
    let is_powered_down = node.absence == Some(Absence::PoweredDown);
    let is_scaled_down = is_powered_down && node.in_slurm.fault_reason.is_none();
    // Powering down ends an instance, so only an answer to this publish shows that it has another.
    let still_reports =
        node.is_fresh() && !node.is_lost() && (node.has_answered || !is_powered_down);
    is_scaled_down || (node.was_down_before_publish && !still_reports)
}
