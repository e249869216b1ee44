//! The state of one opened software device, which its queues and its thread share.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use parking_lot::{Mutex, RwLock};

use super::Config;
use super::exports::Exports;
use super::faults::Faults;
use super::fork::Opener;
use super::group::Shared;
use super::paths::Paths;
use super::traffic::Routes;
use crate::error::{Doing, Result};
use crate::provider::DeviceId;
use crate::shim::{AtomicBool, Lock};
use crate::sqe::{Eid, Tpn};

/// Why the device's thread was woken.
#[derive(Clone, Copy, Debug)]
pub(super) enum Cause {
    /// [`Node::wake`] was called.
    Woken,
    /// A peer is connecting.
    Caller,
    /// One of our stalled WQEs has its answer.
    Answer,
    /// A peer asks something, or has hung up, on the line with this number.
    Question(u32),
    /// The peer on this path has gone.
    Death(Tpn),
}

impl From<Cause> for u64 {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Woken => 0,
            Cause::Caller => 1,
            Cause::Answer => 2,
            Cause::Question(line) => 3 << 32 | Self::from(line),
            Cause::Death(path) => 4 << 32 | Self::from(path.get()),
        }
    }
}

impl From<u64> for Cause {
    fn from(data: u64) -> Self {
        match (data >> 32, data as u32) {
            (0, 0) => Self::Woken,
            (0, 1) => Self::Caller,
            (3, line) => Self::Question(line),
            (4, path) => Self::Death(Tpn::from_bits(path)),
            _ => Self::Answer,
        }
    }
}

/// An event counter that never blocks.
pub(super) fn event_fd() -> Result<EventFd> {
    EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
        .doing("create an event descriptor")
}

/// Makes an event descriptor readable. That fails only if it already is, 2^64 times over.
pub(super) fn raise(events: impl AsFd) {
    let _saturated = nix::unistd::write(events, &1_u64.to_ne_bytes());
}

pub(super) struct Node {
    pub(super) id: DeviceId,
    pub(super) config: Config,
    pub(super) exports: RwLock<Exports>,
    pub(super) paths: Mutex<Paths>,
    pub(super) traffic: Mutex<Routes>,
    pub(super) faults: Mutex<Faults>,
    pub(super) epoll: Epoll,
    pub(super) waker: EventFd,
    /// Groups that the thread is to start running.
    arrivals: Lock<Vec<Weak<Shared>>>,
    has_arrivals: AtomicBool,
    pub(super) closing: AtomicBool,
    pub(super) opener: Opener,
}

impl Node {
    pub(super) fn new(config: Config) -> Result<Self> {
        let mut faults = Faults::default();
        config.faults.iter().for_each(|&(fault, after)| faults.plan(fault, after));
        let node = Self {
            id: DeviceId(getrandom::u64().doing("draw a device id")?),
            config,
            exports: RwLock::default(),
            paths: Mutex::default(),
            traffic: Mutex::default(),
            faults: faults.into(),
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)
                .doing("create an epoll descriptor")?,
            waker: event_fd()?,
            arrivals: Lock::default(),
            has_arrivals: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            opener: Opener::new()?,
        };
        node.listen(&node.waker, EpollFlags::EPOLLIN, Cause::Woken)?;
        Ok(node)
    }

    /// Wakes the thread each time that `events` newly hold for `fd`, until it is closed.
    pub(super) fn listen(&self, fd: impl AsFd, events: EpollFlags, cause: Cause) -> Result<()> {
        let event = EpollEvent::new(events | EpollFlags::EPOLLET, cause.into());
        self.epoll.add(fd, event).doing("watch a descriptor")
    }

    pub(super) fn wake(&self) {
        raise(&self.waker);
    }

    /// Takes one of this device's ports down or up, for its own queues and for its peers'.
    pub(super) fn set_port(&self, port: Eid, up: bool) -> Result<()> {
        tracing::debug!(%port, up, "port changed");
        self.exports.write().set_port(port, up)?;
        self.paths.lock().disturb_all();
        Ok(())
    }

    /// Asks the thread to run a group.
    pub(super) fn hand_over(&self, group: &Arc<Shared>) {
        self.arrivals.lock().push(Arc::downgrade(group));
        self.has_arrivals.store(true, SeqCst);
        self.wake();
    }

    /// Empties the list in place, so that the next hand-over allocates nothing.
    pub(super) fn take_arrivals(&self, each: impl FnMut(Weak<Shared>)) {
        if self.has_arrivals.load(SeqCst) && self.has_arrivals.swap(false, SeqCst) {
            self.arrivals.lock().drain(..).for_each(each);
        }
    }
}
