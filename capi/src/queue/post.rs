//! Posting requests and receives.

use std::mem::MaybeUninit;

use udma::sqe::{Opcode, Request};

use super::request::{SgeRoom, translate, udma_request, udma_sge};
use super::udma_queue;
use crate::boundary::{call, input};
use crate::error::{Result, udma_result};

/// # Safety
///
/// The request's pointers must be as the header says.
#[inline(always)]
unsafe fn submit(
    request: &udma_request<'_>,
    mut post: impl FnMut(Request<'_>) -> Result,
) -> Result {
    /// Out of line, so that the commonest requests get the registers.
    #[inline(never)]
    unsafe fn any(
        request: &udma_request<'_>,
        mut post: impl FnMut(Request<'_>) -> Result,
    ) -> Result {
        let mut room = SgeRoom::default();
        // SAFETY: the caller's promise.
        post(unsafe { request.parse(&mut room) }?)
    }
    // SAFETY: the caller's promise.
    unsafe {
        let plain = request.post_plain(&mut post)?;
        plain.map_or_else(|| any(request, post), Ok)
    }
}

/// Posts a request, and rings the doorbell.
///
/// Unless it is inline, its local side must stay valid until it has ended, and lie in a segment
/// unless the device `takes_any_memory`. It has ended when polling has yielded its completion or a
/// later one, or when the queue has been drained, flushed or destroyed. A time-out does not end it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_queue_post(
    queue: Option<&mut udma_queue>,
    request: Option<&udma_request<'_>>,
) -> udma_result {
    call(|| {
        given!(queue, request);
        // SAFETY: the caller's promise.
        unsafe {
            submit(
                request,
                #[inline(always)]
                |raw| Ok(queue.0.post_raw(request.id, raw)?),
            )
        }
    })
}

/// Posts `count` requests with one doorbell. It stops at the first that is refused, and even then
/// sets `posted` to the number that went before it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_queue_post_batch(
    queue: Option<&mut udma_queue>,
    requests: *const udma_request<'_>,
    count: usize,
    posted: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    call(|| {
        given!(posted);
        let posted = posted.write(0);
        given!(queue);
        let mut batch = queue.0.batch();
        // SAFETY: the caller's promise.
        unsafe {
            for request in input("requests", requests, count)? {
                submit(
                    request,
                    #[inline(always)]
                    |raw| Ok(batch.post_raw(request.id, raw)?),
                )?;
                *posted += 1;
            }
        }
        Ok(())
    })
}

/// Offers `count` ranges for the next message, which fills them in order. They must be as the local
/// side of a request, until polling has yielded the udma_message with this `id` or the queue has
/// been flushed or destroyed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_queue_post_receive(
    queue: Option<&mut udma_queue>,
    id: u64,
    sges: *const udma_sge,
    count: usize,
) -> udma_result {
    call(|| {
        given!(queue);
        let mut room = SgeRoom::default();
        // SAFETY: the caller's promise.
        Ok(unsafe {
            queue.0.post_receive_raw(id, translate(Opcode::Send, sges, count, &mut room)?)
        }?)
    })
}
