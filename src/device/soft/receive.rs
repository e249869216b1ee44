//! The receiver's side of messages: from posted receives to offers, and from claims to CQEs.
//!
//! Both steps run on the queue's own thread, in the hooks of its receive doorbell and its CQ. A
//! sender's request completes without them.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Acquire;

use zerocopy::FromZeros;

use super::RECEIVE_SGES;
use super::completions::{ALL_WORDS, CqWriter};
use super::inbox::{Channel, Claim, Inbox, MAX_MESSAGE};
use super::node::Node;
use super::roster::{Channels, Roster};
use super::shm::Header;
use crate::cq::{Arrival, Cqe, Status};
use crate::doorbell::RQ_INDEX_MASK;
use crate::error::Result;
use crate::mapping::{Mapped, Mapping, Ring, Source};
use crate::sqe::{Counter, Id, Sge};

/// How many messages ahead a stream fetches their lines.
const AHEAD: u32 = 4;

/// The device's own copy of a posted receive.
#[derive(Clone, Copy, Default)]
struct Fetched {
    slot: u16,
    sges: [Sge; RECEIVE_SGES],
}

/// One receive queue.
pub(super) struct ReceiveUnit {
    pub(super) id: Id,
    slots: Ring<[Sge; RECEIVE_SGES]>,
    /// Each note is the receive behind the offer with that turn.
    indices: Ring<u32, Fetched>,
    record: Mapped<AtomicU32>,
    ci: Counter,
    inbox: Inbox,
    roster: Arc<Roster>,
    channels: Channels,
    offered: Counter,
    delivered: Counter,
    /// A copy of the device's setting, kept near.
    registered_only: bool,
    /// Whether the last look for an express envelope found one.
    is_streaming: bool,
}

impl ReceiveUnit {
    pub(super) fn new(
        id: Id,
        roster: Arc<Roster>,
        node: &Node,
        [slots, indices, record]: [Mapping; 3],
    ) -> Result<Self> {
        let (depth, first) = (roster.depth(), Counter(node.config.first_index));
        Ok(Self {
            id,
            slots: Ring::new(slots, depth)?,
            indices: Ring::new(indices, depth)?,
            record: Mapped::new(&record, 0)?,
            ci: first,
            inbox: roster.inbox()?,
            roster,
            channels: Channels::default(),
            offered: first,
            delivered: first,
            registered_only: node.config.registered_only,
            is_streaming: false,
        })
    }

    pub(super) fn header(&self) -> &Header {
        self.roster.header()
    }

    pub(super) fn restart(&mut self) {
        self.ci = Counter(0);
    }

    /// Makes an offer for each newly posted receive.
    #[inline(always)]
    pub(super) fn fetch(&mut self) {
        let (pi, depth) =
            (self.ci.widen(self.record.load(Acquire), RQ_INDEX_MASK), self.inbox.depth());
        while self.ci != pi && self.offered - self.delivered < depth.get() {
            let slot = Counter(self.indices.slot(self.ci).read(0));
            let (place, receive) = (self.slots.slot(slot), self.indices.note(self.offered));
            let mut room = 0;
            for (index, sge) in receive.sges.iter_mut().enumerate() {
                *sge = Sge::new(place.read(2 * index + 1), place.read(4 * index));
                room += sge.len as usize;
            }
            receive.slot = depth.index(slot) as u16;
            self.inbox.make_offer(self.offered, receive.slot, room.min(MAX_MESSAGE) as u32);
            self.offered += 1;
            self.ci += 1;
        }
    }

    /// Completes the next receive if its message has come whole in an express envelope. Returns
    /// false if that may not be all that there is to do.
    #[inline(always)]
    pub(super) fn deliver_quickly(&mut self, cq: &mut CqWriter) -> bool {
        let Some(channel) = self.channels.current_solo(&self.roster) else { return false };
        let Some(envelope) = channel.express(self.delivered) else {
            self.is_streaming = false;
            return true;
        };
        if !{ envelope.head }.inline()
            || self.registered_only
            || self.delivered == self.offered
            || !cq.has_known_room()
        {
            return false;
        }
        // After a message that was waited for, the next lines are likely still the sender's to fill.
        if std::mem::replace(&mut self.is_streaming, true) {
            channel.prefetch_express(self.delivered + AHEAD, false);
        }
        self.complete(envelope, cq);
        true
    }

    /// Completes the receives whose offers have been taken or withdrawn. Unless it is `thorough`,
    /// it ends after one from a solo sender, and may miss one that has not been sent express.
    pub(super) fn deliver(&mut self, cq: &mut CqWriter, node: &Node, thorough: bool) {
        self.channels.follow(&self.roster);
        let is_express = self.channels.current_solo(&self.roster).is_some() && !thorough;
        while self.delivered != self.offered && cq.has_room() {
            let turn = self.delivered;
            let found = if let (Some(channel), true) =
                (self.channels.current_solo(&self.roster), is_express)
            {
                let Some(envelope) = channel.express(turn) else { return };
                Some((channel, envelope))
            } else {
                let claim = self.inbox.claim(turn);
                if claim.turn() != turn.0 {
                    return;
                }
                self.channels.follow(&self.roster);
                let channel = self.channels.get(claim.taker());
                channel.map(|channel| (channel, channel.envelopes.slot(turn).copy()))
            };
            let receive = self.indices.note(turn);
            let opened = found
                .ok_or(Status::Flushed)
                .and_then(|(channel, envelope)| open(channel, envelope, receive, node));
            self.complete(opened.unwrap_or_else(failure), cq);
            self.channels.sweep(&self.roster, self.delivered);
            // Looking for the next could mean fetching a line that its sender holds.
            if is_express {
                return;
            }
        }
    }

    #[inline(always)]
    fn complete(&mut self, mut cqe: Cqe, cq: &mut CqWriter) {
        let slot = self.indices.note(self.delivered).slot;
        let head = { cqe.head }.with_receive(true).with_is_jetty(true).with_owner(false);
        cqe.head = head.with_entry_idx(slot);
        cqe.set_local_id(self.id);
        cq.push::<ALL_WORDS>(cqe);
        self.delivered += 1;
        self.roster.set_delivered(self.delivered);
    }

    /// Withdraws the offers that are still open.
    pub(super) fn withdraw_offers(&self) {
        for turn in (0..self.offered - self.delivered).map(|ahead| self.delivered + ahead) {
            let earlier = self.inbox.claim(turn);
            if earlier.turn() != turn.0 {
                self.inbox.take(earlier, Claim::WITHDRAWN);
            }
        }
    }

    /// Flushes the receives that are left, whatever their claims say. A peer can spoil those, and
    /// a receive that outlived the stop would be written after its buffer had gone back.
    pub(super) fn flush_rest(&mut self, cq: &mut CqWriter) {
        while self.delivered != self.offered && cq.has_room() {
            self.complete(failure(Status::Flushed), cq);
        }
    }
}

#[inline(always)]
fn failure(status: Status) -> Cqe {
    let mut cqe = Cqe::new_zeroed();
    cqe.set_status(status);
    cqe
}

/// Moves a message's body, if it has one, into its receive. The driver checks the envelope.
#[inline(always)]
fn open(
    channel: &Channel,
    envelope: Cqe,
    Fetched { slot, sges }: &Fetched,
    node: &Node,
) -> Result<Cqe, Status> {
    if node.config.registered_only && !node.exports.read().covers(sges) {
        return Err(Status::LocalAccess);
    }
    if !{ envelope.head }.inline()
        && envelope.status().is_success()
        && !matches!(envelope.arrival()?, Arrival::WriteImm(_))
    {
        let body = channel.body(*slot, envelope.byte_count as usize).ok_or(Status::LocalLength)?;
        // SAFETY: whoever posted the receive vouched for its SGEs until it completes.
        unsafe { Source::from(body).scatter(sges) };
    }
    Ok(envelope)
}
