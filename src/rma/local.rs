//! The local side of a transfer.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::sym::Span;
use super::{Heap, Plain, Result, Sym};
use crate::mapping::{Borrowed, SharedBytes, Source};

/// The local side of a non-blocking transfer, which stays in use until `quiet`. It converts from a
/// [`Sym`], meaning this rank's copy.
///
/// It does not convert from a slice, whose borrow could end first:
///
/// ```compile_fail,E0277
/// fn fetch(rma: &mut udma::rma::Rma, array: udma::rma::Sym<u8>, into: &mut [u8]) {
///     rma.get_nbi(into, array, 1).unwrap();
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Local<T> {
    pub(super) place: Place,
    element: PhantomData<fn() -> T>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Symmetric(Span),
    Anywhere(*mut [u8]),
}

impl<T> From<Sym<T>> for Local<T> {
    #[inline(always)]
    fn from(array: Sym<T>) -> Self {
        Self { place: Place::Symmetric(array.span()), element: PhantomData }
    }
}

impl<T: Plain> Local<T> {
    /// Any memory. Where the device cannot use it as it is, the transfer blocks instead.
    ///
    /// # Safety
    ///
    /// From each transfer that is given this until a `quiet` of its context has returned `Ok` or
    /// [`Error::Failed`](super::Error::Failed), or the context has been dropped, the memory must
    /// stay valid: even if the transfer's own call fails, or a panic unwinds. A source must be
    /// under no `&mut`, and a destination writable and under no reference at all.
    ///
    /// Given to an HCOMM stream, it is in use until `Stream::join` has returned `Ok`: a stream's
    /// `fence` may only queue. Given to a channel, until `Channel::fence` has. Dropping both the
    /// stream and the channel ends that too.
    ///
    /// No drop counts if the device fails to destroy a queue, which only the log shows.
    #[inline(always)]
    pub unsafe fn borrowed(values: *const [T]) -> Self {
        let bytes = std::ptr::slice_from_raw_parts_mut(
            values.cast::<u8>().cast_mut(),
            values.len() * size_of::<T>(),
        );
        Self { place: Place::Anywhere(bytes), element: PhantomData }
    }
}

impl<T> Local<T> {
    #[inline(always)]
    pub(crate) fn bytes(self) -> Local<u8> {
        Local { place: self.place, element: PhantomData }
    }
}

impl Local<u8> {
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.place.len()
    }

    /// The memory, for the CPU to read.
    pub(crate) fn source(self, heap: &Heap) -> Result<Source<'_>> {
        Ok(Near::Quiet(self.place, Direction::Put).resolve(heap, true)?.0.bytes())
    }

    /// The memory, for the CPU to write.
    pub(crate) fn destination(self, heap: &Heap) -> Result<&SharedBytes> {
        let bytes = self.source(heap)?.as_ptr();
        // SAFETY: the memory is the heap's, or the caller of `borrowed` vouched for it.
        Ok(unsafe { SharedBytes::from_raw(bytes.cast::<u8>().cast_mut(), bytes.len()) })
    }
}

impl Place {
    #[inline(always)]
    pub(super) fn len(self) -> usize {
        match self {
            Self::Symmetric(span) => span.len,
            Self::Anywhere(bytes) => bytes.len(),
        }
    }

    pub(super) fn part(self, offset: usize, len: usize) -> Self {
        match self {
            Self::Symmetric(span) => {
                Self::Symmetric(Span { offset: span.offset + offset, len, ..span })
            }
            Self::Anywhere(bytes) => Self::Anywhere(std::ptr::slice_from_raw_parts_mut(
                bytes.cast::<u8>().wrapping_add(offset),
                len,
            )),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Put,
    Get,
}

/// Local memory, and for how long the device may have it.
#[derive(Clone, Copy)]
pub(super) enum Near<'a> {
    /// Until the call returns.
    Call(Borrowed<'a>),
    /// Until `quiet`.
    Quiet(Place, Direction),
    /// A buffer that the ledger holds until its ticket is redeemed.
    Buffer(*mut [u8], Direction),
}

impl<'a> Near<'a> {
    #[inline(always)]
    pub(super) fn len(self) -> usize {
        match self {
            Self::Call(memory) => memory.bytes().len(),
            Self::Quiet(place, _) => place.len(),
            Self::Buffer(bytes, _) => bytes.len(),
        }
    }

    /// Fills a destination with the CPU.
    pub(super) fn store(self, heap: &'a Heap, bytes: &[u8]) -> Result<()> {
        if let Borrowed::Destination(memory) = self.resolve(heap, true)?.0 {
            memory.write(0, bytes)?;
        }
        Ok(())
    }

    /// The memory, and whether a device can be left with it after the call.
    #[inline(always)]
    pub(super) fn resolve(
        self,
        heap: &'a Heap,
        takes_any_memory: bool,
    ) -> Result<(Borrowed<'a>, bool)> {
        let (bytes, direction, can_stay) = match self {
            Self::Call(memory) => return Ok((memory, false)),
            Self::Quiet(Place::Symmetric(span), direction) => {
                (heap.bytes(span)?.as_ptr(), direction, true)
            }
            Self::Quiet(Place::Anywhere(bytes), direction) => {
                (bytes, direction, takes_any_memory || heap.locate(bytes).is_some())
            }
            Self::Buffer(bytes, direction) => (bytes, direction, true),
        };
        // SAFETY: the memory is the heap's, or a buffer that the ledger holds, or the caller of
        // `Local::borrowed` vouched for it. An empty range may have any address, and gets a good one.
        let memory = unsafe {
            let start = if bytes.is_empty() {
                std::ptr::dangling_mut::<u128>().cast()
            } else {
                bytes.cast::<u8>()
            };
            match direction {
                Direction::Put => Borrowed::Source(Source::from_raw(start, bytes.len())),
                Direction::Get => Borrowed::Destination(SharedBytes::from_raw(start, bytes.len())),
            }
        };
        Ok((memory, can_stay))
    }
}
