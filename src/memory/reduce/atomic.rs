//! Reduce, atomic against every other process.
//!
//! A run of words is read and combined in private, and then each is stored by compare and swap. One
//! that has changed meanwhile is combined again.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use half::bf16;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::{Reduction, reduce_in_bulk};
use crate::cq::Status;
use crate::mapping::{Atomic, SharedBytes, Source};
use crate::sqe::{Element, Operator, Reduce};

/// The words that are combined at a time. A short run has less private memory to clear.
const LONG_RUN: usize = 128;
const SHORT_RUN: usize = 16;

/// An atomic integer.
trait Cell: Atomic {
    type Value: FromBytes + IntoBytes + Copy;
    fn get(&self) -> Self::Value;
    /// Stores `new` if it holds `old`, and otherwise returns what it holds.
    fn replace(&self, old: Self::Value, new: Self::Value) -> Option<Self::Value>;
}

macro_rules! cells {
    ($($atomic:ty: $value:ty),*) => {$(
        impl Cell for $atomic {
            type Value = $value;

            #[inline(always)]
            fn get(&self) -> $value {
                self.load(Relaxed)
            }

            #[inline(always)]
            fn replace(&self, old: $value, new: $value) -> Option<$value> {
                self.compare_exchange(old, new, AcqRel, Relaxed).err()
            }
        }
    )*};
}
cells!(AtomicU8: u8, AtomicU16: u16, AtomicU32: u32, AtomicU64: u64);

/// Combines `source` into `destination`, which are equally long: by whole words in the middle, and
/// by single elements at the ends, so that no neighbour is touched.
#[inline(never)]
pub(crate) fn reduce(
    destination: &SharedBytes,
    source: Source<'_>,
    how: Reduce,
) -> Result<(), Status> {
    let reduction = Reduction::of_engine(how).ok_or(Status::UnsupportedOpcode)?;
    let saturates = how == Reduce { element: Element::Bf16Sat, operator: Operator::Add };
    let combine = |values: &mut [u8], operands: Source<'_>| {
        reduce_in_bulk(SharedBytes::from_mut(values), operands, reduction);
        if let (true, Ok(sums)) = (saturates, <[bf16]>::mut_from_bytes(values)) {
            for sum in sums {
                *sum = sum.clamp(bf16::MIN, bf16::MAX);
            }
        }
    };
    let (mut offset, len) = (0, destination.len());
    while let Some(to) = destination.get(offset, len - offset).filter(|to| !to.is_empty()) {
        let from = source.part(offset, to.len());
        let words = to.words::<AtomicU64>().map_or(0, <[_]>::len);
        let done = match (words, how.element.bytes()) {
            (1..=SHORT_RUN, _) => run::<AtomicU64, SHORT_RUN>(to, from, combine),
            (1.., _) => run::<AtomicU64, LONG_RUN>(to, from, combine),
            (0, 4) => run::<AtomicU32, 1>(to, from, combine),
            (0, 2) => run::<AtomicU16, 1>(to, from, combine),
            _ => run::<AtomicU8, 1>(to, from, combine),
        };
        offset += done.ok_or(Status::RemoteAccessAbort)?;
    }
    Ok(())
}

/// Combines 1 to `MOST` cells, if they are whole and aligned. Returns their bytes.
#[inline(always)]
fn run<C: Cell, const MOST: usize>(
    destination: &SharedBytes,
    source: Source<'_>,
    combine: impl Fn(&mut [u8], Source<'_>),
) -> Option<usize> {
    let width = size_of::<C>();
    let count = (destination.len() / width).clamp(1, MOST);
    let cells = destination.get(0, count * width)?.words::<C>()?;
    let [mut olds, mut news] = <[[C::Value; MOST]; 2]>::new_zeroed();
    for ((old, new), cell) in olds.iter_mut().zip(&mut news).zip(cells) {
        *old = cell.get();
        *new = *old;
    }
    combine(news[..count].as_mut_bytes(), source);
    for (index, ((&old, &new), cell)) in olds.iter().zip(&news).zip(cells).enumerate() {
        let mut found = cell.replace(old, new);
        while let Some(old) = found {
            let mut new = old;
            combine(new.as_mut_bytes(), source.part(index * width, width));
            found = cell.replace(old, new);
        }
    }
    Some(count * width)
}
