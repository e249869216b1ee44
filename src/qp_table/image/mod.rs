//! A table as plain bytes, in the layout that the vendor's shmem drivers read.
//!
//! An [`Image`] is only data: making, writing, reading and checking one touches none of the
//! addresses in it, so they may be another processor's. Every `Image` has passed every check.

mod entry;
mod extent;
pub mod layout;
mod read;
mod write;

pub use entry::{Entry, Region};
pub(super) use extent::Extent;
pub(super) use read::address_of;

use super::directory::MAX_RANKS;
use super::routing::check_below;
use super::table::{MAX_ENTRIES, MAX_QP_NUM};
use super::{Kind, Route, TableError};
use crate::Error;
pub use crate::queue::handover::{DoorbellMode, RingFacts};

/// Whose table an image is, and so which entries it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// How slots are numbered.
    pub kind: Kind,
    /// The rank that the queues send from.
    pub me: usize,
    /// The number of ranks.
    pub size: usize,
    /// The queue pairs in each slot.
    pub qp_num: usize,
    /// The length of the symmetric heap.
    pub heap_len: u64,
}

impl Shape {
    /// The number of entries, the empty ones too.
    fn entries(&self) -> Result<usize, TableError> {
        Error::check_setting("the number of ranks", self.size as u64, 1, MAX_RANKS)?;
        check_below("rank", self.me, self.size)?;
        Error::check_setting("qp_num", self.qp_num as u64, 1, MAX_QP_NUM)?;
        let entries = self.kind.slots(self.size) * self.qp_num;
        Error::check_setting("the number of slots times qp_num", entries as u64, 1, MAX_ENTRIES)?;
        Ok(entries)
    }

    /// The route of an entry, unless that is one of the empty ones.
    fn route(&self, index: usize) -> Option<Route> {
        let (slot, qp) = (index / self.qp_num, index % self.qp_num);
        let (pe, relay) = match self.kind {
            Kind::Direct => (slot, self.me),
            Kind::Relay => (slot / self.size, slot % self.size),
        };
        let route = Route { pe, relay: (relay != self.me).then_some(relay), qp };
        route.check_live(self.me).is_ok().then_some(route)
    }

    /// The entry of a route: `slot * qp_num + qp`.
    #[inline]
    pub(super) fn index(&self, route: Route) -> Result<usize, TableError> {
        route.entry(self.kind, self.me, self.size, self.qp_num)
    }
}

/// All that a driver must know of a table's queues.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    shape: Shape,
    /// Those that are not empty, in order of index.
    entries: Vec<(usize, Route, Entry)>,
}

impl Image {
    /// An image of any queues. `entry` is asked for each route, in the table's order.
    pub fn from_fn(
        shape: Shape,
        mut entry: impl FnMut(Route) -> Result<Entry, TableError>,
    ) -> Result<Self, TableError> {
        let mut entries = Vec::new();
        for index in 0..shape.entries()? {
            if let Some(route) = shape.route(index) {
                let entry = entry(route)?;
                entry.check().map_err(|problem| TableError::BadEntry { route, problem })?;
                entries.push((index, route, entry));
            }
        }
        let image = Self { shape, entries };
        extent::check_apart(image.extents())?;
        Ok(image)
    }

    /// Whose table it is.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The entry of a route.
    pub fn entry(&self, route: impl Into<Route>) -> Result<&Entry, TableError> {
        let route = route.into();
        let index = self.shape.index(route)?;
        route.check_live(self.shape.me)?;
        Ok(&self.entries[self.entries.partition_point(|&(other, ..)| other < index)].2)
    }

    /// The entries that are not empty, in the table's order.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (Route, &Entry)> {
        self.entries.iter().map(|(_, route, entry)| (*route, entry))
    }

    /// The local memory that the entries name.
    pub(super) fn extents(&self) -> impl Iterator<Item = Extent> {
        self.entries().flat_map(|(route, entry)| entry.extents(route))
    }
}
