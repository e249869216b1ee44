//! The queue that a request comes from: its device, its port, and its lines to peers.

use std::collections::HashMap;
use std::sync::Arc;

use super::calls::Calls;
use super::node::Node;
use super::shm::Header;
use super::traffic::Tally;
use crate::cq::Status;
use crate::sqe::{Eid, Id, Payload, Sge};

pub(super) struct Origin {
    pub(super) node: Arc<Node>,
    pub(super) eid: Eid,
    pub(super) queue: Id,
    pub(super) calls: Calls,
    /// A copy of the device's setting, kept near.
    pub(super) registered_only: bool,
    tallies: HashMap<Eid, Arc<Tally>>,
}

impl Origin {
    pub(super) fn new(node: Arc<Node>, eid: Eid, queue: Id) -> Self {
        let registered_only = node.config.registered_only;
        Self { node, eid, queue, calls: Calls::default(), registered_only, tallies: HashMap::new() }
    }

    /// Checks that a request's local memory is registered, if the device needs that.
    #[inline(always)]
    pub(super) fn check_local(&self, payload: Payload<'_>) -> Result<(), Status> {
        let is_fit = !self.registered_only
            || match payload {
                Payload::Inline(_) => true,
                // By value, so that a lone SGE can stay in registers.
                Payload::Sges(&[sge]) => self.are_registered(&[sge]),
                Payload::Sges(sges) => self.are_registered(sges),
            };
        if is_fit { Ok(()) } else { Err(Status::LocalAccess) }
    }

    #[cold]
    #[inline(never)]
    fn are_registered(&self, sges: &[Sge]) -> bool {
        self.node.exports.read().covers(sges)
    }

    /// This queue's counters for the route to the port `to`.
    pub(super) fn tally(&mut self, to: Eid) -> Arc<Tally> {
        self.tallies
            .entry(to)
            .or_insert_with(|| self.node.traffic.lock().open(self.eid, to))
            .clone()
    }

    /// Checks both ends of the route to the port `to`, whose device owns `header`. Whoever caches
    /// the result must have read the header's generation first.
    pub(super) fn check_route(&self, to: Eid, header: &Header) -> Result<(), Status> {
        let is_cut = header.down.contains(to) || self.node.exports.read().is_down(self.eid);
        if is_cut { Err(Status::AckTimeout) } else { Ok(()) }
    }
}
