//! What the primitives share: HCOMM's result codes, and turning arguments into Rust values.

use std::ffi::c_void;

use udma::hcomm::{Channel, DataType, ReduceOp, Stream, Transfer};
use udma::rma::Local;

use super::handles::with_stream;
use super::{batch_mode, timeouts};
use crate::boundary::{array, caught};
use crate::error::{Failed, Result, udma_result};

/// Runs the body of a primitive, and returns its `HcommResult`.
#[inline(always)]
pub(super) fn primitive(body: impl FnOnce() -> Result) -> i32 {
    caught(body).map_or_else(code, |()| 0)
}

/// The numbers are those of `hcomm_primitives.h`.
#[cold]
fn code(failed: Failed) -> i32 {
    match failed.code() {
        udma_result::UDMA_ERR_INVALID => 1,
        udma_result::UDMA_ERR_NULL => 2,
        udma_result::UDMA_ERR_UNSUPPORTED => 5,
        udma_result::UDMA_ERR_SYSTEM => 8,
        udma_result::UDMA_ERR_TIMEOUT => 9,
        udma_result::UDMA_ERR_DEVICE => 16,
        udma_result::UDMA_ERR_FAILED | udma_result::UDMA_ERR_PEER => 19,
        udma_result::UDMA_ERR_NO_MEMORY => 24,
        _ => 4,
    }
}

/// A primitive that adds tasks to a thread, with the calling OS thread's settings.
#[inline(always)]
pub(super) fn on_thread(thread: u64, body: impl FnOnce(&mut Stream) -> Result) -> i32 {
    primitive(
        #[inline(always)]
        || {
            with_stream(
                thread,
                #[inline(always)]
                |stream| {
                    batch_mode::enrol(thread, stream);
                    if stream.may_be_stalled() {
                        stream.set_room_timeout(timeouts::for_room());
                    }
                    body(stream)
                },
            )
        },
    )
}

/// The type, operator and length in bytes of a reduce.
#[inline]
pub(super) fn reduction(count: u64, data_type: u32, op: u32) -> Result<(DataType, ReduceOp, u64)> {
    let stranger = |value, name| {
        Failed::invalid(format_args!("{value} is not a usable {name}; use one of its constants"))
    };
    let data_type =
        DataType::from_repr(data_type).ok_or_else(|| stranger(data_type, "HcommDataType"))?;
    let op = ReduceOp::from_repr(op).ok_or_else(|| stranger(op, "HcommReduceOp"))?;
    // A length that saturates is refused with the memory that it describes.
    Ok((data_type, op, count.saturating_mul(data_type.bytes() as u64)))
}

/// The local memory `name`, which may be empty but not null.
///
/// # Safety
///
/// Unless it is refused, it must stay valid until its task is complete.
#[inline(always)]
pub(super) unsafe fn local(
    name: &'static str,
    start: *const c_void,
    len: u64,
) -> Result<Local<u8>> {
    let bytes = array(name, not_null(name, start)?.cast::<u8>(), len as usize)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { Local::borrowed(bytes.as_ptr()) })
}

#[inline(always)]
fn not_null(name: &str, pointer: *const c_void) -> Result<*const c_void> {
    if pointer.is_null() { Err(Failed::null(name)) } else { Ok(pointer) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Write,
    Read,
}

/// A transfer as C gives it, not yet checked.
#[derive(Clone, Copy)]
pub(super) struct Arguments {
    way: Way,
    dst: *const c_void,
    src: *const c_void,
    /// In bytes, or for a reduce in elements.
    len: u64,
    /// The type and the operator.
    reduce: Option<(u32, u32)>,
    notify: Option<u32>,
}

impl Arguments {
    /// # Safety
    ///
    /// As for [`local`], of the local side.
    #[inline(always)]
    pub(super) unsafe fn new(way: Way, dst: *const c_void, src: *const c_void, len: u64) -> Self {
        Self { way, dst, src, len, reduce: None, notify: None }
    }

    #[inline(always)]
    pub(super) fn reduce(self, data_type: u32, op: u32) -> Self {
        Self { reduce: Some((data_type, op)), ..self }
    }

    #[inline(always)]
    pub(super) fn notify(self, index: u32) -> Self {
        Self { notify: Some(index), ..self }
    }

    #[inline(always)]
    pub(super) fn parse(self, channel: &Channel) -> Result<Transfer> {
        let Self { way, dst, src, len, reduce, notify } = self;
        let reduce = reduce.map(|(data_type, op)| reduction(len, data_type, op)).transpose()?;
        let len = reduce.map_or(len, |(.., bytes)| bytes);
        let [near, far] = match way {
            Way::Write => [("src", src), ("dst", dst)],
            Way::Read => [("dst", dst), ("src", src)],
        };
        // SAFETY: the promise made to `new`.
        let near = unsafe { local(near.0, near.1, len) }?;
        let far = channel.locate(not_null(far.0, far.1)?.addr() as u64, len as usize)?;
        let mut transfer = match way {
            Way::Write => Transfer::write(far, near),
            Way::Read => Transfer::read(near, far),
        };
        if let Some((data_type, op, _)) = reduce {
            transfer = transfer.reduce_as(data_type, op);
        }
        Ok(notify.map_or(transfer, |index| transfer.notify(index as usize)))
    }
}
