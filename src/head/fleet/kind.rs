//! Which nodes are alike, so that one's success says something of another.

use derive_more::Display;

use crate::common::node_name::NodeName;
use crate::head::fleet::member::Member;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum Kind<'a> {
    #[display("the compute resource {resource} of the queue {queue}")]
    Compute { queue: &'a str, resource: &'a str },
    /// A report from before release 0.5 names no pool.
    #[display("{}", _0.map_or("a login pool".to_owned(), |pool| format!("the pool {pool}")))]
    Login(Option<&'a str>),
    /// Every node whose name is not of ParallelCluster's form.
    #[display("the site's own")]
    Other,
}

impl<'a> Kind<'a> {
    pub fn of(node: &'a Member) -> Self {
        match node.last_report().filter(|report| report.is_login_node()) {
            Some(report) => Self::Login(report.pool.as_deref()),
            None => Self::of_name(&node.name),
        }
    }

    /// ParallelCluster's names are `QUEUE-st-RESOURCE-N` and `QUEUE-dy-RESOURCE-N`.
    pub fn of_name(name: &'a NodeName) -> Self {
        let name = name.as_str();
        let is_plain = name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let (stem, number) = name.rsplit_once('-').unwrap_or_default();
        match stem.rsplit_once("-st-").or(stem.rsplit_once("-dy-")) {
            Some((queue, resource)) if is_plain && number.parse::<u64>().is_ok() => {
                Self::Compute { queue, resource }
            }
            _ => Self::Other,
        }
    }
}
