//! The device's end of a completion ring.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use zerocopy::transmute;

use crate::cq::Entry;
use crate::cq::layout::Head;
use crate::doorbell::CQ_INDEX_MASK;
use crate::error::Result;
use crate::mapping::{Mapped, Mapping, Ring};
use crate::sqe::{Counter, Depth};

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
    pub(super) fn push(&mut self, entry: &Entry) {
        let owner = self.ring.depth().owner(self.pi);
        let [head, body @ ..]: [u64; 8] = transmute!(Entry { owner, ..*entry }.encode());
        let slot = self.ring.slot(self.pi);
        for (index, word) in body.into_iter().enumerate() {
            slot.write(1 + index, word);
        }
        // Pairs with the driver's load of the head, so that it never reads an older body.
        slot.first_word().store(head, Release);
        self.pi += 1;
    }
}
