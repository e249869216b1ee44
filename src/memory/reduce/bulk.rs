//! Reduce at the speed of memory, with the widest vectors that this CPU has. It is not atomic.
#![allow(unsafe_code)]

use std::hint::black_box;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::arithmetic::Arithmetic;
use super::{DataType, ReduceOp, Reduction, float8};
use crate::mapping::{SharedBytes, Source};

/// The `f16`s that are converted at a time.
const LANES: usize = 16;

/// Two ranges of `len` bytes. `from` is readable and `to` writable for as long as this is used.
#[derive(Clone, Copy)]
struct Operands {
    to: *mut u8,
    from: *const u8,
    len: usize,
}

/// # Safety
///
/// The CPU must have the kernel's features.
type Kernel = unsafe fn(Operands, Reduction);

/// Combines as many elements as both sides have.
pub(crate) fn reduce_in_bulk(destination: &SharedBytes, source: Source<'_>, how: Reduction) {
    let len = destination.len().min(source.len());
    let operands = Operands { to: destination.as_ptr().cast(), from: source.as_ptr().cast(), len };
    // Hidden from the compiler as a copy of shared bytes is, since a peer may write them meanwhile.
    // No kernel's addresses depend on what it reads, but for those within a table.
    let kernel = black_box(kernels().next().unwrap_or(portable));
    // SAFETY: `kernels` has checked the features.
    unsafe { kernel(operands, how) }
}

/// Those that this CPU can run besides the portable one, the best first.
fn kernels() -> impl Iterator<Item = Kernel> {
    #[cfg(target_arch = "x86_64")]
    return x86::kernels();
    #[cfg(not(target_arch = "x86_64"))]
    std::iter::empty()
}

fn portable(operands: Operands, how: Reduction) {
    let widen = |narrow: [f16; LANES]| {
        let mut wide = [0.0; LANES];
        narrow.convert_to_f32_slice(&mut wide);
        wide
    };
    let narrow = |wide: [f32; LANES]| {
        let mut narrow = [f16::ZERO; LANES];
        narrow.convert_from_f32_slice(&wide);
        narrow
    };
    operands.reduce(how, widen, narrow);
}

impl Operands {
    /// Replaces each whole `T` with `f` of it and its source, and returns the bytes left over.
    #[inline(always)]
    fn zip<T: Copy + zerocopy::FromBytes>(self, f: impl Fn(T, T) -> T) -> Self {
        let (to, from, count) =
            (self.to.cast::<T>(), self.from.cast::<T>(), self.len / size_of::<T>());
        for index in 0..count {
            // SAFETY: both ranges hold `count` values, and any bytes are a valid `T`.
            unsafe {
                let result = f(to.add(index).read_unaligned(), from.add(index).read_unaligned());
                to.add(index).write_unaligned(result);
            }
        }
        let (to, from) = (to.wrapping_add(count).cast(), from.wrapping_add(count).cast());
        Self { to, from, len: self.len % size_of::<T>() }
    }

    /// Every loop, to be compiled once for each set of features.
    #[inline(always)]
    fn reduce(
        self,
        Reduction { data_type, op }: Reduction,
        widen: impl Fn([f16; LANES]) -> [f32; LANES],
        narrow: impl Fn([f32; LANES]) -> [f16; LANES],
    ) {
        /// A loop for each operator, in which it is the constant `OP`.
        macro_rules! zip {
            ($operands:expr, $f:expr) => {
                zip!($operands, $f, Sum, Product, Max, Min)
            };
            ($operands:expr, $f:expr, $($name:ident),*) => {
                match op {$(
                    ReduceOp::$name => {
                        const OP: ReduceOp = ReduceOp::$name;
                        $operands.zip(#[inline(always)] |left, right| $f(left, right, OP))
                    }
                )*}
            };
        }
        let look_up = |format: &float8::Format| {
            let table = format.table(op);
            self.zip(|left: u8, right: u8| table[usize::from(left)][usize::from(right)])
        };
        match data_type {
            DataType::I8 => zip!(self, i8::combine),
            DataType::I16 => zip!(self, i16::combine),
            DataType::I32 => zip!(self, i32::combine),
            DataType::I64 => zip!(self, i64::combine),
            DataType::I128 => zip!(self, i128::combine),
            DataType::U8 => zip!(self, u8::combine),
            DataType::U16 => zip!(self, u16::combine),
            DataType::U32 => zip!(self, u32::combine),
            DataType::U64 => zip!(self, u64::combine),
            DataType::F32 => zip!(self, f32::combine),
            DataType::F64 => zip!(self, f64::combine),
            DataType::Bf16 => zip!(zip!(self, bf16_pair), bf16::combine),
            DataType::F16 => {
                let rest =
                    zip!(self, |left, right, op| narrow(lanes(widen(left), widen(right), op)));
                zip!(rest, f16::combine)
            }
            DataType::Hif8 => look_up(&float8::HIF8),
            DataType::Fp8E4m3 => look_up(&float8::E4M3),
            DataType::Fp8E5m2 => look_up(&float8::E5M2),
            DataType::Fp8E8m0 => look_up(&float8::E8M0),
        };
    }
}

/// Two in a word widen by a shift and a mask, with no shuffle between lanes.
#[inline(always)]
fn bf16_pair(left: u32, right: u32, op: ReduceOp) -> u32 {
    let half = |shift: u32| {
        let of = |word: u32| bf16::from_bits((word >> shift) as u16);
        u32::from(of(left).combine(of(right), op).to_bits()) << shift
    };
    half(0) | half(16)
}

#[inline(always)]
fn lanes(mut left: [f32; LANES], right: [f32; LANES], op: ReduceOp) -> [f32; LANES] {
    for (left, right) in left.iter_mut().zip(right) {
        *left = left.combine(right, op);
    }
    left
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::is_x86_feature_detected as has;
    use std::arch::x86_64::{
        __m128i, __m256, _MM_FROUND_TO_NEAREST_INT as NEAREST, _mm256_cvtph_ps, _mm256_cvtps_ph,
        _mm512_cvtph_ps, _mm512_cvtps_ph,
    };

    use zerocopy::transmute;

    use super::{Kernel, Operands, Reduction};

    pub(super) fn kernels() -> impl Iterator<Item = Kernel> {
        let has_avx512 = has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        let has_avx2 = has!("avx2") && has!("f16c");
        [has_avx512.then_some(avx512 as Kernel), has_avx2.then_some(avx2)].into_iter().flatten()
    }

    #[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
    fn avx512(operands: Operands, how: Reduction) {
        operands.reduce(
            how,
            |narrow| transmute!(_mm512_cvtph_ps(transmute!(narrow))),
            |wide| transmute!(_mm512_cvtps_ph::<NEAREST>(transmute!(wide))),
        );
    }

    #[target_feature(enable = "avx2,f16c")]
    fn avx2(operands: Operands, how: Reduction) {
        operands.reduce(
            how,
            |narrow| {
                let [low, high]: [__m128i; 2] = transmute!(narrow);
                transmute!([_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)])
            },
            |wide| {
                let [low, high]: [__m256; 2] = transmute!(wide);
                transmute!([_mm256_cvtps_ph::<NEAREST>(low), _mm256_cvtps_ph::<NEAREST>(high)])
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    /// The tests of `hcomm` check the best kernel; only here can the others be reached.
    #[test]
    fn every_kernel_converts_halves_as_the_half_crate_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random = || (0..4099).map(|_| f16::from_bits(rng.u16(..))).collect::<Vec<_>>();
        let (left, right) = (random(), random());
        for kernel in kernels().chain([portable as Kernel]) {
            let mut sums = left.clone();
            let (to, from) = (sums.as_mut_ptr().cast(), right.as_ptr().cast());
            let how = Reduction { data_type: DataType::F16, op: ReduceOp::Sum };
            // SAFETY: `kernels` has checked the features.
            unsafe { kernel(Operands { to, from, len: right.as_bytes().len() }, how) };
            for ((&left, &right), sum) in left.iter().zip(&right).zip(sums) {
                let expected = left + right;
                assert!(sum.to_bits() == expected.to_bits() || (sum.is_nan() && expected.is_nan()));
            }
        }
    }
}
