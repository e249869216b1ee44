//! Atomic operations as values, and the WQEs that each becomes on a given device.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use zerocopy::IntoBytes;

use super::sym::Span;
use super::{Plain, Result, Sym};
use crate::mapping::SharedBytes;
use crate::sqe::{Element, Limits, Op, RequestError};

mod sealed {
    pub trait Sealed {
        const IS_FLOAT: bool;
        const ONE: Self;
    }
}

/// A type that atomics work on: the integers and floats of 32 and 64 bits.
pub trait AtomicValue: Plain + sealed::Sealed {}

macro_rules! atomic_values {
    ($($type:ty: $is_float:literal, $one:literal;)*) => {$(
        impl sealed::Sealed for $type {
            const IS_FLOAT: bool = $is_float;
            const ONE: Self = $one;
        }
        impl AtomicValue for $type {}
    )*};
}
atomic_values!(u32: false, 1; i32: false, 1; u64: false, 1; i64: false, 1; f32: true, 1.0; f64: true, 1.0;);

#[inline(always)]
pub(crate) fn to_bits<T: AtomicValue>(value: T) -> u64 {
    let mut bits = 0_u64;
    bits.as_mut_bytes()[..size_of::<T>()].copy_from_slice(value.as_bytes());
    bits
}

#[inline(always)]
pub(crate) fn from_bits<T: AtomicValue>(bits: u64) -> T {
    let mut value = T::new_zeroed();
    value.as_mut_bytes().copy_from_slice(&bits.as_bytes()[..size_of::<T>()]);
    value
}

/// An atomic operation on one word. Integer sums wrap; floats are compared and masked as bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Amo<T> {
    /// Changes nothing.
    Fetch,
    /// Stores the value: "set", or "swap" when the old value is fetched.
    Set(T),
    /// Stores `value` if the word equals `expected`.
    CompareSwap {
        /// What the word must hold.
        expected: T,
        /// What to store.
        value: T,
    },
    /// Adds the value.
    Add(T),
    /// Adds one.
    Increment,
    /// Bitwise and.
    And(T),
    /// Bitwise or.
    Or(T),
    /// Bitwise exclusive or.
    Xor(T),
}

/// An [`Amo`] without its type.
#[derive(Clone, Copy, Debug)]
pub(super) struct RawAmo {
    /// Never `Increment`.
    op: Amo<u64>,
    pub(super) width: usize,
    is_float: bool,
}

impl<T: AtomicValue> From<Amo<T>> for RawAmo {
    #[inline(always)]
    fn from(amo: Amo<T>) -> Self {
        let op = match amo {
            Amo::Fetch => Amo::Fetch,
            Amo::Set(value) => Amo::Set(to_bits(value)),
            Amo::CompareSwap { expected, value } => {
                Amo::CompareSwap { expected: to_bits(expected), value: to_bits(value) }
            }
            Amo::Add(value) => Amo::Add(to_bits(value)),
            Amo::Increment => Amo::Add(to_bits(T::ONE)),
            Amo::And(value) => Amo::And(to_bits(value)),
            Amo::Or(value) => Amo::Or(to_bits(value)),
            Amo::Xor(value) => Amo::Xor(to_bits(value)),
        };
        Self { op, width: size_of::<T>(), is_float: T::IS_FLOAT }
    }
}

/// One WQE towards an atomic operation. It returns the word's old value.
#[derive(Clone, Copy)]
pub(super) struct Attempt {
    pub(super) op: Op,
    /// The operation has happened only if the old value is this. Otherwise try again with that.
    pub(super) guess: Option<u64>,
}

impl RawAmo {
    /// The word's new value.
    #[inline(always)]
    pub(super) fn apply(self, old: u64) -> u64 {
        let new = match (self.op, self.is_float, self.width) {
            (Amo::Fetch | Amo::Increment, ..) => old,
            (Amo::Set(value), ..) => value,
            (Amo::CompareSwap { expected, value }, ..) => {
                if old == expected {
                    value
                } else {
                    old
                }
            }
            (Amo::Add(value), false, _) => old.wrapping_add(value),
            (Amo::Add(value), true, 4) => to_bits(from_bits::<f32>(old) + from_bits::<f32>(value)),
            (Amo::Add(value), true, _) => to_bits(f64::from_bits(old) + f64::from_bits(value)),
            (Amo::And(value), ..) => old & value,
            (Amo::Or(value), ..) => old | value,
            (Amo::Xor(value), ..) => old ^ value,
        };
        self.narrow(new)
    }

    /// As many low bits as the word has.
    #[inline(always)]
    pub(super) fn narrow(self, bits: u64) -> u64 {
        bits & u64::MAX >> (64 - 8 * self.width)
    }

    /// The next WQE for the word at `addr`, which is thought to hold `guess`. What the device
    /// cannot do in one WQE is a loop of compare and swap.
    #[inline(always)]
    pub(super) fn attempt(self, addr: u64, guess: u64, limits: &Limits) -> Attempt {
        let once = |op| Attempt { op, guess: None };
        match self.op {
            Amo::Fetch if limits.faa => once(Op::Faa { addr, add: 0 }),
            Amo::Fetch => once(Op::Read { addr }),
            Amo::Add(add) if limits.faa && !self.is_float => once(Op::Faa { addr, add }),
            Amo::CompareSwap { expected, value } => {
                once(Op::Cas { addr, compare: expected.into(), swap: value.into() })
            }
            _ => Attempt {
                op: Op::Cas { addr, compare: guess.into(), swap: self.apply(guess).into() },
                guess: Some(guess),
            },
        }
    }

    /// If the operation, with its old value unwanted, is better done as a write: the value to
    /// write, and the type to add it as, unless it is to be stored.
    #[inline(always)]
    pub(super) fn as_write(self, limits: &Limits) -> Option<(u64, Option<Element>)> {
        let can_write = usize::from(limits.max_inline) >= self.width;
        match (self.op, self.is_float, self.width) {
            (Amo::Set(value), ..) if can_write => Some((value, None)),
            (Amo::Add(value), true, 4) if can_write && limits.reduce => {
                Some((value, Some(Element::F32)))
            }
            (Amo::Add(value), false, 4) if can_write && limits.reduce && !limits.faa => {
                Some((value, Some(Element::U32)))
            }
            _ => None,
        }
    }

    /// Checks that the device can do this at all, for a caller that must know before it starts.
    #[inline(always)]
    pub(super) fn check(self, limits: &Limits) -> Result<(), RequestError> {
        let needs_cas = self.as_write(limits).is_none()
            && matches!(self.attempt(0, 0, limits).op, Op::Cas { .. });
        if needs_cas && !limits.cas {
            Err(RequestError::Unsupported { feature: "atomics" })
        } else {
            Ok(())
        }
    }

    /// Does it with the CPU, and returns the old value.
    #[inline]
    pub(super) fn run_locally(self, word: &SharedBytes) -> Result<u64> {
        let (Ok(old) | Err(old)) = match self.width {
            4 => {
                let next = |old: u32| Some(self.apply(old.into()) as u32);
                word.atomic::<AtomicU32>(0)?
                    .fetch_update(SeqCst, SeqCst, next)
                    .map(u64::from)
                    .map_err(u64::from)
            }
            _ => word
                .atomic::<AtomicU64>(0)?
                .fetch_update(SeqCst, SeqCst, |old| Some(self.apply(old))),
        };
        Ok(old)
    }
}

/// A change to a word at the target, which is seen only after the data that it goes with.
#[derive(Clone, Copy, Debug)]
pub struct Signal {
    pub(super) word: Span,
    pub(super) amo: RawAmo,
}

impl Signal {
    /// Stores `value` in the first element of `word`.
    #[inline(always)]
    pub fn set<T: AtomicValue>(word: Sym<T>, value: T) -> Self {
        Self { word: word.span(), amo: Amo::Set(value).into() }
    }

    /// Adds `value` to the first element of `word`.
    #[inline(always)]
    pub fn add<T: AtomicValue>(word: Sym<T>, value: T) -> Self {
        Self { word: word.span(), amo: Amo::Add(value).into() }
    }

    /// Any atomic in the form of a signal, which has no type.
    #[inline(always)]
    pub(crate) fn of<T: AtomicValue>(word: Sym<T>, amo: Amo<T>) -> Self {
        Self { word: word.span(), amo: amo.into() }
    }

    /// The word's bytes, whether it is a float, and the operation on its bits.
    #[inline(always)]
    pub(crate) fn parts(self) -> Result<(Sym<u8>, bool, Amo<u64>)> {
        Ok((Sym::from_span(self.span()?), self.amo.is_float, self.amo.op))
    }

    /// The word alone, if the array has one.
    #[inline(always)]
    pub(super) fn span(self) -> Result<Span> {
        Ok(Sym::from_span(self.word).part(0, self.amo.width)?.span())
    }

    /// The value, if the write's own WQE could store it, or else add it.
    #[inline(always)]
    pub(super) fn fused(self) -> Option<(u64, bool)> {
        match self.amo {
            RawAmo { op: Amo::Set(value), width: 8, .. } => Some((value, false)),
            RawAmo { op: Amo::Add(value), width: 8, is_float: false } => Some((value, true)),
            _ => None,
        }
    }
}
