//! Reduce, atomic against every other process: each aligned word is combined by compare and swap.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use half::{bf16, f16};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::ReduceOp::{Max, Min, Sum};
use super::arithmetic::Arithmetic;
use crate::cq::Status;
use crate::mapping::{Atomic, SharedBytes, Source};
use crate::sqe::{Element, Operator, Reduce};

trait Plain: FromBytes + IntoBytes + Immutable + Copy {}
impl<T: FromBytes + IntoBytes + Immutable + Copy> Plain for T {}

/// An atomic whose value can be replaced by a function of it.
trait Cell: Atomic {
    type Value: Plain;
    fn change(&self, next: impl Fn(Self::Value) -> Self::Value);
}

macro_rules! cells {
    ($($atomic:ty: $value:ty),*) => {$(
        impl Cell for $atomic {
            type Value = $value;

            #[inline(always)]
            fn change(&self, next: impl Fn($value) -> $value) {
                let _old = self.fetch_update(AcqRel, Relaxed, |old| Some(next(old)));
            }
        }
    )*};
}
cells!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64);

/// Combines `source` into `destination`, which are equally long.
#[inline(never)]
pub(crate) fn reduce(
    destination: &SharedBytes,
    source: Source<'_>,
    how: Reduce,
) -> Result<(), Status> {
    macro_rules! with {
        ($lane:ty, $cell:ty) => {
            with!($lane, $cell, |a, b| a.combine(b, Sum))
        };
        ($lane:ty, $cell:ty, $add:expr) => {{
            let (to, from) = (destination, source);
            match how.operator {
                Operator::Max => combine::<$lane, $cell>(to, from, |a, b| a.combine(b, Max)),
                Operator::Min => combine::<$lane, $cell>(to, from, |a, b| a.combine(b, Min)),
                Operator::Add => combine::<$lane, $cell>(to, from, $add),
                Operator::Equal => return Err(Status::UnsupportedOpcode),
            }
        }};
    }
    let done = match how.element {
        Element::I8 => with!(i8, AtomicU8),
        Element::I16 => with!(i16, AtomicU16),
        Element::I32 => with!(i32, AtomicU32),
        Element::U8 => with!(u8, AtomicU8),
        Element::U16 => with!(u16, AtomicU16),
        Element::U32 => with!(u32, AtomicU32),
        Element::F16 => with!(f16, AtomicU16),
        Element::F32 => with!(f32, AtomicU32),
        Element::Bf16 => with!(bf16, AtomicU16),
        Element::Bf16Sat => {
            with!(bf16, AtomicU16, |a, b| a.combine(b, Sum).clamp(bf16::MIN, bf16::MAX))
        }
    };
    done.ok_or(Status::RemoteAccessAbort)
}

/// Whole words in the middle, and single elements at the ends, so that no neighbour is touched.
#[inline(always)]
fn combine<T: Plain, C: Cell>(
    destination: &SharedBytes,
    source: Source<'_>,
    f: impl Fn(T, T) -> T + Copy,
) -> Option<()> {
    let len = destination.len();
    let head = (destination.addr().wrapping_neg() as usize % 8).min(len);
    let tail = len - (len - head) % 8;
    let part =
        |from, to| Some((destination.range(from, to - from).ok()?, source.part(from, to - from)));
    by_cells::<T, C>(part(0, head)?, f)?;
    by_cells::<T, AtomicU64>(part(head, tail)?, f)?;
    by_cells::<T, C>(part(tail, len)?, f)
}

#[inline(always)]
fn by_cells<T: Plain, C: Cell>(
    (destination, source): (&SharedBytes, Source<'_>),
    f: impl Fn(T, T) -> T,
) -> Option<()> {
    let width = size_of::<C>();
    for offset in (0..destination.len()).step_by(width) {
        let operand: C::Value = source.part(offset, width).load()?;
        destination.atomic::<C>(offset).ok()?.change(|mut value| {
            let lanes = value.as_mut_bytes().chunks_exact_mut(size_of::<T>());
            for (lane, other) in lanes.zip(operand.as_bytes().chunks_exact(size_of::<T>())) {
                if let (Ok(a), Ok(b)) = (T::read_from_bytes(lane), T::read_from_bytes(other)) {
                    lane.copy_from_slice(f(a, b).as_bytes());
                }
            }
            value
        });
    }
    Some(())
}
