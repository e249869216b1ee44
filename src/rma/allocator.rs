//! The symmetric heap's allocator. It is deterministic, so ranks that make the same calls get the
//! same offsets without a word between them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::{Error, Result};

/// Allocations are whole cache lines, so that a flag shares its line with nothing.
const GRAIN: usize = 64;

pub(super) struct Allocator {
    /// The length of each free block by its offset, and the same blocks by length.
    free: BTreeMap<usize, usize>,
    by_len: BTreeSet<(usize, usize)>,
    used: HashMap<usize, usize>,
    /// Nothing from here on has ever been handed out, so it is still zero.
    fresh: usize,
    size: usize,
}

impl Allocator {
    /// `range` is in multiples of the grain.
    pub(super) fn new(range: Range<usize>) -> Self {
        let (free, by_len, used) = Default::default();
        let mut allocator = Self { free, by_len, used, fresh: range.start, size: range.len() };
        allocator.insert(range);
        allocator
    }

    fn insert(&mut self, range: Range<usize>) {
        if !range.is_empty() {
            self.free.insert(range.start, range.len());
            self.by_len.insert((range.len(), range.start));
        }
    }

    fn remove(&mut self, offset: usize, len: usize) {
        self.free.remove(&offset);
        self.by_len.remove(&(len, offset));
    }

    /// The best fit. Returns its offset, and how many of its first bytes may not be zero.
    pub(super) fn allocate(&mut self, len: usize, align: usize) -> Result<(usize, usize)> {
        let rounded = len.max(1).checked_next_multiple_of(GRAIN).unwrap_or(usize::MAX);
        let fits = |&&(room, offset): &&(usize, usize)| {
            offset.next_multiple_of(align) - offset <= room - rounded
        };
        let Some(&(room, offset)) = self.by_len.range((rounded, 0)..).find(fits) else {
            let largest = self.by_len.last().map_or(0, |&(room, _)| room);
            return Err(Error::HeapFull {
                len,
                free: self.free.values().sum(),
                largest,
                size: self.size,
            });
        };
        let start = offset.next_multiple_of(align);
        self.remove(offset, room);
        self.insert(offset..start);
        self.insert(start + rounded..offset + room);
        self.used.insert(start, rounded);
        let dirty = self.fresh.saturating_sub(start).min(len);
        self.fresh = self.fresh.max(start + rounded);
        Ok((start, dirty))
    }

    /// The length of the allocation that starts at `offset`, rounded up.
    pub(super) fn len_at(&self, offset: usize) -> Option<usize> {
        self.used.get(&offset).copied()
    }

    /// Frees the allocation that starts at `offset`, if there is one.
    pub(super) fn release(&mut self, offset: usize) {
        let Some(len) = self.used.remove(&offset) else { return };
        let mut range = offset..offset + len;
        if let Some((&before, &len)) = self.free.range(..offset).next_back()
            && before + len == offset
        {
            self.remove(before, len);
            range.start = before;
        }
        if let Some(&len) = self.free.get(&range.end) {
            self.remove(range.end, len);
            range.end += len;
        }
        self.insert(range);
    }
}
