//! A ring of entries in shared memory, with a private note beside each.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use zerocopy::{FromBytes, IntoBytes};

use super::Mapping;
use crate::error::Result;
use crate::sqe::{Counter, Depth};

/// One entry of a [`Ring`]. The ring's protocol says which side may touch it.
#[repr(transparent)]
pub(crate) struct Slot<T>(UnsafeCell<T>);

impl<T: FromBytes + IntoBytes> Slot<T> {
    /// The `index`th `F` of the entry.
    #[inline(always)]
    fn field<F>(&self, index: usize) -> *mut F {
        const { assert!(align_of::<F>() <= align_of::<T>()) };
        assert!(index < size_of::<T>() / size_of::<F>());
        self.0.get().cast::<F>().wrapping_add(index)
    }

    /// Copies out the `index`th `F`, once: the compiler may not fetch it again after a check.
    #[inline(always)]
    pub(crate) fn read<F: FromBytes>(&self, index: usize) -> F {
        // SAFETY: the field is in bounds and aligned, and any bytes are a valid `F`.
        unsafe { self.field::<F>(index).read_volatile() }
    }

    /// Sets the `index`th `F`. A barrier must follow before the other side is told.
    #[inline(always)]
    pub(crate) fn write<F: IntoBytes>(&self, index: usize, value: F) {
        // SAFETY: the field is in bounds and aligned, `F` has no padding, and a slot is not `Sync`.
        unsafe { self.field::<F>(index).write(value) }
    }

    /// The entry's first 8 bytes, through which it changes hands.
    #[inline(always)]
    pub(crate) fn first_word(&self) -> &AtomicU64 {
        // SAFETY: the field is in bounds and aligned, and any bytes are a valid atomic.
        unsafe { &*self.field::<AtomicU64>(0) }
    }
}

/// `depth` entries of `T` that a device shares, each with a note `N` that it cannot reach.
pub(crate) struct Ring<T, N = ()> {
    slots: NonNull<Slot<T>>,
    notes: Box<[N]>,
    depth: Depth,
    _mapping: Mapping,
}

// SAFETY: `slots` points into the mapping, which is `Send`; entries are plain bytes.
unsafe impl<T, N: Send> Send for Ring<T, N> {}

impl<T, N: Default> Ring<T, N> {
    /// Checks that the mapping is large enough and aligned.
    pub(crate) fn new(mapping: Mapping, depth: Depth) -> Result<Self> {
        let slots = mapping.start_of(depth.get() as usize)?;
        let notes = (0..depth.get()).map(|_| N::default()).collect();
        Ok(Self { slots, notes, depth, _mapping: mapping })
    }
}

impl<T, N> Ring<T, N> {
    #[inline(always)]
    pub(crate) fn depth(&self) -> Depth {
        self.depth
    }

    #[inline(always)]
    pub(crate) fn slot(&self, at: Counter) -> &Slot<T> {
        // SAFETY: an index is below the depth, for which `new` checked the mapping.
        unsafe { self.slots.add(self.depth.index(at)).as_ref() }
    }

    /// Up to `most` entries from `at` on, stopping at the ring's end.
    #[inline(always)]
    pub(crate) fn run(&self, at: Counter, most: usize) -> &[Slot<T>] {
        let len = most.min(self.depth.rest_of_lap(at) as usize);
        // SAFETY: the run ends at or before the last entry.
        unsafe { NonNull::slice_from_raw_parts(self.slots.add(self.depth.index(at)), len).as_ref() }
    }

    #[inline(always)]
    pub(crate) fn note(&mut self, at: Counter) -> &mut N {
        // SAFETY: there is a note for each index.
        unsafe { self.notes.get_unchecked_mut(self.depth.index(at)) }
    }

    pub(crate) fn notes(&mut self) -> &mut [N] {
        &mut self.notes
    }
}
