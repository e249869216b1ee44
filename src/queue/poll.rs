//! Polling: from send CQEs to completions.
//!
//! A run of successes on one queue goes from the ring straight to the caller. Any other CQE is
//! absorbed: its consequences are queued, and handed out before the ring is read again.

use std::borrow::BorrowMut;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::cq_ring::{CompletionRing, CqeSlot};
use super::group::Queue;
use super::send::{Audience, Note, SendQueue};
use super::vigil::root_cause;
use super::{Completion, QueueGroup, QueuePair};
use crate::cq::layout::Head;
use crate::cq::{Cqe, Status};
use crate::doorbell::barrier;
use crate::error::{Error, Result};
use crate::hint::rare;
use crate::mapping::Notes;
use crate::sqe::Counter;

/// The bits of a CQE's head that say it is new, and a plain success of a certain send queue.
const TELLING: Head = Head::new()
    .with_receive(true)
    .with_owner(true)
    .with_flush_done(true)
    .with_status(u8::MAX)
    .with_substatus(u8::MAX)
    .with_local_id_low(u16::MAX);

/// The note of the request that `slot` completes, if it is a new, plain success of the expected
/// queue, and the request is the next to end.
#[inline(always)]
fn plain_success<'n>(
    slot: &CqeSlot,
    expected: Head,
    notes: &'n mut Notes<'_, Note>,
    is_next: impl FnOnce(&Note) -> bool,
) -> Option<&'n mut Note> {
    let difference = slot.head().into_bits() ^ expected.into_bits();
    if difference & TELLING.into_bits() != 0 {
        return None;
    }
    barrier::consume();
    Some(notes.at(Counter(Head::from(difference).entry_idx().into()))).filter(
        #[inline(always)]
        |note| is_next(note),
    )
}

/// The next completion, if it is a plain success of the expected queue, which is `send`.
#[inline(always)]
fn next_plain(cq: &mut CompletionRing, send: &mut SendQueue) -> Option<Completion> {
    let ([slot], false) = (cq.upcoming(1), send.cursor.lent) else { return None };
    let (_, mut notes) = send.ring.split();
    let note =
        plain_success(slot, cq.expected(), &mut notes, |note| note.is_next::<true>(send.ci))?;
    send.ci = note.end;
    cq.advance(1);
    Some(note.completion::<true>(send.id, Status::Success))
}

/// Hands `each` the plain successes that are next in the ring, and returns how many.
///
/// Without `BUFFERS` it stops at a request that holds one, so its loop calls no destructor.
#[inline(always)]
fn run<const BUFFERS: bool>(
    cq: &mut CompletionRing,
    send: &mut SendQueue,
    limit: usize,
    each: &mut impl FnMut(Completion),
) -> usize {
    let (queue, expected, all) = (send.id, cq.expected(), cq.upcoming(limit));
    let (mut ci, mut left) = (send.ci, all);
    let (_, mut notes) = send.ring.split();
    // Progress is recorded even if `each` panics. A drop guard would keep the counters in memory.
    let outcome = catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || {
            while let [slot, rest @ ..] = left
                && let Some(note) =
                    plain_success(slot, expected, &mut notes, |note| note.is_next::<BUFFERS>(ci))
            {
                (ci, left) = (note.end, rest);
                each(note.completion::<BUFFERS>(queue, Status::Success));
            }
        },
    ));
    let taken = all.len() - left.len();
    if taken != 0 {
        send.ci = ci;
        cq.advance(taken as u32);
    }
    if let Err(panic) = outcome {
        resume_unwind(panic);
    }
    taken
}

impl QueueGroup {
    /// Calls `each` for up to `limit` completions, and returns how many. It never blocks.
    ///
    /// It may stop early, but returns 0 only when none is ready. Polling is also what frees room
    /// in a send ring, even when it yields nothing.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll(&mut self, limit: usize, mut each: impl FnMut(Completion)) -> Result<usize> {
        if limit == 1 {
            // Not `poll_one`: where its two paths join, the completion has to go through memory.
            if let Some(completion) = self.poll_plain() {
                each(completion);
                return Ok(1);
            }
        } else if let Some(Queue { send, .. }) = self.queues.get_mut(self.running)
            && !send.cursor.lent
        {
            let mut count = run::<false>(&mut self.send_cq, send, limit, &mut each);
            if count == 0 {
                count = run::<true>(&mut self.send_cq, send, limit, &mut each);
            }
            if count != 0 {
                return Ok(count);
            }
        }
        let count = self.gather(limit)?;
        for _ in 0..count {
            self.next_absorbed().into_iter().for_each(&mut each);
        }
        Ok(count)
    }

    /// The next completion, if one is ready.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn poll_one(&mut self) -> Result<Option<Completion>> {
        if let Some(completion) = self.poll_plain() {
            return Ok(Some(completion));
        }
        if self.completions.is_empty() {
            self.gather(1)?;
        }
        Ok(self.next_absorbed())
    }

    /// The next completion, if it can go straight from the ring to the caller.
    #[inline(always)]
    pub(super) fn poll_plain(&mut self) -> Option<Completion> {
        next_plain(&mut self.send_cq, &mut self.queues.get_mut(self.running)?.send)
    }

    /// [`Self::poll_one`], kept out of line.
    #[inline(never)]
    pub(super) fn poll_any(&mut self) -> Result<Option<Completion>> {
        self.poll_one()
    }

    /// Absorbs CQEs until `limit` completions wait or the ring is empty. Returns how many wait.
    #[cold]
    fn gather(&mut self, limit: usize) -> Result<usize> {
        while self.completions.len() < limit && self.send_cq.look() {
            self.absorb()?;
        }
        if self.completions.is_empty() {
            self.found_nothing()?;
        }
        Ok(limit.min(self.completions.len()))
    }

    #[inline(never)]
    fn next_absorbed(&mut self) -> Option<Completion> {
        if self.completions.len() != 1 {
            return self.completions.pop_front();
        }
        let last = self.completions.pop_front();
        self.choose_run();
        last
    }

    /// Lets runs of the current queue go straight to the caller, unless others must come first.
    #[inline(always)]
    pub(super) fn choose_run(&mut self) {
        self.running = usize::MAX;
        if let Some(queue) = self.queues.get(self.current)
            && self.completions.is_empty()
            && !queue.has_namesake
            && queue.send.traced.is_none()
        {
            self.running = self.current;
            self.send_cq.expect(queue.send.id);
        }
    }

    /// Takes the next send CQE, if there is one, and queues the completions that follow from it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn absorb(&mut self) -> Result<()> {
        let Some(cqe) = self.send_cq.pop() else { return Ok(()) };
        let head = cqe.head;
        let index = self
            .find(cqe.local_id())
            .filter(|_| !head.receive())
            .ok_or_else(|| root_cause(&mut *self.control, stray(&cqe)))?;
        let status = cqe.status();
        tracing::trace!(queue = %cqe.local_id(), entry_idx = head.entry_idx(), status = status.name(), flush_done = head.flush_done(), "CQE");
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
        if index != self.current || !self.completions.is_empty() {
            self.current = index;
            self.choose_run();
        }
        if status.is_success() { Ok(()) } else { self.queues[index].after_failure(status) }
    }
}

/// The error for a CQE that names nothing outstanding.
#[inline(always)]
pub(super) fn stray(cqe: &Cqe) -> Error {
    Error::StrayCompletion { queue: cqe.local_id(), entry_idx: { cqe.head }.entry_idx() }
}

impl<G: BorrowMut<QueueGroup>> QueuePair<G> {
    /// Takes the next CQE if it is the plain success of this queue's last request, which is for
    /// `audience` and has an id that needs no report, and nothing before that needs attention.
    #[inline(always)]
    pub(super) fn take_last(
        &mut self,
        audience: Audience,
        is_dull: impl FnOnce(u64) -> bool,
    ) -> bool {
        let pi = self.last_end();
        self.take_if(audience, |note| note.end == pi && is_dull(note.id))
    }

    /// [`Self::take_last`] for any request whose note `is_dull`.
    #[inline(always)]
    fn take_if(&mut self, audience: Audience, is_dull: impl FnOnce(&Note) -> bool) -> bool {
        let (index, (send, cq, running)) = (self.index, self.parts());
        let due = audience.mark(send.ci);
        let is_next = |note: &Note| note.due == due && is_dull(note);
        if index == running
            && let [slot] = cq.upcoming(1)
            && let Some(note) =
                plain_success(slot, cq.expected(), &mut send.ring.split().1, is_next)
        {
            send.ci = note.end;
            cq.advance(1);
            return true;
        }
        false
    }

    /// The next completion, if it is a plain success of this queue, which costs next to nothing.
    #[inline(always)]
    pub(crate) fn poll_plain(&mut self) -> Option<Completion> {
        let (index, (send, cq, running)) = (self.index, self.parts());
        if index == running { next_plain(cq, send) } else { None }
    }

    /// Whether every request has ended and none needs a report, if that shows at a glance. The last
    /// one needs none if it is signalled and its id `is_dull`.
    #[inline(always)]
    pub(crate) fn is_done_at_a_glance(&mut self, is_dull: impl FnOnce(u64) -> bool) -> bool {
        self.take_last(Audience::Caller, is_dull) || {
            rare();
            self.is_idle()
        }
    }

    /// Takes the plain successes that are ready and whose ids are dull. Returns whether the last
    /// request's was among them.
    #[inline(always)]
    pub(crate) fn catch_up(&mut self, is_dull: impl Fn(u64) -> bool) -> bool {
        while self.take_if(Audience::Caller, |note| is_dull(note.id)) {
            let send = &mut self.queue_mut().send;
            if send.ci == send.pi() {
                send.extend_near_limit();
                return true;
            }
        }
        false
    }

    /// Closes an unsignalled tail, and then returns as [`Self::is_done_at_a_glance`].
    #[inline(always)]
    pub(crate) fn close_at_a_glance(&mut self, is_dull: impl FnOnce(u64) -> bool) -> bool {
        self.queue_mut().close_tail();
        self.take_if(Audience::Caller, |note| is_dull(note.id));
        let is_done = self.take_last(Audience::Driver, |_| true);
        self.queue_mut().send.extend_limit();
        is_done
    }
}
