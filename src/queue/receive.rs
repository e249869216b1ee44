//! The driver's end of a receive ring.
//!
//! A receive fills any free slot with its SGEs, and the slot's number goes into the index ring. A
//! CQE names the slot, so receives may end in any order.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ptr;

use super::Message;
use crate::cq::{Arrival, Cqe, Entry, Side, Status};
use crate::doorbell::Record;
use crate::error::{Error, Result};
use crate::mapping::{Ring, SharedBytes, Source};
use crate::memory::Buffer;
use crate::provider::ReceiveParts;
use crate::sqe::{Counter, Depth, Eid, Id, Opcode, RequestError, Sge};

/// A receive that is posted.
struct Posted {
    id: u64,
    buffer: Option<Buffer>,
    /// Its place in posting order, for the flush.
    turn: Counter,
}

pub(super) struct ReceiveQueue {
    id: Id,
    /// The slots, SGE by SGE, each with a copy that the device cannot change.
    sges: Ring<Sge, Sge>,
    sges_per_slot: u32,
    /// The note at a slot's number is the receive in that slot.
    indices: Ring<u32, Option<Posted>>,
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

    /// Posts a receive. `buffer` is taken only if that succeeds.
    ///
    /// # Safety
    ///
    /// The SGEs must be fit for the device and the driver to write until the receive ends.
    #[inline]
    pub(super) unsafe fn post(
        &mut self,
        id: u64,
        sges: &[Sge],
        buffer: &mut Option<Buffer>,
    ) -> Result<()> {
        let mut used = sges.iter().filter(|sge| sge.len != 0);
        let (count, max) = (used.clone().count(), self.sges_per_slot as usize);
        if count > max {
            return Err(RequestError::TooManySges { opcode: Opcode::Send, count, max }.into());
        }
        let full = Error::QueueFull { needed: 1, free: 0, depth: self.depth() };
        let slot = u32::from(self.free.pop().ok_or(full)?);
        for at in self.places(slot) {
            let sge = used.next().map_or_else(Sge::default, |sge| Sge::new(sge.addr, sge.len));
            self.sges.slot(at).write(0, sge);
            *self.sges.note(at) = sge;
        }
        *self.indices.note(Counter(slot)) =
            Some(Posted { id, buffer: buffer.take(), turn: self.pi });
        self.indices.slot(self.pi).write(0, slot);
        self.pi += 1;
        self.record.produced(self.pi);
        Ok(())
    }

    /// Where a slot's SGEs are.
    fn places(&self, slot: u32) -> impl Iterator<Item = Counter> + use<> {
        (slot * self.sges_per_slot..(slot + 1) * self.sges_per_slot).map(Counter)
    }

    /// Ends the receive that `cqe` names, if it is outstanding.
    #[inline]
    pub(super) fn settle(&mut self, cqe: &Cqe) -> Option<Message> {
        let slot = { cqe.head }.entry_idx().into();
        let mut message = self.retire(slot)?;
        match Entry::decode(cqe) {
            Ok(Entry {
                side: Side::Receive { arrival, inline },
                status,
                byte_count,
                remote_eid,
                remote_id,
                ..
            }) => {
                (message.arrival, message.status, message.len) =
                    (arrival, status, byte_count as usize);
                (message.sender_eid, message.sender_queue) = (remote_eid, remote_id);
                let lands_here = inline.is_some() || !matches!(arrival, Arrival::WriteImm(_));
                if status.is_success() && lands_here {
                    self.place(slot, inline.as_deref().unwrap_or_default(), &mut message);
                }
            }
            Ok(_) => message.status = Status::UnsupportedOpcode,
            Err(error) => message.status = error.into(),
        }
        Some(message)
    }

    /// Checks a message's length against its slot, and copies in any bytes that came in the CQE.
    #[inline]
    fn place(&mut self, slot: u32, inline: &[u8], message: &mut Message) {
        let room: usize = self.places(slot).map(|at| self.sges.note(at).len as usize).sum();
        if message.len > room {
            (message.status, message.len) = (Status::LocalLength, 0);
            return;
        }
        let mut rest = Source::from(inline);
        for at in self.places(slot) {
            if rest.len() == 0 {
                break;
            }
            let sge = *self.sges.note(at);
            let start = ptr::with_exposed_provenance_mut(sge.addr as usize);
            // SAFETY: the poster vouched for the SGE until this receive is reported. Bytes remain,
            // so it is not one of the empty SGEs that end a slot.
            unsafe { SharedBytes::from_raw(start, sge.len as usize) }.copy_from(rest);
            rest = rest.part(sge.len as usize, usize::MAX);
        }
    }

    /// Frees a slot, and reports its receive as flushed.
    #[inline]
    fn retire(&mut self, slot: u32) -> Option<Message> {
        let Posted { id, buffer, .. } = self.indices.notes().get_mut(slot as usize)?.take()?;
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
        let mut left: Vec<_> =
            notes.filter_map(|(slot, note)| Some((pi - note.as_ref()?.turn, slot))).collect();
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
        self.indices.notes().iter_mut().for_each(|note| std::mem::forget(note.take()));
    }
}
