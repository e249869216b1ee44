//! The shared memory through which messages pass.
//!
//! The receiver's *inbox* is a ring of offers, one for each posted receive. Each sending queue has
//! a *channel* of its own, with a cell for each offer. A sender fills its cell first, and then takes
//! the offer with one compare and swap. So a sender that dies or stops at any point holds nothing
//! that another needs, and only the receiver's process ever writes to its buffers and its CQ.
//!
//! Having taken an offer, a sender also writes an *express* copy of its envelope. A receiver with
//! only one sender watches those instead of the offers, so a short message moves one cache line.

use std::sync::atomic::AtomicU64;

use bitfield_struct::bitfield;

use super::shm::Shm;
use crate::cq::Cqe;
use crate::error::Result;
use crate::mapping::{Ring, SharedBytes};
use crate::sqe::{Counter, Depth};

/// The longest message.
pub(super) const MAX_MESSAGE: usize = super::Config::LIMITS.max_message as usize;

/// A posted receive, as senders see it.
#[bitfield(u64)]
#[derive(PartialEq, Eq)]
pub(super) struct Offer {
    /// Its place in the inbox's sequence.
    pub(super) turn: u32,
    /// The longest message that it takes.
    #[bits(17)]
    pub(super) room: u32,
    /// [`Offer::OPEN`], [`Offer::CLOSED`], or the channel that holds its message.
    #[bits(15)]
    pub(super) taker: u32,
}

impl Offer {
    pub(super) const OPEN: u32 = 0;
    pub(super) const CLOSED: u32 = (1 << 15) - 1;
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
}

impl Inbox {
    pub(super) fn bytes(depth: Depth) -> usize {
        depth.get() as usize * size_of::<Offer>()
    }

    pub(super) fn new(shm: Shm, depth: Depth) -> Result<Self> {
        Ok(Self { offers: Ring::new(shm.data.clone(), depth)?, shm })
    }

    #[inline(always)]
    pub(super) fn depth(&self) -> Depth {
        self.offers.depth()
    }

    #[inline(always)]
    pub(super) fn offer(&self, turn: Counter) -> &AtomicU64 {
        self.offers.slot(turn).first_word()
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
        self.express.slot(turn).publish(Cqe { head, ..envelope });
    }

    #[inline(always)]
    pub(super) fn express(&self, turn: Counter) -> Option<Cqe> {
        let slot = self.express.slot(turn);
        let head = slot.head();
        let is_due = head.receive()
            && u32::from(head.local_id_low()) << 16 | u32::from(head.entry_idx()) == turn.0;
        is_due.then(|| slot.copy())
    }

    /// The place for a body of `len` bytes. Bodies of each power of two lie together, so that short
    /// messages touch few pages.
    #[inline]
    pub(super) fn body(&self, turn: Counter, len: usize) -> Option<&SharedBytes> {
        let (depth, stride) =
            (self.envelopes.depth(), len.next_power_of_two().max(2 * size_of::<Cqe>()));
        self.shm.data.bytes().get((depth.get() as usize + depth.index(turn)) * stride, len)
    }
}
