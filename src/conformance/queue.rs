//! A queue pair that ends the case at any completion or message but the expected one.

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use super::stop::{Step, ensure, has_status, same};
use crate::{Buffer, Completion, Device, Message, QueueConfig, QueuePair, Status, Work};

/// A queue pair whose waits are bounded by the suite's time-out, and checked.
pub(super) struct Queue {
    pair: QueuePair,
    timeout: Duration,
}

impl Queue {
    pub(super) fn new(device: &Device, config: &QueueConfig) -> Step<Self> {
        Ok(Self { pair: device.queue_pair(config)?, timeout: config.timeout })
    }

    /// The next completion, which must be that of request `id`, with `status`.
    pub(super) fn ended(&mut self, id: u64, status: Status) -> Step<Completion> {
        let completion = self.pair.wait(self.timeout)?;
        same("the next request to end", completion.id, id)?;
        has_status(completion.opcode, completion.status, status).map(|()| completion)
    }

    /// The next message, which must be in receive `id`, with `status`.
    pub(super) fn received(&mut self, id: u64, status: Status) -> Step<Message> {
        let message = self.pair.wait_message(self.timeout)?;
        same("the next receive to end", message.id, id)?;
        has_status("a receive", message.status, status).map(|()| message)
    }

    /// Runs one request, which must end with `status`, and returns its buffer.
    pub(super) fn run_to(&mut self, work: Work<'_>, status: Status) -> Step<Option<Buffer>> {
        self.pair.post(work.id(0))?;
        Ok(self.ended(0, status)?.buffer)
    }

    /// Runs one request, which must succeed, and returns its buffer.
    pub(super) fn run(&mut self, work: Work<'_>) -> Step<Option<Buffer>> {
        self.run_to(work, Status::Success)
    }

    /// Posts requests with one doorbell, numbered from 0, and returns how many.
    pub(super) fn post_all<'w>(&mut self, works: impl IntoIterator<Item = Work<'w>>) -> Step<u64> {
        let mut batch = self.pair.batch();
        works.into_iter().try_fold(0, |id, work| Ok(batch.post(work.id(id)).map(|()| id + 1)?))
    }

    /// Runs requests with one doorbell, which must succeed in order, and returns their buffers.
    pub(super) fn run_all<'w>(
        &mut self,
        works: impl IntoIterator<Item = Work<'w>>,
    ) -> Step<Vec<Buffer>> {
        let ids = 0..self.post_all(works)?;
        ids.filter_map(|id| self.ended(id, Status::Success).map(|end| end.buffer).transpose())
            .collect()
    }

    /// Checks that nothing more has ended.
    pub(super) fn is_silent(&mut self) -> Step {
        ensure(self.pair.poll_one()?.is_none(), "there is a completion too many")?;
        ensure(self.pair.poll_message()?.is_none(), "there is a message too many")
    }
}

impl Deref for Queue {
    type Target = QueuePair;

    fn deref(&self) -> &QueuePair {
        &self.pair
    }
}

impl DerefMut for Queue {
    fn deref_mut(&mut self) -> &mut QueuePair {
        &mut self.pair
    }
}
