//! Posting requests and receives.

use std::mem::MaybeUninit;

use udma::QueuePair;
use udma::queue::Batch;
use udma::sqe::{Opcode, Request};

use super::request::{SgeRoom, translate, udma_request, udma_sge};
use super::udma_queue;
use crate::boundary::{call, input};
use crate::error::{Result, udma_result};

/// A queue, or a batch on one.
pub(super) trait Post {
    /// # Safety
    ///
    /// As for [`QueuePair::post_raw`].
    unsafe fn post(&mut self, id: u64, request: Request<'_>) -> Result;
}

macro_rules! posters {
    ($($poster:ty),*) => {$(
        impl Post for $poster {
            #[inline(always)]
            unsafe fn post(&mut self, id: u64, request: Request<'_>) -> Result {
                // SAFETY: the caller's promise.
                Ok(unsafe { self.post_raw(id, request) }?)
            }
        }
    )*};
}
posters!(QueuePair, Batch<'_>);

/// Posts a request with code that is specialised for its opcode, if it is plain.
///
/// # Safety
///
/// The request must be as the header says.
#[inline(always)]
unsafe fn submit(ring: &mut impl Post, request: &udma_request<'_>) -> Result {
    #[inline(never)]
    unsafe fn plain<const OPCODE: u32>(ring: &mut impl Post, request: &udma_request<'_>) -> Result {
        // SAFETY: the caller's promise.
        unsafe { request.post_plain(OPCODE, ring) }
    }

    #[inline(never)]
    unsafe fn any(ring: &mut impl Post, request: &udma_request<'_>) -> Result {
        let mut room = SgeRoom::default();
        // SAFETY: the caller's promise.
        unsafe { ring.post(request.id, request.parse(&mut room)?) }
    }

    macro_rules! specialised {
        ($($opcode:ident),*) => {
            // SAFETY: the caller's promise.
            unsafe {
                match request.opcode {
                    _ if !request.is_plain() => any(ring, request),
                    // The commonest is spared the call.
                    code if code == Opcode::Write as u32 => request.post_plain(code, ring),
                    $(code if code == Opcode::$opcode as u32 => {
                        plain::<{ Opcode::$opcode as u32 }>(ring, request)
                    })*
                    _ => any(ring, request),
                }
            }
        };
    }
    specialised!(Read, WriteNotify, WriteAtomicAdd, WriteImm, Send, SendImm, Faa, Cas)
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
        unsafe { submit(&mut queue.0, request) }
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
                submit(&mut batch, request)?;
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
