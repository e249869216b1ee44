//! Handles that are numbers, which can be checked: one load and one comparison find a stale one.

use std::cell::UnsafeCell;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use udma::hcomm::{Channel, Notify, Stream};

use crate::error::udma_result::{UDMA_ERR_NO_MEMORY, UDMA_ERR_NULL};
use crate::error::{Failed, Result};

/// The most live handles of one kind. Only the pages of slots that were used cost memory.
/// cbindgen:ignore
const SLOTS: usize = 1 << 16;

/// What a `ThreadHandle` names.
pub(super) struct Thread {
    /// Only for the OS thread that is using the handle.
    pub(super) stream: UnsafeCell<Stream>,
    /// For any.
    pub(super) notifies: Vec<Notify>,
}

/// A table is `Sync` whatever it holds, so this asks that its objects may change threads.
pub(super) trait Kind: Send {
    const NAME: &str;
}

impl Kind for Thread {
    const NAME: &str = "thread";
}

impl Kind for Channel {
    const NAME: &str = "channel";
}

impl Kind for Notify {
    const NAME: &str = "notify";
}

pub(super) static THREADS: Table<Thread> = Table::new();
pub(super) static CHANNELS: Table<Channel> = Table::new();
pub(super) static NOTIFIES: Table<Notify> = Table::new();

pub(super) struct Table<T>([Slot<T>; SLOTS]);

/// A handle's low bits are its slot. A free slot has handle 0 and no object.
struct Slot<T> {
    handle: AtomicU64,
    object: AtomicPtr<T>,
}

/// A number that no handle of any kind has had, and that is far from those that others have.
fn fresh() -> u64 {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    let count = COUNT.fetch_add(1, Relaxed);
    // Multiplying by an odd number is one to one. This one keeps the low bits, so slots go in turn.
    count.wrapping_mul(0x9e37_79b9_7f4a_0001)
}

impl<T: Kind> Table<T> {
    #[expect(clippy::large_stack_arrays, reason = "it only ever makes a static")]
    const fn new() -> Self {
        Self(
            [const { Slot { handle: AtomicU64::new(0), object: AtomicPtr::new(ptr::null_mut()) } };
                SLOTS],
        )
    }

    #[inline(always)]
    fn slot(&self, handle: u64) -> &Slot<T> {
        &self.0[handle as usize % SLOTS]
    }

    pub(super) fn insert(&self, object: T) -> Result<u64> {
        let mut object = Box::new(object);
        for handle in std::iter::repeat_with(fresh).take(SLOTS) {
            let (slot, address) = (self.slot(handle), Box::into_raw(object));
            if slot.object.compare_exchange(ptr::null_mut(), address, Acquire, Relaxed).is_ok() {
                slot.handle.store(handle, Release);
                return Ok(handle);
            }
            // SAFETY: the slot was taken, so the box is still ours.
            object = unsafe { Box::from_raw(address) };
        }
        let message = format_args!("there are already {SLOTS} {} handles; destroy some", T::NAME);
        Err(Failed::new(UDMA_ERR_NO_MEMORY, message))
    }

    #[inline(always)]
    pub(super) fn has(&self, handle: u64) -> bool {
        handle != 0 && self.slot(handle).handle.load(Acquire) == handle
    }

    /// The object of a live handle, which the headers forbid destroying during a call on it.
    #[inline(always)]
    pub(super) fn get(&self, handle: u64) -> Result<&T> {
        if !self.has(handle) {
            return Err(refusal(T::NAME, handle));
        }
        // SAFETY: a slot has a handle only while it has that handle's object.
        Ok(unsafe { &*self.slot(handle).object.load(Relaxed) })
    }

    pub(super) fn remove(&self, handle: u64) -> Result<Box<T>> {
        let slot = self.slot(handle);
        let is_ours =
            handle != 0 && slot.handle.compare_exchange(handle, 0, Acquire, Relaxed).is_ok();
        let object =
            is_ours.then(|| slot.object.swap(ptr::null_mut(), Release)).and_then(NonNull::new);
        let object = object.ok_or_else(|| refusal(T::NAME, handle))?;
        // SAFETY: `insert` boxed it, and only one caller can have cleared its handle.
        Ok(unsafe { Box::from_raw(object.as_ptr()) })
    }
}

#[cold]
fn refusal(kind: &str, handle: u64) -> Failed {
    let cure = "use one that was created and not destroyed";
    match handle {
        0 => Failed::new(UDMA_ERR_NULL, format_args!("the {kind} handle is null; {cure}")),
        _ => Failed::invalid(format_args!("{handle:#x} is not a live {kind} handle; {cure}")),
    }
}

impl Thread {
    pub(super) fn notify(&self, index: u32) -> Result<&Notify> {
        let (index, count) = (index as usize, self.notifies.len());
        Ok(self.notifies.get(index).ok_or(udma::hcomm::Error::NoSuchNotify { index, count })?)
    }
}

/// Runs `body` on the stream of a thread handle.
#[inline(always)]
pub(super) fn with_stream<T>(
    thread: u64,
    body: impl FnOnce(&mut Stream) -> Result<T>,
) -> Result<T> {
    // SAFETY: the headers give a thread handle to one OS thread at a time, and no body nests this.
    body(unsafe { &mut *THREADS.get(thread)?.stream.get() })
}
