//! Operations whose results are claimed later: each has a ticket, and a cell for its old value.

use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::agenda::Glance;
use super::amo::{RawAmo, from_bits};
use super::lane::{Mode, Open, Remote};
use super::{AtomicValue, Context, Error, Failure, Result};
use crate::cq::Status;
use crate::mapping::Mapped;
use crate::memory::{Buffer, Rights, Segment};
use crate::qp_table::Routing;
use crate::sqe::{Counter, Opcode, Sge};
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

/// The queue of an operation's latest WQE, and where in its ring that ends.
#[derive(Clone, Copy)]
pub(super) struct Flight {
    place: u32,
    end: Counter,
}

pub(super) struct Entry {
    /// Set until the operation is known to have ended. One that succeeds within a batch has no
    /// completion, and is found to have ended when it is asked about.
    pub(super) flying: Option<Flight>,
    pub(super) retry: Option<Retry>,
    /// Whether anyone will claim it.
    pub(super) is_wanted: bool,
    pub(super) buffer: Option<Buffer>,
    failure: Option<Box<Failure>>,
    /// Where its old value lands: in the low bytes, if it is narrow.
    cell: Mapped<AtomicU64>,
    /// While it is free, the next ticket that is.
    next_free: Option<Ticket>,
}

impl Entry {
    fn new(cells: &Segment, index: usize) -> Result<Self> {
        let cell = Mapped::new(cells.mapping(), index % CELLS * CELL_BYTES)?;
        Ok(Self {
            flying: None,
            retry: None,
            is_wanted: false,
            buffer: None,
            failure: None,
            cell,
            next_free: None,
        })
    }

    #[inline(always)]
    fn old_value(&self) -> u64 {
        self.cell.load(Relaxed)
    }

    pub(super) fn set_old_value(&self, bits: u64) {
        self.cell.store(bits, Relaxed);
    }
}

pub(super) struct Ledger {
    /// Never used again, since a ticket that was closed twice would free a buffer in flight.
    id: u64,
    device: Device,
    cells: Vec<Segment>,
    /// By ticket.
    entries: Vec<Entry>,
    free: Option<Ticket>,
}

impl Ledger {
    pub(super) fn new(device: &Device) -> Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let cells = vec![device.allocate(CELLS * CELL_BYTES, Rights::Local)?];
        Ok(Self {
            entries: vec![Entry::new(&cells[0], 0)?],
            id: MADE.fetch_add(1, Relaxed),
            device: device.clone(),
            cells,
            free: None,
        })
    }

    #[inline(always)]
    pub(super) fn issue(&mut self, is_wanted: bool) -> Result<Ticket> {
        let ticket = match self.free {
            Some(ticket) => ticket,
            None => self.grow()?,
        };
        self.free = self.entry(ticket).next_free;
        self.entry(ticket).is_wanted = is_wanted;
        Ok(ticket)
    }

    /// The ticket that [`Self::issue`] would issue.
    #[inline(always)]
    pub(super) fn next_free(&self) -> Option<Ticket> {
        self.free
    }

    /// Issues that ticket to a wanted operation that is in flight.
    #[inline(always)]
    pub(super) fn issue_next(&mut self, ticket: Ticket, flight: Flight) {
        let entry = &mut self.entries[ticket.get() as usize];
        (entry.is_wanted, entry.flying, self.free) = (true, Some(flight), entry.next_free);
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
        self.entries.push(Entry::new(&self.cells[next / CELLS], next)?);
        Ok(Ticket::new(next as u32).unwrap_or(Ticket::MIN))
    }

    #[inline]
    pub(super) fn entry(&mut self, ticket: Ticket) -> &mut Entry {
        &mut self.entries[ticket.get() as usize]
    }

    /// Frees the ticket of an operation that is not in flight. The caller takes any buffer and any
    /// failure from its entry.
    #[inline(always)]
    pub(super) fn close(&mut self, ticket: Ticket) -> &mut Entry {
        let entry = &mut self.entries[ticket.get() as usize];
        (entry.flying, entry.next_free) = (None, self.free.replace(ticket));
        entry
    }

    /// Ends the flights on a queue whose ring has started again, where their positions would name
    /// new WQEs.
    #[cold]
    pub(super) fn land(&mut self, place: usize) {
        for entry in &mut self.entries {
            entry.flying.take_if(|flight| flight.place as usize == place);
        }
    }

    #[inline(always)]
    pub(super) fn cell(&self, ticket: Option<Ticket>, width: usize) -> Sge {
        Sge::new(self.entries[ticket.map_or(0, Ticket::get) as usize].cell.addr(), width as u32)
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
    /// That of the WQE just posted.
    #[inline(always)]
    pub(super) fn last_flight(&self) -> Flight {
        Flight { place: self.place as u32, end: self.link.pair.last_end() }
    }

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
            let old = retry.amo.narrow(self.books.ledger.entry(ticket).old_value());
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
        entry.flying = None;
        if !entry.is_wanted {
            self.books.ledger.close(ticket);
        } else if !is_done {
            entry.failure = Some(cause.into());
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
        let ticket = self.books.ledger.ticket(pending)?;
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
