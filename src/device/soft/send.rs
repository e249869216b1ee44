//! The device's end of a send ring: fetch a WQE, check it, run it, complete it.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Halt;
use super::completions::CqWriter;
use super::execute::Executor;
use super::rnr::Rnr;
use crate::cq::{Entry, Side, Status};
use crate::error::Result;
use crate::mapping::{Mapped, Mapping, Ring};
use crate::provider::JettySpec;
use crate::sqe::{Block, Counter, Decoded, Eid, Id, Limits, MAX_BLOCKS, Opcode, RequestError, Tpn};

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
    /// A WQE waits for a peer, or for room in the CQ.
    Stalled,
}

/// A WQE that has ended, well or badly.
#[derive(Clone, Copy)]
struct Ended {
    status: Status,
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
}

impl SendUnit {
    pub(super) fn new(
        id: Id,
        spec: &JettySpec,
        ring: Mapping,
        bell: Mapped<AtomicU32>,
        executor: Executor,
    ) -> Result<Self> {
        Ok(Self {
            id,
            ring: Ring::new(ring, spec.send_depth)?,
            ci: Counter(bell.load(Relaxed)),
            bell,
            state: State::Ready,
            suspend_on_error: spec.suspend_on_error,
            limits: executor.node.config.effective_limits(),
            copy: [Block::default(); MAX_BLOCKS],
            executor,
            rnr: Rnr::default(),
        })
    }

    #[inline(always)]
    pub(super) fn ci(&self) -> Counter {
        self.ci
    }

    /// Runs the WQEs that have been rung, in order, until one stalls.
    #[inline(always)]
    pub(super) fn run(&mut self, cq: &mut CqWriter) -> Turn {
        let pi = Counter(self.bell.load(Acquire));
        if self.state != State::Ready || pi - self.ci > self.ring.depth().get() {
            return self.run_abnormally(pi, cq);
        }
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
    fn fetch(&mut self, block: usize) {
        let slot = self.ring.slot(self.ci + block as u32);
        self.copy[block] = Block(std::array::from_fn(|word| slot.read(word)));
    }

    /// Takes the WQE whose first block is in hand. Returns `None` if the next may follow.
    #[inline(always)]
    fn take(&mut self, opcode: Opcode, pi: Counter, cq: &mut CqWriter) -> Option<Turn> {
        let blocks = match self.copy[0].wqe_blocks_as(opcode) {
            Ok(blocks) if blocks as u32 <= pi - self.ci => blocks.min(MAX_BLOCKS),
            _ => return self.derail(Status::LocalLength, cq),
        };
        (1..blocks).for_each(|block| self.fetch(block));
        let end = self.ci + blocks as u32;
        match self.execute(opcode, blocks) {
            Ok(ended) => self.complete(end, ended, cq),
            Err(halt) => return self.halted(halt, end, pi, cq),
        }
        None
    }

    #[inline(always)]
    fn execute(&mut self, opcode: Opcode, blocks: usize) -> Result<Ended, Halt> {
        let decoded = Decoded::with_opcode(opcode, &self.copy[..blocks])
            .map_err(|_| Status::UnsupportedOpcode)?;
        let request = decoded.request();
        let len = request.check(&self.limits).map_err(refusal)?.len;
        self.executor.run(&request, len)?;
        Ok(Ended { status: Status::Success, signalled: request.flags.cqe, bytes: len as u32 })
    }

    #[cold]
    fn halted(&mut self, halt: Halt, end: Counter, pi: Counter, cq: &mut CqWriter) -> Option<Turn> {
        let status = match halt {
            Halt::Failed(status) => status,
            Halt::NoReceive(tpn, id) if self.rnr.has_expired((tpn, id), [self.ci, end, pi]) => {
                Status::RnrRetryExceeded
            }
            Halt::NoReceive(..) | Halt::Stalled => return Some(Turn::Stalled),
        };
        self.executor.abandon();
        self.complete(end, status.into(), cq);
        (self.suspend_on_error || status == Status::AckTimeout).then(|| self.suspend())
    }

    /// Fails a WQE of unknown length. Its next block might be taken for a WQE, so nothing more runs.
    #[cold]
    #[expect(clippy::unnecessary_wraps, reason = "it stands in for `take`")]
    fn derail(&mut self, status: Status, cq: &mut CqWriter) -> Option<Turn> {
        self.complete(self.ci + 1, status.into(), cq);
        Some(self.suspend())
    }

    fn suspend(&mut self) -> Turn {
        self.state = State::Suspended;
        Turn::Drained
    }

    #[inline(always)]
    fn complete(&mut self, end: Counter, ended: Ended, cq: &mut CqWriter) {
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
    fn run_abnormally(&mut self, pi: Counter, cq: &mut CqWriter) -> Turn {
        if self.state == State::Ready {
            tracing::warn!(queue = %self.id, %pi, ci = %self.ci, "the doorbell is more than a ring ahead");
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
        let rung = Counter(self.bell.load(Acquire)) - self.ci;
        self.fetch(0);
        if let Ok(blocks) = self.copy[0].wqe_blocks()
            && (blocks as u32..=self.ring.depth().get()).contains(&rung)
            && cq.has_room()
        {
            self.complete(self.ci + blocks as u32, Status::Flushed.into(), cq);
        }
        self.state = State::Stopping;
        self.run_abnormally(self.ci, cq)
    }

    pub(super) fn restart(&mut self) {
        self.bell.store(0, Relaxed);
        (self.ci, self.state) = (Counter(0), State::Ready);
    }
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
