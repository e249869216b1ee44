//! The symmetric heap.

use std::alloc::Layout;
use std::ffi::c_int;
use std::ptr;

use udma::rma::{self, Error, Rma, Sym};

use crate::call::Call;
use crate::runtime::{Runtime, TeamHandle};
use crate::team;

/// Enough for any C type.
pub const ALIGNMENT: usize = 16;

/// A block, or `None` on every PE if there can be no such block.
fn reserve(
    call: Call,
    rank: &mut Rma,
    layout: Layout,
    zeroed: bool,
) -> rma::Result<Option<Sym<u8>>> {
    match rank.alloc_bytes(layout, zeroed) {
        Err(Error::HeapFull { len, free, largest, .. }) => call.debug(format_args!(
            "no room for {len} bytes: {free} are free, at most {largest} in one piece; \
             raise SHMEM_SYMMETRIC_SIZE"
        )),
        Err(error @ Error::Driver(udma::Error::BadSetting { .. })) => call.debug(error),
        block => return block.map(Some),
    }
    Ok(None)
}

fn layout(call: Call, size: usize, alignment: usize) -> Layout {
    // A size that no layout holds fits no heap either.
    Layout::from_size_align(size.min(1 << 62), alignment).unwrap_or_else(|_| {
        call.fail(format_args!("the alignment is {alignment}; give a power of two"))
    })
}

fn address(rank: &Rma, block: Option<Sym<u8>>) -> rma::Result<*mut u8> {
    block.map_or(Ok(ptr::null_mut()), |block| Ok(rank.heap().view(block)?.as_ptr().cast()))
}

fn block_at(call: Call, rank: &Rma, address: *const u8) -> Sym<u8> {
    let start = Runtime::get(call).memory.find(address, 1);
    start.and_then(|start| rank.allocation(start)).unwrap_or_else(|| {
        call.fail(format_args!("{address:p} is no block of the heap; give one that is allocated"))
    })
}

pub fn allocate(call: Call, size: usize, alignment: usize, zeroed: bool) -> *mut u8 {
    if size == 0 {
        return ptr::null_mut();
    }
    Runtime::get(call).barrier(call, |rank| {
        let block = reserve(call, rank, layout(call, size, alignment), zeroed)?;
        address(rank, block)
    })
}

pub fn free(call: Call, block: *mut u8) {
    if !block.is_null() {
        Runtime::get(call).barrier(call, |rank| rank.free(block_at(call, rank, block)));
    }
}

pub fn reallocate(call: Call, block: *mut u8, size: usize) -> *mut u8 {
    if block.is_null() || size == 0 {
        free(call, block);
        return allocate(call, size, ALIGNMENT, false);
    }
    Runtime::get(call).barrier(call, |rank| {
        let old = block_at(call, rank, block);
        let Some(new) = reserve(call, rank, layout(call, size, ALIGNMENT), false)? else {
            return address(rank, Some(old).filter(|old| size <= old.len()));
        };
        let me = rank.rank();
        rank.put_nbi(new, old.part(0, size.min(old.len()))?, me)?;
        rank.free(old)?;
        address(rank, Some(new))
    })
}

pub fn is_accessible(call: Call, address: *const u8, pe: c_int) -> bool {
    (0..team::n_pes(call, TeamHandle::WORLD)).contains(&pe)
        && Runtime::get(call).memory.find(address, 1).is_some()
}

/// Only the rings lead to another PE's memory.
pub fn pointer(call: Call, address: *const u8, pe: c_int) -> *mut u8 {
    let is_own = pe == team::my_pe(call, TeamHandle::WORLD) && is_accessible(call, address, pe);
    if is_own { address.cast_mut() } else { ptr::null_mut() }
}
