//! The driver's end of a completion ring.
//!
//! The entry at `ci` is new when its owner bit is that of the current lap. The device writes that
//! bit last, and reuses an entry only after the consumer index has passed it.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::cq::layout::{Cqe, Head};
use crate::doorbell::{Arm, ArmDoorbell, CQ_INDEX_MASK, Record, barrier};
use crate::error::Result;
use crate::hint::rare;
use crate::mapping::{Ring, Slot};
use crate::provider::CqParts;
use crate::sqe::{Counter, Depth, Id};

/// A CQE in its ring, as the words in which it is copied.
pub(super) type CqeSlot = Slot<[u64; 8]>;

impl CqeSlot {
    /// Writes the first `WORDS` of an entry, the very first last.
    #[inline(always)]
    pub(crate) fn publish<const WORDS: usize>(&self, cqe: Cqe) {
        let [head, body @ ..] = cqe.to_words();
        for (index, word) in body.into_iter().enumerate().take(WORDS - 1) {
            self.write(1 + index, word);
        }
        // Pairs with `head`, so that whoever sees this one never reads an older body.
        self.first_word().store(head, Release);
    }

    /// A copy of the whole entry.
    #[inline(always)]
    pub(crate) fn copy(&self) -> Cqe {
        Cqe::from_words(std::array::from_fn(|word| self.read(word)))
    }

    /// The first word. If its owner bit is new, [`barrier::consume`] must come before any use.
    #[inline(always)]
    pub(crate) fn head(&self) -> Head {
        self.first_word().load(Acquire).into()
    }
}

pub(crate) struct CompletionRing {
    ring: Ring<[u64; 8]>,
    ci: Counter,
    /// The owner bit of a new entry on this lap, and the queue that it is expected to be for.
    expected: Head,
    record: Record,
    arm: Option<ArmDoorbell>,
    id: Id,
    acknowledgements: u8,
}

impl CompletionRing {
    pub(crate) fn new(parts: CqParts, depth: Depth) -> Result<Self> {
        let CqParts { id, ring, first, record, arm } = parts;
        Ok(Self {
            ring: Ring::new(ring, depth)?,
            ci: first,
            expected: Head::new().with_owner(depth.owner(first)),
            record,
            arm,
            id,
            acknowledgements: 0,
        })
    }

    pub(crate) fn depth(&self) -> Depth {
        self.ring.depth()
    }

    pub(crate) fn id(&self) -> Id {
        self.id
    }

    pub(crate) fn ci(&self) -> Counter {
        self.ci
    }

    /// Those of the ring and of its record.
    pub(crate) fn addresses(&self) -> (u64, u64) {
        (self.ring.addr(), self.record.addr())
    }

    /// The head of a plain success of the expected queue, but for its `entry_idx`.
    #[inline(always)]
    pub(crate) fn expected(&self) -> Head {
        self.expected
    }

    #[inline(always)]
    pub(crate) fn expect(&mut self, queue: Id) {
        self.expected.set_local_id_low(queue.get() as u16);
    }

    /// The next `most` slots of this lap, new or not.
    #[inline(always)]
    pub(crate) fn upcoming(&self, most: usize) -> &[CqeSlot] {
        self.ring.slots().run(self.ci, most)
    }

    /// Gives `count` entries of this lap back to the device.
    #[inline(always)]
    pub(crate) fn advance(&mut self, count: u32) {
        let ci = self.ci + count;
        self.ci = ci;
        if self.ring.depth().index(ci) == 0 {
            rare();
            self.expected.set_owner(!self.expected.owner());
        }
        self.record.consumed(ci);
    }

    #[inline(always)]
    pub(crate) fn has_entry(&self) -> bool {
        self.ring.slot(self.ci).head().owner() == self.expected.owner()
    }

    /// Whether there is an entry, after giving a software device a turn if there was none.
    #[inline(always)]
    pub(crate) fn look(&mut self) -> bool {
        self.has_entry() || {
            self.record.starved();
            self.has_entry()
        }
    }

    /// Copies out the next entry, if it is new.
    #[inline(always)]
    pub(crate) fn peek(&self) -> Option<Cqe> {
        self.has_entry().then(|| {
            barrier::consume();
            self.ring.slot(self.ci).copy()
        })
    }

    /// [`Self::peek`], and gives the slot back.
    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<Cqe> {
        self.peek().inspect(|_| self.advance(1))
    }

    /// Notes that this CQ's events were acknowledged.
    pub(crate) fn acknowledged(&mut self) {
        self.acknowledgements = self.acknowledgements.wrapping_add(1);
    }

    /// Asks for one event at the next entry.
    pub(crate) fn arm(&mut self, solicited_only: bool) {
        if let Some(doorbell) = &mut self.arm {
            let arm = Arm::new()
                .with_ci(self.ci.0 & CQ_INDEX_MASK)
                .with_solicited_only(solicited_only)
                .with_sequence(self.acknowledgements.wrapping_add(1) % 4)
                .with_cq(self.id);
            doorbell.ring(arm);
        }
    }
}
