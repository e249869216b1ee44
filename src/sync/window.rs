//! Where the flags lie: four separate areas, each once for odd epochs and once for even ones.

use super::flags::Unit;
use super::{Chunk, Flags};
use crate::qp_table::Routing;
use crate::rma::{Result, Rma};

/// How many flags each rank has. All ranks must give the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// The cores or threads of a rank, at least 1. Each has an inner and an outer flag.
    pub blocks: usize,
    /// The event flags.
    pub events: usize,
}

/// The flags of every rank. Like a symmetric array it is only a name, which threads copy freely
/// and use with contexts of their own.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    inner: Flags,
    outer: Flags,
    chunks: Flags,
    events: Flags,
}

impl Window {
    /// Allocates flags that were never set. This is collective.
    pub fn new<R: Routing>(rma: &mut Rma<R>, Shape { blocks, events }: Shape) -> Result<Self> {
        let ranks = rma.size();
        // Two allocations, so that ranks whose shapes differ cannot agree on the sum.
        let fixed = blocks.saturating_mul(2).saturating_add(ranks);
        let fixed = rma.alloc::<Unit>(fixed.saturating_mul(2))?;
        let events = crate::Error::check_setting("the number of blocks", blocks as u64, 1, 1 << 32)
            .map_err(Into::into)
            .and_then(|()| rma.alloc::<Unit>(events.saturating_mul(2)))
            .or_else(|error| rma.free(fixed).and(Err(error)))?;
        let fixed = Flags::halves_of(fixed)?;
        Ok(Self {
            inner: fixed.run(0, blocks)?,
            outer: fixed.run(blocks, blocks)?,
            chunks: fixed.run(2 * blocks, ranks)?,
            events: Flags::halves_of(events)?,
        })
    }

    /// Gives the memory back. This is collective.
    pub fn free<R: Routing>(self, rma: &mut Rma<R>) -> Result<()> {
        rma.free(self.inner.start())?;
        rma.free(self.events.start())
    }

    /// A flag for each block, meant for the blocks of its own rank.
    #[inline(always)]
    pub fn inner(&self) -> Flags {
        self.inner
    }

    /// A flag for each block, meant for other ranks.
    #[inline(always)]
    pub fn outer(&self) -> Flags {
        self.outer
    }

    /// The event flags, whose meaning is the program's.
    #[inline(always)]
    pub fn events(&self) -> Flags {
        self.events
    }

    /// Row `row` of the event flags, taken as rows of one flag for each block.
    #[inline]
    pub fn event_row(&self, row: usize) -> Result<Flags> {
        self.events.run(row.saturating_mul(self.inner.len()), self.inner.len())
    }

    /// A flag for each rank, which [`Self::chunk`] gives its meaning.
    #[inline(always)]
    pub fn chunks(&self) -> Flags {
        self.chunks
    }

    /// The handshake between two ranks whose flag is `peer`'s among those of `host`.
    #[inline]
    pub fn chunk(&self, host: usize, peer: usize) -> Result<Chunk> {
        self.chunks.at(host)?;
        Ok(Chunk { flag: self.chunks.at(peer)?, host, peer })
    }
}
