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
use crate::sqe::{Eid, Key, Target, Tpn};

/// The most windows of one queue. Beyond this they evict each other, which is slower but right.
const MAX_WINDOWS: usize = 4096;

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
    fn route(&self) -> Route {
        Route::new().with_tpn(self.tpn).with_id(self.key.id)
    }

    /// Paths and ids are both handed out in sequence, so this spreads them well.
    #[inline(always)]
    fn hash(&self) -> usize {
        self.tpn.get() as usize * 9 + self.key.id.get() as usize
    }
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
        self.route == way.route() && self.way.key.token == way.key.token && self.way.eid == way.eid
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

    /// Checks that what was just read was the segment's. A release frees its pages, which then read
    /// as zeroes.
    #[inline(always)]
    pub(super) fn confirm_read(&self) -> Result<(), Status> {
        // Keeps the read before the look at the generation, which a release clears first.
        fence(Acquire);
        if self.generation.is_live() { Ok(()) } else { Err(Status::RemoteAccessAbort) }
    }

    /// The `len` bytes at `addr`, if `action` may touch them; `None` if only their owner can.
    #[inline(always)]
    pub(super) fn reach(
        &self,
        addr: u64,
        len: u64,
        action: Action,
    ) -> Result<Option<&SharedBytes>, Status> {
        match self.data.bytes().get(addr.wrapping_sub(self.extent.addr) as usize, len as usize) {
            Some(bytes) if self.extent.allows(action) => Ok(Some(bytes)),
            _ => self.extent.admit(addr, len, action).map(|_| None),
        }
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
    fn place(&self, way: &Way) -> usize {
        way.hash() & (self.table.len() - 1)
    }

    #[inline(always)]
    pub(super) fn hit(&self, way: Way) -> Option<&Window> {
        let window = match &self.first {
            [Some(window), _] | [_, Some(window)] if window.known.is(way) => window,
            _ => {
                rare();
                let window = self.table.get(self.place(&way))?.as_deref();
                window.filter(|window| window.known.is(way))?
            }
        };
        window.is_current().then_some(window)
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
        let place = self.place(&way);
        // Released segments would otherwise stay mapped, one in each place.
        self.first.iter_mut().for_each(|held| drop(held.take_if(|held| !held.is_current())));
        if !self.table[place].as_deref().is_some_and(Window::is_current) {
            self.table.iter_mut().for_each(|held| drop(held.take_if(|held| !held.is_current())));
        }
        let window = look_up(way, origin)?;
        if let Some(empty) = self.first.iter_mut().find(|held| held.is_none()) {
            *empty = Some(window);
            return Ok(());
        }
        let is_rival = |held: &Window| held.is_current() && held.known.way.hash() != way.hash();
        while self.table.len() < MAX_WINDOWS
            && self.table[self.place(&way)].as_deref().is_some_and(is_rival)
        {
            self.double();
        }
        let place = self.place(&way);
        self.table[place] = Some(Box::new(window));
        Ok(())
    }

    fn double(&mut self) {
        let empty = std::iter::repeat_with(|| None).take(2 * self.table.len()).collect();
        let windows = std::mem::replace(&mut self.table, empty).into_iter().flatten();
        for window in windows.filter(|window| window.is_current()) {
            let place = self.place(&window.known.way);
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
