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
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, SealFlag, fallocate, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, getrlimit};
use zerocopy::IntoBytes;

use super::offsets;
use crate::error::{Doing, Error, Result};
use crate::mapping::{Mapped, Mapping, SharedBytes, Source, page_size};
use crate::sqe::Eid;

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

/// The ports of a file's owner that are down. Its generation advances after each change.
#[derive(Clone, Debug)]
pub(super) struct DownPorts(Mapping);

impl DownPorts {
    /// What fits in a header: the count, then the EIDs.
    pub(super) const MAX: usize = 250;
    const BYTES: usize = (1 + Self::MAX) * size_of::<Eid>();

    pub(super) fn overflow() -> Error {
        let max = Self::MAX as u64;
        Error::BadSetting { what: "the number of ports that are down", value: max + 1, min: 0, max }
    }

    fn entry(&self, index: usize) -> Option<&SharedBytes> {
        self.0.bytes().range(index * size_of::<Eid>(), size_of::<Eid>()).ok()
    }

    pub(super) fn contains(&self, eid: Eid) -> bool {
        let mut entries = (0..).map_while(|index| Source::from(self.entry(index)?).load::<u128>());
        let count = entries.next().unwrap_or(0);
        entries.take(count as usize).any(|entry| entry == eid.0)
    }

    fn set(&self, ports: &[Eid]) {
        let entries = std::iter::once(ports.len() as u128).chain(ports.iter().map(|eid| eid.0));
        for (place, entry) in (0..).map_while(|index| self.entry(index)).zip(entries) {
            place.copy_from(entry.as_bytes().into());
        }
    }
}

const _: () = assert!(16 + DownPorts::BYTES <= offsets::GENERATION);

/// The first page of a shared file.
#[derive(Clone, Debug)]
pub(super) struct Header {
    pub(super) generation: Generation,
    /// For an inbox: whether its owner wants an event.
    pub(super) armed: Mapped<AtomicU64>,
    pub(super) down: DownPorts,
}

impl Header {
    /// Tells importers which of the owner's ports are down.
    pub(super) fn announce(&self, down: &[Eid]) {
        self.down.set(down);
        self.generation.advance();
    }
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
        let size = (page_size() + len) as u64;
        // The kernel would answer with a signal that ends the process.
        if size > getrlimit(Resource::RLIMIT_FSIZE).doing(ACTION)?.0 {
            return Err(Errno::EFBIG).doing(ACTION);
        }
        file.set_len(size).doing(ACTION)?;
        let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
        fcntl(&file, FcntlArg::F_ADD_SEALS(seals)).doing(ACTION)?;
        let shm = Shm::map(&file)?;
        shm.header.generation.0.store(1, SeqCst);
        Ok((Self(file), shm))
    }

    pub(super) fn reopen(&self) -> io::Result<File> {
        self.0.try_clone()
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
            generation: Generation(Mapped::new(&whole, offsets::GENERATION)?),
            armed: Mapped::new(&whole, 8)?,
            down: DownPorts(whole.part(16, DownPorts::BYTES)?),
        };
        Ok(Self { header, data: whole.part(page_size(), whole.len().saturating_sub(page_size()))? })
    }
}
