//! Notifies: binary flags, which the wait that sees them resets.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::Result;
use crate::queue::Patience;
use crate::rma::{self, Context};

/// The most notifies that a channel has in each direction.
pub const MAX_NOTIFIES: usize = 1024;
/// HCOMM's default for how long a wait for a notify may last.
pub const NOTIFY_TIMEOUT: Duration = Duration::from_secs(1836);

const AWAITED: &str = "a notify";

/// A notify within this process, between streams or between a stream and any other code. Clones are
/// the same notify.
///
/// It does not count: two records before one wait are one.
#[derive(Clone, Debug, Default)]
pub struct Notify(Arc<AtomicU64>);

impl Notify {
    /// One that is not set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets it now. Whoever takes it sees this thread's earlier writes.
    pub fn record(&self) {
        // A swap, unlike a store, also passes on what an earlier record that it merges with released.
        self.0.swap(1, Release);
    }

    /// Blocks until it is set, and resets it.
    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let mut patience = Patience::new(AWAITED, timeout);
        while !take(&self.0) {
            if let Some(drowsy) = patience.pause()? {
                drowsy.nap();
            }
        }
        Ok(())
    }

    pub(super) fn word(&self) -> &AtomicU64 {
        &self.0
    }
}

/// Resets a notify, and returns whether it was set.
#[inline]
pub(super) fn take(word: &AtomicU64) -> bool {
    let was_set = word.load(Relaxed) != 0 && word.swap(0, Acquire) != 0;
    // A device may have written it, which an acquiring swap alone does not order.
    crate::doorbell::barrier::consume();
    was_set
}

/// Waits until `look` finds something, for as long as `pe`, which sets the notify, is there.
pub(super) fn wait_for<T>(
    context: &mut Context,
    pe: usize,
    timeout: Duration,
    mut look: impl FnMut() -> Option<T>,
) -> Result<T> {
    context.set_timeout(Some(timeout));
    context.wait_for_pe(pe, |_| Ok(look())).map_err(|error| match error {
        rma::Error::Driver(crate::Error::TimedOut { after, .. }) if after == timeout => {
            crate::Error::timed_out(AWAITED, after).into()
        }
        other => other.into(),
    })
}
