//! The operators of reductions. They have the C ABI, since the header supplies some too.

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul};

use udma::rma::View;

/// `shmemx_combine_t`: folds `count` elements of `from` into those of `into`.
pub type Combine = unsafe extern "C" fn(into: *mut u8, from: *const u8, count: usize);

/// Folds the start of `from` into all of `into`, whose elements are `width` bytes.
pub fn apply(combine: Combine, width: usize, into: View<'_, u8>, from: &[u128]) {
    assert!(into.len() <= size_of_val(from));
    // SAFETY: both hold that many elements. By the contract `into` is an array of the combiner's
    // type, which nothing else uses during the reduction.
    unsafe { combine(into.as_ptr().cast(), from.as_ptr().cast(), into.len() / width) }
}

/// A type whose sums and products never trap.
pub trait Number: Copy {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

macro_rules! numbers {
    ($plus:ident, $times:ident: $($type:ty),*) => {$(
        impl Number for $type {
            fn plus(self, other: Self) -> Self {
                self.$plus(other)
            }

            fn times(self, other: Self) -> Self {
                self.$times(other)
            }
        }
    )*};
}
numbers!(wrapping_add, wrapping_mul: i8, i16, i32, i64, u8, u16, u32, u64);
numbers!(add, mul: f32, f64);

macro_rules! combiners {
    ($($name:ident: $bound:path = $operator:expr;)*) => {$(
        pub unsafe extern "C" fn $name<T: Copy + $bound>(into: *mut u8, from: *const u8, count: usize) {
            let operator: fn(T, T) -> T = $operator;
            for index in 0..count {
                // SAFETY: `apply` gives two arrays of `count` elements.
                unsafe {
                    let (into, from) = (into.cast::<T>().add(index), from.cast::<T>().add(index));
                    into.write_unaligned(operator(into.read_unaligned(), from.read()));
                }
            }
        }
    )*};
}

combiners! {
    and: BitAnd<Output = T> = T::bitand;
    or: BitOr<Output = T> = T::bitor;
    xor: BitXor<Output = T> = T::bitxor;
    max: PartialOrd = |a, b| if b > a { b } else { a };
    min: PartialOrd = |a, b| if b < a { b } else { a };
    sum: Number = T::plus;
    prod: Number = T::times;
}
