//! Ring arithmetic: counters run free, wrap at 2^32, and are masked only to index.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};

use super::RequestError;

/// How many entries have passed one end of a ring. Counters compare by distance, never by size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Counter(pub u32);

impl Counter {
    /// Whether this counter is ahead of `other`, given that they are under 2^31 apart.
    #[inline(always)]
    pub const fn is_after(self, other: Self) -> bool {
        other.0.wrapping_sub(self.0).cast_signed() < 0
    }

    /// The counter at or after this one that has `low_bits` under `mask`.
    #[inline(always)]
    #[must_use]
    pub(crate) const fn widen(self, low_bits: u32, mask: u32) -> Self {
        Self(self.0.wrapping_add(low_bits.wrapping_sub(self.0) & mask))
    }
}

impl Add<u32> for Counter {
    type Output = Self;

    #[inline(always)]
    fn add(self, entries: u32) -> Self {
        Self(self.0.wrapping_add(entries))
    }
}

impl AddAssign<u32> for Counter {
    #[inline(always)]
    fn add_assign(&mut self, entries: u32) {
        *self = *self + entries;
    }
}

impl Sub<u32> for Counter {
    type Output = Self;

    #[inline(always)]
    fn sub(self, entries: u32) -> Self {
        Self(self.0.wrapping_sub(entries))
    }
}

/// The distance from `earlier` up to this counter.
impl Sub for Counter {
    type Output = u32;

    #[inline(always)]
    fn sub(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The number of entries in a ring: a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth {
    mask: u32,
}

impl Depth {
    /// The fewest entries in any ring.
    pub const MIN: u32 = 64;
    /// The most blocks in a send ring, and the most slots in a receive ring.
    pub const MAX_QUEUE: u32 = 32768;

    /// Checks that `entries` is a power of two from [`Self::MIN`] to `max`. `ring` is for the error.
    pub fn new(ring: &'static str, entries: u32, max: u32) -> Result<Self, RequestError> {
        if entries.is_power_of_two() && (Self::MIN..=max).contains(&entries) {
            Ok(Self { mask: entries - 1 })
        } else {
            Err(RequestError::BadDepth { ring, depth: entries, max })
        }
    }

    /// The number of entries.
    #[inline(always)]
    pub const fn get(self) -> u32 {
        self.mask + 1
    }

    /// The depth of the same ring, counted in parts of which each entry has `parts`.
    pub(crate) fn times(self, parts: u32) -> Result<Self, RequestError> {
        Self::new("ring of SGEs", self.get().saturating_mul(parts), 1 << 31)
    }

    /// The bits of a counter that index the ring.
    #[inline(always)]
    pub(crate) const fn mask(self) -> u32 {
        self.mask
    }

    /// Where in the ring the entry numbered `counter` lies.
    #[inline(always)]
    pub const fn index(self, counter: Counter) -> usize {
        (counter.0 & self.mask) as usize
    }

    /// The owner bit of an entry written at `counter`: 1 on the first lap, then alternating.
    #[inline(always)]
    pub const fn owner(self, counter: Counter) -> bool {
        counter.0 & self.get() == 0
    }

    /// The entries from `counter` to the end of its lap: at least 1.
    #[inline(always)]
    pub(crate) const fn rest_of_lap(self, counter: Counter) -> usize {
        (!counter.0 & self.mask) as usize + 1
    }
}

/// Where a WQE starts in a send ring, which decides its owner bit and its doorbell value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The ring's depth in blocks.
    pub depth: Depth,
    /// The producer index before the post.
    pub pi: Counter,
}

impl Position {
    /// Checks the depth.
    pub fn new(depth: u32, pi: u32) -> Result<Self, RequestError> {
        Ok(Self { depth: Depth::new("send ring", depth, Depth::MAX_QUEUE)?, pi: Counter(pi) })
    }
}
