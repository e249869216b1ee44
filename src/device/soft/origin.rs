//! The queue that a request comes from: its device, its port, and its lines to peers.

use std::collections::HashMap;
use std::sync::Arc;

use super::calls::Calls;
use super::node::Node;
use super::shm::Header;
use super::traffic::Tally;
use crate::cq::Status;
use crate::sqe::{Eid, Id};

pub(super) struct Origin {
    pub(super) node: Arc<Node>,
    pub(super) eid: Eid,
    pub(super) queue: Id,
    pub(super) calls: Calls,
    tallies: HashMap<Eid, Arc<Tally>>,
}

impl Origin {
    pub(super) fn new(node: Arc<Node>, eid: Eid, queue: Id) -> Self {
        Self { node, eid, queue, calls: Calls::default(), tallies: HashMap::new() }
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
