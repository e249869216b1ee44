//! The sender's side of messages: one queue's channel to one inbox.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::Halt;
use super::courier::Courier;
use super::inbox::{Alarm, Channel, Claim, Inbox};
use super::node::raise;
use super::origin::Origin;
use super::shm::{Generation, Shm};
use super::traffic::Tally;
use super::windows::{KnownWay, Way};
use super::wire::{Answer, Ask, Line, Parcel};
use crate::cq::Status;
use crate::sqe::Depth;

pub(super) struct Outbox {
    pub(super) known: KnownWay,
    pub(super) tally: Arc<Tally>,
    pub(super) courier: Courier,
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
        let number = Some(head.channel).filter(|&number| number != Claim::WITHDRAWN)?;
        Some(Self {
            known: way.into(),
            tally,
            generation: Arc::new(inbox.shm.header.generation.clone()),
            checked_generation: u64::MAX,
            courier: Courier::new(inbox, channel, number),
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
            origin.check_route(way.eid, self.courier.header())?;
            self.checked_generation = generation;
        }
        Ok(())
    }

    /// Whether the receiver is known to be still there.
    #[inline(always)]
    pub(super) fn is_current(&self) -> bool {
        self.courier.header().generation.get() == self.checked_generation
    }

    /// Raises the receiver's event after a delivery, if it has asked for that.
    ///
    /// The alarm is left set: were a sender to clear it and then stop, no other would raise it.
    #[inline(always)]
    pub(super) fn announce(&mut self, solicited: bool) {
        let alarm = self.courier.alarm();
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
