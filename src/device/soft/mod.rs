//! The software device: UDMA's contract, kept between the processes of one user on one host.
//!
//! It learns of work only from ring bytes and doorbell values, distrusts both, and answers only
//! with CQEs. It runs in the initiator's process and needs no daemon and no privileges.
//!
//! | Modules | Job |
//! |---|---|
//! | `group`, `jetty`, `completions`, `baton` | CQs and queues, their hooks, and which thread runs them |
//! | `send`, `strict`, `execute`, `action` | Walking a send ring, and carrying out its WQEs |
//! | `origin`, `windows`, `paths`, `calls` | Finding and reaching peers' segments |
//! | `messages`, `outbox`, `courier`, `rnr`, `inbox`, `roster`, `receive`, `receivers` | Messages |
//! | `exports`, `adopt`, `serve`, `wire`, `shm` | Offering segments and queues to peers |
//! | `node`, `service`, `fork` | The state of one opened device, its thread, and its process |
//! | `config`, `name`, `controls`, `faults`, `traffic` | Settings, and what tests can do to it |

mod action;
mod adopt;
mod baton;
mod calls;
mod completions;
mod config;
mod controls;
mod courier;
mod execute;
mod exports;
mod faults;
mod fork;
mod group;
mod inbox;
mod jetty;
mod messages;
mod name;
mod node;
mod offsets;
mod origin;
mod outbox;
mod paths;
mod receive;
mod receivers;
mod rnr;
mod roster;
mod send;
mod serve;
mod service;
mod shm;
mod step;
mod strict;
mod traffic;
mod windows;
mod wire;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroU8;
use std::sync::Arc;

pub use config::{Config, Schedule};
pub use controls::Controls;
pub use faults::Fault;
pub use traffic::Traffic;

use self::node::Node;
use self::service::Service;
use crate::cq::Status;
use crate::error::{Doing, Result};
use crate::provider::{
    DeviceInfo, FabricId, Grant, GroupParts, GroupSpec, Mapping, Provider, QueueAddress,
    Registration, SegmentDescriptor,
};
use crate::sqe::{Depth, Eid, Id, Key, Tpn};

/// The SGEs in a receive slot.
const RECEIVE_SGES: usize = 4;

/// Why a WQE did not succeed just now.
#[derive(Clone, Copy, Debug)]
enum Halt {
    /// It waits for a peer, and is to be run again later.
    Stalled,
    /// It waits for a receive at this peer, and is to be run again until it has waited too long.
    NoReceive(Tpn, Id),
    /// A part of it has run, and the rest is to follow.
    Torn,
    /// It has ended.
    Failed(Status),
}

impl From<Status> for Halt {
    #[inline(always)]
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

/// One port of an opened software device.
#[derive(Clone)]
pub(super) struct Soft {
    info: DeviceInfo,
    node: Arc<Node>,
    _service: Arc<Service>,
}

impl Soft {
    pub(super) fn open(mut config: Config) -> Result<Self> {
        config.faults.iter().try_for_each(|&(fault, _)| config.check_fault(fault))?;
        config.draw_seed()?;
        config.registered_only |= config.schedule == Schedule::Strict;
        let name = match config.strict_seed() {
            Some(seed) => format!("{},seed={seed}", config.schedule),
            None => config.schedule.to_string(),
        };
        // Within 32 bits, which is all that `write_atomic_add` carries.
        let eid = Eid(getrandom::u32().doing("draw an EID")?.into());
        let node = Arc::new(Node::new(config.clone())?);
        let info = DeviceInfo {
            name,
            id: node.id,
            eid,
            limits: config.effective_limits(),
            max_send_depth: Depth::MAX_QUEUE,
            max_receive_depth: Depth::MAX_QUEUE,
            max_cq_depth: 1 << 20,
            max_receive_sges: const { NonZeroU8::new(RECEIVE_SGES as u8).unwrap() },
            takes_any_memory: !config.registered_only,
            makes_ports: true,
            fabric: fabric(),
        };
        tracing::debug!(name = info.name, %eid, "device opened");
        Ok(Self { info, _service: Arc::new(Service::start(&node)?), node })
    }

    /// The device, unless this is a forked child.
    fn node(&self) -> Result<&Arc<Node>> {
        self.node.opener.check().map(|()| &self.node)
    }

    pub(super) fn controls(&self) -> Controls {
        Controls(self.node.clone())
    }
}

/// Software devices reach each other within one boot of one host, one network namespace and one user.
fn fabric() -> FabricId {
    let mut hasher = DefaultHasher::new();
    std::fs::read("/proc/sys/kernel/random/boot_id").ok().hash(&mut hasher);
    std::fs::read_link("/proc/self/ns/net").ok().hash(&mut hasher);
    nix::unistd::geteuid().hash(&mut hasher);
    FabricId(hasher.finish() | 1)
}

#[expect(unsafe_code, reason = "the trait's promises are about memory")]
// SAFETY: WQEs run in order under the group's baton, which `stop` and `destroy` take, and only the
// owner's thread writes into receives. Memory registered in place is reached only under the lock
// that its release takes; allocated memory is reached through mappings that keep it alive.
unsafe impl Provider for Soft {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, len: usize, grant: Grant) -> Result<(Mapping, Box<dyn Registration>)> {
        exports::allocate(self.node()?, len, grant)
    }

    unsafe fn register(&self, memory: Mapping, grant: Grant) -> Result<Box<dyn Registration>> {
        exports::register(self.node()?, memory, grant)
    }

    unsafe fn adopt(&self, pages: Mapping, grant: Grant) -> Result<Box<dyn Registration>> {
        // SAFETY: the caller's promise.
        unsafe { exports::adopt(self.node()?, pages, grant) }
    }

    fn open_port(&self, eid: Eid) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(Self { info: DeviceInfo { eid, ..self.info.clone() }, ..self.clone() }))
    }

    fn invalidate(&self, key: Key) -> bool {
        self.node().is_ok_and(|node| node.exports.write().invalidate(key))
    }

    fn connect(&self, peer: &QueueAddress) -> Result<Tpn> {
        paths::connect(self.node()?, peer)
    }

    fn import(&self, path: Tpn, segment: &SegmentDescriptor) -> Result<()> {
        paths::import(self.node()?, path, segment.key())
    }

    fn create_group(&self, spec: GroupSpec) -> Result<GroupParts> {
        group::create(self.node()?, self.info.eid, spec)
    }
}
