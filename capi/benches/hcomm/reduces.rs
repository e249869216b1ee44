//! Every reduce of 1 MiB, local and into a peer, beside a plain add loop.

use std::hint::black_box;
use std::time::{Duration, Instant};

use half::{bf16, f16};
use udma::hcomm::{Channel, DataType, ReduceOp, Stream, Transfer};
use udma::rma::Rma;
use zerocopy::IntoBytes;

use crate::rows::{Role, Row};
use crate::{Result, verdict};

const BYTES: usize = 1 << 20;
/// The least share of the plain loop's speed, for local sums of these types.
const TARGET: (f64, [DataType; 4]) =
    (0.8, [DataType::F32, DataType::F16, DataType::Bf16, DataType::I32]);
const OPS: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Max, ReduceOp::Min];
/// How long each case is repeated for.
const BUDGET: Duration = Duration::from_millis(30);

#[inline(always)]
fn add(to: &mut [f32], from: &[f32]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
}

/// The loop, compiled for the widest vectors of this CPU.
fn widest_add() -> unsafe fn(&mut [f32], &[f32]) {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512(to: &mut [f32], from: &[f32]) {
            add(to, from);
        }
        #[target_feature(enable = "avx2")]
        fn avx2(to: &mut [f32], from: &[f32]) {
            add(to, from);
        }
        if is_x86_feature_detected!("avx512f") {
            return avx512;
        } else if is_x86_feature_detected!("avx2") {
            return avx2;
        }
    }
    add
}

/// The best nanoseconds of `reduce`, which starts each time from what `reset` leaves.
fn best_time(mut reset: impl FnMut() -> Result, mut reduce: impl FnMut() -> Result) -> Result<f64> {
    let (end, mut best) = (Instant::now() + BUDGET, Duration::MAX);
    while best == Duration::MAX || Instant::now() < end {
        reset()?;
        let start = Instant::now();
        reduce()?;
        best = best.min(start.elapsed());
    }
    Ok(best.as_secs_f64() * 1e9)
}

pub fn run(rma: &mut Rma) -> Result {
    let (to, from) = (rma.alloc::<u8>(BYTES)?, rma.alloc::<u8>(BYTES)?);
    let (channels, mut stream) = (Channel::to_each_rank(rma, 0)?, Stream::new(rma)?);
    if rma.rank() != 0 {
        return Ok(rma.barrier()?);
    }
    // Ordinary numbers in every type.
    let numbers = vec![[f16::from_f32(0.01).to_bits(), bf16::from_f32(0.01).to_bits()]; BYTES / 4];
    rma.heap().view(from)?.write(numbers.as_bytes())?;
    let [sums, terms] = [rma.heap().view(to.cast::<f32>()?)?, rma.heap().view(from.cast()?)?];
    let plain = best_time(
        || Ok(sums.bytes().write(0, numbers.as_bytes())?),
        || {
            // SAFETY: the CPU has the loop's features, and nothing else uses the arrays now.
            unsafe { black_box(widest_add())(&mut *sums.as_ptr(), terms.as_slice()) };
            Ok(())
        },
    )?;
    println!("{:<22}{:>8}{:>10}{:>8}", "reduce of 1 MiB", "GB/s", "of plain", "remote");
    println!("{:<22}{:>8.1}", "plain f32 loop", BYTES as f64 / plain);
    let types = (0..u8::MAX.into()).filter_map(DataType::from_repr);
    for (data_type, op) in types.flat_map(|data_type| OPS.map(|op| (data_type, op))) {
        let mut time_on = |pe| {
            best_time(
                || Ok(rma.put(to, numbers.as_bytes(), pe).and_then(|()| rma.quiet())?),
                || {
                    let write = Transfer::write(to, from).reduce_as(data_type, op);
                    match pe {
                        0 => stream.reduce_as(to, from, data_type, op)?,
                        _ => stream.transfer(&channels[pe], write)?,
                    }
                    Ok(stream.join()?)
                },
            )
        };
        let (local, remote, name) = (time_on(0)?, time_on(1)?, format!("{data_type} {op}"));
        let is_met =
            op != ReduceOp::Sum || !TARGET.1.contains(&data_type) || plain / local >= TARGET.0;
        let [near, far] = [local, remote].map(|time| BYTES as f64 / time);
        println!("{name:<22}{near:>8.1}{:>10.2}{far:>8.1}{}", plain / local, verdict(is_met));
        let row = Row { op: &name, size: BYTES, is_stream: false };
        row.record(Role::Limit, "plain f32 loop", plain);
        row.record(Role::Ours, "local reduce", local);
        row.record(Role::Ours, "write-reduce", remote);
    }
    Ok(rma.barrier()?)
}
