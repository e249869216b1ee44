//! Keeping a device's pages from forked children.
//!
//! A child that had them could ring its parent's doorbells, and one that lacked them would crash on
//! its first post. So it finds blank pages in their place, which no device watches.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::mapping::Mapping;

/// Lengths by address.
type Ranges = BTreeMap<usize, NonZeroUsize>;

/// The standard library's lock, because unlocking it in a child takes no other.
static WITHHELD: Mutex<Ranges> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The lock, while this thread forks.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Ranges>>>> = const { Cell::new(None) };
}

fn withheld() -> MutexGuard<'static, Ranges> {
    WITHHELD.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Leaves a whole mapping out of forked children.
pub(super) fn withhold(pages: Mapping) -> io::Result<Mapping> {
    static WATCHING: LazyLock<i32> = LazyLock::new(|| {
        // SAFETY: the handlers take one lock, which is never held across a call that could fork.
        unsafe { nix::libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) }
    });
    if *WATCHING != 0 {
        return Err(io::Error::from_raw_os_error(*WATCHING));
    }
    let place = NonNull::new(pages.as_ptr()).zip(NonZeroUsize::new(pages.len()));
    let (start, len) = place.ok_or(io::ErrorKind::InvalidInput)?;
    // SAFETY: the advice changes nothing in this process.
    unsafe { madvise(start.cast(), len.get(), MmapAdvise::MADV_DONTFORK) }?;
    withheld().insert(start.addr().get(), len);
    let owner = Withheld { pages: ManuallyDrop::new(pages), process: std::process::id() };
    // SAFETY: the owner keeps the pages mapped, and in a child their stand-ins stay for ever.
    Ok(unsafe { Mapping::from_raw(NonNull::slice_from_raw_parts(start, len.get()), owner) })
}

extern "C" fn before() {
    FORKING.set(Some(ManuallyDrop::new(withheld())));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(mut ranges) = FORKING.take().map(ManuallyDrop::into_inner) else { return };
    // Not freed: the allocator's own handler may be still to come.
    for (&addr, &len) in ManuallyDrop::new(std::mem::take(&mut *ranges)).iter() {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_NORESERVE;
        // SAFETY: a hint never replaces what is mapped, and pages that land elsewhere are unused.
        unsafe {
            if let Ok(blank) = mmap_anonymous(NonZeroUsize::new(addr), len, access, flags)
                && blank.addr().get() != addr
            {
                let _whole = munmap(blank, len.get());
            }
        }
    }
}

/// Pages that a forked child lacks. It must not unmap whatever is at their address.
struct Withheld {
    pages: ManuallyDrop<Mapping>,
    process: u32,
}

impl Drop for Withheld {
    fn drop(&mut self) {
        if std::process::id() == self.process {
            withheld().remove(&self.pages.as_ptr().addr());
            // SAFETY: this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.pages) };
        }
    }
}
