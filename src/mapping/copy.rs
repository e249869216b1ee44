//! Copies to and from memory that others may change meanwhile.
//!
//! The compiler may assume that a plain access has no rival, so each one here is atomic, volatile
//! or hidden from it.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use crate::hint::rare;

/// The longest copy for which the C library is known to use vectors, and not a string instruction.
const PIECE: usize = 2048;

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
                        false => {
                            rare();
                            from.cast::<Unaligned<Self>>().read_volatile().0
                        }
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
                        false => {
                            rare();
                            to.cast::<Unaligned<Self>>().write_volatile(Unaligned(self));
                        }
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
            9..=PIECE => copy_opaquely(to, from, len),
            ..8 => copy_short(to, from, len),
            _ => copy_long(to, from, len),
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

/// AMD's string instruction goes byte by byte, 20 times slower, if the destination is 1 to 31 bytes
/// further into its page than the source, as a large block from `malloc` often is. Such a copy goes
/// in pieces, unless it is so long that the C library uses vectors again.
///
/// # Safety
///
/// As for [`copy`].
#[inline(never)]
unsafe fn copy_long(to: *mut u8, from: *const u8, len: usize) {
    let needs_pieces = cfg!(target_arch = "x86_64")
        && (1..32).contains(&(to.addr().wrapping_sub(from.addr()) % 4096))
        && len <= to.addr().abs_diff(from.addr()).min(1 << 20);
    // SAFETY: the caller's promise. Pieces are within the ranges, which then do not overlap.
    unsafe {
        if !needs_pieces {
            return copy_opaquely(to, from, len);
        }
        for start in (0..len).step_by(PIECE) {
            copy_opaquely(to.add(start), from.add(start), PIECE.min(len - start));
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

#[cfg(test)]
mod tests {
    use super::{PIECE, copy};

    #[test]
    fn a_long_copy_is_a_memmove_at_any_distance() {
        let mut rng = fastrand::Rng::with_seed(1);
        let before: Vec<u8> = (0..8 * 4096).map(|_| rng.u8(..)).collect();
        for len in [PIECE + 1, 2 * PIECE, 4097, 4112, 9001] {
            for far in [1, 16, 31, 32, 4095, 4097, 4112, 3 * 4096 + 16, 4 * 4096 - 16] {
                for (to, from) in [(far, 0), (0, far)] {
                    let (mut expected, mut bytes) = (before.clone(), before.clone());
                    expected.copy_within(from..from + len, to);
                    let start = bytes.as_mut_ptr();
                    // SAFETY: `copy_within` has checked both ranges.
                    unsafe { copy(start.add(to), start.add(from), len) };
                    assert!(bytes == expected, "{len} bytes from {from} to {to}");
                }
            }
        }
    }
}
