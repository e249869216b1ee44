//! Which port each rank has on its link to each other rank.

use std::sync::Arc;

use crate::sqe::Eid;
use crate::{Device, Result};

/// The ports of a job's links. The default is a full mesh.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Topology {
    /// `ports[a][b]`, unless they are made up.
    ports: Option<Arc<[Vec<Eid>]>>,
}

impl Topology {
    /// A link between every two ranks. A software device gets made-up ports for them; hardware
    /// sends everything from the port that was opened.
    pub fn full_mesh() -> Self {
        Self::default()
    }

    /// `size` ranks, where `port(a, b)` is the EID of `a`'s port on its link to `b`.
    pub fn from_fn(size: usize, mut port: impl FnMut(usize, usize) -> Eid) -> Self {
        let mut row =
            |a| (0..size).map(|b| if a == b { Eid::default() } else { port(a, b) }).collect();
        Self { ports: Some((0..size).map(&mut row).collect()) }
    }

    /// The number of ranks, unless it fits any job.
    pub fn ranks(&self) -> Option<usize> {
        self.ports.as_ref().map(|ports| ports.len())
    }

    /// The port of `a` on its link to `b`, if this topology names one.
    pub fn port(&self, a: usize, b: usize) -> Option<Eid> {
        self.ports.as_ref()?.get(a)?.get(b).copied().filter(|_| a != b)
    }

    /// Opens the ports that it names on the links of rank `me` in a job of `size`.
    pub(crate) fn open_ports(
        &self,
        device: &Device,
        me: usize,
        size: usize,
    ) -> Result<Vec<Device>> {
        (0..size).filter_map(|peer| self.port(me, peer)).map(|eid| device.port(eid)).collect()
    }
}
