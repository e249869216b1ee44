//! Completions and messages: polling for them, and waiting.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::time::Duration;

use udma::cq::Arrival;
use udma::{Completion, Message, Status, Wake};
use zerocopy::TryFromBytes;

use super::udma_queue;
use crate::boundary::{answer, call, member, output};
use crate::device::udma_eid;
use crate::error::{Failed, Result, status_code, udma_result};

/// How a request or a receive ended: the device's status byte, then its substatus byte. A device at
/// fault may report a pair that is not listed.
#[repr(C)]
pub enum udma_status {
    /// It was carried out.
    UDMA_STATUS_SUCCESS = 0x000,
    /// The device does not know the operation.
    UDMA_STATUS_UNSUPPORTED_OPCODE = 0x100,
    /// A length is beyond the device's limit, or a message is longer than its receive.
    UDMA_STATUS_LOCAL_LENGTH = 0x201,
    /// Local memory is not registered.
    UDMA_STATUS_LOCAL_ACCESS = 0x202,
    /// The peer answered with the wrong number of bytes.
    UDMA_STATUS_REMOTE_RESPONSE_LENGTH = 0x203,
    /// Local memory is corrupt.
    UDMA_STATUS_LOCAL_DATA_POISON = 0x204,
    /// The peer refused the operation, as it does a message that is longer than its receive.
    UDMA_STATUS_REMOTE_UNSUPPORTED_REQUEST = 0x301,
    /// A wrong token, a missing right, a range outside the segment, or a released segment.
    UDMA_STATUS_REMOTE_ACCESS_ABORT = 0x302,
    /// Remote memory is corrupt.
    UDMA_STATUS_REMOTE_DATA_POISON = 0x304,
    /// The peer posted no receive in time.
    UDMA_STATUS_RNR_RETRY_EXCEEDED = 0x400,
    /// The peer is gone or out of reach. The request may have taken effect.
    UDMA_STATUS_ACK_TIMEOUT = 0x500,
    /// The queue stopped before the request was known to be done. It may have taken effect.
    UDMA_STATUS_FLUSHED = 0x600,
}

#[inline(always)]
fn status(status: Status) -> u32 {
    u16::from_be_bytes(status.codes().into()).into()
}

/// The end of a request. A queue's completions come in posting order.
#[repr(C)]
pub struct udma_completion {
    /// The request's `id`.
    pub id: u64,
    /// Its udma_opcode.
    pub opcode: u32,
    /// A udma_status.
    pub status: u32,
}

impl From<Completion> for udma_completion {
    #[inline(always)]
    fn from(done: Completion) -> Self {
        Self { id: done.id, opcode: done.opcode as u32, status: status(done.status) }
    }
}

/// The end of a receive.
#[repr(C)]
pub struct udma_message {
    /// The receive's `id`.
    pub id: u64,
    /// The sender's udma_opcode.
    pub opcode: u32,
    /// A udma_status. On a failure only this and `id` mean anything.
    pub status: u32,
    /// The bytes received; for UDMA_OP_WRITE_IMM, the bytes written to the segment.
    pub len: usize,
    /// The sender's `value[0]`, if its opcode has an immediate, or else 0.
    pub immediate: u64,
    /// The sender's port.
    pub sender_eid: udma_eid,
    /// The `id` of the sender's queue.
    pub sender_queue: u32,
}

impl From<Message> for udma_message {
    #[inline(always)]
    fn from(message: Message) -> Self {
        Self {
            id: message.id,
            opcode: message.arrival.opcode() as u32,
            status: status(message.status),
            len: message.len,
            immediate: match message.arrival {
                Arrival::SendImm(immediate) | Arrival::WriteImm(immediate) => immediate,
                Arrival::Send | Arrival::SendInv(_) => 0,
            },
            sender_eid: message.sender_eid.into(),
            sender_queue: message.sender_queue.get(),
        }
    }
}

/// What makes a queue's descriptor readable.
#[derive(TryFromBytes)]
#[repr(C)]
pub enum udma_wake {
    /// A completion or a message.
    UDMA_WAKE_ANY,
    /// A completion.
    UDMA_WAKE_COMPLETION,
    /// A message.
    UDMA_WAKE_MESSAGE,
    /// A message that was sent with UDMA_SOLICITED, or a failed receive.
    UDMA_WAKE_SOLICITED,
}

/// Turns a udma_status into a result, and a failure's name and likely cause into the last error.
#[unsafe(no_mangle)]
pub extern "C" fn udma_status_check(status: u32) -> udma_result {
    call(|| match status.to_be_bytes() {
        [0, 0, 0, 0] => Ok(()),
        [0, 0, code, subcode] => {
            let status = Status::from_codes(code, subcode);
            Err(Failed::new(status_code(status), status))
        }
        _ => Err(Failed::invalid(format_args!("{status} is not a udma_status; pass a `status`"))),
    })
}

/// Takes up to `limit` completions, and gives how many: 0 only if none is ready. It never blocks.
/// Polling is also what frees room in the send ring.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_queue_poll(
    queue: Option<&mut udma_queue>,
    completions: *mut MaybeUninit<udma_completion>,
    limit: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    answer(out, || {
        given!(queue);
        // SAFETY: the header's contract.
        let mut next = unsafe { output("completions", completions, limit) }?.as_mut_ptr();
        Ok(queue.0.poll(
            limit,
            #[inline(always)]
            // SAFETY: a poll yields at most `limit`.
            |done| unsafe {
                (*next).write(done.into());
                next = next.add(1);
            },
        )?)
    })
}

/// Waits for the next completion: spinning at first, then asleep.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_wait(
    queue: Option<&mut udma_queue>,
    timeout_ns: u64,
    out: Option<&mut MaybeUninit<udma_completion>>,
) -> udma_result {
    #[inline(never)]
    fn wait(
        queue: &mut udma_queue,
        timeout_ns: u64,
        out: &mut MaybeUninit<udma_completion>,
    ) -> Result {
        out.write(queue.0.wait(Duration::from_nanos(timeout_ns))?.into());
        Ok(())
    }
    call(|| {
        given!(out, queue);
        match queue.0.poll(
            1,
            #[inline(always)]
            |done| _ = out.write(done.into()),
        )? {
            0 => wait(queue, timeout_ns, out),
            _ => Ok(()),
        }
    })
}

/// Takes the next message into `message` if one has arrived, and gives whether one had.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_poll_message(
    queue: Option<&mut udma_queue>,
    message: Option<&mut MaybeUninit<udma_message>>,
    out: Option<&mut MaybeUninit<bool>>,
) -> udma_result {
    answer(out, || {
        given!(queue, message);
        Ok(queue.0.poll_message()?.map(|arrived| message.write(arrived.into())).is_some())
    })
}

/// Waits for the next message: spinning at first, then asleep.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_wait_message(
    queue: Option<&mut udma_queue>,
    timeout_ns: u64,
    out: Option<&mut MaybeUninit<udma_message>>,
) -> udma_result {
    answer(out, || {
        given!(queue);
        Ok(queue.0.wait_message(Duration::from_nanos(timeout_ns))?.into())
    })
}

/// The queue's descriptor for poll(2) or epoll. Do not read or close it.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_event_fd(
    queue: Option<&udma_queue>,
    out: Option<&mut MaybeUninit<c_int>>,
) -> udma_result {
    answer(out, || {
        given!(queue);
        queue.0.event_fd().map(|fd| fd.as_raw_fd()).ok_or_else(|| {
            let message = "this queue has no descriptor; poll it, or use udma_queue_wait";
            Failed::new(udma_result::UDMA_ERR_UNSUPPORTED, message)
        })
    })
}

/// Clears the descriptor, and asks for it to become readable at the next udma_wake of this kind.
/// Gives whether to sleep on it: false if there is already something to poll.
#[unsafe(no_mangle)]
pub extern "C" fn udma_queue_arm(
    queue: Option<&mut udma_queue>,
    wake: u32,
    out: Option<&mut MaybeUninit<bool>>,
) -> udma_result {
    answer(out, || {
        given!(queue);
        Ok(queue.0.arm(match member(wake)? {
            udma_wake::UDMA_WAKE_ANY => Wake::Any,
            udma_wake::UDMA_WAKE_COMPLETION => Wake::Completion,
            udma_wake::UDMA_WAKE_MESSAGE => Wake::Message,
            udma_wake::UDMA_WAKE_SOLICITED => Wake::Solicited,
        })?)
    })
}

#[cfg(test)]
mod tests {
    use super::udma_status::*;
    use super::*;

    #[test]
    fn the_constants_are_the_defined_statuses() {
        let constants = [
            UDMA_STATUS_SUCCESS,
            UDMA_STATUS_UNSUPPORTED_OPCODE,
            UDMA_STATUS_LOCAL_LENGTH,
            UDMA_STATUS_LOCAL_ACCESS,
            UDMA_STATUS_REMOTE_RESPONSE_LENGTH,
            UDMA_STATUS_LOCAL_DATA_POISON,
            UDMA_STATUS_REMOTE_UNSUPPORTED_REQUEST,
            UDMA_STATUS_REMOTE_ACCESS_ABORT,
            UDMA_STATUS_REMOTE_DATA_POISON,
            UDMA_STATUS_RNR_RETRY_EXCEEDED,
            UDMA_STATUS_ACK_TIMEOUT,
            UDMA_STATUS_FLUSHED,
        ];
        assert_eq!(constants.map(|constant| constant as u32), Status::DEFINED.map(status));
    }
}
