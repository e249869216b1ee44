//! The device's end of a send ring: fetch a WQE, check it, run it, complete it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::completions::CqWriter;
use super::execute::Executor;
use super::rnr::Rnr;
use super::strict::Strict;
use super::{Halt, Schedule};
use crate::cq::{Entry, Side, Status};
use crate::error::Result;
use crate::mapping::{Mapped, Mapping, Ring};
use crate::provider::JettySpec;
use crate::sqe::{
    Block, Counter, Decoded, Eid, Id, Limits, MAX_BLOCKS, Opcode, Request, RequestError, Tpn,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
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
    suspend_on_error: bool,
    limits: Limits,
    /// The WQE in hand, copied out once so that what is checked is what runs.
    copy: [Block; MAX_BLOCKS],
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
        let seed = config.seed.filter(|_| config.schedule == Schedule::Strict);
        Ok(Self {
            id,
            polled: false,
            strict: seed.map(|seed| Box::new(Strict::new(seed, id))),
            ring: Ring::new(ring, spec.send_depth)?,
            ci: Counter(bell.load(Relaxed)),
            bell,
            state: State::Ready,
            suspend_on_error: spec.suspend_on_error,
            limits: config.effective_limits(),
            copy: [Block::default(); MAX_BLOCKS],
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
        (self.state == State::Ready && pi - self.ci <= self.ring.depth().get()).then_some(pi)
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
    pub(super) fn run_in_order(&mut self, pi: Counter, cq: &mut CqWriter) -> Turn {
        while self.ci != pi {
            if !cq.has_room() {
                return Turn::Stalled;
            }
            self.fetch(0);
            // The same code each time, compiled once more for each of the commonest opcodes.
            let turn = match self.copy[0].opcode() {
                Ok(Opcode::Write) => self.take(Opcode::Write, pi, cq),
                Ok(Opcode::Read) => self.take(Opcode::Read, pi, cq),
                Ok(Opcode::Nop) => self.take(Opcode::Nop, pi, cq),
                Ok(Opcode::Faa) => self.take_faa(pi, cq),
                Ok(Opcode::Cas) => self.take_cas(pi, cq),
                Ok(Opcode::WriteNotify) => self.take_notify(pi, cq),
                Ok(opcode) => self.take_any(opcode, pi, cq),
                Err(_) => self.derail(Status::UnsupportedOpcode, cq),
            };
            if let Some(turn) = turn {
                return turn;
            }
        }
        Turn::Drained
    }

    #[inline(never)]
    fn take_faa(&mut self, pi: Counter, cq: &mut CqWriter) -> Option<Turn> {
        self.take(Opcode::Faa, pi, cq)
    }

    #[inline(never)]
    fn take_cas(&mut self, pi: Counter, cq: &mut CqWriter) -> Option<Turn> {
        self.take(Opcode::Cas, pi, cq)
    }

    #[inline(never)]
    fn take_notify(&mut self, pi: Counter, cq: &mut CqWriter) -> Option<Turn> {
        self.take(Opcode::WriteNotify, pi, cq)
    }

    #[inline(never)]
    fn take_any(&mut self, opcode: Opcode, pi: Counter, cq: &mut CqWriter) -> Option<Turn> {
        self.take(opcode, pi, cq)
    }

    #[inline(always)]
    fn block(&self, at: Counter) -> Block {
        let slot = self.ring.slot(at);
        Block(std::array::from_fn(|word| slot.read(word)))
    }

    #[inline(always)]
    fn fetch(&mut self, block: usize) {
        self.copy[block] = self.block(self.ci + block as u32);
    }

    /// A copy of the WQE at `start`, with its opcode and length, if it is whole before `pi`.
    pub(super) fn fetch_at(
        &self,
        start: Counter,
        pi: Counter,
    ) -> Option<(Opcode, u32, [Block; MAX_BLOCKS])> {
        let first = self.block(start);
        let len = first.wqe_blocks().ok().filter(|&len| len as u32 <= pi - start)?;
        let mut blocks = [first; MAX_BLOCKS];
        (1..len).for_each(|block| blocks[block] = self.block(start + block as u32));
        Some((first.opcode().ok()?, len as u32, blocks))
    }

    /// Takes the WQE whose first block is in hand. Returns `None` if the next may follow.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn take(&mut self, opcode: Opcode, pi: Counter, cq: &mut CqWriter) -> Option<Turn> {
        let blocks = match self.copy[0].wqe_blocks_as(opcode) {
            Ok(blocks) if blocks as u32 <= pi - self.ci => blocks.min(MAX_BLOCKS),
            _ => return self.derail(Status::LocalLength, cq),
        };
        (1..blocks).for_each(|block| self.fetch(block));
        let end = self.ci + blocks as u32;
        match decode(
            opcode,
            &self.copy[..blocks],
            &self.limits,
            #[inline(always)]
            |request, len| self.executor.run(request, len),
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
    #[expect(clippy::unnecessary_wraps, reason = "it stands in for `take`")]
    fn derail(&mut self, status: Status, cq: &mut CqWriter) -> Option<Turn> {
        self.complete(self.ci + 1, status.into(), cq);
        Some(self.suspend())
    }

    pub(super) fn suspend(&mut self) -> Turn {
        self.state = State::Suspended;
        Turn::Drained
    }

    #[inline(always)]
    pub(super) fn complete(&mut self, end: Counter, ended: Ended, cq: &mut CqWriter) {
        self.ci = end;
        if ended.signalled {
            self.executor.flush_writes();
            cq.push(&self.entry(Side::Send { user_data: self.id.get().into() }, ended));
        }
    }

    #[inline(always)]
    fn entry(&self, side: Side, Ended { status, bytes, .. }: Ended) -> Entry {
        Entry {
            side,
            owner: false,
            is_jetty: true,
            status,
            entry_idx: (self.ci - 1).0 as u16,
            local_id: self.id,
            remote_eid: Eid::default(),
            remote_id: Id::default(),
            tpn: Tpn::default(),
            byte_count: bytes,
        }
    }

    #[cold]
    fn run_abnormally(&mut self, cq: &mut CqWriter) -> Turn {
        if self.state == State::Ready {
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
        cq.push(
            &self
                .entry(Side::FlushDone { user_data: self.id.get().into() }, Status::Success.into()),
        );
        Turn::Drained
    }

    /// Flushes the WQE in hand, and leaves the rest for the driver to walk.
    pub(super) fn stop(&mut self, cq: &mut CqWriter) -> Turn {
        self.executor.abandon();
        self.rnr = Rnr::default();
        self.strict.iter_mut().for_each(|strict| strict.reset());
        let pi = Counter(self.bell.load(Acquire));
        if let Some((_, blocks, _)) = self.fetch_at(self.ci, pi)
            && pi - self.ci <= self.ring.depth().get()
            && cq.has_room()
        {
            self.complete(self.ci + blocks, Status::Flushed.into(), cq);
        }
        self.state = State::Stopping;
        self.run_abnormally(cq)
    }

    pub(super) fn restart(&mut self) {
        self.bell.store(0, Relaxed);
        (self.ci, self.state) = (Counter(0), State::Ready);
    }
}

/// Decodes and checks a WQE, and gives it and its length in bytes to `run`.
#[inline(always)]
pub(super) fn decode(
    opcode: Opcode,
    blocks: &[Block],
    limits: &Limits,
    run: impl FnOnce(&Request<'_>, u64) -> Result<(), Halt>,
) -> Result<Ended, Halt> {
    let decoded = Decoded::with_opcode(opcode, blocks).map_err(|_| Status::UnsupportedOpcode)?;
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
