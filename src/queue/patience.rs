//! How to pass the time in a wait: spin, then yield, then sleep.

use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::error::{Error, Result};

/// Looks with no spin hint between them, which would delay the sighting by tens of cycles.
pub(crate) const EAGER_LOOKS: u32 = 384;
/// Further looks before the clock is read: a few microseconds, which covers a running peer's answer.
const SPINS: u32 = 96;
/// How long to give the core away without sleeping, which would cost tens of microseconds to undo.
const YIELDING: Duration = Duration::from_micros(200);
/// The longest sleep where nothing can wake the waiter.
const LONGEST_NAP: Duration = Duration::from_millis(10);

/// A wait that lasts this long may be a hang.
const LONG: Duration = Duration::from_secs(5);

pub(crate) struct Patience {
    what: &'static str,
    timeout: Duration,
    spins: u32,
    since: Option<Instant>,
    is_long: bool,
}

/// A wait that has gone on long enough to sleep.
#[derive(Clone, Copy)]
pub(crate) struct Drowsy {
    pub(crate) waited: Duration,
    /// Set once in a wait, when it has lasted so long that the state is worth logging.
    pub(crate) is_newly_long: bool,
    /// The longest that the waiter may sleep.
    pub(crate) left: Duration,
}

impl Drowsy {
    /// A small share of the time waited so far, so that waking late adds little.
    pub(crate) fn nap_len(self) -> Duration {
        (self.waited / 8).min(LONGEST_NAP).min(self.left)
    }

    pub(crate) fn nap(self) {
        thread::sleep(self.nap_len());
    }
}

impl Patience {
    /// `what` is for the error.
    #[inline(always)]
    pub(crate) fn new(what: &'static str, timeout: Duration) -> Self {
        Self { what, timeout, spins: EAGER_LOOKS + SPINS, since: None, is_long: false }
    }

    /// For a waiter that has had its [`EAGER_LOOKS`].
    #[inline(always)]
    pub(crate) fn after_eager_looks(self) -> Self {
        Self { spins: SPINS, ..self }
    }

    /// For a waiter whose peer may need this very core.
    #[inline(always)]
    pub(crate) fn without_spinning(self) -> Self {
        Self { spins: 0, ..self }
    }

    /// Passes a moment, or says that it is time to sleep, or that the time is up.
    #[inline(always)]
    pub(crate) fn pause(&mut self) -> Result<Option<Drowsy>> {
        if self.spins == 0 {
            return self.pause_longer();
        }
        self.spins -= 1;
        if self.spins < SPINS {
            hint::spin_loop();
        }
        Ok(None)
    }

    #[cold]
    fn pause_longer(&mut self) -> Result<Option<Drowsy>> {
        let waited = self.since.get_or_insert_with(Instant::now).elapsed();
        if waited >= self.timeout {
            return Err(Error::timed_out(self.what, self.timeout));
        }
        if waited < YIELDING {
            thread::yield_now();
            return Ok(None);
        }
        let is_newly_long = waited >= LONG && !std::mem::replace(&mut self.is_long, true);
        let next = if self.is_long { self.timeout } else { self.timeout.min(LONG) };
        Ok(Some(Drowsy { waited, is_newly_long, left: next.saturating_sub(waited) }))
    }
}
