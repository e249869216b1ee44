//! Atomics. Each picks its WQE as if the device had them all: the queue refuses one that it lacks.

use super::Posted;
use crate::hint::rare;
use crate::rma::amo::{Attempt, RawAmo};
use crate::rma::lane::Open;
use crate::rma::ledger::Ticket;
use crate::rma::local::Near;
use crate::rma::remote::Remote;
use crate::rma::sym::Span;
use crate::sqe::{Limits, Payload, Request, Sge};

impl Open<'_> {
    /// An attempt that guessed wrong has changed nothing, so this gives up after one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::rma) fn fetch_quickly(
        &mut self,
        amo: RawAmo,
        word: Remote,
    ) -> Option<Posted<u64>> {
        let guess = amo.narrow(self.link.state.guess(word.addr));
        let (attempt, mut old) = (amo.attempt(word.addr, guess, &Limits::FORMAT), 0_u64);
        let cell = [Sge::new((&raw mut old).expose_provenance() as u64, amo.width as u32)];
        let request = Request::new(attempt.op, word.target, Payload::Sges(&cell));
        // SAFETY: `old` outlives the call.
        if let Err(failed) = unsafe { self.call_quickly(request.with_flags(self.flags)) }? {
            return Some(Err(failed));
        }
        let old = amo.narrow(old);
        self.has_happened(attempt, amo, word, old).then_some(Ok(old))
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::rma) fn update_quickly(&mut self, amo: RawAmo, word: Span) -> Option<()> {
        let Some((value, element)) = amo.as_write(&Limits::FORMAT) else {
            let cell = self.books.ledger.cell(None, amo.width);
            // SAFETY: the cells are registered, and outlive the queues.
            return unsafe { self.attempt_quickly(None, amo, word, cell) };
        };
        let bytes = value.to_le_bytes();
        // SAFETY: an inline request names no memory.
        unsafe {
            self.post_quickly(
                None,
                #[inline(always)]
                |lane| Some(lane.write(lane.known_remote(word)?, &bytes[..amo.width], element)),
            )
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::rma) fn start_quickly(&mut self, amo: RawAmo, word: Span) -> Option<Ticket> {
        if self.link.state.looping > 0 {
            rare();
            return None;
        }
        let ticket = self.books.ledger.next_free()?;
        let cell = self.books.ledger.cell(Some(ticket), amo.width);
        // SAFETY: the cells are registered, and outlive the queues.
        unsafe { self.attempt_quickly(Some(ticket), amo, word, cell) }?;
        self.books.ledger.issue_next(ticket, self.last_flight());
        Some(ticket)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::rma) fn fetch_into_quickly(
        &mut self,
        near: Near<'_>,
        amo: RawAmo,
        word: Span,
    ) -> Option<()> {
        let (memory, true) = near.resolve(&self.world.heap, self.books.takes_any_memory).ok()?
        else {
            return None;
        };
        // SAFETY: `Near::resolve` has found that the memory can stay with the device.
        unsafe { self.attempt_quickly(None, amo, word, Sge::of(memory.bytes().as_ptr()).ok()?) }
    }

    /// Only for an atomic that is one WQE.
    ///
    /// # Safety
    ///
    /// As for [`Self::post`], of the `cell` for the old value.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn attempt_quickly(
        &mut self,
        ticket: Option<Ticket>,
        amo: RawAmo,
        word: Span,
        cell: Sge,
    ) -> Option<()> {
        let cell = [cell];
        // SAFETY: the caller's promise.
        unsafe {
            self.post_quickly(
                ticket,
                #[inline(always)]
                |lane| {
                    let word = lane.known_remote(word)?;
                    let Attempt { op, guess } = amo.attempt(word.addr, 0, &Limits::FORMAT);
                    let request = Request::new(op, word.target, Payload::Sges(&cell));
                    guess.is_none().then_some(request.with_flags(lane.flags))
                },
            )
        }
    }
}
