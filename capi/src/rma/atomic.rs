//! Atomics: blocking, in flight with a result, or with none.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use udma::rma::{Amo, AtomicValue, Local, Pending, Route};
use zerocopy::TryFromBytes;

use super::pending::udma_pending;
use super::route::{by_route, out_of_line, udma_route, unpack};
use super::transfer::until_quiet;
use super::{on, symmetric, udma_rma};
use crate::boundary::{member, rare};
use crate::error::{Result, udma_result};
use crate::value::udma_type::{UDMA_I32, UDMA_I64, UDMA_U32, UDMA_U64};
use crate::value::udma_value;

/// [`with_type`] for atomics, to which a sign makes no difference.
macro_rules! with_atomic {
    ($code:expr, $T:ident => $body:expr) => {
        with_type!($code, "an atomic", {
            UDMA_U32 | UDMA_I32: u32, UDMA_U64 | UDMA_I64: u64, UDMA_F32: f32, UDMA_F64: f64
        }, $T => $body)
    };
}

/// In place of a [`udma_amo_op`]: whichever the caller gave.
///
/// cbindgen:ignore
const ANY: u32 = u32::MAX;

/// A call that hands its `udma_amo` to `$method`. The commonest types and operations on a bare PE have
/// copies of their own, as in Rust, and choosing one is a jump.
macro_rules! by_atomic {
    ($amo:ident.$method:ident($rma:ident, $word:ident, $at:ident $(, $out:ident: $Out:ty)?)) => {{
        extern "C" fn common<T: AtomicValue, const OP: u32>(
            rma: Option<&mut udma_rma>,
            word: *mut c_void,
            amo: &udma_amo,
            pe: usize,
            $($out: Option<&mut MaybeUninit<$Out>>,)?
        ) -> udma_result
        where
            Pending<T>: Into<udma_pending>,
        {
            on(rma, #[inline(always)] |context| amo.$method::<T, OP>(context, word, pe $(, $out)?))
        }
        // By the first eight of `udma_type` and the first four of `udma_amo_op`.
        let copies = &const {
            let narrow = [common::<u32, 0>, common::<u32, 1>, common::<u32, 2>, common::<u32, 3>];
            let wide = [common::<u64, 0>, common::<u64, 1>, common::<u64, 2>, common::<u64, 3>];
            let mut copies = [None; 8];
            (copies[UDMA_I32 as usize], copies[UDMA_U32 as usize]) = (Some(narrow), Some(narrow));
            (copies[UDMA_I64 as usize], copies[UDMA_U64 as usize]) = (Some(wide), Some(wide));
            copies
        };
        if let (Some(amo), Ok(pe)) = ($amo, u32::try_from($at))
            && let Some(Some(copies)) = copies.get(amo.r#type as usize)
            && let Some(copy) = copies.get(amo.op as usize)
        {
            return copy($rma, $word, amo, pe as usize $(, $out)?);
        }
        rare();
        apart!(($rma, $word, $amo, $at $(, $out)?), on($rma, |context| {
            given!($amo);
            with_atomic!($amo.r#type, T => out_of_line(|| {
                $amo.$method::<T, ANY>(context, $word, unpack($at) $(, $out)?)
            }))
        }))
    }};
}

/// What an atomic does. Integer sums wrap; floats are compared and masked as bits.
#[derive(TryFromBytes)]
#[repr(C)]
pub enum udma_amo_op {
    /// Changes nothing.
    UDMA_AMO_FETCH,
    /// Stores `value`.
    UDMA_AMO_SET,
    /// Stores `value` if the word equals `expected`.
    UDMA_AMO_COMPARE_SWAP,
    /// Adds `value`.
    UDMA_AMO_ADD,
    /// Adds one.
    UDMA_AMO_INCREMENT,
    /// Bitwise and with `value`.
    UDMA_AMO_AND,
    /// Bitwise or with `value`.
    UDMA_AMO_OR,
    /// Bitwise exclusive or with `value`.
    UDMA_AMO_XOR,
}

/// An atomic operation on one word. What the device lacks becomes a loop of compare and swap.
#[repr(C)]
pub struct udma_amo {
    /// The word's udma_type.
    pub r#type: u32,
    /// A udma_amo_op.
    pub op: u32,
    /// The operand.
    pub value: udma_value,
    /// For UDMA_AMO_COMPARE_SWAP.
    pub expected: udma_value,
}

impl udma_amo {
    #[inline(always)]
    fn parse<T: AtomicValue, const OP: u32>(&self) -> Result<Amo<T>> {
        Ok(match member(if OP == ANY { self.op } else { OP })? {
            udma_amo_op::UDMA_AMO_FETCH => Amo::Fetch,
            udma_amo_op::UDMA_AMO_SET => Amo::Set(self.value.get()),
            udma_amo_op::UDMA_AMO_COMPARE_SWAP => {
                Amo::CompareSwap { expected: self.expected.get(), value: self.value.get() }
            }
            udma_amo_op::UDMA_AMO_ADD => Amo::Add(self.value.get()),
            udma_amo_op::UDMA_AMO_INCREMENT => Amo::Increment,
            udma_amo_op::UDMA_AMO_AND => Amo::And(self.value.get()),
            udma_amo_op::UDMA_AMO_OR => Amo::Or(self.value.get()),
            udma_amo_op::UDMA_AMO_XOR => Amo::Xor(self.value.get()),
        })
    }

    #[inline(always)]
    fn fetch<T: AtomicValue, const OP: u32>(
        &self,
        context: &mut udma_rma,
        word: *mut c_void,
        at: impl Into<Route>,
        out: Option<&mut MaybeUninit<udma_value>>,
    ) -> Result {
        given!(out);
        let word = symmetric::<T>(context, "word", word, 1)?;
        out.write(udma_value::new(context.fetch(word, self.parse::<T, OP>()?, at)?));
        Ok(())
    }

    #[inline(always)]
    fn update<T: AtomicValue, const OP: u32>(
        &self,
        context: &mut udma_rma,
        word: *mut c_void,
        at: impl Into<Route>,
    ) -> Result {
        let word = symmetric::<T>(context, "word", word, 1)?;
        Ok(context.update(word, self.parse::<T, OP>()?, at)?)
    }

    #[inline(always)]
    fn start<T: AtomicValue, const OP: u32>(
        &self,
        context: &mut udma_rma,
        word: *mut c_void,
        at: impl Into<Route>,
        out: Option<&mut MaybeUninit<udma_pending>>,
    ) -> Result
    where
        Pending<T>: Into<udma_pending>,
    {
        given!(out);
        let word = symmetric::<T>(context, "word", word, 1)?;
        out.write(context.fetch_nbi(word, self.parse::<T, OP>()?, at)?.into());
        Ok(())
    }

    #[inline(never)]
    fn fetch_into<T: AtomicValue>(
        &self,
        context: &mut udma_rma,
        local: Local<T>,
        word: *mut c_void,
        at: impl Into<Route>,
    ) -> Result {
        let word = symmetric::<T>(context, "word", word, 1)?;
        Ok(context.fetch_into_nbi(local, word, self.parse::<T, ANY>()?, at)?)
    }
}

/// Runs an atomic on a PE's copy of `word`, and gives the old value.
#[unsafe(no_mangle)]
pub extern "C" fn udma_atomic_fetch(
    rma: Option<&mut udma_rma>,
    word: *mut c_void,
    amo: Option<&udma_amo>,
    at: udma_route,
    out: Option<&mut MaybeUninit<udma_value>>,
) -> udma_result {
    by_atomic!(amo.fetch(rma, word, at, out: udma_value))
}

/// Starts an atomic whose old value is not wanted. It is complete after udma_quiet().
#[unsafe(no_mangle)]
pub extern "C" fn udma_atomic_update(
    rma: Option<&mut udma_rma>,
    word: *mut c_void,
    amo: Option<&udma_amo>,
    at: udma_route,
) -> udma_result {
    by_atomic!(amo.update(rma, word, at))
}

/// Starts an atomic, whose old value udma_atomic_claim() gives. Any number may be in flight.
#[unsafe(no_mangle)]
pub extern "C" fn udma_atomic_fetch_nbi(
    rma: Option<&mut udma_rma>,
    word: *mut c_void,
    amo: Option<&udma_amo>,
    at: udma_route,
    out: Option<&mut MaybeUninit<udma_pending>>,
) -> udma_result {
    by_atomic!(amo.start(rma, word, at, out: udma_pending))
}

/// Starts an atomic, whose old value is in `local` after udma_quiet(). One that the device cannot
/// do in one request blocks instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_atomic_fetch_into_nbi(
    rma: Option<&mut udma_rma>,
    local: *mut c_void,
    word: *mut c_void,
    amo: Option<&udma_amo>,
    at: udma_route,
) -> udma_result {
    on(rma, |context| {
        given!(amo);
        with_atomic!(amo.r#type, T => {
            // SAFETY: the caller's promise.
            let local = unsafe { until_quiet(local, 1) }?;
            amo.fetch_into::<T>(context, local, word, unpack(at))
        })
    })
}

/// udma_atomic_fetch() of UDMA_AMO_ADD on 64 bits.
#[unsafe(no_mangle)]
pub extern "C" fn udma_fetch_add(
    rma: Option<&mut udma_rma>,
    word: *mut u64,
    value: u64,
    at: udma_route,
    out: Option<&mut MaybeUninit<u64>>,
) -> udma_result {
    by_route!((rma, word, value, at, out), rma, at, |context| {
        given!(out);
        let word = symmetric(context, "word", word.cast(), 1)?;
        out.write(context.fetch_add(word, value, at)?);
        Ok(())
    })
}

/// udma_atomic_fetch() of UDMA_AMO_COMPARE_SWAP on 64 bits.
#[unsafe(no_mangle)]
pub extern "C" fn udma_compare_swap(
    rma: Option<&mut udma_rma>,
    word: *mut u64,
    expected: u64,
    value: u64,
    at: udma_route,
    out: Option<&mut MaybeUninit<u64>>,
) -> udma_result {
    by_route!((rma, word, expected, value, at, out), rma, at, |context| {
        given!(out);
        let word = symmetric(context, "word", word.cast(), 1)?;
        out.write(context.compare_swap(word, expected, value, at)?);
        Ok(())
    })
}
