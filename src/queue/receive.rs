//! The driver's end of a receive ring.
//!
//! A receive fills any free slot with its SGEs, and the slot's number goes into the index ring. A
//! CQE names the slot, so receives may end in any order.
#![allow(unsafe_code)]

use std::collections::VecDeque;

use super::Message;
use crate::cq::{Arrival, Cqe, CqeError, Status};
use crate::doorbell::Record;
use crate::error::{Error, Result};
use crate::mapping::{Ring, Source};
use crate::memory::Buffer;
use crate::provider::ReceiveParts;
use crate::sqe::{Counter, Depth, Eid, Id, Opcode, RequestError, Sge};

/// The most SGEs in a receive, whatever the device allows.
const MAX_SGES: usize = 4;

/// A receive that is posted.
struct Posted {
    id: u64,
    buffer: Option<Buffer>,
    /// Its place in posting order, for the flush.
    turn: Counter,
}

/// What the driver remembers about a slot.
#[derive(Default)]
struct Note {
    posted: Option<Posted>,
    /// A copy of the SGEs, which the device cannot change, and their total length.
    sges: [Sge; MAX_SGES],
    room: usize,
}

pub(super) struct ReceiveQueue {
    id: Id,
    /// The slots, SGE by SGE.
    sges: Ring<Sge>,
    sges_per_slot: u32,
    /// The note at a slot's number is that slot's.
    indices: Ring<u32, Note>,
    free: Vec<u16>,
    pi: Counter,
    record: Record,
}

impl ReceiveQueue {
    pub(super) fn new(
        id: Id,
        parts: ReceiveParts,
        depth: Depth,
        sges_per_slot: u32,
    ) -> Result<Self> {
        let ReceiveParts { slots, indices, first, record } = parts;
        Ok(Self {
            id,
            sges: Ring::new(slots, depth.times(sges_per_slot)?)?,
            sges_per_slot,
            indices: Ring::new(indices, depth)?,
            free: (0..depth.get()).rev().map(|slot| slot as u16).collect(),
            pi: first,
            record,
        })
    }

    pub(super) fn depth(&self) -> u32 {
        self.indices.depth().get()
    }

    pub(super) fn posted(&self) -> usize {
        self.depth() as usize - self.free.len()
    }

    /// Posts a receive. `buffer` is taken only if that succeeds.
    ///
    /// # Safety
    ///
    /// The SGEs must be fit for the device and the driver to write until the receive ends.
    #[inline(always)]
    pub(super) unsafe fn post(
        &mut self,
        id: u64,
        sges: &[Sge],
        buffer: &mut Option<Buffer>,
    ) -> Result<()> {
        let (mut used, mut count) = ([Sge::default(); MAX_SGES], 0);
        for sge in sges {
            if let (1.., Some(place)) = (sge.len, used.get_mut(count)) {
                *place = Sge::new(sge.addr, sge.len);
            }
            count += usize::from(sge.len != 0);
        }
        let max = MAX_SGES.min(self.sges_per_slot as usize);
        if count > max {
            return Err(RequestError::TooManySges { opcode: Opcode::Send, count, max }.into());
        }
        let Some(slot) = self.free.pop().map(u32::from) else {
            return Err(Error::QueueFull { needed: 1, free: 0, depth: self.depth() });
        };
        // Any SGEs of the slot after these are zero from the start.
        let (places, first) = (self.sges.slots(), Counter(slot * self.sges_per_slot));
        for (place, sge) in places.run(first, max).iter().zip(used) {
            place.write(0, sge);
        }
        let note = self.indices.note(Counter(slot));
        (note.sges, note.room) = (used, used.iter().map(|sge| sge.len as usize).sum());
        // The slot was free, so there is nothing here to drop.
        std::mem::forget(note.posted.replace(Posted { id, buffer: buffer.take(), turn: self.pi }));
        self.indices.slot(self.pi).write(0, slot);
        self.pi += 1;
        self.record.produced(self.pi);
        Ok(())
    }

    /// Ends the receive that `cqe` names, if it is outstanding. With `PLAIN` the caller has seen
    /// that it reports a plain send that arrived whole.
    #[inline(always)]
    pub(super) fn settle<const PLAIN: bool>(&mut self, cqe: &Cqe) -> Option<Message> {
        let slot = { cqe.head }.entry_idx().into();
        let mut message = self.retire(slot)?;
        (message.sender_eid, message.sender_queue) =
            (Eid::from_words(cqe.remote_eid), { cqe.origin }.remote_id());
        message.status = self.place::<PLAIN>(slot, cqe, &mut message).unwrap_or_else(Status::from);
        Some(message)
    }

    /// Checks a message's length against its slot, and copies in any bytes that came in the CQE.
    #[inline(always)]
    fn place<const PLAIN: bool>(
        &mut self,
        slot: u32,
        cqe: &Cqe,
        message: &mut Message,
    ) -> Result<Status, CqeError> {
        let (status, len) =
            (if PLAIN { Status::Success } else { cqe.status() }, cqe.byte_count as usize);
        if let Status::Invalid { .. } = status {
            return Ok(status);
        }
        if !PLAIN && !{ cqe.head }.receive() {
            return Ok(Status::UnsupportedOpcode);
        }
        message.arrival = if PLAIN { Arrival::Send } else { cqe.arrival()? };
        let (inline, note) = (cqe.inline(message.arrival)?, self.indices.note(Counter(slot)));
        if status.is_success()
            && (inline.is_some() || !matches!(message.arrival, Arrival::WriteImm(_)))
        {
            if len > note.room {
                return Ok(Status::LocalLength);
            }
            // SAFETY: the poster vouched for the SGEs until this receive is reported.
            unsafe { Source::from(inline.unwrap_or_default()).scatter(&note.sges) };
        }
        message.len = len;
        Ok(status)
    }

    /// Frees a slot, and reports its receive as flushed.
    #[inline(always)]
    fn retire(&mut self, slot: u32) -> Option<Message> {
        let Posted { id, buffer, .. } =
            self.indices.notes().get_mut(slot as usize)?.posted.take()?;
        self.free.push(slot as u16);
        Some(Message {
            id,
            queue: self.id,
            status: Status::Flushed,
            arrival: Arrival::Send,
            len: 0,
            sender_eid: Eid::default(),
            sender_queue: Id::default(),
            buffer,
        })
    }

    /// Ends, in posting order, the receives that the stopped device never took.
    pub(super) fn flush(&mut self, out: &mut VecDeque<Message>) {
        let pi = self.pi;
        let notes = (0..).zip(self.indices.notes().iter());
        let mut left: Vec<_> = notes
            .filter_map(|(slot, note)| Some((pi - note.posted.as_ref()?.turn, slot)))
            .collect();
        left.sort_unstable();
        out.extend(left.into_iter().rev().filter_map(|(_, slot)| self.retire(slot)));
    }

    /// Starts again from 0. Every receive has ended.
    pub(super) fn restart(&mut self) {
        self.pi = Counter(0);
        self.record.consumed(self.pi);
    }

    /// Gives up the buffers, which a device may still write.
    pub(super) fn leak(&mut self) {
        self.indices.notes().iter_mut().for_each(|note| std::mem::forget(note.posted.take()));
    }
}
