//! Buffers: private registered memory, whose transfers never block and end one by one.

use std::ffi::c_void;
use std::mem::{self, MaybeUninit};

use udma::rma::{self, Pending, Sym};
use udma::{Buffer, Rejected};

use super::route::{udma_route, unpack};
use super::{on, symmetric, udma_rma};
use crate::boundary::{answer, end};
use crate::device::udma_device;
use crate::error::{Failed, Result, udma_result};

/// Private, registered memory. A transfer of it does not block on any device, and can be awaited
/// alone. Until then, leave its bytes to the device.
pub enum udma_buffer {
    /// The caller has it.
    Idle(Buffer),
    /// A context has it.
    Flying(Pending<Buffer>),
    /// A context keeps it, since the device may still use it.
    Lost,
}

type Refusal = Rejected<Option<Buffer>, rma::Error>;

impl udma_buffer {
    #[cold]
    fn misused(&self) -> Failed {
        Failed::invalid(match self {
            Self::Idle(_) => "the buffer is not in flight; start a transfer first",
            Self::Flying(_) => "the buffer is in flight; call udma_buffer_wait first",
            Self::Lost => "the device kept the buffer after a failure; destroy it",
        })
    }

    /// Takes the state that `step` leaves.
    fn change(&mut self, step: impl FnOnce(Self) -> Result<Self, Refusal>) -> Result {
        *self = step(mem::replace(self, Self::Lost)).map_err(|Rejected { error, returned }| {
            *self = returned.map_or(Self::Lost, Self::Idle);
            error
        })?;
        Ok(())
    }

    fn lend(
        &mut self,
        context: &mut udma_rma,
        remote: *const c_void,
        start: impl FnOnce(&mut udma_rma, Sym<u8>, Buffer) -> Result<Pending<Buffer>, Refusal>,
    ) -> Result {
        let Self::Idle(buffer) = self else { return Err(self.misused()) };
        let remote = symmetric(context, "remote", remote, buffer.len())?;
        self.change(|state| match state {
            Self::Idle(buffer) => start(context, remote, buffer).map(Self::Flying),
            other => Ok(other),
        })
    }
}

/// Allocates a zeroed buffer, aligned to 64 bytes, for the contexts on `device`.
#[unsafe(no_mangle)]
pub extern "C" fn udma_buffer_create(
    device: Option<&udma_device>,
    len: usize,
    out: Option<&mut MaybeUninit<Box<udma_buffer>>>,
) -> udma_result {
    answer(out, || {
        given!(device);
        Ok(Box::new(udma_buffer::Idle(device.inner.buffer(len)?)))
    })
}

/// The address of a buffer that is not in flight. It never changes.
#[unsafe(no_mangle)]
pub extern "C" fn udma_buffer_data(
    buffer: Option<&mut udma_buffer>,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> udma_result {
    answer(out, || {
        given!(buffer);
        let udma_buffer::Idle(bytes) = buffer else { return Err(buffer.misused()) };
        Ok(bytes.as_mut_ptr().cast())
    })
}

/// Starts a put of a whole buffer.
#[unsafe(no_mangle)]
pub extern "C" fn udma_put_buffer(
    rma: Option<&mut udma_rma>,
    remote: *mut c_void,
    buffer: Option<&mut udma_buffer>,
    to: udma_route,
) -> udma_result {
    on(rma, |context| {
        given!(buffer);
        buffer.lend(context, remote, |context, far, near| context.put_buffer(far, near, unpack(to)))
    })
}

/// Starts a get into a whole buffer.
#[unsafe(no_mangle)]
pub extern "C" fn udma_get_buffer(
    rma: Option<&mut udma_rma>,
    buffer: Option<&mut udma_buffer>,
    remote: *const c_void,
    from: udma_route,
) -> udma_result {
    on(rma, |context| {
        given!(buffer);
        let from = unpack(from);
        buffer.lend(context, remote, |context, far, near| context.get_buffer(near, far, from))
    })
}

/// Whether a buffer's transfer has ended, so that udma_buffer_wait() will not block.
#[unsafe(no_mangle)]
pub extern "C" fn udma_buffer_is_done(
    rma: Option<&mut udma_rma>,
    buffer: Option<&udma_buffer>,
    out: Option<&mut MaybeUninit<bool>>,
) -> udma_result {
    answer(out, || {
        given!(rma, buffer);
        let udma_buffer::Flying(pending) = buffer else { return Err(buffer.misused()) };
        Ok(rma.is_done(pending)?)
    })
}

/// Waits for a buffer's transfer, on the context that started it. After a failure the buffer is
/// usable only if udma_buffer_data() succeeds.
#[unsafe(no_mangle)]
pub extern "C" fn udma_buffer_wait(
    rma: Option<&mut udma_rma>,
    buffer: Option<&mut udma_buffer>,
) -> udma_result {
    on(rma, |context| {
        given!(buffer);
        let udma_buffer::Flying(_) = buffer else { return Err(buffer.misused()) };
        buffer.change(|state| match state {
            udma_buffer::Flying(pending) => context.reclaim(pending).map(udma_buffer::Idle),
            other => Ok(other),
        })
    })
}

/// Ends a buffer. If it is in flight, its memory is freed when its context ends.
#[unsafe(no_mangle)]
pub extern "C" fn udma_buffer_destroy(buffer: Option<Box<udma_buffer>>) -> udma_result {
    end(buffer)
}
