//! Posting requests and receives.

use std::mem::MaybeUninit;

use udma::QueuePair;
use udma::queue::Batch;
use udma::sqe::{Opcode, Request};

use super::request::{SgeRoom, translate, udma_request, udma_sge};
use super::udma_queue;
use crate::boundary::{call, input, rare};
use crate::error::{Failed, Result, udma_result};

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

/// Posts a request with code that is specialised for it, if it is plain. Each copy is a whole call, so
/// that choosing one is a jump.
///
/// # Safety
///
/// The request must be as the header says.
#[inline(always)]
unsafe fn submit<P: Post>(ring: &mut P, request: &udma_request<'_>) -> udma_result {
    /// A copy for each of these opcodes, by its code.
    macro_rules! copies {
        ($inline:literal: $($opcode:ident),*) => {
            &const {
                let mut copies = [post_any::<P> as unsafe extern "C" fn(_, _) -> _; 32];
                $(copies[Opcode::$opcode as usize] =
                    post_plain::<P, { Opcode::$opcode as u32 }, $inline>;)*
                copies
            }
        };
    }
    let copies: &[_] = if request.is_plain(false) {
        copies!(false: Write, Read, WriteNotify, WriteAtomicAdd, WriteImm, Send, SendImm, Faa, Cas)
    } else if request.is_plain(true) {
        copies!(true: Write, WriteNotify, WriteAtomicAdd, WriteImm, Send, SendImm)
    } else {
        &[]
    };
    // SAFETY: the caller's promise.
    unsafe {
        match copies.get(request.opcode as usize) {
            Some(copy) => copy(ring, request),
            None => post_any(ring, request),
        }
    }
}

/// # Safety
///
/// As for [`submit`], of a plain request with this opcode.
unsafe extern "C" fn post_plain<P: Post, const OPCODE: u32, const INLINE: bool>(
    ring: &mut P,
    request: &udma_request<'_>,
) -> udma_result {
    let is_atomic = OPCODE == Opcode::Faa as u32 || OPCODE == Opcode::Cas as u32;
    let is_usual = if is_atomic {
        matches!(request.len, 4 | 8)
    } else {
        (1..=0xffff_ffff).contains(&request.len)
    };
    // SAFETY: the caller's promise.
    unsafe {
        if request.data.is_null() || !is_usual {
            rare();
            return post_any(ring, request);
        }
        call(
            #[inline(always)]
            || match (is_atomic, request.len) {
                (true, 8) => request.post_plain(OPCODE, INLINE, 8, ring),
                (true, _) => request.post_plain(OPCODE, INLINE, 4, ring),
                (false, len) => request.post_plain(OPCODE, INLINE, len, ring),
            },
        )
    }
}

/// # Safety
///
/// As for [`submit`].
#[inline(never)]
unsafe extern "C" fn post_any<P: Post>(ring: &mut P, request: &udma_request<'_>) -> udma_result {
    // SAFETY: the caller's promise.
    call(|| unsafe { ring.post(request.id, request.parse(&mut SgeRoom::default())?) })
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
    match (queue, request) {
        // SAFETY: the caller's promise.
        (Some(queue), Some(request)) => unsafe { submit(&mut queue.0, request) },
        (queue, _) => apart!((queue), {
            Failed::null(if queue.is_none() { "queue" } else { "request" }).code()
        }),
    }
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
                Failed::unless_ok(submit(&mut batch, request))?;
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
