//! Puts and gets. Those of one word have paths of their own, compiled for their size.

use std::ffi::c_int;
use std::ptr;

use udma::rma::{Local, Signal, Strides};

use crate::address::Memory;
use crate::call::{Call, rare};
use crate::constants::{SHMEM_SIGNAL_ADD, SHMEM_SIGNAL_SET};
use crate::context::hot;
use crate::runtime::CtxHandle;

/// The default context has a function of its own, so that most entry points pass no context.
#[inline(always)]
pub fn put_word<const N: usize>(
    dest: *const u8,
    word: [u8; N],
    pe: c_int,
    ctx: CtxHandle,
    call: Call,
) {
    #[inline(always)]
    fn put<const N: usize>(dest: *const u8, word: [u8; N], call: Call, pe: c_int, ctx: CtxHandle) {
        hot!(ctx, call, pe, |queues, memory, pe| queues.put(memory.bytes(call, dest, N), &word, pe))
    }
    #[inline(never)]
    fn on_default<const N: usize>(dest: *const u8, word: [u8; N], call: Call, pe: c_int) {
        put(dest, word, call, pe, CtxHandle::DEFAULT)
    }
    #[inline(never)]
    fn on_other<const N: usize>(
        dest: *const u8,
        word: [u8; N],
        call: Call,
        pe: c_int,
        ctx: CtxHandle,
    ) {
        put(dest, word, call, pe, ctx)
    }
    match ctx {
        CtxHandle::DEFAULT => on_default(dest, word, call, pe),
        _ => on_other(dest, word, call, pe, ctx),
    }
}

#[inline(never)]
pub fn get_word<const N: usize>(
    source: *const u8,
    pe: c_int,
    ctx: CtxHandle,
    call: Call,
) -> [u8; N] {
    hot!(ctx, call, pe, |queues, memory, pe| {
        let mut word = [0; N];
        queues.get(&mut word, memory.bytes(call, source, N), pe).map(|()| word)
    })
}

/// Defines transfers of any length, whose entry points send the usual words to `$word` instead.
macro_rules! transfers {
    ($($name:ident($far:ident, $near:ident) = $word:ident, |$queues:ident, $pe:ident| $any:expr;)*) => {$(
        #[inline]
        pub unsafe fn $name($far: *const u8, $near: *const u8, len: usize, pe: c_int, ctx: CtxHandle, call: Call) {
            #[inline(never)]
            unsafe fn any(far: *const u8, near: *const u8, len: usize, pe: c_int, ctx: CtxHandle, call: Call) {
                hot!(ctx, call, pe, |$queues, memory, $pe| {
                    let ($far, $near) = (memory.bytes(call, far, len), call.array(near, len));
                    // SAFETY: by the contract the buffer is the call's until it is complete.
                    unsafe { $any }
                })
            }
            // SAFETY: the contract.
            unsafe {
                if len == 8 && !$near.is_null() {
                    return $word::<8>($far, $near, pe, ctx, call);
                }
                rare();
                match len {
                    4 if !$near.is_null() => $word::<4>($far, $near, pe, ctx, call),
                    2 if !$near.is_null() => $word::<2>($far, $near, pe, ctx, call),
                    1 if !$near.is_null() => $word::<1>($far, $near, pe, ctx, call),
                    _ => any($far, $near, len, pe, ctx, call),
                }
            }
        }
    )*};
}

transfers! {
    put(far, near) = put_from, |queues, pe| queues.put(far, &*near, pe);
    put_nbi(far, near) = put_from, |queues, pe| queues.put_nbi(far, Local::borrowed(near), pe);
    get(far, near) = get_into, |queues, pe| queues.get(&mut *near, far, pe);
    get_nbi(far, near) = start_get, |queues, pe| queues.get_nbi(Local::borrowed(near), far, pe);
}

#[inline]
unsafe fn put_from<const N: usize>(
    far: *const u8,
    near: *const u8,
    pe: c_int,
    ctx: CtxHandle,
    call: Call,
) {
    // SAFETY: the contract.
    put_word::<N>(far, unsafe { *near.cast() }, pe, ctx, call)
}

#[inline]
unsafe fn get_into<const N: usize>(
    far: *const u8,
    near: *const u8,
    pe: c_int,
    ctx: CtxHandle,
    call: Call,
) {
    // SAFETY: the contract.
    unsafe { *near.cast_mut().cast() = get_word::<N>(far, pe, ctx, call) }
}

#[inline(never)]
unsafe fn start_get<const N: usize>(
    far: *const u8,
    near: *const u8,
    pe: c_int,
    ctx: CtxHandle,
    call: Call,
) {
    hot!(ctx, call, pe, |queues, memory, pe| {
        // SAFETY: by the contract the buffer is the call's until a quiet.
        let near = unsafe { Local::borrowed(ptr::slice_from_raw_parts(near, N)) };
        queues.get_nbi(near, memory.bytes(call, far, N), pe)
    })
}

/// A signal's address, value and operator.
type SignalArguments = (*mut u64, u64, c_int);

#[inline(always)]
fn signal(call: Call, memory: &Memory, (address, value, operator): SignalArguments) -> Signal {
    let word = memory.array(call, address.cast(), 1);
    match operator {
        SHMEM_SIGNAL_SET => Signal::set(word, value),
        SHMEM_SIGNAL_ADD => Signal::add(word, value),
        other => call.fail(format_args!("sig_op is {other}; give a SHMEM_SIGNAL_ constant")),
    }
}

#[inline(never)]
pub unsafe fn put_signal(
    dest: *mut u8,
    source: *const u8,
    len: usize,
    then: SignalArguments,
    pe: c_int,
    ctx: CtxHandle,
    call: Call,
) {
    hot!(ctx, call, pe, |queues, memory, pe| {
        let dest = memory.bytes(call, dest, len);
        // SAFETY: the contract.
        let source = unsafe { &*call.array(source, len) };
        queues.put_signal(dest, source, signal(call, memory, then), pe)
    })
}

#[inline(never)]
pub unsafe fn put_signal_nbi(
    dest: *mut u8,
    source: *const u8,
    len: usize,
    then: SignalArguments,
    pe: c_int,
    ctx: CtxHandle,
    call: Call,
) {
    hot!(ctx, call, pe, |queues, memory, pe| {
        let dest = memory.bytes(call, dest, len);
        // SAFETY: by the contract the source stays until a quiet.
        let source = unsafe { Local::borrowed(call.array(source, len)) };
        queues.put_signal_nbi(dest, source, signal(call, memory, then), pe)
    })
}

/// `count` elements of `width` bytes, whose starts are `dest` and `source` bytes apart.
#[derive(Clone, Copy)]
pub struct Spacing {
    pub count: usize,
    pub width: usize,
    pub dest: usize,
    pub source: usize,
}

impl Spacing {
    #[inline(never)]
    pub fn new(call: Call, width: usize, count: usize, dst: isize, sst: isize) -> Self {
        if dst.min(sst) < 1 {
            call.fail(format_args!("the strides are {dst} and {sst}; give 1 or more"));
        }
        let [dest, source] = [dst, sst].map(|stride| stride.unsigned_abs().saturating_mul(width));
        let spacing = Self { count, width, dest, source };
        if spacing.extent(dest.max(source)) > isize::MAX.unsigned_abs() {
            call.fail(format_args!("{count} elements at strides {dst} and {sst} fit no memory"));
        }
        spacing
    }

    /// The bytes from the first element to the end of the last.
    pub fn extent(self, stride: usize) -> usize {
        let last = self.count.checked_sub(1);
        last.map_or(0, |last| last.saturating_mul(stride).saturating_add(self.width))
    }

    /// Whether neither side has gaps.
    fn is_dense(self) -> bool {
        self.count <= 1 || (self.dest == self.width && self.source == self.width)
    }

    fn strides(self, remote: usize, local: usize) -> Strides {
        if self.is_dense() {
            Strides { count: 1, block: self.extent(remote), remote, local }
        } else {
            Strides { count: self.count, block: self.width, remote, local }
        }
    }

    pub fn inward(self) -> Strides {
        self.strides(self.source, self.dest)
    }
}

#[inline(never)]
pub unsafe fn put_strided(
    dest: *mut u8,
    source: *const u8,
    spacing: Spacing,
    pe: c_int,
    ctx: CtxHandle,
    call: Call,
) {
    if spacing.is_dense() {
        // SAFETY: the contract.
        return unsafe { put(dest, source, spacing.count * spacing.width, pe, ctx, call) };
    }
    ctx.on(call, pe, |queues, memory, pe| {
        let dest = memory.bytes(call, dest, spacing.extent(spacing.dest));
        let source = call.array(source, spacing.extent(spacing.source));
        // SAFETY: the contract.
        unsafe {
            queues.put_strided_raw(dest, source, spacing.strides(spacing.dest, spacing.source), pe)
        }
    })
}

#[inline(never)]
pub unsafe fn get_strided(
    dest: *mut u8,
    source: *const u8,
    spacing: Spacing,
    pe: c_int,
    ctx: CtxHandle,
    call: Call,
) {
    if spacing.is_dense() {
        // SAFETY: the contract.
        return unsafe { get(source, dest, spacing.count * spacing.width, pe, ctx, call) };
    }
    ctx.on(call, pe, |queues, memory, pe| {
        let source = memory.bytes(call, source, spacing.extent(spacing.source));
        let dest = call.array(dest, spacing.extent(spacing.dest));
        // SAFETY: the contract.
        unsafe { queues.get_strided_raw(dest, source, spacing.inward(), pe) }
    })
}
