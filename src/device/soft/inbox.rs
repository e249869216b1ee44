//! The shared memory through which messages pass.
//!
//! The receiver's *inbox* has an offer for each posted receive, and a claim for each offer. Each
//! sending queue has a *channel* of its own, with a cell for each offer. A sender fills its cell
//! first, and then claims the offer with one compare and swap. So a sender that dies or stops at any
//! point holds nothing that another needs, and only the receiver's process ever writes to its
//! buffers and its CQ.
//!
//! Having claimed an offer, a sender also writes an *express* copy of its envelope. A receiver with
//! only one sender watches those instead of the claims, which then never leave the sender's cache:
//! a short message moves one cache line.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use bitfield_struct::bitfield;

use super::completions::ALL_WORDS;
use super::shm::Shm;
use crate::cq::Cqe;
use crate::doorbell::barrier;
use crate::error::Result;
use crate::mapping::{Ring, SharedBytes};
use crate::sqe::{Counter, Depth};

/// The longest message.
pub(super) const MAX_MESSAGE: usize = super::Config::LIMITS.max_message as usize;

/// A posted receive, as senders see it. Only the receiver writes it.
#[bitfield(u64)]
pub(super) struct Offer {
    /// Its place in the inbox's sequence.
    pub(super) turn: u32,
    /// The longest message that it takes.
    #[bits(17)]
    pub(super) room: u32,
    /// The receive's slot, which no other that is undelivered has. Bodies go by this, so that they
    /// cycle through only as much memory as the receives that are posted.
    #[bits(15)]
    pub(super) slot: u16,
}

const _: () = assert!(MAX_MESSAGE < 1 << 17 && Depth::MAX_QUEUE <= 1 << 15);

/// The last offer that was taken in one place of the ring. Offers are taken in order.
#[bitfield(u64)]
pub(super) struct Claim {
    pub(super) turn: u32,
    /// The number of the channel that holds its message, or [`Claim::WITHDRAWN`].
    pub(super) taker: u32,
}

impl Claim {
    pub(super) const WITHDRAWN: u32 = 0;
}

/// What the receiver asks of senders, in its inbox's header. 0 asks nothing.
#[bitfield(u64)]
pub(super) struct Alarm {
    pub(super) solicited_only: bool,
    /// Differs from one arming to the next, so that a sender raises the event once for each.
    #[bits(63)]
    pub(super) number: u64,
}

pub(super) struct Inbox {
    pub(super) shm: Shm,
    offers: Ring<u64>,
    claims: Ring<u64>,
}

impl Inbox {
    pub(super) fn bytes(depth: Depth) -> usize {
        depth.get() as usize * (size_of::<Offer>() + size_of::<Claim>())
    }

    pub(super) fn new(shm: Shm, depth: Depth) -> Result<Self> {
        let half = Self::bytes(depth) / 2;
        let claims = Ring::new(shm.data.part(half, half)?, depth)?;
        Ok(Self { offers: Ring::new(shm.data.clone(), depth)?, claims, shm })
    }

    /// Makes a new inbox look as if a lap of offers before `first` had been withdrawn.
    pub(super) fn start_at(&self, first: Counter) {
        for turn in (1..=self.depth().get()).map(|back| first - back) {
            self.make_offer(turn, 0, 0);
            let claim = Claim::new().with_turn(turn.0).with_taker(Claim::WITHDRAWN);
            self.claims.slot(turn).first_word().store(claim.into(), Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn depth(&self) -> Depth {
        self.offers.depth()
    }

    /// The latest offer in the place of `turn`.
    #[inline(always)]
    pub(super) fn offer(&self, turn: Counter) -> Offer {
        self.offers.slot(turn).first_word().load(Acquire).into()
    }

    #[inline(always)]
    pub(super) fn prefetch_offer(&self, turn: Counter) {
        barrier::prefetch(self.offers.slot(turn));
    }

    #[inline(always)]
    pub(super) fn make_offer(&self, turn: Counter, slot: u16, room: u32) {
        let offer = Offer::new().with_turn(turn.0).with_slot(slot).with_room(room);
        // Pairs with `offer`, or a sender could refill a cell that is still being read.
        self.offers.slot(turn).first_word().store(offer.into(), Release);
    }

    /// The latest claim in the place of `turn`.
    #[inline(always)]
    pub(super) fn claim(&self, turn: Counter) -> Claim {
        self.claims.slot(turn).first_word().load(Acquire).into()
    }

    /// Takes the offer that is a lap after `earlier`, unless another gets there first.
    #[inline(always)]
    pub(super) fn take(&self, earlier: Claim, taker: u32) -> bool {
        let turn = Counter(earlier.turn()) + self.depth().get();
        let claim = Claim::new().with_turn(turn.0).with_taker(taker);
        // Publishes the cell; and, being sequentially consistent, comes before the look at the alarm.
        let word = self.claims.slot(turn).first_word();
        word.compare_exchange(earlier.into(), claim.into(), SeqCst, Relaxed).is_ok()
    }
}

/// One sender's cells: a ring of envelopes, which are CQEs in the making; a ring of their express
/// copies; then the bodies.
pub(super) struct Channel {
    shm: Shm,
    pub(super) envelopes: Ring<[u64; 8]>,
    express: Ring<[u64; 8]>,
}

impl Channel {
    pub(super) fn bytes(depth: Depth) -> usize {
        depth.get() as usize * 2 * MAX_MESSAGE
    }

    pub(super) fn new(shm: Shm, depth: Depth) -> Result<Self> {
        let ring = depth.get() as usize * size_of::<Cqe>();
        let express = Ring::new(shm.data.part(ring, ring)?, depth)?;
        Ok(Self { envelopes: Ring::new(shm.data.clone(), depth)?, express, shm })
    }

    /// The receiver fills in the entry's slot and queue, so those fields can hold the turn.
    #[inline(always)]
    pub(super) fn send_express(&self, turn: Counter, envelope: Cqe) {
        let head = { envelope.head }
            .with_entry_idx(turn.0 as u16)
            .with_local_id_low((turn.0 >> 16) as u16);
        self.express.slot(turn).publish::<ALL_WORDS>(Cqe { head, ..envelope });
    }

    /// Starts to fetch the line of an express envelope, for its sender or else its receiver.
    #[inline(always)]
    pub(super) fn prefetch_express(&self, turn: Counter, to_write: bool) {
        let slot = self.express.slot(turn);
        if to_write { barrier::prefetch_for_write(slot) } else { barrier::prefetch(slot) }
    }

    #[inline(always)]
    pub(super) fn express(&self, turn: Counter) -> Option<Cqe> {
        let slot = self.express.slot(turn);
        let head = slot.head();
        let is_due = head.receive()
            && u32::from(head.local_id_low()) << 16 | u32::from(head.entry_idx()) == turn.0;
        is_due.then(|| slot.copy())
    }

    /// The place for a body of `len` bytes, by its receive's slot. Bodies of each power of two lie
    /// together, so that short messages touch few pages.
    #[inline]
    pub(super) fn body(&self, slot: u16, len: usize) -> Option<&SharedBytes> {
        let (depth, stride) =
            (self.envelopes.depth(), len.next_power_of_two().max(2 * size_of::<Cqe>()));
        self.shm
            .data
            .bytes()
            .get((depth.get() as usize + depth.index(Counter(slot.into()))) * stride, len)
    }
}
