//! Mappings. A ring's addresses fault unless its queue exists, as the kernel's would.

use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::mman::{ProtFlags, mprotect};
use parking_lot::Mutex;

use super::{Answer, File, Revision, State};
use crate::mapping::Mapping;

pub(super) const WINDOW_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Anonymous,
    Doorbell,
    Window,
    /// Of the context with this descriptor.
    Ring(RawFd),
    /// Of this token id.
    Permission(u32),
}

pub(super) struct Region {
    memory: Mapping,
    pub(super) kind: Kind,
    is_inherited: bool,
    /// The queues that use it.
    users: usize,
}

impl Region {
    pub(super) fn describe(&self) -> String {
        format!("{:?} mapping of {} bytes", self.kind, self.memory.len())
    }

    fn protect(&self) {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        let access = if self.users == 0 { ProtFlags::PROT_NONE } else { access };
        if let Kind::Ring(_) = self.kind {
            let start = NonNull::new(self.memory.as_ptr()).unwrap().cast();
            // SAFETY: the pages are ours, and nothing may touch them while no queue uses them.
            unsafe { mprotect(start, self.memory.len(), access) }.unwrap();
        }
    }
}

/// Zeroed memory that starts a page of the pretended size.
pub(super) fn reserve(page_size: usize, len: usize) -> Mapping {
    let pages = Mapping::anonymous(len.next_multiple_of(page_size) + page_size).unwrap();
    pages.part(pages.as_ptr().align_offset(page_size), len).unwrap()
}

/// The driver's mapping of `memory`, which tells the kernel when it is unmapped.
pub(super) fn lend(state: &Arc<Mutex<State>>, memory: Mapping) -> Mapping {
    struct Unmap(Arc<Mutex<State>>, Mapping);
    impl Drop for Unmap {
        fn drop(&mut self) {
            let mut state = self.0.lock();
            let region = state.regions.remove(&self.1.addr()).unwrap();
            if region.users != 0 {
                state.audit.untidy.push(format!("unmapped in use: {}", region.describe()));
            }
        }
    }
    let bytes = NonNull::new(memory.bytes().as_ptr()).unwrap();
    // SAFETY: the owner keeps the memory mapped.
    unsafe { Mapping::from_raw(bytes, Unmap(state.clone(), memory)) }
}

impl State {
    fn add_region(&mut self, memory: Mapping, kind: Kind) -> Answer<Mapping> {
        if self.regions.contains_key(&memory.addr()) {
            return Err(Errno::EEXIST);
        }
        let region = Region { memory: memory.clone(), kind, is_inherited: true, users: 0 };
        region.protect();
        self.regions.insert(memory.addr(), region);
        Ok(memory)
    }

    pub(super) fn map_anonymous(&mut self, len: usize) -> Mapping {
        self.add_region(reserve(self.setup.page_size, len), Kind::Anonymous).unwrap()
    }

    pub(super) fn map(
        &mut self,
        fd: RawFd,
        offset: u64,
        len: usize,
        at: Option<u64>,
    ) -> Answer<Mapping> {
        let page_size = self.setup.page_size;
        if !offset.is_multiple_of(page_size as u64) {
            return Err(Errno::EINVAL);
        }
        let page = offset / page_size as u64;
        if let File::Ummu = self.files[&fd] {
            let (tid, memory) = self.ummu_pages(page, len)?;
            return self.add_region(memory, Kind::Permission(tid));
        }
        let context = self.objects.contexts.get(&fd).ok_or(Errno::EINVAL)?;
        let (memory, kind) = match (page & 0xf, page >> 4) {
            (1, 0) if len == page_size => (context.arm_page.clone(), Kind::Doorbell),
            (2, id) if len == page_size => {
                let mut own = self.objects.jettys.values().filter(|jetty| jetty.context == fd);
                let jetty = own.find(|jetty| u64::from(jetty.id) == id).ok_or(Errno::EINVAL)?;
                (jetty.page.clone(), Kind::Doorbell)
            }
            (3, 0)
                if self.has_window() && (at, len) == (Some(self.window.addr()), WINDOW_BYTES) =>
            {
                (self.window.clone(), Kind::Window)
            }
            (4, 0) if self.setup.revision != Revision::December2025 => {
                (reserve(page_size, len), Kind::Ring(fd))
            }
            _ => return Err(Errno::EINVAL),
        };
        self.add_region(memory, kind)
    }

    /// In the oldest revision the same flag means huge pages.
    pub(super) fn has_window(&self) -> bool {
        self.setup.context_flags & 1 << 11 != 0 && self.setup.revision != Revision::December2025
    }

    pub(super) fn keep_from_children(&mut self, pages: &Mapping) -> Answer {
        self.regions.get_mut(&pages.addr()).ok_or(Errno::EINVAL)?.is_inherited = false;
        Ok(())
    }

    /// Takes memory into use for a queue: a ring, which must start its mapping, or a record.
    pub(super) fn attach(&mut self, context: RawFd, addr: u64, len: u64) -> Answer<Mapping> {
        let is_old = self.setup.revision == Revision::December2025;
        let (&start, region) = self.regions.range_mut(..=addr).next_back().ok_or(Errno::EINVAL)?;
        let memory = region.memory.part((addr - start) as usize, len as usize);
        let is_placed =
            if len == 4 { addr.is_multiple_of(64) } else { addr == start && len >= 4096 };
        let kind = if is_old { Kind::Anonymous } else { Kind::Ring(context) };
        if region.kind != kind || region.is_inherited || !is_placed || memory.is_err() {
            return Err(Errno::EINVAL);
        }
        region.users += 1;
        region.protect();
        Ok(memory.unwrap())
    }

    pub(super) fn detach(&mut self, memory: &Mapping) {
        if let Some((&start, region)) = self.regions.range_mut(..=memory.addr()).next_back()
            && memory.addr() < start + region.memory.len() as u64
            && region.kind != Kind::Window
        {
            region.users -= 1;
            region.protect();
        }
    }
}
