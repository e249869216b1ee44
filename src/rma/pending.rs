//! Claiming the results of operations in flight.

use std::marker::PhantomData;

use super::agenda::Glance;
use super::amo::from_bits;
use super::ledger::{Flight, Ledger, Ticket};
use super::{AtomicValue, Context, Error, Result};
use crate::Rejected;
use crate::memory::Buffer;
use crate::qp_table::Routing;

/// An operation in flight, whose result is claimed from the context that started it.
#[derive(Debug)]
#[must_use = "its cell or buffer is held until it is claimed"]
pub struct Pending<T> {
    ticket: Ticket,
    ledger: u64,
    result: PhantomData<fn() -> T>,
}

impl<T> Pending<T> {
    #[inline(always)]
    pub(super) fn new(ledger: u64, ticket: Ticket) -> Self {
        Self { ticket, ledger, result: PhantomData }
    }

    #[inline]
    fn ticket_in(&self, ledger: &Ledger) -> Result<Ticket> {
        if self.ledger == ledger.id() {
            return Ok(self.ticket);
        }
        Err(Error::Misuse {
            what: "this operation is another context's".into(),
            cure: "claim it where it was started",
        })
    }
}

impl<R: Routing> Context<R> {
    /// Whether an operation has ended, so that claiming it will not wait.
    pub fn is_done<T>(&mut self, pending: &Pending<T>) -> Result<bool> {
        let ticket = pending.ticket_in(&self.books.ledger)?;
        if let Some(Flight { place, end }) = self.flight(ticket) {
            self.lane(place as usize).link.pair.hasten(end);
            self.lane(place as usize).reap()?;
        }
        Ok(self.flight(ticket).is_none())
    }

    /// Where an operation is, unless polling has shown that it has ended.
    #[inline(always)]
    fn flight(&mut self, ticket: Ticket) -> Option<Flight> {
        let flying = &mut self.books.ledger.entry(ticket).flying;
        flying.take_if(|flight| self.table.at(flight.place as usize).pair.is_past(flight.end));
        *flying
    }

    /// Waits for an operation, and returns its ticket.
    #[inline(always)]
    fn await_end<T>(&mut self, pending: &Pending<T>) -> Result<Ticket> {
        let ticket = pending.ticket_in(&self.books.ledger)?;
        if !matches!(self.books.agenda.glance(), Glance::Quiet) && self.flight(ticket).is_some() {
            self.await_flying(ticket)?;
        }
        Ok(ticket)
    }

    fn await_flying(&mut self, ticket: Ticket) -> Result<()> {
        while let Some(Flight { place, end }) = self.flight(ticket) {
            let mut lane = self.lane(place as usize);
            if let Some(completion) = lane.link.pair.poll_plain() {
                lane.settle(completion);
            } else {
                lane.link.pair.drain_to(end).map_err(|error| lane.explain(error))?;
                lane.reap()?;
            }
        }
        Ok(())
    }

    /// Waits for an atomic, and returns the word's old value.
    #[expect(clippy::needless_pass_by_value, reason = "a result is claimed once")]
    #[inline(always)]
    pub fn claim<T: AtomicValue>(&mut self, pending: Pending<T>) -> Result<T> {
        let ticket = self.await_end(&pending)?;
        let entry = self.books.ledger.close(ticket);
        match entry.failure.take() {
            None => Ok(from_bits(entry.old_value())),
            Some(failure) => Err(Error::Failed(*failure)),
        }
    }

    /// Waits for a transfer, and returns its buffer: with the error too, unless the device may still
    /// be using it.
    #[expect(clippy::needless_pass_by_value, reason = "a result is claimed once")]
    pub fn reclaim(
        &mut self,
        pending: Pending<Buffer>,
    ) -> Result<Buffer, Rejected<Option<Buffer>, Error>> {
        let ticket =
            self.await_end(&pending).map_err(|error| Rejected { error, returned: None })?;
        let entry = self.books.ledger.close(ticket);
        match (entry.buffer.take(), entry.failure.take()) {
            (Some(buffer), None) => Ok(buffer),
            (buffer, failure) => {
                let lost = || Error::Misuse {
                    what: "this operation has no buffer".into(),
                    cure: "claim it where it was started",
                };
                Err(Rejected {
                    error: failure.map_or_else(lost, |failure| Error::Failed(*failure)),
                    returned: buffer,
                })
            }
        }
    }
}
