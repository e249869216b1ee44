//! A device that is one queue which someone else has made: it hands out that queue's memory.

use std::num::NonZeroU8;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::Device;
use crate::device::soft;
use crate::doorbell::{Record, SendDoorbell};
use crate::error::{Error, Result};
use crate::provider::{
    CqParts, DeviceId, DeviceInfo, FabricId, Grant, Group, GroupParts, GroupSpec, Jetty,
    JettyParts, JettySpec, Mapping, Provider, QueueAddress, Registration, SendParts,
};
use crate::qp_table::image::Entry;
use crate::sqe::{BLOCK_BYTES, Counter, Depth, Eid, Id, Key, Tpn};

/// The bits of its consumer index that the vendor's shmem drivers give a CQ's doorbell.
const CQ_DOORBELL_MASK: u32 = (1 << 24) - 1;

/// A ring's entries, and its doorbell.
#[derive(Clone)]
pub(super) struct RingMemory {
    pub(super) entries: Mapping,
    pub(super) doorbell: Mapping,
}

#[derive(Clone)]
pub(super) struct ForeignQueue {
    pub(super) entry: Entry,
    pub(super) send: RingMemory,
    pub(super) completions: RingMemory,
    /// Set until it is handed back with no work outstanding, which a panic may prevent.
    pub(super) is_busy: Arc<AtomicBool>,
    pub(super) info: DeviceInfo,
    /// What registers memory for it.
    pub(super) device: Option<Device>,
}

/// What a queue of `device` can do, or one of any hardware.
pub(super) fn info(device: Option<&Device>) -> DeviceInfo {
    DeviceInfo {
        name: "attached".into(),
        id: device.map_or(DeviceId(0), |device| device.info().id),
        eid: Eid::default(),
        limits: device.map_or(soft::Config::LIMITS, |device| device.info().limits),
        max_send_depth: Depth::MAX_QUEUE,
        max_receive_depth: 0,
        max_cq_depth: u32::MAX,
        max_receive_sges: NonZeroU8::MIN,
        // The queue cannot be stopped, so it must never be lent the caller's memory.
        takes_any_memory: false,
        makes_ports: false,
        fabric: device.map_or(FabricId::HARDWARE, |device| device.info().fabric),
    }
}

impl ForeignQueue {
    fn device(&self) -> Result<&Arc<dyn Provider>> {
        let queue = self.entry.send.id;
        self.device.as_ref().map(Device::provider).ok_or(Error::NoRegisteredMemory { queue })
    }
}

// SAFETY: whoever attaches vouches for the device behind the rings. Memory is registered by a
// provider that makes the same promises, and `destroy` fails while any work is outstanding.
unsafe impl Provider for ForeignQueue {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, len: usize, grant: Grant) -> Result<(Mapping, Box<dyn Registration>)> {
        self.device()?.allocate(len, grant)
    }

    unsafe fn register(&self, memory: Mapping, grant: Grant) -> Result<Box<dyn Registration>> {
        // SAFETY: the caller's promise.
        unsafe { self.device()?.register(memory, grant) }
    }

    fn invalidate(&self, _: Key) -> bool {
        false
    }

    fn connect(&self, peer: &QueueAddress) -> Result<Tpn> {
        self.device()?.connect(peer)
    }

    fn create_group(&self, spec: GroupSpec) -> Result<GroupParts> {
        let cq = |id, first, RingMemory { entries, doorbell }| {
            let record = Record::new(&doorbell, 0, CQ_DOORBELL_MASK, None)?;
            Ok::<_, Error>(CqParts { id, ring: entries, first, record, arm: None })
        };
        // An image has no receive side, so nothing ever writes to this ring.
        let len = spec.receive_depth.get() as usize * BLOCK_BYTES;
        let unused = Mapping::anonymous(len + size_of::<u32>())?;
        let unused = RingMemory { doorbell: unused.part(len, size_of::<u32>())?, entries: unused };
        let facts = self.entry.completions;
        Ok(GroupParts {
            send: cq(facts.id, facts.tail, self.completions.clone())?,
            receive: cq(Id::default(), Counter(0), unused)?,
            control: Box::new(self.clone()),
        })
    }
}

impl Group for ForeignQueue {
    fn create_jetty(&mut self, _: JettySpec) -> Result<JettyParts> {
        let send = SendParts {
            ring: self.send.entries.clone(),
            first: self.entry.send.tail,
            doorbell: SendDoorbell::new(&self.send.doorbell, 0, None)?,
            direct: None,
        };
        let (id, control) = (self.entry.send.id, Box::new(self.clone()));
        Ok(JettyParts { id, send, receive: None, control })
    }

    fn event_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn take_events(&mut self) -> Result<[bool; 2]> {
        Ok([false; 2])
    }
}

impl Jetty for ForeignQueue {
    /// There is no way to tell the device. The driver posts no more, and never waits for a flush.
    fn stop(&mut self) -> Result<()> {
        Ok(())
    }

    fn restart(&mut self) -> Result<()> {
        Err(Error::Attached { queue: self.entry.send.id })
    }

    fn destroy(&mut self) -> Result<()> {
        match self.is_busy.load(Relaxed) {
            true => Err(Error::Attached { queue: self.entry.send.id }),
            false => Ok(()),
        }
    }
}
