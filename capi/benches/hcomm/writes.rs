//! Runs of writes to one peer, each completed at its end. The C entry points are called through
//! pointers, as those of a shared library are.

use std::hint::black_box;
use std::mem::MaybeUninit;
use std::ptr;
use std::time::Instant;

use udma::hcomm::{Channel, Stream, Transfer};
use udma::rma::{Rma, Sym};
use udma_capi::hcomm::resources::{udma_hcomm_channels_create, udma_hcomm_thread_create};
use udma_capi::rma::context::udma_rma_finish;
use udma_capi::rma::udma_rma;

use crate::rows::{Role, Row};
use crate::{Result, verdict};

const WRITES: usize = 4096;
const BATCH: usize = 64;
const REPEATS: usize = 300;

unsafe extern "C" {
    fn HcommWriteOnThread(thread: u64, channel: u64, dst: u64, src: u64, len: u64) -> i32;
    fn HcommBatchTransferOnThread(
        thread: u64,
        channel: u64,
        all: *const [u64; 8],
        count: u32,
    ) -> i32;
    safe fn HcommBatchModeStart(tag: *const u8) -> i32;
    safe fn HcommBatchModeEnd(tag: *const u8) -> i32;
    safe fn HcommFenceOnThread(thread: u64) -> i32;
}

struct Rig<'a> {
    rma: &'a mut Rma,
    stream: Stream,
    channel: Channel,
    /// The C thread and channel.
    handles: (u64, u64),
    to: Sym<u8>,
    from: Sym<u8>,
    /// A copy of `from`, for a put.
    bytes: Vec<u8>,
    /// The write as C describes it: its type, length, destination and source.
    descriptors: [[u64; 8]; BATCH],
}

type Case = fn(&mut Rig<'_>) -> Result;

/// Each has the most that it may cost against the first, and makes `BATCH` writes.
const CASES: [(&str, f64, Case); 7] = [
    ("rma put", 1.0, |rig| put(rig.rma, rig.to, &rig.bytes)),
    ("rma put, batch", f64::MAX, |rig| rig.rma.batch(|rma| put(rma, rig.to, &rig.bytes))),
    ("Rust write", 2.0, |rig| write(&mut rig.stream, &rig.channel, rig.to, rig.from)),
    ("Rust write, batch", 1.2, |rig| {
        rig.stream.batch(|stream| write(stream, &rig.channel, rig.to, rig.from))
    }),
    ("C write", 2.0, |rig| write_in_c(rig)),
    ("C write, batch mode", 1.2, |rig| {
        succeeded(HcommBatchModeStart(ptr::null()))?;
        write_in_c(rig)?;
        succeeded(HcommBatchModeEnd(ptr::null()))
    }),
    ("C batch transfer", 1.2, |rig| {
        let call = black_box(HcommBatchTransferOnThread as unsafe extern "C" fn(_, _, _, _) -> _);
        // SAFETY: the descriptors name the heap.
        succeeded(unsafe {
            call(rig.handles.0, rig.handles.1, rig.descriptors.as_ptr(), BATCH as u32)
        })
    }),
];

fn succeeded(code: i32) -> Result {
    if code == 0 { Ok(()) } else { Err(format!("an HCOMM call returned {code}").into()) }
}

fn put(rma: &mut udma::rma::Context, to: Sym<u8>, bytes: &[u8]) -> Result {
    for _ in 0..BATCH {
        rma.put(to, bytes, 1)?;
    }
    Ok(())
}

fn write(stream: &mut Stream, channel: &Channel, to: Sym<u8>, from: Sym<u8>) -> Result {
    for _ in 0..BATCH {
        stream.transfer(channel, Transfer::write(to, from))?;
    }
    Ok(())
}

fn write_in_c(&Rig { handles: (thread, channel), ref descriptors, .. }: &Rig<'_>) -> Result {
    let call = black_box(HcommWriteOnThread as unsafe extern "C" fn(_, _, _, _, _) -> _);
    for &[_, len, dst, src, ..] in descriptors {
        // SAFETY: the descriptors name the heap.
        succeeded(unsafe { call(thread, channel, dst, src, len) })?;
    }
    Ok(())
}

pub fn run(rma: Rma) -> Result {
    let mut handle = udma_rma::of_rank(rma).map_err(|failed| format!("{failed:?}"))?;
    let (mut thread, mut channels) = (MaybeUninit::new(0), [0; 2]);
    udma_hcomm_thread_create(Some(&handle), 0, Some(&mut thread));
    // SAFETY: there is room for both channels, and `thread` was never uninitialised. A handle that
    // is still 0 fails its first call.
    let handles = unsafe {
        udma_hcomm_channels_create(Some(&mut handle), 0, channels.as_mut_ptr(), 2);
        (thread.assume_init(), channels[1])
    };
    let rma = handle.first().map_err(|failed| format!("{failed:?}"))?;
    let channel = Channel::to_each_rank(rma, 0)?.remove(1);
    for len in [8, 100, 4096] {
        let (to, from) = (rma.alloc(len)?, rma.alloc(len)?);
        if rma.rank() == 0 {
            let dst = channel.remote_address(rma.heap().view(to)?.as_ptr().cast())?;
            let src = rma.heap().view(from)?.bytes().addr();
            let descriptors = [[0, len as u64, dst, src, 0, 0, 0, 0]; BATCH];
            let (stream, channel, bytes) = (Stream::new(rma)?, channel.clone(), vec![0; len]);
            report(&mut Rig { rma, stream, channel, handles, to, from, bytes, descriptors })?;
        }
    }
    succeeded(udma_rma_finish(Some(handle)) as i32)
}

/// The best time of each case in nanoseconds. They run by turns, so all see the same machine.
fn best_times(cases: usize, mut run: impl FnMut(usize) -> Result) -> Result<Vec<f64>> {
    let mut best = vec![f64::INFINITY; cases];
    for case in (0..REPEATS).flat_map(|_| 0..cases) {
        // The first run warms the caches.
        run(case)?;
        let start = Instant::now();
        run(case)?;
        best[case] = best[case].min(start.elapsed().as_secs_f64() * 1e9);
    }
    Ok(best)
}

fn report(rig: &mut Rig<'_>) -> Result {
    let times = best_times(CASES.len(), |case| {
        (0..WRITES / BATCH).try_for_each(|_| black_box(CASES[case].2)(rig))?;
        rig.rma.quiet()?;
        rig.stream.join()?;
        succeeded(HcommFenceOnThread(rig.handles.0))
    })?;
    println!(
        "\n{:<22}{:>8}{:>10}",
        format!("write of {} bytes", rig.bytes.len()),
        "ns",
        "of a put"
    );
    for ((name, most, _), time) in CASES.into_iter().zip(&times) {
        let (each, factor) = (time / WRITES as f64, time / times[0]);
        println!("{name:<22}{each:>8.1}{factor:>10.2}{}", verdict(factor <= most));
        let role = if name == CASES[0].0 { Role::Limit } else { Role::Ours };
        Row { op: "put", size: rig.bytes.len(), is_stream: true }.record(role, name, each);
    }
    Ok(())
}
