//! Remote memory access by PE. C names symmetric memory by the address of its own copy.

// The header has their calls in this order, which the blank lines keep from the formatter.
pub mod context;
pub mod heap;
pub mod route;
pub mod signal;
pub mod transfer;

pub mod atomic;
pub mod pending;

pub mod buffer;
pub mod order;
pub mod scatter;
pub mod wait;

use std::ffi::c_void;
use std::ops::{Deref, DerefMut};
use std::{mem, ptr};

use udma::rma::{Context, Plain, Rma, Sym};

use crate::boundary::call;
use crate::error::{Failed, Result, udma_result};

/// One thread's queues to the other ranks, with their own order and completion. A rank's first
/// context, from udma_rma_init(), also makes its collective calls.
pub struct udma_rma {
    role: Role,
    /// The heap and the address of this rank's copy, so that a pointer into it needs no search.
    heap: Sym<u8>,
    heap_start: usize,
}

#[expect(clippy::large_enum_variant, reason = "it is always boxed")]
// Both then have their context at one place.
#[repr(u8)]
enum Role {
    First(Rma),
    Further(Context),
}

impl Role {
    #[inline(always)]
    fn context(&self) -> &Context {
        match self {
            Self::First(rma) => rma,
            Self::Further(context) => context,
        }
    }
}

impl udma_rma {
    fn new(role: Role) -> Result<Box<Self>> {
        let heap = role.context().heap().whole();
        let heap_start = role.context().heap().view(heap)?.as_ptr().addr();
        Ok(Box::new(Self { role, heap, heap_start }))
    }

    /// The handle of a rank's first context.
    pub fn of_rank(rma: Rma) -> Result<Box<Self>> {
        Self::new(Role::First(rma))
    }

    /// The name of the `len` bytes at `start`, if they lie in the heap.
    #[inline(always)]
    fn in_heap(&self, start: *const c_void, len: usize) -> Option<Sym<u8>> {
        // The error owns nothing, and forgetting it spares a call of its destructor.
        self.heap.part(start.addr().wrapping_sub(self.heap_start), len).map_err(mem::forget).ok()
    }

    /// The rank, if this is its first context.
    #[inline(always)]
    pub fn first(&mut self) -> Result<&mut Rma> {
        match &mut self.role {
            Role::First(rma) => Ok(rma),
            Role::Further(_) => Err(Failed::invalid(
                "only a rank's first context can make this call; use the one from udma_rma_init",
            )),
        }
    }
}

impl Deref for udma_rma {
    type Target = Context;

    #[inline(always)]
    fn deref(&self) -> &Context {
        self.role.context()
    }
}

impl DerefMut for udma_rma {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Context {
        match &mut self.role {
            Role::First(rma) => rma,
            Role::Further(context) => context,
        }
    }
}

/// A call on a context.
#[inline(always)]
fn on(rma: Option<&mut udma_rma>, body: impl FnOnce(&mut udma_rma) -> Result) -> udma_result {
    call(
        #[inline(always)]
        || {
            given!(rma);
            body(rma)
        },
    )
}

/// The symmetric array whose local copy the argument `name` points to.
#[inline(always)]
fn symmetric<T: Plain>(
    rma: &udma_rma,
    name: &'static str,
    start: *const c_void,
    count: usize,
) -> Result<Sym<T>> {
    #[cold]
    fn search(context: &Context, name: &str, start: *const c_void, len: usize) -> Result<Sym<u8>> {
        if start.is_null() {
            return Err(Failed::null(name));
        }
        context.heap().locate(ptr::slice_from_raw_parts(start.cast(), len)).ok_or_else(|| {
            let message = format_args!(
                "the {len} bytes of `{name}` at {start:p} are not within one symmetric segment; use memory from udma_alloc"
            );
            Failed::new(udma_result::UDMA_ERR_RANGE, message)
        })
    }
    let len = count.saturating_mul(size_of::<T>());
    let bytes = match rma.in_heap(start, len) {
        Some(bytes) => bytes,
        // Both arms end in `part`, so that a constant length stays one.
        None => search(rma, name, start, len)?.part(0, len)?,
    };
    Ok(bytes.cast()?)
}
