//! A queue's cache of the segments that its WQEs name.
//!
//! Only the thread that runs the queue touches it, so a mapping is dropped only between WQEs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use super::Halt;
use super::action::{Action, Extent};
use super::origin::Origin;
use super::paths::Import;
use super::shm::{Generation, Shm};
use super::traffic::Tally;
use super::wire::Ask;
use crate::cq::Status;
use crate::hint::rare;
use crate::mapping::{Mapping, SharedBytes};
use crate::provider::DeviceId;
use crate::sqe::layout::Route;
use crate::sqe::{Eid, Id, Key, Target, Tpn};

/// The most windows of one queue. Beyond this they evict each other, which is slower but right.
const MAX_WINDOWS: usize = 4096;
const PATH_AND_ID: Route = Route::new().with_tpn(Tpn::MAX).with_id(Id::MAX);

/// Everything in a WQE that decides whether, and where, it reaches a segment.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Way {
    pub(super) tpn: Tpn,
    pub(super) eid: Eid,
    pub(super) key: Key,
}

impl Way {
    /// The way to the target itself.
    #[inline(always)]
    pub(super) fn to(target: &Target) -> Self {
        Self { tpn: target.tpn(), eid: target.eid(), key: target.key() }
    }

    /// The path and the id as a WQE holds them, so that one comparison checks both.
    #[inline(always)]
    pub(super) fn route(&self) -> Route {
        Route::new().with_tpn(self.tpn).with_id(self.key.id)
    }
}

/// Paths and ids are both handed out in sequence, so this spreads them well.
#[inline(always)]
fn hash(route: Route) -> usize {
    (route.into_bits() * 9 + (route.into_bits() >> 32)) as u32 as usize
}

/// A way that is kept to be compared with those of WQEs.
#[derive(Clone, Copy)]
pub(super) struct KnownWay {
    pub(super) way: Way,
    route: Route,
}

impl From<Way> for KnownWay {
    fn from(way: Way) -> Self {
        Self { way, route: way.route() }
    }
}

impl KnownWay {
    #[inline(always)]
    pub(super) fn is(&self, way: Way) -> bool {
        self.route == way.route() && self.has_rest_of(way)
    }

    /// Whether it is `way`, if it has that one's route.
    #[inline(always)]
    fn has_rest_of(&self, way: Way) -> bool {
        let ([low, high], token) = (Eid(self.way.eid.0 ^ way.eid.0).words(), self.way.key.token);
        low | high | u64::from(token.0 ^ way.key.token.0) == 0
    }
}

/// A way that has been checked, and is good while the segment's generation stays the same.
#[derive(Clone)]
pub(super) struct Window {
    known: KnownWay,
    generation: Generation,
    checked_generation: u64,
    pub(super) extent: Extent,
    /// The extent, or nothing if the segment is registered in place.
    data: Mapping,
    pub(super) device: DeviceId,
    pub(super) tally: Arc<Tally>,
}

impl Window {
    #[inline(always)]
    fn is_current(&self) -> bool {
        self.generation.get() == self.checked_generation
    }

    /// Whether `way`, whose route found this window, may use it.
    #[inline(always)]
    pub(super) fn is_open_for(&self, way: Way) -> bool {
        self.known.has_rest_of(way) && self.is_current()
    }

    /// Checks that what was just read was the segment's. A release frees its pages, which then read
    /// as zeroes.
    #[inline(always)]
    pub(super) fn confirm_read(&self) -> Result<(), Status> {
        // Keeps the read before the look at the generation, which a release clears first.
        fence(Acquire);
        if self.generation.is_live() { Ok(()) } else { Err(Status::RemoteAccessAbort) }
    }

    /// The `len` bytes at `addr`, if they are mapped here and `action` may touch them.
    #[inline(always)]
    pub(super) fn mapped(&self, addr: u64, len: u64, action: Action) -> Option<&SharedBytes> {
        let offset = addr.wrapping_sub(self.extent.addr) as usize;
        if self.extent.allows(action) { self.data.bytes().get(offset, len as usize) } else { None }
    }
}

pub(super) struct Windows {
    /// Few queues need more than two, such as a heap and a program's variables. These are found
    /// without a hash or a pointer.
    first: [Option<Window>; 2],
    /// One place for each other way. It doubles when two current windows want the same.
    table: Vec<Option<Box<Window>>>,
}

impl Default for Windows {
    fn default() -> Self {
        Self { first: [None, None], table: Vec::from([None]) }
    }
}

impl Windows {
    #[inline(always)]
    fn place(&self, route: Route) -> usize {
        hash(route) & (self.table.len() - 1)
    }

    /// The window with the path and id of `route`, whatever its token and generation.
    #[inline(always)]
    #[expect(clippy::match_same_arms, reason = "two branches beat combining flags")]
    pub(super) fn find(&self, route: Route) -> Option<&Window> {
        let route = Route::from(route.into_bits() & PATH_AND_ID.into_bits());
        match &self.first[0] {
            Some(window) if window.known.route == route => return Some(window),
            Some(_) => rare(),
            None => rare(),
        }
        match &self.first[1] {
            Some(window) if window.known.route == route => Some(window),
            _ => self.table.get(self.place(route))?.as_deref().filter(|it| it.known.route == route),
        }
    }

    #[inline(always)]
    fn hit(&self, way: Way) -> Option<&Window> {
        self.find(way.route()).filter(|window| window.is_open_for(way))
    }

    #[inline(always)]
    pub(super) fn open(&mut self, way: Way, origin: &mut Origin) -> Result<&Window, Halt> {
        if self.hit(way).is_none() {
            self.miss(way, origin)?;
        }
        self.hit(way).ok_or(Halt::Stalled)
    }

    #[cold]
    fn miss(&mut self, way: Way, origin: &mut Origin) -> Result<(), Halt> {
        let route = way.route();
        let place = self.place(route);
        // Released segments would otherwise stay mapped, one in each place.
        // And one with this route, but another token, would hide the new one.
        let must_go = |held: &mut Window| !held.is_current() || held.known.route == route;
        self.first.iter_mut().for_each(|held| drop(held.take_if(must_go)));
        if !self.table[place].as_deref().is_some_and(Window::is_current) {
            self.table.iter_mut().for_each(|held| drop(held.take_if(|held| !held.is_current())));
        }
        let window = look_up(way, origin)?;
        if let Some(empty) = self.first.iter_mut().find(|held| held.is_none()) {
            *empty = Some(window);
            return Ok(());
        }
        let is_rival = |held: &Window| held.is_current() && hash(held.known.route) != hash(route);
        while self.table.len() < MAX_WINDOWS
            && self.table[self.place(route)].as_deref().is_some_and(is_rival)
        {
            self.double();
        }
        let place = self.place(route);
        self.table[place] = Some(Box::new(window));
        Ok(())
    }

    fn double(&mut self) {
        let empty = std::iter::repeat_with(|| None).take(2 * self.table.len()).collect();
        let windows = std::mem::replace(&mut self.table, empty).into_iter().flatten();
        for window in windows.filter(|window| window.is_current()) {
            let place = self.place(window.known.route);
            self.table[place] = Some(window);
        }
    }
}

/// Finds a segment among the device's imports, or else asks its owner for it.
fn look_up(way: Way, origin: &mut Origin) -> Result<Window, Halt> {
    let device = match known(way, origin)? {
        Ok(window) => return Ok(window),
        Err(device) => device,
    };
    let (parcel, _) =
        origin.calls.call(&origin.node, device, Ask::Segment(way.key), [].as_slice().into())?;
    let import =
        Import::new(way.key, parcel.head, parcel.fds.into_iter().next()).map_err(|error| {
            tracing::error!(%error, "cannot map a peer's segment");
            Status::RemoteAccessAbort
        })?;
    origin.node.paths.lock().to(way.tpn, way.eid)?.remember(way.key.id, import);
    known(way, origin)?.map_err(|_| Status::RemoteAccessAbort.into())
}

/// A window on a segment that is already mapped, or else the device to ask for it.
fn known(way: Way, origin: &mut Origin) -> Result<Result<Window, DeviceId>, Status> {
    let mut paths = origin.node.paths.lock();
    let path = paths.to(way.tpn, way.eid)?;
    let device = path.device;
    // The generation is read under the lock that its path's end takes, so no end is missed.
    let found =
        path.find(way.key)?.map(|import| (import.shm.header.generation.get(), import.clone()));
    drop(paths);
    let Some((generation @ 1.., import)) = found else { return Ok(Err(device)) };
    origin.check_route(way.eid, &import.shm.header)?;
    let (Import { extent, shm: Shm { header, data }, .. }, tally) = (import, origin.tally(way.eid));
    let data = data.part(0, data.len().min(extent.len as usize));
    Ok(Ok(Window {
        known: way.into(),
        generation: header.generation,
        checked_generation: generation,
        extent,
        data: data.map_err(|_| Status::RemoteAccessAbort)?,
        device,
        tally,
    }))
}
