//! A queue pair: posting requests and receives.
#![allow(unsafe_code)]

use std::borrow::BorrowMut;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

use super::group::Queue;
use super::send::{Audience, SendQueue};
use super::{Batch, Completion, CompletionRing, Message, QueueGroup, State, Wake, Work};
use crate::cq::Status;
use crate::error::{Error, Incident, Rejected, Result};
use crate::memory::Buffer;
use crate::provider::QueueAddress;
use crate::sqe::{Counter, Limits, Opcode, Request, Sge};

/// A send queue and a receive queue. One queue pair can reach any number of peers.
///
/// [`Device::queue_pair`](crate::Device::queue_pair) makes one that owns its completion rings.
/// [`QueueGroup::pair`] lends one that shares them, and whose polls yield the whole group's
/// completions.
///
/// It can move to another thread, but threads cannot share it:
///
/// ```compile_fail,E0277
/// fn share(pair: &udma::QueuePair) -> &dyn Sync {
///     pair
/// }
/// ```
///
/// A group cannot change while one of its queue pairs is lent:
///
/// ```compile_fail,E0499
/// fn remove(group: &mut udma::QueueGroup, queue: udma::sqe::Id) {
///     let mut pair = group.pair(queue).unwrap();
///     group.remove(queue).unwrap();
///     pair.drain().unwrap();
/// }
/// ```
#[derive(Debug)]
pub struct QueuePair<G = QueueGroup> {
    pub(super) group: G,
    pub(super) index: usize,
    /// The queue at `index`, which saves each call its look-ups. Nothing can add or remove a queue
    /// while the group is here, so it stays where it is.
    queue: NonNull<Queue>,
}

// SAFETY: `queue` points into the group, and is used only as the group itself could be.
unsafe impl<G: Send> Send for QueuePair<G> {}

impl<G: BorrowMut<QueueGroup>> QueuePair<G> {
    /// `G` is the group or a reference to it, and `index` is that of one of its queues.
    #[inline(always)]
    pub(super) fn new(mut group: G, index: usize) -> Self {
        let queues = &mut group.borrow_mut().queues;
        assert!(index < queues.len());
        // SAFETY: the index is in bounds. Unlike a reference, this pointer outlives other accesses.
        let queue = unsafe { NonNull::new_unchecked(queues.as_mut_ptr().add(index)) };
        Self { group, index, queue }
    }

    #[inline(always)]
    pub(super) fn queue(&self) -> &Queue {
        // SAFETY: the queue is in the group, which `self` holds or borrows.
        unsafe { self.queue.as_ref() }
    }

    #[inline(always)]
    pub(super) fn queue_mut(&mut self) -> &mut Queue {
        // SAFETY: as above, and exclusively.
        unsafe { self.queue.as_mut() }
    }

    /// The send queue, its CQ, and the index of the queue whose CQEs that expects.
    #[inline(always)]
    pub(super) fn parts(&mut self) -> (&mut SendQueue, &mut CompletionRing, usize) {
        let QueueGroup { send_cq, running, .. } = self.group.borrow_mut();
        // SAFETY: as above; the queues lie outside the group's own fields.
        (unsafe { &mut self.queue.as_mut().send }, send_cq, *running)
    }

    /// Keeps `lender` until the queue is destroyed, or for ever if the device cannot do that.
    pub(crate) fn keep(&mut self, lender: Option<Arc<dyn Send + Sync>>) {
        self.queue_mut().lender = lender;
    }

    /// What a peer needs to [connect](crate::Device::connect) to this queue pair.
    pub fn address(&self) -> QueueAddress {
        self.queue().address
    }

    /// The blocks of the send ring that are free. A request takes 1 to 4.
    #[inline(always)]
    pub fn free_blocks(&self) -> u32 {
        self.queue().send.free()
    }

    /// Posts a request and rings the doorbell. If it is refused, its buffer comes back.
    #[inline(always)]
    pub fn post(&mut self, work: Work<'_>) -> Result<(), Rejected<Option<Buffer>>> {
        let send = &mut self.queue_mut().send;
        work.stage(send.stage())?;
        send.ring();
        Ok(())
    }

    /// Posts a raw request and rings the doorbell. `id` comes back with its completion.
    ///
    /// # Safety
    ///
    /// Until the request has ended, each of its SGEs must be mapped and, unless the device
    /// [takes any memory](crate::provider::DeviceInfo::takes_any_memory), registered. A source must
    /// be initialised and under no `&mut`; a destination must be writable and under no reference
    /// but to [`SharedBytes`](crate::SharedBytes) or atomics.
    ///
    /// A request has ended when polling has yielded its completion or a later one of its queue,
    /// when [`drain`](Self::drain) or [`flush`](Self::flush) has succeeded, or when the queue has
    /// been dropped. A time-out does not end it; nor does a drop if the device fails to destroy the
    /// queue, which only the log shows.
    #[inline(always)]
    pub unsafe fn post_raw(&mut self, id: u64, request: Request<'_>) -> Result<()> {
        let send = &mut self.queue_mut().send;
        // SAFETY: the caller's promise.
        unsafe { send.stage().write(request, Audience::Caller, id, &mut None) }?;
        send.ring();
        Ok(())
    }

    /// Writes a raw request, and leaves the doorbell to [`Self::ring`] or [`Self::hold`]. With
    /// `QUICK` it is refused if anything rare has to happen first.
    ///
    /// # Safety
    ///
    /// As for [`Self::post_raw`].
    #[inline(always)]
    pub(crate) unsafe fn write<const QUICK: bool>(
        &mut self,
        id: u64,
        request: Request<'_>,
    ) -> Result<()> {
        let stage = self.queue_mut().send.stage().quick(QUICK);
        // SAFETY: the caller's promise.
        unsafe { stage.write(request, Audience::Caller, id, &mut None) }
    }

    /// Only for a queue that is not [held](Self::hold).
    #[inline(always)]
    pub(crate) fn ring(&mut self) {
        self.queue_mut().send.ring_unheld();
    }

    #[inline(always)]
    pub(crate) fn ring_even_if_held(&mut self) {
        self.queue_mut().send.ring();
    }

    /// Leaves the doorbell to [`Self::ring_held`] or the next post.
    #[inline(always)]
    pub(crate) fn hold(&mut self) {
        self.queue_mut().send.is_held = true;
    }

    #[inline(always)]
    pub(crate) fn is_held(&self) -> bool {
        self.queue().send.is_held
    }

    #[inline(always)]
    pub(crate) fn ring_held(&mut self) {
        self.queue_mut().send.ring_if_held();
    }

    /// [`Self::ring_held`], with a completion for the last of the requests that were held.
    #[inline]
    pub(crate) fn end_batch(&mut self) {
        let send = &mut self.queue_mut().send;
        send.signal_held();
        send.extend_limit();
        send.ring_if_held();
    }

    /// Where the last request ends, which names it for as long as it is outstanding.
    #[inline(always)]
    pub(crate) fn last_end(&self) -> Counter {
        self.queue().send.pi()
    }

    /// Whether the request that ends at `end` has ended, and polling has yielded any completion.
    #[inline(always)]
    pub(crate) fn is_past(&self, end: Counter) -> bool {
        !self.queue().send.is_outstanding(end) && !self.has_absorbed()
    }

    /// Makes sure that a CQE will follow the request that ends at `end`, if there is room for that.
    pub(crate) fn hasten(&mut self, end: Counter) {
        if self.queue().send.is_in_silent_tail(end) { self.close_tail() } else { self.ring_held() }
    }

    /// Makes sure that a CQE will follow the last request.
    pub(crate) fn close_tail(&mut self) {
        self.queue_mut().close_tail();
    }

    /// Whether every request has ended and been polled.
    #[inline(always)]
    pub(crate) fn is_idle(&self) -> bool {
        self.queue().send.ci == self.queue().send.pi() && !self.has_absorbed()
    }

    /// Takes the first failure among the driver's own requests, which yield no completions.
    #[cold]
    pub(crate) fn take_own_failure(&mut self) -> Option<(Opcode, Status, Option<Incident>)> {
        self.queue_mut().send.failure.take()
    }

    /// Whether a wait has set completions aside for the next poll.
    #[inline(always)]
    pub(crate) fn has_absorbed(&self) -> bool {
        !self.group.borrow().completions.is_empty()
    }

    /// What the device accepts in one request.
    #[inline(always)]
    pub fn limits(&self) -> &Limits {
        &self.queue().send.limits
    }

    /// Starts a batch of requests that share one doorbell.
    #[inline(always)]
    pub fn batch(&mut self) -> Batch<'_> {
        Batch::new(&mut self.queue_mut().send)
    }

    /// Offers `buffer` for the next message. It comes back, with `id`, in a [`Message`].
    #[inline]
    pub fn post_receive(
        &mut self,
        id: u64,
        buffer: Buffer,
    ) -> Result<(), Rejected<Option<Buffer>>> {
        let (sges, mut buffer) = ([buffer.sge()], Some(buffer));
        // SAFETY: the queue holds the buffer until the receive ends.
        let posted = unsafe { self.receive(id, &sges, &mut buffer) };
        posted.map_err(|error| Rejected { error, returned: buffer })
    }

    /// Offers any ranges for the next message, which fills them in order.
    ///
    /// # Safety
    ///
    /// As for a destination of [`post_raw`](Self::post_raw), until polling has yielded this
    /// receive's [`Message`] or the queue has been flushed or dropped.
    #[inline]
    pub unsafe fn post_receive_raw(&mut self, id: u64, sges: &[Sge]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.receive(id, sges, &mut None) }
    }

    /// # Safety
    ///
    /// As for [`Self::post_receive_raw`].
    #[inline]
    unsafe fn receive(&mut self, id: u64, sges: &[Sge], buffer: &mut Option<Buffer>) -> Result<()> {
        let Queue { send, receive, .. } = self.queue_mut();
        match (receive, send.state) {
            // SAFETY: the caller's promise.
            (Some(receive), State::Ready) => unsafe { receive.post(id, sges, buffer) },
            (Some(_), _) => Err(Error::QueueStopped { queue: send.id }),
            (None, _) => Err(Error::NoReceiveRing { queue: send.id }),
        }
    }

    /// Calls `each` for up to `limit` completions; see [`QueueGroup::poll`].
    #[inline(always)]
    pub fn poll(&mut self, limit: usize, mut each: impl FnMut(Completion)) -> Result<usize> {
        if limit != 1 {
            return self.group.borrow_mut().poll(limit, each);
        }
        if let Some(completion) = self.poll_plain() {
            each(completion);
            return Ok(1);
        }
        Ok(self.group.borrow_mut().poll_any()?.map(each).map_or(0, |()| 1))
    }

    /// The next completion, if one is ready.
    #[inline(always)]
    pub fn poll_one(&mut self) -> Result<Option<Completion>> {
        self.group.borrow_mut().poll_one()
    }

    /// The next message, if one has arrived.
    #[inline(always)]
    pub fn poll_message(&mut self) -> Result<Option<Message>> {
        self.group.borrow_mut().poll_message()
    }

    /// Waits for the next completion: spinning at first, then asleep.
    #[inline(always)]
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        self.group.borrow_mut().wait(timeout)
    }

    /// Waits for the next message: spinning at first, then asleep.
    #[inline(always)]
    pub fn wait_message(&mut self, timeout: Duration) -> Result<Message> {
        self.group.borrow_mut().wait_message(timeout)
    }

    /// The descriptor for epoll or an async runtime; see [`QueueGroup::event_fd`].
    pub fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        self.group.borrow().event_fd()
    }

    /// Asks for the descriptor to become readable once more; see [`QueueGroup::arm`].
    pub fn arm(&mut self, wake: Wake) -> Result<bool> {
        self.group.borrow_mut().arm(wake)
    }
}
