//! From C's addresses to symmetric names.

use std::{fmt, mem};

use udma::rma::{self, Heap, Plain, Sym};

use crate::call::{Call, rare};

#[derive(Clone, Copy)]
struct Region {
    base: usize,
    bytes: Sym<u8>,
}

impl Region {
    #[inline(always)]
    fn part(&self, address: *const u8, len: usize) -> Option<Sym<u8>> {
        // The error owns nothing, and forgetting it spares a call of its destructor.
        self.bytes.part(address.addr().wrapping_sub(self.base), len).map_err(mem::forget).ok()
    }
}

/// All of this PE's symmetric memory.
pub struct Memory {
    heap: Region,
    variables: Region,
    /// Further segments of variables, which only large code models have.
    others: Vec<Region>,
}

impl Memory {
    pub fn new(heap: &Heap, variables: &[Sym<u8>]) -> rma::Result<Self> {
        let region = |bytes| Ok(Region { base: heap.view(bytes)?.as_ptr().addr(), bytes });
        let mut others = variables.iter().copied().map(region).collect::<rma::Result<Vec<_>>>()?;
        let heap = region(heap.whole())?;
        Ok(Self {
            heap,
            variables: if others.is_empty() { heap } else { others.remove(0) },
            others,
        })
    }

    fn regions(&self) -> impl Iterator<Item = &Region> {
        [&self.heap, &self.variables].into_iter().chain(&self.others)
    }

    /// The name of `len` bytes, if they are symmetric.
    pub fn find(&self, address: *const u8, len: usize) -> Option<Sym<u8>> {
        self.regions().find_map(|region| region.part(address, len))
    }

    /// The name of `len` bytes, or the end of the job. With no bytes any address will do.
    #[inline(always)]
    pub fn bytes(&self, call: Call, address: *const u8, len: usize) -> Sym<u8> {
        if let Some(bytes) = self.heap.part(address, len) {
            return bytes;
        }
        rare();
        // Each arm ends in `part`, so that a constant length stays one.
        match self.variables.part(address, len) {
            Some(bytes) => bytes,
            None => call.check(self.elsewhere(call, address, len).part(0, len)),
        }
    }

    #[cold]
    #[inline(never)]
    fn elsewhere(&self, call: Call, address: *const u8, len: usize) -> Sym<u8> {
        let empty = (len == 0).then_some(self.heap.bytes);
        empty.or_else(|| self.find(address, len)).unwrap_or_else(|| {
            call.fail(format_args!(
                "the {len} bytes at {address:p} are not symmetric; keep within {self}"
            ))
        })
    }

    /// [`Self::bytes`] for `len` elements, which must be aligned.
    #[inline(always)]
    pub fn array<T: Plain>(&self, call: Call, address: *const u8, len: usize) -> Sym<T> {
        call.check(self.bytes(call, address, len.saturating_mul(size_of::<T>())).cast())
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.regions().enumerate().try_for_each(|(index, Region { base, bytes })| {
            let what = if index == 0 { "the heap" } else { " and the executable's variables" };
            write!(f, "{what} at {base:#x}..{:#x}", base + bytes.len())
        })
    }
}
