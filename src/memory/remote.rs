//! Peers, and the segments that they expose.

use std::fmt;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::provider::{Provider, QueueAddress, SegmentDescriptor};
use crate::sqe::{Signal, Target, check_aligned};

/// A remote queue pair, and the path to it. Any queue of the same device can use it.
#[derive(Clone)]
pub struct Peer {
    target: Target,
    address: QueueAddress,
    provider: Arc<dyn Provider>,
}

impl Peer {
    pub(crate) fn connect(provider: &Arc<dyn Provider>, address: &QueueAddress) -> Result<Self> {
        let tpn = provider.connect(address)?;
        tracing::debug!(eid = %address.eid, queue = %address.id, %tpn, "connected");
        let target = Target::new(address.eid, tpn, address.id, address.token);
        Ok(Self { target, address: *address, provider: provider.clone() })
    }

    /// The target of a raw send to this peer.
    #[inline(always)]
    pub fn target(&self) -> Target {
        self.target
    }

    /// Makes a segment of this peer reachable over the same path.
    ///
    /// As on hardware, its token and rights are checked when a request uses it.
    pub fn import(&self, descriptor: &SegmentDescriptor) -> Result<RemoteSegment> {
        let &SegmentDescriptor { device, id, token, addr, len, .. } = descriptor;
        let bad = |problem| Err(Error::BadDescriptor { what: SegmentDescriptor::WHAT, problem });
        if device != self.address.device {
            let peer = self.address.device;
            return bad(format!(
                "it is from device {device}, not {peer}; import it through its owner"
            ));
        }
        if addr.checked_add(len).is_none() {
            return bad(format!(
                "its {len} bytes at {addr:#x} pass the last address; it is damaged"
            ));
        }
        self.provider.import(self.target.tpn(), descriptor)?;
        let target = Target::new(self.target.eid(), self.target.tpn(), id, token);
        Ok(RemoteSegment { target, addr, len })
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Peer").field(&self.target).finish()
    }
}

/// A peer's segment. It is good for as long as the device that imported it is open.
#[derive(Clone, Copy, Debug)]
pub struct RemoteSegment {
    target: Target,
    addr: u64,
    len: u64,
}

impl RemoteSegment {
    /// A segment over a path that someone else has made. It must not pass the last address.
    pub(crate) fn from_parts(target: Target, addr: u64, len: u64) -> Self {
        Self { target, addr, len }
    }

    /// The place `offset` bytes into the segment. A request checks its range when it is posted.
    #[inline(always)]
    pub fn at(&self, offset: usize) -> At<'_> {
        At { segment: self, offset: offset as u64 }
    }

    /// The target of a raw request to this segment.
    #[inline(always)]
    pub fn target(&self) -> Target {
        self.target
    }

    /// The remote address of its first byte.
    #[inline(always)]
    pub fn addr(&self) -> u64 {
        self.addr
    }

    /// Its length in bytes.
    #[inline(always)]
    #[expect(clippy::len_without_is_empty, reason = "a segment is never empty")]
    pub fn len(&self) -> usize {
        self.len as usize
    }
}

/// A place in a peer's segment.
#[derive(Clone, Copy, Debug)]
pub struct At<'a> {
    segment: &'a RemoteSegment,
    offset: u64,
}

impl At<'_> {
    #[inline(always)]
    pub(crate) fn target(self) -> Target {
        self.segment.target
    }

    /// The remote address, which means something only once [`Self::check`] has passed.
    #[inline(always)]
    pub(crate) fn addr(self) -> u64 {
        self.segment.addr.wrapping_add(self.offset)
    }

    #[inline(always)]
    pub(crate) fn check(self, len: u64) -> Result<()> {
        Error::check_range("segment", self.offset, len, self.segment.len)
    }

    /// The word here, as the second operand of a request.
    #[inline(always)]
    pub(crate) fn signal(self, value: u64) -> Signal {
        Signal { key: self.target().key(), addr: self.addr(), value }
    }

    /// Checks that the word here can be signalled by a request to `data`.
    #[inline(always)]
    pub(crate) fn check_signal(self, data: Target) -> Result<()> {
        same_peer(data, self.target())?;
        self.check(size_of::<u64>() as u64)?;
        Ok(check_aligned("signal address", self.addr(), 8)?)
    }
}

/// A WQE has one path, so its second operand would be looked up at the first one's peer.
#[inline(always)]
pub(crate) fn same_peer(first: Target, second: Target) -> Result<()> {
    match first.tpn() == second.tpn() {
        true => Ok(()),
        false => Err(Error::TwoPeers { first: first.eid(), second: second.eid() }),
    }
}
