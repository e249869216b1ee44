//! Barriers between the CPU and a device, named for their purpose.
//!
//! x86-64 keeps stores in order, and loads in order, even towards devices, so there the compiler
//! alone must be held back. On aarch64 a device is in the outer shareable domain, which an atomic
//! fence does not reach.

use std::arch::asm;

use crate::sqe::Block;

macro_rules! barrier {
    ($(#[$doc:meta])* $vis:vis $name:ident, x86_64: $x86_64:literal, aarch64: $aarch64:literal
        $(, model: $order:ident)?) => {
        $(#[$doc])*
        #[inline(always)]
        $vis fn $name() {
            $(if crate::shim::IS_CHECKED {
                crate::shim::fence(std::sync::atomic::Ordering::$order);
            })?
            // SAFETY: a barrier has no operands and changes no memory.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                asm!($x86_64, options(nostack, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                asm!($aarch64, options(nostack, preserves_flags));
            }
        }
    };
}

barrier! {
    /// Between writing entries and ringing for them. Without it the device may fetch stale bytes.
    pub(crate) publish, x86_64: "", aarch64: "dmb oshst"
}

barrier! {
    /// After seeing a CQE's owner bit, which the device writes last. Without it the rest of the
    /// CQE, or the data that it announces, may be read as it was before.
    ///
    /// Also before giving entries back: without it the device may overwrite one still being read.
    pub consume, x86_64: "", aarch64: "dmb oshld"
}

barrier! {
    /// Between arming a CQ and looking at it once more; the device writes a CQE and then looks at
    /// the arm. Without it each may miss the other, and the event is lost.
    pub(crate) armed, x86_64: "mfence", aarch64: "dmb osh", model: SeqCst
}

barrier! {
    /// Between looks at a word that another core will write. Without it x86-64 runs many looks
    /// ahead, and has to undo them when the word changes. A spin hint can take far longer.
    pub(crate) look_again, x86_64: "lfence", aarch64: ""
}

/// Starts to fetch the cache line of `place`.
#[inline(always)]
pub(crate) fn prefetch<T>(place: &T) {
    // SAFETY: a prefetch changes no memory and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) place, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) place, options(nostack, preserves_flags, readonly));
    }
}

/// Starts to take over the cache line of `place`, so that a store to it holds up no later barrier.
#[inline(always)]
pub(crate) fn prefetch_for_write<T>(place: &T) {
    // SAFETY: a prefetch changes no memory and never faults.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetchw [{}]", in(reg) place, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pstl1keep, [{}]", in(reg) place, options(nostack, preserves_flags, readonly));
    }
}

/// Writes a block to a device page in one burst.
///
/// # Safety
///
/// `window` must be a writable, 64-byte aligned block.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) unsafe fn burst(window: *mut Block, block: &Block, _: super::Burst) {
    // SAFETY: the caller's promise. The fences keep a write-combining page in order with the ring
    // before it and with any doorbell after it.
    unsafe {
        asm!("sfence", options(nostack, preserves_flags));
        for (index, &word) in block.0.iter().enumerate() {
            window.cast::<u64>().add(index).write_volatile(word);
        }
        asm!("sfence", options(nostack, preserves_flags));
    }
}

/// Writes a block to a device page in one burst.
///
/// # Safety
///
/// `window` must be a writable, 64-byte aligned block that accepts this kind of store.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub(super) unsafe fn burst(window: *mut Block, block: &Block, kind: super::Burst) {
    let [x0, x1, x2, x3, x4, x5, x6, x7] = block.0;
    // SAFETY: the caller's promise; each register that is used is declared.
    unsafe {
        match kind {
            super::Burst::Vector => asm!(
                "ld1 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{block}]",
                "st1 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{window}]",
                block = in(reg) block, window = in(reg) window,
                out("v0") _, out("v1") _, out("v2") _, out("v3") _,
                options(nostack, preserves_flags),
            ),
            super::Burst::St64b => asm!(
                ".arch_extension ls64",
                "st64b x0, [{window}]",
                window = in(reg) window,
                in("x0") x0, in("x1") x1, in("x2") x2, in("x3") x3,
                in("x4") x4, in("x5") x5, in("x6") x6, in("x7") x7,
                options(nostack, preserves_flags),
            ),
        }
    }
}
