//! A process's view of its kernel: its descriptors, and the things that it may have only once.

use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::envelope::refusal;
use super::fork::withhold;
use super::kernel::{Kernel, Linux};
use crate::doorbell::Hook;
use crate::error::{Error, Result};
use crate::mapping::Mapping;

pub(super) struct Host {
    pub(super) kernel: Arc<dyn Kernel>,
    /// The node that hands out permission entries. A second open of it may fail.
    pub(super) ummu: Single<Descriptor>,
    /// The addresses at which the kernel places send rings.
    pub(super) send_window: Single<Mapping>,
    /// The process that made it.
    pub(super) process: AtomicU32,
}

impl Host {
    pub(super) fn new(kernel: Arc<dyn Kernel>) -> Arc<Self> {
        let (ummu, send_window) = (Single::new(), Single::new());
        Arc::new(Self { kernel, ummu, send_window, process: std::process::id().into() })
    }

    /// This process on the running kernel.
    pub(super) fn current() -> Arc<Self> {
        static CURRENT: Mutex<Option<Arc<Host>>> = Mutex::new(None);
        let mut current = CURRENT.lock();
        current.take_if(|host| host.is_forked());
        current.get_or_insert_with(|| Self::new(Arc::new(Linux))).clone()
    }

    /// Whether this is a forked child's copy, which must leave its parent's objects alone.
    pub(super) fn is_forked(&self) -> bool {
        std::process::id() != self.process.load(Relaxed)
    }

    /// Comes before any lock, which in a child may be held for ever.
    pub(super) fn check(&self) -> Result<()> {
        if self.is_forked() { Err(Error::Forked) } else { Ok(()) }
    }

    pub(super) fn open(self: &Arc<Self>, path: &str) -> io::Result<Descriptor> {
        self.kernel.open(path).map(|fd| self.own(fd))
    }

    pub(super) fn own(self: &Arc<Self>, fd: OwnedFd) -> Descriptor {
        Descriptor { fd: Some(fd), host: self.clone() }
    }

    /// What follows a store to a doorbell: on hardware, nothing.
    #[cfg_attr(not(test), expect(clippy::unused_self, reason = "only a model has a hook"))]
    pub(super) fn hook(&self) -> Hook {
        #[cfg(test)]
        return self.kernel.hook();
        #[cfg(not(test))]
        None
    }
}

/// A descriptor that is closed through the seam.
pub(super) struct Descriptor {
    fd: Option<OwnedFd>,
    pub(super) host: Arc<Host>,
}

impl Descriptor {
    /// # Safety
    ///
    /// As for [`Kernel::ioctl`].
    #[expect(unsafe_code, reason = "the kernel follows the argument's addresses")]
    pub(super) unsafe fn ioctl(
        &self,
        action: &'static str,
        request: u32,
        argument: *mut u8,
    ) -> Result<()> {
        self.host.check()?;
        // SAFETY: the caller's promise.
        unsafe { self.host.kernel.ioctl(self.as_fd(), request, argument) }
            .map_err(|cause| refusal(action, cause))
    }

    /// Maps `len` bytes from the `page`th page of the node, for this process alone.
    pub(super) fn map(&self, page: u64, len: usize, at: Option<u64>) -> io::Result<Mapping> {
        let kernel = &self.host.kernel;
        kernel.map(self.as_fd(), page * kernel.page_size() as u64, len, at).and_then(withhold)
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_ref().expect("only `drop` takes the descriptor").as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.fd.take().into_iter().for_each(|fd| self.host.kernel.close(fd));
    }
}

/// A value that exists while it is leased. It is made and dropped under one lock, so that a new
/// one never overlaps the old.
pub(super) struct Single<T>(Arc<Mutex<Weak<T>>>);

impl<T> Single<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    pub(super) fn lease(&self, make: impl FnOnce() -> Result<T>) -> Result<Lease<T>> {
        let mut known = self.0.lock();
        let value = known.upgrade().map_or_else(|| make().map(Arc::new), Ok)?;
        *known = Arc::downgrade(&value);
        Ok(Lease { value: Some(value), lock: self.0.clone() })
    }
}

pub(super) struct Lease<T> {
    value: Option<Arc<T>>,
    lock: Arc<Mutex<Weak<T>>>,
}

impl<T> Deref for Lease<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only `drop` takes the value")
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        let _held = self.lock.lock();
        self.value = None;
    }
}
