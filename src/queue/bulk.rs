//! Blocking transfers of many pieces, with as few doorbells as the ring allows.
//!
//! A piece goes inline if it fits, directly if the device takes any memory, and else through the
//! bounce buffer: one half of that is filled or emptied while the other is on the wire.
#![allow(unsafe_code)]

use std::borrow::BorrowMut;
use std::sync::Arc;

use smallvec::SmallVec;

use super::blocking::Lent;
use super::pieces::Pieces;
use super::send::Audience;
use super::{QueueGroup, QueuePair, State};
use crate::error::{Error, Result};
use crate::mapping::{Borrowed, SharedBytes};
use crate::memory::{Rights, Segment};
use crate::sqe::{Counter, MAX_BLOCKS, Op, Payload, Request, Sge};

const HALF: usize = 64 << 10;
/// Pieces lie in the bounce buffer at multiples of this, which suits every atomic and element.
const ALIGN: usize = 16;

#[derive(Default)]
struct Half<'a> {
    used: usize,
    /// The end of the last WQE that uses it, once it is on the wire.
    end: Option<Counter>,
    /// Where each range of it is to be copied when that WQE has ended.
    landings: SmallVec<[(usize, &'a SharedBytes); 2]>,
}

struct Bulk<'q, 'a, G: BorrowMut<QueueGroup>> {
    lent: Lent<'q, G>,
    /// The one being filled is first.
    halves: [Half<'a>; 2],
    /// Where in the bounce buffer that one starts.
    base: usize,
}

impl<G: BorrowMut<QueueGroup>> QueuePair<G> {
    /// Runs requests that have no payload yet on the caller's memory, and waits for them all.
    #[inline(never)]
    pub(crate) fn transfer_all<'a>(
        &mut self,
        items: impl IntoIterator<Item = (Request<'static>, Borrowed<'a>)>,
    ) -> Result<()> {
        let send = &mut self.queue_mut().send;
        if send.state != State::Ready {
            // The device may still be reading the bounce buffer for a call that timed out.
            return Err(Error::QueueStopped { queue: send.id });
        }
        send.failure = None;
        let mut bulk = Bulk { lent: Lent(self), halves: Default::default(), base: 0 };
        let (mut items, mut added) = (items.into_iter(), Ok(()));
        while let (Ok(()), Some((request, local))) = (&added, items.next()) {
            added = bulk.add(request, local, items.size_hint().1 == Some(0));
        }
        // Whatever was refused, the pieces before it are on their way. Only a time-out is final.
        match added {
            Err(error @ Error::TimedOut { .. }) => Err(error),
            added => bulk.land_all().and(added),
        }
    }
}

impl<'a, G: BorrowMut<QueueGroup>> Bulk<'_, 'a, G> {
    #[inline(always)]
    fn add(&mut self, request: Request<'static>, local: Borrowed<'a>, is_last: bool) -> Result<()> {
        let queue = self.lent.0.queue();
        if let Some(bytes) = local.inline(&request, &queue.send.limits) {
            // SAFETY: an inline request names no memory.
            return unsafe {
                self.stage(Request { payload: Payload::Inline(bytes), ..request }, is_last)
            };
        }
        let (direct, bytes) = (queue.can_lend(&request, local), local.bytes());
        if direct && bytes.len() as u64 <= queue.send.limits.max_bytes(request.op.opcode()) {
            let sges = [Sge::of(bytes.as_ptr())?];
            // SAFETY: as in `add_pieces`.
            return unsafe {
                self.stage(Request { payload: Payload::Sges(&sges), ..request }, is_last)
            };
        }
        self.add_pieces(request, local, direct, is_last)
    }

    #[inline(never)]
    fn add_pieces(
        &mut self,
        request: Request<'static>,
        local: Borrowed<'a>,
        direct: bool,
        is_last: bool,
    ) -> Result<()> {
        let queue = self.lent.0.queue();
        let most = if direct { usize::MAX } else { HALF };
        for (offset, len, request) in
            Pieces::new(request, local.bytes().len(), most, &queue.send.limits)?
        {
            if offset > 0 && !matches!(request.op, Op::Write { .. } | Op::Read { .. }) {
                // A signal must not announce data of which a piece has failed.
                self.land_all()?;
            }
            let part = local.part(offset, len)?;
            let sge = if direct {
                Sge::of(part.bytes().as_ptr())?
            } else {
                self.bounce(part, request.reduce.is_some())?
            };
            // SAFETY: the bounce buffer is registered and lives with the queue. The caller's memory
            // is borrowed, and `Lent` stops the device, which takes any memory, before that ends.
            unsafe {
                self.stage(
                    Request { payload: Payload::Sges(&[sge]), ..request },
                    is_last && offset + len == local.bytes().len(),
                )
            }?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The request's SGEs must be fit for the device until it ends or the queue is stopped.
    #[inline(always)]
    unsafe fn stage(&mut self, mut request: Request<'_>, is_last: bool) -> Result<()> {
        request.flags.cqe = is_last;
        let pair = &mut *self.lent.0;
        if pair.free_blocks() <= MAX_BLOCKS as u32 {
            pair.make_room(MAX_BLOCKS as u32 + 1)?;
        }
        let send = &mut pair.queue_mut().send;
        // SAFETY: the caller's promise.
        unsafe { send.stage().write(request, Audience::Driver, 0, &mut None) }?;
        send.is_held = true;
        Ok(())
    }

    fn buffer(&mut self) -> Result<Arc<Segment>> {
        let pair = &mut *self.lent.0;
        let bounce = match pair.queue().bounce.clone() {
            Some(bounce) => bounce,
            None => {
                Segment::allocate(&pair.group.borrow().provider, 2 * HALF, Rights::Local.into())?
                    .into()
            }
        };
        Ok(pair.queue_mut().bounce.insert(bounce).clone())
    }

    /// Gives a piece its place in the bounce buffer. A destination that the device `combines` data
    /// into is a source too.
    fn bounce(&mut self, piece: Borrowed<'a>, combines: bool) -> Result<Sge> {
        let len = piece.bytes().len();
        if self.halves[0].used + len > HALF {
            self.turn()?;
        }
        let (buffer, offset) = (self.buffer()?, self.base + self.halves[0].used);
        let place = buffer.range(offset, len)?;
        self.halves[0].used += len.next_multiple_of(ALIGN);
        match piece {
            Borrowed::Destination(destination) => {
                if combines {
                    place.copy_from(destination.into());
                }
                self.halves[0].landings.push((offset, destination))
            }
            _ => place.copy_from(piece.bytes()),
        }
        Ok(Sge::of(place.as_ptr())?)
    }

    /// Sends off the half that was being filled, and waits for the other to be free.
    fn turn(&mut self) -> Result<()> {
        let queue = self.lent.0.queue_mut();
        queue.close_tail();
        self.halves[0].end = Some(queue.send.pi());
        self.halves.swap(0, 1);
        self.base ^= HALF;

        let Some(end) = self.halves[0].end.take() else { return Ok(()) };
        let landed = self.lent.0.finish(end);
        let landings = std::mem::take(&mut self.halves[0].landings);
        self.halves[0].used = 0;
        landed?;
        for (offset, destination) in landings {
            destination.copy_from(self.buffer()?.range(offset, destination.len())?.into());
        }
        Ok(())
    }

    fn land_all(&mut self) -> Result<()> {
        let first = self.turn();
        if let Err(Error::TimedOut { .. }) = first {
            return first;
        }
        let second = self.turn();
        self.halves[1].end = None;
        first.and(second)
    }
}
