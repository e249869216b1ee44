//! Bytes that others may change at any time.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::{fmt, ptr};

use zerocopy::{FromBytes, IntoBytes};

use super::copy::{Unit, copy};
use crate::error::{Error, Result};
use crate::sqe::{Sge, check_aligned};

mod sealed {
    pub trait Sealed {}
}

/// An atomic integer, which can be laid over shared bytes.
pub trait Atomic: Sync + sealed::Sealed {}

macro_rules! atomics {
    ($($atomic:ty),*) => {$(
        impl sealed::Sealed for $atomic {}
        impl Atomic for $atomic {}
    )*};
}
atomics!(AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicI32, AtomicI64);
atomics!(portable_atomic::AtomicU128);

/// Bytes that a device, a peer or another thread may change at any time.
///
/// They are read and written by copy, or through atomics. A copy of 1, 2, 4 or 8 aligned bytes is
/// one access; a longer one that races with a write may see any mix of old and new bytes.
///
/// Accesses of different sizes may race, as a peer's requests can on hardware, and each byte then
/// reads as one that was written. Rust's memory model has no rule for this and calls it undefined,
/// so here the crate relies on what lies beneath: every access is atomic or hidden from the
/// compiler, and LLVM, x86-64 and aarch64 all define the result. Only accesses of the same size
/// and place are ordered by `Acquire` and `Release`.
///
/// Safe code never gets a plain reference to the bytes:
///
/// ```compile_fail,E0308
/// fn peek(segment: &udma::Segment) -> &[u8] {
///     segment
/// }
/// ```
///
/// Nor does an atomic outlive their segment:
///
/// ```compile_fail,E0505
/// # use std::sync::atomic::{AtomicU64, Ordering};
/// fn late(segment: udma::Segment) -> u64 {
///     let word = segment.atomic::<AtomicU64>(0).unwrap();
///     drop(segment);
///     word.load(Ordering::Relaxed)
/// }
/// ```
#[repr(transparent)]
pub struct SharedBytes([AtomicU8]);

impl SharedBytes {
    /// # Safety
    ///
    /// The bytes must be valid for `'a`, and under no plain reference that is in use meanwhile.
    #[inline(always)]
    pub(crate) unsafe fn from_raw<'a>(start: *mut u8, len: usize) -> &'a Self {
        // SAFETY: `Self` is a transparent slice of bytes; the caller vouches for the memory.
        unsafe { &*(ptr::slice_from_raw_parts(start, len) as *const Self) }
    }

    /// # Safety
    ///
    /// As for [`Self::from_raw`], of the bytes that the SGE names.
    #[inline(always)]
    pub(crate) unsafe fn of_sge(sge: &Sge) -> &Self {
        // SAFETY: the caller's promise.
        unsafe {
            Self::from_raw(ptr::with_exposed_provenance_mut(sge.addr as usize), sge.len as usize)
        }
    }

    #[inline(always)]
    pub(crate) fn from_mut(bytes: &mut [u8]) -> &Self {
        // SAFETY: the exclusive borrow lasts as long as the result.
        unsafe { Self::from_raw(bytes.as_mut_ptr(), bytes.len()) }
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes as a raw slice, such as [`Sge::of`](crate::sqe::Sge::of) takes.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.0.as_ptr().cast::<u8>().cast_mut(), self.len())
    }

    /// The address of the first byte, as a WQE names it.
    #[inline(always)]
    pub fn addr(&self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }

    /// The `len` bytes at `offset`.
    #[inline(always)]
    pub fn range(&self, offset: usize, len: usize) -> Result<&Self> {
        Error::check_range("segment", offset as u64, len as u64, self.len() as u64)?;
        // SAFETY: the range is within `self`, as just checked.
        Ok(unsafe { Self::from_raw(self.as_ptr().cast::<u8>().add(offset), len) })
    }

    /// [`Self::range`] for a caller that has no use for the error.
    #[inline(always)]
    pub(crate) fn get(&self, offset: usize, len: usize) -> Option<&Self> {
        let bytes = self.0.get(offset..offset.wrapping_add(len))?;
        // SAFETY: they are a part of `self`.
        Some(unsafe { Self::from_raw(bytes.as_ptr().cast_mut().cast(), len) })
    }

    /// Copies the bytes at `offset` into `into`.
    #[inline(always)]
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let source = self.range(offset, into.len())?;
        Self::from_mut(into).copy_from(source.into());
        Ok(())
    }

    /// Copies `bytes` to `offset`.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.range(offset, bytes.len())?.store(bytes);
        Ok(())
    }

    /// A copy of all the bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut copy = vec![0; self.len()];
        Self::from_mut(&mut copy).copy_from(self.into());
        copy
    }

    /// The atomic integer at `offset`, which must be aligned for it.
    #[inline(always)]
    pub fn atomic<A: Atomic>(&self, offset: usize) -> Result<&A> {
        let bytes = self.range(offset, size_of::<A>())?;
        check_aligned("atomic address", bytes.addr(), align_of::<A>() as u64)?;
        // SAFETY: the bytes are in range and aligned, and any bytes are a valid atomic.
        Ok(unsafe { &*bytes.as_ptr().cast::<A>() })
    }

    /// [`Self::copy_from`] for bytes that stay as they are, which may then live in a register.
    #[inline(always)]
    pub(crate) fn store(&self, bytes: &[u8]) {
        macro_rules! words {
            ($($word:ty),*) => {$(
                if let (Ok(word), true) = (<$word>::read_from_bytes(bytes), self.len() == bytes.len()) {
                    // SAFETY: `self` is as long as the word, and is writable through a shared reference.
                    return unsafe { word.store(self.as_ptr().cast()) };
                }
            )*};
        }
        words!(u64, u32, u16, u8);
        self.copy_from(bytes.into());
    }

    /// The bytes as an atomic, if they are exactly one and aligned.
    #[inline(always)]
    pub(crate) fn word<A: Atomic>(&self) -> Option<&A> {
        self.words().filter(|_| self.len() == size_of::<A>())?.first()
    }

    /// The whole atomics that the bytes hold, if they are aligned.
    #[inline(always)]
    pub(crate) fn words<A: Atomic>(&self) -> Option<&[A]> {
        let (start, count) = (self.as_ptr().cast::<A>(), self.len() / size_of::<A>());
        // SAFETY: they are aligned and within `self`, and any bytes are a valid atomic.
        start.is_aligned().then(|| unsafe { std::slice::from_raw_parts(start, count) })
    }

    /// Copies as many bytes as both sides have.
    #[inline(always)]
    pub(crate) fn copy_from(&self, source: Source<'_>) {
        // SAFETY: both ranges hold that many bytes, and `self` is writable through a shared reference.
        unsafe { copy(self.as_ptr().cast(), source.start, self.len().min(source.len)) }
    }
}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBytes({} at {:#x})", self.len(), self.addr())
    }
}

/// Bytes to copy from, whether plain or shared.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    start: *const u8,
    len: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl Source<'_> {
    /// # Safety
    ///
    /// The bytes must be readable while the result is in use.
    #[inline(always)]
    pub(crate) unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        Self { start, len, borrow: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn as_ptr(self) -> *const [u8] {
        ptr::slice_from_raw_parts(self.start, self.len)
    }

    /// The bytes as a value, if they are exactly one.
    #[inline(always)]
    pub(crate) fn load<T: FromBytes + IntoBytes>(self) -> Option<T> {
        let mut value = T::new_zeroed();
        (self.len == size_of::<T>()).then(|| {
            SharedBytes::from_mut(value.as_mut_bytes()).copy_from(self);
            value
        })
    }

    /// Copies the bytes into `sges`, in order, for as far as both go.
    ///
    /// # Safety
    ///
    /// Each SGE that is not empty must be writable, and under no plain reference.
    #[inline(always)]
    pub(crate) unsafe fn scatter(mut self, sges: &[Sge]) {
        for sge in sges {
            if self.len == 0 {
                break;
            }
            if sge.len != 0 {
                // SAFETY: the caller's promise.
                unsafe { SharedBytes::of_sge(sge) }.copy_from(self);
                self = self.part(sge.len as usize, usize::MAX);
            }
        }
    }

    /// Up to `len` bytes from `offset` on.
    #[inline(always)]
    pub(crate) fn part(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { start: self.start.wrapping_add(offset), len: len.min(self.len - offset), ..self }
    }
}

impl<'a> From<&'a [u8]> for Source<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Self { start: bytes.as_ptr(), len: bytes.len(), borrow: PhantomData }
    }
}

impl<'a> From<&'a SharedBytes> for Source<'a> {
    #[inline(always)]
    fn from(bytes: &'a SharedBytes) -> Self {
        Self { start: bytes.as_ptr().cast(), len: bytes.len(), borrow: PhantomData }
    }
}

/// The local memory of a transfer.
#[derive(Clone, Copy)]
pub(crate) enum Borrowed<'a> {
    /// A source that nothing changes meanwhile.
    Plain(&'a [u8]),
    Source(Source<'a>),
    /// Memory that may be written, if the transfer is inbound.
    Destination(&'a SharedBytes),
}

impl<'a> Borrowed<'a> {
    #[inline(always)]
    pub(crate) fn bytes(self) -> Source<'a> {
        match self {
            Self::Plain(bytes) => bytes.into(),
            Self::Source(bytes) => bytes,
            Self::Destination(bytes) => bytes.into(),
        }
    }

    #[inline(always)]
    pub(crate) fn part(self, offset: usize, len: usize) -> Result<Self> {
        Ok(match self {
            Self::Destination(bytes) => Self::Destination(bytes.range(offset, len)?),
            _ => Self::Source(self.bytes().part(offset, len)),
        })
    }
}
