//! Atomics in flight, and claiming their results.

use std::mem::{self, MaybeUninit};

use udma::rma::Pending;

use super::udma_rma;
use crate::boundary::answer;
use crate::error::{Failed, udma_result};
use crate::value::udma_value;

/// An atomic in flight, kept in the caller's memory. It may be moved, but is claimed only once,
/// from the context that started it.
#[repr(C)]
pub struct udma_pending {
    opaque: [MaybeUninit<u64>; 3],
}

/// What a [`udma_pending`] holds, so that starting an atomic allocates nothing.
///
/// cbindgen:ignore
#[repr(u64)]
enum Flight {
    /// First, so that zeroes are this.
    Claimed,
    U32(Pending<u32>),
    U64(Pending<u64>),
    F32(Pending<f32>),
    F64(Pending<f64>),
}

macro_rules! flights {
    ($($type:ty: $variant:ident),*) => {$(
        impl From<Pending<$type>> for udma_pending {
            #[inline(always)]
            fn from(pending: Pending<$type>) -> Self {
                // SAFETY: the struct has the size, and takes any bytes.
                unsafe { mem::transmute::<Flight, Self>(Flight::$variant(pending)) }
            }
        }
    )*};
}
flights!(u32: U32, u64: U64, f32: F32, f64: F64);

/// Evaluates `body` with the `Pending` of whichever type is in flight.
macro_rules! with_pending {
    ($flight:expr, $pending:ident => $body:expr) => {
        match $flight {
            Flight::U32($pending) => $body,
            Flight::U64($pending) => $body,
            Flight::F32($pending) => $body,
            Flight::F64($pending) => $body,
            Flight::Claimed => {
                Err(Failed::invalid("`pending` is not in flight; claim each atomic once"))
            }
        }
    };
}

impl udma_pending {
    #[inline(always)]
    fn flight(&mut self) -> &mut Flight {
        const { assert!(align_of::<Flight>() == align_of::<Self>()) };
        // SAFETY: by the header's contract, it was made from a `Flight`.
        unsafe { &mut *(&raw mut *self).cast() }
    }
}

/// Whether an atomic has ended, so that claiming it will not wait.
#[unsafe(no_mangle)]
pub extern "C" fn udma_atomic_is_done(
    rma: Option<&mut udma_rma>,
    pending: Option<&mut udma_pending>,
    out: Option<&mut MaybeUninit<bool>>,
) -> udma_result {
    answer(out, || {
        given!(rma, pending);
        with_pending!(pending.flight(), pending => Ok(rma.is_done(pending)?))
    })
}

/// Waits for an atomic, ends `pending`, and gives the word's old value.
#[unsafe(no_mangle)]
pub extern "C" fn udma_atomic_claim(
    rma: Option<&mut udma_rma>,
    pending: Option<&mut udma_pending>,
    out: Option<&mut MaybeUninit<udma_value>>,
) -> udma_result {
    answer(out, || {
        given!(rma, pending);
        let flight = mem::replace(pending.flight(), Flight::Claimed);
        with_pending!(flight, pending => Ok(udma_value::new(rma.claim(pending)?)))
    })
}
