//! Polling: from CQEs to completions.
//!
//! A run of successes on one queue goes from the ring straight to the caller. Any other CQE is
//! absorbed: its consequences are queued, and handed out before the ring is read again.

use super::group::Queue;
use super::send::{Audience, Note, SendQueue};
use super::{Completion, Message, QueueGroup};
use crate::cq::layout::Head;
use crate::cq::{Arrival, CompletionRing, Cqe, Status};
use crate::doorbell::barrier;
use crate::error::{Error, Result};
use crate::sqe::Counter;

/// The bits of a CQE's head that say it is new, and a plain success of a certain send queue.
const TELLING: Head = Head::new()
    .with_receive(true)
    .with_owner(true)
    .with_flush_done(true)
    .with_status(u8::MAX)
    .with_substatus(u8::MAX)
    .with_local_id_low(u16::MAX);

/// A run in progress. Dropping it records the progress, even if the caller's closure panics.
struct Run<'a> {
    cq: &'a mut CompletionRing,
    queue: &'a mut SendQueue,
    ci: Counter,
    taken: usize,
}

impl Run<'_> {
    #[inline(always)]
    fn take(mut self, limit: usize, each: &mut impl FnMut(Completion)) -> usize {
        let queue = self.queue.id;
        let expected =
            Head::new().with_owner(self.cq.owner()).with_local_id_low(queue.get() as u16);
        for slot in self.cq.upcoming(limit) {
            let difference = Head::from(slot.head().into_bits() ^ expected.into_bits());
            if difference.into_bits() & TELLING.into_bits() != 0 {
                break;
            }
            barrier::consume();
            let note = self.queue.ring.note(Counter(difference.entry_idx().into()));
            if note.due != Note::due(Audience::Caller, self.ci) {
                break;
            }
            (self.ci, self.taken) = (note.end, self.taken + 1);
            let buffer = if note.buffer.is_some() { note.buffer.take() } else { None };
            each(Completion {
                id: note.id,
                queue,
                opcode: note.opcode,
                status: Status::Success,
                buffer,
            });
        }
        self.taken
    }
}

impl Drop for Run<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.taken != 0 {
            self.queue.ci = self.ci;
            self.cq.advance(self.taken as u32);
        }
    }
}

impl QueueGroup {
    /// Calls `each` for up to `limit` completions, and returns how many. It never blocks.
    ///
    /// It may stop early, but returns 0 only when none is ready. Polling is also what frees room
    /// in a send ring, even when it yields nothing.
    #[inline(always)]
    pub fn poll(&mut self, limit: usize, mut each: impl FnMut(Completion)) -> Result<usize> {
        loop {
            if !self.completions.is_empty() {
                let count = limit.min(self.completions.len());
                (0..count).filter_map(|_| self.completions.pop_front()).for_each(each);
                return Ok(count);
            }
            if let Some(Queue { send, .. }) = self.queues.get_mut(self.current) {
                let run = Run { cq: &mut self.send_cq, ci: send.ci, queue: send, taken: 0 };
                match run.take(limit, &mut each) {
                    0 => {}
                    count => return Ok(count),
                }
            }
            if limit == 0 || !self.send_cq.look() {
                return Ok(0);
            }
            self.absorb_next()?;
        }
    }

    /// The next completion, if one is ready.
    #[inline(always)]
    pub fn poll_one(&mut self) -> Result<Option<Completion>> {
        let mut found = None;
        self.poll(1, |completion| std::mem::forget(found.replace(completion)))?;
        Ok(found)
    }

    /// The next message, if one has arrived. It never blocks.
    #[inline]
    pub fn poll_message(&mut self) -> Result<Option<Message>> {
        if let Some(message) = self.messages.pop_front() {
            return Ok(Some(message));
        }
        if self.receive_cq.look() { self.next_message() } else { Ok(None) }
    }

    #[inline]
    pub(super) fn next_message(&mut self) -> Result<Option<Message>> {
        let Some(cqe) = self.receive_cq.pop() else { return Ok(None) };
        let queue = self.find(cqe.local_id()).and_then(|index| self.queues[index].receive.as_mut());
        let mut message = queue.and_then(|queue| queue.settle(&cqe)).ok_or_else(|| stray(&cqe))?;
        if let (Arrival::SendInv(key), Status::Success) = (message.arrival, message.status)
            && !self.provider.invalidate(key)
        {
            message.status = Status::LocalAccess;
        }
        Ok(Some(message))
    }

    /// [`Self::absorb`], kept out of the caller's polling loop.
    #[inline(never)]
    fn absorb_next(&mut self) -> Result<()> {
        self.absorb()
    }

    /// Takes the next send CQE, if there is one, and queues the completions that follow from it.
    #[inline(always)]
    pub(super) fn absorb(&mut self) -> Result<()> {
        let Some(cqe) = self.send_cq.pop() else { return Ok(()) };
        let head = cqe.head;
        let index =
            self.find(cqe.local_id()).filter(|_| !head.receive()).ok_or_else(|| stray(&cqe))?;
        self.current = if self.queues[index].has_namesake { usize::MAX } else { index };
        let status = Status::from_codes(head.status(), head.substatus());
        if head.flush_done() {
            return if matches!(status, Status::Invalid { .. }) {
                Err(stray(&cqe))
            } else {
                self.finish_flush(index)
            };
        }
        if !self.queues[index].send.settle(head.entry_idx(), status, &mut self.completions) {
            return Err(stray(&cqe));
        }
        if status.is_success() { Ok(()) } else { self.queues[index].after_failure(status) }
    }
}

#[inline(always)]
fn stray(cqe: &Cqe) -> Error {
    Error::StrayCompletion { queue: cqe.local_id(), entry_idx: { cqe.head }.entry_idx() }
}
