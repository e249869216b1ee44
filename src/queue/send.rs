//! The driver's end of a send ring.
//!
//! `ci <= rung <= pi <= ci + depth`, by distance, in blocks. Beside each block from `ci` to `pi` is
//! a private [`Note`], so nothing that the device writes is ever trusted as more than an index.
#![allow(unsafe_code)]

use std::collections::VecDeque;

use super::Completion;
use crate::cq::Status;
use crate::doorbell::{DirectWindow, SendDoorbell};
use crate::error::{Error, Result};
use crate::mapping::Ring;
use crate::memory::Buffer;
use crate::provider::SendParts;
use crate::sqe::layout::Control;
use crate::sqe::{Block, Counter, Depth, Id, Limits, Opcode, Request};

/// Whether a queue pair takes requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It does.
    Ready,
    /// It has stopped, and the device is still giving back its requests.
    Flushing,
    /// It has stopped, and all of its requests have ended.
    Stopped,
}

/// Who hears of a request's end.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Audience {
    /// The caller.
    Caller,
    /// The caller, but only of a failure or to get a buffer back.
    Unsignalled,
    /// The driver, which posted it for a blocking call.
    Driver,
    /// Nobody: this is not a WQE's last block.
    Nobody,
}

/// What the driver remembers about a block. Only the note of a WQE's last block is complete.
pub(super) struct Note {
    /// The audience above the end of the previous WQE that has a CQE or a buffer. So if this equals
    /// `ci`, the WQE is outstanding, the caller hears of it, and none before it needs attention.
    pub(super) due: u64,
    pub(super) id: u64,
    pub(super) buffer: Option<Buffer>,
    pub(super) end: Counter,
    pub(super) opcode: Opcode,
}

impl Note {
    #[inline(always)]
    pub(super) fn due(audience: Audience, previous: Counter) -> u64 {
        (audience as u64) << 32 | u64::from(previous.0)
    }

    #[inline(always)]
    fn is_for(&self, audience: Audience) -> bool {
        self.due >> 32 == audience as u64
    }
}

impl Default for Note {
    fn default() -> Self {
        let due = Self::due(Audience::Nobody, Counter(0));
        Self { due, id: 0, buffer: None, end: Counter(0), opcode: Opcode::Nop }
    }
}

pub(super) struct SendQueue {
    pub(super) ring: Ring<Block, Note>,
    pub(super) id: Id,
    pub(super) limits: Limits,
    pub(super) pi: Counter,
    pub(super) ci: Counter,
    rung: Counter,
    /// A WQE that ends by here fits, takes `stamp`, and needs no forced CQE. Rare events (a full
    /// ring, a new lap, a long silence, a stop) all hide behind this one comparison.
    limit: Counter,
    stamp: Control,
    /// The end of the last WQE that asked for a CQE.
    signalled: Counter,
    /// The end of the last WQE that asked for a CQE or holds a buffer.
    noted: Counter,
    state: State,
    /// The first failure among the driver's own requests.
    pub(super) failure: Option<(Opcode, Status)>,
    doorbell: SendDoorbell,
    direct: Option<DirectWindow>,
}

impl SendQueue {
    pub(super) fn new(id: Id, parts: SendParts, depth: Depth, limits: Limits) -> Result<Self> {
        let SendParts { ring, first, doorbell, direct } = parts;
        Ok(Self {
            ring: Ring::new(ring, depth)?,
            id,
            limits,
            pi: first,
            ci: first,
            rung: first,
            limit: first,
            stamp: Control::new(),
            signalled: first,
            noted: first,
            state: State::Ready,
            failure: None,
            doorbell,
            direct,
        })
    }

    /// Writes a WQE without ringing for it. `buffer` is taken only if that succeeds.
    ///
    /// # Safety
    ///
    /// The request's SGEs must be fit for the device to use until it ends.
    #[inline(always)]
    pub(super) unsafe fn stage(
        &mut self,
        request: Request<'_>,
        audience: Audience,
        id: u64,
        buffer: &mut Option<Buffer>,
    ) -> Result<()> {
        let checked = request.check(&self.limits)?;
        let (start, previous) = (self.pi, self.noted);
        let end = start + checked.blocks;
        let mut stamp = self.stamp;
        if end.is_after(self.limit) {
            stamp = self.renew(end).ok_or_else(|| self.refusal(checked.blocks))?;
        }

        let ring = &self.ring;
        checked
            .emit(stamp, |block, unit, value| ring.slot(start + block as u32).write(unit, value));
        for block in 1..checked.blocks {
            self.ring.note(start + (block - 1)).due = Note::default().due;
        }
        let note = self.ring.note(end - 1);
        let unsignalled = audience == Audience::Caller && !request.flags.cqe;
        note.due = Note::due(if unsignalled { Audience::Unsignalled } else { audience }, previous);
        (note.id, note.end, note.opcode) = (id, end, request.op.opcode());

        if request.flags.cqe || buffer.is_some() {
            self.noted = end;
        }
        if request.flags.cqe {
            self.signalled = end;
        }
        if buffer.is_some() {
            // Retiring empties a note, so there is nothing here to drop.
            std::mem::forget(std::mem::replace(&mut note.buffer, buffer.take()));
        }
        self.pi = end;
        Ok(())
    }

    /// Decides on a WQE that would pass `limit`, and moves `limit` on. Returns the WQE's stamp.
    #[cold]
    fn renew(&mut self, end: Counter) -> Option<Control> {
        let depth = self.ring.depth();
        if self.state != State::Ready || end - self.ci > depth.get() {
            return None;
        }
        // Only a CQE frees blocks, so a ring that filled up with unsignalled WQEs would be stuck.
        let longest_silence = depth.get() / 2;
        let forced = end - self.signalled > longest_silence;
        if forced {
            (self.signalled, self.noted) = (end, end);
        }
        let ends = [self.ci + depth.get(), self.signalled + longest_silence];
        self.limit = self.pi
            + ends.map(|at| at - self.pi).into_iter().fold(depth.rest_of_lap(self.pi), u32::min);
        self.stamp = Control::new().with_owner(depth.owner(self.pi));
        Some(self.stamp.with_cqe(forced))
    }

    #[inline(always)]
    fn refusal(&self, needed: u32) -> Error {
        match self.state {
            State::Ready => {
                Error::QueueFull { needed, free: self.free(), depth: self.ring.depth().get() }
            }
            _ => Error::QueueStopped { queue: self.id },
        }
    }

    /// The blocks that are not in use.
    #[inline(always)]
    pub(super) fn free(&self) -> u32 {
        self.ring.depth().get() - (self.pi - self.ci)
    }

    /// Tells the device of the WQEs staged since the last ring, of which there is at least one.
    #[inline(always)]
    pub(super) fn ring(&mut self) {
        self.rung = self.pi;
        if self.direct.is_some() && self.pi - self.ci == 1 {
            self.push_direct();
        } else {
            self.doorbell.ring(self.pi);
        }
    }

    #[inline(always)]
    pub(super) fn ring_if_staged(&mut self) {
        if self.rung != self.pi {
            self.ring();
        }
    }

    /// Hands over the ring's only block through the direct window.
    fn push_direct(&mut self) {
        let slot = self.ring.slot(self.ci);
        let control = Control::from(slot.read::<u64>(0)).with_bb_idx(self.pi.0 as u16);
        slot.write(0, control);
        if let Some(window) = &mut self.direct {
            window.push(&Block(std::array::from_fn(|word| slot.read(word))));
        }
    }

    /// Whether the last WQE is outstanding with no CQE to come.
    #[inline(always)]
    pub(super) fn has_silent_tail(&self) -> bool {
        self.signalled != self.pi && self.ci != self.pi
    }

    /// Whether a buffer is in that tail.
    pub(super) fn has_silent_buffer(&self) -> bool {
        self.noted != self.signalled && self.noted.is_after(self.ci)
    }

    /// Ends the WQE that holds block `entry_idx` with `status`, and all before it with success.
    /// Returns false if no such block is outstanding.
    #[inline(always)]
    pub(super) fn settle(
        &mut self,
        entry_idx: u16,
        status: Status,
        out: &mut VecDeque<Completion>,
    ) -> bool {
        let mut last = self.ci.widen(entry_idx.into(), self.ring.depth().mask());
        if !self.rung.is_after(last) {
            return false;
        }
        // Devices are taken to name a WQE's last block, but any of its blocks will do.
        while self.ring.note(last).is_for(Audience::Nobody) {
            last += 1;
        }
        if Counter(self.ring.note(last).due as u32).is_after(self.ci) {
            self.retire_until(last, Status::Success, out);
        }
        self.retire(last, status, out);
        true
    }

    /// Ends every WQE whose last block is before `end`.
    pub(super) fn retire_until(
        &mut self,
        end: Counter,
        status: Status,
        out: &mut VecDeque<Completion>,
    ) {
        while self.ci != end {
            self.retire(self.ci, status, out);
        }
    }

    #[inline(always)]
    fn retire(&mut self, block: Counter, status: Status, out: &mut VecDeque<Completion>) {
        self.ci = block + 1;
        let note = self.ring.note(block);
        let newsworthy = !status.is_success() || note.buffer.is_some();
        if note.is_for(Audience::Caller) || (note.is_for(Audience::Unsignalled) && newsworthy) {
            let Note { id, opcode, .. } = *note;
            out.push_back(Completion {
                id,
                queue: self.id,
                opcode,
                status,
                buffer: note.buffer.take(),
            });
        } else if note.is_for(Audience::Driver) && newsworthy {
            self.failure.get_or_insert((note.opcode, status));
        }
    }

    #[inline(always)]
    pub(super) fn state(&self) -> State {
        self.state
    }

    /// Refuses further posts.
    pub(super) fn halt(&mut self, state: State) {
        (self.state, self.limit) = (state, self.pi);
    }

    /// Starts again from 0. Every WQE has ended.
    pub(super) fn restart(&mut self) {
        self.ring.notes().fill_with(Note::default);
        [self.pi, self.ci, self.rung, self.limit, self.signalled, self.noted] = [Counter(0); 6];
        self.state = State::Ready;
    }
}
