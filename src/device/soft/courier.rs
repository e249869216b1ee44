//! A sender's steps for one message: find an open offer, fill its cell, claim it, send it express.

use std::sync::atomic::Ordering::SeqCst;

use super::completions::ALL_WORDS;
use super::inbox::{Channel, Claim, Inbox, Offer};
use super::shm::Header;
use crate::cq::Cqe;
use crate::mapping::SharedBytes;
use crate::shim::{self, fence};
use crate::sqe::Counter;

/// How many messages ahead a stream fetches the lines that it will need.
const AHEAD: u32 = 8;

/// An offer that nobody has taken.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    pub(super) offer: Offer,
    /// The claim that it would replace.
    earlier: Claim,
}

pub(super) struct Courier {
    inbox: Inbox,
    channel: Channel,
    number: u32,
    /// No offer before this one is open.
    next: Counter,
    /// The offer last read. Each is read after the send before it, when nobody waits for its line.
    offer: Offer,
}

impl Courier {
    /// That of the channel with this number.
    pub(super) fn new(inbox: Inbox, channel: Channel, number: u32) -> Self {
        let next = Counter(inbox.claim(Counter(0)).turn()) + 1;
        Self { next, offer: inbox.offer(next), inbox, channel, number }
    }

    /// That of the inbox.
    #[inline(always)]
    pub(super) fn header(&self) -> &Header {
        &self.inbox.shm.header
    }

    /// The first open offer, if there is one. With `QUICK` it looks only where it expects one.
    #[inline(always)]
    pub(super) fn opening<const QUICK: bool>(&mut self) -> Option<Opening> {
        let depth = self.inbox.depth().get();
        // A bound, against a peer that keeps the claims moving; the caller will look again.
        for _ in 0..if QUICK { 1 } else { 3 * depth } {
            let earlier = self.inbox.claim(self.next);
            if Counter(earlier.turn()) + depth != self.next {
                self.next = Counter(earlier.turn()) + 1;
                continue;
            }
            // While others send, turns may come full circle, and an old offer look current.
            if self.offer.turn() != self.next.0 || earlier.taker() != self.number {
                self.offer = self.inbox.offer(self.next);
            }
            return (self.offer.turn() == self.next.0)
                .then_some(Opening { offer: self.offer, earlier });
        }
        None
    }

    /// The place for a body that is too long for its envelope.
    #[inline(always)]
    pub(super) fn body(&self, offer: Offer, len: usize) -> Option<&SharedBytes> {
        self.channel.body(offer.slot(), len)
    }

    /// Takes an offer for `envelope` and any body, unless another sender gets there first.
    #[inline(always)]
    pub(super) fn take(&mut self, Opening { offer, earlier }: Opening, envelope: Cqe) -> bool {
        let turn = Counter(offer.turn());
        self.channel.envelopes.slot(turn).publish::<ALL_WORDS>(envelope);
        if !self.inbox.take(earlier, self.number) {
            return false;
        }
        self.channel.send_express(turn, envelope);
        self.channel.prefetch_express(turn + AHEAD, true);
        self.inbox.prefetch_offer(turn + 2 * AHEAD);
        (self.next, self.offer) = (turn + 1, self.inbox.offer(turn + 1));
        true
    }

    /// The receiver's alarm, as it stands after a message has been taken.
    #[inline(always)]
    pub(super) fn alarm(&self) -> u64 {
        if shim::IS_CHECKED {
            // The claim does this, being sequentially consistent, but the checker only knows fences.
            fence(SeqCst);
        }
        self.header().armed.load(SeqCst)
    }
}

#[cfg(test)]
mod tests {
    use super::super::roster::Roster;
    use super::super::shm::ShmFile;
    use super::{Channel, Counter, Courier};
    use crate::sqe::Depth;

    #[test]
    fn an_offer_from_a_full_circle_of_turns_ago_is_not_used() {
        let (depth, turn) = (Depth::new("ring", Depth::MIN, Depth::MIN).unwrap(), Counter(1));
        let roster = Roster::new(depth, turn).unwrap();
        let channel = Channel::new(ShmFile::create(Channel::bytes(depth)).unwrap().1, depth);
        let inbox = roster.inbox().unwrap();
        inbox.make_offer(turn, 1, 4096);
        let mut courier = Courier::new(roster.inbox().unwrap(), channel.unwrap(), 1);
        // What 2^32 messages from others leave behind.
        inbox.make_offer(turn, 2, 512);
        let offer = courier.opening::<true>().unwrap().offer;
        assert_eq!((offer.slot(), offer.room()), (2, 512));
    }
}
