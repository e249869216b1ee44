//! The hardware of a `UnifiedBus` host, through the kernel's `uburma` interface.
//!
//! [`Device::open`](crate::Device::open) takes a name from [`survey`], with any options after
//! commas: `udma0,eid=1,transport=rtp`. None of this has run on silicon.
//!
//! | Modules | Job |
//! |---|---|
//! | `kernel`, `host` | The seam for system calls, and what a process has only once |
//! | `fork` | Keeping the device's pages from forked children |
//! | `commands`, `envelope`, `revision` | The kernel's commands as data, and their encoder |
//! | `name`, `sysfs`, `survey`, `capabilities` | Finding a device, and what it can do |
//! | `adapter`, `context`, `alerts`, `path` | An opened device, its ports, their events and peers |
//! | `group`, `cq`, `queues` | Rings, doorbells and states |
//! | `diagnosis` | What the device says of itself |
//! | `segment`, `ummu`, `invalidation` | Granting and revoking access to memory |

mod adapter;
mod alerts;
mod capabilities;
mod commands;
mod context;
mod cq;
mod diagnosis;
mod envelope;
#[cfg(test)]
mod fake;
mod fork;
mod group;
mod host;
mod invalidation;
mod kernel;
mod name;
mod path;
mod queues;
mod revision;
mod segment;
mod survey;
mod sysfs;
#[cfg(test)]
mod tests;
mod ummu;

use std::sync::Arc;

pub use name::Transport;
pub use revision::Revision;
pub use survey::{Listing, Opened, survey};
pub use sysfs::{EidEntry, PortState};

use self::adapter::{Adapter, Port};
use self::host::Host;
use self::name::{EidChoice, Name};
use self::ummu::Terms;
use crate::error::{Doing, Result};
use crate::provider::{
    DeviceInfo, FabricId, Grant, GroupParts, GroupSpec, Mapping, Provider, QueueAddress,
    Registration,
};
use crate::sqe::{Eid, Id, Key, Tpn};

/// One port of an opened hardware device.
pub(super) struct Uburma {
    info: DeviceInfo,
    port: Arc<Port>,
    adapter: Arc<Adapter>,
}

impl Uburma {
    pub(super) fn open(name: &str) -> Result<Self> {
        Self::open_on(&Host::current(), &name.parse()?)
    }

    /// Checks that a name's options make sense and that its device exists.
    pub(super) fn check_name(name: &str) -> Result<()> {
        sysfs::find(&*Host::current().kernel, &name.parse()?).map(drop)
    }

    /// The first device that can be used, if there is one.
    pub(super) fn open_any() -> Option<Self> {
        Self::open_any_on(&Host::current())
    }

    fn open_any_on(host: &Arc<Host>) -> Option<Self> {
        let passed_over = |error: &crate::Error| tracing::warn!(%error, "hardware is passed over");
        let names = sysfs::devices(&*host.kernel).inspect_err(passed_over).ok()??;
        names.into_iter().find_map(|device| {
            Self::open_on(host, &Name { device, ..Name::default() }).inspect_err(passed_over).ok()
        })
    }

    fn open_on(host: &Arc<Host>, name: &Name) -> Result<Self> {
        let (adapter, port) = Adapter::open(host, name)?;
        let revision = port.context.channel.revision;
        let opened = Self::at(adapter, port);
        tracing::debug!(name = opened.info.name, eid = %opened.info.eid, %revision, "device opened");
        Ok(opened)
    }

    fn at(adapter: Arc<Adapter>, port: Arc<Port>) -> Self {
        let capabilities = adapter.capabilities;
        let name = Name {
            eid: Some(EidChoice::Index(port.index)),
            transport: Some(capabilities.transport),
            ..adapter.node.name.clone()
        };
        let info = DeviceInfo {
            name: name.to_string(),
            id: adapter.id,
            eid: port.context.eid,
            limits: capabilities.limits,
            max_send_depth: capabilities.max_send_depth,
            max_receive_depth: capabilities.max_receive_depth,
            max_cq_depth: capabilities.max_cq_depth,
            max_receive_sges: capabilities.receive_sges,
            takes_any_memory: false,
            makes_ports: false,
            fabric: FabricId::HARDWARE,
        };
        Self { info, port, adapter }
    }

    fn expose(&self, memory: &Mapping, grant: Grant) -> Result<Box<dyn Registration>> {
        let id = self.adapter.expose(Terms::new(memory, grant)?)?;
        Ok(Box::new(Exposed { adapter: self.adapter.clone(), id }))
    }
}

#[expect(unsafe_code, reason = "the trait's promises are about memory")]
// SAFETY: the device reaches memory only through the permission entries that we write and the rings
// that we give it. A release succeeds only once the UMMU has forgotten the entry, and the deletion
// of a queue only once the kernel has seen it flushed.
unsafe impl Provider for Uburma {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, len: usize, grant: Grant) -> Result<(Mapping, Box<dyn Registration>)> {
        let memory = self.adapter.node.host.kernel.map_anonymous(len).doing("map memory")?;
        self.expose(&memory, grant).map(|registration| (memory, registration))
    }

    unsafe fn register(&self, memory: Mapping, grant: Grant) -> Result<Box<dyn Registration>> {
        self.expose(&memory, grant)
    }

    fn open_port(&self, eid: Eid) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(Self::at(self.adapter.clone(), self.adapter.port(eid)?)))
    }

    fn invalidate(&self, key: Key) -> bool {
        let failed = |error: &_| tracing::error!(id = %key.id, %error, "cannot invalidate");
        self.adapter.invalidate(key).inspect_err(failed).unwrap_or(false)
    }

    fn connect(&self, peer: &QueueAddress) -> Result<Tpn> {
        self.adapter.connect(&self.port, peer)
    }

    fn create_group(&self, spec: GroupSpec) -> Result<GroupParts> {
        group::create(&self.port.context, self.adapter.capabilities, spec)
    }

    fn dump(&self) -> String {
        self.adapter.dump(&self.port).unwrap_or_else(|error| format!("{error}\n"))
    }
}

struct Exposed {
    adapter: Arc<Adapter>,
    id: Id,
}

impl Registration for Exposed {
    fn id(&self) -> Id {
        self.id
    }

    fn release(&mut self) -> Result<()> {
        self.adapter.release(self.id)
    }
}
