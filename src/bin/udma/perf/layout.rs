//! Where a batch's operations lie in memory: each in a slot of its own, then a signal for each.

use super::exposed::Memory;
use super::plan::WORD;

/// Slots are aligned as buffers are.
pub const ALIGN: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    /// The bytes in one operation.
    pub size: usize,
    /// The operations in flight at once.
    pub batch: usize,
    /// How far into its slot the exposed side of an operation starts.
    pub offset: usize,
    pub memory: Memory,
}

/// What one request moves.
#[derive(Clone, Copy)]
pub struct Piece {
    /// The operation that it is part of.
    pub slot: usize,
    pub offset: usize,
    pub len: usize,
    /// Whether it is its operation's last.
    pub is_last: bool,
}

impl Shape {
    /// Aligned operations on allocated memory.
    pub fn plain(size: usize, batch: usize) -> Self {
        Self { size, batch, offset: 0, memory: Memory::Allocated }
    }

    /// The distance between two slots.
    #[inline(always)]
    pub fn stride(self) -> usize {
        (self.offset + self.size).max(1).next_multiple_of(ALIGN)
    }

    /// The offset of an operation's data.
    #[inline(always)]
    pub fn data(self, slot: usize) -> usize {
        slot * self.stride() + self.offset
    }

    /// The offset of an operation's signal.
    #[inline(always)]
    pub fn signal(self, slot: usize) -> usize {
        self.batch * self.stride() + slot * WORD
    }

    /// The length of memory that holds all of them.
    pub fn bytes(self) -> usize {
        self.signal(self.batch)
    }

    /// The whole batch, in requests of at most `limit` bytes. An empty operation is one request.
    pub fn pieces(self, limit: u64) -> Vec<Piece> {
        let (size, limit) = (self.size, limit as usize);
        // A cut must not split an element of a reduce.
        let step = if size <= limit { size.max(1) } else { 1 << limit.max(1).ilog2() };
        let cut = |slot| {
            (0..size.max(1)).step_by(step).map(move |start| Piece {
                slot,
                offset: self.data(slot) + start,
                len: step.min(size - start),
                is_last: start + step >= size,
            })
        };
        (0..self.batch).flat_map(cut).collect()
    }
}
