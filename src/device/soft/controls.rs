//! What only a software device can do: show its routes' traffic, cut links and suffer faults.

use std::sync::Arc;

use super::calls::PATIENCE;
use super::node::Node;
use super::paths::{ask_and_wait, dial};
use super::wire::Ask;
use super::{Fault, Traffic};
use crate::error::{Doing, Result};
use crate::provider::DeviceId;
use crate::sqe::Eid;

/// The test controls of a software device, from [`Device::controls`](crate::Device::controls).
#[derive(Clone)]
pub struct Controls(pub(super) Arc<Node>);

impl Controls {
    /// What this device's queues have moved from their port `from` to the remote port `to`.
    pub fn traffic(&self, from: Eid, to: Eid) -> Traffic {
        self.0.traffic.lock().total(from, to)
    }

    /// Takes a port of this or any other software device down, or brings it back up. A request
    /// that would leave or arrive by a port that is down fails with `ack_timeout`.
    ///
    /// A link is cut by taking down the ports at both of its ends.
    pub fn set_port(&self, device: DeviceId, eid: Eid, up: bool) -> Result<()> {
        self.0.opener.check()?;
        if device == self.0.id {
            return self.0.set_port(eid, up);
        }
        let answer = ask_and_wait(&dial(device, eid)?, Ask::Port { eid, up }, PATIENCE)
            .doing("change a peer's port")?;
        answer.head.check().map(drop).map_err(|_| super::shm::DownPorts::overflow())
    }

    /// Makes `fault` strike the WQE that the device starts after `after` more. Only `soft:strict`
    /// does this.
    pub fn inject(&self, fault: Fault, after: u64) -> Result<()> {
        self.0.opener.check()?;
        self.0.config.check_fault(fault)?;
        self.0.faults.lock().plan(fault, after);
        Ok(())
    }

    /// The seed of the schedule, on `soft:strict`.
    pub fn seed(&self) -> Option<u64> {
        self.0.config.strict_seed()
    }
}
