//! Registered memory with one owner at a time: the caller, or a request in flight.
#![allow(unsafe_code)]

use std::num::NonZeroU32;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, slice};

use super::{Access, Protection, Rights, Segment};
use crate::error::{Error, Result};
use crate::provider::Provider;
use crate::sqe::Sge;

/// Keeps buffers off each other's cache lines, and suits every atomic.
const ALIGN: usize = 64;

/// The local side of a safe request: it is moved into the post and comes back with the completion.
///
/// No peer can reach it, so between requests it is a plain byte slice. It starts zeroed, and is
/// aligned to 64 bytes.
///
/// A reference to its bytes cannot last into a request:
///
/// ```compile_fail,E0505
/// fn peek(pair: &mut udma::QueuePair, buffer: udma::Buffer, remote: &udma::RemoteSegment) -> u8 {
///     let first = &buffer[0];
///     pair.post(udma::Work::get(buffer, remote.at(0))).unwrap();
///     *first
/// }
/// ```
pub struct Buffer(Box<Part>);

/// Boxed, so that a buffer moves through a queue as one word.
struct Part {
    start: NonNull<u8>,
    /// Never 0, which spares a post the test for an empty SGE.
    len: NonZeroU32,
    _whole: Arc<Segment>,
}

// SAFETY: a buffer is the only way to its bytes, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Cuts `count` buffers from one registration.
    pub(crate) fn allocate(
        provider: &Arc<dyn Provider>,
        count: usize,
        len: usize,
    ) -> Result<Vec<Self>> {
        Error::check_setting("a buffer's length", len as u64, 1, u32::MAX.into())?;
        Error::check_setting("the number of buffers", count as u64, 1, 1 << 24)?;
        let stride = len.next_multiple_of(ALIGN);
        let access = Access { rights: Rights::Local, protection: Protection::Random };
        let whole = Arc::new(Segment::allocate(provider, count * stride, access)?);
        (0..count)
            .map(|index| {
                let start = NonNull::from(whole.range(index * stride, len)?).cast();
                Ok(Self(Box::new(Part {
                    start,
                    len: NonZeroU32::new(len as u32).unwrap_or(NonZeroU32::MIN),
                    _whole: whole.clone(),
                })))
            })
            .collect()
    }

    /// The SGE of the whole buffer, for a raw post.
    #[inline(always)]
    pub fn sge(&self) -> Sge {
        Sge::new(self.0.start.expose_provenance().get() as u64, self.0.len.get())
    }

    /// The SGE of a part of the buffer.
    #[inline(always)]
    pub(crate) fn sge_of(&self, range: &Range<usize>) -> Result<Sge> {
        // A backwards range wraps to a length that nothing holds.
        let (offset, len) = (range.start as u64, range.end.wrapping_sub(range.start) as u64);
        Error::check_range("buffer", offset, len, self.0.len.get().into())?;
        Ok(Sge::new(self.sge().addr + offset, len as u32))
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped and ours alone: a queue holds the buffer while a device may
        // touch them, and peers have no rights.
        unsafe { slice::from_raw_parts(self.0.start.as_ptr(), self.0.len.get() as usize) }
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts_mut(self.0.start.as_ptr(), self.0.len.get() as usize) }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes at {:p})", self.0.len, self.0.start)
    }
}
