//! The seam between the driver and a device.
//!
//! A provider only creates and maps things: rings, doorbells, segments and paths to peers. Posting
//! never calls it, nor does a poll that finds something. Its calls follow the kernel's commands for
//! the real device.
//!
//! Implement [`Provider`] to run the driver against a device model of your own, and pass it to
//! [`Device::with_provider`](crate::Device::with_provider).

mod address;

use std::num::NonZeroU8;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

pub use address::{DeviceId, QueueAddress, SegmentDescriptor};
use strum::FromRepr;

use crate::doorbell::{ArmDoorbell, DirectWindow, Record, SendDoorbell};
use crate::error::{Error, Result};
pub use crate::mapping::Mapping;
use crate::sqe::{Counter, Depth, Eid, Id, Key, Limits, Token, Tpn};

/// What an opened device is, and what it can do.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// The name that opens it.
    pub name: String,
    /// Its identity, the same on each of its ports.
    pub id: DeviceId,
    /// The port in use.
    pub eid: Eid,
    /// What it accepts in one request.
    pub limits: Limits,
    /// The most blocks in a send ring.
    pub max_send_depth: u32,
    /// The most slots in a receive ring.
    pub max_receive_depth: u32,
    /// The most entries in a completion ring.
    pub max_cq_depth: u32,
    /// The SGEs in a receive slot: a power of two. The driver uses at most 4.
    pub max_receive_sges: NonZeroU8,
    /// Whether SGEs may name memory that is not registered. Such a device has let go of that
    /// memory by the time [`Jetty::stop`] returns, whatever its result.
    pub takes_any_memory: bool,
    /// Whether a port of any EID can be opened, and not only those that the device has.
    pub makes_ports: bool,
    /// What it can reach.
    pub fabric: FabricId,
}

/// Devices reach each other only if theirs are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FabricId(pub u64);

impl FabricId {
    /// The `UnifiedBus` fabric, whose extent a device does not know.
    pub const HARDWARE: Self = Self(0);
}

/// What peers may do with a segment. Each level includes those before it, as on hardware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, FromRepr)]
#[repr(u8)]
pub enum Rights {
    /// Nothing: the memory is only the local side of requests.
    Local,
    /// Read.
    Read,
    /// Read, write and reduce.
    ReadWrite,
    /// Read, write, reduce and atomics.
    All,
}

/// The terms on which memory is registered.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    /// What peers may do.
    pub rights: Rights,
    /// What they must present, if anything.
    pub token: Option<Token>,
}

/// An opened device.
///
/// # Safety
///
/// The driver's soundness rests on these promises:
/// - The device touches only the mappings that it handed out, registered memory within its grant,
///   and the SGEs of entries that were rung and have not ended.
/// - An entry has ended once its queue gives a CQE for it or for a later WQE, gives the
///   flush-done CQE, or is destroyed.
/// - Each method keeps what its documentation and [`DeviceInfo`] say about memory.
#[expect(unsafe_code, reason = "a provider decides what memory the device touches")]
pub unsafe trait Provider: Send + Sync {
    /// What the device is and can do.
    fn info(&self) -> &DeviceInfo;

    /// Allocates and registers `len` zeroed bytes, aligned to a page and shared with no other
    /// allocation.
    fn allocate(&self, len: usize, grant: Grant) -> Result<(Mapping, Box<dyn Registration>)>;

    /// Registers `memory` where it is.
    ///
    /// # Safety
    ///
    /// Peers may change the memory until it is released, so nothing may rely on its contents.
    unsafe fn register(&self, memory: Mapping, grant: Grant) -> Result<Box<dyn Registration>>;

    /// Registers whole pages where they are, and may remap them to make that faster.
    ///
    /// # Safety
    ///
    /// As for [`Self::register`]. The pages must be private to the process, and nothing may write
    /// them during this call or their release.
    unsafe fn adopt(&self, pages: Mapping, grant: Grant) -> Result<Box<dyn Registration>> {
        // SAFETY: the caller's promise.
        unsafe { self.register(pages, grant) }
    }

    /// The same device through another of its ports. Segments are shared by all of them.
    fn open_port(&self, eid: Eid) -> Result<Arc<dyn Provider>> {
        let problem = format!("it has no port {eid}; use {}", self.info().eid);
        Err(Error::BadDevice { name: self.info().name.clone(), problem })
    }

    /// Withdraws peers' access to the segment that `key` opens, as a `send_inv` asks. Returns
    /// whether there was one.
    fn invalidate(&self, key: Key) -> bool;

    /// Finds or makes the path to a peer.
    fn connect(&self, peer: &QueueAddress) -> Result<Tpn>;

    /// Gets ready to reach a peer's segment. Hardware needs nothing; access is checked on use.
    fn import(&self, _path: Tpn, _segment: &SegmentDescriptor) -> Result<()> {
        Ok(())
    }

    /// Creates a send CQ and a receive CQ.
    fn create_group(&self, spec: GroupSpec) -> Result<GroupParts>;

    /// Whole lines for the state dump, such as error counters and recent events. They hold no token.
    fn dump(&self) -> String {
        String::new()
    }
}

/// Registered memory.
pub trait Registration: Send + Sync {
    /// The segment's id.
    fn id(&self) -> Id;

    /// Ends the registration. After `Ok`, nothing touches memory that was registered in place;
    /// after an error the driver leaks it. The driver calls this exactly once.
    fn release(&mut self) -> Result<()>;
}

/// The CQs to create.
#[derive(Clone, Copy, Debug)]
pub struct GroupSpec {
    /// The entries in the send CQ.
    pub send_depth: Depth,
    /// The entries in the receive CQ.
    pub receive_depth: Depth,
    /// Whether the CQs raise events.
    pub events: bool,
}

/// Two CQs, and the means to add queues to them.
pub struct GroupParts {
    /// Completions of WQEs.
    pub send: CqParts,
    /// Completions of receives.
    pub receive: CqParts,
    /// The rest.
    pub control: Box<dyn Group>,
}

/// A completion ring.
pub struct CqParts {
    /// The CQ's number, for arming.
    pub id: Id,
    /// Its entries, none of which looks new at `first`.
    pub ring: Mapping,
    /// The index of the next entry.
    pub first: Counter,
    /// Its consumer index. The hook runs when a poll finds the ring empty.
    pub record: Record,
    /// Its arm doorbell, if it raises events.
    pub arm: Option<ArmDoorbell>,
}

/// The control path of a pair of CQs. It is dropped after its jetties.
pub trait Group: Send {
    /// Creates a queue pair, in the ready state, that completes on these CQs.
    fn create_jetty(&mut self, spec: JettySpec) -> Result<JettyParts>;

    /// A descriptor that is readable while an event waits, if the CQs raise events.
    fn event_fd(&self) -> Option<BorrowedFd<'_>>;

    /// Acknowledges waiting events without blocking. Returns whether the send CQ and the receive
    /// CQ had raised any. It fails once the device has said that a CQ, or all of it, is broken.
    fn take_events(&mut self) -> Result<[bool; 2]>;

    /// Fails as [`Self::take_events`] would, and learns of suspended queues as it does, but leaves
    /// the CQs' events waiting. A poller calls it now and then.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The queue pair to create.
#[derive(Clone, Copy, Debug)]
pub struct JettySpec {
    /// The blocks in the send ring.
    pub send_depth: Depth,
    /// The slots in the receive ring, if it is to receive.
    pub receive_depth: Option<Depth>,
    /// The token that a message must present.
    pub token: Option<Token>,
    /// Whether any failed WQE suspends the queue. A transport error always does.
    pub suspend_on_error: bool,
}

/// A queue pair.
pub struct JettyParts {
    /// The id that its CQEs and its peers name.
    pub id: Id,
    /// Its send ring.
    pub send: SendParts,
    /// Its receive ring, if one was asked for.
    pub receive: Option<ReceiveParts>,
    /// Its state changes.
    pub control: Box<dyn Jetty>,
}

/// A send ring.
pub struct SendParts {
    /// Its blocks.
    pub ring: Mapping,
    /// The index of the next block.
    pub first: Counter,
    /// Its doorbell.
    pub doorbell: SendDoorbell,
    /// Its direct-WQE window, if the device has one.
    pub direct: Option<DirectWindow>,
}

/// A receive ring.
pub struct ReceiveParts {
    /// Its zeroed slots, each of [`DeviceInfo::max_receive_sges`] SGEs.
    pub slots: Mapping,
    /// The ring of slot numbers, in the order in which the device takes them.
    pub indices: Mapping,
    /// The index of the next slot number.
    pub first: Counter,
    /// Its producer index.
    pub record: Record,
}

/// The control path of a queue pair.
pub trait Jetty: Send {
    /// Moves it to the error state: the device flushes what it has taken, then writes the
    /// flush-done CQE.
    fn stop(&mut self) -> Result<()>;

    /// Makes a flushed queue pair ready again, with its send and receive counters at 0.
    fn restart(&mut self) -> Result<()>;

    /// Whether the device has said that it has given up on this queue, in an event that
    /// [`Group::take_events`] has taken since the last restart. No CQE need show that.
    fn is_suspended(&self) -> bool {
        false
    }

    /// The device's own view of it, for the state dump.
    fn describe(&self) -> Option<String> {
        None
    }

    /// From now on another driver rings its send doorbell, and runs no hook. Hardware does not care.
    fn surrender(&mut self) -> Result<()> {
        Ok(())
    }

    /// Destroys it. After `Ok`, the device touches none of its entries' memory; after an error the
    /// driver leaks that memory. The driver calls this exactly once.
    fn destroy(&mut self) -> Result<()>;
}
