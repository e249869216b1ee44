//! Where symmetric memory lies in each rank's own address space.

use std::sync::Arc;

use super::context::World;
use super::heap::RESERVED;
use super::liveness::Awaited;
use super::sym::Span;
use super::{Context, Heap, Result, Sym};
use crate::memory::SegmentDescriptor;
use crate::qp_table::Routing;

/// The words of the heap's reserved start that guard lowered reduces.
const LOCKS: Span = Span { segment: 0, offset: RESERVED / 2, len: 8 << 10 };

/// A job's memory without any queue, so that threads can share it.
#[derive(Clone)]
pub(crate) struct Atlas(Arc<World>);

impl<R: Routing> Context<R> {
    pub(crate) fn atlas(&self) -> Atlas {
        Atlas(self.world.clone())
    }
}

impl PartialEq for Atlas {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Atlas {
    #[inline(always)]
    pub(crate) fn heap(&self) -> &Heap {
        &self.0.heap
    }

    pub(crate) fn locks() -> Sym<u8> {
        Sym::from_span(LOCKS)
    }

    /// Fails if `pe` has died or cannot be reached.
    pub(crate) fn check_alive(&self, pe: usize) -> Result<()> {
        self.0.prober.probe(&self.0.directory, Awaited::Farewell(pe), false)
    }

    fn descriptor(&self, pe: usize, segment: usize) -> Result<&SegmentDescriptor> {
        Ok(match segment {
            0 => &self.0.directory.endpoints()[pe].heap,
            added => &self.heap().segment(added)?.descriptors[pe],
        })
    }

    /// The address of `array` in the process of `pe`, which is in the job.
    pub(crate) fn address(&self, pe: usize, array: Sym<u8>) -> Result<u64> {
        let Span { segment, offset, .. } = array.span();
        Ok(self.descriptor(pe, segment)?.addr + offset as u64)
    }

    /// Each segment of `pe` that users may name, with its address there. The heap is first.
    pub(crate) fn regions(&self, pe: usize) -> impl Iterator<Item = (u64, Sym<u8>)> {
        (0..self.heap().count()).filter_map(move |segment| {
            let &SegmentDescriptor { addr, len, .. } = self.descriptor(pe, segment).ok()?;
            let offset = if segment == 0 { RESERVED } else { 0 };
            let span = Span { segment, offset, len: len as usize - offset };
            Some((addr + offset as u64, Sym::from_span(span)))
        })
    }
}
