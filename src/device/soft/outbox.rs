//! The sender's side of messages: one queue's channel to one inbox.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::Halt;
use super::completions::ALL_WORDS;
use super::inbox::{Alarm, Channel, Claim, Inbox, Offer};
use super::node::raise;
use super::origin::Origin;
use super::shm::{Generation, Shm};
use super::traffic::Tally;
use super::windows::{KnownWay, Way};
use super::wire::{Answer, Ask, Line, Parcel};
use crate::cq::{Cqe, Status};
use crate::mapping::SharedBytes;
use crate::sqe::{Counter, Depth};

/// How many messages ahead a stream fetches the lines that it will need.
const AHEAD: u32 = 8;

/// An offer that nobody has taken.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    pub(super) offer: Offer,
    /// The claim that it would replace.
    earlier: Claim,
}

pub(super) struct Outbox {
    pub(super) known: KnownWay,
    pub(super) tally: Arc<Tally>,
    inbox: Inbox,
    channel: Channel,
    number: u32,
    /// No offer before this one is open.
    next: Counter,
    /// The offer last read. Each is read after the send before it, when nobody waits for its line.
    offer: Offer,
    /// The inbox's, for as long as the path is to know of it.
    generation: Arc<Generation>,
    checked_generation: u64,
    events: Option<OwnedFd>,
    raised: u64,
    /// The receiver keeps the channel for as long as this is open.
    _line: Line,
}

impl Outbox {
    pub(super) fn open(way: Way, origin: &mut Origin) -> Result<Self, Halt> {
        let device = origin.node.paths.lock().to(way.tpn, way.eid)?.device;
        let (parcel, _) =
            origin.calls.call(&origin.node, device, Ask::Channel(way.key), [].as_slice().into())?;
        let outbox = origin
            .calls
            .take_line(device)
            .and_then(|line| Self::map(way, parcel, line, origin.tally(way.eid)));
        let outbox = outbox.ok_or(Status::RemoteUnsupportedRequest)?;
        origin.node.paths.lock().to(way.tpn, way.eid)?.remember_inbox(&outbox.generation);
        Ok(outbox)
    }

    fn map(
        way: Way,
        Parcel { head, fds, .. }: Parcel<Answer>,
        line: Line,
        tally: Arc<Tally>,
    ) -> Option<Self> {
        let depth = Depth::new("inbox", head.len.try_into().ok()?, Depth::MAX_QUEUE).ok()?;
        let mut fds = fds.into_iter();
        let mut map = || {
            Shm::open(fds.next()?)
                .inspect_err(|error| tracing::error!(%error, "cannot map an inbox"))
                .ok()
        };
        let (inbox, channel) = (Inbox::new(map()?, depth).ok()?, Channel::new(map()?, depth).ok()?);
        Some(Self {
            known: way.into(),
            next: Counter(inbox.claim(Counter(0)).turn()) + 1,
            offer: inbox.offer(Counter(0)),
            tally,
            generation: Arc::new(inbox.shm.header.generation.clone()),
            checked_generation: u64::MAX,
            inbox,
            channel,
            number: Some(head.channel).filter(|&number| number != Claim::WITHDRAWN)?,
            events: fds.next(),
            raised: 0,
            _line: line,
        })
    }

    /// Checks that the receiver is still there, and within reach.
    #[inline]
    pub(super) fn check(&mut self, origin: &Origin) -> Result<(), Status> {
        let (generation, way) = (self.generation.get(), self.known.way);
        if generation != self.checked_generation {
            origin.node.paths.lock().to(way.tpn, way.eid)?;
            if generation == 0 {
                return Err(Status::RemoteAccessAbort);
            }
            origin.check_route(way.eid, &self.inbox.shm.header)?;
            self.checked_generation = generation;
        }
        Ok(())
    }

    /// Whether the receiver is known to be still there.
    #[inline(always)]
    pub(super) fn is_current(&self) -> bool {
        self.inbox.shm.header.generation.get() == self.checked_generation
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
            if self.offer.turn() != self.next.0 {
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
        self.channel.body(Counter(offer.turn()), len)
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

    /// Raises the receiver's event after a delivery, if it has asked for that.
    ///
    /// The alarm is left set: were a sender to clear it and then stop, no other would raise it.
    #[inline(always)]
    pub(super) fn announce(&mut self, solicited: bool) {
        let alarm = self.inbox.shm.header.armed.load(SeqCst);
        if alarm != 0 {
            self.sound(alarm, solicited);
        }
    }

    #[cold]
    fn sound(&mut self, alarm: u64, solicited: bool) {
        if alarm != self.raised && (solicited || !Alarm::from(alarm).solicited_only()) {
            self.raised = alarm;
            self.events.iter().for_each(raise);
        }
    }
}
