//! A ring for one producer and one consumer, who share no index: a slot's valid bit says whose it is.
//!
//! The producer writes the body, then a head with the bit. The consumer reads them, then zeroes the
//! head. Each of those two stores releases the slot to the other side's acquiring load. Every word
//! is atomic, so no mistake here could be undefined behaviour.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::doorbell::barrier::prefetch_for_write;
use crate::shim::AtomicU64;

pub(super) const BODY_WORDS: usize = 15;
const VALID: u64 = 1 << 15;
/// Enough slots to hide a miss to a distant core. Much further, and the consumer takes lines that the
/// producer is still writing.
const READ_AHEAD: usize = 8;

pub(super) type Body = [AtomicU64; BODY_WORDS];

#[derive(Default)]
#[repr(C, align(128))]
struct Slot {
    head: AtomicU64,
    body: Body,
}

/// The two ends of an empty ring of `N` slots, a power of two.
pub(super) fn ring<const N: usize>() -> (Producer<N>, Consumer<N>) {
    let slots = Arc::new(std::array::from_fn(|_| Slot::default()));
    (Producer { slots: slots.clone(), cursor: 0, free: N }, Consumer { slots, cursor: 0 })
}

pub(super) struct Producer<const N: usize> {
    slots: Arc<[Slot; N]>,
    cursor: usize,
    /// The slots from the cursor on that are known to be free.
    free: usize,
}

impl<const N: usize> Producer<N> {
    /// Whether the next `count` slots are free, without a look at the ring.
    #[inline(always)]
    pub(super) fn knows_room(&self, count: usize) -> bool {
        self.free >= count
    }

    /// Whether the next `count` slots, at most `N`, are free. They are freed in order, so the last tells.
    #[inline(always)]
    pub(super) fn has_room(&mut self, count: usize) -> bool {
        if self.knows_room(count) {
            return true;
        }
        let is_free = self.slots[(self.cursor + count - 1) % N].head.load(Acquire) & VALID == 0;
        if is_free {
            self.free = count;
        }
        is_free
    }

    /// The body of the next slot, which must be free.
    #[inline(always)]
    pub(super) fn body(&self) -> &Body {
        &self.slots[self.cursor % N].body
    }

    /// Hands over that slot.
    #[inline(always)]
    pub(super) fn push(&mut self, head: u64) {
        self.slots[self.cursor % N].head.store(head | VALID, Release);
        (self.cursor, self.free) = ((self.cursor + 1) % N, self.free.saturating_sub(1));
    }
}

pub(super) struct Consumer<const N: usize> {
    slots: Arc<[Slot; N]>,
    cursor: usize,
}

impl<const N: usize> Consumer<N> {
    /// The head and body of the next message, which stays the next until [`Self::pop`].
    #[inline(always)]
    pub(super) fn peek(&self) -> Option<(u64, &Body)> {
        let slot = &self.slots[self.cursor % N];
        let head = slot.head.load(Acquire);
        (head & VALID != 0).then_some((head, &slot.body))
    }

    /// Starts to take over the line of a coming message, so that misses overlap and freeing it costs
    /// no second one.
    #[inline(always)]
    pub(super) fn read_ahead(&self) {
        prefetch_for_write(&self.slots[(self.cursor + READ_AHEAD) % N].head);
    }

    /// Frees the message that [`Self::peek`] has found.
    #[inline(always)]
    pub(super) fn pop(&mut self) {
        self.slots[self.cursor % N].head.store(0, Release);
        self.cursor = (self.cursor + 1) % N;
    }
}
