//! Bringing a device's failures to a caller that only polls, and so never takes its events.

use std::time::{Duration, Instant};

use super::QueueGroup;
use super::group::Queue;
use crate::error::{Error, Result};
use crate::provider::Group;

/// The empty polls between two looks at the clock.
const POLLS: u32 = 256;
/// The least time between two questions to the device, each of which may be a system call.
const INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Vigil {
    polls_left: u32,
    asked: Instant,
}

impl Vigil {
    pub(super) fn new() -> Self {
        Self { polls_left: POLLS, asked: Instant::now() }
    }
}

impl QueueGroup {
    /// Notes a poll that has found nothing.
    #[inline(always)]
    pub(super) fn found_nothing(&mut self) -> Result<()> {
        self.vigil.polls_left -= 1;
        if self.vigil.polls_left == 0 { self.ask_device() } else { Ok(()) }
    }

    #[cold]
    fn ask_device(&mut self) -> Result<()> {
        self.vigil.polls_left = POLLS;
        if self.vigil.asked.elapsed() < INTERVAL {
            return Ok(());
        }
        self.vigil.asked = Instant::now();
        self.control.check()?;
        // A CQE would tell more than an event does, so it goes first.
        if self.send_cq.has_entry() {
            return Ok(());
        }
        self.queues.iter_mut().try_for_each(Queue::heed_suspension)
    }
}

/// The device's own failure, if it has one, in place of what may only follow from it.
#[cold]
pub(super) fn root_cause(control: &mut dyn Group, symptom: Error) -> Error {
    control.check().err().unwrap_or(symptom)
}
