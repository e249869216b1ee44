//! Two fences that act together as two `SeqCst` fences do, with the whole cost on one side.
//!
//! A full fence after each message would stall its sender until the slot's cache line had arrived.
//! Instead the rare sleeper has the kernel run a fence on every thread of the process.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use nix::libc::{
    MEMBARRIER_CMD_PRIVATE_EXPEDITED, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, SYS_membarrier,
    c_int, syscall,
};

use crate::shim::{IS_CHECKED, fence};

pub(super) struct Fences {
    /// False where the kernel or a sandbox lacks `membarrier`. Both are full fences then.
    is_asymmetric: bool,
}

impl Default for Fences {
    fn default() -> Self {
        static IS_REGISTERED: LazyLock<bool> = LazyLock::new(|| {
            !cfg!(miri) && !IS_CHECKED && membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
        });
        Self { is_asymmetric: *IS_REGISTERED }
    }
}

impl Fences {
    #[inline(always)]
    pub(super) fn light(&self) {
        if self.is_asymmetric { compiler_fence(SeqCst) } else { fence(SeqCst) }
    }

    /// Returns false if the kernel has refused, and nothing is ordered.
    pub(super) fn heavy(&self) -> bool {
        fence(SeqCst);
        !self.is_asymmetric || membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)
    }
}

fn membarrier(command: c_int) -> bool {
    // SAFETY: the call takes three integers, and touches no memory.
    unsafe { syscall(SYS_membarrier, command, 0, 0) == 0 }
}
