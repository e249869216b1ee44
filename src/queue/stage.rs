//! Posting: writing one WQE into a send ring.
#![allow(unsafe_code)]

use std::hint::black_box;

use super::State;
use super::send::{Audience, Label, Note, SendQueue};
use crate::error::{Error, Result};
use crate::hint::rare;
use crate::mapping::{Notes, Slots};
use crate::memory::Buffer;
use crate::sqe::layout::Control;
use crate::sqe::{Block, Counter, Depth, Id, Limits, MAX_BLOCKS, Payload, Request, Sink, Unit};

/// All that a post changes. A batch works on a copy, which can stay in registers.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub(super) pi: Counter,
    /// The end of the last WQE that asked for a CQE.
    pub(super) signalled: Counter,
    /// The end of the last WQE that asked for a CQE or holds a buffer.
    pub(super) noted: Counter,
    /// A WQE that ends by here fits, takes `stamp`, and needs no forced CQE. The rare events (a
    /// full ring, a new lap, a long silence, a stop) all hide behind this one comparison.
    pub(super) limit: Counter,
    stamp: Control,
    /// Whether a batch took a copy and has not brought it back. Its notes then look like those of
    /// outstanding WQEs, so no CQE may be matched on a note alone.
    pub(super) lent: bool,
}

impl Cursor {
    pub(super) fn at(pi: Counter) -> Self {
        Self { pi, signalled: pi, noted: pi, limit: pi, stamp: Control::new(), lent: false }
    }

    /// The copy for a batch. If that is forgotten, the next post passes `limit` and cleans up.
    #[inline(always)]
    pub(super) fn lend(&mut self) -> Self {
        let copy = *self;
        (self.limit, self.lent) = (self.pi, true);
        copy
    }

    /// Moves `limit` on for a WQE that fits and ends at `end`. Returns that WQE's stamp.
    #[inline(always)]
    fn renew(&mut self, end: Counter, ci: Counter, depth: Depth, capacity: u32) -> Control {
        let forced = end - self.signalled > longest_silence(capacity);
        if forced {
            (self.signalled, self.noted) = (end, end);
        }
        self.extend(ci, depth, capacity);
        self.stamp.with_cqe(forced)
    }

    /// Moves `limit` as far as it can go.
    #[inline(always)]
    fn extend(&mut self, ci: Counter, depth: Depth, capacity: u32) {
        let free = ci + capacity - self.pi;
        let silence = self.signalled + longest_silence(capacity) - self.pi;
        self.limit = self.pi + free.min(silence).min(depth.rest_of_lap(self.pi) as u32);
        self.stamp = Control::new().with_owner(depth.owner(self.pi));
    }
}

/// Only a CQE frees blocks, so a ring that filled up with unsignalled WQEs would be stuck.
#[inline(always)]
fn longest_silence(capacity: u32) -> u32 {
    capacity / 2
}

/// The blocks of a ring from `start` on.
struct InRing<'a> {
    slots: Slots<'a, Block>,
    start: Counter,
}

impl Sink for InRing<'_> {
    #[inline(always)]
    fn unit(&mut self, block: usize, unit: usize, value: Unit) {
        self.slots.at(self.start + block as u32).write(unit, value);
    }

    #[inline(always)]
    fn bytes(&mut self, offset: usize, bytes: &[u8]) {
        self.slots.write_bytes(self.start, offset, bytes);
    }
}

/// What a post needs of a send queue.
pub(super) struct Stage<'a> {
    slots: Slots<'a, Block>,
    notes: Notes<'a, Note>,
    pub(super) cursor: &'a mut Cursor,
    pub(super) limits: &'a Limits,
    capacity: &'a u32,
    ci: &'a Counter,
    state: &'a State,
    id: &'a Id,
    /// Whether to report a full ring for any WQE that passes the cursor's limit. The post is then
    /// straight code, whose loads the compiler can put off until their stores.
    is_quick: bool,
}

impl SendQueue {
    #[inline(always)]
    pub(super) fn stage(&mut self) -> Stage<'_> {
        let Self { ring, cursor, limits, capacity, ci, state, id, .. } = self;
        let (slots, notes) = ring.split();
        Stage { slots, notes, cursor, limits, capacity, ci, state, id, is_quick: false }
    }

    /// [`Self::extend_limit`] if the next post might pass it.
    #[inline(always)]
    pub(super) fn extend_near_limit(&mut self) {
        if (self.pi() + MAX_BLOCKS as u32).is_after(self.cursor.limit) {
            rare();
            self.extend_limit();
        }
    }

    /// Does now what a post that reached the cursor's limit would, so that few posts do.
    #[inline(never)]
    pub(super) fn extend_limit(&mut self) {
        if self.state == State::Ready && !self.cursor.lent {
            self.cursor.extend(self.ci, self.ring.depth(), self.capacity);
        }
    }
}

impl Stage<'_> {
    #[inline(always)]
    pub(super) fn quick(self, is_quick: bool) -> Self {
        Self { is_quick, ..self }
    }

    /// Writes a WQE without ringing for it. `buffer` is taken only if that succeeds.
    ///
    /// # Safety
    ///
    /// The request's SGEs must be fit for the device to use until it ends.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn write(
        self,
        request: Request<'_>,
        audience: Audience,
        id: u64,
        buffer: &mut Option<Buffer>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            // A word is the commonest payload, so it has a copy of the code that knows its length.
            if let Payload::Inline(bytes) = request.payload
                && let Ok(word) = <&[u8; 8]>::try_from(bytes)
            {
                let request = Request { payload: Payload::Inline(word), ..request };
                return self.write_as_it_is(request, audience, id, buffer);
            }
            self.write_as_it_is(request, audience, id, buffer)
        }
    }

    /// # Safety
    ///
    /// As for [`Self::write`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn write_as_it_is(
        self,
        request: Request<'_>,
        audience: Audience,
        id: u64,
        buffer: &mut Option<Buffer>,
    ) -> Result<()> {
        let Self { slots, mut notes, cursor, limits, .. } = self;
        let checked = request.check(limits)?;
        let Cursor { pi: mut start, noted: previous, mut stamp, .. } = *cursor;
        if (start + checked.blocks).is_after(cursor.limit) {
            rare();
            let (depth, used) = (*self.capacity, start - *self.ci);
            if *self.state != State::Ready {
                return Err(Error::QueueStopped { queue: *self.id });
            }
            if self.is_quick || used + checked.blocks > depth {
                return Err(Error::QueueFull { needed: checked.blocks, free: depth - used, depth });
            }
            if std::mem::take(&mut cursor.lent) {
                // A forgotten batch may have left buffers, which are not this request's to return.
                (0..slots.depth().get() - used)
                    .for_each(|ahead| notes.at(start + ahead).clear(start));
            }
            stamp = cursor.renew(start + checked.blocks, *self.ci, slots.depth(), depth);
            // Or the compiler would keep a counter in a batch's loop for each use of this one.
            start = black_box(start);
        }
        let end = start + checked.blocks;

        // Three tests, where a loop of unknown length would be unrolled at great cost.
        for block in 1..MAX_BLOCKS as u32 {
            if block < checked.blocks {
                notes.at(start + (block - 1)).blank(start);
            }
        }
        let note = notes.at(end - 1);
        let audience = match audience {
            Audience::Caller if !request.flags.cqe => Audience::Unsignalled,
            Audience::Caller if buffer.is_some() => Audience::Lender,
            other => other,
        };
        (note.id, note.due, note.end) = (id, audience.mark(previous), end);
        note.label = Label { opcode: request.op.opcode(), audience };

        cursor.pi = end;
        if request.flags.cqe {
            cursor.signalled = end;
        }
        if request.flags.cqe || buffer.is_some() {
            cursor.noted = end;
        }
        if buffer.is_some() {
            // Retiring empties a note, so there is nothing here to drop.
            std::mem::forget(std::mem::replace(&mut note.buffer, buffer.take()));
        }
        // Last, so that nothing has to be kept across the copy of long inline data.
        checked.emit(stamp, InRing { slots, start });
        Ok(())
    }
}
