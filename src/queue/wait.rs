//! Waiting for completions: with a deadline, or on a descriptor.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout};

use super::group::Queue;
use super::patience::{Drowsy, EAGER_LOOKS};
use super::{Completion, Message, Patience, QueueGroup};
use crate::error::{Doing, Result};

/// What makes a group's descriptor readable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// A completion or a message.
    Any,
    /// A completion.
    Completion,
    /// A message.
    Message,
    /// A message that was sent as solicited, or a failed receive.
    Solicited,
}

impl QueueGroup {
    /// Waits for the next completion: spinning at first, then asleep.
    #[inline(always)]
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion> {
        match self.poll_one()? {
            Some(completion) => Ok(completion),
            None => self.wait_longer(timeout),
        }
    }

    fn wait_longer(&mut self, timeout: Duration) -> Result<Completion> {
        self.wait_for(Patience::new("a completion", timeout), Wake::Completion, |group| {
            let found = group.poll_one()?;
            if found.is_none() {
                // After each poll, since a full ring has no room to close its tail until then.
                group.close_buffer_tails();
            }
            Ok(found)
        })
        .map_err(|error| self.blame(error, None))
    }

    /// Waits for the next message: spinning at first, then asleep.
    #[inline(always)]
    pub fn wait_message(&mut self, timeout: Duration) -> Result<Message> {
        if self.messages.is_empty()
            && (0..EAGER_LOOKS).any(|_| self.receive_cq.look())
            && let Some(message) = self.poll_plain_message()
        {
            return Ok(message);
        }
        self.wait_message_longer(timeout)
    }

    fn wait_message_longer(&mut self, timeout: Duration) -> Result<Message> {
        self.wait_for(Patience::new("a message", timeout), Wake::Message, Self::poll_any_message)
    }

    #[inline(always)]
    pub(super) fn wait_for<T>(
        &mut self,
        mut patience: Patience,
        wake: Wake,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        loop {
            if let Some(found) = attempt(self)? {
                return Ok(found);
            }
            if let Some(drowsy) = patience.pause()? {
                self.sleep(wake, drowsy)?;
            }
        }
    }

    #[cold]
    fn sleep(&mut self, wake: Wake, drowsy: Drowsy) -> Result<()> {
        if drowsy.is_newly_long {
            self.log_long_wait(wake, drowsy.waited);
        }
        if !self.arm_rings(wake)? {
            return Ok(());
        }
        let Some(events) = self.event_fd() else {
            drowsy.nap();
            return Ok(());
        };
        let timeout = PollTimeout::try_from(drowsy.left.as_micros().div_ceil(1000));
        let mut watched = [PollFd::new(events, PollFlags::POLLIN)];
        match nix::poll::poll(&mut watched, timeout.unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(errno) => Err(errno).doing("wait for an event"),
        }
    }

    fn log_long_wait(&self, wake: Wake, waited: Duration) {
        let what = if wake == Wake::Completion { "completion" } else { "message" };
        if wake == Wake::Completion && self.queues.iter().any(|queue| queue.send.oldest().is_some())
        {
            tracing::warn!("no {what} for {waited:.0?}:\n{}", self.dump());
        } else {
            // Nothing is overdue: this may be a server with no work.
            tracing::debug!("no {what} for {waited:.0?}:\n{}", self.dump());
        }
    }

    /// The descriptor for epoll or an async runtime, unless the group was made without events.
    ///
    /// Poll until nothing is left; call [`Self::arm`]; if that returns true, wait for the
    /// descriptor to become readable; and repeat. Do not read from it.
    pub fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        self.control.event_fd()
    }

    /// Clears the descriptor and asks for it to become readable once more. Returns false if there
    /// is already something to poll, in which case it may not.
    pub fn arm(&mut self, wake: Wake) -> Result<bool> {
        self.close_buffer_tails();
        let (completions, messages) = wake.sides();
        let held = (completions && !self.completions.is_empty())
            || (messages && !self.messages.is_empty());
        Ok(self.arm_rings(wake)? && !held)
    }

    /// Arms the CQs, and returns whether they are still empty.
    fn arm_rings(&mut self, wake: Wake) -> Result<bool> {
        let raised = self.control.take_events()?;
        let (completions, messages) = wake.sides();
        let rings = [
            (&mut self.send_cq, completions, false),
            (&mut self.receive_cq, messages, wake == Wake::Solicited),
        ];
        let mut empty = true;
        for ((ring, wanted, solicited_only), raised) in rings.into_iter().zip(raised) {
            if raised {
                ring.acknowledged();
            }
            if wanted {
                ring.arm(solicited_only);
                empty &= !ring.look();
            }
        }
        // A CQE would tell more than an event does, so it goes first.
        if empty {
            self.queues.iter_mut().try_for_each(Queue::heed_suspension)?;
        }
        Ok(empty)
    }

    /// Makes sure of a CQE after each unsignalled buffer, or a waiter would never get it back.
    fn close_buffer_tails(&mut self) {
        for queue in self.queues.iter_mut().filter(|queue| queue.send.has_silent_buffer()) {
            queue.close_tail();
        }
    }
}

impl Wake {
    /// Whether completions count, and whether messages do.
    fn sides(self) -> (bool, bool) {
        (matches!(self, Self::Any | Self::Completion), self != Self::Completion)
    }
}
