//! The seam that system calls pass through, and Linux behind it.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;

use memmap2::MmapOptions;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::fork::withhold;
use crate::mapping::{Mapping, page_size};

/// What the control path asks of an operating system. A mapping is unmapped when it is dropped.
pub(super) trait Kernel: Send + Sync {
    fn page_size(&self) -> usize;

    /// The names in a directory.
    fn list(&self, directory: &str) -> io::Result<Vec<String>>;

    fn read(&self, path: &str) -> io::Result<String>;

    /// Opens a device node for reading and writing.
    fn open(&self, path: &str) -> io::Result<OwnedFd>;

    fn close(&self, fd: OwnedFd);

    /// # Safety
    ///
    /// `argument`, and each address in it, must be what `request` reads and writes.
    unsafe fn ioctl(&self, fd: BorrowedFd<'_>, request: u32, argument: *mut u8) -> io::Result<()>;

    /// Maps part of a device node, shared: anywhere, or exactly `at` an address that is free.
    fn map(
        &self,
        fd: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        at: Option<u64>,
    ) -> io::Result<Mapping>;

    fn map_anonymous(&self, len: usize) -> io::Result<Mapping>;

    /// Leaves a whole mapping out of forked children.
    fn keep_from_children(&self, pages: Mapping) -> io::Result<Mapping>;

    fn set_nonblocking(&self, fd: BorrowedFd<'_>) -> io::Result<()>;

    /// An event counter that never blocks.
    fn counter(&self) -> io::Result<OwnedFd>;

    /// A descriptor that is readable while any of `fds` is.
    fn any_of(&self, fds: &[BorrowedFd<'_>]) -> io::Result<OwnedFd>;

    /// Stands in for the bus, which shows a device each store to a register and not only the last.
    #[cfg(test)]
    fn hook(&self) -> crate::doorbell::Hook {
        None
    }
}

pub(super) struct Linux;

impl Kernel for Linux {
    fn page_size(&self) -> usize {
        page_size()
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        fs::read_dir(directory)?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn read(&self, path: &str) -> io::Result<String> {
        fs::read_to_string(path)
    }

    fn open(&self, path: &str) -> io::Result<OwnedFd> {
        File::options().read(true).write(true).open(path).map(OwnedFd::from)
    }

    fn close(&self, fd: OwnedFd) {
        drop(fd);
    }

    unsafe fn ioctl(&self, fd: BorrowedFd<'_>, request: u32, argument: *mut u8) -> io::Result<()> {
        loop {
            // SAFETY: the caller's promise.
            #[allow(clippy::cast_lossless, reason = "the C libraries disagree on the type")]
            let result = unsafe { nix::libc::ioctl(fd.as_raw_fd(), request as _, argument) };
            match Errno::result(result) {
                Ok(0) => return Ok(()),
                // The vendor's library takes a positive result for a failure too.
                Ok(code) => return Err(io::Error::from_raw_os_error(code)),
                Err(Errno::EINTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    fn map(
        &self,
        fd: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        at: Option<u64>,
    ) -> io::Result<Mapping> {
        let Some(at) = at else {
            return Mapping::owning(MmapOptions::new().offset(offset).len(len).map_raw(&fd)?);
        };
        let size = NonZeroUsize::new(len).ok_or(io::ErrorKind::InvalidInput)?;
        let (hint, access) =
            (NonZeroUsize::new(at as usize), ProtFlags::PROT_READ | ProtFlags::PROT_WRITE);
        // SAFETY: a hint never replaces what is already mapped.
        let start =
            unsafe { mmap(hint, size, access, MapFlags::MAP_SHARED, fd, offset.cast_signed()) }?;
        let bytes = NonNull::slice_from_raw_parts(start.cast(), len);
        // SAFETY: the pages stay mapped until their owner is dropped.
        let pages = unsafe { Mapping::from_raw(bytes, Placed(bytes)) };
        if pages.addr() == at { Ok(pages) } else { Err(io::ErrorKind::AddrInUse.into()) }
    }

    fn map_anonymous(&self, len: usize) -> io::Result<Mapping> {
        Mapping::owning(MmapOptions::new().len(len).map_anon()?.into())
    }

    fn keep_from_children(&self, pages: Mapping) -> io::Result<Mapping> {
        withhold(pages)
    }

    fn set_nonblocking(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        Ok(fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop)?)
    }

    fn counter(&self) -> io::Result<OwnedFd> {
        Ok(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?.into())
    }

    fn any_of(&self, fds: &[BorrowedFd<'_>]) -> io::Result<OwnedFd> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        fds.iter().try_for_each(|fd| epoll.add(fd, EpollEvent::new(EpollFlags::EPOLLIN, 0)))?;
        Ok(epoll.0)
    }
}

/// Pages at a chosen address, which memmap2 cannot ask for.
struct Placed(NonNull<[u8]>);

// SAFETY: the pointer is only ever unmapped.
unsafe impl Send for Placed {}
// SAFETY: as above.
unsafe impl Sync for Placed {}

impl Drop for Placed {
    fn drop(&mut self) {
        // SAFETY: the last mapping of these pages is gone. Unmapping a whole mapping cannot fail.
        let _whole = unsafe { munmap(self.0.cast(), self.0.len()) };
    }
}
