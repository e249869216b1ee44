//! One transfer, and the WQEs that it becomes.
#![allow(unsafe_code)]

use std::sync::atomic::{self, Ordering};

use super::amo::RawAmo;
use super::lane::{Open, strong};
use super::ledger::Ticket;
use super::local::Near;
use super::remote::Remote;
use super::sym::Span;
use super::{Context, Plain, Result, Signal, Sym};
use crate::mapping::Borrowed;
use crate::memory::reduce;
use crate::qp_table::{Route, Routing};
use crate::queue::Pieces;
use crate::sqe::{
    self, Limits, Op, Opcode, Operator, Payload, Reduce, Request, RequestError, Sge, check_aligned,
};

#[derive(Clone, Copy)]
pub(super) struct Movement<'a> {
    pub(super) far: Span,
    pub(super) near: Near<'a>,
    pub(super) reduce: Option<Reduce>,
    pub(super) signal: Option<Signal>,
    /// For its last WQE.
    pub(super) ticket: Option<Ticket>,
}

impl<'a> Movement<'a> {
    /// Between `near` and as much of `array` as that covers.
    #[inline(always)]
    pub(super) fn new<T: Plain>(array: Sym<T>, near: Near<'a>) -> Result<Self> {
        let far = array.part(0, near.len() / size_of::<T>())?.span();
        Ok(Self { far, near, reduce: None, signal: None, ticket: None })
    }

    #[inline(always)]
    pub(super) fn signal(self, signal: Signal) -> Self {
        Self { signal: Some(signal), ..self }
    }

    #[inline(always)]
    pub(super) fn reduce(self, reduce: Reduce) -> Self {
        Self { reduce: Some(reduce), ..self }
    }
}

impl<R: Routing> Context<R> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn run(&mut self, movement: Movement<'_>, route: Route) -> Result<()> {
        self.on(
            (route, movement),
            #[inline(always)]
            |lane, movement| match movement.signal {
                Some(signal) if !matches!(signal.fused(), Some((_, false))) => {
                    lane.apart().run_and_update(&{ movement }, signal)
                }
                _ => lane.run_quickly(movement),
            },
            #[inline(always)]
            |lane, movement| lane.run(movement),
            #[inline(always)]
            |context, movement| context.run_locally(movement),
        )
    }

    /// Hardware may have no loopback, so the CPU does what concerns only this rank.
    #[inline(always)]
    pub(super) fn run_locally(
        &mut self,
        Movement { far, near, reduce: how, signal, .. }: Movement<'_>,
    ) -> Result<()> {
        self.books.agenda.lists().wrote_locally = true;
        let word = signal.map(|signal| self.own(signal.span()?)).transpose()?;
        let (to, from) = match (near.resolve(self.heap(), true)?.0, self.own(far)?) {
            (Borrowed::Destination(near), far) => (near, far.into()),
            (near, far) => (far, near.bytes()),
        };
        match how {
            None => to.copy_from(from),
            Some(Reduce { operator: Operator::Equal, .. }) => {
                return Err(RequestError::Unsupported { feature: "reduce with `equal`" }.into());
            }
            Some(how) => {
                check_aligned("reduce address", to.addr(), how.element.bytes() as u64)?;
                reduce(to, from, how).map_err(|status| crate::Error::Failed {
                    opcode: Opcode::Write,
                    incident: None,
                    status,
                })?;
            }
        }
        if let Some((signal, word)) = signal.zip(word) {
            atomic::fence(Ordering::Release);
            signal.amo.run_locally(word)?;
        }
        Ok(())
    }
}

/// The write's own WQE with the signal in it, if the device has one for this signal.
#[inline(always)]
pub(super) fn fuse(
    data: Remote,
    signal: Signal,
    word: Remote,
    reduces: bool,
    limits: &Limits,
) -> Option<Op> {
    let (value, adds) = signal.fused()?;
    let operand = sqe::Signal { key: word.target.key(), addr: word.addr, value };
    if !adds {
        return Some(Op::WriteNotify { addr: data.addr, notify: operand });
    }
    let fits = data.target.eid().0 >> 32 == 0 && operand.key.token.0 >> 24 == 0;
    (limits.atomic_add && fits && !reduces)
        .then_some(Op::WriteAtomicAdd { addr: data.addr, add: operand })
}

impl Open<'_> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn run(
        &mut self,
        Movement { far, near, reduce, signal, ticket }: Movement<'_>,
    ) -> Result<()> {
        let data = self.remote(far)?;
        let (memory, can_stay) = near.resolve(&self.world.heap, self.books.takes_any_memory)?;
        let request = Request { flags: self.flags, reduce, ..data.request(memory) };
        let Some(signal) = signal else { return self.send(request, memory, can_stay, ticket) };

        let word = self.remote(signal.span()?)?;
        match fuse(data, signal, word, reduce.is_some(), self.link.pair.limits()) {
            Some(op @ Op::WriteNotify { .. }) => {
                self.send(Request { op, ..request }, memory, can_stay, ticket)
            }
            Some(op) => self.apart().send_rare(Request { op, ..request }, memory, can_stay),
            None => self.apart().send_then_signal(request, memory, can_stay, signal.amo, word),
        }
    }

    /// A signal that needs a WQE of its own.
    #[inline(never)]
    fn send_then_signal(
        &mut self,
        request: Request<'static>,
        memory: Borrowed<'_>,
        can_stay: bool,
        amo: RawAmo,
        word: Remote,
    ) -> Result<()> {
        amo.check(self.link.pair.limits())?;
        if memory.bytes().len() > 0 {
            self.send_rare(request, memory, can_stay)?;
            self.flags = strong(self.flags.unsignalled());
        }
        self.signal(amo, word)
    }

    /// The WQE of a signal, with the flags that are set.
    #[inline(never)]
    pub(super) fn signal(&mut self, amo: RawAmo, word: Remote) -> Result<()> {
        self.make_room()?;
        self.update(amo, word)
    }

    /// [`Self::send`], kept out of line.
    #[inline(never)]
    fn send_rare(
        &mut self,
        request: Request<'static>,
        memory: Borrowed<'_>,
        can_stay: bool,
    ) -> Result<()> {
        self.send(request, memory, can_stay, None)
    }

    /// Moves `memory` with `request`, which has no payload yet.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn send(
        &mut self,
        request: Request<'static>,
        memory: Borrowed<'_>,
        can_stay: bool,
        ticket: Option<Ticket>,
    ) -> Result<()> {
        let (limits, bytes) = (self.link.pair.limits(), memory.bytes());
        if let Some(bytes) = memory.inline(&request, limits) {
            // SAFETY: an inline request names no memory.
            return unsafe {
                self.post(None, Request { payload: Payload::Inline(bytes), ..request })
            };
        }
        if !can_stay {
            let outcome = self.link.pair.transfer(request, memory);
            return self.after(outcome);
        }
        if bytes.len() as u64 > limits.max_bytes(request.op.opcode()) {
            return self.apart().send_pieces(request, memory, ticket);
        }
        let sges = [Sge::of(bytes.as_ptr())?];
        // SAFETY: `Near::resolve` has found that the memory can stay with the device.
        unsafe { self.post(ticket, Request { payload: Payload::Sges(&sges), ..request }) }?;
        self.flying(ticket);
        Ok(())
    }

    #[inline(never)]
    fn send_pieces(
        &mut self,
        request: Request<'static>,
        memory: Borrowed<'_>,
        ticket: Option<Ticket>,
    ) -> Result<()> {
        let mut pieces =
            Pieces::new(request, memory.bytes().len(), usize::MAX, self.link.pair.limits())?
                .peekable();
        while let Some((offset, len, mut piece)) = pieces.next() {
            if !matches!(piece.op, Op::Write { .. } | Op::Read { .. }) {
                piece.flags = strong(piece.flags);
            }
            piece.flags.cqe &= offset == 0;
            self.make_room()?;
            let sges = [Sge::of(memory.bytes().part(offset, len).as_ptr())?];
            let last = ticket.filter(|_| pieces.peek().is_none());
            // SAFETY: as in `send`.
            unsafe { self.post(last, Request { payload: Payload::Sges(&sges), ..piece }) }?;
            self.flying(ticket);
        }
        Ok(())
    }
}
