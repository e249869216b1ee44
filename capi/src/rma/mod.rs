//! Remote memory access by PE. C names symmetric memory by the address of its own copy.

pub mod context;
pub mod heap;
pub mod route;
pub mod signal;
pub mod transfer;

pub mod atomic;
pub mod buffer;
pub mod order;
pub mod scatter;
pub mod wait;

use std::ffi::c_void;
use std::ptr;

use udma::rma::{Context, Plain, Rma, Sym};

use crate::boundary::call;
use crate::error::{Failed, Result, udma_result};

/// One thread's queues to the other ranks, with their own order and completion. A rank's first
/// context, from udma_rma_init(), also makes its collective calls.
#[expect(clippy::large_enum_variant, reason = "it is always boxed")]
pub enum udma_rma {
    /// From `udma_rma_init`.
    First(Rma),
    /// From `udma_rma_context`.
    Further(Context),
}

impl udma_rma {
    #[inline(always)]
    pub(crate) fn context(&self) -> &Context {
        match self {
            Self::First(rma) => rma,
            Self::Further(context) => context,
        }
    }

    #[inline(always)]
    pub(crate) fn context_mut(&mut self) -> &mut Context {
        match self {
            Self::First(rma) => rma,
            Self::Further(context) => context,
        }
    }

    #[inline(always)]
    pub(crate) fn first(&mut self) -> Result<&mut Rma> {
        match self {
            Self::First(rma) => Ok(rma),
            Self::Further(_) => Err(Failed::invalid(
                "only a rank's first context can make this call; use the one from udma_rma_init",
            )),
        }
    }
}

/// A call on a context.
#[inline(always)]
fn on(rma: Option<&mut udma_rma>, body: impl FnOnce(&mut Context) -> Result) -> udma_result {
    call(
        #[inline(always)]
        || {
            given!(rma);
            body(rma.context_mut())
        },
    )
}

/// The symmetric array whose local copy the argument `name` points to.
#[inline(always)]
fn symmetric<T: Plain>(
    context: &Context,
    name: &'static str,
    start: *const c_void,
    count: usize,
) -> Result<Sym<T>> {
    #[cold]
    fn outside(name: &str, start: *const c_void, len: usize) -> Failed {
        if start.is_null() {
            return Failed::null(name);
        }
        let message = format_args!(
            "the {len} bytes of `{name}` at {start:p} are not within one symmetric segment; use memory from udma_alloc"
        );
        Failed::new(udma_result::UDMA_ERR_RANGE, message)
    }
    let len = count.saturating_mul(size_of::<T>());
    match context.heap().locate(ptr::slice_from_raw_parts(start.cast(), len)) {
        Some(bytes) => Ok(bytes.cast()?),
        None => Err(outside(name, start, len)),
    }
}
