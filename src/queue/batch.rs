//! Several requests with one doorbell.
#![allow(unsafe_code)]

use super::Work;
use super::send::{Audience, SendQueue};
use crate::error::{Rejected, Result};
use crate::memory::Buffer;
use crate::sqe::Request;

/// Requests that share one doorbell, which rings when the batch is dropped.
///
/// A refused request leaves those before it in the batch.
#[must_use = "an empty batch does nothing"]
pub struct Batch<'q>(pub(super) &'q mut SendQueue);

impl Batch<'_> {
    /// Adds a request, as [`QueuePair::post`](super::QueuePair::post) would post it.
    #[inline(always)]
    pub fn post(&mut self, work: Work<'_>) -> Result<(), Rejected<Option<Buffer>>> {
        work.stage(self.0)
    }

    /// Adds a raw request, as [`QueuePair::post_raw`](super::QueuePair::post_raw) would post it.
    ///
    /// # Safety
    ///
    /// The contract of that call.
    #[inline(always)]
    pub unsafe fn post_raw(&mut self, id: u64, request: Request<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.stage(request, Audience::Caller, id, &mut None) }
    }

    /// Rings now, which says more plainly what dropping the batch does.
    #[inline(always)]
    pub fn ring(self) {}
}

impl Drop for Batch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.ring_if_staged();
    }
}
