//! The device's end of a completion ring.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use zerocopy::FromZeros;

use crate::cq::Cqe;
use crate::cq::layout::Head;
use crate::doorbell::CQ_INDEX_MASK;
use crate::error::Result;
use crate::mapping::{Mapped, Mapping, Ring};
use crate::sqe::{Counter, Depth, Id};

/// A successful send CQE of a queue, to be filled in.
#[inline(always)]
pub(super) fn blank_cqe(queue: Id) -> Cqe {
    let mut cqe = Cqe { head: Head::new().with_is_jetty(true), ..Cqe::new_zeroed() };
    cqe.set_local_id(queue);
    cqe
}

pub(super) struct CqWriter {
    ring: Ring<[u64; 8]>,
    record: Mapped<AtomicU32>,
    pi: Counter,
    /// Entries before this are known to be free.
    limit: Counter,
}

impl CqWriter {
    /// Sets the ring and its record up as if `first` entries had been written and consumed.
    pub(super) fn new(
        ring: Mapping,
        record: &Mapping,
        depth: Depth,
        first: Counter,
    ) -> Result<Self> {
        let (ring, record) = (Ring::new(ring, depth)?, Mapped::<AtomicU32>::new(record, 0)?);
        for at in (1..=depth.get()).map(|back| first - back).filter(|&at| depth.owner(at)) {
            ring.slot(at).write(0, Head::new().with_owner(true));
        }
        record.store(first.0 & CQ_INDEX_MASK, Relaxed);
        Ok(Self { ring, record, pi: first, limit: first })
    }

    #[inline(always)]
    pub(super) fn pi(&self) -> Counter {
        self.pi
    }

    /// Hardware would overwrite a full ring. This device waits instead.
    #[inline(always)]
    pub(super) fn has_room(&mut self) -> bool {
        self.pi != self.limit || self.find_room()
    }

    #[cold]
    fn find_room(&mut self) -> bool {
        let unconsumed = (self.pi - self.record.load(Acquire)).0 & CQ_INDEX_MASK;
        self.limit = self.pi + self.ring.depth().get().saturating_sub(unconsumed);
        self.pi != self.limit
    }

    /// Writes an entry, for which there is room, with this lap's owner bit.
    #[inline(always)]
    pub(super) fn push(&mut self, cqe: Cqe) {
        let (pi, head) = (self.pi, cqe.head);
        self.ring
            .slot(pi)
            .publish(Cqe { head: head.with_owner(self.ring.depth().owner(pi)), ..cqe });
        self.pi = pi + 1;
    }
}
