//! Several requests with one doorbell.
#![allow(unsafe_code)]

use super::Work;
use super::send::{Audience, SendQueue};
use super::stage::{Cursor, Stage};
use crate::error::{Rejected, Result};
use crate::memory::Buffer;
use crate::sqe::{Limits, Request};

/// Requests that share one doorbell, which rings when the batch is dropped.
///
/// A refused request leaves those before it in the batch. A batch that is forgotten posts nothing.
#[must_use = "an empty batch does nothing"]
pub struct Batch<'q> {
    queue: &'q mut SendQueue,
    cursor: Cursor,
    limits: Limits,
}

impl<'q> Batch<'q> {
    #[inline(always)]
    pub(super) fn new(queue: &'q mut SendQueue) -> Self {
        Self { cursor: queue.cursor.lend(), limits: queue.limits, queue }
    }

    #[inline(always)]
    fn stage(&mut self) -> Stage<'_> {
        let mut stage = self.queue.stage();
        (stage.cursor, stage.limits) = (&mut self.cursor, &self.limits);
        stage
    }
}

impl Batch<'_> {
    /// Adds a request, as [`QueuePair::post`](super::QueuePair::post) would post it.
    #[inline(always)]
    pub fn post(&mut self, work: Work<'_>) -> Result<(), Rejected<Option<Buffer>>> {
        work.stage(self.stage())
    }

    /// Adds a raw request, as [`QueuePair::post_raw`](super::QueuePair::post_raw) would post it.
    ///
    /// # Safety
    ///
    /// The contract of that call.
    #[inline(always)]
    pub unsafe fn post_raw(&mut self, id: u64, request: Request<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.stage().write(request, Audience::Caller, id, &mut None) }
    }

    /// Rings now, which says more plainly what dropping the batch does.
    #[inline(always)]
    pub fn ring(self) {}
}

impl Drop for Batch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let before = std::mem::replace(&mut self.queue.cursor, self.cursor);
        if self.cursor.pi != before.pi {
            self.queue.ring();
        }
    }
}
