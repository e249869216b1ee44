//! The short way for an operation that is one WQE, on a queue where nothing is unusual.
//!
//! It is compiled into the caller. Each step gives `None`, before anything has happened, wherever
//! it would need a rare call or would refuse. The operation then starts again the long way: see
//! [`Context::on`]. So all of its values stay in registers.
#![allow(unsafe_code)]

mod atomic;
mod movement;

use std::sync::Arc;

use super::Context;
use super::context::World;
use super::lane::{Books, Lane, Mode, Open, id};
use super::ledger::Ticket;
use super::remote::Remote;
use super::sym::Span;
use crate::hint::rare;
use crate::memory::At;
use crate::qp_table::{Link, Route, Routing};
use crate::sqe::{Flags, Request};

/// How an operation that was posted has fared.
pub(super) type Posted<T> = Result<T, Failed>;

/// Its error is in the books, where it costs the usual path no registers.
pub(super) struct Failed;

/// The value, if there is one. Only errors that own no memory come here, and forgetting one spares
/// the compiler from building it for a destructor.
#[inline(always)]
pub(super) fn or_detour<T, E>(result: Result<T, E>) -> Option<T> {
    result.map_err(std::mem::forget).ok()
}

impl<R: Routing> Context<R> {
    /// The queue of a route, if it has been made.
    #[inline(always)]
    pub(super) fn express(&mut self, route: Route) -> Option<Open<'_>> {
        let link = self.table.existing(route)?;
        Some(Open { link, flags: Flags::RELAXED, books: &mut self.books, world: &self.world })
    }
}

impl Open<'_> {
    /// Whether the queue is idle, if a relaxed WQE can go onto it.
    #[inline(always)]
    pub(super) fn admit_quickly(&self) -> Option<bool> {
        if matches!(self.link.state.mode, Mode::Streaming) {
            return Some(false);
        }
        if matches!(self.link.state.mode, Mode::Idle) && !self.books.agenda.has_fenced() {
            return Some(true);
        }
        rare();
        None
    }

    /// Where a span is at the PE, if its segment has been imported and holds it.
    #[inline(always)]
    fn known_place(&self, span: Span) -> Option<At<'_>> {
        let at = self.link.segment(span.segment)?.at(span.offset);
        or_detour(at.check(span.len as u64))?;
        Some(at)
    }

    #[inline(always)]
    pub(super) fn known_remote(&self, span: Span) -> Option<Remote> {
        Some(self.known_place(span)?.into())
    }

    /// Posts the request that `make` gives. It asks for a CQE only if it is rung alone: with a
    /// ticket, or on a queue that was idle.
    ///
    /// # Safety
    ///
    /// As for [`Self::post`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn post_quickly<'r>(
        &mut self,
        ticket: Option<Ticket>,
        make: impl Fn(&Self) -> Option<Request<'r>>,
    ) -> Option<()> {
        let is_idle = self.admit_quickly()?;
        // Each write is compiled for its own flags.
        if is_idle && self.books.is_holding {
            // Only the first of a batch.
            rare();
        }
        if (is_idle || ticket.is_some()) && !self.books.is_holding {
            // SAFETY: the caller's promise.
            unsafe { self.write_quickly(ticket, make(self)?, true) }?;
            if is_idle {
                self.books.activate(self.link);
            }
            self.link.pair.ring();
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.write_quickly(ticket, make(self)?, false) }?;
            self.ring_or_hold();
        }
        Some(())
    }

    /// # Safety
    ///
    /// As for [`Self::post`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn write_quickly(
        &mut self,
        ticket: Option<Ticket>,
        mut request: Request<'_>,
        cqe: bool,
    ) -> Option<()> {
        request.flags.cqe = cqe;
        // SAFETY: the caller's promise.
        or_detour(unsafe { self.link.pair.write::<true>(id(ticket, 0), request) })
    }

    /// Posts a request and waits for it. A queue that was idle stays so, unless it has to wait.
    ///
    /// # Safety
    ///
    /// Its SGEs must be valid until this returns.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn call_quickly(&mut self, request: Request<'_>) -> Option<Posted<()>> {
        if self.admit_quickly().is_none() || !self.books.takes_any_memory {
            return None;
        }
        // SAFETY: the caller's promise, and the call is finished before this returns.
        let is_done = or_detour(unsafe { self.link.pair.start_call::<true>(request) })?;
        if is_done {
            return Some(Ok(()));
        }
        Some(finish_call(self.link, self.books, self.world))
    }
}

#[cold]
#[inline(never)]
fn finish_call(link: &mut Link<Lane>, books: &mut Books, world: &Arc<World>) -> Posted<()> {
    let outcome = link.pair.finish_call();
    books.activate_if_idle(link);
    let outcome = Open { link, flags: Flags::RELAXED, books, world }.after(outcome);
    outcome.map_err(|error| {
        books.express_error = Some(error);
        Failed
    })
}
