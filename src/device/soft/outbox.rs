//! The sender's side of messages: one queue's channel to one inbox.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use super::Halt;
use super::inbox::{Alarm, Channel, Inbox, Offer};
use super::node::raise;
use super::origin::Origin;
use super::shm::{Generation, Shm};
use super::traffic::Tally;
use super::windows::Way;
use super::wire::{Answer, Ask, Line, Parcel};
use crate::cq::{Cqe, Status};
use crate::mapping::SharedBytes;
use crate::sqe::{Counter, Depth};

pub(super) struct Outbox {
    pub(super) way: Way,
    pub(super) tally: Arc<Tally>,
    inbox: Inbox,
    channel: Channel,
    number: u32,
    /// No offer before this one is open.
    next: Counter,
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
        // The turns may stand anywhere, but no open offer is a lap or more behind any other.
        let some_turn = Offer::from(inbox.offer(Counter(0)).load(Acquire)).turn();
        Some(Self {
            way,
            tally,
            generation: Arc::new(inbox.shm.header.generation.clone()),
            checked_generation: u64::MAX,
            inbox,
            channel,
            number: Some(head.channel).filter(|number| (1..Offer::CLOSED).contains(number))?,
            next: Counter(some_turn) - (depth.get() - 1),
            events: fds.next(),
            raised: 0,
            _line: line,
        })
    }

    /// Checks that the receiver is still there, and within reach.
    #[inline]
    pub(super) fn check(&mut self, origin: &Origin) -> Result<(), Status> {
        let generation = self.generation.get();
        if generation != self.checked_generation {
            origin.node.paths.lock().to(self.way.tpn, self.way.eid)?;
            if generation == 0 {
                return Err(Status::RemoteAccessAbort);
            }
            origin.check_route(self.way.eid, &self.inbox.shm.header)?;
            self.checked_generation = generation;
        }
        Ok(())
    }

    /// Whether the receiver is known to be still there.
    pub(super) fn is_current(&self) -> bool {
        self.generation.get() == self.checked_generation
    }

    /// The first open offer, if there is one.
    #[inline(always)]
    pub(super) fn first_offer(&mut self) -> Option<Offer> {
        let depth = self.inbox.depth().get();
        // A bound, against a peer that keeps the offers moving; the caller will look again.
        for _ in 0..3 * depth {
            let offer = Offer::from(self.inbox.offer(self.next).load(Acquire));
            match Counter(offer.turn()) {
                turn if turn == self.next && offer.taker() == Offer::OPEN => return Some(offer),
                turn if turn == self.next => self.next += 1,
                turn if turn == self.next - depth => return None,
                // Others have used whole laps. No open offer is a lap or more behind this one.
                turn => self.next = turn - (depth - 1),
            }
        }
        None
    }

    /// The place for a body that is too long for its envelope.
    #[inline(always)]
    pub(super) fn body(&self, offer: Offer, len: usize) -> Option<&SharedBytes> {
        self.channel.body(Counter(offer.turn()), len)
    }

    /// Takes `offer` for `envelope` and any body, unless another sender gets there first.
    #[inline(always)]
    pub(super) fn take(&mut self, offer: Offer, envelope: Cqe) -> bool {
        let turn = Counter(offer.turn());
        self.channel.envelopes.slot(turn).publish(envelope);
        // Publishes the cell; and, being sequentially consistent, comes before the look at the alarm.
        let taken = offer.with_taker(self.number).into();
        let won =
            self.inbox.offer(turn).compare_exchange(offer.into(), taken, SeqCst, Relaxed).is_ok();
        if won {
            self.channel.send_express(turn, envelope);
        }
        self.next = turn + 1;
        won
    }

    /// Raises the receiver's event after a delivery, if it has asked for that.
    ///
    /// The alarm is left set: were a sender to clear it and then stop, no other would raise it.
    #[inline]
    pub(super) fn announce(&mut self, solicited: bool) {
        let alarm = self.inbox.shm.header.armed.load(SeqCst);
        if alarm != 0 && alarm != self.raised && (solicited || !Alarm::from(alarm).solicited_only())
        {
            self.raised = alarm;
            self.events.iter().for_each(raise);
        }
    }
}
