//! What each operator does to two elements.
//!
//! Integers wrap. Floats round to nearest, ties to even. `max` and `min` prefer a number to a NaN
//! and put -0 below +0, so that their result does not depend on which rank came first.

use half::{bf16, f16};

use super::ReduceOp;

pub(super) trait Arithmetic: Copy {
    /// Loops call this with a constant `op`, and the choice folds away.
    fn combine(self, other: Self, op: ReduceOp) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Arithmetic for $type {
            #[inline(always)]
            fn combine(self, other: Self, op: ReduceOp) -> Self {
                match op {
                    ReduceOp::Sum => self.wrapping_add(other),
                    ReduceOp::Product => self.wrapping_mul(other),
                    ReduceOp::Max => self.max(other),
                    ReduceOp::Min => self.min(other),
                }
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, i128, u8, u16, u32, u64);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Arithmetic for $type {
            #[inline(always)]
            #[expect(clippy::float_cmp, reason = "equal numbers differ at most in a zero's sign")]
            fn combine(self, other: Self, op: ReduceOp) -> Self {
                let pick = |other_wins: bool, if_equal| {
                    let winner = if other_wins | self.is_nan() { other } else { self };
                    if self == other { Self::from_bits(if_equal) } else { winner }
                };
                match op {
                    ReduceOp::Sum => self + other,
                    ReduceOp::Product => self * other,
                    ReduceOp::Max => pick(other > self, self.to_bits() & other.to_bits()),
                    ReduceOp::Min => pick(other < self, self.to_bits() | other.to_bits()),
                }
            }
        }
    )*};
}
floats!(f32, f64);

// An `f32` has over twice the digits of either 16-bit float, so going through it rounds as if once.

impl Arithmetic for f16 {
    #[inline(always)]
    fn combine(self, other: Self, op: ReduceOp) -> Self {
        Self::from_f32(self.to_f32().combine(other.to_f32(), op))
    }
}

impl Arithmetic for bf16 {
    /// The conversions of `half` branch on NaN, which halves the speed of a vector loop. There is
    /// no need: a NaN made from these operands has an empty low half, which cannot round up.
    #[inline(always)]
    fn combine(self, other: Self, op: ReduceOp) -> Self {
        let widen = |value: Self| f32::from_bits(u32::from(value.to_bits()) << 16);
        let bits = widen(self).combine(widen(other), op).to_bits();
        let rounding = match op {
            ReduceOp::Sum | ReduceOp::Product => 0x7fff + (bits >> 16 & 1),
            ReduceOp::Max | ReduceOp::Min => 0,
        };
        Self::from_bits(((bits + rounding) >> 16) as u16)
    }
}
