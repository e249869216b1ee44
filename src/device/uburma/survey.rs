//! The hardware of a host, and whether each device can be used.

use std::io;
use std::sync::Arc;

use super::host::Host;
use super::name::Name;
use super::sysfs::{self, EidEntry, Entry, NO_MODULE, PortState};
use super::{Revision, Transport, Uburma};
use crate::error::{Doing, Result};
use crate::provider::DeviceInfo;

/// One hardware device.
#[derive(Debug)]
pub struct Listing {
    /// The name that opens it.
    pub name: String,
    /// Its addresses in this network namespace.
    pub eids: Vec<EidEntry>,
    /// The states of its physical ports.
    pub ports: Vec<PortState>,
    /// What opening it under that name gives, or why that fails.
    pub opened: Result<Opened>,
}

/// What an opened hardware device has turned out to be.
#[derive(Clone, Debug)]
pub struct Opened {
    /// What it can do.
    pub info: DeviceInfo,
    /// The revision of its kernel.
    pub revision: Revision,
    /// The transport in use.
    pub transport: Transport,
    /// Whether it takes a lone WQE in place of a doorbell.
    pub direct_wqe: bool,
}

/// Lists this host's hardware, opening and closing each device. It fails if the kernel has no
/// driver for any.
pub fn survey() -> Result<Vec<Listing>> {
    survey_on(&Host::current())
}

pub(super) fn survey_on(host: &Arc<Host>) -> Result<Vec<Listing>> {
    let names = sysfs::devices(&*host.kernel)?;
    let missing = || io::Error::new(io::ErrorKind::NotFound, NO_MODULE);
    let describe = |name: String| {
        let entry = Entry::read(&*host.kernel, &name);
        let (eids, ports) = entry.map(|entry| (entry.eids, entry.ports)).unwrap_or_default();
        let opened = Uburma::open_on(host, &Name { device: name.clone(), ..Name::default() });
        let opened = opened.map(|Uburma { info, port, adapter }| Opened {
            info,
            revision: port.context.channel.revision,
            transport: adapter.capabilities.transport,
            direct_wqe: port.context.features.direct_wqe.is_some(),
        });
        Listing { name, eids, ports, opened }
    };
    Ok(names.ok_or_else(missing).doing("list hardware")?.into_iter().map(describe).collect())
}
