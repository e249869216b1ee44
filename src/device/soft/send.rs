//! The device's end of a send ring: fetch a WQE, check it, run it, complete it.

mod quick;
mod shape;

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use zerocopy::FromZeros;

use super::completions::{CqWriter, SEND_WORDS, blank_cqe};
use super::execute::Executor;
use super::rnr::Rnr;
use super::strict::Strict;
use super::{Config, Halt};
use crate::cq::layout::Head;
use crate::cq::{Cqe, Status};
use crate::error::Result;
use crate::mapping::{Mapped, Mapping, Ring};
use crate::provider::JettySpec;
use crate::sqe::{
    Block, Counter, Decoded, Id, Limits, MAX_BLOCKS, Opcode, Outline, Request, RequestError,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Ready, and with the default limits, which the [`quick`] paths are compiled for.
    Plain,
    Ready,
    /// After a failure; it waits to be stopped.
    Suspended,
    /// The CQEs of its flush are still to be written.
    Stopping,
    Stopped,
}

/// How a queue's turn went. Later variants need the device's thread more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Turn {
    /// Nothing is left to do.
    Drained,
    /// Nothing is left, but its doorbell has no hook and must be polled.
    Polled,
    /// A WQE waits for a peer, or for room in the CQ.
    Stalled,
    /// The strict schedule is letting a moment pass.
    Delayed,
}

/// A WQE that has ended, well or badly.
#[derive(Clone, Copy)]
pub(super) struct Ended {
    pub(super) status: Status,
    signalled: bool,
    bytes: u32,
}

impl From<Status> for Ended {
    #[inline(always)]
    fn from(status: Status) -> Self {
        Self { status, signalled: true, bytes: 0 }
    }
}

pub(super) struct SendUnit {
    id: Id,
    ring: Ring<Block>,
    /// The last doorbell value.
    bell: Mapped<AtomicU32>,
    ci: Counter,
    state: State,
    /// Its state when it is ready.
    ready: State,
    suspend_on_error: bool,
    limits: Limits,
    /// What all of its CQEs have in common.
    template: Cqe,
    executor: Executor,
    rnr: Rnr,
    /// Whether `bell` is the register itself, which a foreign driver writes.
    polled: bool,
    strict: Option<Box<Strict>>,
}

impl SendUnit {
    pub(super) fn new(
        id: Id,
        spec: &JettySpec,
        ring: Mapping,
        bell: Mapped<AtomicU32>,
        executor: Executor,
    ) -> Result<Self> {
        let config = &executor.origin.node.config;
        let ready = if config.limits == Config::LIMITS { State::Plain } else { State::Ready };
        Ok(Self {
            id,
            template: blank_cqe(id),
            polled: false,
            strict: config.strict_seed().map(|seed| Box::new(Strict::new(seed, id))),
            ring: Ring::new(ring, spec.send_depth)?,
            ci: Counter(bell.load(Relaxed)),
            bell,
            state: ready,
            ready,
            suspend_on_error: spec.suspend_on_error,
            limits: config.effective_limits(),
            executor,
            rnr: Rnr::default(),
        })
    }

    #[inline(always)]
    pub(super) fn ci(&self) -> Counter {
        self.ci
    }

    pub(super) fn parts(&mut self) -> (&Limits, &mut Executor) {
        (&self.limits, &mut self.executor)
    }

    /// Takes doorbell values from the register itself from now on.
    pub(super) fn poll_register(&mut self, register: Mapped<AtomicU32>) -> Turn {
        register.store(self.bell.load(Relaxed), Relaxed);
        (self.bell, self.polled) = (register, true);
        Turn::Polled
    }

    /// The producer index, if the queue is ready and the doorbell makes sense.
    #[inline(always)]
    fn rung(&self) -> Option<Counter> {
        let pi = Counter(self.bell.load(Acquire));
        (self.state == self.ready && pi - self.ci <= self.ring.depth().get()).then_some(pi)
    }

    /// A turn in a doorbell's hook.
    #[inline(always)]
    pub(super) fn run_inline(&mut self, cq: &mut CqWriter) -> Turn {
        match self.rung() {
            Some(pi) => self.run_in_order(pi, cq),
            None => self.run_abnormally(cq),
        }
    }

    /// A turn on any schedule.
    pub(super) fn run(&mut self, cq: &mut CqWriter) -> Turn {
        let turn = match (self.rung(), self.strict.take()) {
            (Some(pi), Some(mut strict)) => {
                let turn = strict.run(self, pi, cq);
                self.strict = Some(strict);
                turn
            }
            (_, strict) => {
                self.strict = strict;
                self.run_inline(cq)
            }
        };
        turn.max(if self.polled { Turn::Polled } else { Turn::Drained })
    }

    /// Runs the WQEs up to `pi`, in order, until one stalls.
    #[inline(always)]
    fn run_in_order(&mut self, pi: Counter, cq: &mut CqWriter) -> Turn {
        while self.ci != pi {
            if !cq.has_room() {
                return Turn::Stalled;
            }
            if !self.take_alike(pi, cq)
                && let Some(turn) = self.take(pi, cq)
            {
                return turn;
            }
        }
        Turn::Drained
    }

    /// Copies out the WQE at `start`, once, so that what is checked is what runs. Returns its
    /// outline, if its length is known and it ends by `pi`.
    pub(super) fn fetch(
        &self,
        start: Counter,
        pi: Counter,
        copy: &mut [Block; MAX_BLOCKS],
    ) -> Result<Outline, Status> {
        copy[0] = self.ring.slot(start).block();
        self.fetch_rest(copy[0].opcode().map_err(|_| Status::UnsupportedOpcode)?, start, pi, copy)
    }

    #[inline(always)]
    fn fetch_rest(
        &self,
        opcode: Opcode,
        start: Counter,
        pi: Counter,
        copy: &mut [Block; MAX_BLOCKS],
    ) -> Result<Outline, Status> {
        match copy[0].outline(opcode) {
            Ok(outline) if outline.blocks() as u32 <= pi - start => {
                for (before, place) in copy[1..outline.blocks()].iter_mut().enumerate() {
                    *place = self.ring.slot(start + 1 + before as u32).block();
                }
                Ok(outline)
            }
            _ => Err(Status::LocalLength),
        }
    }

    /// Takes any WQE. Returns `None` if the next may follow.
    #[inline(never)]
    pub(super) fn take(&mut self, pi: Counter, cq: &mut CqWriter) -> Option<Turn> {
        let mut copy = [Block::default(); MAX_BLOCKS];
        copy[0] = self.ring.slot(self.ci).block();
        match copy[0].opcode() {
            Ok(Opcode::Write) => self.take_as(Opcode::Write, &mut copy, pi, cq),
            Ok(Opcode::Send) => self.take_as(Opcode::Send, &mut copy, pi, cq),
            Ok(opcode) => self.take_as(opcode, &mut copy, pi, cq),
            Err(_) => Some(self.derail(Status::UnsupportedOpcode, cq)),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take_as(
        &mut self,
        opcode: Opcode,
        copy: &mut [Block; MAX_BLOCKS],
        pi: Counter,
        cq: &mut CqWriter,
    ) -> Option<Turn> {
        let outline = match self.fetch_rest(opcode, self.ci, pi, copy) {
            Ok(outline) => Outline { opcode, ..outline },
            Err(status) => return Some(self.derail(status, cq)),
        };
        let end = self.ci + outline.blocks() as u32;
        match decode(
            outline,
            copy,
            &self.limits,
            #[inline(always)]
            |request, len| self.executor.run::<false>(request, len),
        ) {
            Ok(ended) => self.complete(end, ended, cq),
            Err(halt) => return self.halted(halt, end, pi, cq),
        }
        None
    }

    #[cold]
    fn halted(&mut self, halt: Halt, end: Counter, pi: Counter, cq: &mut CqWriter) -> Option<Turn> {
        let Some(status) = self.verdict(halt, [self.ci, end, pi]) else {
            return Some(Turn::Stalled);
        };
        self.complete(end, status.into(), cq);
        self.suspends(status).then(|| self.suspend())
    }

    /// The status of a halted WQE, unless it is to be tried again. `span` is its start, its end and
    /// the producer index.
    pub(super) fn verdict(&mut self, halt: Halt, span: [Counter; 3]) -> Option<Status> {
        let status = match halt {
            Halt::Failed(status) => status,
            Halt::NoReceive(tpn, id) if self.rnr.has_expired((tpn, id), span) => {
                Status::RnrRetryExceeded
            }
            Halt::NoReceive(..) | Halt::Stalled | Halt::Torn => return None,
        };
        self.executor.abandon();
        Some(status)
    }

    /// Whether a WQE that ends so suspends the queue.
    pub(super) fn suspends(&self, status: Status) -> bool {
        !status.is_success() && (self.suspend_on_error || status == Status::AckTimeout)
    }

    /// Fails a WQE of unknown length. Its next block might be taken for a WQE, so nothing more runs.
    #[cold]
    fn derail(&mut self, status: Status, cq: &mut CqWriter) -> Turn {
        self.complete(self.ci + 1, status.into(), cq);
        self.suspend()
    }

    pub(super) fn suspend(&mut self) -> Turn {
        self.state = State::Suspended;
        Turn::Drained
    }

    #[inline(always)]
    pub(super) fn complete(&mut self, end: Counter, ended: Ended, cq: &mut CqWriter) {
        self.ci = end;
        if ended.signalled {
            self.executor.unflushed.flush();
            let index = Head::new().with_entry_idx((end - 1).0 as u16);
            let head = ({ self.template.head }.into_bits() | index.into_bits()).into();
            let mut cqe = Cqe {
                head,
                origin: self.template.origin,
                byte_count: ended.bytes,
                ..Cqe::new_zeroed()
            };
            if !ended.status.is_success() {
                cqe.set_status(ended.status);
            }
            cq.push::<SEND_WORDS>(cqe);
        }
    }

    #[cold]
    fn run_abnormally(&mut self, cq: &mut CqWriter) -> Turn {
        if self.state == self.ready {
            tracing::warn!(queue = %self.id, ci = %self.ci, "the doorbell is more than a ring ahead");
            return self.suspend();
        }
        if self.state != State::Stopping {
            return Turn::Drained;
        }
        if !cq.has_room() {
            return Turn::Stalled;
        }
        self.state = State::Stopped;
        cq.push::<SEND_WORDS>(Cqe {
            head: { self.template.head }.with_flush_done(true),
            ..self.template
        });
        Turn::Drained
    }

    /// Flushes the WQE in hand, and leaves the rest for the driver to walk.
    pub(super) fn stop(&mut self, cq: &mut CqWriter) -> Turn {
        self.executor.abandon();
        self.rnr = Rnr::default();
        self.strict.iter_mut().for_each(|strict| strict.reset());
        let pi = Counter(self.bell.load(Acquire));
        if let Ok(outline) = self.fetch(self.ci, pi, &mut Default::default())
            && pi - self.ci <= self.ring.depth().get()
            && cq.has_room()
        {
            self.complete(self.ci + outline.blocks() as u32, Status::Flushed.into(), cq);
        }
        self.state = State::Stopping;
        self.run_abnormally(cq)
    }

    pub(super) fn restart(&mut self) {
        self.bell.store(0, Relaxed);
        (self.ci, self.state) = (Counter(0), self.ready);
    }
}

/// Decodes and checks a WQE, and gives it and its length in bytes to `run`.
#[inline(always)]
pub(super) fn decode(
    outline: Outline,
    blocks: &[Block],
    limits: &Limits,
    run: impl FnOnce(&Request<'_>, u64) -> Result<(), Halt>,
) -> Result<Ended, Halt> {
    let decoded = Decoded::with_outline(outline, blocks).map_err(|_| Status::UnsupportedOpcode)?;
    let request = decoded.request();
    let len = request.check(limits).map_err(refusal)?.len;
    run(&request, len)?;
    Ok(Ended { status: Status::Success, signalled: request.flags.cqe, bytes: len as u32 })
}

/// The status of a WQE that breaks the rules which the driver checks too.
#[inline(always)]
#[expect(clippy::needless_pass_by_value, reason = "for `map_err`")]
fn refusal(error: RequestError) -> Status {
    match error {
        RequestError::TooManySges { .. }
        | RequestError::InlineTooLong { .. }
        | RequestError::TooLong { .. }
        | RequestError::PartialElement { .. } => Status::LocalLength,
        RequestError::Misaligned { .. } => Status::RemoteAccessAbort,
        _ => Status::UnsupportedOpcode,
    }
}
