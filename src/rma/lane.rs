//! One queue of a context: its place in the order, and posting to it.
//!
//! No WQE is posted with order `none`, which nothing could later be ordered after.
#![allow(unsafe_code)]

use std::sync::{Arc, Weak};

use super::agenda::Agenda;
use super::context::World;
use super::ledger::{Flight, Ledger, Ticket};
use super::remote::Remote;
use super::sym::Span;
use super::{Error, Failure, Heap, Result};
use crate::Device;
use crate::hint::rare;
use crate::memory::RemoteSegment;
use crate::qp_table::Link;
use crate::queue::State;
use crate::sqe::{Flags, MAX_BLOCKS, Order, Request};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Mode {
    /// Nothing for `quiet` to wait for.
    #[default]
    Idle,
    /// Work is outstanding, and more may pass it.
    Streaming,
    /// A fence has come. The next WQE is strong, and is signalled with the number given.
    Fenced(u32),
    /// That WQE has not ended. Later ones are strong too, or they could pass what it waits for.
    Behind(u32),
    /// It takes nothing until `quiet` has reported this.
    Failed(Failure),
}

#[derive(Debug, Default)]
pub(super) struct Lane {
    pub(super) mode: Mode,
    /// Whether it is in [`Books::held`].
    pub(super) is_held: bool,
    /// The number of the last fence. They count from 1.
    fences: u32,
    /// The operations that need more WQEs after those now posted.
    pub(super) looping: usize,
    /// The PE's added segments, by their number less one.
    imports: Vec<Option<RemoteSegment>>,
    /// The address of the word that an atomic loop last changed, and what it left there.
    pub(super) last_swap: (u64, u64),
}

impl Lane {
    /// Makes the next WQE follow all earlier ones.
    #[inline(always)]
    pub(super) fn fence(&mut self) {
        self.fences = self.fences.checked_add(1).unwrap_or(1);
        self.mode = Mode::Fenced(self.fences);
    }

    /// What the word at `addr` most likely holds, for the first try of an atomic loop.
    #[inline(always)]
    pub(super) fn guess(&self, addr: u64) -> u64 {
        if self.last_swap.0 == addr { self.last_swap.1 } else { 0 }
    }
}

impl Link<Lane> {
    /// The PE's segment with this number, if it has been imported.
    #[inline(always)]
    pub(super) fn segment(&self, number: usize) -> Option<&RemoteSegment> {
        match number.checked_sub(1) {
            None => Some(&self.heap),
            Some(added) => {
                rare();
                self.state.imports.get(added)?.as_ref()
            }
        }
    }
}

/// What a context keeps across its queues, which it knows by their places in its table.
pub(super) struct Books {
    pub(super) agenda: Agenda,
    /// The queues with WQEs that wait for the end of a batch.
    pub(super) held: Vec<usize>,
    pub(super) is_holding: bool,
    /// A copy of the device's, kept near.
    pub(super) takes_any_memory: bool,
    /// The sum of the lanes' `looping`.
    pub(super) looping: usize,
    /// How an operation failed on the [express](super::express) way.
    pub(super) express_error: Option<Error>,
    pub(super) ledger: Ledger,
}

impl Books {
    pub(super) fn new(device: &Device, queues: Weak<dyn Send + Sync>) -> Result<Self> {
        Ok(Self {
            agenda: Agenda::default(),
            held: Vec::new(),
            is_holding: false,
            takes_any_memory: device.info().takes_any_memory,
            looping: 0,
            express_error: None,
            ledger: Ledger::new(device, queues)?,
        })
    }

    /// Puts a link that was idle on the agenda.
    #[inline(always)]
    pub(super) fn activate(&mut self, link: &mut Link<Lane>) {
        link.state.mode = Mode::Streaming;
        self.agenda.activate(link.place);
    }

    pub(super) fn activate_if_idle(&mut self, link: &mut Link<Lane>) {
        if matches!(link.state.mode, Mode::Idle) {
            self.activate(link);
        }
    }

    /// Leaves a link's doorbell to the end of the batch.
    #[inline(never)]
    fn hold(&mut self, link: &mut Link<Lane>) {
        self.activate_if_idle(link);
        link.pair.hold();
        if !std::mem::replace(&mut link.state.is_held, true) {
            self.held.push(link.place);
        }
    }
}

/// The flags of a WQE that must follow all earlier ones of its queue.
#[inline(always)]
pub(super) fn strong(flags: Flags) -> Flags {
    Flags { order: Order::Strong, fence: true, ..flags }
}

/// A completion's id: its ticket, and the number of the last fence before it. One that is not behind
/// a fence may give 0.
#[inline(always)]
pub(super) fn id(ticket: Option<Ticket>, fence: u32) -> u64 {
    u64::from(fence) << 32 | u64::from(ticket.map_or(0, Ticket::get))
}

/// The ticket in a completion's id, if it has one.
#[inline(always)]
pub(super) fn ticket(id: u64) -> Option<Ticket> {
    Ticket::new(id as u32)
}

/// Whether the success of the request with this id needs no action.
#[inline(always)]
pub(super) fn has_no_ticket(id: u64) -> bool {
    id as u32 == 0
}

/// A queue in use.
pub(super) struct Open<'a> {
    pub(super) link: &'a mut Link<Lane>,
    /// What the operation's WQEs must have at least.
    pub(super) flags: Flags,
    pub(super) books: &'a mut Books,
    /// Not the heap itself, whose address most operations would load for nothing.
    pub(super) world: &'a Arc<World>,
}

impl Open<'_> {
    /// A copy for a call that is not inlined, so that the original can stay in registers.
    #[inline(always)]
    pub(super) fn apart(&mut self) -> Open<'_> {
        Open { link: self.link, books: self.books, ..*self }
    }

    /// Where a span is at the PE.
    #[inline(always)]
    pub(super) fn remote(&mut self, span: Span) -> Result<Remote> {
        let segment = match self.link.segment(span.segment) {
            Some(segment) => segment,
            None => import(self.link, &self.world.heap, span.segment - 1)?,
        };
        let at = segment.at(span.offset);
        at.check(span.len as u64)?;
        Ok(at.into())
    }

    /// Posts a WQE, for which there is room. Its flags are the request's.
    ///
    /// # Safety
    ///
    /// Its SGEs must be fit for the device until the queue has drained or been dropped.
    #[inline(always)]
    pub(super) unsafe fn post(
        &mut self,
        ticket: Option<Ticket>,
        mut request: Request<'_>,
    ) -> Result<()> {
        request.flags.cqe |= ticket.is_some();
        // SAFETY: the caller's promise.
        unsafe { self.link.pair.write::<false>(id(ticket, self.link.state.fences), request) }?;
        self.ring_or_hold();
        Ok(())
    }

    /// The flight of the WQE just posted.
    #[inline(always)]
    pub(super) fn last_flight(&self) -> Flight {
        Flight { place: self.link.place as u32, end: self.link.pair.last_end() }
    }

    /// Notes that the operation with this ticket ends with that WQE.
    #[inline(always)]
    pub(super) fn flying(&mut self, ticket: Option<Ticket>) {
        if let Some(ticket) = ticket {
            self.books.ledger.entry(ticket).flying = Some(self.last_flight());
        }
    }

    /// Rings for what has been written, unless a batch is open.
    #[inline(always)]
    pub(super) fn ring_or_hold(&mut self) {
        if !self.books.is_holding {
            self.link.pair.ring();
        } else if !self.link.pair.is_held() {
            rare();
            self.books.hold(self.link);
        }
    }

    /// Makes room for another WQE of the same operation.
    #[inline(always)]
    pub(super) fn make_room(&mut self) -> Result<()> {
        while self.link.pair.free_blocks() < MAX_BLOCKS as u32 {
            self.link
                .pair
                .make_room(MAX_BLOCKS as u32)
                .map_err(|error| self.apart().explain(error))?;
            self.apart().reap()?;
            self.check()?;
        }
        Ok(())
    }

    /// The flags for an operation on a queue in any mode, once it has room.
    pub(super) fn admit(&mut self) -> Result<Flags> {
        while matches!(self.link.state.mode, Mode::Behind(_))
            && let Some(completion) = self.link.pair.poll_one()?
        {
            self.settle(completion);
        }
        if self.link.pair.state() != State::Ready {
            self.reap()?;
        }
        self.check()?;
        self.make_room()?;
        let lane = &mut self.link.state;
        Ok(match lane.mode {
            Mode::Idle => {
                self.books.activate(self.link);
                // Signalled, as a `quiet` often comes next and then needs no NOP.
                Flags::RELAXED
            }
            Mode::Fenced(fence) => {
                lane.mode = Mode::Behind(fence);
                strong(Flags::RELAXED)
            }
            Mode::Behind(_) => strong(Flags::RELAXED.unsignalled()),
            Mode::Streaming | Mode::Failed(_) => Flags::RELAXED.unsignalled(),
        })
    }

    #[inline(always)]
    pub(super) fn check(&self) -> Result<()> {
        if let Mode::Failed(failure) = self.link.state.mode {
            Err(Error::Failed(failure))
        } else {
            Ok(())
        }
    }
}

/// An added segment of a link's PE, which is imported on first use.
#[cold]
fn import<'a>(link: &'a mut Link<Lane>, heap: &Heap, added: usize) -> Result<&'a RemoteSegment> {
    let imports = &mut link.state.imports;
    if imports.len() <= added {
        heap.segment(added + 1)?;
        imports.resize(added + 1, None);
    }
    match &mut imports[added] {
        Some(segment) => Ok(segment),
        empty => {
            Ok(empty
                .insert(link.peer.import(&heap.segment(added + 1)?.descriptors[link.route.pe])?))
        }
    }
}
