//! Atomics by PE: blocking, in flight with a result, or with none.
#![allow(unsafe_code)]

use super::amo::{Attempt, RawAmo, from_bits};
use super::lane::Open;
use super::ledger::{Retry, Ticket};
use super::local::{Direction, Near};
use super::remote::Remote;
use super::sym::Span;
use super::{Amo, AtomicValue, Context, Error, Local, Pending, Result, Sym};
use crate::qp_table::{Link, Route, Routing};
use crate::sqe::{Element, Operator, Payload, Reduce, Request, Sge};

impl Open<'_> {
    /// Posts the next WQE of an atomic, for which there is room. A loop needs a ticket.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn attempt(&mut self, ticket: Option<Ticket>, retry: Retry) -> Result<()> {
        let Retry { amo, word, guess } = retry;
        let attempt = amo.attempt(word.addr, guess, self.link.pair.limits());
        let cell = [self.books.ledger.cell(ticket, amo.width)];
        let request =
            Request::new(attempt.op, word.target, Payload::Sges(&cell)).with_flags(self.flags);
        // SAFETY: the cells are registered, and outlive the queues.
        unsafe { self.post(ticket, request) }?;
        self.flying(ticket);
        if let Some(ticket) = ticket.filter(|_| attempt.guess.is_some()) {
            self.books.ledger.entry(ticket).retry = Some(retry);
            self.link.state.looping += 1;
            self.books.looping += 1;
        }
        Ok(())
    }

    /// Starts an atomic with a ticket of its own.
    #[inline(always)]
    fn start(&mut self, amo: RawAmo, word: Remote, is_wanted: bool) -> Result<Ticket> {
        let ticket = self.books.ledger.issue(is_wanted)?;
        self.attempt(Some(ticket), Retry { amo, word, guess: 0 })
            .inspect_err(|_| _ = self.books.ledger.close(ticket))?;
        if self.link.state.looping > 0 {
            // A loop moves only when it is looked at.
            self.apart().reap()?;
        }
        Ok(ticket)
    }

    #[inline(never)]
    fn start_loop(&mut self, amo: RawAmo, word: Remote) -> Result<()> {
        self.start(amo, word, false).map(drop)
    }

    /// Starts an atomic whose old value nobody wants.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn update(&mut self, amo: RawAmo, word: Remote) -> Result<()> {
        let limits = self.link.pair.limits();
        if let Some((value, element)) = amo.as_write(limits) {
            let bytes = value.to_le_bytes();
            // SAFETY: an inline request names no memory.
            unsafe { self.post(None, self.write(word, &bytes[..amo.width], element)) }
        } else if amo.attempt(word.addr, 0, limits).guess.is_none() {
            self.attempt(None, Retry { amo, word, guess: 0 })
        } else {
            self.apart().start_loop(amo, word)
        }
    }

    /// The request that stores `bytes` in a word, or adds them to it as an `element`.
    #[inline(always)]
    pub(super) fn write<'a>(
        &self,
        word: Remote,
        bytes: &'a [u8],
        element: Option<Element>,
    ) -> Request<'a> {
        let reduce = element.map(|element| Reduce { element, operator: Operator::Add });
        let write = Request::write(word.target, word.addr, Payload::Inline(bytes));
        Request { flags: self.flags, reduce, ..write }
    }

    /// Runs an atomic, and returns the old value.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn fetch(&mut self, amo: RawAmo, word: Remote) -> Result<u64> {
        loop {
            let Link { pair, state: lane, .. } = &mut *self.link;
            let attempt = amo.attempt(word.addr, amo.narrow(lane.guess(word.addr)), pair.limits());
            let request =
                Request::new(attempt.op, word.target, Payload::Sges(&[])).with_flags(self.flags);
            let outcome = if amo.width == 4 {
                pair.fetch::<u32>(request).map(u64::from)
            } else {
                pair.fetch(request)
            };
            let old = self.after(outcome)?;
            if self.has_happened(attempt, amo, word, old) {
                return Ok(old);
            }
        }
    }

    /// Starts an atomic whose old value goes to `near`; or runs it, if one WQE cannot do that.
    fn fetch_into(&mut self, near: Near<'_>, amo: RawAmo, word: Span) -> Result<()> {
        let word = self.remote(word)?;
        let attempt = amo.attempt(word.addr, 0, self.link.pair.limits());
        let (memory, can_stay) = near.resolve(&self.world.heap, self.books.takes_any_memory)?;
        if can_stay && attempt.guess.is_none() {
            let sges = [Sge::of(memory.bytes().as_ptr())?];
            let request = Request::new(attempt.op, word.target, Payload::Sges(&sges));
            // SAFETY: `Near::resolve` has found that the memory can stay with the device.
            return unsafe { self.post(None, request.with_flags(self.flags)) };
        }
        let old = self.fetch(amo, word)?;
        near.store(&self.world.heap, &old.to_le_bytes()[..amo.width])
    }

    /// Whether an attempt that found `old` has done its operation. Notes what the next should guess.
    #[inline(always)]
    pub(super) fn has_happened(
        &mut self,
        attempt: Attempt,
        amo: RawAmo,
        word: Remote,
        old: u64,
    ) -> bool {
        let Some(guess) = attempt.guess else { return true };
        self.link.state.last_swap = (word.addr, if guess == old { amo.apply(old) } else { old });
        guess == old
    }
}

/// # Atomics
///
/// Each acts on the first element of `word`. What the device lacks becomes a loop of compare and
/// swap, which the context drives whenever it is called, and finishes by the next `quiet`.
impl<R: Routing> Context<R> {
    /// Runs an atomic, and returns the word's old value.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn fetch<T: AtomicValue>(
        &mut self,
        word: Sym<T>,
        amo: Amo<T>,
        on: impl Into<Route>,
    ) -> Result<T> {
        self.on(
            (on.into(), (word.at(0)?.span(), RawAmo::from(amo))),
            #[inline(always)]
            |lane, (word, amo)| {
                Some(lane.fetch_quickly(amo, lane.known_remote(word)?)?.map(from_bits))
            },
            #[inline(always)]
            |lane, (word, amo)| {
                let word = lane.remote(word)?;
                lane.fetch(amo, word).map(from_bits)
            },
            |context, (word, amo)| amo.run_locally(context.own(word)?).map(from_bits),
        )
    }

    /// Starts an atomic whose old value is not wanted. It is complete after `quiet`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn update<T: AtomicValue>(
        &mut self,
        word: Sym<T>,
        amo: Amo<T>,
        on: impl Into<Route>,
    ) -> Result<()> {
        self.on(
            (on.into(), (word.at(0)?.span(), RawAmo::from(amo))),
            #[inline(always)]
            |lane, (word, amo)| lane.update_quickly(amo, word).map(Ok),
            #[inline(always)]
            |lane, (word, amo)| {
                let word = lane.remote(word)?;
                lane.update(amo, word)
            },
            |context, (word, amo)| amo.run_locally(context.own(word)?).map(drop),
        )
    }

    /// Starts an atomic, whose old value [`Self::claim`] returns. Any number may be in flight.
    #[inline(always)]
    pub fn fetch_nbi<T: AtomicValue>(
        &mut self,
        word: Sym<T>,
        amo: Amo<T>,
        on: impl Into<Route>,
    ) -> Result<Pending<T>> {
        let ledger = self.books.ledger.id();
        self.on(
            (on.into(), (word.at(0)?.span(), RawAmo::from(amo))),
            #[inline(always)]
            |lane, (word, amo)| {
                let ticket = lane.start_quickly(amo, word)?;
                Some(Ok(Pending::new(ledger, ticket)))
            },
            #[inline(always)]
            |lane, (word, amo)| {
                let word = lane.remote(word)?;
                lane.start(amo, word, true).map(|ticket| Pending::new(ledger, ticket))
            },
            |context, (word, amo)| {
                let ticket = context.books.ledger.issue(true)?;
                let old = context.own(word).and_then(|word| amo.run_locally(word));
                let old = old.inspect_err(|_| _ = context.books.ledger.close(ticket))?;
                context.books.ledger.entry(ticket).set_old_value(old);
                Ok(Pending::new(ledger, ticket))
            },
        )
    }

    /// Starts an atomic, whose old value is in the first element of `into` after `quiet`. One that
    /// the device cannot do in one WQE blocks instead.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn fetch_into_nbi<T: AtomicValue>(
        &mut self,
        into: impl Into<Local<T>>,
        word: Sym<T>,
        amo: Amo<T>,
        on: impl Into<Route>,
    ) -> Result<()> {
        let (place, raw, route) = (into.into().place, RawAmo::from(amo), on.into());
        if place.len() < raw.width {
            return Err(Error::OutOfRange { start: 0, len: 1, size: 0 });
        }
        let near = Near::Quiet(place.part(0, raw.width), Direction::Get);
        self.on(
            (route, (near, raw, word.at(0)?.span())),
            #[inline(always)]
            |lane, (near, amo, word)| lane.fetch_into_quickly(near, amo, word).map(Ok),
            |lane, (near, amo, word)| lane.fetch_into(near, amo, word),
            |context, (near, amo, word)| {
                let old = amo.run_locally(context.own(word)?)?;
                near.store(context.heap(), &old.to_le_bytes()[..amo.width])
            },
        )
    }

    /// [`Self::fetch`] of [`Amo::Add`].
    #[inline(always)]
    pub fn fetch_add<T: AtomicValue>(
        &mut self,
        word: Sym<T>,
        value: T,
        on: impl Into<Route>,
    ) -> Result<T> {
        self.fetch(word, Amo::Add(value), on)
    }

    /// [`Self::fetch`] of [`Amo::CompareSwap`].
    #[inline(always)]
    pub fn compare_swap<T: AtomicValue>(
        &mut self,
        word: Sym<T>,
        expected: T,
        value: T,
        on: impl Into<Route>,
    ) -> Result<T> {
        self.fetch(word, Amo::CompareSwap { expected, value }, on)
    }
}
