//! Sums of 1 MiB: local ones beside a plain add loop, and remote ones by the engine and lowered.

use std::hint::black_box;

use half::{bf16, f16};
use udma::hcomm::{Channel, DataType, ReduceOp::Sum, Stream, Transfer};
use udma::rma::Rma;
use zerocopy::IntoBytes;

use crate::{Result, best_times, verdict};

const BYTES: usize = 1 << 20;
const TARGET: f64 = 0.8;

/// Whether the target applies, the type, and whether the destination is the peer's.
const CASES: [(bool, DataType, bool); 8] = [
    (true, DataType::F32, false),
    (true, DataType::F16, false),
    (true, DataType::Bf16, false),
    (true, DataType::I32, false),
    (false, DataType::F64, false),
    (false, DataType::Fp8E4m3, false),
    (false, DataType::F32, true),
    (false, DataType::F64, true),
];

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

pub fn run(rma: &mut Rma) -> Result {
    let (to, from) = (rma.alloc::<u8>(BYTES)?, rma.alloc::<u8>(BYTES)?);
    let (channels, mut stream) = (Channel::to_each_rank(rma, 0)?, Stream::new(rma)?);
    if rma.rank() == 0 {
        // Ordinary numbers in every type.
        let pair = [f16::from_f32(0.01).to_bits(), bf16::from_f32(0.01).to_bits()];
        rma.heap().view(from)?.write(vec![pair; BYTES / 4].as_bytes())?;
        let floats = [rma.heap().view(to.cast::<f32>()?)?, rma.heap().view(from.cast()?)?];
        let times = best_times(CASES.len() + 1, |case| {
            match CASES.get(case) {
                // SAFETY: the CPU has the loop's features, and nothing else uses the arrays now.
                None => unsafe {
                    black_box(widest_add())(&mut *floats[0].as_ptr(), floats[1].as_slice())
                },
                Some(&(_, data_type, false)) => stream.reduce_as(to, from, data_type, Sum)?,
                Some(&(_, data_type, true)) => stream
                    .transfer(&channels[1], Transfer::write(to, from).reduce_as(data_type, Sum))?,
            }
            Ok(stream.join()?)
        })?;
        let plain = times[CASES.len()];
        println!("{:<22}{:>8}{:>10}", "sum of 1 MiB", "GB/s", "of plain");
        println!("{:<22}{:>8.1}", "plain f32 loop", BYTES as f64 / plain);
        for ((has_target, data_type, is_remote), time) in CASES.into_iter().zip(times) {
            let name = format!("{} {data_type}", if is_remote { "write-reduce" } else { "local" });
            let (speed, share) = (BYTES as f64 / time, plain / time);
            println!(
                "{name:<22}{speed:>8.1}{share:>10.2}{}",
                verdict(!has_target || share >= TARGET)
            );
        }
    }
    Ok(rma.barrier()?)
}
