//! Memory that is shared by passing a descriptor, so that nothing outlives the processes.
//!
//! Each file is a page of [`Header`], then the data. Its size is sealed, so no peer can make a
//! mapping of it fault.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use memmap2::MmapOptions;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::error::{Doing, Result};
use crate::mapping::{Mapped, Mapping, page_size};

/// A word that is 0 once its file is released, and changes whenever a cached way to the file must
/// be checked again. So a WQE needs one comparison, and no reference count.
#[derive(Clone, Debug)]
pub(super) struct Generation(Mapped<AtomicU64>);

impl Generation {
    #[inline(always)]
    pub(super) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }

    pub(super) fn is_live(&self) -> bool {
        self.get() != 0
    }

    pub(super) fn release(&self) {
        self.0.store(0, SeqCst);
    }

    /// Makes every user check its way again.
    pub(super) fn advance(&self) {
        let _released =
            self.0.fetch_update(SeqCst, Acquire, |now| (now != 0).then(|| now.wrapping_add(1)));
    }
}

/// The first page of a shared file.
#[derive(Clone, Debug)]
pub(super) struct Header {
    pub(super) generation: Generation,
    /// For an inbox: whether its owner wants an event.
    pub(super) armed: Mapped<AtomicU64>,
}

/// A shared file, mapped.
#[derive(Clone, Debug)]
pub(super) struct Shm {
    pub(super) header: Header,
    pub(super) data: Mapping,
}

/// The descriptor of a shared file, which its owner keeps to pass on.
#[derive(Debug)]
pub(super) struct ShmFile(File);

impl ShmFile {
    /// A live file with `len` zeroed bytes of data.
    pub(super) fn create(len: usize) -> Result<(Self, Shm)> {
        const ACTION: &str = "create shared memory";
        let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
        let file = File::from(memfd_create(c"udma", flags).doing(ACTION)?);
        file.set_len((page_size() + len) as u64).doing(ACTION)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).doing(ACTION)?;
        let shm = Shm::map(&file)?;
        shm.header.generation.0.store(1, SeqCst);
        Ok((Self(file), shm))
    }

    /// Frees the pages, though importers may keep the file mapped for a while.
    pub(super) fn discard(&self, shm: &Shm) {
        let mode = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        let len = (page_size() + shm.data.len().next_multiple_of(page_size())) as u64;
        if let Err(error) = fallocate(&self.0, mode, 0, len.cast_signed()) {
            tracing::debug!(%error, "a released segment keeps its pages until it is unmapped");
        }
    }
}

impl AsFd for ShmFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Shm {
    /// Maps a file that a peer passed.
    pub(super) fn open(fd: OwnedFd) -> Result<Self> {
        Self::map(&fd.into())
    }

    fn map(file: &File) -> Result<Self> {
        let map = || {
            let seals = SealFlag::from_bits_retain(fcntl(file, FcntlArg::F_GET_SEALS)?);
            if !seals.contains(SealFlag::F_SEAL_SHRINK) {
                return Err(io::Error::other("its size is not sealed"));
            }
            Mapping::owning(MmapOptions::new().map_raw(file)?)
        };
        let whole = map().doing("map shared memory")?;
        let header = Header {
            generation: Generation(Mapped::new(&whole, 0)?),
            armed: Mapped::new(&whole, 8)?,
        };
        Ok(Self { header, data: whole.part(page_size(), whole.len().saturating_sub(page_size()))? })
    }
}
