//! The receiver's side of messages: from posted receives to offers, and from taken offers to CQEs.
//!
//! Both steps run on the queue's own thread, in the hooks of its receive doorbell and its CQ. A
//! sender's request completes without them.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use zerocopy::FromZeros;

use super::RECEIVE_SGES;
use super::completions::CqWriter;
use super::inbox::{Alarm, Channel, Inbox, MAX_MESSAGE, Offer};
use super::node::Node;
use super::shm::{Header, ShmFile};
use crate::cq::{Arrival, Cqe, Status};
use crate::doorbell::RQ_INDEX_MASK;
use crate::error::Result;
use crate::mapping::{Mapped, Mapping, Ring, Source};
use crate::sqe::{Counter, Depth, Id, Sge};

/// The device's own copy of a posted receive.
#[derive(Clone, Copy, Default)]
struct Fetched {
    slot: u16,
    sges: [Sge; RECEIVE_SGES],
}

struct Sender {
    channel: Channel,
    /// Once it has hung up: the turn by which all of its messages have been delivered.
    closed_at: Option<Counter>,
}

/// One receive queue.
pub(super) struct ReceiveUnit {
    id: Id,
    slots: Ring<[Sge; RECEIVE_SGES]>,
    /// Each note is the receive behind the offer with that turn.
    indices: Ring<u32, Fetched>,
    record: Mapped<AtomicU32>,
    ci: Counter,
    inbox: Inbox,
    file: ShmFile,
    offered: Counter,
    delivered: Counter,
    /// By channel number, less one.
    senders: Vec<Option<Sender>>,
    /// Whether the first sender has never had company, and so has taken every offer that was taken.
    is_solo: bool,
    /// Whether the last look for an express envelope found none.
    was_empty: bool,
}

impl ReceiveUnit {
    pub(super) fn new(
        id: Id,
        depth: Depth,
        first: Counter,
        [slots, indices, record]: [Mapping; 3],
    ) -> Result<Self> {
        let (file, shm) = ShmFile::create(Inbox::bytes(depth))?;
        let inbox = Inbox::new(shm, depth)?;
        for turn in (1..=depth.get()).map(|back| first - back) {
            inbox
                .offer(turn)
                .store(Offer::new().with_turn(turn.0).with_taker(Offer::CLOSED).into(), Relaxed);
        }
        Ok(Self {
            id,
            slots: Ring::new(slots, depth)?,
            indices: Ring::new(indices, depth)?,
            record: Mapped::new(&record, 0)?,
            ci: first,
            inbox,
            file,
            offered: first,
            delivered: first,
            senders: Vec::new(),
            is_solo: false,
            was_empty: false,
        })
    }

    pub(super) fn depth(&self) -> Depth {
        self.inbox.depth()
    }

    pub(super) fn header(&self) -> Header {
        self.inbox.shm.header.clone()
    }

    pub(super) fn file(&self) -> &ShmFile {
        &self.file
    }

    /// Makes an offer for each newly posted receive.
    #[inline]
    pub(super) fn fetch(&mut self) {
        let pi = self.ci.widen(self.record.load(Acquire), RQ_INDEX_MASK);
        while self.ci != pi && self.offered - self.delivered < self.depth().get() {
            let slot = Counter(self.indices.slot(self.ci).read(0));
            let place = self.slots.slot(slot);
            let sges =
                std::array::from_fn(|sge| Sge::new(place.read(2 * sge + 1), place.read(4 * sge)));
            let room = sges.iter().map(|sge| sge.len as usize).sum::<usize>().min(MAX_MESSAGE);
            *self.indices.note(self.offered) =
                Fetched { slot: self.depth().index(slot) as u16, sges };
            let offer = Offer::new().with_turn(self.offered.0).with_room(room as u32);
            self.inbox.offer(self.offered).store(offer.into(), Release);
            self.offered += 1;
            self.ci += 1;
        }
    }

    /// Completes the receives whose offers have been taken or closed. Unless it is `thorough`, it may
    /// miss a message whose sender has stopped just short of sending it express.
    #[inline(always)]
    fn deliver(&mut self, cq: &mut CqWriter, node: &Node, thorough: bool) {
        let mut is_last = false;
        while !is_last && self.delivered != self.offered && cq.has_room() {
            let turn = self.delivered;
            let found = match self.senders.as_slice() {
                [Some(Sender { channel, closed_at: None })] if self.is_solo && !thorough => {
                    let envelope = channel.express(turn);
                    // A message that was waited for goes to its waiter at once: looking for the next
                    // could mean fetching a line that its sender holds.
                    is_last = std::mem::replace(&mut self.was_empty, envelope.is_none());
                    let Some(envelope) = envelope else { return };
                    Some((channel, envelope))
                }
                senders => match Offer::from(self.inbox.offer(turn).load(Acquire)).taker() {
                    Offer::OPEN => return,
                    taker => {
                        let sender = senders.get(taker as usize - 1).and_then(Option::as_ref);
                        sender.map(|Sender { channel, .. }| {
                            (channel, channel.envelopes.slot(turn).copy())
                        })
                    }
                },
            };
            let receive = self.indices.note(turn);
            let mut cqe = match found
                .ok_or(Status::Flushed)
                .and_then(|(channel, envelope)| open(channel, turn, envelope, &receive.sges, node))
            {
                Ok(envelope) => envelope,
                Err(status) => {
                    let mut cqe = Cqe::new_zeroed();
                    cqe.set_status(status);
                    cqe
                }
            };
            cqe.head =
                { cqe.head }.with_receive(true).with_is_jetty(true).with_entry_idx(receive.slot);
            cqe.set_local_id(self.id);
            cq.push(cqe);
            self.delivered += 1;
        }
    }

    /// Withdraws the offers that are still open.
    fn close_offers(&self) {
        for turn in (0..self.offered - self.delivered).map(|ahead| self.delivered + ahead) {
            let close =
                |offer| Some(Offer::from(offer)).filter(|offer| offer.taker() == Offer::OPEN);
            let closed = |offer| close(offer).map(|offer| offer.with_taker(Offer::CLOSED).into());
            let _taken = self.inbox.offer(turn).fetch_update(SeqCst, Acquire, closed);
        }
    }
}

/// Moves a message's body, if it has one, into its receive. The driver checks the envelope.
#[inline(always)]
fn open(
    channel: &Channel,
    turn: Counter,
    envelope: Cqe,
    sges: &[Sge],
    node: &Node,
) -> Result<Cqe, Status> {
    if node.config.registered_only && !node.exports.read().covers(sges) {
        return Err(Status::LocalAccess);
    }
    if !{ envelope.head }.inline()
        && envelope.status().is_success()
        && !matches!(envelope.arrival()?, Arrival::WriteImm(_))
    {
        let body = channel.body(turn, envelope.byte_count as usize).ok_or(Status::LocalLength)?;
        // SAFETY: whoever posted the receive vouched for its SGEs until it completes.
        unsafe { Source::from(body).scatter(sges) };
    }
    Ok(envelope)
}

/// A receive CQ and its queues.
pub(super) struct Receivers {
    cq: CqWriter,
    /// In order of id.
    units: Vec<ReceiveUnit>,
    /// What is in the inboxes' headers.
    alarm: Alarm,
    armings: u64,
}

impl Receivers {
    pub(super) fn new(cq: CqWriter) -> Self {
        Self { cq, units: Vec::new(), alarm: Alarm::new(), armings: 0 }
    }

    pub(super) fn add(&mut self, unit: ReceiveUnit) {
        unit.inbox.shm.header.armed.store(self.alarm.into(), SeqCst);
        self.units.insert(self.units.partition_point(|other| other.id < unit.id), unit);
    }

    #[inline]
    pub(super) fn unit(&mut self, id: Id) -> Option<&mut ReceiveUnit> {
        let index = self.units.binary_search_by_key(&id, |unit| unit.id).ok()?;
        self.units.get_mut(index)
    }

    /// Returns whether any receive has completed.
    #[inline(always)]
    pub(super) fn deliver(&mut self, node: &Node, thorough: bool) -> bool {
        let (before, thorough) = (self.cq.pi(), thorough || self.is_armed());
        for unit in &mut self.units {
            unit.deliver(&mut self.cq, node, thorough);
        }
        self.cq.pi() != before
    }

    /// Sets or clears every inbox's alarm. `None` clears.
    pub(super) fn set_alarm(&mut self, solicited_only: Option<bool>) {
        self.armings += 1;
        let alarm = solicited_only
            .map(|only| Alarm::new().with_solicited_only(only).with_number(self.armings));
        self.alarm = alarm.unwrap_or_default();
        for unit in &self.units {
            unit.inbox.shm.header.armed.store(self.alarm.into(), Relaxed);
        }
        // Pairs with a sender's taking of an offer: either it sees the alarm, or we see the offer.
        fence(SeqCst);
    }

    #[inline]
    pub(super) fn is_armed(&self) -> bool {
        self.alarm.into_bits() != 0
    }

    /// Completes every receive of a queue: with its message if one has come, or else as flushed.
    pub(super) fn flush(&mut self, id: Id, node: &Node) {
        self.unit(id).into_iter().for_each(|unit| unit.close_offers());
        self.deliver(node, true);
    }

    pub(super) fn restart(&mut self, id: Id) {
        self.unit(id).into_iter().for_each(|unit| unit.ci = Counter(0));
    }

    pub(super) fn remove(&mut self, id: Id) {
        if let Some(unit) = self.unit(id) {
            unit.inbox.shm.header.generation.release();
            unit.close_offers();
        }
        self.units.retain(|unit| unit.id != id);
    }

    /// Makes a channel to a queue, under the lowest free number.
    pub(super) fn open_channel(&mut self, id: Id) -> Result<(&ReceiveUnit, u32, ShmFile), Status> {
        let unit = self.unit(id).ok_or(Status::RemoteUnsupportedRequest)?;
        for sender in &mut unit.senders {
            sender.take_if(|sender| {
                sender.closed_at.is_some_and(|end| !end.is_after(unit.delivered))
            });
        }
        let place = unit.senders.iter().position(Option::is_none).unwrap_or(unit.senders.len());
        let number = Some(place as u32 + 1).filter(|&number| number < Offer::CLOSED);
        let number = number.ok_or(Status::RemoteUnsupportedRequest)?;
        let made = ShmFile::create(Channel::bytes(unit.depth()));
        let made = made.and_then(|(file, shm)| Ok((file, Channel::new(shm, unit.depth())?)));
        let (file, channel) = made.map_err(|error| {
            tracing::error!(%error, "cannot make a channel for a sender");
            Status::RemoteUnsupportedRequest
        })?;
        unit.is_solo = unit.senders.iter().all(Option::is_none);
        if unit.is_solo {
            unit.senders.clear();
        }
        unit.senders.resize_with(unit.senders.len().max(place + 1), || None);
        unit.senders[place] = Some(Sender { channel, closed_at: None });
        Ok((unit, number, file))
    }

    /// Notes that a sender has hung up. Its channel stays until its messages are delivered.
    pub(super) fn close_channel(&mut self, id: Id, number: u32) {
        let Some(unit) = self.unit(id) else { return };
        let turns = (0..unit.offered - unit.delivered).map(|ahead| unit.delivered + ahead);
        let last = turns
            .rev()
            .find(|&turn| Offer::from(unit.inbox.offer(turn).load(Acquire)).taker() == number);
        if let Some(place) = unit.senders.get_mut(number as usize - 1) {
            match (last, place.as_mut()) {
                (Some(last), Some(sender)) => sender.closed_at = Some(last + 1),
                _ => *place = None,
            }
        }
    }
}
