//! The peers that a device has connected to, and the segments of theirs that it has mapped.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::epoll::EpollFlags;

use super::action::{Extent, opens};
use super::node::{Cause, Node};
use super::shm::{Generation, Shm};
use super::wire::{Answer, Ask, Line, Parcel, RawAsk};
use crate::cq::Status;
use crate::error::{Doing, Error, Result};
use crate::provider::{DeviceId, QueueAddress, Rights};
use crate::sqe::{Eid, Id, Key, Token, Tpn};

/// How long an import waits for a peer that is stopped or starved, before leaving it to first use.
const IMPORT_PATIENCE: Duration = Duration::from_millis(500);

/// A peer's segment.
#[derive(Clone, Debug)]
pub(super) struct Import {
    pub(super) extent: Extent,
    /// Its data is empty if the segment is registered in place.
    pub(super) shm: Shm,
    token: Option<Token>,
}

impl Import {
    /// Maps what a peer answered to [`Ask::Segment`].
    pub(super) fn new(key: Key, answer: Answer, fd: Option<OwnedFd>) -> Result<Self> {
        let fd = fd.ok_or(io::ErrorKind::InvalidData).doing("receive a segment")?;
        let rights = Rights::from_repr(answer.rights).unwrap_or(Rights::Local);
        let extent = Extent { addr: answer.addr, len: answer.len, rights };
        Ok(Self { extent, shm: Shm::open(fd)?, token: (answer.open == 0).then_some(key.token) })
    }
}

/// A live peer.
pub(super) struct Path {
    pub(super) device: DeviceId,
    /// The ports at which it is known.
    ports: Vec<Eid>,
    imports: HashMap<Id, Import>,
    /// The size at which released imports are next unmapped.
    sweep_at: usize,
    /// The inboxes that our queues send to. A queue's own reference keeps one listed.
    inboxes: Vec<Arc<Generation>>,
    /// Watched for the peer's end.
    _line: Line,
    _process: Option<OwnedFd>,
}

impl Path {
    /// The mapped segment with this id, if it is still live, or a refusal of the token.
    pub(super) fn find(&self, key: Key) -> Result<Option<&Import>, Status> {
        match self.imports.get(&key.id).filter(|import| import.shm.header.generation.is_live()) {
            Some(import) if !opens(import.token, key.token) => Err(Status::RemoteAccessAbort),
            found => Ok(found),
        }
    }

    pub(super) fn remember(&mut self, id: Id, import: Import) {
        if self.imports.len() >= self.sweep_at {
            self.imports.retain(|_, import| import.shm.header.generation.is_live());
            self.sweep_at = 2 * self.imports.len();
        }
        self.imports.insert(id, import);
    }

    pub(super) fn remember_inbox(&mut self, inbox: &Arc<Generation>) {
        self.inboxes.retain(|inbox| Arc::strong_count(inbox) > 1);
        self.inboxes.push(inbox.clone());
    }

    /// Makes every queue that has cached a way over this path look again.
    fn disturb(&self) {
        let segments = self.imports.values().map(|import| &import.shm.header.generation);
        segments.chain(self.inboxes.iter().map(|inbox| &**inbox)).for_each(Generation::advance);
    }
}

#[derive(Default)]
pub(super) struct Paths {
    by_tpn: HashMap<Tpn, Path>,
    by_device: HashMap<DeviceId, Tpn>,
    last: Tpn,
}

impl Paths {
    /// The path `tpn`, if it leads to `eid`. Nothing answers on any other.
    pub(super) fn to(&mut self, tpn: Tpn, eid: Eid) -> Result<&mut Path, Status> {
        self.by_tpn.get_mut(&tpn).filter(|path| path.ports.contains(&eid)).ok_or(Status::AckTimeout)
    }

    pub(super) fn disturb_all(&self) {
        self.by_tpn.values().for_each(Path::disturb);
    }

    pub(super) fn bury(&mut self, tpn: Tpn) {
        if let Some(path) = self.by_tpn.remove(&tpn) {
            tracing::debug!(%tpn, device = %path.device, "peer gone");
            self.by_device.remove(&path.device);
            path.disturb();
        }
    }
}

pub(super) fn connect(
    node: &Node,
    &QueueAddress { device, eid, .. }: &QueueAddress,
) -> Result<Tpn> {
    let paths = &mut *node.paths.lock();
    if let Some((&tpn, path)) =
        paths.by_device.get(&device).and_then(|tpn| Some((tpn, paths.by_tpn.get_mut(tpn)?)))
    {
        if !path.ports.contains(&eid) {
            path.ports.push(eid);
        }
        return Ok(tpn);
    }
    let line = dial(device, eid)?;
    let next = |tpn: &Tpn| Some(Tpn::from_bits(tpn.get() + 1));
    let mut unused = std::iter::successors(next(&paths.last), next)
        .filter(|tpn| !paths.by_tpn.contains_key(tpn));
    let tpn = unused.next().unwrap_or_default();
    node.listen(&line, EpollFlags::EPOLLRDHUP, Cause::Death(tpn))?;
    let process = line.process();
    if let Some(process) = &process {
        node.listen(process, EpollFlags::EPOLLIN, Cause::Death(tpn))?;
    }
    let (imports, inboxes) = Default::default();
    let path = Path {
        device,
        ports: vec![eid],
        imports,
        sweep_at: 0,
        inboxes,
        _line: line,
        _process: process,
    };
    paths.by_tpn.insert(tpn, path);
    paths.by_device.insert(device, tpn);
    paths.last = tpn;
    Ok(tpn)
}

pub(super) fn dial(device: DeviceId, eid: Eid) -> Result<Line> {
    Line::connect(device).or_else(|cause| match cause.raw_os_error() {
        Some(nix::libc::EMFILE | nix::libc::ENFILE) => Err(cause).doing("connect to a peer"),
        _ => Err(Error::Unreachable { eid, cause }),
    })
}

/// Maps a segment ahead of its first use. As on hardware, whatever is wrong with the segment or its
/// owner is left for that use to report; only our own want of memory or descriptors is an error.
pub(super) fn import(node: &Node, tpn: Tpn, key: Key) -> Result<()> {
    let (device, eid) = match node.paths.lock().by_tpn.get(&tpn) {
        Some(path) if matches!(path.find(key), Ok(None)) => (path.device, path.ports[0]),
        _ => return Ok(()),
    };
    let parcel = match dial(device, eid)
        .map(|line| ask_and_wait(&line, Ask::Segment(key), IMPORT_PATIENCE))
    {
        Ok(Ok(parcel)) => parcel,
        Ok(Err(cause)) if cause.raw_os_error() == Some(nix::libc::EMFILE) => {
            return Err(cause).doing("receive a segment");
        }
        Ok(Err(_)) | Err(Error::Unreachable { .. }) => return Ok(()),
        Err(error) => return Err(error),
    };
    if let Ok(answer) = parcel.head.check() {
        let import = Import::new(key, answer, parcel.fds.into_iter().next())?;
        if let Some(path) = node.paths.lock().by_tpn.get_mut(&tpn) {
            path.remember(key.id, import);
        }
    }
    Ok(())
}

pub(super) fn ask_and_wait(
    line: &Line,
    ask: Ask,
    patience: Duration,
) -> io::Result<Parcel<Answer>> {
    line.send(&RawAsk::from(ask), &[], &[])?;
    let start = Instant::now();
    loop {
        if let Some(parcel) = line.receive(&mut [])? {
            return Ok(parcel);
        }
        let left = patience.checked_sub(start.elapsed()).ok_or(io::ErrorKind::TimedOut)?;
        let timeout = PollTimeout::try_from(left).unwrap_or(PollTimeout::MAX);
        // An interrupted wait is simply made again.
        let _ready = poll(&mut [PollFd::new(line.as_fd(), PollFlags::POLLIN)], timeout);
    }
}
