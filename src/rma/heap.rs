//! This rank's own part of symmetric memory.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use zerocopy::IntoBytes;

use super::sym::Span;
use super::{Error, Plain, Result, Sym};
use crate::mapping::SharedBytes;
use crate::memory::{Segment, SegmentDescriptor};

/// The most symmetric segments, the heap included.
pub(super) const MAX_SEGMENTS: usize = 64;

/// The start of segment 0 is the library's: the barrier's flags, the locks of lowered reduces, and
/// whether the rank has left.
pub(super) const RESERVED: usize = 64 << 10;

/// A segment that every rank has.
pub(super) struct Symmetric {
    pub(super) local: Segment,
    /// By rank. Those of segment 0 are in the directory instead.
    pub(super) descriptors: Vec<SegmentDescriptor>,
}

/// This rank's symmetric segments, which all its threads share.
pub struct Heap {
    first: Symmetric,
    added: [OnceLock<Symmetric>; MAX_SEGMENTS - 1],
}

impl Heap {
    pub(super) fn new(heap: Segment) -> Self {
        let first = Symmetric { local: heap, descriptors: Vec::new() };
        Self { first, added: [const { OnceLock::new() }; _] }
    }

    fn all(&self) -> impl Iterator<Item = &Symmetric> {
        std::iter::once(&self.first).chain(self.added.iter().map_while(OnceLock::get))
    }

    pub(super) fn count(&self) -> usize {
        self.all().count()
    }

    /// Adds a segment, for which the caller has checked that there is room.
    pub(super) fn add(&self, segment: Symmetric) -> Sym<u8> {
        let span = Span { segment: self.count(), offset: 0, len: segment.local.len() };
        self.added[span.segment - 1].get_or_init(|| segment);
        Sym::from_span(span)
    }

    #[inline(always)]
    pub(super) fn segment(&self, number: usize) -> Result<&Symmetric> {
        let Some(added) = number.checked_sub(1) else { return Ok(&self.first) };
        match self.added.get(added).and_then(OnceLock::get) {
            Some(segment) => Ok(segment),
            None => Err(no_such_segment(number)),
        }
    }

    #[inline(always)]
    pub(super) fn bytes(&self, span: Span) -> Result<&SharedBytes> {
        Ok(self.segment(span.segment)?.local.range(span.offset, span.len)?)
    }

    /// Every byte that allocations can come from, for turning their addresses into names.
    pub fn whole(&self) -> Sym<u8> {
        let len = self.first.local.len() - RESERVED;
        Sym::from_span(Span { segment: 0, offset: RESERVED, len })
    }

    /// This rank's copy of an array.
    #[inline(always)]
    pub fn view<T: Plain>(&self, array: Sym<T>) -> Result<View<'_, T>> {
        Ok(View { bytes: self.bytes(array.span())?, element: PhantomData })
    }

    /// The symmetric name of local bytes, if they lie in the heap or in one added segment.
    #[inline]
    pub fn locate(&self, bytes: *const [u8]) -> Option<Sym<u8>> {
        self.all().enumerate().find_map(|(segment, Symmetric { local, .. })| {
            let (offset, len) = (bytes.addr().wrapping_sub(local.addr() as usize), bytes.len());
            let inside = offset <= local.len()
                && len <= local.len() - offset
                && (segment > 0 || offset >= RESERVED);
            inside.then_some(Sym::from_span(Span { segment, offset, len }))
        })
    }
}

#[cold]
fn no_such_segment(number: usize) -> Error {
    let what = format!("this job has no segment {number}");
    Error::Misuse { what, cure: "use an array with the job that made it" }
}

/// This rank's copy of a symmetric array. Peers may change it at any time, so it is read and
/// written by value, in place.
#[derive(Clone, Copy, Debug)]
pub struct View<'a, T> {
    bytes: &'a SharedBytes,
    element: PhantomData<T>,
}

impl<'a, T: Plain> View<'a, T> {
    /// The number of elements.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.bytes.len() / size_of::<T>()
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// The same memory as bytes.
    #[inline(always)]
    pub fn bytes(self) -> &'a SharedBytes {
        self.bytes
    }

    #[inline(always)]
    fn range(self, start: usize, len: usize) -> Result<&'a SharedBytes> {
        let bytes = self.bytes.range(start.saturating_mul(size_of::<T>()), len * size_of::<T>());
        bytes.map_err(|_| Error::OutOfRange { start, len, size: self.len() })
    }

    /// The element at `index`. One of 1, 2, 4 or 8 aligned bytes is read whole, and what its
    /// writer had ordered before it can be read after it.
    #[inline(always)]
    pub fn get(self, index: usize) -> Result<T> {
        Ok(load(self.range(index, 1)?))
    }

    /// Sets the element at `index`: whole if it has 1, 2, 4 or 8 aligned bytes, and after this
    /// thread's earlier writes.
    #[inline(always)]
    pub fn set(self, index: usize, value: T) -> Result<()> {
        let place = self.range(index, 1)?;
        std::sync::atomic::fence(Release);
        place.copy_from(value.as_bytes().into());
        Ok(())
    }

    /// The elements, each read in place when it is reached.
    #[inline]
    pub fn iter(self) -> impl ExactSizeIterator<Item = T> + use<'a, T> {
        (0..self.len()).map(move |index| self.get(index).unwrap_or_else(|_| T::new_zeroed()))
    }

    /// Copies the first elements into `into`.
    #[inline]
    pub fn read(self, into: &mut [T]) -> Result<()> {
        Ok(self.range(0, into.len())?.read(0, into.as_mut_bytes())?)
    }

    /// Sets the first elements to `values`.
    #[inline]
    pub fn write(self, values: &[T]) -> Result<()> {
        Ok(self.range(0, values.len())?.write(0, values.as_bytes())?)
    }

    /// A copy of all the elements.
    pub fn to_vec(self) -> Vec<T> {
        let mut copy = vec![T::new_zeroed(); self.len()];
        SharedBytes::from_mut(copy.as_mut_bytes()).copy_from(self.bytes.into());
        copy
    }

    /// The elements as a raw slice.
    #[inline(always)]
    pub fn as_ptr(self) -> *mut [T] {
        std::ptr::slice_from_raw_parts_mut(self.bytes.as_ptr().cast(), self.len())
    }

    /// The elements as a plain slice, with no copy.
    ///
    /// # Safety
    ///
    /// Nothing may write them while the slice lives: wait for the sender's signal before this, and
    /// let it send again only afterwards.
    #[inline(always)]
    pub unsafe fn as_slice(self) -> &'a [T] {
        // SAFETY: segments start on a page and `Sym::cast` checks the offset, so they are aligned;
        // any bytes are a valid `T`; and the caller vouches that they stay as they are.
        unsafe { &*self.as_ptr() }
    }
}

/// Reads one `T`, as a single acquiring load if it is an aligned word.
#[inline(always)]
fn load<T: Plain>(bytes: &SharedBytes) -> T {
    let word = match size_of::<T>() {
        8 => bytes.atomic::<AtomicU64>(0).map(|word| word.load(Acquire)).ok(),
        4 => bytes.atomic::<AtomicU32>(0).map(|word| word.load(Acquire).into()).ok(),
        2 => bytes.atomic::<AtomicU16>(0).map(|word| word.load(Acquire).into()).ok(),
        1 => bytes.atomic::<AtomicU8>(0).map(|word| word.load(Acquire).into()).ok(),
        _ => None,
    };
    // A flag may have been written by a device, which an acquiring load alone does not order.
    crate::doorbell::barrier::consume();
    let mut value = T::new_zeroed();
    match word {
        Some(word) => value.as_mut_bytes().copy_from_slice(&word.as_bytes()[..size_of::<T>()]),
        None => SharedBytes::from_mut(value.as_mut_bytes()).copy_from(bytes.into()),
    }
    value
}
