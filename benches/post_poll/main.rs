//! The driver's own cost to post and to poll, on a device that is plain memory and does no work.
//!
//! `cargo bench -p post-poll` prints instructions and nanoseconds for each entry, at the raw
//! and the safe level, and fails if an instruction count misses its target or has risen. After
//! `-- --record` the counts are the new ceilings.
#![allow(unsafe_code)]

mod cases;
mod ceilings;
mod count;
#[path = "../../tests/support/plain.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod plain;
#[path = "../support/rows.rs"]
mod rows;

use std::error::Error;
use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use cases::{CASES, Pool, ROUND, Step};
use plain::{Plain, Settings};
use rows::{Role, Row};
use udma::doorbell::SEND_DOORBELL_OFFSET;
use udma::sqe::Counter;
use udma::{QueueConfig, QueuePair, RemoteSegment, Rights, Status};

/// The most that the safe level may cost, against the raw one.
const SAFE_FACTOR: f64 = 1.5;
/// Rounds that are counted: one whole lap of the send ring, with its rare paths.
const COUNTED_ROUNDS: usize = 4;
const TIMED_ROUNDS: usize = 2000;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Bench {
    pair: QueuePair,
    remote: RemoteSegment,
    pool: Pool,
}

impl Bench {
    fn run(&mut self, step: Step) -> udma::Result<()> {
        black_box(step)(&mut self.pair, &self.remote, &mut self.pool)
    }
}

struct Rig {
    bench: Bench,
    plain: Plain,
    completed: Counter,
}

impl Rig {
    fn new() -> Result<Self> {
        let (device, plain) = Plain::open(Settings::default());
        let send_depth = (COUNTED_ROUNDS * ROUND) as u32;
        let pair = device.queue_pair(&QueueConfig { send_depth, ..QueueConfig::default() })?;
        let segment = device.allocate(1 << 16, Rights::All)?;
        let remote = device.connect(&pair.address())?.import(&segment.descriptor())?;
        let pool = Pool {
            buffers: device.buffers(ROUND, 8)?,
            shelf: [const { ManuallyDrop::new(None) }; ROUND],
        };
        Ok(Self { bench: Bench { pair, remote, pool }, plain, completed: Counter(0) })
    }

    /// Writes a CQE for each WQE of a round.
    fn complete(&mut self) {
        let plain::Hardware { cqs, queues, .. } = &mut *self.plain.hardware();
        let blocks =
            (Counter(queues[0].page.read(SEND_DOORBELL_OFFSET)) - self.completed) / ROUND as u32;
        for _ in 0..ROUND {
            self.completed += blocks;
            cqs[0].push(queues[0].completion(self.completed, Status::Success).encode());
        }
    }

    /// One round, with `measure` around the posts or around the polls.
    fn round<T>(
        &mut self,
        [post, poll]: [Step; 2],
        polls: bool,
        measure: fn(Step, &mut Bench) -> Result<T>,
    ) -> Result<T> {
        self.bench.pool.restock();
        if polls {
            self.bench.run(post)?;
            self.complete();
            return measure(poll, &mut self.bench);
        }
        let figure = measure(post, &mut self.bench)?;
        self.complete();
        self.bench.run(poll)?;
        Ok(figure)
    }
}

fn count(step: Step, bench: &mut Bench) -> Result<u64> {
    let instructions = count::instructions(&mut || drop(bench.run(step)))?;
    bench.run(step)?;
    Ok(instructions)
}

fn time(step: Step, bench: &mut Bench) -> Result<Duration> {
    let start = Instant::now();
    bench.run(step)?;
    Ok(start.elapsed())
}

/// Mean instructions and median nanoseconds for one entry.
fn measure(steps: [Step; 2], polls: bool) -> Result<(f64, f64)> {
    let mut rig = Rig::new()?;
    let mut times =
        (0..TIMED_ROUNDS).map(|_| rig.round(steps, polls, time)).collect::<Result<Vec<_>>>()?;
    times.sort_unstable();
    let instructions =
        (0..COUNTED_ROUNDS).map(|_| rig.round(steps, polls, count)).sum::<Result<u64>>()?;
    let nanoseconds = times[TIMED_ROUNDS / 2].as_secs_f64() * 1e9;
    Ok((instructions as f64 / (COUNTED_ROUNDS * ROUND) as f64, nanoseconds / ROUND as f64))
}

fn main() -> Result<ExitCode> {
    println!(
        "{:<20} {:>7} {:>10} {:>7} {:>11} {:>8} {:>9}",
        "per entry", "target", "raw instr", "raw ns", "safe instr", "safe ns", "safe/raw"
    );
    let (mut all_met, mut counts) = (true, ceilings::Counts::new());
    for case in CASES {
        let (raw, raw_ns) = measure(case.levels[0], case.polls)?;
        let (safe, safe_ns) = measure(case.levels[1], case.polls)?;
        let (name, target, factor) = (case.name, case.target, safe / raw);
        let met = raw <= target && factor <= SAFE_FACTOR;
        let verdict = if met { "" } else { "  missed" };
        println!(
            "{name:<20} {target:>7} {raw:>10.1} {raw_ns:>7.2} {safe:>11.1} {safe_ns:>8.2} {factor:>9.2}{verdict}"
        );
        all_met &= met;
        for (level, count, ns) in [("raw", raw, raw_ns), ("safe", safe, safe_ns)] {
            counts.insert(format!("{name}, {level}"), count);
            Row { op: name, size: 0, is_stream: true }.record(Role::Ours, level, ns);
        }
    }
    // Targets and ceilings are for x86-64; other CPUs need other numbers of instructions.
    if !cfg!(target_arch = "x86_64") {
        return Ok(ExitCode::SUCCESS);
    }
    if std::env::args().any(|argument| argument == "--record") {
        ceilings::record(&counts)?;
    }
    Ok(if ceilings::hold(&counts)? && all_met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
