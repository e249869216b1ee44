//! Where the executable keeps its static and global variables.

use std::ffi::{c_int, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use libc::{PF_W, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};

/// The pages of each of the executable's segments that can still be written.
pub fn writable_pages() -> Vec<NonNull<[u8]>> {
    unsafe extern "C" fn first(info: *mut dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and `found` is the vector below.
        unsafe { *found.cast() = pages_of(&*info) };
        1
    }
    let mut found: Vec<NonNull<[u8]>> = Vec::new();
    // SAFETY: the callback stops at the first object, which is the executable.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut found).cast()) };
    found
}

fn pages_of(object: &dl_phdr_info) -> Vec<NonNull<[u8]>> {
    // SAFETY: the loader gave the array and its length, and `getauxval` has no preconditions.
    let (headers, page) = unsafe {
        let headers = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        (headers, libc::getauxval(libc::AT_PAGESZ))
    };
    let range = |header: &libc::Elf64_Phdr| header.p_vaddr..header.p_vaddr + header.p_memsz;
    // The loader has made this start of a segment read-only, except for a last, partial page.
    let sealed = headers.iter().find(|header| header.p_type == PT_GNU_RELRO).map_or(0..0, range);
    let writable = headers.iter().filter(|it| it.p_type == PT_LOAD && it.p_flags & PF_W != 0);
    let pages = writable.map(range).filter_map(|data| {
        let start = if sealed.contains(&data.start) { sealed.end } else { data.start };
        let first = start / page * page;
        let len = (start < data.end).then(|| data.end.next_multiple_of(page) - first)?;
        let first = ptr::with_exposed_provenance_mut((object.dlpi_addr + first) as usize);
        NonNull::new(ptr::slice_from_raw_parts_mut(first, len as usize))
    });
    pages.collect()
}
