//! Adoption: moving a caller's pages onto a shared file, so that peers reach them directly.
//!
//! The pages keep their addresses and contents. They become private again on release, and in the
//! child of a `fork`, which must see them as they were at that moment and never change its parent's.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use memmap2::MmapMut;
use nix::errno::Errno;
use nix::sys::mman::{MRemapFlags, MapFlags, ProtFlags, mmap, mremap};
use nix::unistd::{Whence, lseek};

use super::shm::ShmFile;
use crate::mapping::{Mapping, page_size};

/// Pages that lie on a file.
pub(super) struct Adoption {
    pages: Mapping,
    file: File,
}

/// Every adoption of the process. It may itself lie in adopted pages, so a child reads it only
/// after it has made those private; and a lock that is only a word survives the `fork`.
static ADOPTIONS: Mutex<Vec<Arc<Adoption>>> = Mutex::new(Vec::new());

thread_local! {
    /// The copies that the forking thread has made for its child.
    static COPIES: RefCell<Vec<(Mapping, io::Result<MmapMut>)>> = const { RefCell::new(Vec::new()) };
}

fn adoptions() -> std::sync::MutexGuard<'static, Vec<Arc<Adoption>>> {
    ADOPTIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Adoption {
    /// Copies `pages` into the data of `file`, and maps that in their place.
    ///
    /// # Safety
    ///
    /// `pages` must be whole, private pages that nothing writes meanwhile, and that stay mapped
    /// until [`Self::give_back`].
    pub(super) unsafe fn new(pages: &Mapping, file: &ShmFile) -> io::Result<Arc<Self>> {
        static HANDLERS: LazyLock<i32> = LazyLock::new(|| {
            // SAFETY: the handlers are functions of this library, and none unwinds.
            unsafe { nix::libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) }
        });
        if *HANDLERS != 0 {
            return Err(io::Error::from_raw_os_error(*HANDLERS));
        }
        let overlaps = |other: &Mapping| {
            other.addr() < pages.addr() + pages.len() as u64
                && pages.addr() < other.addr() + other.len() as u64
        };
        if adoptions().iter().any(|other| overlaps(&other.pages)) {
            return Err(io::Error::other("some of the pages are already adopted"));
        }
        let adoption = Arc::new(Self { pages: pages.clone(), file: file.reopen()? });
        let mut page = vec![0; page_size()];
        for offset in (0..pages.len()).step_by(page.len()) {
            pages.bytes().read(offset, &mut page).map_err(io::Error::other)?;
            // A page of zeroes stays a hole, and costs no memory.
            if page.iter().fold(0, |bits, byte| bits | byte) != 0 {
                adoption.file.write_all_at(&page, (page_size() + offset) as u64)?;
            }
        }
        let (at, len) = (
            NonZeroUsize::new(pages.as_ptr().addr()),
            NonZeroUsize::new(pages.len()).ok_or(Errno::EINVAL)?,
        );
        let (access, flags) = (
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
            MapFlags::MAP_SHARED | MapFlags::MAP_FIXED,
        );
        // SAFETY: the pages are the caller's to replace, and the file has the same contents.
        unsafe { mmap(at, len, access, flags, &adoption.file, page_size().cast_signed() as i64) }?;
        adoptions().push(adoption.clone());
        Ok(adoption)
    }

    /// Makes the pages private again, with what they now hold.
    pub(super) fn give_back(self: &Arc<Self>) -> io::Result<()> {
        adoptions().retain(|other| !Arc::ptr_eq(other, self));
        // SAFETY: `new`'s caller keeps the pages mapped until now.
        unsafe { replace(&self.pages, self.copy()?) }
    }

    /// A private copy, of which only the pages that hold data cost memory.
    fn copy(&self) -> io::Result<MmapMut> {
        let mut copy = MmapMut::map_anon(self.pages.len())?;
        let first = page_size().cast_signed() as i64;
        let mut next = first;
        loop {
            let start = match lseek(&self.file, next, Whence::SeekData) {
                Err(Errno::ENXIO) => return Ok(copy),
                start => start?,
            };
            next = lseek(&self.file, start, Whence::SeekHole)?;
            let [from, to] = [start, next].map(|offset| offset.abs_diff(first) as usize);
            self.file.read_exact_at(&mut copy[from..to], start.unsigned_abs())?;
        }
    }
}

/// Moves `copy` to where `pages` are, in one step.
///
/// # Safety
///
/// `pages` must be adopted pages, of the same length as `copy`.
unsafe fn replace(pages: &Mapping, mut copy: MmapMut) -> io::Result<()> {
    let (from, to) = (NonNull::from(&mut copy[..]).cast(), NonNull::new(pages.as_ptr().cast()));
    let flags = MRemapFlags::MREMAP_MAYMOVE | MRemapFlags::MREMAP_FIXED;
    // SAFETY: the copy is ours, and is forgotten once it has moved.
    unsafe { mremap(from, pages.len(), pages.len(), flags, to) }?;
    std::mem::forget(copy);
    Ok(())
}

extern "C" fn before_fork() {
    let all = adoptions().clone();
    let copies = all.iter().map(|adoption| (adoption.pages.clone(), adoption.copy())).collect();
    let _thread_is_ending = COPIES.try_with(|slot| slot.replace(copies));
}

extern "C" fn in_parent() {
    let _thread_is_ending = COPIES.try_with(RefCell::take);
}

extern "C" fn in_child() {
    for (pages, copy) in COPIES.try_with(RefCell::take).unwrap_or_default() {
        // SAFETY: the pages were adopted when the process forked.
        if copy.and_then(|copy| unsafe { replace(&pages, copy) }).is_err() {
            // Going on would change the parent's memory.
            std::process::abort();
        }
    }
    if let Ok(mut all) = ADOPTIONS.try_lock() {
        all.clear();
    }
}
