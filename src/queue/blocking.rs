//! Calls that take any slice and return when the work is done.
//!
//! Short sources go inline. A device that takes any memory is given the slice itself, and is
//! stopped before the borrow ends if the call fails. Any other goes through two bounce buffers.
#![allow(unsafe_code)]

use std::borrow::BorrowMut;

use super::completion::succeeded;
use super::group::Queue;
use super::pieces::Pieces;
use super::send::{Audience, SendQueue};
use super::{Patience, QueueGroup, QueuePair, Wake, Word};
use crate::error::{Error, Result};
use crate::mapping::{SharedBytes, Source};
use crate::memory::{At, Peer, Rights, Segment};
use crate::sqe::{Counter, MAX_BLOCKS, Op, Payload, Reduce, Request, Sge, Target};

/// The size of each bounce buffer: one is copied while the other is on the wire.
const BOUNCE_BYTES: usize = 64 << 10;

/// The caller's memory in a blocking call.
#[derive(Clone, Copy)]
pub(crate) enum Borrowed<'a> {
    Source(Source<'a>),
    Destination(&'a SharedBytes),
}

impl<'a> Borrowed<'a> {
    #[inline(always)]
    fn bytes(self) -> Source<'a> {
        match self {
            Self::Source(bytes) => bytes,
            Self::Destination(bytes) => bytes.into(),
        }
    }
}

#[inline(always)]
fn request(op: Op, target: Target) -> Request<'static> {
    Request::new(op, target, Payload::Sges(&[]))
}

impl Queue {
    /// Whether the device can be given the caller's memory itself.
    #[inline(always)]
    fn can_lend(&self, request: &Request<'_>, local: Borrowed<'_>) -> bool {
        let align = request.reduce.map_or(1, |reduce| reduce.element.bytes());
        self.takes_any_memory && local.bytes().as_ptr().addr() & (align - 1) == 0
    }

    /// Follows an unsignalled tail with a signalled NOP, if there is room.
    #[inline(always)]
    pub(super) fn close_tail(&mut self) {
        if self.send.has_silent_tail() {
            // SAFETY: a NOP names no memory.
            let staged =
                unsafe { self.send.stage().write(Request::nop(), Audience::Driver, 0, &mut None) };
            if staged.is_ok() {
                self.send.ring();
            }
        }
    }
}

/// Stops the device if it is dropped: on an error or a panic, while a borrow is in its hands.
struct Lent<'a, G: BorrowMut<QueueGroup>>(&'a mut QueuePair<G>);

impl<G: BorrowMut<QueueGroup>> Drop for Lent<'_, G> {
    #[cold]
    fn drop(&mut self) {
        if let Err(error) = self.0.queue_mut().stop() {
            tracing::error!(%error, "cannot stop the queue after a blocking call failed");
        }
    }
}

/// # Blocking calls
///
/// These run in program order with earlier work, and leave its completions for the next poll. If
/// the queue's time-out passes, they stop the queue.
impl<G: BorrowMut<QueueGroup>> QueuePair<G> {
    /// Copies `source` to the peer.
    #[inline(always)]
    pub fn put(&mut self, source: &[u8], to: At<'_>) -> Result<()> {
        to.check(source.len() as u64)?;
        self.push(request(Op::Write { addr: to.addr() }, to.target()), source)
    }

    /// A put, after which `value` is stored in the aligned word at `signal`.
    #[inline(always)]
    pub fn put_signal(
        &mut self,
        source: &[u8],
        to: At<'_>,
        signal: At<'_>,
        value: u64,
    ) -> Result<()> {
        to.check(source.len() as u64)?;
        signal.check_signal(to.target())?;
        self.push(
            request(Op::WriteNotify { addr: to.addr(), notify: signal.signal(value) }, to.target()),
            source,
        )
    }

    /// Combines `source` into the peer's memory.
    pub fn reduce(&mut self, source: &[u8], to: At<'_>, reduce: Reduce) -> Result<()> {
        to.check(source.len() as u64)?;
        self.push(request(Op::Write { addr: to.addr() }, to.target()).with_reduce(reduce), source)
    }

    /// Sends `message` into the peer's next receive.
    #[inline]
    pub fn send(&mut self, message: &[u8], to: &Peer) -> Result<()> {
        self.push(request(Op::Send, to.target()), message)
    }

    /// Fills `destination` from the peer.
    #[inline(always)]
    pub fn get(&mut self, destination: &mut [u8], from: At<'_>) -> Result<()> {
        from.check(destination.len() as u64)?;
        let destination = Borrowed::Destination(SharedBytes::from_mut(destination));
        self.transfer(request(Op::Read { addr: from.addr() }, from.target()), destination)
    }

    /// Adds to the aligned word at `at`, and returns its old value.
    #[inline(always)]
    pub fn fetch_add<W: Word + Into<u64>>(&mut self, at: At<'_>, add: W) -> Result<W> {
        at.check(size_of::<W>() as u64)?;
        self.fetch(request(Op::Faa { addr: at.addr(), add: add.into() }, at.target()))
    }

    /// Stores `swap` in the aligned word at `at` if that equals `compare`. Returns its old value.
    #[inline(always)]
    pub fn compare_swap<W: Word>(&mut self, at: At<'_>, compare: W, swap: W) -> Result<W> {
        at.check(size_of::<W>() as u64)?;
        let op = Op::Cas { addr: at.addr(), compare: compare.into(), swap: swap.into() };
        self.fetch(request(op, at.target()))
    }

    /// Waits until every request posted so far has ended, the unsignalled ones too. Polling then
    /// yields their completions. A time-out leaves the queue running.
    #[inline(always)]
    pub fn drain(&mut self) -> Result<()> {
        if self.free_blocks() == 0 {
            self.make_room(1)?;
        }
        self.queue_mut().close_tail();
        self.settle("the queue to drain", |send| send.ci == send.pi())
    }

    /// Waits until the send ring has `blocks` free.
    #[cold]
    pub(crate) fn make_room(&mut self, blocks: u32) -> Result<()> {
        self.settle("room in the send ring", |send| send.free() >= blocks)
    }

    /// Absorbs CQEs until `done`.
    #[inline(always)]
    pub(super) fn settle(
        &mut self,
        what: &'static str,
        done: impl Fn(&SendQueue) -> bool,
    ) -> Result<()> {
        self.group.borrow_mut().absorb()?;
        if done(&self.queue().send) { Ok(()) } else { self.settle_slowly(what, &done) }
    }

    #[inline(never)]
    fn settle_slowly(
        &mut self,
        what: &'static str,
        done: &dyn Fn(&SendQueue) -> bool,
    ) -> Result<()> {
        let (index, timeout) = (self.index, self.queue().config.timeout);
        self.group.borrow_mut().wait_for(Patience::new(what, timeout), Wake::Completion, |group| {
            while !done(&group.queues[index].send) {
                if !group.send_cq.look() {
                    return Ok(None);
                }
                group.absorb()?;
            }
            Ok(Some(()))
        })
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, request: Request<'_>, source: &[u8]) -> Result<()> {
        match self.queue().send.limits.max_inline(request.op.opcode()) {
            // SAFETY: an inline request names no memory.
            Some(max) if source.len() <= max => unsafe {
                self.call(Request { payload: Payload::Inline(source), ..request })
            },
            _ => self.transfer(request, Borrowed::Source(source.into())),
        }
    }

    #[inline(always)]
    pub(crate) fn fetch<W: Word>(&mut self, request: Request<'_>) -> Result<W> {
        let mut old = W::new_zeroed();
        self.transfer(request, Borrowed::Destination(SharedBytes::from_mut(old.as_mut_bytes())))?;
        Ok(old)
    }

    /// Runs `request`, which has no payload yet, on the caller's memory.
    #[inline(always)]
    pub(crate) fn transfer(&mut self, request: Request<'_>, local: Borrowed<'_>) -> Result<()> {
        let (queue, bytes) = (self.queue(), local.bytes());
        if queue.can_lend(&request, local)
            && bytes.len() as u64 <= queue.send.limits.max_bytes(request.op.opcode())
        {
            let sges = [Sge::of(bytes.as_ptr())?];
            // SAFETY: the memory is borrowed for the call, and this device stops at once.
            unsafe { self.call(Request { payload: Payload::Sges(&sges), ..request }) }
        } else {
            self.transfer_in_pieces(request, local)
        }
    }

    /// Posts one request and waits for it.
    ///
    /// # Safety
    ///
    /// Its SGEs must be fit for the device until this returns; and for as long as the queue lives,
    /// unless the device takes any memory.
    #[inline(always)]
    unsafe fn call(&mut self, request: Request<'_>) -> Result<()> {
        self.queue_mut().send.failure = None;
        // SAFETY: the caller's promise.
        let end = unsafe { self.start(request) }?;
        self.finish(end)
    }

    /// Posts a signalled request for the driver, and returns its end.
    ///
    /// # Safety
    ///
    /// As for [`Self::call`], and [`Self::finish`] must follow.
    #[inline(always)]
    unsafe fn start(&mut self, mut request: Request<'_>) -> Result<Counter> {
        request.flags.cqe = true;
        if self.free_blocks() < MAX_BLOCKS as u32 {
            self.or_stop(|pair| pair.make_room(MAX_BLOCKS as u32))?;
        }
        let send = &mut self.queue_mut().send;
        // SAFETY: the caller's promise.
        unsafe { send.stage().write(request, Audience::Driver, 0, &mut None) }?;
        send.ring();
        Ok(send.pi())
    }

    /// Waits for the request that ends at `end`, and reports any failure of the call so far.
    #[inline(always)]
    fn finish(&mut self, end: Counter) -> Result<()> {
        self.or_stop(|pair| pair.settle("a request to complete", |send| !end.is_after(send.ci)))?;
        self.queue().send.failure.map_or(Ok(()), |(opcode, status)| succeeded(opcode, status))
    }

    /// Runs `wait`, and stops the device if that fails or panics.
    #[inline(always)]
    fn or_stop(&mut self, wait: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let lent = Lent(self);
        wait(lent.0)?;
        std::mem::forget(lent);
        Ok(())
    }

    #[inline(never)]
    fn transfer_in_pieces(&mut self, request: Request<'_>, local: Borrowed<'_>) -> Result<()> {
        let (direct, limits) = (self.queue().can_lend(&request, local), self.queue().send.limits);
        let most = if direct { usize::MAX } else { BOUNCE_BYTES };
        let pieces = Pieces::new(request, local.bytes().len(), most, &limits)?;
        if !direct {
            return self.bounce(pieces, local);
        }
        for (offset, len, request) in pieces {
            let sges = [Sge::of(local.bytes().part(offset, len).as_ptr())?];
            // SAFETY: the memory is borrowed for the call, and this device stops at once.
            unsafe { self.call(Request { payload: Payload::Sges(&sges), ..request }) }?;
        }
        Ok(())
    }

    fn bounce(&mut self, pieces: Pieces<'_>, local: Borrowed<'_>) -> Result<()> {
        let bounce = match self.queue().bounce.clone() {
            Some(bounce) => bounce,
            None => Segment::allocate(
                &self.group.borrow().provider,
                2 * BOUNCE_BYTES,
                Rights::Local.into(),
            )?
            .into(),
        };
        self.queue_mut().bounce = Some(bounce.clone());
        self.queue_mut().send.failure = None;

        let land = |pair: &mut Self, flying: Option<(Counter, usize, &SharedBytes)>| {
            let Some((end, offset, half)) = flying else { return Ok(()) };
            pair.finish(end)?;
            if let Borrowed::Destination(destination) = local {
                destination.range(offset, half.len())?.copy_from(half.into());
            }
            Ok::<_, Error>(())
        };
        let mut flying = None;
        for (turn, (offset, len, request)) in pieces.enumerate() {
            let half = bounce.range(turn % 2 * BOUNCE_BYTES, len)?;
            if let Borrowed::Source(source) = local {
                half.copy_from(source.part(offset, len));
            }
            if !matches!(request.op, Op::Write { .. } | Op::Read { .. }) {
                // A signal must not announce data of which a piece has failed.
                land(self, flying.take())?;
            }
            let sges = [Sge::of(half.as_ptr())?];
            // SAFETY: the bounce buffers are registered, and the queue keeps them.
            let end = unsafe { self.start(Request { payload: Payload::Sges(&sges), ..request }) }?;
            if let Err(error) = land(self, flying.replace((end, offset, half))) {
                // The next call must find the buffers idle, or the queue stopped.
                if matches!(error, Error::Failed { .. }) {
                    drop(self.finish(end));
                }
                return Err(error);
            }
        }
        land(self, flying)
    }
}
