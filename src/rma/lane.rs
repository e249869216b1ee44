//! One queue of a context: its place in the order, and what comes back from it.
//!
//! No WQE is posted with order `none`, which nothing could later be ordered after. A queue stops at
//! its first failure, so that no signal or fenced write outlives the data before it.
#![allow(unsafe_code)]

use std::collections::HashMap;

use super::pending::{Ledger, Ticket};
use super::sym::Span;
use super::{Error, Failure, Heap, Result};
use crate::Device;
use crate::cq::Status;
use crate::memory::RemoteSegment;
use crate::qp_table::Link;
use crate::queue::{Completion, State};
use crate::sqe::{Flags, MAX_BLOCKS, Order, Request, Target};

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
    /// The fences so far.
    pub(super) fences: u32,
    /// The operations that need more WQEs after those now posted.
    pub(super) looping: usize,
    /// The PE's added segments, by their number less one.
    imports: Vec<Option<RemoteSegment>>,
}

/// What a context keeps across its queues, which it knows by their places in its table.
pub(super) struct Books {
    /// The queues that are not idle.
    pub(super) active: Vec<usize>,
    /// For each PE, its one queue that may have work from before a fence.
    pub(super) fenced: HashMap<usize, usize, foldhash::fast::FixedState>,
    /// The queues with WQEs that wait for the end of a batch.
    pub(super) held: Vec<usize>,
    pub(super) is_holding: bool,
    /// A copy of the device's, kept near.
    pub(super) takes_any_memory: bool,
    /// The failures that `quiet` has yet to report, in the order in which they were found.
    pub(super) failures: Vec<Failure>,
    /// The sum of the lanes' `looping`.
    pub(super) looping: usize,
    /// Whether the CPU has written to this rank's own memory since the last `quiet`.
    pub(super) wrote_locally: bool,
    pub(super) ledger: Ledger,
}

impl Books {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let (active, fenced, held, failures) = Default::default();
        Ok(Self {
            active,
            fenced,
            held,
            is_holding: false,
            takes_any_memory: device.info().takes_any_memory,
            failures,
            looping: 0,
            wrote_locally: false,
            ledger: Ledger::new(device)?,
        })
    }

    /// Returns the flags of a lane's first WQE. It is signalled, as a `quiet` often comes next and
    /// then needs no NOP.
    #[inline(always)]
    pub(super) fn activate(&mut self, place: usize, lane: &mut Lane) -> Flags {
        self.active.push(place);
        lane.mode = Mode::Streaming;
        Flags::RELAXED
    }
}

/// The flags of a WQE that must follow all earlier ones of its queue.
#[inline(always)]
pub(super) fn strong(flags: Flags) -> Flags {
    Flags { order: Order::Strong, fence: true, ..flags }
}

/// The ticket in a completion's id, if it has one.
#[inline(always)]
pub(super) fn ticket(id: u64) -> Option<Ticket> {
    Ticket::new(id as u32)
}

/// A place in a PE's memory.
#[derive(Clone, Copy)]
pub(super) struct Remote {
    pub(super) target: Target,
    pub(super) addr: u64,
}

/// A queue in use.
pub(super) struct Open<'a> {
    pub(super) link: &'a mut Link<Lane>,
    pub(super) place: usize,
    /// What the operation's WQEs must have at least.
    pub(super) flags: Flags,
    pub(super) books: &'a mut Books,
    pub(super) heap: &'a Heap,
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
        let segment = match span.segment.checked_sub(1) {
            None => &self.link.heap,
            Some(added) => match self.link.state.imports.get(added) {
                Some(Some(segment)) => segment,
                _ => import(self.link, self.heap, added)?,
            },
        };
        let at = segment.at(span.offset);
        at.check(span.len as u64)?;
        Ok(Remote { target: at.target(), addr: at.addr() })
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
        let Link { pair, state: lane, .. } = &mut *self.link;
        request.flags.cqe |= ticket.is_some();
        let is_holding = self.books.is_holding;
        // A completion's id is its ticket, and the number of the last fence before it.
        let id = u64::from(lane.fences) << 32 | u64::from(ticket.map_or(0, Ticket::get));
        // SAFETY: the caller's promise.
        unsafe { pair.post_or_hold(id, request, is_holding) }?;
        if is_holding && !std::mem::replace(&mut lane.is_held, true) {
            self.books.held.push(self.place);
        }
        Ok(())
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
        if matches!(self.link.state.mode, Mode::Behind(_)) {
            self.reap()?;
        }
        self.check()?;
        self.make_room()?;
        let lane = &mut self.link.state;
        Ok(match lane.mode {
            Mode::Idle => self.books.activate(self.place, lane),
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

    /// Handles every completion that is ready, and the failure of a closing NOP, which has none.
    pub(super) fn reap(&mut self) -> Result<()> {
        self.settle_all()?;
        if self.link.pair.state() != State::Ready
            && let Some((opcode, status, incident)) = self.link.pair.take_own_failure()
        {
            self.fail(Failure { route: self.link.route, opcode, status, incident });
        }
        Ok(())
    }

    fn settle_all(&mut self) -> Result<()> {
        while let Some(completion) = self.link.pair.poll_one()? {
            self.settle(&completion);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn settle(&mut self, &Completion { id, opcode, status, incident, .. }: &Completion) {
        let lane = &mut self.link.state;
        if !status.is_success() {
            self.fail(Failure { route: self.link.route, opcode, status, incident });
        } else if lane.mode == Mode::Behind((id >> 32) as u32) {
            lane.mode = Mode::Streaming;
        }
        if let Some(ticket) = ticket(id) {
            self.redeem(ticket, status.is_success());
        }
    }

    /// Notes the queue's first failure. Those after it are only its consequences; and so is a
    /// flush, which may be noted before its cause.
    #[cold]
    pub(super) fn fail(&mut self, failure: Failure) {
        match std::mem::replace(&mut self.link.state.mode, Mode::Failed(failure)) {
            Mode::Failed(first)
                if first.status == Status::Flushed && failure.status != first.status =>
            {
                self.books.failures.retain(|&other| other != first);
            }
            first @ Mode::Failed(_) => return self.link.state.mode = first,
            Mode::Idle => self.books.active.push(self.place),
            _ => {}
        }
        self.books.failures.push(failure);
    }

    /// Waits until everything on the queue has ended, well or badly.
    pub(super) fn complete(&mut self) -> Result<()> {
        // What is ready is cheaper to poll than to have set aside by the drain.
        self.link.pair.ring_held();
        while let Some(completion) = self.link.pair.poll_plain() {
            self.settle(&completion);
        }
        while !self.link.pair.is_idle() {
            self.link.pair.drain().map_err(|error| self.explain(error))?;
            if self.link.pair.has_absorbed() || self.link.pair.state() != State::Ready {
                self.reap()?;
            }
        }
        Ok(())
    }

    /// Makes a queue that has failed and completed take work again.
    #[cold]
    pub(super) fn recover(&mut self) -> Result<()> {
        self.link.pair.recover()?;
        self.link.pair.take_own_failure();
        self.settle_all()
    }

    /// Takes over from a blocking call of the queue pair, which has waited for all earlier work too.
    #[inline(always)]
    pub(super) fn after<T>(&mut self, outcome: crate::Result<T>) -> Result<T> {
        match outcome {
            Ok(value)
                if !self.link.pair.has_absorbed()
                    && matches!(self.link.state.mode, Mode::Streaming) =>
            {
                Ok(value)
            }
            Ok(value) => self.apart().after_success().map(|()| value),
            Err(error) => Err(self.apart().after_error(error).unwrap_or_else(|error| error)),
        }
    }

    #[cold]
    fn after_success(&mut self) -> Result<()> {
        self.reap()?;
        self.check()?;
        self.link.state.mode = Mode::Streaming;
        Ok(())
    }

    /// A call's own failure is reported here and now, and leaves the queue fit for more. An earlier
    /// operation's stays for `quiet` as well.
    #[cold]
    fn after_error(&mut self, error: crate::Error) -> Result<Error> {
        let has_stopped = self.link.pair.state() != State::Ready;
        if has_stopped {
            self.link.pair.flush()?;
        }
        self.settle_all()?;
        let error = self.explain(error);
        match (self.link.state.mode, &error) {
            (Mode::Failed(_), Error::Stalled { .. }) => {}
            (Mode::Failed(_), &Error::Failed(own)) => {
                self.fail(own);
                self.check()?;
            }
            (Mode::Failed(_), _) => self.check()?,
            _ if has_stopped => self.recover()?,
            _ => {}
        }
        Ok(error)
    }

    /// Gives an error of the queue pair its route and its operation.
    #[cold]
    pub(super) fn explain(&mut self, error: crate::Error) -> Error {
        let route = self.link.route;
        match error {
            crate::Error::Failed { opcode, status, incident } => Error::Failed(Failure {
                route,
                opcode,
                status,
                incident: incident.map(|incident| *incident),
            }),
            crate::Error::TimedOut { after, oldest: Some(oldest), .. } => {
                Error::Stalled { route, opcode: oldest.request.opcode, after, oldest }
            }
            other => other.into(),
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
