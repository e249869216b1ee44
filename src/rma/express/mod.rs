//! The short way for an operation that is one WQE, on a queue where nothing is unusual.
//!
//! It is compiled into the caller. Each step gives `None`, before anything has happened, wherever
//! it would need a rare call or an error. The operation then starts again the long way: see
//! [`Context::on`]. So all of its values stay in registers.
#![allow(unsafe_code)]

mod atomic;
mod movement;

use super::Context;
use super::lane::{Mode, Open};
use super::ledger::Ticket;
use super::remote::Remote;
use super::sym::Span;
use crate::qp_table::{Route, Routing};
use crate::sqe::{Flags, Request};

/// The value, if there is one. Only errors that own no memory come here, and forgetting one spares
/// the compiler from building it for a destructor.
#[inline(always)]
pub(super) fn or_detour<T, E>(result: Result<T, E>) -> Option<T> {
    result.map_err(std::mem::forget).ok()
}

impl<R: Routing> Context<R> {
    /// The queue of a route, if it has been made and a relaxed WQE can go onto it.
    #[inline(always)]
    pub(super) fn express(&mut self, route: Route) -> Option<Open<'_>> {
        let (place, link) = self.table.existing(route)?;
        let (books, heap) = (&mut self.books, &self.world.heap);
        let is_open = match link.state.mode {
            Mode::Streaming => true,
            Mode::Idle => !books.agenda.has_fenced(),
            _ => false,
        };
        is_open.then_some(Open { link, place, flags: Flags::RELAXED, books, heap })
    }
}

impl Open<'_> {
    /// Where a span is at the PE, if its segment has been imported and holds it.
    #[inline(always)]
    pub(super) fn known_remote(&self, span: Span) -> Option<Remote> {
        let at = self.link.segment(span.segment)?.at(span.offset);
        or_detour(at.check(span.len as u64))?;
        Some(at.into())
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
        let is_idle = matches!(self.link.state.mode, Mode::Idle);
        // Each write is compiled for its own flags.
        if (is_idle || ticket.is_some()) && !self.books.is_holding {
            // SAFETY: the caller's promise.
            unsafe { self.write_quickly(ticket, make(self)?, true) }?;
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.write_quickly(ticket, make(self)?, false) }?;
        }
        if is_idle {
            self.books.activate(self.place, &mut self.link.state);
        }
        self.ring_or_hold();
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
        or_detour(unsafe { self.link.pair.write::<true>(self.link.state.id(ticket), request) })
    }

    /// Posts a request and waits for it. A queue that was idle stays so, unless it has to wait.
    /// If the request fails, the long way only reports that.
    ///
    /// # Safety
    ///
    /// Its SGEs must be valid until this returns.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn call_quickly(&mut self, request: Request<'_>) -> Option<()> {
        if !self.books.takes_any_memory {
            return None;
        }
        // SAFETY: the caller's promise, and the call is finished before this returns.
        let is_done = or_detour(unsafe { self.link.pair.start_call::<true>(request) })?;
        if is_done { Some(()) } else { self.apart().finish_call() }
    }

    #[inline(never)]
    fn finish_call(&mut self) -> Option<()> {
        let outcome = self.link.pair.finish_call();
        if matches!(self.link.state.mode, Mode::Idle) {
            self.books.activate(self.place, &mut self.link.state);
        }
        self.books.express_error = self.after(outcome).err();
        self.books.express_error.is_none().then_some(())
    }
}
