//! Driving queues that someone else's image describes.
#![allow(unsafe_code)]

mod memory;
mod provider;

use std::collections::HashMap;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use parking_lot::Mutex;

use self::memory::AddressSpace;
use self::provider::{ForeignQueue, RingMemory};
use super::image::layout::{Arrays, CqContext, DeviceMeta, WqContext};
use super::image::{DoorbellMode, Entry, Extent, Image, Region, Shape, address_of};
use super::{Kind, Route, TableError};
use crate::Device;
use crate::doorbell::CQ_INDEX_MASK;
use crate::mapping::{Mapped, Mapping};
use crate::memory::{Protection, RemoteSegment};
use crate::provider::Provider;
use crate::queue::handover::{Progress, ResultCell};
use crate::queue::{QueueConfig, QueuePair};

/// The settings of [`Attached::new`].
#[derive(Clone, Debug)]
pub struct AttachConfig {
    /// The device that the queues are on, for its limits and for registered memory. Without it, the
    /// only blocking calls that work are inline writes and atomics of up to 8 bytes. Default `None`.
    pub device: Option<Device>,
    /// How long to wait for any one request, ours or the other driver's. Default 30 s.
    pub timeout: Duration,
}

impl Default for AttachConfig {
    fn default() -> Self {
        Self { device: None, timeout: QueueConfig::default().timeout }
    }
}

/// One entry of an attached table.
#[derive(Debug)]
#[non_exhaustive]
pub struct AttachedLink {
    /// The queue. It receives nothing and cannot be flushed. Dropping it waits for its work, and
    /// writes its counters back to the image.
    pub pair: QueuePair,
    /// The PE's heap, over this route.
    pub heap: RemoteSegment,
    /// The route, with no relay if it is direct.
    pub route: Route,
}

/// The queues of someone else's image, until they are handed back.
#[derive(Debug)]
pub struct Attached {
    shape: Shape,
    /// For each entry, its place in `links`. That of an empty one is never used.
    index: Vec<u32>,
    links: Vec<AttachedLink>,
}

/// An entry whose memory has been found, but not yet written.
struct Found {
    route: Route,
    queue: ForeignQueue,
    result_cell: Mapping,
    /// In the order of the fields of [`Progress`].
    counters: [Mapped<AtomicU32>; 4],
}

impl Attached {
    /// Checks the image that `meta` points to, which does not say what `kind` it is, and takes its
    /// queues over. Then waits for any work that its driver left outstanding.
    ///
    /// A malformed image is left untouched. After any other error its counters are up to date.
    ///
    /// # Safety
    ///
    /// An address that is not mapped is refused, but nothing can tell what a mapped one is.
    /// - The image must describe real queues, whose device keeps the promises of [`Provider`], and
    ///   result cells that are registered with it.
    /// - Until every queue pair is dropped, the image and all the local memory that it names must
    ///   stay mapped and under no plain reference, and no other driver may use them.
    /// - The device cannot be stopped from here, so dropping a queue pair does not end a request
    ///   that outlasts the time-out: its result cell, and the SGEs of a raw one, are still in use.
    pub unsafe fn new(
        meta: &DeviceMeta,
        kind: Kind,
        config: &AttachConfig,
    ) -> Result<Self, TableError> {
        let space = AddressSpace::current()?;
        // SAFETY: the caller's promise.
        let fetch = |addr, into: &mut [u8]| unsafe { space.fetch(addr, into) };
        let (image, arrays) = Image::read_with_arrays(meta, kind, fetch)?;
        let shape = image.shape();
        // SAFETY: the caller's promise.
        let map = |extent| unsafe { space.map(extent) };

        let (mut index, mut found) = (vec![0; kind.slots(shape.size) * shape.qp_num], Vec::new());
        for (route, entry) in image.entries() {
            let at = shape.index(route)?;
            index[at] = found.len() as u32;
            found.push(Found::new(route, entry, counters(&arrays, at, map)?, config, map)?);
        }
        let mut cells = HashMap::<u64, ResultCell>::new();
        let links = found.into_iter().map(|found| {
            let cell = cells.entry(found.result_cell.addr());
            let cell = cell.or_insert_with(|| Mutex::new(Some(found.result_cell.clone())).into());
            found.take_over(cell.clone(), config.timeout)
        });
        Ok(Self { shape, index, links: links.collect::<Result<_, _>>()? })
    }

    /// Whose table it is.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The link of a route.
    #[inline]
    pub fn link(&mut self, route: impl Into<Route>) -> Result<&mut AttachedLink, TableError> {
        let route = route.into();
        let entry = self.shape.index(route)?;
        route.check_live(self.shape.me)?;
        Ok(&mut self.links[self.index[entry] as usize])
    }

    /// Every link, in the table's order.
    pub fn links(&mut self) -> &mut [AttachedLink] {
        &mut self.links
    }

    /// The same, to be owned apart, such as by several threads.
    pub fn into_links(self) -> Vec<AttachedLink> {
        self.links
    }

    /// Waits for all work, and writes the counters back so that the image's driver can go on.
    ///
    /// Dropping does the same, but this returns the first failure that no poll has yielded.
    pub fn detach(self) -> Result<(), TableError> {
        let mut outcome = Ok(());
        for AttachedLink { mut pair, route, .. } in self.links {
            outcome =
                outcome.and(pair.wind_up().map_err(|cause| TableError::Queue { route, cause }));
        }
        outcome
    }
}

/// Where the image keeps an entry's counters.
fn counters(
    arrays: &Arrays,
    index: usize,
    map: impl Fn(Extent) -> Result<Mapping, TableError>,
) -> Result<[Mapped<AtomicU32>; 4], TableError> {
    let sq = address_of::<WqContext>(arrays.sq_ptr, index);
    let sq = map(Extent::new("an element of sq_ptr", sq, size_of::<WqContext>()))?;
    let cq = address_of::<CqContext>(arrays.scq_ptr, index);
    let cq = map(Extent::new("an element of scq_ptr", cq, size_of::<CqContext>()))?;
    Ok([
        Mapped::new(&sq, offset_of!(WqContext, head))?,
        Mapped::new(&sq, offset_of!(WqContext, tail))?,
        Mapped::new(&sq, offset_of!(WqContext, cqe_cnt))?,
        Mapped::new(&cq, offset_of!(CqContext, tail))?,
    ])
}

impl Found {
    fn new(
        route: Route,
        &entry: &Entry,
        counters: [Mapped<AtomicU32>; 4],
        config: &AttachConfig,
        map: impl Fn(Extent) -> Result<Mapping, TableError>,
    ) -> Result<Self, TableError> {
        let [sq, sq_doorbell, cq, cq_doorbell, cell] = entry.extents(route).map(map);
        let queue = ForeignQueue {
            entry,
            send: RingMemory { entries: sq?, doorbell: sq_doorbell? },
            completions: RingMemory { entries: cq?, doorbell: cq_doorbell? },
            is_busy: Arc::new(true.into()),
            info: provider::info(config.device.as_ref()),
            device: config.device.clone(),
        };
        // Counters that are out of date would have old WQEs run again, or old CQEs taken for new.
        if entry.completions.doorbell_mode == DoorbellMode::Memory {
            let doorbell = Mapped::<AtomicU32>::new(&queue.completions.doorbell, 0)?.load(Acquire);
            let tail = entry.completions.tail;
            if (doorbell ^ tail.0) & CQ_INDEX_MASK != 0 {
                let problem = format!(
                    "scq.tail is {tail} but its doorbell holds {doorbell}, so this copy is out of date"
                );
                return Err(TableError::BadEntry { route, problem });
            }
        }
        Ok(Self { route, queue, result_cell: cell?, counters })
    }

    fn take_over(self, cell: ResultCell, timeout: Duration) -> Result<AttachedLink, TableError> {
        let Self { route, queue, counters, .. } = self;
        let Entry { send, completions, cqes_requested, region, .. } = queue.entry;
        let is_busy = queue.is_busy.clone();
        let hand_back = move |Progress { head, tail, cqes_requested, cqes_consumed }| {
            is_busy.store(head != tail, Relaxed);
            for (field, value) in counters.iter().zip([head, tail, cqes_requested, cqes_consumed]) {
                field.store(value.0, Release);
            }
        };
        let config = QueueConfig {
            send_depth: send.depth.get(),
            receive_depth: 0,
            protection: Protection::Open,
            stop_on_error: false,
            timeout,
        };
        let provider: Arc<dyn Provider> = Arc::new(queue);
        let mut pair = QueuePair::with_cq_depth(&provider, &config, completions.depth.get())?;
        let (head, tail, cqes_consumed) = (send.head, send.tail, completions.tail);
        let inherited = Progress { head, tail, cqes_requested, cqes_consumed };
        let failure = pair.take_over(inherited, cell, hand_back);
        if let Some(status) = failure.map_err(|cause| TableError::Queue { route, cause })? {
            return Err(TableError::InheritedFailure { route, status });
        }
        let Region { target, addr, len } = region;
        Ok(AttachedLink { pair, heap: RemoteSegment::from_parts(target, addr, len), route })
    }
}
