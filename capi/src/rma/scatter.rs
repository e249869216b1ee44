//! Transfers of many pieces: strided, indexed, and striped over routes.

use std::ffi::c_void;

use udma::rma::{Route, Strides};

use super::route::{udma_route, unpack};
use super::transfer::until_quiet;
use super::{on, symmetric, udma_rma};
use crate::boundary::{input, output};
use crate::error::{Result, udma_result};

/// The shape of a strided transfer.
#[repr(C)]
pub struct udma_strides {
    /// The number of blocks.
    pub count: usize,
    /// The bytes in a block.
    pub block: usize,
    /// The bytes from the start of one block to that of the next, on the remote side.
    pub remote: usize,
    /// The same on the local side.
    pub local: usize,
}

impl udma_strides {
    /// The shape, and the bytes that it spans on the remote side and on the local one.
    fn parse(&self) -> (Strides, [usize; 2]) {
        let &Self { count, block, remote, local } = self;
        let span = |stride| {
            count.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(block))
        };
        (Strides { count, block, remote, local }, [remote, local].map(span))
    }
}

/// The bytes that rows span on the remote side and on the local one.
fn spans(row_len: usize, indices: &[usize]) -> [usize; 2] {
    let remote_rows = indices.iter().max().map_or(0, |last| last.saturating_add(1));
    [remote_rows, indices.len()].map(|rows| rows.saturating_mul(row_len))
}

/// # Safety
///
/// As for [`input`].
unsafe fn unpack_all(routes: *const udma_route, count: usize) -> Result<Vec<Route>> {
    // SAFETY: the caller's promise.
    Ok(unsafe { input("routes", routes, count) }?.iter().copied().map(unpack).collect())
}

/// A put of evenly spaced blocks. Blocks that overlap at their destination land in any order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_put_strided(
    rma: Option<&mut udma_rma>,
    remote: *mut c_void,
    local: *const c_void,
    strides: Option<&udma_strides>,
    to: udma_route,
) -> udma_result {
    on(rma, |context| {
        given!(strides);
        let (strides, [far, near]) = strides.parse();
        let remote = symmetric::<u8>(context, "remote", remote, far)?;
        // SAFETY: the header's contract.
        let local = unsafe { input("local", local.cast(), near) }?;
        Ok(context.put_strided(remote, local, strides, unpack(to))?)
    })
}

/// A get of evenly spaced blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_get_strided(
    rma: Option<&mut udma_rma>,
    local: *mut c_void,
    remote: *const c_void,
    strides: Option<&udma_strides>,
    from: udma_route,
) -> udma_result {
    on(rma, |context| {
        given!(strides);
        let (strides, [far, near]) = strides.parse();
        let remote = symmetric::<u8>(context, "remote", remote, far)?;
        // SAFETY: the header's contract.
        let local = unsafe { output("local", local.cast(), near) }?;
        Ok(context.get_strided(local, remote, strides, unpack(from))?)
    })
}

/// A put of `count` rows of `row_len` bytes: row `i` of `local` goes to row `indices[i]` of `remote`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_put_indexed(
    rma: Option<&mut udma_rma>,
    remote: *mut c_void,
    local: *const c_void,
    row_len: usize,
    indices: *const usize,
    count: usize,
    to: udma_route,
) -> udma_result {
    on(rma, |context| {
        // SAFETY: the header's contract.
        let indices = unsafe { input("indices", indices, count) }?;
        let [far, near] = spans(row_len, indices);
        let remote = symmetric::<u8>(context, "remote", remote, far)?;
        // SAFETY: the header's contract.
        let local = unsafe { input("local", local.cast(), near) }?;
        Ok(context.put_indexed(remote, local, indices, unpack(to))?)
    })
}

/// A get of `count` rows of `row_len` bytes: row `i` of `local` comes from row `indices[i]` of
/// `remote`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_get_indexed(
    rma: Option<&mut udma_rma>,
    local: *mut c_void,
    remote: *const c_void,
    row_len: usize,
    indices: *const usize,
    count: usize,
    from: udma_route,
) -> udma_result {
    on(rma, |context| {
        // SAFETY: the header's contract.
        let indices = unsafe { input("indices", indices, count) }?;
        let [far, near] = spans(row_len, indices);
        let remote = symmetric::<u8>(context, "remote", remote, far)?;
        // SAFETY: the header's contract.
        let local = unsafe { output("local", local.cast(), near) }?;
        Ok(context.get_indexed(local, remote, indices, unpack(from))?)
    })
}

/// Starts a put that is spread over `count` routes to one PE, such as those of udma_routes(), to
/// add up the bandwidth of their links.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_put_striped_nbi(
    rma: Option<&mut udma_rma>,
    remote: *mut c_void,
    local: *const c_void,
    len: usize,
    routes: *const udma_route,
    count: usize,
) -> udma_result {
    on(rma, |context| {
        let remote = symmetric::<u8>(context, "remote", remote, len)?;
        // SAFETY: the caller's promise.
        let (local, routes) = unsafe { (until_quiet(local, len)?, unpack_all(routes, count)?) };
        Ok(context.put_striped_nbi(remote, local, &routes)?)
    })
}

/// Starts a get that is spread over `count` routes to one PE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn udma_get_striped_nbi(
    rma: Option<&mut udma_rma>,
    local: *mut c_void,
    remote: *const c_void,
    len: usize,
    routes: *const udma_route,
    count: usize,
) -> udma_result {
    on(rma, |context| {
        let remote = symmetric::<u8>(context, "remote", remote, len)?;
        // SAFETY: the caller's promise.
        let (local, routes) = unsafe { (until_quiet(local, len)?, unpack_all(routes, count)?) };
        Ok(context.get_striped_nbi(local, remote, &routes)?)
    })
}
