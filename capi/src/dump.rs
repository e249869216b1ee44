//! State dumps.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use crate::boundary::{answer, output};
use crate::error::{Result, udma_result};
use crate::queue::udma_queue;
use crate::rma::udma_rma;

/// Copies what fits of `dump`, with a NUL, and returns its whole length.
///
/// # Safety
///
/// As for [`output`].
unsafe fn copy(dump: &str, text: *mut c_char, capacity: usize) -> Result<usize> {
    // SAFETY: the caller's promise.
    let text = unsafe { output("text", text.cast::<MaybeUninit<u8>>(), capacity) }?;
    let fitting = dump.bytes().take(capacity.saturating_sub(1)).chain([0]);
    for (place, byte) in text.iter_mut().zip(fitting) {
        place.write(byte);
    }
    Ok(dump.len())
}

/// Writes a queue's state, indices, counters and oldest unfinished request as text, as snprintf()
/// would: `out` gets the whole length, and the text is cut unless `capacity` is greater.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_queue_dump(
    queue: Option<&udma_queue>,
    text: *mut c_char,
    capacity: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    answer(out, || {
        given!(queue);
        // SAFETY: the header's contract.
        unsafe { copy(&queue.0.dump(), text, capacity) }
    })
}

/// udma_queue_dump() for each queue of a context, with its route.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_rma_dump(
    rma: Option<&mut udma_rma>,
    text: *mut c_char,
    capacity: usize,
    out: Option<&mut MaybeUninit<usize>>,
) -> udma_result {
    answer(out, || {
        given!(rma);
        // SAFETY: the header's contract.
        unsafe { copy(&rma.dump(), text, capacity) }
    })
}
