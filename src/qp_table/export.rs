//! Giving a table's queues up to another driver.

use std::fmt;
use std::sync::Arc;

use super::image::{Entry, Image, Region, Shape};
use super::{QpTable, Routing, TableError};
use crate::Rejected;
use crate::memory::{Rights, Segment, SegmentDescriptor};
use crate::queue::QueuePair;

/// Each PE's result cell has a cache line to itself, since drivers flush whole lines.
const CELL_STRIDE: usize = 64;

/// Queues that another driver posts to and polls. Dropping this destroys them, so that driver must
/// have finished.
pub struct Exported {
    _pairs: Vec<QueuePair>,
    /// The result cells and the heap, which each of those [keeps](QueuePair::keep) too.
    _memory: Arc<dyn Send + Sync>,
    image: Image,
    heap: SegmentDescriptor,
}

impl Exported {
    /// The queues as they were given up. Only one copy of its bytes may be used, since a driver
    /// keeps its counters there.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// This rank's own heap. What lies at an offset in it lies at the same offset in each region.
    pub fn heap(&self) -> SegmentDescriptor {
        self.heap
    }
}

impl fmt::Debug for Exported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Exported").field(&self.image.shape()).finish()
    }
}

impl<R: Routing, S: Default> QpTable<R, S> {
    /// Gives every queue up to another driver. Those in use must be drained and polled; the rest
    /// are made now, with CQs as deep as their send rings, which the vendor's drivers assume.
    ///
    /// A software device polls their doorbells from now on, at least once a millisecond.
    #[expect(clippy::result_large_err, reason = "the table comes back")]
    pub fn export(mut self) -> Result<Exported, Rejected<Self, TableError>> {
        let (image, cells) = match self.surrender() {
            Ok(surrendered) => surrendered,
            Err(error) => return Err(Rejected { error, returned: self }),
        };
        let memory = Arc::new((cells, self.lender.clone(), self.directory().clone()));
        let (heap, mut pairs) = (self.own_heap(), self.into_pairs());
        for pair in &mut pairs {
            pair.keep(Some(memory.clone()));
        }
        Ok(Exported { _pairs: pairs, _memory: memory, image, heap })
    }

    fn own_heap(&self) -> SegmentDescriptor {
        self.directory().endpoints()[self.directory().me()].heap
    }

    fn surrender(&mut self) -> Result<(Image, Segment), TableError> {
        if let Some(link) = self.links().find(|link| !link.pair.can_surrender()) {
            return Err(TableError::Busy { route: link.route });
        }
        let (me, size) = (self.directory().me(), self.directory().endpoints().len());
        let (qp_num, heap_len) = (self.config().qp_num, self.own_heap().len);
        let cells = self.directory().device().allocate(size * CELL_STRIDE, Rights::Local)?;
        let image = Image::from_fn(Shape { kind: R::KIND, me, size, qp_num, heap_len }, |route| {
            let link = self.link_made_by(route, |port, config| {
                QueuePair::with_cq_depth(port.provider(), config, config.send_depth)
            })?;
            let ([send, completions], heap) = (link.pair.surrender()?, link.heap);
            Ok(Entry {
                send,
                completions,
                cqes_requested: completions.tail,
                service_level: 0,
                result_cell: cells.addr() + (route.pe * CELL_STRIDE) as u64,
                region: Region { target: heap.target(), addr: heap.addr(), len: heap.len() as u64 },
            })
        })?;
        Ok((image, cells))
    }
}
