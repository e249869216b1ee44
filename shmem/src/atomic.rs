//! Atomics. Every type is handled as the unsigned integer of its width.

use std::ffi::c_int;

use udma::rma::{Amo, AtomicValue, Local, Plain};

use crate::call::Call;
use crate::context::hot;
use crate::runtime::CtxHandle;

/// The same bits as another type.
#[inline]
pub fn bits<A: Plain, B: Plain>(value: A) -> B {
    const { assert!(size_of::<A>() == size_of::<B>()) };
    // SAFETY: the sizes are equal, and any bytes are a `Plain` value.
    unsafe { std::mem::transmute_copy(&value) }
}

/// Defines functions that are each compiled for one kind of `Amo`.
macro_rules! atomics {
    ($($name:ident($($operand:ident: $type:ty),*) -> $result:ty = $method:ident($amo:expr);)*) => {$(
        #[inline(never)]
        pub fn $name<T: AtomicValue>(
            word: *const u8,
            $($operand: $type,)*
            pe: c_int,
            ctx: CtxHandle,
            call: Call,
        ) -> $result {
            hot!(ctx, call, pe, |queues, memory, pe| {
                queues.$method(memory.array::<T>(call, word, 1), $amo, pe)
            })
        }
    )*};
}

atomics! {
    fetch() -> T = fetch(Amo::Fetch);
    fetch_add(value: T) -> T = fetch(Amo::Add(value));
    compare_swap(expected: T, value: T) -> T = fetch(Amo::CompareSwap { expected, value });
    swap(value: T) -> T = fetch(Amo::Set(value));
    fetch_and(value: T) -> T = fetch(Amo::And(value));
    fetch_or(value: T) -> T = fetch(Amo::Or(value));
    fetch_xor(value: T) -> T = fetch(Amo::Xor(value));
    set(value: T) -> () = update(Amo::Set(value));
    add(value: T) -> () = update(Amo::Add(value));
}

/// Starts an atomic, whose old value is in `fetched` after a quiet.
#[inline(never)]
pub unsafe fn start<T: AtomicValue>(
    fetched: *mut u8,
    word: *const u8,
    amo: Amo<T>,
    pe: c_int,
    ctx: CtxHandle,
    call: Call,
) {
    // SAFETY: by the contract the variable is the call's until a quiet.
    let fetched = unsafe { Local::borrowed(call.array(fetched.cast::<T>(), 1)) };
    ctx.on(call, pe, |queues, memory, pe| {
        queues.fetch_into_nbi(fetched, memory.array(call, word, 1), amo, pe)
    })
}
