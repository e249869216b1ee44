//! Looking inside queues: the request at fault, the state dump, and the trace of WQEs.

use std::borrow::BorrowMut;
use std::fmt::Write;

use super::group::Queue;
use super::send::SendQueue;
use super::{QueueGroup, QueuePair};
use crate::error::{Error, Incident};
use crate::sqe::{Block, Counter, Decoded, MAX_BLOCKS, Summary};

impl SendQueue {
    /// The WQE at `start`, read back from the ring, and its length.
    fn read_back(&self, start: Counter) -> Option<(Summary, u32)> {
        let blocks: [Block; MAX_BLOCKS] =
            std::array::from_fn(|block| self.ring.slot(start + block as u32).block());
        Some((Decoded::new(&blocks).ok()?.request().into(), blocks[0].wqe_blocks().ok()? as u32))
    }

    /// The outstanding request whose last block is `last`.
    #[cold]
    pub(super) fn incident(&mut self, last: Counter) -> Option<Incident> {
        let start = self.start_of(last);
        self.incident_at(start)
    }

    fn incident_at(&self, index: Counter) -> Option<Incident> {
        Some(Incident { queue: self.id, index, pi: self.pi(), request: self.read_back(index)?.0 })
    }

    /// The oldest request that is not known to have ended. If it is unsignalled, it may have.
    #[cold]
    pub(super) fn oldest(&self) -> Option<Incident> {
        self.incident_at(self.ci).filter(|_| self.ci != self.pi())
    }

    /// Logs the WQEs from `start` up to the producer index.
    #[cold]
    pub(super) fn trace_from(&self, mut start: Counter) {
        while self.pi().is_after(start)
            && let Some((request, blocks)) = self.read_back(start)
        {
            tracing::trace!(queue = %self.id, index = %start, %request, cqe = request.flags.cqe, "WQE");
            start += blocks;
        }
    }
}

impl QueueGroup {
    /// The state of each queue as text: its indices, its counters, its last failure and its oldest
    /// unfinished request. Hardware adds its own indices, error counters and recent events. It
    /// holds no token.
    pub fn dump(&self) -> String {
        self.dump_queues() + &self.provider.dump()
    }

    fn dump_queues(&self) -> String {
        let mut text = String::new();
        for Queue { send, receive, address, jetty, .. } in &self.queues {
            let (state, ci, pi, depth) = (send.state, send.ci, send.pi(), send.ring.depth().get());
            let receives = receive.as_ref().map_or(0, super::receive::ReceiveQueue::posted);
            let _infallible = writeln!(
                text,
                "queue {} at {}: {state:?}, ci {ci}, pi {pi}, {} of {depth} blocks in use, {} failures, {receives} receives posted",
                send.id,
                address.eid,
                pi - ci,
                send.failures,
            );
            if let Some(view) = jetty.describe() {
                let _infallible = writeln!(text, "  on the device: {view}");
            }
            if let Some((status, request)) = send.last_failure.as_deref() {
                let _infallible = writeln!(text, "  last failure: {status}; it was {request}");
            }
            if let Some(oldest) = send.oldest() {
                let _infallible = writeln!(text, "  oldest unfinished: {}", oldest.request);
            }
        }
        let (sent, received) = (self.send_cq.ci(), self.receive_cq.ci());
        let waiting = self.completions.len() + self.messages.len();
        let _infallible = writeln!(
            text,
            "  send CQ ci {sent}, receive CQ ci {received}, {waiting} completions not yet polled"
        );
        text
    }

    /// Gives a time-out the request that it was waiting behind: that of the queue at `index`, or of
    /// the first queue that has one.
    #[cold]
    pub(super) fn blame(&self, mut error: Error, index: Option<usize>) -> Error {
        if let Error::TimedOut { oldest, .. } = &mut error {
            let suspects = index.map_or(&self.queues[..], |index| &self.queues[index..=index]);
            *oldest = suspects.iter().find_map(|queue| queue.send.oldest()).map(Box::new);
        }
        error
    }
}

impl<G: BorrowMut<QueueGroup>> QueuePair<G> {
    /// The state of the queue, and of any that share its CQs; see [`QueueGroup::dump`].
    pub fn dump(&self) -> String {
        self.group.borrow().dump()
    }

    /// The same without what is said of the whole device.
    pub(crate) fn dump_queues(&self) -> String {
        self.group.borrow().dump_queues()
    }
}
