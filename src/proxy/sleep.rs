//! Sleeping until another thread has news, with no wake-up lost.
//!
//! The sleeper stores its mark and then looks for news; the waker stores its news and then looks
//! for the mark. With a fence between each store and look, at least one sees the other's store.
//! The sleeper holds the lock from its mark until it waits, so a waker that has seen the mark
//! cannot notify too early.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::fence::Fences;
use crate::shim::{AtomicBool, Condvar, Mutex};

/// Where one thread sleeps, and any other wakes it. Alone in its cache lines, as wakers read it
/// after every message.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Sleeper {
    is_asleep: AtomicBool,
    fences: Fences,
    lock: Mutex<()>,
    bell: Condvar,
}

impl Sleeper {
    /// Sleeps for at most `limit`, unless there is news. It may return for no reason.
    #[cold]
    pub(super) fn sleep_unless(&self, limit: Duration, has_news: impl FnOnce() -> bool) {
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_asleep.store(true, Relaxed);
        if self.fences.heavy() && !has_news() {
            drop(self.bell.wait_timeout(guard, limit));
        }
        self.is_asleep.store(false, Relaxed);
    }

    /// Call this after storing news.
    #[inline(always)]
    pub(super) fn wake(&self) {
        self.fences.light();
        if self.is_asleep.load(Relaxed) {
            self.notify();
        }
    }

    #[cold]
    fn notify(&self) {
        let guard = self.lock.lock();
        // This spares the messages that follow a system call each.
        self.is_asleep.store(false, Relaxed);
        drop(guard);
        self.bell.notify_one();
    }
}
