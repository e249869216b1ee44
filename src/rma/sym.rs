//! Symmetric arrays: the same place in every rank's memory.

use std::fmt;
use std::hint::black_box;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::heap::RESERVED;
use super::{Error, Result};
use crate::hint::rare;
use crate::sqe::check_aligned;

/// More than any address space has.
const OFFSET_BITS: u32 = 57;

/// A type that is only bytes, so that it can be copied to and from other ranks.
pub trait Plain: FromBytes + IntoBytes + Immutable + Copy + Send + Sync + 'static {}

impl<T: FromBytes + IntoBytes + Immutable + Copy + Send + Sync + 'static> Plain for T {}

/// A range of bytes in one of the symmetric segments, of which the heap is number 0. Its end
/// never overflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    pub(super) segment: usize,
    pub(super) offset: usize,
    pub(super) len: usize,
}

/// An array of `T` that every rank has at the same place.
///
/// It is only a name, and is copied freely. Using it after its memory is freed reaches whatever
/// lies there now, which is a bug but not undefined behaviour.
pub struct Sym<T> {
    segment: usize,
    offset: usize,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Clone for Sym<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Sym<T> {}

impl<T> PartialEq for Sym<T> {
    fn eq(&self, other: &Self) -> bool {
        self.span() == other.span()
    }
}

impl<T> Eq for Sym<T> {}

impl<T> fmt::Debug for Sym<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { segment, offset, len, .. } = self;
        write!(
            f,
            "Sym([{}; {len}] at {offset:#x} of segment {segment})",
            std::any::type_name::<T>()
        )
    }
}

impl Sym<u8> {
    #[inline(always)]
    pub(super) fn from_span(Span { segment, offset, len }: Span) -> Self {
        Self { segment, offset, len, element: PhantomData }
    }

    /// The `len` bytes at a [`Self::to_word`]. Their end is checked when they are used.
    #[inline(always)]
    pub(crate) fn from_word(word: u64, len: usize) -> Result<Self> {
        let (segment, offset) = (word as usize >> OFFSET_BITS, word as usize % (1 << OFFSET_BITS));
        crate::Error::check_setting("a symmetric address", word, RESERVED as u64, u64::MAX)?;
        crate::Error::check_setting("a symmetric length", len as u64, 0, 1 << OFFSET_BITS)?;
        Ok(Self::from_span(Span { segment, offset, len }))
    }
}

impl<T> Sym<T> {
    #[inline(always)]
    pub(super) fn span(self) -> Span {
        Span { segment: self.segment, offset: self.offset, len: self.len * size_of::<T>() }
    }

    /// Where it starts, as one word for a message.
    #[inline(always)]
    pub(crate) fn to_word(self) -> u64 {
        (self.segment << OFFSET_BITS | self.offset) as u64
    }

    /// The number of elements.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The `len` elements from `start` on.
    #[inline(always)]
    pub fn part(self, start: usize, len: usize) -> Result<Self> {
        // Two exits that the compiler cannot merge stay two branches, which beats combining flags.
        let Some(room) = self.len.checked_sub(start) else {
            rare();
            return Err(Error::OutOfRange { start: black_box(start), len, size: self.len });
        };
        if len > room {
            rare();
            return Err(Error::OutOfRange { start, len, size: self.len });
        }
        Ok(Self { offset: self.offset + start * size_of::<T>(), len, ..self })
    }

    /// The elements in `range`.
    #[inline(always)]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len.max(start),
        };
        // A backwards range wraps to a length that nothing holds.
        self.part(start, end.wrapping_sub(start))
    }

    /// The element at `index`, as an array of one.
    #[inline(always)]
    pub fn at(self, index: usize) -> Result<Self> {
        self.part(index, 1)
    }

    /// The same bytes as elements of `U`, which they must be aligned for and fill.
    #[inline(always)]
    pub fn cast<U: Plain>(self) -> Result<Sym<U>> {
        const { assert!(size_of::<U>() > 0 && align_of::<U>() <= 4096) };
        let Span { segment, offset, len } = self.span();
        check_aligned("symmetric offset", offset as u64, align_of::<U>() as u64)?;
        if !len.is_multiple_of(size_of::<U>()) {
            let what =
                format!("{len} bytes are not a whole number of {}", std::any::type_name::<U>());
            return Err(Error::Misuse { what, cure: "slice the array first" });
        }
        Ok(Sym { segment, offset, len: len / size_of::<U>(), element: PhantomData })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_from_a_message_cannot_make_an_end_overflow() {
        let error = Sym::from_word(RESERVED as u64, usize::MAX).unwrap_err();
        assert!(error.to_string().contains("a symmetric length"), "{error}");
    }
}
