//! Queues that change hands: given up to another driver, or taken over from one and handed back.
#![allow(unsafe_code)]

use std::borrow::BorrowMut;
use std::sync::Arc;

use parking_lot::Mutex;
use strum::FromRepr;

use super::send::{Audience, SendQueue};
use super::stage::Cursor;
use super::{GroupConfig, Patience, QueueConfig, QueueGroup, QueuePair, State, Wake};
use crate::cq::Status;
use crate::error::{Error, Result};
use crate::mapping::{Borrowed, Mapping, SharedBytes};
use crate::provider::Provider;
use crate::sqe::layout::Control;
use crate::sqe::{Counter, Depth, Id, Op, Payload, Request, Sge};

/// What a doorbell is said to be. Either takes one aligned 32-bit store, after a barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromRepr)]
#[repr(i32)]
pub enum DoorbellMode {
    /// A device's register, which must never be read.
    Register = 0,
    /// A word of memory. The vendor's runtime says this of send doorbells too, which are registers.
    Memory = 1,
}

/// All that a driver must know of a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingFacts {
    /// The queue's number.
    pub id: Id,
    /// The address of its first entry.
    pub addr: u64,
    /// Its entries, each of 64 bytes.
    pub depth: Depth,
    /// The producer index. That of a CQ is the device's, and nothing keeps it up to date here.
    pub head: Counter,
    /// The consumer index.
    pub tail: Counter,
    /// The address of its doorbell.
    pub doorbell: u64,
    /// What that is.
    pub doorbell_mode: DoorbellMode,
}

/// How far a queue has come.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub(crate) head: Counter,
    pub(crate) tail: Counter,
    pub(crate) cqes_requested: Counter,
    pub(crate) cqes_consumed: Counter,
}

/// Registered bytes for the results of atomics, which several queues may share. They are gone once
/// an atomic that may yet write them has been given up on.
pub(crate) type ResultCell = Arc<Mutex<Option<Mapping>>>;

/// What a queue has that belongs to another driver.
pub(super) struct Foreign {
    result_cell: ResultCell,
    /// That driver's counters, until its work has ended.
    inherited: Option<Progress>,
    hand_back: Box<dyn FnMut(Progress) + Send>,
}

impl SendQueue {
    /// Keeps room in a CQ of its own for each WQE, and for the CQE of a flush.
    fn fit_within(&mut self, cq: Depth) {
        self.capacity = self.ring.depth().get().min(cq.get() - 1);
        self.cursor.limit = self.pi();
    }

    /// The WQEs from the one at `start` on that ask for a CQE.
    fn signalled_from(&mut self, mut start: Counter) -> u32 {
        let mut count = 0;
        while start != self.pi() {
            count += u32::from(Control::from(self.ring.slot(start).read::<u64>(0)).cqe());
            while self.ring.note(start).label.audience == Audience::Nobody {
                start += 1;
            }
            start += 1;
        }
        count
    }
}

impl QueuePair {
    /// A queue with no events whose CQ has any depth, and need be no deeper than the send ring.
    pub(crate) fn with_cq_depth(
        provider: &Arc<dyn Provider>,
        config: &QueueConfig,
        cq_depth: u32,
    ) -> Result<Self> {
        let receive_depth = Depth::MIN.max(2 * config.receive_depth);
        let rings = GroupConfig { send_depth: cq_depth, receive_depth, events: false };
        let mut group = QueueGroup::new(provider, &rings)?;
        group.add_unreserved(config)?;
        group.queues[0].send.fit_within(group.send_cq.depth());
        Ok(Self::new(group, 0))
    }

    /// Whether another driver could start on it at once.
    pub(crate) fn can_surrender(&self) -> bool {
        self.is_idle() && self.state() == State::Ready
    }

    /// Gives an idle queue to another driver, and returns its send ring and its CQ. They last as
    /// long as `self`, which must be used for nothing more.
    pub(crate) fn surrender(&mut self) -> Result<[RingFacts; 2]> {
        self.queue_mut().jetty.surrender()?;
        let (send, cq) = (&self.queue().send, &self.group.send_cq);
        let ring = |id, (addr, doorbell), depth, at| {
            let doorbell_mode = DoorbellMode::Memory;
            RingFacts { id, addr, depth, head: at, tail: at, doorbell, doorbell_mode }
        };
        Ok([
            ring(send.id, send.addresses(), send.ring.depth(), send.ci),
            ring(cq.id(), cq.addresses(), cq.depth(), cq.ci()),
        ])
    }

    /// Makes a new queue, whose rings start at the tails of `inherited`, go on where another driver
    /// left off. Waits for that driver's work, and returns its first failure.
    ///
    /// `hand_back` is called when the queue is dropped, whatever happens here.
    pub(crate) fn take_over(
        &mut self,
        inherited: Progress,
        result_cell: ResultCell,
        hand_back: impl FnMut(Progress) + Send + 'static,
    ) -> Result<Option<Status>> {
        let queue = self.queue_mut();
        let hand_back = Box::new(hand_back);
        queue.foreign = Some(Foreign { result_cell, inherited: Some(inherited), hand_back });
        // A tail may lag into the middle of a WQE, so each block stands for a WQE of its own.
        let send = &mut queue.send;
        for block in (0..inherited.head - inherited.tail).map(|offset| inherited.tail + offset) {
            let note = send.ring.note(block);
            (note.due, note.end) = (Audience::Driver.mark(block), block + 1);
            note.label.audience = Audience::Driver;
        }
        (send.cursor, send.capacity) = (Cursor::at(inherited.head), send.ring.depth().get());

        self.await_inherited(inherited).inspect_err(|_| self.queue_mut().abort())?;
        let (queue, cq) = (&mut self.group.queues[self.index], self.group.send_cq.depth());
        queue.send.fit_within(cq);
        queue.foreign.iter_mut().for_each(|foreign| foreign.inherited = None);
        Ok(queue.send.failure.take().map(|(_, status, _)| status))
    }

    fn await_inherited(&mut self, inherited: Progress) -> Result<()> {
        let patience = Patience::new("the other driver's work", self.queue().config.timeout);
        self.group.wait_for(patience, Wake::Completion, |group| {
            while group.send_cq.look() {
                group.absorb()?;
            }
            let is_due = inherited.cqes_requested.is_after(group.send_cq.ci());
            Ok((!is_due || group.queues[0].send.state != State::Ready).then_some(()))
        })?;
        let send = &mut self.queue_mut().send;
        if send.state != State::Ready {
            return Ok(());
        }
        // No CQE is to come for whatever is left, so draining follows that with a NOP.
        send.cursor.signalled = send.ci;
        self.drain()
    }

    /// Waits for the work of a queue that was taken over, and reports the first failure that no
    /// poll has.
    pub(crate) fn wind_up(&mut self) -> Result<()> {
        let drained = self.quiesce();
        let mut unpolled = self.group.completions.drain(..);
        unpolled.try_for_each(|completion| completion.ok().map(drop)).and(drained)
    }
}

impl<G: BorrowMut<QueueGroup>> QueuePair<G> {
    /// Drains the queue, and waits only once for one that does not drain.
    fn quiesce(&mut self) -> Result<()> {
        if self.state() == State::Ready {
            return self.drain().inspect_err(|_| self.queue_mut().abort());
        }
        while self.group.borrow_mut().send_cq.look() {
            self.group.borrow_mut().absorb()?;
        }
        Err(Error::Attached { queue: self.queue().send.id })
    }

    /// [`Self::transfer`] for a queue that was taken over, whose atomics land in its result cell.
    #[inline(never)]
    pub(super) fn transfer_foreign(
        &mut self,
        request: Request<'static>,
        local: Borrowed<'_>,
    ) -> Result<()> {
        if let (Op::Faa { .. } | Op::Cas { .. }, Borrowed::Destination(old)) = (request.op, local)
            && let Some(shared) = self.queue().foreign.as_ref().map(|it| it.result_cell.clone())
            && let shared = &mut *shared.lock()
            && let Some(cell) = shared.take_if(|cell| old.len() <= cell.len())
        {
            let (before, fetched) = (self.queue().send.pi(), self.fetch_by(&cell, request, old));
            let send = &self.queue().send;
            *shared = (send.pi() == before || send.pi() == send.ci).then_some(cell);
            return fetched;
        }
        self.transfer_all([(request, local)])
    }

    fn fetch_by(&mut self, cell: &Mapping, request: Request<'_>, old: &SharedBytes) -> Result<()> {
        let result = cell.bytes().range(0, old.len())?;
        let sges = [Sge::of(result.as_ptr())?];
        // SAFETY: whoever attached the queue vouched for its cell for as long as the device runs.
        unsafe { self.call(Request { payload: Payload::Sges(&sges), ..request }) }?;
        old.copy_from(result.into());
        Ok(())
    }
}

/// A queue that was taken over is alone in its group, and goes back to its driver now.
impl Drop for QueueGroup {
    fn drop(&mut self) {
        let Some(mut foreign) = self.queues.first_mut().and_then(|queue| queue.foreign.take())
        else {
            return;
        };
        if let Err(error) = QueuePair::new(&mut *self, 0).quiesce() {
            tracing::warn!(%error, "a queue is handed back unfinished");
        }
        let (send, cqes_consumed) = (&mut self.queues[0].send, self.send_cq.ci());
        let (own_work, cqes_before) = match foreign.inherited {
            Some(other) if other.head.is_after(send.ci) => {
                let is_due = other.cqes_requested.is_after(cqes_consumed);
                (other.head, if is_due { other.cqes_requested } else { cqes_consumed })
            }
            _ => (send.ci, cqes_consumed),
        };
        let cqes_requested = cqes_before + send.signalled_from(own_work);
        let (head, tail) = (send.pi(), send.ci);
        (foreign.hand_back)(Progress { head, tail, cqes_requested, cqes_consumed });
    }
}
