//! Symmetric memory. These calls are collective, and are made on a rank's first context.

use std::alloc::Layout;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use udma::rma::{Rma, Sym};

use super::{symmetric, udma_rma};
use crate::boundary::{answer, array, call};
use crate::error::{Failed, Result, udma_result};

fn address(rma: &Rma, bytes: Sym<u8>) -> Result<*mut c_void> {
    Ok(rma.heap().view(bytes)?.as_ptr().cast())
}

/// Allocates `len` zeroed bytes at the same place in every rank's heap, aligned for any type. This
/// is collective, and ends in a barrier. Every rank must make the same collective calls, in the
/// same order, with the same arguments and on its first context.
#[unsafe(no_mangle)]
pub extern "C" fn udma_alloc(
    rma: Option<&mut udma_rma>,
    len: usize,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> udma_result {
    udma_alloc_aligned(rma, len, align_of::<u128>(), true, out)
}

/// udma_alloc() with an alignment of up to a page. Unless the bytes are to be `zeroed`, they hold
/// whatever was last there, and no page is touched.
#[unsafe(no_mangle)]
pub extern "C" fn udma_alloc_aligned(
    rma: Option<&mut udma_rma>,
    len: usize,
    alignment: usize,
    zeroed: bool,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> udma_result {
    answer(out, || {
        given!(rma);
        let rma = rma.first()?;
        let layout = Layout::from_size_align(len, alignment).map_err(|_| {
            Failed::invalid(format_args!(
                "cannot allocate {len} bytes aligned to {alignment}; give a length below 2^63 and a power of two"
            ))
        })?;
        let bytes = rma.alloc_bytes(layout, zeroed)?;
        address(rma, bytes)
    })
}

/// The length, rounded up, of the allocation that starts at `start`. This is not collective.
#[unsafe(no_mangle)]
pub extern "C" fn udma_allocation_len(
    rma: Option<&mut udma_rma>,
    start: *const c_void,
    out: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    answer(out, || {
        given!(rma);
        let place = symmetric::<u8>(rma, "start", start, 0)?;
        rma.first()?.allocation(place).map(Sym::len).ok_or_else(|| {
            Failed::invalid(format_args!(
                "{start:p} is not the start of an allocation; pass what udma_alloc gave"
            ))
        })
    })
}

/// Frees an allocation. This is collective, and begins with a barrier.
#[unsafe(no_mangle)]
pub extern "C" fn udma_free(rma: Option<&mut udma_rma>, start: *mut c_void) -> udma_result {
    call(|| {
        given!(rma);
        let place = symmetric::<u8>(rma, "start", start, 0)?;
        Ok(rma.first()?.free(place)?)
    })
}

/// Adds a zeroed symmetric segment beside the heap, for as long as that lasts. This is collective.
#[unsafe(no_mangle)]
pub extern "C" fn udma_add_segment(
    rma: Option<&mut udma_rma>,
    len: usize,
    out: Option<&mut MaybeUninit<*mut c_void>>,
) -> udma_result {
    answer(out, || {
        given!(rma);
        let rma = rma.first()?;
        let bytes = rma.add_segment(len)?;
        address(rma, bytes)
    })
}

/// Makes each rank's `pages`, such as those of its static variables, a symmetric segment for as
/// long as the heap lasts. They must be equally long on every rank, and as for
/// udma_segment_adopt(). This is collective.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_adopt(
    rma: Option<&mut udma_rma>,
    pages: *mut c_void,
    len: usize,
) -> udma_result {
    call(|| {
        given!(rma);
        let (rma, pages) = (rma.first()?, array("pages", pages.cast(), len)?);
        // SAFETY: the caller's promise.
        Ok(unsafe { rma.adopt(pages) }.map(drop)?)
    })
}

/// Whether `len` bytes at `start` lie within one symmetric segment. Any context can ask.
#[unsafe(no_mangle)]
pub extern "C" fn udma_is_symmetric(
    rma: Option<&udma_rma>,
    start: *const c_void,
    len: usize,
    out: Option<&mut MaybeUninit<bool>>,
) -> udma_result {
    answer(out, || {
        given!(rma);
        let bytes = std::ptr::slice_from_raw_parts(start.cast(), len);
        Ok(rma.heap().locate(bytes).is_some())
    })
}
