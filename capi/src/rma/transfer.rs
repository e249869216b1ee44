//! Put, get and reduce.

use std::ffi::c_void;

use udma::rma::{Local, Plain};

use super::route::{by_route, out_of_line, udma_route, unpack};
use super::signal::udma_signal;
use super::{on, symmetric, udma_rma};
use crate::boundary::{array, input, output};
use crate::error::{Result, udma_result};
use crate::value::operator;

/// [`with_type`] for the types that the device can reduce.
macro_rules! with_reducible {
    ($code:expr, $T:ident => $body:expr) => {
        with_type!($code, "reduce", {
            UDMA_I8: i8, UDMA_I16: i16, UDMA_I32: i32, UDMA_U8: u8, UDMA_U16: u16, UDMA_U32: u32,
            UDMA_F16: half::f16, UDMA_BF16: half::bf16, UDMA_F32: f32
        }, $T => $body)
    };
}

/// The local side of a non-blocking transfer.
///
/// # Safety
///
/// As for [`Local::borrowed`].
#[inline(always)]
pub(super) unsafe fn until_quiet<T: Plain>(local: *const c_void, count: usize) -> Result<Local<T>> {
    let values = array("local", local.cast::<T>(), count)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { Local::borrowed(values.as_ptr()) })
}

/// Copies `len` bytes from `local`, which is any memory, to a PE's copy of `remote`. It returns when
/// `local` is free again; the data has arrived after udma_quiet().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_put(
    rma: Option<&mut udma_rma>,
    remote: *mut c_void,
    local: *const c_void,
    len: usize,
    to: udma_route,
) -> udma_result {
    by_route!((rma, remote, local, len, to), rma, to, len, |context| {
        let remote = symmetric::<u8>(context, "remote", remote, len)?;
        // SAFETY: the header's contract.
        let local = unsafe { input("local", local.cast(), len) }?;
        Ok(context.put(remote, local, to)?)
    })
}

/// Starts a put. Like every `_nbi` transfer, it uses `local` until a quiet has returned without a
/// time-out or the context has ended; and it blocks if the device cannot use that memory as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_put_nbi(
    rma: Option<&mut udma_rma>,
    remote: *mut c_void,
    local: *const c_void,
    len: usize,
    to: udma_route,
) -> udma_result {
    by_route!((rma, remote, local, len, to), rma, to, |context| {
        let remote = symmetric::<u8>(context, "remote", remote, len)?;
        // SAFETY: the caller's promise.
        let local = unsafe { until_quiet(local, len) }?;
        Ok(context.put_nbi(remote, local, to)?)
    })
}

/// A put, and after its last byte a signal. An empty put still signals.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_put_signal(
    rma: Option<&mut udma_rma>,
    remote: *mut c_void,
    local: *const c_void,
    len: usize,
    signal: Option<&udma_signal>,
    to: udma_route,
) -> udma_result {
    by_route!((rma, remote, local, len, signal, to), rma, to, len, |context| {
        given!(signal);
        let remote = symmetric::<u8>(context, "remote", remote, len)?;
        // SAFETY: the header's contract.
        let local = unsafe { input("local", local.cast(), len) }?;
        // The commonest signal has a copy of its own, as in Rust.
        if let Some(signal) = signal.plain(context)? {
            return Ok(context.put_signal(remote, local, signal, to)?);
        }
        let signal = signal.parse(context)?;
        out_of_line(move || Ok(context.put_signal(remote, local, signal, to)?))
    })
}

/// Starts a put with a signal.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_put_signal_nbi(
    rma: Option<&mut udma_rma>,
    remote: *mut c_void,
    local: *const c_void,
    len: usize,
    signal: Option<&udma_signal>,
    to: udma_route,
) -> udma_result {
    on(rma, |context| {
        given!(signal);
        let remote = symmetric::<u8>(context, "remote", remote, len)?;
        // SAFETY: the caller's promise.
        let local = unsafe { until_quiet(local, len) }?;
        let signal = signal.parse(context)?;
        Ok(context.put_signal_nbi(remote, local, signal, unpack(to))?)
    })
}

/// Copies `len` bytes from a PE's copy of `remote` to `local`, which is any memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_get(
    rma: Option<&mut udma_rma>,
    local: *mut c_void,
    remote: *const c_void,
    len: usize,
    from: udma_route,
) -> udma_result {
    by_route!((rma, local, remote, len, from), rma, from, len, |context| {
        let remote = symmetric::<u8>(context, "remote", remote, len)?;
        // SAFETY: the header's contract.
        let local = unsafe { output("local", local.cast(), len) }?;
        Ok(context.get(local, remote, from)?)
    })
}

/// Starts a get, whose data has arrived after udma_quiet().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_get_nbi(
    rma: Option<&mut udma_rma>,
    local: *mut c_void,
    remote: *const c_void,
    len: usize,
    from: udma_route,
) -> udma_result {
    by_route!((rma, local, remote, len, from), rma, from, |context| {
        let remote = symmetric::<u8>(context, "remote", remote, len)?;
        // SAFETY: the caller's promise.
        let local = unsafe { until_quiet(local, len) }?;
        Ok(context.get_nbi(local, remote, from)?)
    })
}

/// A put that combines `count` elements of a udma_type into `remote` by a udma_reduce_op, each
/// element atomically.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_reduce(
    rma: Option<&mut udma_rma>,
    remote: *mut c_void,
    local: *const c_void,
    count: usize,
    r#type: u32,
    op: u32,
    to: udma_route,
) -> udma_result {
    on(rma, |context| {
        with_reducible!(r#type, T => {
            let remote = symmetric::<T>(context, "remote", remote, count)?;
            // SAFETY: the header's contract.
            let local = unsafe { input("local", local.cast(), count) }?;
            Ok(context.reduce(remote, local, operator(op)?, unpack(to))?)
        })
    })
}

/// Starts a reduce, with a signal after it unless `signal` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_reduce_nbi(
    rma: Option<&mut udma_rma>,
    remote: *mut c_void,
    local: *const c_void,
    count: usize,
    r#type: u32,
    op: u32,
    signal: Option<&udma_signal>,
    to: udma_route,
) -> udma_result {
    on(rma, |context| {
        let signal = signal.map(|signal| signal.parse(context)).transpose()?;
        with_reducible!(r#type, T => {
            let remote = symmetric::<T>(context, "remote", remote, count)?;
            // SAFETY: the caller's promise.
            let local = unsafe { until_quiet(local, count) }?;
            Ok(context.reduce_nbi(remote, local, operator(op)?, signal, unpack(to))?)
        })
    })
}

/// Starts a get that combines a PE's copy of `remote` into `local`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_get_reduce_nbi(
    rma: Option<&mut udma_rma>,
    local: *mut c_void,
    remote: *const c_void,
    count: usize,
    r#type: u32,
    op: u32,
    from: udma_route,
) -> udma_result {
    on(rma, |context| {
        with_reducible!(r#type, T => {
            let remote = symmetric::<T>(context, "remote", remote, count)?;
            // SAFETY: the caller's promise.
            let local = unsafe { until_quiet(local, count) }?;
            Ok(context.get_reduce_nbi(local, remote, operator(op)?, unpack(from))?)
        })
    })
}
