//! Calls that take any slice and return when the work is done.
//!
//! Short sources go inline. A device that takes any memory is given the slice itself, and is
//! stopped before the borrow ends if the call fails. Any other needs the bounce buffer.
#![allow(unsafe_code)]

use std::borrow::BorrowMut;

use super::group::Queue;
use super::send::{Audience, SendQueue};
use super::{Patience, QueueGroup, QueuePair, Wake, Word};
use crate::error::{Error, Result};
use crate::mapping::{Borrowed, SharedBytes};
use crate::memory::{At, Peer};
use crate::sqe::{Counter, Limits, MAX_BLOCKS, Op, Payload, Reduce, Request, Sge, Target};

impl<'a> Borrowed<'a> {
    /// The bytes, if they can go inside the request's WQE.
    #[inline(always)]
    pub(crate) fn inline(self, request: &Request<'_>, limits: &Limits) -> Option<&'a [u8]> {
        let opcode = request.op.opcode();
        match self {
            Self::Plain(bytes)
                if bytes.len() <= limits.max_inline(opcode)?
                    && bytes.len() as u64 <= limits.max_bytes(opcode) =>
            {
                Some(bytes)
            }
            _ => None,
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
    pub(super) fn can_lend(&self, request: &Request<'_>, local: Borrowed<'_>) -> bool {
        let align = request.reduce.map_or(1, |reduce| reduce.element.bytes());
        self.takes_any_memory && local.bytes().as_ptr().addr() & (align - 1) == 0
    }

    /// Follows an unsignalled tail with a signalled NOP, if there is room, and rings for what is held.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn close_tail(&mut self) {
        if self.send.has_silent_tail() {
            // SAFETY: a NOP names no memory.
            let staged =
                unsafe { self.send.stage().write(Request::nop(), Audience::Driver, 0, &mut None) };
            self.send.is_held |= staged.is_ok();
        }
        self.send.ring_if_held();
    }
}

/// A queue that has been given borrowed memory. If that is still in the device's hands when this is
/// dropped, after a time-out or a panic, the device is stopped.
pub(super) struct Lent<'a, G: BorrowMut<QueueGroup>>(pub(super) &'a mut QueuePair<G>);

impl<G: BorrowMut<QueueGroup>> Drop for Lent<'_, G> {
    #[inline(always)]
    fn drop(&mut self) {
        let queue = self.0.queue_mut();
        if queue.send.ci != queue.send.pi() {
            queue.abort();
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
        self.transfer(request(Op::Write { addr: to.addr() }, to.target()), Borrowed::Plain(source))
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
        self.transfer(
            request(Op::WriteNotify { addr: to.addr(), notify: signal.signal(value) }, to.target()),
            Borrowed::Plain(source),
        )
    }

    /// Combines `source` into the peer's memory.
    pub fn reduce(&mut self, source: &[u8], to: At<'_>, reduce: Reduce) -> Result<()> {
        to.check(source.len() as u64)?;
        self.transfer(
            request(Op::Write { addr: to.addr() }, to.target()).with_reduce(reduce),
            Borrowed::Plain(source),
        )
    }

    /// Sends `message` into the peer's next receive.
    #[inline]
    pub fn send(&mut self, message: &[u8], to: &Peer) -> Result<()> {
        self.transfer(request(Op::Send, to.target()), Borrowed::Plain(message))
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
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn drain(&mut self) -> Result<()> {
        if self.free_blocks() == 0 {
            self.make_room(1)?;
        }
        self.queue_mut().close_tail();
        if self.take_last(Audience::Driver, |_| true) {
            Ok(())
        } else {
            self.settle("the queue to drain", |send| send.ci == send.pi())
        }
    }

    /// [`Self::drain`] as far as the request that ends at `end`.
    pub(crate) fn drain_to(&mut self, end: Counter) -> Result<()> {
        if self.queue().send.is_in_silent_tail(end) {
            return self.drain();
        }
        self.ring_held();
        self.settle("a request to complete", |send| !send.is_outstanding(end))
    }

    /// Waits until the send ring has `blocks` free.
    #[cold]
    pub(crate) fn make_room(&mut self, blocks: u32) -> Result<()> {
        self.queue_mut().send.ring_if_held();
        self.settle("room in the send ring", |send| send.free() >= blocks)
    }

    /// Absorbs CQEs until `done`.
    #[inline(never)]
    pub(super) fn settle(
        &mut self,
        what: &'static str,
        done: impl Fn(&SendQueue) -> bool,
    ) -> Result<()> {
        let (index, timeout) = (self.index, self.queue().config.timeout);
        let settled = self.group.borrow_mut().wait_for(
            Patience::new(what, timeout),
            Wake::Completion,
            |group| {
                while !done(&group.queues[index].send) {
                    if !group.send_cq.look() {
                        return Ok(None);
                    }
                    group.absorb()?;
                }
                Ok(Some(()))
            },
        );
        settled.map_err(|error| self.group.borrow().blame(error, Some(index)))
    }

    #[inline(always)]
    pub(crate) fn fetch<W: Word>(&mut self, request: Request<'_>) -> Result<W> {
        let mut old = W::new_zeroed();
        self.transfer(request, Borrowed::Destination(SharedBytes::from_mut(old.as_mut_bytes())))?;
        Ok(old)
    }

    /// Runs `request`, which has no payload yet, on the caller's memory.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn transfer(&mut self, request: Request<'_>, local: Borrowed<'_>) -> Result<()> {
        let (queue, bytes) = (self.queue(), local.bytes());
        let limits = &queue.send.limits;
        if let Some(bytes) = local.inline(&request, limits) {
            // SAFETY: an inline request names no memory.
            unsafe { self.call(Request { payload: Payload::Inline(bytes), ..request }) }
        } else if queue.can_lend(&request, local)
            && bytes.len() as u64 <= limits.max_bytes(request.op.opcode())
        {
            let sges = [Sge::of(bytes.as_ptr())?];
            // SAFETY: the memory is borrowed for the call, and this device takes any.
            unsafe { self.call(Request { payload: Payload::Sges(&sges), ..request }) }
        } else if queue.foreign.is_some() {
            self.transfer_foreign(Request { payload: Payload::Sges(&[]), ..request }, local)
        } else {
            self.transfer_all([(Request { payload: Payload::Sges(&[]), ..request }, local)])
        }
    }

    /// Posts one request and waits for it.
    ///
    /// # Safety
    ///
    /// Its SGEs must be fit for the device until this returns; and for as long as the queue lives,
    /// unless the device takes any memory.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn call(&mut self, request: Request<'_>) -> Result<()> {
        if self.free_blocks() < MAX_BLOCKS as u32 {
            self.make_room(MAX_BLOCKS as u32)?;
        }
        // SAFETY: the caller's promise, and the call is finished before this returns.
        if unsafe { self.start_call::<false>(request) }? { Ok(()) } else { self.finish_call() }
    }

    /// Posts one request, and returns whether it has already succeeded. `QUICK` is as for
    /// [`Self::write`].
    ///
    /// # Safety
    ///
    /// As for [`Self::call`], which after `Ok(false)` lasts until [`Self::finish_call`] returns.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) unsafe fn start_call<const QUICK: bool>(
        &mut self,
        mut request: Request<'_>,
    ) -> Result<bool> {
        request.flags.cqe = true;
        let stage = self.queue_mut().send.stage().quick(QUICK);
        // SAFETY: the caller's promise.
        unsafe { stage.write(request, Audience::Driver, 0, &mut None) }?;
        // A doorbell's hook may panic, and the WQE must not then run after the borrow has ended.
        let lent = Lent(self);
        lent.0.queue_mut().send.ring();
        std::mem::forget(lent);
        let is_done = self.take_last(Audience::Driver, |_| true);
        if QUICK && is_done {
            self.queue_mut().send.extend_near_limit();
        }
        Ok(is_done)
    }

    #[inline(never)]
    pub(crate) fn finish_call(&mut self) -> Result<()> {
        let send = &mut self.queue_mut().send;
        let end = send.pi();
        send.failure = None;
        Lent(self).0.finish(end)
    }

    /// Waits for the request that ends at `end`, and reports any failure of the call so far.
    #[inline(always)]
    pub(super) fn finish(&mut self, end: Counter) -> Result<()> {
        self.settle("a request to complete", |send| !send.is_outstanding(end))?;
        self.queue().send.failure.map_or(Ok(()), |(opcode, status, incident)| {
            Err(Error::Failed { opcode, status, incident: incident.map(Box::new) })
        })
    }
}
