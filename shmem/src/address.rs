//! From C's addresses to symmetric names.

use std::fmt;

use udma::rma::{self, Heap, Plain, Sym};

use crate::call::Call;

#[derive(Clone, Copy)]
struct Region {
    base: usize,
    bytes: Sym<u8>,
}

impl Region {
    #[inline(always)]
    fn offset(&self, address: *const u8) -> Option<usize> {
        Some(address.addr().wrapping_sub(self.base)).filter(|&offset| offset < self.bytes.len())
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

    fn locate(&self, address: *const u8) -> Option<(&Region, usize)> {
        self.regions().find_map(|region| Some((region, region.offset(address)?)))
    }

    /// The name of a byte, if it is symmetric.
    pub fn find(&self, address: *const u8) -> Option<Sym<u8>> {
        self.locate(address).and_then(|(region, offset)| region.bytes.at(offset).ok())
    }

    /// The name of `len` bytes, or the end of the job. With no bytes any address will do.
    #[inline(always)]
    pub fn bytes(&self, call: Call, address: *const u8, len: usize) -> Sym<u8> {
        let (region, offset) = if let Some(offset) = self.heap.offset(address) {
            (&self.heap, offset)
        } else if let Some(offset) = self.variables.offset(address) {
            (&self.variables, offset)
        } else {
            self.elsewhere(call, address, len)
        };
        match region.bytes.part(offset, len) {
            Ok(bytes) => bytes,
            Err(_) => self.refuse(call, address, len),
        }
    }

    #[cold]
    #[inline(never)]
    fn elsewhere(&self, call: Call, address: *const u8, len: usize) -> (&Region, usize) {
        let empty = (len == 0).then_some((&self.heap, 0));
        empty.or_else(|| self.locate(address)).unwrap_or_else(|| self.refuse(call, address, len))
    }

    #[cold]
    #[inline(never)]
    fn refuse(&self, call: Call, address: *const u8, len: usize) -> ! {
        call.fail(format_args!(
            "the {len} bytes at {address:p} are not symmetric; keep within {self}"
        ))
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
