//! What one client and the server share, besides their rings.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use parking_lot::Mutex;

use super::sleep::Sleeper;
use super::{Error, Result};
use crate::queue::Patience;
use crate::shim::AtomicBool;

/// The slots of each ring.
pub(super) const SLOTS: usize = 64;

#[derive(Default)]
pub(super) struct Link {
    /// Where the client sleeps until a request's slot is freed.
    pub(super) room: Sleeper,
    /// Where it sleeps until a reply comes, undisturbed by the requests before that one.
    pub(super) reply: Sleeper,
    /// The errors of the failed replies that are in the ring. They need not fit a message.
    pub(super) errors: Mutex<VecDeque<Error>>,
    is_closed: AtomicBool,
}

impl Link {
    /// Tells the client that nothing more will be served.
    pub(super) fn close(&self) {
        // Pairs with `is_closed`, after which the client must find every reply.
        self.is_closed.store(true, Release);
        self.room.wake();
        self.reply.wake();
    }

    #[inline(always)]
    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    /// The client waits, at one of this link's sleepers, for the server to make `is_ready` true.
    #[inline(always)]
    pub(super) fn wait(
        &self,
        sleeper: &Sleeper,
        timeout: Duration,
        mut is_ready: impl FnMut() -> bool,
    ) -> Result<()> {
        let mut patience = Patience::new("the message server", timeout);
        while !is_ready() {
            if self.is_closed() {
                return if is_ready() { Ok(()) } else { Err(Error::Disconnected) };
            }
            if let Some(drowsy) = patience.pause()? {
                sleeper.sleep_unless(drowsy.left, || is_ready() || self.is_closed());
            }
        }
        Ok(())
    }
}
