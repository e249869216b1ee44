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
use crate::mapping::{Mapping, SharedBytes};
use crate::provider::DeviceId;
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

    /// Paths and ids are both handed out in sequence, so this spreads them well.
    #[inline(always)]
    fn hash(&self) -> usize {
        self.tpn.get() as usize * 9 + self.key.id.get() as usize
    }
}

/// A way that has been checked, and is good while the segment's generation stays the same.
#[derive(Clone)]
pub(super) struct Window {
    way: Way,
    generation: Generation,
    checked_generation: u64,
    pub(super) extent: Extent,
    /// Empty if the segment is registered in place.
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
        Ok(self.data.bytes().get(self.extent.admit(addr, len, action)?, len as usize))
    }
}

/// A table with one place for each way, which doubles when two current windows want the same.
pub(super) struct Windows(Vec<Option<Box<Window>>>);

impl Default for Windows {
    fn default() -> Self {
        Self(Vec::from([None]))
    }
}

impl Windows {
    #[inline(always)]
    fn place(&self, way: &Way) -> usize {
        way.hash() & (self.0.len() - 1)
    }

    #[inline(always)]
    pub(super) fn hit(&self, way: Way) -> Option<&Window> {
        let window = self.0.get(self.place(&way))?.as_deref()?;
        (window.way == way && window.is_current()).then_some(window)
    }

    #[inline(always)]
    pub(super) fn open(&mut self, way: Way, origin: &mut Origin) -> Result<&Window, Halt> {
        let place =
            if self.hit(way).is_some() { self.place(&way) } else { self.miss(way, origin)? };
        self.0[place].as_deref().ok_or(Halt::Stalled)
    }

    #[cold]
    fn miss(&mut self, way: Way, origin: &mut Origin) -> Result<usize, Halt> {
        let window = look_up(way, origin);
        let is_rival = |held: &Window| held.is_current() && held.way.hash() != way.hash();
        while window.is_ok()
            && self.0.len() < MAX_WINDOWS
            && self.0[self.place(&way)].as_deref().is_some_and(is_rival)
        {
            self.double();
        }
        let place = self.place(&way);
        if !self.0[place].as_deref().is_some_and(Window::is_current) {
            // Released segments would otherwise stay mapped, one in each place.
            self.0.iter_mut().for_each(|held| drop(held.take_if(|held| !held.is_current())));
        }
        self.0[place] = Some(Box::new(window?));
        Ok(place)
    }

    fn double(&mut self) {
        let empty = std::iter::repeat_with(|| None).take(2 * self.0.len()).collect();
        for window in std::mem::replace(&mut self.0, empty)
            .into_iter()
            .flatten()
            .filter(|window| window.is_current())
        {
            let place = self.place(&window.way);
            self.0[place] = Some(window);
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
    Ok(Ok(Window {
        way,
        generation: header.generation,
        checked_generation: generation,
        extent,
        data,
        device,
        tally,
    }))
}
