//! Strided and indexed transfers: many blocks, with as few doorbells as the ring allows.
#![allow(unsafe_code)]

use std::slice;

use zerocopy::IntoBytes;

use super::local::Near;
use super::movement::Movement;
use super::remote::Remote;
use super::{Context, Error, Plain, Result, Sym};
use crate::mapping::{Borrowed, SharedBytes};
use crate::qp_table::{Route, Routing};

/// The shape of a strided transfer, in elements: `count` blocks of `block`, whose starts are
/// `remote` apart in the symmetric array and `local` apart in the slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// The number of blocks.
    pub count: usize,
    /// The elements in a block.
    pub block: usize,
    /// From one block to the next in the symmetric array.
    pub remote: usize,
    /// From one block to the next in the slice.
    pub local: usize,
}

impl Strides {
    /// `count` single elements.
    pub const fn elements(count: usize, remote: usize, local: usize) -> Self {
        Self { count, block: 1, remote, local }
    }

    /// Checks that the blocks fit in `size` elements at this stride.
    #[inline(always)]
    fn check(self, stride: usize, size: usize) -> Result<()> {
        let Some(last) = self.count.checked_sub(1) else { return Ok(()) };
        let start = last.saturating_mul(stride);
        if start > size || self.block > size - start {
            Err(Error::OutOfRange { start, len: self.block, size })
        } else {
            Ok(())
        }
    }

    /// Checks both sides, and gives each block's start in the array and in the slice.
    #[inline(always)]
    fn starts(self, array: usize, slice: usize) -> Result<impl Iterator<Item = (usize, usize)>> {
        self.check(self.remote, array)?;
        self.check(self.local, slice)?;
        let count = if self.block == 0 { 0 } else { self.count };
        Ok((0..count).map(move |block| (block * self.remote, block * self.local)))
    }
}

/// Checks that `slice` elements are one equal row for each index, and that each row is in the array.
/// Returns the row's length, and each row's start in the array and in the slice.
fn rows(
    indices: &[usize],
    array: usize,
    slice: usize,
) -> Result<(usize, impl Iterator<Item = (usize, usize)>)> {
    let row = slice.checked_div(indices.len()).unwrap_or(0);
    if row * indices.len() != slice {
        let what = format!("{slice} elements are not {} equal rows", indices.len());
        return Err(Error::Misuse { what, cure: "give one whole row for each index" });
    }
    let last = indices.iter().max().map_or(0, |last| last.saturating_add(1));
    Strides { count: last, block: row, remote: row, local: 0 }.check(row, array)?;
    Ok((row, indices.iter().enumerate().map(move |(nth, index)| (index * row, nth * row))))
}

/// # Strided and indexed transfers
///
/// These block as [`Self::put`] and [`Self::get`] do, and check every block before moving any.
/// Blocks that overlap at their destination land in any order.
impl<R: Routing> Context<R> {
    /// Puts evenly spaced blocks.
    pub fn put_strided<T: Plain>(
        &mut self,
        array: Sym<T>,
        values: &[T],
        strides: Strides,
        to: impl Into<Route>,
    ) -> Result<()> {
        // SAFETY: all of it is borrowed.
        unsafe { self.put_strided_raw(array, values, strides, to) }
    }

    /// [`Self::put_strided`] from memory whose gaps others may be using.
    ///
    /// # Safety
    ///
    /// `values` must be aligned and valid, and its blocks unchanged until this returns.
    pub unsafe fn put_strided_raw<T: Plain>(
        &mut self,
        array: Sym<T>,
        values: *const [T],
        strides: Strides,
        to: impl Into<Route>,
    ) -> Result<()> {
        let starts = strides.starts(array.len(), values.len())?;
        let blocks = starts.map(|(far, near)| {
            // SAFETY: the caller's promise, for a block that has been checked to lie in `values`.
            (far, unsafe { slice::from_raw_parts(values.cast::<T>().add(near), strides.block) })
        });
        self.scatter(array, strides.block, blocks, to.into())
    }

    /// Gets evenly spaced blocks.
    pub fn get_strided<T: Plain>(
        &mut self,
        into: &mut [T],
        array: Sym<T>,
        strides: Strides,
        from: impl Into<Route>,
    ) -> Result<()> {
        // SAFETY: all of it is borrowed.
        unsafe { self.get_strided_raw(into, array, strides, from) }
    }

    /// [`Self::get_strided`] into memory whose gaps others may be using.
    ///
    /// # Safety
    ///
    /// `into` must be valid for writes, and its blocks used by nothing else until this returns.
    pub unsafe fn get_strided_raw<T: Plain>(
        &mut self,
        into: *mut [T],
        array: Sym<T>,
        strides: Strides,
        from: impl Into<Route>,
    ) -> Result<()> {
        let starts = strides.starts(array.len(), into.len())?;
        // SAFETY: the caller's promise. Shared bytes claim nothing of those that are not touched.
        let into = unsafe { SharedBytes::from_raw(into.cast(), into.len() * size_of::<T>()) };
        self.gather(into, array, strides.block, starts, from.into())
    }

    /// Splits `values` into one equal row for each of `indices`, and puts each row at that index of
    /// `array`, which is counted in rows too.
    pub fn put_indexed<T: Plain>(
        &mut self,
        array: Sym<T>,
        values: &[T],
        indices: &[usize],
        to: impl Into<Route>,
    ) -> Result<()> {
        let (row, starts) = rows(indices, array.len(), values.len())?;
        self.scatter(array, row, starts.map(|(far, near)| (far, &values[near..][..row])), to.into())
    }

    /// Splits `into` into one equal row for each of `indices`, and fills each from that row of `array`.
    pub fn get_indexed<T: Plain>(
        &mut self,
        into: &mut [T],
        array: Sym<T>,
        indices: &[usize],
        from: impl Into<Route>,
    ) -> Result<()> {
        let (row, starts) = rows(indices, array.len(), into.len())?;
        self.gather(SharedBytes::from_mut(into.as_mut_bytes()), array, row, starts, from.into())
    }

    #[inline]
    fn scatter<'a, T: Plain>(
        &mut self,
        array: Sym<T>,
        block: usize,
        mut blocks: impl Iterator<Item = (usize, &'a [T])>,
        route: Route,
    ) -> Result<()> {
        if block.saturating_mul(size_of::<T>())
            <= usize::from(self.device().info().limits.max_inline)
        {
            // Inline blocks need no wait.
            self.table.entry(route)?;
            return self.batch(|context| {
                blocks.try_for_each(|(far, near)| context.put(array.part(far, block)?, near, route))
            });
        }
        let blocks =
            blocks.map(|(far, near)| (far * size_of::<T>(), Borrowed::Plain(near.as_bytes())));
        self.move_blocks(array.cast()?, blocks, route)
    }

    #[inline]
    fn gather<T: Plain>(
        &mut self,
        into: &SharedBytes,
        array: Sym<T>,
        block: usize,
        starts: impl Iterator<Item = (usize, usize)>,
        route: Route,
    ) -> Result<()> {
        let size = size_of::<T>();
        let blocks = starts.filter_map(|(far, near)| {
            Some((far * size, Borrowed::Destination(into.range(near * size, block * size).ok()?)))
        });
        self.move_blocks(array.cast()?, blocks, route)
    }

    /// Moves blocks that are known to lie within `array`, each at its offset, and waits for them.
    #[inline]
    fn move_blocks<'a>(
        &mut self,
        array: Sym<u8>,
        mut blocks: impl Iterator<Item = (usize, Borrowed<'a>)>,
        route: Route,
    ) -> Result<()> {
        if self.is_local(route)? {
            return blocks.try_for_each(|(offset, near)| {
                self.run(Movement::new(array.slice(offset..)?, Near::Call(near))?, route)
            });
        }
        let mut lane = self.open(route)?;
        let (far, flags) = (lane.remote(array.span())?, lane.flags);
        let outcome = lane.link.pair.transfer_all(blocks.map(|(offset, near)| {
            let block = Remote { addr: far.addr + offset as u64, ..far };
            (block.request(near).with_flags(flags), near)
        }));
        lane.after(outcome)
    }
}
