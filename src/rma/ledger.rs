//! The record of operations whose results are claimed later: each has a ticket, and a cell for its
//! old value.

use std::num::NonZeroU32;
use std::sync::Weak;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::amo::RawAmo;
use super::remote::Remote;
use super::{Failure, Result};
use crate::Device;
use crate::mapping::Mapped;
use crate::memory::{Buffer, Rights, Segment};
use crate::sqe::{Counter, Sge};

/// The cells that are registered at a time.
const CELLS: usize = 512;
const CELL_BYTES: usize = size_of::<u64>();

/// The number of an operation, and of its cell. Cell 0 takes the old values that nobody wants.
pub(super) type Ticket = NonZeroU32;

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
    pub(super) place: u32,
    pub(super) end: Counter,
}

pub(super) struct Entry {
    /// Set until the operation is known to have ended. One that succeeds within a batch has no
    /// completion, and is found to have ended when it is asked about.
    pub(super) flying: Option<Flight>,
    pub(super) retry: Option<Retry>,
    /// Whether anyone will claim it.
    pub(super) is_wanted: bool,
    pub(super) buffer: Option<Buffer>,
    pub(super) failure: Option<Box<Failure>>,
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
    pub(super) fn old_value(&self) -> u64 {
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
    /// Alive while any queue may still use the cells and the buffers.
    queues: Weak<dyn Send + Sync>,
}

impl Drop for Ledger {
    fn drop(&mut self) {
        if self.queues.strong_count() != 0 {
            std::mem::forget((std::mem::take(&mut self.cells), std::mem::take(&mut self.entries)));
        }
    }
}

impl Ledger {
    pub(super) fn new(device: &Device, queues: Weak<dyn Send + Sync>) -> Result<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let cells = vec![device.allocate(CELLS * CELL_BYTES, Rights::Local)?];
        Ok(Self {
            entries: vec![Entry::new(&cells[0], 0)?],
            id: MADE.fetch_add(1, Relaxed),
            device: device.clone(),
            cells,
            free: None,
            queues,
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
}
