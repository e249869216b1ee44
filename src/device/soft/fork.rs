//! Telling a forked child from the process that opened the device.
//!
//! A child has no device thread and may hold locks for ever, and its channels, lines and event
//! descriptors are still its parent's. So its hooks do nothing, and its control calls fail.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::offsets;
use crate::doorbell::Hook;
use crate::error::{Error, Result};
use crate::mapping::{Mapped, Mapping};

/// The process that opened a device.
pub(super) struct Opener {
    process: u32,
    /// 0 in a child. It spares a hook the system call that asks for the process id.
    mark: Mapped<AtomicU32>,
}

impl Opener {
    pub(super) fn new() -> Result<Self> {
        let page = Mapping::wiped_on_fork(offsets::MARK + size_of::<u32>())?;
        let mark = Mapped::<AtomicU32>::new(&page, offsets::MARK)?;
        mark.store(1, Relaxed);
        Ok(Self { process: std::process::id(), mark })
    }

    pub(super) fn is_forked(&self) -> bool {
        std::process::id() != self.process
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.is_forked() { Err(Error::Forked) } else { Ok(()) }
    }

    /// A hook that runs `turn` only in the opener.
    #[expect(clippy::unnecessary_wraps, reason = "a `Hook` is optional")]
    pub(super) fn hook(&self, mut turn: impl FnMut() + Send + 'static) -> Hook {
        let mark = self.mark.clone();
        Some(Box::new(move || {
            if mark.load(Relaxed) != 0 {
                turn();
            }
        }))
    }
}
