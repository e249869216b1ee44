//! The short way for an operation that is one WQE, on a queue where nothing is unusual.
//!
//! It is compiled into the caller. Each step gives `None`, before anything has happened, wherever
//! it would need a rare call or would refuse. The operation then starts again the long way: see
//! [`Context::on`]. So all of its values stay in registers.
#![allow(unsafe_code)]

mod atomic;
mod movement;

use std::sync::Arc;

use super::context::World;
use super::lane::{Books, Lane, Mode, Open, has_no_ticket, id, strong};
use super::ledger::Ticket;
use super::remote::Remote;
use super::sym::Span;
use super::{Context, Error};
use crate::hint::rare;
use crate::memory::At;
use crate::qp_table::{Link, Route, Routing};
use crate::sqe::{Flags, Request};

/// How an operation that was posted has fared.
pub(super) type Posted<T> = Result<T, Failed>;

/// Its error is in the books, where it costs the usual path no registers.
pub(super) struct Failed;

/// The modes in which a queue takes a WQE without a look at its CQ.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Opening {
    Streaming,
    Idle,
    Fenced(u32),
}

/// The value, if there is one. Only errors that own no memory come here, and forgetting one spares
/// the compiler from building it for a destructor.
#[inline(always)]
pub(super) fn or_detour<T, E>(result: Result<T, E>) -> Option<T> {
    result.map_err(std::mem::forget).ok()
}

impl Books {
    fn keep(&mut self, error: Error) -> Failed {
        self.express_error = Some(error);
        Failed
    }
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
    /// Whether a relaxed WQE can go onto the queue.
    #[inline(always)]
    pub(super) fn admits_quickly(&self) -> bool {
        matches!(self.opening(), Some(Opening::Streaming | Opening::Idle))
    }

    #[inline(always)]
    fn opening(&self) -> Option<Opening> {
        if matches!(self.link.state.mode, Mode::Streaming) {
            return Some(Opening::Streaming);
        }
        if matches!(self.link.state.mode, Mode::Idle) && !self.books.agenda.has_fenced() {
            return Some(Opening::Idle);
        }
        rare();
        let Mode::Fenced(fence) = self.link.state.mode else { return None };
        Some(Opening::Fenced(fence))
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
    /// ticket, after a fence, or on a queue that was idle.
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
        let opening = self.opening()?;
        if let Opening::Fenced(fence) = opening {
            if ticket.is_some() || self.books.is_holding {
                return None;
            }
            let request = make(self)?;
            // SAFETY: the caller's promise.
            unsafe {
                self.write_quickly(id(None, fence), request.with_flags(strong(request.flags)), true)
            }?;
            pass_fence(self.link, fence);
            return Some(());
        }
        let (is_idle, id) = (opening == Opening::Idle, id(ticket, 0));
        // Each write is compiled for its own flags.
        if is_idle && self.books.is_holding {
            // Only the first of a batch.
            rare();
        }
        if (is_idle || ticket.is_some()) && !self.books.is_holding {
            // SAFETY: the caller's promise.
            unsafe { self.write_quickly(id, make(self)?, true) }?;
            if is_idle {
                self.books.activate(self.link);
            }
            self.link.pair.ring();
        } else {
            // SAFETY: the caller's promise.
            unsafe { self.write_quickly(id, make(self)?, false) }?;
            self.ring_or_hold();
        }
        Some(())
    }

    /// # Safety
    ///
    /// As for [`Self::post`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn write_quickly(&mut self, id: u64, mut request: Request<'_>, cqe: bool) -> Option<()> {
        request.flags.cqe = cqe;
        // SAFETY: the caller's promise.
        or_detour(unsafe { self.link.pair.write::<true>(id, request) })
    }

    /// Posts a request and waits for it. A queue that was idle stays so, unless it has to wait.
    ///
    /// # Safety
    ///
    /// Its SGEs must be valid until this returns.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn call_quickly(&mut self, request: Request<'_>) -> Option<Posted<()>> {
        if !self.admits_quickly() || !self.books.takes_any_memory {
            return None;
        }
        // SAFETY: the caller's promise, and the call is finished before this returns.
        let is_done = or_detour(unsafe { self.link.pair.start_call::<true>(request) })?;
        if is_done {
            return Some(Ok(()));
        }
        rare();
        Some(finish_call(self.link, self.books, self.world))
    }
}

/// Rings for the first WQE after a fence. If that ends at once, so has the fence.
#[inline(never)]
fn pass_fence(link: &mut Link<Lane>, fence: u32) {
    link.state.mode = Mode::Behind(fence);
    link.pair.ring();
    if link.pair.catch_up(has_no_ticket) {
        link.state.mode = Mode::Streaming;
    }
}

/// Waits for a call, unless it has ended and only an earlier CQE hid that.
#[inline(never)]
fn finish_call(link: &mut Link<Lane>, books: &mut Books, world: &Arc<World>) -> Posted<()> {
    if link.pair.close_at_a_glance(has_no_ticket) {
        return Ok(());
    }
    let outcome = link.pair.finish_call();
    books.activate_if_idle(link);
    let outcome = Open { link, flags: Flags::RELAXED, books, world }.after(outcome);
    outcome.map_err(|error| books.keep(error))
}
