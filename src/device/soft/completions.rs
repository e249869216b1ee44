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

/// The words of a CQE that a send queue uses: as far as the byte count.
pub(super) const SEND_WORDS: usize = 3;
/// All the words of a CQE.
pub(super) const ALL_WORDS: usize = 8;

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
    /// Entries before this are known to be free, and to be of one lap.
    limit: Counter,
    /// The owner bit of that lap.
    lap: Head,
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
        Ok(Self { ring, record, pi: first, limit: first, lap: Head::new() })
    }

    #[inline(always)]
    pub(super) fn pi(&self) -> Counter {
        self.pi
    }

    /// Hardware would overwrite a full ring. This device waits instead.
    #[inline(always)]
    pub(super) fn has_room(&mut self) -> bool {
        self.has_known_room() || self.find_room()
    }

    #[inline(always)]
    pub(super) fn has_known_room(&self) -> bool {
        self.pi != self.limit
    }

    #[cold]
    fn find_room(&mut self) -> bool {
        let (pi, depth) = (self.pi, self.ring.depth());
        let unconsumed = (pi - self.record.load(Acquire)).0 & CQ_INDEX_MASK;
        self.limit = pi + depth.get().saturating_sub(unconsumed).min(depth.rest_of_lap(pi) as u32);
        self.lap = Head::new().with_owner(depth.owner(pi));
        self.has_known_room()
    }

    /// Writes an entry, for which there is room, with this lap's owner bit in place of its clear one.
    /// Only its first `WORDS` are written: a ring that never uses the rest keeps them zero.
    #[inline(always)]
    pub(super) fn push<const WORDS: usize>(&mut self, cqe: Cqe) {
        let (pi, head) = (self.pi, { cqe.head }.into_bits() | self.lap.into_bits());
        self.ring.slot(pi).publish::<WORDS>(Cqe { head: head.into(), ..cqe });
        self.pi = pi + 1;
    }
}
