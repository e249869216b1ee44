//! Operations whose results are claimed later: each has a ticket, and a cell for its old value.

use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};

use super::amo::{RawAmo, from_bits};
use super::lane::{Mode, Open, Remote};
use super::{AtomicValue, Context, Error, Failure, Result};
use crate::cq::Status;
use crate::mapping::Source;
use crate::memory::{Buffer, Rights, Segment};
use crate::qp_table::Routing;
use crate::sqe::{Opcode, Sge};
use crate::{Device, Rejected};

/// The cells that are registered at a time.
const CELLS: usize = 512;
const CELL_BYTES: usize = size_of::<u64>();

/// The number of an operation, and of its cell. Cell 0 takes the old values that nobody wants.
pub(super) type Ticket = NonZeroU32;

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
}

/// An atomic that is not done until its old value is the one that was guessed.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    pub(super) amo: RawAmo,
    pub(super) word: Remote,
    pub(super) guess: u64,
}

#[derive(Default)]
pub(super) struct Entry {
    /// Its queue, while it is in flight.
    pub(super) flying: Option<usize>,
    pub(super) retry: Option<Retry>,
    /// Whether anyone will claim it.
    pub(super) is_wanted: bool,
    pub(super) buffer: Option<Buffer>,
    failure: Option<Failure>,
}

pub(super) struct Ledger {
    /// Never used again, since a ticket that was closed twice would free a buffer in flight.
    id: u64,
    device: Device,
    cells: Vec<Segment>,
    /// By ticket.
    entries: Vec<Entry>,
    free: Vec<Ticket>,
}

impl Ledger {
    pub(super) fn new(device: &Device) -> Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let cells = vec![device.allocate(CELLS * CELL_BYTES, Rights::Local)?];
        Ok(Self {
            id: MADE.fetch_add(1, Ordering::Relaxed),
            device: device.clone(),
            cells,
            entries: vec![Entry::default()],
            free: Vec::new(),
        })
    }

    #[inline(always)]
    pub(super) fn issue(&mut self, is_wanted: bool) -> Result<Ticket> {
        let ticket = match self.free.pop() {
            Some(ticket) => ticket,
            None => self.grow()?,
        };
        self.entry(ticket).is_wanted = is_wanted;
        Ok(ticket)
    }

    /// The ticket that [`Self::issue_next`] would issue.
    #[inline(always)]
    pub(super) fn next_free(&self) -> Option<Ticket> {
        self.free.last().copied()
    }

    /// Issues it to a wanted operation that is in flight on the queue at `place`.
    #[inline(always)]
    pub(super) fn issue_next(&mut self, place: usize) {
        if let Some(ticket) = self.free.pop() {
            let entry = self.entry(ticket);
            (entry.is_wanted, entry.flying) = (true, Some(place));
        }
    }

    #[cold]
    fn grow(&mut self) -> Result<Ticket> {
        let next = self.entries.len();
        crate::Error::check_setting(
            "the number of unclaimed operations",
            next as u64,
            1,
            u32::MAX.into(),
        )?;
        if next == self.cells.len() * CELLS {
            self.cells.push(self.device.allocate(CELLS * CELL_BYTES, Rights::Local)?);
        }
        self.entries.push(Entry::default());
        Ok(Ticket::new(next as u32).unwrap_or(Ticket::MIN))
    }

    #[inline]
    pub(super) fn entry(&mut self, ticket: Ticket) -> &mut Entry {
        &mut self.entries[ticket.get() as usize]
    }

    /// Frees the ticket of an operation that is not in flight. Returns its buffer and its failure.
    #[inline(always)]
    pub(super) fn close(&mut self, ticket: Ticket) -> (Option<Buffer>, Option<Failure>) {
        self.free.push(ticket);
        let entry = self.entry(ticket);
        (entry.buffer.take(), entry.failure.take())
    }

    #[inline(always)]
    fn place(&self, ticket: Option<Ticket>) -> (&Segment, usize) {
        let index = ticket.map_or(0, Ticket::get) as usize;
        (&self.cells[index / CELLS], index % CELLS * CELL_BYTES)
    }

    #[inline(always)]
    pub(super) fn cell(&self, ticket: Option<Ticket>, width: usize) -> Sge {
        let (cells, offset) = self.place(ticket);
        Sge::new(cells.addr() + offset as u64, width as u32)
    }

    #[inline(always)]
    fn old_value(&self, ticket: Ticket, width: usize) -> u64 {
        let (cells, offset) = self.place(Some(ticket));
        let bits: u64 = Source::from(&**cells).part(offset, CELL_BYTES).load().unwrap_or(0);
        bits & u64::MAX >> (64 - 8 * width)
    }

    pub(super) fn set_old_value(&self, ticket: Ticket, bits: u64) -> Result<()> {
        let (cells, offset) = self.place(Some(ticket));
        Ok(cells.write(offset, &bits.to_le_bytes())?)
    }

    #[inline(always)]
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    fn ticket<T>(&self, pending: &Pending<T>) -> Result<Ticket> {
        if pending.ledger == self.id {
            return Ok(pending.ticket);
        }
        Err(Error::Misuse {
            what: "this operation is another context's".into(),
            cure: "claim it where it was started",
        })
    }
}

impl Open<'_> {
    /// Acts on the completion of a WQE that has a ticket: tries again, or ends the operation.
    #[inline(always)]
    pub(super) fn redeem(&mut self, ticket: Ticket, succeeded: bool) {
        match self.books.ledger.entry(ticket) {
            Entry { flying, retry: None, is_wanted: true, .. } if succeeded => *flying = None,
            _ => self.redeem_any(ticket, succeeded),
        }
    }

    fn redeem_any(&mut self, ticket: Ticket, succeeded: bool) {
        let mut is_done = succeeded;
        if let Some(retry) = self.books.ledger.entry(ticket).retry.take() {
            (self.link.state.looping, self.books.looping) =
                (self.link.state.looping - 1, self.books.looping - 1);
            let old = self.books.ledger.old_value(ticket, retry.amo.width);
            if succeeded && old != retry.guess {
                // A queue that has stopped refuses this, and the operation then fails with it.
                let retried = self
                    .make_room()
                    .and_then(|()| self.attempt(Some(ticket), Retry { guess: old, ..retry }));
                if retried.is_ok() {
                    return;
                }
                is_done = false;
            }
        }
        let flushed = Failure {
            route: self.link.route,
            opcode: Opcode::Cas,
            status: Status::Flushed,
            incident: None,
        };
        let cause =
            if let Mode::Failed(failure) = self.link.state.mode { failure } else { flushed };
        let entry = self.books.ledger.entry(ticket);
        (entry.flying, entry.failure) = (None, (!is_done).then_some(cause));
        if !entry.is_wanted {
            self.books.ledger.close(ticket);
        }
        // A retry that was never posted has no completion to tell `quiet` of it.
        if !is_done {
            self.fail(cause);
        }
    }
}

impl<R: Routing> Context<R> {
    /// Whether an operation has ended, so that claiming it will not wait.
    pub fn is_done<T>(&mut self, pending: &Pending<T>) -> Result<bool> {
        let ticket = self.books.ledger.ticket(pending)?;
        if let Some(place) = self.books.ledger.entry(ticket).flying {
            self.lane(place).link.pair.ring_held();
            self.lane(place).reap()?;
        }
        Ok(self.books.ledger.entry(ticket).flying.is_none())
    }

    /// Waits for an operation, and returns its ticket.
    #[inline(always)]
    fn await_end<T>(&mut self, pending: &Pending<T>) -> Result<Ticket> {
        let ticket = self.books.ledger.ticket(pending)?;
        if self.books.ledger.entry(ticket).flying.is_some() {
            self.await_flying(ticket)?;
        }
        Ok(ticket)
    }

    fn await_flying(&mut self, ticket: Ticket) -> Result<()> {
        let timeout = self.table.config().queue.timeout;
        while let Some(place) = self.books.ledger.entry(ticket).flying {
            let mut lane = self.lane(place);
            lane.link.pair.ring_held();
            let completion = lane.link.pair.wait(timeout).map_err(|error| lane.explain(error))?;
            lane.settle(completion);
        }
        Ok(())
    }

    /// Waits for an atomic, and returns the word's old value.
    #[expect(clippy::needless_pass_by_value, reason = "a result is claimed once")]
    #[inline]
    pub fn claim<T: AtomicValue>(&mut self, pending: Pending<T>) -> Result<T> {
        let ticket = self.await_end(&pending)?;
        let old = from_bits(self.books.ledger.old_value(ticket, size_of::<T>()));
        self.books.ledger.close(ticket).1.map_or(Ok(old), |failure| Err(Error::Failed(failure)))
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
        match self.books.ledger.close(ticket) {
            (Some(buffer), None) => Ok(buffer),
            (buffer, failure) => {
                let lost = || Error::Misuse {
                    what: "this operation has no buffer".into(),
                    cure: "claim it where it was started",
                };
                Err(Rejected { error: failure.map_or_else(lost, Error::Failed), returned: buffer })
            }
        }
    }
}
