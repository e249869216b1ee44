//! A ring of entries in shared memory, with a private note beside each.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ptr::NonNull;

use nix::errno::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::Mapping;
use crate::error::{Doing, Result};
use crate::shim::{self, AtomicU64};
use crate::sqe::{BLOCK_BYTES, Block, Counter, Depth};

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
        shim::reads(self.field::<F>(index));
        // SAFETY: the field is in bounds and aligned, and any bytes are a valid `F`.
        unsafe { self.field::<F>(index).read_volatile() }
    }

    /// [`Self::read`] on the thread that writes the entry, which cannot change it meanwhile. The
    /// compiler may put the load off until its use.
    #[inline(always)]
    pub(crate) fn read_own<F: FromBytes>(&self, index: usize) -> F {
        shim::reads(self.field::<F>(index));
        // SAFETY: as for `read`.
        unsafe { self.field::<F>(index).read() }
    }

    /// Sets the `index`th `F`. A barrier must follow before the other side is told.
    #[inline(always)]
    pub(crate) fn write<F: IntoBytes>(&self, index: usize, value: F) {
        shim::writes(self.field::<F>(index));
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

impl Slot<Block> {
    /// A copy of the whole block.
    #[inline(always)]
    pub(crate) fn block(&self) -> Block {
        Block(std::array::from_fn(|word| self.read(word)))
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
        // Notes can take megabytes, for want of which the process must not abort.
        let mut notes = Vec::new();
        let reserved = notes.try_reserve_exact(depth.get() as usize);
        reserved.map_err(|_| Errno::ENOMEM).doing("allocate a ring's notes")?;
        notes.resize_with(depth.get() as usize, N::default);
        Ok(Self { slots, notes: notes.into(), depth, _mapping: mapping })
    }
}

impl<T, N> Ring<T, N> {
    #[inline(always)]
    pub(crate) fn depth(&self) -> Depth {
        self.depth
    }

    /// The address of the first entry.
    pub(crate) fn addr(&self) -> u64 {
        self.slots.expose_provenance().get() as u64
    }

    /// The entries and the notes, each as a value that can stay in registers. The compiler must
    /// assume that a store to an entry changes the ring's own fields, and would load them again.
    #[inline(always)]
    pub(crate) fn split(&mut self) -> (Slots<'_, T>, Notes<'_, N>) {
        let Self { slots, depth, ref mut notes, .. } = *self;
        (Slots { first: slots, depth, ring: PhantomData }, Notes { notes, depth })
    }

    #[inline(always)]
    pub(crate) fn slots(&self) -> Slots<'_, T> {
        Slots { first: self.slots, depth: self.depth, ring: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn slot(&self, at: Counter) -> &Slot<T> {
        self.slots().at(at)
    }

    #[inline(always)]
    pub(crate) fn note(&mut self, at: Counter) -> &mut N {
        self.split().1.into_note(at)
    }

    pub(crate) fn notes(&mut self) -> &mut [N] {
        &mut self.notes
    }
}

/// The entries of a [`Ring`].
pub(crate) struct Slots<'a, T> {
    first: NonNull<Slot<T>>,
    depth: Depth,
    ring: PhantomData<&'a Slot<T>>,
}

impl<'a, T> Slots<'a, T> {
    #[inline(always)]
    pub(crate) fn depth(&self) -> Depth {
        self.depth
    }

    #[inline(always)]
    pub(crate) fn at(&self, at: Counter) -> &'a Slot<T> {
        // SAFETY: an index is below the depth, for which `Ring::new` checked the mapping.
        unsafe { self.first.add(self.depth.index(at)).as_ref() }
    }

    /// The address of `len` entries from `at` on, unless they pass the ring's end.
    #[inline(always)]
    pub(crate) fn addr_of_run(&self, at: Counter, len: usize) -> Option<u64> {
        let run = self.run(at, len);
        (run.len() == len).then_some(run.as_ptr().expose_provenance() as u64)
    }

    /// Up to `most` entries from `at` on, stopping at the ring's end.
    #[inline(always)]
    pub(crate) fn run(&self, at: Counter, most: usize) -> &'a [Slot<T>] {
        let len = most.min(self.depth.rest_of_lap(at));
        // SAFETY: the run ends at or before the last entry.
        unsafe { NonNull::slice_from_raw_parts(self.first.add(self.depth.index(at)), len).as_ref() }
    }
}

impl Slots<'_, Block> {
    /// Copies `bytes` to `offset` in the entries from `at` on, and round the ring's end. A barrier
    /// must follow before the other side is told.
    #[inline(always)]
    pub(crate) fn write_bytes(&self, at: Counter, offset: usize, bytes: &[u8]) {
        let start = self.depth.index(at) * BLOCK_BYTES + offset;
        match self.part(start, bytes.len()) {
            Some(place) => fill(place, bytes),
            None => Self { ..*self }.write_round(start, bytes),
        }
    }

    #[cold]
    #[inline(never)]
    fn write_round(self, start: usize, bytes: &[u8]) {
        let size = self.depth.get() as usize * BLOCK_BYTES;
        let (last, first) = bytes.split_at(size.saturating_sub(start));
        for (start, bytes) in [(start % size, last), (start.saturating_sub(size), first)] {
            fill(self.part(start, bytes.len()).expect("a WQE is shorter than its ring"), bytes);
        }
    }

    /// The `len` bytes at `start` in the whole ring.
    #[inline(always)]
    fn part(&self, start: usize, len: usize) -> Option<&[UnsafeCell<u8>]> {
        let size = self.depth.get() as usize * BLOCK_BYTES;
        // SAFETY: `Ring::new` checked the mapping, and a slot is bytes in a cell.
        let whole = unsafe { NonNull::slice_from_raw_parts(self.first.cast(), size).as_ref() };
        whole.get(start..start + len)
    }
}

/// Copies `bytes` to a part of a ring that is as long.
#[inline(always)]
fn fill(place: &[UnsafeCell<u8>], bytes: &[u8]) {
    assert_eq!(place.len(), bytes.len());
    for byte in place {
        shim::writes(byte.get());
    }
    // SAFETY: the lengths are equal, no plain slice lies in a ring, and a slot is not `Sync`.
    unsafe {
        UnsafeCell::raw_get(place.as_ptr()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
    }
}

/// The notes of a [`Ring`].
pub(crate) struct Notes<'a, N> {
    notes: &'a mut [N],
    depth: Depth,
}

impl<'a, N> Notes<'a, N> {
    #[inline(always)]
    pub(crate) fn at(&mut self, at: Counter) -> &mut N {
        Notes { notes: self.notes, depth: self.depth }.into_note(at)
    }

    #[inline(always)]
    fn into_note(self, at: Counter) -> &'a mut N {
        // SAFETY: there is a note for each index.
        unsafe { self.notes.get_unchecked_mut(self.depth.index(at)) }
    }
}
