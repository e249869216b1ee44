//! Stopping a queue pair, flushing it, and making it ready again.

use std::borrow::BorrowMut;

use super::group::Queue;
use super::{QueueGroup, QueuePair, State};
use crate::cq::Status;
use crate::error::{Error, Result};

impl Queue {
    /// Moves the queue to the error state, unless it is already there.
    pub(super) fn stop(&mut self) -> Result<()> {
        if self.send.state == State::Ready {
            self.send.halt(State::Flushing);
            self.must_tell_device = true;
        }
        if self.must_tell_device {
            self.jetty.stop()?;
            self.must_tell_device = false;
            // Only now: a subscriber may panic, and the device may have had borrowed memory.
            tracing::debug!(queue = %self.send.id, "queue stopping");
        }
        Ok(())
    }

    /// Stops the queue for a caller that has an error of its own to report.
    #[cold]
    pub(super) fn abort(&mut self) {
        if let Err(error) = self.stop() {
            tracing::error!(queue = %self.send.id, %error, "cannot stop the queue");
        }
    }

    /// Stops a queue that the device has suspended without a CQE, and tells the waiter.
    pub(super) fn heed_suspension(&mut self) -> Result<()> {
        if self.send.state != State::Ready || !self.jetty.is_suspended() {
            return Ok(());
        }
        self.stop()?;
        Err(Error::Suspended { queue: self.send.id })
    }

    /// The device suspends a queue after some failures, and the requests behind would never end.
    #[cold]
    pub(super) fn after_failure(&mut self, status: Status) -> Result<()> {
        let suspended = self.config.stop_on_error || status == Status::AckTimeout;
        if suspended { self.stop() } else { Ok(()) }
    }
}

impl QueueGroup {
    /// Ends what a queue still holds, now that the device has said that it is done with it.
    #[cold]
    pub(super) fn finish_flush(&mut self, index: usize) -> Result<()> {
        let send = &mut self.queues[index].send;
        send.retire_until(send.pi(), Status::Flushed, &mut self.completions);
        send.halt(State::Stopped);
        self.choose_run();

        // Messages that arrived before the stop are not to be taken for flushed receives.
        let mut outcome = Ok(());
        for _ in 0..self.receive_cq.depth().get() {
            match self.next_message() {
                Ok(Some(message)) => self.messages.push_back(message),
                Ok(None) => break,
                Err(stray) => outcome = Err(stray),
            }
        }
        if let Some(receive) = &mut self.queues[index].receive {
            receive.flush(&mut self.messages);
        }
        outcome
    }
}

impl<G: BorrowMut<QueueGroup>> QueuePair<G> {
    /// Whether the queue takes requests, as far as polling has shown.
    pub fn state(&self) -> State {
        self.queue().send.state
    }

    /// Stops the queue and waits until each of its requests and receives has ended. Polling then
    /// yields them; those that were not known to be done are [`Status::Flushed`].
    pub fn flush(&mut self) -> Result<()> {
        if self.queue().foreign.is_some() {
            return Err(Error::Attached { queue: self.queue().send.id });
        }
        // Without this, unsignalled requests that are long done would be reported as flushed.
        self.queue_mut().close_tail();
        self.queue_mut().stop()?;
        self.settle("the queue to flush", |send| send.state == State::Stopped)
    }

    /// [Flushes](Self::flush) the queue, if that is still to do, and makes it ready again. Its
    /// address stays the same.
    pub fn recover(&mut self) -> Result<()> {
        self.flush()?;
        let queue = self.queue_mut();
        queue.jetty.restart()?;
        queue.send.restart();
        if let Some(receive) = &mut queue.receive {
            receive.restart();
        }
        tracing::debug!(queue = %queue.send.id, "queue ready again");
        Ok(())
    }
}
