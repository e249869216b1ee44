//! A table of queue pairs, each made on first use.

use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::HashMap;

use super::{DefaultRouting, Directory, Kind, Route, Routing, TableError};
use crate::hint::rare;
use crate::memory::{Peer, QueueAddress, RemoteSegment};
use crate::queue::{QueueConfig, QueuePair};
use crate::{Device, Error};

pub(super) const MAX_QP_NUM: u64 = 64;
/// The most entries, each of which an image must hold.
pub(super) const MAX_ENTRIES: u64 = 1 << 28;

const MADE: &str = "a place is given out only once it is filled";

/// Makes a queue pair on a port.
type MakePair = fn(&Device, &QueueConfig) -> crate::Result<QueuePair>;

/// The settings of a table.
#[derive(Clone, Copy, Debug)]
pub struct TableConfig {
    /// The queue pairs in each slot: 1 to 64. Default 1.
    pub qp_num: usize,
    /// Their settings. By default they receive nothing.
    pub queue: QueueConfig,
}

impl Default for TableConfig {
    fn default() -> Self {
        Self { qp_num: 1, queue: QueueConfig { receive_depth: 0, ..QueueConfig::default() } }
    }
}

impl TableConfig {
    /// Checks the settings now, which would otherwise wait for a queue's first use.
    pub(crate) fn check(&self, device: &Device) -> crate::Result<()> {
        Error::check_setting("qp_num", self.qp_num as u64, 1, MAX_QP_NUM)?;
        self.queue.depths(device.info()).map(drop)
    }
}

/// One entry of a table: a queue pair, and its way to a PE.
#[derive(Debug)]
#[non_exhaustive]
pub struct Link<S = ()> {
    /// The queue pair, on the port by which the route leaves.
    pub pair: QueuePair,
    /// The PE, at the port by which the route enters.
    pub peer: Peer,
    /// The PE's heap, over this route.
    pub heap: RemoteSegment,
    /// The route, with no relay if it is direct.
    pub route: Route,
    /// For the table's owner.
    pub state: S,
    /// Where it is in its table.
    pub(crate) place: usize,
}

/// A link, once it has been made.
type Entry<S> = Option<Box<Link<S>>>;

/// One thread's queue pairs to the other ranks. `S` is kept with each.
pub struct QpTable<R = DefaultRouting, S = ()> {
    /// Each PE's usual route, whose place is the PE's own number.
    usual: Box<[Entry<S>]>,
    /// The places after those: the other routes with no relay, by queue pair and then PE; then the
    /// relayed routes that are in use.
    others: Vec<Entry<S>>,
    /// The places of the relayed routes, by entry. An array would grow as the square.
    relayed: HashMap<usize, usize>,
    /// The places that are filled, oldest first.
    made: Vec<usize>,
    me: usize,
    config: TableConfig,
    directory: Arc<Directory>,
    /// What each queue pair [keeps](QueuePair::keep).
    pub(crate) lender: Option<Arc<dyn Send + Sync>>,
    routing: PhantomData<R>,
}

impl<R: Routing, S: Default> QpTable<R, S> {
    /// A table with no queue pairs yet.
    pub fn new(directory: Arc<Directory>, config: TableConfig) -> Result<Self, TableError> {
        let (me, size) = (directory.me(), directory.endpoints().len());
        config.check(directory.device())?;
        let entries = R::KIND.slots(size) * config.qp_num;
        Error::check_setting("the number of slots times qp_num", entries as u64, 1, MAX_ENTRIES)?;
        let empty = |count| std::iter::repeat_with(|| None).take(count);
        Ok(Self {
            usual: empty(size).collect(),
            others: empty(size * (config.qp_num - 1)).collect(),
            relayed: HashMap::default(),
            made: Vec::new(),
            me,
            config,
            directory,
            lender: None,
            routing: PhantomData,
        })
    }

    /// The job that the table reaches.
    pub fn directory(&self) -> &Arc<Directory> {
        &self.directory
    }

    /// The number of ranks.
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.usual.len()
    }

    /// The table's settings.
    pub fn config(&self) -> &TableConfig {
        &self.config
    }

    /// Where `route` is in the table: `slot * qp_num + qp`.
    #[inline(always)]
    pub fn entry(&self, route: Route) -> Result<usize, TableError> {
        route.entry(R::KIND, self.me, self.size(), self.config.qp_num)
    }

    /// Every route to `pe`, the plain one first. There is none to this rank.
    pub fn routes(&self, pe: usize) -> impl Iterator<Item = Route> + use<R, S> {
        let (me, qp_num) = (self.me, if pe == self.me { 0 } else { self.config.qp_num });
        let relays = 0..if R::KIND == Kind::Relay { self.size() } else { 0 };
        let relayed = relays
            .filter(move |&relay| relay != me && relay != pe)
            .map(move |relay| Route::to(pe).via(relay));
        let slots = std::iter::once(Route::to(pe)).chain(relayed);
        (0..qp_num).flat_map(move |qp| slots.clone().map(move |route| route.qp(qp)))
    }

    /// The link of a route, which is made now if this is its first use.
    #[inline(always)]
    pub fn link(&mut self, route: impl Into<Route>) -> Result<&mut Link<S>, TableError> {
        let place = self.place(route.into())?;
        Ok(self.at(place))
    }

    /// Makes every queue pair now.
    pub fn connect_all(&mut self) -> Result<(), TableError> {
        (0..self.size())
            .try_for_each(|pe| self.routes(pe).try_for_each(|route| self.place(route).map(drop)))
    }

    /// The links made so far, oldest first.
    pub fn links(&self) -> impl ExactSizeIterator<Item = &Link<S>> {
        self.made.iter().map(|&place| self.filled(place))
    }

    fn filled(&self, place: usize) -> &Link<S> {
        let entry = self.usual.get(place).unwrap_or_else(|| &self.others[place - self.size()]);
        entry.as_deref().expect(MADE)
    }

    #[inline(always)]
    fn entry_at(&mut self, place: usize) -> &mut Entry<S> {
        match place.checked_sub(self.size()) {
            None => &mut self.usual[place],
            Some(other) => &mut self.others[other],
        }
    }

    /// The places of those links.
    pub(crate) fn places(&self) -> &[usize] {
        &self.made
    }

    /// The link at one of those places.
    #[inline(always)]
    pub(crate) fn at(&mut self, place: usize) -> &mut Link<S> {
        if place < self.size() {
            return self.usual[place].as_deref_mut().expect(MADE);
        }
        rare();
        self.entry_at(place).as_deref_mut().expect(MADE)
    }

    pub(super) fn into_pairs(self) -> Vec<QueuePair> {
        self.usual.into_iter().chain(self.others).flatten().map(|link| link.pair).collect()
    }

    /// [`Self::link`], with another way to make the queue pair.
    pub(super) fn link_made_by(
        &mut self,
        route: Route,
        make: MakePair,
    ) -> Result<&mut Link<S>, TableError> {
        if self.existing(route).is_none() {
            self.connect(route, make)?;
        }
        self.link(route)
    }

    /// A route's link, if it has been made.
    #[inline(always)]
    pub(crate) fn existing(&mut self, route: Route) -> Option<&mut Link<S>> {
        if let Route { pe, relay: None, qp: 0 } = route {
            return self.usual.get_mut(pe)?.as_deref_mut();
        }
        let entry = self.entry(route).ok()?;
        let place = self.plain_place(route).or_else(|| self.relayed_place(entry))?;
        self.entry_at(place).as_deref_mut()
    }

    /// The place of a valid route, unless it has a relay.
    #[inline(always)]
    fn plain_place(&self, Route { pe, relay, qp }: Route) -> Option<usize> {
        let is_plain = R::KIND == Kind::Direct || relay.is_none_or(|relay| relay == self.me);
        is_plain.then(|| qp * self.size() + pe)
    }

    /// Out of line, so that plain routes do not carry its code.
    #[inline(never)]
    fn relayed_place(&self, entry: usize) -> Option<usize> {
        self.relayed.get(&entry).copied()
    }

    /// The place of a route's link, which is made now if this is its first use.
    #[inline(always)]
    pub(crate) fn place(&mut self, route: Route) -> Result<usize, TableError> {
        if let Some(link) = self.existing(route) {
            Ok(link.place)
        } else {
            self.connect(route, Device::polled_queue_pair)
        }
    }

    #[cold]
    fn connect(&mut self, route: Route, make: MakePair) -> Result<usize, TableError> {
        let (entry, Route { pe, relay, qp }) = (self.entry(route)?, route);
        let (from, to) = self.directory.ports(route)?;
        let endpoint = self.directory.endpoints()[pe];
        let port = self.directory.device().port(from)?;
        let peer = port.connect(&QueueAddress { eid: to, ..endpoint.address })?;
        let (heap, mut pair) = (peer.import(&endpoint.heap)?, make(&port, &self.config.queue)?);
        pair.keep(self.lender.clone());
        let route = Route { pe, relay: relay.filter(|&relay| relay != self.me), qp };
        let place = self.plain_place(route).unwrap_or_else(|| {
            let place = self.size() + self.others.len();
            self.relayed.insert(entry, place);
            self.others.push(None);
            place
        });
        let link = Link { pair, peer, heap, route, state: S::default(), place };
        *self.entry_at(place) = Some(link.into());
        self.made.push(place);
        Ok(place)
    }
}
