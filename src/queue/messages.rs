//! Polling for messages: from receive CQEs to the caller.

use tracing::Level;
use tracing::level_filters::LevelFilter;

use super::poll::stray;
use super::vigil::root_cause;
use super::{Message, QueueGroup};
use crate::cq::layout::Head;
use crate::cq::{Arrival, Status};
use crate::error::Result;

impl QueueGroup {
    /// The next message, if one has arrived. It never blocks.
    #[inline(always)]
    pub fn poll_message(&mut self) -> Result<Option<Message>> {
        if self.messages.is_empty() && !self.receive_cq.look() {
            return self.found_nothing().map(|()| None);
        }
        match self.poll_plain_message() {
            Some(message) => Ok(Some(message)),
            None => self.poll_any_message(),
        }
    }

    /// The next message, if it is in the ring and is a plain send that arrived whole.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn poll_plain_message(&mut self) -> Option<Message> {
        const KIND: u64 = Head::new()
            .with_receive(true)
            .with_opcode(0b111)
            .with_status(u8::MAX)
            .with_substatus(u8::MAX)
            .into_bits();
        const PLAIN: u64 = Head::new().with_receive(true).into_bits();
        let cqe = self.receive_cq.peek()?;
        let head = { cqe.head }.into_bits();
        if head & KIND != PLAIN
            || !self.messages.is_empty()
            || LevelFilter::current() >= Level::TRACE
        {
            return None;
        }
        let index = self.find(cqe.local_id())?;
        let message = self.queues.get_mut(index)?.receive.as_mut()?.settle::<true>(&cqe)?;
        self.receive_cq.advance(1);
        Some(message)
    }

    #[inline(never)]
    pub(super) fn poll_any_message(&mut self) -> Result<Option<Message>> {
        if let Some(message) = self.messages.pop_front() {
            return Ok(Some(message));
        }
        if self.receive_cq.look() {
            self.next_message()
        } else {
            self.found_nothing().map(|()| None)
        }
    }

    #[inline(always)]
    pub(super) fn next_message(&mut self) -> Result<Option<Message>> {
        let Some(cqe) = self.receive_cq.pop() else { return Ok(None) };
        tracing::trace!(queue = %cqe.local_id(), slot = { cqe.head }.entry_idx(), status = cqe.status().name(), len = { cqe.byte_count }, "receive CQE");
        let queue = self.find(cqe.local_id()).and_then(|index| self.queues[index].receive.as_mut());
        let mut message = queue
            .and_then(|queue| queue.settle::<false>(&cqe))
            .ok_or_else(|| root_cause(&mut *self.control, stray(&cqe)))?;
        if let (Arrival::SendInv(key), Status::Success) = (message.arrival, message.status)
            && !self.provider.invalidate(key)
        {
            message.status = Status::LocalAccess;
        }
        Ok(Some(message))
    }
}
