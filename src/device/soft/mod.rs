//! The software device: UDMA's contract, kept between the processes of one user on one host.
//!
//! It learns of work only from ring bytes and doorbell values, distrusts both, and answers only
//! with CQEs. It runs in the initiator's process and needs no daemon and no privileges.
//!
//! | Modules | Job |
//! |---|---|
//! | `group`, `jetty`, `completions`, `baton` | CQs and queues, their hooks, and which thread runs them |
//! | `send`, `execute`, `action`, `reduce` | Walking a send ring, and carrying out its WQEs |
//! | `windows`, `paths`, `calls` | Finding and reaching peers' segments |
//! | `messages`, `outbox`, `rnr`, `inbox`, `receive` | Messages |
//! | `exports`, `serve`, `wire`, `shm` | Offering segments and queues to peers |
//! | `node`, `service` | The state of one opened device, and its thread |

mod action;
mod baton;
mod calls;
mod completions;
mod config;
mod execute;
mod exports;
mod group;
mod inbox;
mod jetty;
mod messages;
mod node;
mod outbox;
mod paths;
mod receive;
mod reduce;
mod rnr;
mod send;
mod serve;
mod service;
mod shm;
mod windows;
mod wire;

use std::num::NonZeroU8;
use std::sync::Arc;

pub use config::{Config, Schedule};

use self::node::Node;
use self::service::Service;
use crate::cq::Status;
use crate::error::{Doing, Result};
use crate::provider::{
    DeviceInfo, Grant, GroupParts, GroupSpec, Mapping, Provider, QueueAddress, Registration,
    SegmentDescriptor,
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
    /// It has ended.
    Failed(Status),
}

impl From<Status> for Halt {
    #[inline(always)]
    fn from(status: Status) -> Self {
        Self::Failed(status)
    }
}

/// An opened software device.
pub(super) struct Soft {
    info: DeviceInfo,
    node: Arc<Node>,
    _service: Service,
}

impl Soft {
    pub(super) fn open(config: Config) -> Result<Self> {
        // Within 32 bits, which is all that `write_atomic_add` carries.
        let eid = Eid(getrandom::u32().doing("draw an EID")?.into());
        let node = Arc::new(Node::new(config)?);
        let info = DeviceInfo {
            name: config.schedule.to_string(),
            id: node.id,
            eid,
            limits: config.effective_limits(),
            max_send_depth: Depth::MAX_QUEUE,
            max_receive_depth: Depth::MAX_QUEUE,
            max_cq_depth: 1 << 20,
            max_receive_sges: const { NonZeroU8::new(RECEIVE_SGES as u8).unwrap() },
            takes_any_memory: !config.registered_only,
        };
        tracing::debug!(name = info.name, %eid, "device opened");
        Ok(Self { info, _service: Service::start(&node)?, node })
    }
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
        exports::allocate(&self.node, len, grant)
    }

    unsafe fn register(&self, memory: Mapping, grant: Grant) -> Result<Box<dyn Registration>> {
        exports::register(&self.node, memory, grant)
    }

    fn invalidate(&self, key: Key) -> bool {
        self.node.exports.write().invalidate(key)
    }

    fn connect(&self, peer: &QueueAddress) -> Result<Tpn> {
        paths::connect(&self.node, peer)
    }

    fn import(&self, path: Tpn, segment: &SegmentDescriptor) -> Result<()> {
        paths::import(&self.node, path, segment.key())
    }

    fn create_group(&self, spec: GroupSpec) -> Result<GroupParts> {
        group::create(&self.node, self.info.eid, spec)
    }
}
