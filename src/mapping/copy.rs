//! Copies to and from memory that others may change meanwhile.
//!
//! The compiler may assume that a plain access has no rival, so each one here is atomic, volatile
//! or hidden from it.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

/// An integer that is loaded or stored in one access wherever it is aligned.
pub(super) trait Unit: Sized {
    /// # Safety
    ///
    /// `from` must be readable for the integer's size.
    unsafe fn load(from: *const u8) -> Self;

    /// # Safety
    ///
    /// `to` must be writable for the integer's size.
    unsafe fn store(self, to: *mut u8);
}

#[repr(C, packed)]
struct Unaligned<T>(T);

macro_rules! units {
    ($($int:ty: $atomic:ty),*) => {$(
        #[allow(clippy::cast_ptr_alignment, reason = "it is checked before any use")]
        impl Unit for $int {
            #[inline(always)]
            unsafe fn load(from: *const u8) -> Self {
                let word = from.cast::<$atomic>();
                // SAFETY: the caller's promise. A relaxed load also works on read-only memory.
                unsafe {
                    match word.is_aligned() {
                        true => (*word).load(Relaxed),
                        false => from.cast::<Unaligned<Self>>().read_volatile().0,
                    }
                }
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut u8) {
                let word = to.cast::<$atomic>();
                // SAFETY: the caller's promise.
                unsafe {
                    match word.is_aligned() {
                        true => (*word).store(self, Relaxed),
                        false => to.cast::<Unaligned<Self>>().write_volatile(Unaligned(self)),
                    }
                }
            }
        }
    )*};
}
units!(u8: AtomicU8, u16: AtomicU16, u32: AtomicU32, u64: AtomicU64);

/// `memmove`, but for 1, 2, 4 or 8 bytes a side that is aligned is one access.
///
/// # Safety
///
/// `from` must be readable and `to` writable for `len` bytes.
#[inline(always)]
pub(super) unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            8 => u64::load(from).store(to),
            9.. => copy_opaquely(to, from, len),
            _ => copy_short(to, from, len),
        }
    }
}

/// # Safety
///
/// As for [`copy`].
#[inline]
unsafe fn copy_short(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match len {
            4 => u32::load(from).store(to),
            2 => u16::load(from).store(to),
            1 => u8::load(from).store(to),
            _ => copy_opaquely(to, from, len),
        }
    }
}

/// # Safety
///
/// As for [`copy`].
#[inline(always)]
unsafe fn copy_opaquely(to: *mut u8, from: *const u8, len: usize) {
    let memmove = black_box(nix::libc::memmove as unsafe extern "C" fn(_, _, _) -> _);
    // SAFETY: the caller's promise.
    unsafe { memmove(to.cast(), from.cast(), len) };
}
