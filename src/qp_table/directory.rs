//! What a rank knows of its job's other ranks: enough to reach any of them without their help.

use super::routing::check_below;
use super::{Route, TableError, Topology};
use crate::memory::{QueueAddress, SegmentDescriptor};
use crate::sqe::Eid;
use crate::{Device, Error};

/// The most ranks: made-up EIDs hold two rank numbers in 32 bits.
pub(super) const MAX_RANKS: u64 = 65_535;

/// What each rank tells the others.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint {
    /// Any queue pair of its device.
    pub address: QueueAddress,
    /// Its symmetric heap.
    pub heap: SegmentDescriptor,
}

/// A rank's device, the endpoints of its job, and the links between them.
#[derive(Debug)]
pub struct Directory {
    me: usize,
    device: Device,
    endpoints: Vec<Endpoint>,
    topology: Topology,
    /// On hardware a port takes traffic only while it is open.
    _ports: Vec<Device>,
}

impl Directory {
    /// For rank `me`, given every rank's endpoint in rank order.
    pub fn new(
        device: &Device,
        me: usize,
        endpoints: Vec<Endpoint>,
        topology: Topology,
    ) -> Result<Self, TableError> {
        let size = endpoints.len();
        Error::check_setting("the number of ranks", size as u64, 1, MAX_RANKS)?;
        check_below("rank", me, size)?;
        if let Some(ranks) = topology.ranks().filter(|&ranks| ranks < size) {
            return Err(TableError::TopologySize { ranks, size });
        }
        Ok(Self {
            me,
            device: device.clone(),
            endpoints,
            _ports: topology.open_ports(device, me, size)?,
            topology,
        })
    }

    /// This rank.
    pub fn me(&self) -> usize {
        self.me
    }

    /// Every rank's endpoint, in rank order.
    pub fn endpoints(&self) -> &[Endpoint] {
        &self.endpoints
    }

    /// This rank's device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The port of rank `a` on its link to rank `b`.
    pub fn port(&self, a: usize, b: usize) -> Result<Eid, TableError> {
        check_below("rank", a.max(b), self.endpoints.len())?;
        if a == b {
            return Err(TableError::Loopback { pe: a });
        }
        Ok(self.topology.port(a, b).unwrap_or(match self.device.info().makes_ports {
            true => Eid((a as u128 + 1) << 16 | (b as u128 + 1)),
            false => self.endpoints[a].address.eid,
        }))
    }

    /// The port by which a route leaves this rank, and the one by which it enters its PE. The
    /// fabric picks the way between by the second.
    pub(super) fn ports(&self, route: Route) -> Result<(Eid, Eid), TableError> {
        route.check_live(self.me)?;
        match route.relay.filter(|&relay| relay != self.me) {
            None => Ok((self.port(self.me, route.pe)?, self.port(route.pe, self.me)?)),
            Some(relay) => Ok((self.port(self.me, relay)?, self.port(route.pe, relay)?)),
        }
    }
}
