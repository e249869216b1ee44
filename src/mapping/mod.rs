//! Memory that a device or a peer may read and write while we do.
//!
//! Such memory is never behind a plain reference. It is reached through [`SharedBytes`], which
//! copies or lends atomics, and through `Ring`, which copies entries.
#![allow(unsafe_code)]

mod bytes;
mod copy;
mod ring;

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, io};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::mman::{MmapAdvise, madvise};

pub use bytes::{Atomic, SharedBytes};
pub(crate) use bytes::{Borrowed, Source};
pub(crate) use ring::{Notes, Ring, Slot, Slots};

use crate::error::{Doing, Error, Result};
use crate::shim::Word;

/// The size of a page of memory.
pub(crate) fn page_size() -> usize {
    // SAFETY: `sysconf` takes no pointers, and Linux always knows its page size.
    unsafe { nix::libc::sysconf(nix::libc::_SC_PAGESIZE).unsigned_abs() as usize }
}

/// A range of readable and writable memory, which stays mapped until its last clone is dropped.
#[derive(Clone)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    owner: Arc<dyn Send + Sync>,
}

// SAFETY: a mapping only lends `SharedBytes` and raw pointers, and its owner is `Send + Sync`.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Fresh zeroed pages, which cost memory only once they are touched.
    pub fn anonymous(len: usize) -> Result<Self> {
        let pages = MmapOptions::new().len(len).map_anon().doing("map memory")?;
        Self::owning(pages.into()).doing("map memory")
    }

    /// [`Self::anonymous`] pages that are zero again in a forked child. Linux before 4.14 and some
    /// emulators cannot do that, and there the child gets a copy.
    pub(crate) fn wiped_on_fork(len: usize) -> Result<Self> {
        let pages = Self::anonymous(len)?;
        // SAFETY: the pages are new and ours, and any bytes are valid in them.
        match unsafe { madvise(pages.start.cast(), len, MmapAdvise::MADV_WIPEONFORK) } {
            Ok(()) | Err(Errno::EINVAL) => Ok(pages),
            Err(errno) => Err(errno).doing("map memory"),
        }
    }

    /// Takes over a mapping that is readable and writable, and whose file cannot shrink.
    pub(crate) fn owning(pages: MmapRaw) -> io::Result<Self> {
        let start = NonNull::new(pages.as_mut_ptr()).ok_or(io::ErrorKind::AddrNotAvailable)?;
        Ok(Self { start, len: pages.len(), owner: Arc::new(pages) })
    }

    /// Wraps memory that was mapped elsewhere.
    ///
    /// # Safety
    ///
    /// `bytes` must stay readable and writable until `owner` is dropped, and no plain reference
    /// may cover them while the mapping is in use.
    pub unsafe fn from_raw(bytes: NonNull<[u8]>, owner: impl Send + Sync + 'static) -> Self {
        Self { start: bytes.cast(), len: bytes.len(), owner: Arc::new(owner) }
    }

    /// The first byte.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The address of the first byte, as a WQE names it.
    #[inline(always)]
    pub fn addr(&self) -> u64 {
        self.as_ptr().expose_provenance() as u64
    }

    /// The length in bytes.
    #[inline(always)]
    #[expect(clippy::len_without_is_empty, reason = "an empty mapping is of no use")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The `len` bytes at `offset`, which keep the whole mapped.
    pub fn part(&self, offset: usize, len: usize) -> Result<Self> {
        Error::check_range("mapping", offset as u64, len as u64, self.len as u64)?;
        // SAFETY: the offset is within the mapping, as just checked.
        let start = unsafe { self.start.add(offset) };
        Ok(Self { start, len, owner: self.owner.clone() })
    }

    /// Not public: safe code that could write to a ring could aim the device anywhere.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &SharedBytes {
        // SAFETY: the range is valid while `self` lives.
        unsafe { SharedBytes::from_raw(self.as_ptr(), self.len) }
    }

    /// The start of the mapping as `count` values of `T`, if they fit and are aligned.
    pub(crate) fn start_of<T>(&self, count: usize) -> Result<NonNull<T>> {
        let len = size_of::<T>().saturating_mul(count);
        Error::check_range("mapping", 0, len as u64, self.len as u64)?;
        crate::sqe::check_aligned("mapping address", self.addr(), align_of::<T>() as u64)?;
        Ok(self.start.cast())
    }
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mapping({} bytes at {:p})", self.len, self.start)
    }
}

/// An atomic at the start of a mapping, checked once so that each use is a plain dereference.
#[derive(Debug)]
pub(crate) struct Mapped<A> {
    mapping: Mapping,
    kind: std::marker::PhantomData<fn() -> A>,
}

impl<A: Atomic> Mapped<A> {
    pub(crate) fn new(mapping: &Mapping, offset: usize) -> Result<Self> {
        let mapping = mapping.part(offset, size_of::<A>())?;
        mapping.start_of::<A>(1)?;
        Ok(Self { mapping, kind: std::marker::PhantomData })
    }

    #[inline(always)]
    pub(crate) fn addr(&self) -> u64 {
        self.mapping.addr()
    }
}

impl<A> Clone for Mapped<A> {
    fn clone(&self) -> Self {
        Self { mapping: self.mapping.clone(), kind: self.kind }
    }
}

impl<A: Atomic> Deref for Mapped<A> {
    type Target = Word<A>;

    #[inline(always)]
    fn deref(&self) -> &Word<A> {
        // SAFETY: `new` checked size and alignment, and any bytes are a valid atomic.
        unsafe { self.mapping.start.cast().as_ref() }
    }
}
