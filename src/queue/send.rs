//! The driver's end of a send ring.
//!
//! `ci <= pi <= ci + depth`, by distance, in blocks. Beside each block from `ci` to `pi` is
//! a private [`Note`], so nothing that the device writes is ever trusted as more than an index.

use std::collections::VecDeque;

use super::Completion;
use super::stage::Cursor;
use crate::cq::Status;
use crate::doorbell::{DirectWindow, SendDoorbell};
use crate::error::{Incident, Result};
use crate::hint::rarely;
use crate::mapping::Ring;
use crate::memory::Buffer;
use crate::provider::SendParts;
use crate::sqe::layout::Control;
use crate::sqe::{Block, Counter, Depth, Id, Limits, MAX_BLOCKS, Opcode};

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
pub(super) enum Audience {
    /// The caller.
    Caller,
    /// The caller, who gets a buffer back.
    Lender,
    /// The caller, but only of a failure or to get a buffer back.
    Unsignalled,
    /// The driver, which posted it for a blocking call.
    Driver,
    /// Nobody: this is not a WQE's last block.
    Nobody,
}

/// What the driver remembers about a block. Only the note of a WQE's last block is complete.
pub(super) struct Note {
    pub(super) id: u64,
    pub(super) buffer: Option<Buffer>,
    /// The end of the previous WQE that has a CQE or a buffer, set apart by [`Audience::mark`].
    pub(super) due: Counter,
    pub(super) end: Counter,
    pub(super) label: Label,
}

/// Aligned so that it is one store.
#[derive(Clone, Copy)]
#[repr(align(2))]
pub(super) struct Label {
    pub(super) opcode: Opcode,
    pub(super) audience: Audience,
}

impl Audience {
    /// Moves a counter far out of the ring, or back in, unless the request is the plainest kind.
    #[inline(always)]
    pub(super) fn mark(self, counter: Counter) -> Counter {
        Counter(counter.0 ^ self.bit())
    }

    #[inline(always)]
    const fn bit(self) -> u32 {
        match self {
            Self::Caller => 0,
            Self::Lender => 1 << 30,
            Self::Driver => 1 << 29,
            Self::Unsignalled | Self::Nobody => 1 << 31,
        }
    }
}

impl Note {
    /// Whether the WQE is outstanding, the caller hears of it, and none from `ci` up to it needs
    /// attention; and, without `BUFFER`, that it holds none. All in one comparison.
    #[inline(always)]
    pub(super) fn is_next<const BUFFER: bool>(&self, ci: Counter) -> bool {
        let allowed = if BUFFER { Audience::Lender.bit() } else { 0 };
        (self.due.0 ^ ci.0) & !allowed == 0
    }

    /// Reports the request. Without `BUFFER` the caller knows that it holds none.
    #[inline(always)]
    pub(super) fn completion<const BUFFER: bool>(
        &mut self,
        queue: Id,
        status: Status,
    ) -> Completion {
        let buffer = if BUFFER { self.buffer.take() } else { None };
        Completion { id: self.id, queue, opcode: self.label.opcode, status, incident: None, buffer }
    }

    /// Makes this the note of a block near `at` that ends no WQE.
    #[inline(always)]
    pub(super) fn blank(&mut self, at: Counter) {
        (self.due, self.label.audience) = (Audience::Nobody.mark(at), Audience::Nobody);
    }

    /// Blanks it, and forgets any buffer that a forgotten batch left in it.
    #[inline(always)]
    pub(super) fn clear(&mut self, at: Counter) {
        std::mem::forget(self.buffer.take());
        self.blank(at);
    }
}

impl Default for Note {
    fn default() -> Self {
        let label = Label { opcode: Opcode::Nop, audience: Audience::Nobody };
        Self { id: 0, buffer: None, due: Counter(0), end: Counter(0), label }
    }
}

pub(super) struct SendQueue {
    pub(super) ring: Ring<Block, Note>,
    pub(super) id: Id,
    pub(super) limits: Limits,
    /// The most blocks in use at once: the depth, unless the CQ is too shallow for that.
    pub(super) capacity: u32,
    pub(super) ci: Counter,
    pub(super) cursor: Cursor,
    pub(super) state: State,
    /// Whether WQEs are written that the doorbell has not been rung for.
    pub(super) is_held: bool,
    /// The first failure among the driver's own requests.
    pub(super) failure: Option<(Opcode, Status, Option<Incident>)>,
    /// The requests that have failed or been flushed.
    pub(super) failures: u64,
    /// The last of them that was not merely flushed.
    pub(super) last_failure: Option<Box<(Status, Incident)>>,
    /// If its WQEs and CQEs are traced: the index of the next WQE to log.
    pub(super) traced: Option<Counter>,
    /// Whether it is traced or has a direct window, so that a plain doorbell tests only this.
    is_special: bool,
    doorbell: SendDoorbell,
    direct: Option<DirectWindow>,
}

impl SendQueue {
    pub(super) fn new(id: Id, parts: SendParts, depth: Depth, limits: Limits) -> Result<Self> {
        let SendParts { ring, first, doorbell, direct } = parts;
        let traced = tracing::enabled!(tracing::Level::TRACE).then_some(first);
        let mut ring = Ring::<_, Note>::new(ring, depth)?;
        ring.notes().iter_mut().for_each(|note| note.blank(first));
        Ok(Self {
            ring,
            id,
            limits: limits.coherent(),
            capacity: depth.get(),
            ci: first,
            cursor: Cursor::at(first),
            state: State::Ready,
            is_held: false,
            failure: None,
            failures: 0,
            last_failure: None,
            traced,
            is_special: traced.is_some() || direct.is_some(),
            doorbell,
            direct,
        })
    }

    /// Those of the ring and of its doorbell.
    pub(super) fn addresses(&self) -> (u64, u64) {
        (self.ring.addr(), self.doorbell.addr())
    }

    /// The index of the next block.
    #[inline(always)]
    pub(super) fn pi(&self) -> Counter {
        self.cursor.pi
    }

    /// The blocks that are not in use.
    #[inline(always)]
    pub(super) fn free(&self) -> u32 {
        self.capacity - (self.pi() - self.ci)
    }

    /// Tells the device of the WQEs staged since the last ring, of which there is at least one.
    #[inline(always)]
    pub(super) fn ring(&mut self) {
        self.is_held = false;
        self.ring_unheld();
    }

    /// [`Self::ring`] for a queue that holds no doorbell.
    #[inline(always)]
    pub(super) fn ring_unheld(&mut self) {
        if self.is_special {
            rarely(|| self.ring_specially())
        } else {
            self.doorbell.ring(self.pi())
        }
    }

    #[inline(never)]
    fn ring_specially(&mut self) {
        if let Some(start) = self.traced {
            self.trace_from(start);
            self.traced = Some(self.pi());
        }
        if self.direct.is_some() && self.pi() - self.ci == 1 {
            self.push_direct();
        } else {
            self.doorbell.ring(self.pi());
        }
    }

    #[inline(always)]
    pub(super) fn ring_if_held(&mut self) {
        if self.is_held {
            self.ring();
        }
    }

    /// The first block of the outstanding WQE whose last block is `last`.
    #[inline(always)]
    pub(super) fn start_of(&mut self, last: Counter) -> Counter {
        // The notes of a WQE's other blocks say where it starts.
        let before = self.ring.note(last - 1);
        let start = Audience::Nobody.mark(before.due);
        let is_long = before.label.audience == Audience::Nobody && last - start < MAX_BLOCKS as u32;
        if is_long { start } else { last }
    }

    /// Makes the last WQE ask for a CQE, if it is the caller's, holds no buffer, and is still held.
    /// A wait for it then needs no NOP.
    #[inline]
    pub(super) fn signal_held(&mut self) {
        let end = self.pi();
        let note = self.ring.note(end - 1);
        if !self.is_held
            || self.cursor.signalled == end
            || note.label.audience != Audience::Unsignalled
            || note.buffer.is_some()
        {
            return;
        }
        (note.due, note.label.audience) = (Audience::Unsignalled.mark(note.due), Audience::Caller);
        (self.cursor.signalled, self.cursor.noted) = (end, end);
        let start = self.start_of(end - 1);
        let first = self.ring.slot(start);
        first.write(0, Control::from(first.read::<u64>(0)).with_cqe(true));
    }

    /// Hands over the ring's only block through the direct window.
    fn push_direct(&mut self) {
        let slot = self.ring.slot(self.ci);
        let control = Control::from(slot.read::<u64>(0)).with_bb_idx(self.pi().0 as u16);
        slot.write(0, control);
        if let Some(window) = &mut self.direct {
            window.push(&slot.block());
        }
    }

    /// Whether the last WQE is outstanding with no CQE to come.
    #[inline(always)]
    pub(super) fn has_silent_tail(&self) -> bool {
        self.cursor.signalled != self.pi() && self.ci != self.pi()
    }

    /// Whether a WQE that ends at `end` may be in the ring.
    #[inline(always)]
    pub(super) fn is_outstanding(&self, end: Counter) -> bool {
        self.pi() - end < self.pi() - self.ci
    }

    /// Whether a WQE that ends at `end` is outstanding with no CQE to come.
    pub(super) fn is_in_silent_tail(&self, end: Counter) -> bool {
        self.is_outstanding(end) && end.is_after(self.cursor.signalled)
    }

    /// Whether a WQE that holds a buffer is outstanding with no CQE to come.
    pub(super) fn has_silent_buffer(&self) -> bool {
        let Cursor { noted, signalled, .. } = self.cursor;
        noted != signalled && noted.is_after(self.ci)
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
        if !self.pi().is_after(last) {
            return false;
        }
        // Devices are taken to name a WQE's last block, but any of its blocks will do.
        while self.ring.note(last).label.audience == Audience::Nobody {
            last += 1;
        }
        let Note { due, label, .. } = *self.ring.note(last);
        if label.audience.mark(due).is_after(self.ci) {
            self.retire_until(last, Status::Success, out);
        }
        self.retire(last, status, out);
        true
    }

    /// Ends every WQE whose last block is before `end`.
    #[inline(always)]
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
        let has_failed =
            !status.is_success() && self.ring.note(block).label.audience != Audience::Nobody;
        let incident = if has_failed { self.note_failure(block, status) } else { None };
        let note = self.ring.note(block);
        let Label { opcode, audience } = note.label;
        let newsworthy = !status.is_success() || note.buffer.is_some();
        if matches!(audience, Audience::Caller | Audience::Lender)
            || (audience == Audience::Unsignalled && newsworthy)
        {
            let completion = note.completion::<true>(self.id, status);
            out.push_back(Completion { incident: incident.map(Box::new), ..completion });
        } else if audience == Audience::Driver && newsworthy {
            self.failure.get_or_insert((opcode, status, incident));
        }
    }

    #[cold]
    fn note_failure(&mut self, last: Counter, status: Status) -> Option<Incident> {
        self.failures += 1;
        let request = self.incident(last)?;
        tracing::debug!(%status, %request, "request failed");
        if status != Status::Flushed {
            self.last_failure = Some(Box::new((status, request)));
        }
        Some(request)
    }

    /// Refuses further posts.
    pub(super) fn halt(&mut self, state: State) {
        (self.state, self.cursor.limit, self.is_held) = (state, self.pi(), false);
    }

    /// Starts again from 0. Every WQE has ended.
    pub(super) fn restart(&mut self) {
        self.ring.notes().iter_mut().for_each(|note| note.clear(Counter(0)));
        (self.ci, self.cursor) = (Counter(0), Cursor::at(Counter(0)));
        (self.state, self.traced) = (State::Ready, self.traced.and(Some(Counter(0))));
    }
}

#[cfg(test)]
#[expect(unsafe_code, reason = "the request is written without its doorbell")]
mod tests {
    use crate::sqe::{Payload, Request};
    use crate::{Device, QueueConfig, Rights};

    /// Only here can a test reach into a ring.
    #[test]
    fn the_software_device_ignores_the_reserved_bits_of_a_route() {
        let device = Device::open("soft").unwrap();
        let segment = device.allocate(8, Rights::All).unwrap();
        let mut pair = device.queue_pair(&QueueConfig::default()).unwrap();
        let far = device.connect(&pair.address()).unwrap().import(&segment.descriptor()).unwrap();
        for bytes in [[1; 8], [2; 8], [3; 8]] {
            let (start, data) = (pair.last_end(), Payload::Inline(&bytes));
            // SAFETY: an inline request names no memory.
            unsafe { pair.write::<false>(0, Request::write(far.target(), far.addr(), data)) }
                .unwrap();
            let first = pair.queue_mut().send.ring.slot(start);
            first.write(1, first.read::<u64>(1) | 0b11 << 62);
            pair.ring();
            pair.poll_one().unwrap().unwrap().ok().unwrap();
            assert_eq!(segment.to_vec(), bytes);
        }
    }
}
