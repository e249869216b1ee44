//! Which addresses this process can use, so that a wild pointer is an error and not a fault.

use std::ptr::{self, NonNull};

use crate::error::Doing;
use crate::mapping::{Mapping, SharedBytes};
use crate::qp_table::TableError;
use crate::qp_table::image::Extent;

/// The starts and ends of ranges of addresses: in order, and never touching.
#[derive(Default)]
struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    fn push(&mut self, start: u64, end: u64) {
        match self.0.last_mut() {
            Some(last) if start <= last.1 => last.1 = end.max(last.1),
            _ => self.0.push((start, end)),
        }
    }

    fn holds(&self, addr: u64, len: usize) -> bool {
        let range = self.0.get(self.0.partition_point(|&(_, end)| end <= addr));
        range.is_some_and(|&(start, end)| start <= addr && len as u64 <= end - addr)
    }
}

/// What was mapped when this was made.
#[derive(Default)]
pub(super) struct AddressSpace {
    readable: Ranges,
    writable: Ranges,
}

impl AddressSpace {
    pub(super) fn current() -> crate::Result<Self> {
        let maps = std::fs::read("/proc/self/maps").doing("list this process's memory")?;
        let mut space = Self::default();
        for line in String::from_utf8_lossy(&maps).lines() {
            let mut fields = line.split(['-', ' ']);
            let mut bound = || u64::from_str_radix(fields.next()?, 16).ok();
            let (Some(start), Some(end)) = (bound(), bound()) else { continue };
            let rights = line.split(' ').nth(1).unwrap_or_default();
            for (right, ranges) in [('r', &mut space.readable), ('w', &mut space.writable)] {
                if rights.contains(right) {
                    ranges.push(start, end);
                }
            }
        }
        Ok(space)
    }

    /// Copies the bytes at `addr`, and returns whether they are mapped.
    ///
    /// # Safety
    ///
    /// If they are, they must still be, and be under no `&mut`.
    pub(super) unsafe fn fetch(&self, addr: u64, into: &mut [u8]) -> bool {
        self.readable.holds(addr, into.len()) && {
            let start = ptr::with_exposed_provenance(addr as usize);
            // SAFETY: the bytes are readable; the rest is the caller's promise.
            let source = unsafe { crate::mapping::Source::from_raw(start, into.len()) };
            SharedBytes::from_mut(into).copy_from(source);
            true
        }
    }

    /// Memory that the driver will store to. A register need not be readable, and on the
    /// processors that we run on, any other writable page is.
    ///
    /// # Safety
    ///
    /// If it is mapped, it must stay so, and under no plain reference, while the result is in use.
    pub(super) unsafe fn map(&self, extent: Extent) -> Result<Mapping, TableError> {
        let start = NonNull::new(ptr::with_exposed_provenance_mut(extent.addr as usize))
            .filter(|_| self.writable.holds(extent.addr, extent.len))
            .ok_or_else(|| extent.bad("is not writable memory of this process"))?;
        // SAFETY: the bytes are writable; the rest is the caller's promise.
        Ok(unsafe { Mapping::from_raw(NonNull::slice_from_raw_parts(start, extent.len), ()) })
    }
}
