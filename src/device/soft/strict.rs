//! `soft:strict`: WQEs run as late, and as far out of order, as the ordering rules allow.
//!
//! The engine waits for a queue's doorbell to fall quiet, takes what has been rung as one round,
//! and runs the round mostly backwards. It pauses after overtaking, so that peers can see the
//! disorder. Each choice about a WQE depends only on the seed, the queue's id and the WQE's number
//! in the queue, so WQEs that share a round run in the same order every time.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::completions::CqWriter;
use super::execute::Executor;
use super::send::{Ended, SendUnit, Turn, decode};
use super::{Fault, Halt};
use crate::cq::Status;
use crate::sqe::layout::Control;
use crate::sqe::{
    Block, Counter, Id, MAX_BLOCKS, Op, Opcode, Order, Outline, Payload, Request, Sge,
};

/// The most WQEs in a round.
const ROUND: usize = 128;
/// How long a doorbell must be quiet for a round to start, and the least that a pause lasts.
const QUIET: Duration = Duration::from_micros(50);
/// The longest that a busy doorbell puts a round off.
const LATEST: Duration = Duration::from_millis(2);
/// About how many pauses a round has, however long it is.
const PAUSES: usize = 4;
/// A write is torn at a multiple of this, which splits no element of a reduce.
const GRAIN: u64 = 16;

/// A WQE of the round.
struct Taken {
    blocks: [Block; MAX_BLOCKS],
    outline: Outline,
    start: Counter,
    end: Counter,
    /// Of the WQEs that may run, the highest does.
    priority: u64,
    /// Decides its pause and its tear.
    dice: u64,
    ended: Option<Ended>,
}

/// The WQE that has started.
#[derive(Clone, Copy)]
struct Running {
    start: Counter,
    /// Whether the second part of its data has moved, ahead of the first.
    torn: bool,
}

pub(super) struct Strict {
    seed: u64,
    /// The WQEs taken so far.
    count: u64,
    round: VecDeque<Taken>,
    /// How many the round started with.
    size: usize,
    running: Option<Running>,
    /// The doorbell's last value, when it first differed from `ci`, and when it last changed.
    heard: Option<(Counter, Instant, Instant)>,
    /// When a pause began, and how long it is.
    pause: Option<(Instant, Duration)>,
}

impl Strict {
    pub(super) fn new(seed: u64, queue: Id) -> Self {
        let seed = fastrand::Rng::with_seed(seed).u64(..) ^ u64::from(queue.get()) << 44;
        Self {
            seed,
            count: 0,
            round: VecDeque::new(),
            size: 0,
            running: None,
            heard: None,
            pause: None,
        }
    }

    /// Drops the round, for a flush.
    pub(super) fn reset(&mut self) {
        self.round.clear();
        (self.running, self.heard, self.pause) = (None, None, None);
    }

    pub(super) fn run(&mut self, unit: &mut SendUnit, pi: Counter, cq: &mut CqWriter) -> Turn {
        loop {
            if let Some(turn) = self.retire(unit, cq) {
                return turn;
            }
            if let Some((since, length)) =
                self.pause.filter(|(since, length)| since.elapsed() < *length)
            {
                return if length.saturating_sub(since.elapsed()) > LATEST {
                    Turn::Stalled
                } else {
                    Turn::Delayed
                };
            }
            let turn = if self.round.is_empty() {
                self.gather(unit, pi, cq)
            } else {
                self.advance(unit, pi)
            };
            if let Some(turn) = turn {
                return turn;
            }
        }
    }

    /// Writes the CQEs that are due. They come in posting order, whatever order the WQEs ran in.
    fn retire(&mut self, unit: &mut SendUnit, cq: &mut CqWriter) -> Option<Turn> {
        while let Some(&Taken { end, ended: Some(ended), .. }) = self.round.front() {
            if !cq.has_room() {
                return Some(Turn::Stalled);
            }
            self.round.pop_front();
            unit.complete(end, ended, cq);
            if unit.suspends(ended.status) {
                return Some(unit.suspend());
            }
        }
        None
    }

    /// Takes the next round, once the doorbell has fallen quiet.
    fn gather(&mut self, unit: &mut SendUnit, pi: Counter, cq: &mut CqWriter) -> Option<Turn> {
        if unit.ci() == pi {
            self.heard = None;
            return Some(Turn::Drained);
        }
        let now = Instant::now();
        let (last_pi, first, changed) = self.heard.get_or_insert((pi, now, now));
        if std::mem::replace(last_pi, pi) != pi {
            *changed = now;
        }
        if now - *changed < QUIET && now - *first < LATEST {
            return Some(Turn::Delayed);
        }
        if !cq.has_room() {
            return Some(Turn::Stalled);
        }
        let mut start = unit.ci();
        while start != pi && self.round.len() < ROUND {
            let mut blocks = [Block::default(); MAX_BLOCKS];
            let Ok(outline) = unit.fetch(start, pi, &mut blocks) else { break };
            let mut rng = fastrand::Rng::with_seed(self.seed ^ self.count);
            // The later the sooner; but one in eight falls back, so that other orders occur too.
            let setback = if rng.u8(..8) == 0 { 1 << rng.u32(1..8) } else { 0 };
            let priority = 2 * self.count + 512 - 2 * setback + u64::from(setback != 0);
            let end = start + outline.blocks() as u32;
            self.round.push_back(Taken {
                blocks,
                outline,
                start,
                end,
                priority,
                dice: rng.u64(..),
                ended: None,
            });
            (self.count, start) = (self.count + 1, end);
        }
        self.size = self.round.len();
        self.heard.take_if(|_| start == pi);
        // What cannot be fetched is for the ordinary path to fail.
        self.round.is_empty().then(|| unit.take(pi, cq).unwrap_or(Turn::Delayed))
    }

    /// The WQE to start: of those that nothing earlier holds back, the one of highest priority.
    fn pick(&self) -> Option<&Taken> {
        let (mut ordered, mut fetching, mut messaging) = (false, false, false);
        let unfinished = self.round.iter().filter(|taken| taken.ended.is_none());
        let free = unfinished.filter(|taken| {
            let control: Control = taken.blocks[0].control();
            let is_message = matches!(
                taken.outline.opcode,
                Opcode::Send | Opcode::SendImm | Opcode::SendInv | Opcode::WriteImm
            );
            let is_held = (ordered && control.order() == Order::Strong as u8)
                || (fetching && control.fence())
                || (messaging && is_message && control.comp_order());
            ordered |= control.order() != Order::None as u8;
            fetching |= matches!(taken.outline.opcode, Opcode::Read | Opcode::Cas | Opcode::Faa);
            messaging |= is_message;
            !is_held
        });
        free.max_by_key(|taken| taken.priority)
    }

    /// Takes one step with the running WQE, or starts the next.
    fn advance(&mut self, unit: &mut SendUnit, pi: Counter) -> Option<Turn> {
        let Some(running) = self.running else { return self.start(unit) };
        let index = self.round.iter().position(|taken| taken.start == running.start)?;
        let taken = &self.round[index];
        let (limits, executor) = unit.parts();
        let outcome = decode(taken.outline, &taken.blocks, limits, |request, len| {
            match tear(request, len, taken.dice) {
                Some(cut) if running.torn => run_part(executor, request, 0, cut),
                Some(cut) => executor
                    .vet(request, len)
                    .and_then(|()| run_part(executor, request, cut, len))
                    .and(Err(Halt::Torn)),
                None => executor.run_any(request, len),
            }
        });
        match outcome {
            Ok(ended) => self.end(index, ended, unit),
            Err(Halt::Torn) => {
                self.running = Some(Running { torn: true, ..running });
                self.maybe_pause(taken.dice);
            }
            Err(halt) => match unit.verdict(halt, [taken.start, taken.end, pi]) {
                Some(status) => self.end(index, status.into(), unit),
                None => return Some(Turn::Stalled),
            },
        }
        None
    }

    fn start(&mut self, unit: &mut SendUnit) -> Option<Turn> {
        let start = self.pick()?.start;
        self.running = Some(Running { start, torn: false });
        let origin = &unit.parts().1.origin;
        let fault = origin.node.faults.lock().start_one();
        match fault? {
            Fault::Fail(status) => self.end(
                self.round.iter().position(|taken| taken.start == start)?,
                status.into(),
                unit,
            ),
            Fault::Stall(length) => self.pause = Some((Instant::now(), length)),
            Fault::Cut => {
                if let Err(error) = origin.node.set_port(origin.eid, false) {
                    tracing::warn!(%error, "cannot cut the link");
                }
            }
        }
        None
    }

    fn end(&mut self, index: usize, ended: Ended, unit: &SendUnit) {
        self.running = None;
        self.round[index].ended = Some(ended);
        if unit.suspends(ended.status) {
            self.round.truncate(index + 1);
        }
        if self.round.iter().take(index).any(|earlier| earlier.ended.is_none()) {
            self.maybe_pause(self.round[index].dice);
        }
    }

    fn maybe_pause(&mut self, dice: u64) {
        if (dice >> 32) as usize % self.size < PAUSES {
            self.pause = Some((Instant::now(), QUIET));
        }
    }
}

/// Where to tear a write, if it is one that may be seen in parts.
fn tear(request: &Request<'_>, len: u64, dice: u64) -> Option<u64> {
    let is_write =
        matches!(request.op, Op::Write { .. } | Op::WriteNotify { .. } | Op::WriteAtomicAdd { .. });
    let places = len.saturating_sub(1) / GRAIN;
    (is_write && places > 0).then(|| (1 + dice % places) * GRAIN)
}

/// Writes the bytes from `from` to `to`. Only the part that starts at 0 signals, and is counted.
fn run_part(
    executor: &mut Executor,
    request: &Request<'_>,
    from: u64,
    to: u64,
) -> Result<(), Halt> {
    let mut sges = SmallVec::<[Sge; Opcode::Write.max_sges()]>::new();
    let payload = match request.payload {
        Payload::Inline(bytes) => Payload::Inline(&bytes[from as usize..to as usize]),
        Payload::Sges(all) => {
            let mut offset = 0;
            for sge in all {
                let (first, end) = (from.max(offset), to.min(offset + u64::from(sge.len)));
                sges.extend(
                    (first < end)
                        .then(|| Sge::new(sge.addr + (first - offset), (end - first) as u32)),
                );
                offset += u64::from(sge.len);
            }
            Payload::Sges(&sges)
        }
    };
    let addr = request.op.remote_addr().ok_or(Status::UnsupportedOpcode)? + from;
    let op = if from == 0 { request.op } else { Op::Write { addr } };
    executor.weight = u64::from(from == 0);
    let outcome = executor.run_any(&Request { op, payload, ..*request }, to - from);
    executor.weight = 1;
    outcome
}
