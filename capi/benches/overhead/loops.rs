//! The Rust side of the benchmark: loop for loop, the same as `loops.c`.
//!
//! Each call is inlined into its loop. Only lengths and the PE are hidden from the compiler, once,
//! as a runtime does not know them either.
#![expect(unsafe_code, reason = "the C calls are the borrowed and raw forms")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use udma::rma::{Amo, Compare, Config, Local, Rma, Signal, Sym};
use udma::sqe::{Op, Payload, Request, Sge};
use udma::{Device, QueueConfig, Rights};

use crate::Result;

const ROUNDS: u32 = 200;
const TURNS: u32 = 2000;

/// Prints the time of one of the `calls` calls in `turn`, in the fastest round.
#[inline(never)]
fn time<E>(name: &str, calls: u32, mut turn: impl FnMut() -> Result<(), E>) -> Result<(), E> {
    let mut best = Duration::MAX;
    for _ in 0..ROUNDS {
        let start = Instant::now();
        for _ in 0..TURNS {
            turn()?;
        }
        best = best.min(start.elapsed());
    }
    println!("{name}\t{}", best.as_nanos() as f64 / f64::from(TURNS * calls));
    Ok(())
}

fn keep<T>(value: T) {
    black_box(value);
}

fn time_rma(rma: &mut Rma, far: Sym<u8>, word: Sym<u64>) -> Result {
    let (mut near, pe) = (vec![0_u8; 4096], black_box(1));
    let [short, middle, long] = black_box([8, 512, 4096]);
    let (signal, half) = (Signal::set(word, 1), word.cast::<u32>()?);
    let (few, all) = (&near[..short], &near[..long]);
    time("put 8 B", 1, || rma.put(far, few, pe))?;
    time("put 4 KiB", 1, || rma.put(far, all, pe))?;
    // SAFETY: the bytes are left alone until the quiet.
    let local = unsafe { Local::borrowed(&raw const near[..middle]) };
    time("put_nbi 512 B", 1, || rma.put_nbi(far, local, pe))?;
    rma.quiet()?;
    let few = &mut near[..short];
    time("get 8 B", 1, || rma.get(few, far, pe))?;
    time("put_signal 8 B", 1, || rma.put_signal(far, few, signal, pe))?;
    time("fetch_add", 1, || rma.fetch_add(word, 1, pe).map(keep))?;
    time("atomic_fetch", 1, || rma.fetch(half, Amo::Add(1), pe).map(keep))?;
    time("atomic_update", 1, || rma.update(half, Amo::Add(1), pe))?;
    time("wait_until", 1, || rma.wait_until(word, Compare::Eq, 0).map(keep))?;
    time("put, fence", 2, || rma.put(far, few, pe).and_then(|()| rma.fence()))?;
    time("put, quiet", 2, || rma.put(far, few, pe).and_then(|()| rma.quiet()))?;
    Ok(())
}

fn time_queue(device: &Device) -> Result {
    let segment = device.allocate(4096, Rights::All)?;
    let mut pair = device.queue_pair(&QueueConfig::default())?;
    let remote = device.connect(&pair.address())?.import(&segment.descriptor())?;
    let (sges, addr) = ([Sge::new(segment.addr(), black_box(8))], remote.addr() + 64);
    let request = |op| Request::new(op, remote.target(), Payload::Sges(&sges));
    time("post write, poll", 2, || {
        // SAFETY: the segment outlives the queue, and is under no reference.
        unsafe { pair.post_raw(0, request(Op::Write { addr })) }?;
        pair.poll(16, |done| keep((done.id, done.status))).map(keep)
    })?;
    time("post faa, wait", 2, || {
        // SAFETY: as above.
        unsafe { pair.post_raw(0, request(Op::Faa { addr, add: 0 })) }?;
        pair.wait(Duration::MAX).map(|done| keep((done.id, done.status)))
    })?;
    Ok(())
}

/// Runs as one of two ranks, of which the second only lends its memory.
pub fn run() -> Result {
    let mut rma: Rma = Rma::from_env(&Config::default())?;
    let (far, word) = (rma.alloc(4096)?, rma.alloc(1)?);
    if rma.rank() == 0 {
        time_rma(&mut rma, far, word)?;
        time_queue(rma.device())?;
    }
    Ok(rma.finish()?)
}
