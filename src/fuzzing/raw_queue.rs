//! A queue pair with no driver over it.

use zerocopy::{Immutable, IntoBytes};

use crate::Device;
use crate::cq::Cqe;
use crate::doorbell::{CQ_INDEX_MASK, Record};
use crate::error::{Error, Result};
use crate::mapping::Mapping;
use crate::provider::{
    CqParts, Group, GroupParts, GroupSpec, JettyParts, JettySpec, QueueAddress, ReceiveParts,
};
use crate::queue::CompletionRing;
use crate::sqe::{Block, Counter, Depth, Sge};

/// One of a queue pair's two completion rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// That of WQEs.
    Send,
    /// That of receives.
    Receive,
}

/// A queue pair whose rings and doorbells take any values, unchecked. Indices wrap round their
/// rings.
pub struct RawQueue {
    // In the order in which a provider expects them to go.
    jetty: JettyParts,
    cqs: [RawCq; 2],
    _group: Box<dyn Group>,
    device: Device,
    address: QueueAddress,
}

struct RawCq {
    ring: CompletionRing,
    /// The consumer index that the device sees.
    record: Record,
}

impl RawCq {
    fn new(mut parts: CqParts, depth: Depth) -> Result<Self> {
        let unseen = Record::new(&Mapping::anonymous(size_of::<u32>())?, 0, CQ_INDEX_MASK, None)?;
        let record = std::mem::replace(&mut parts.record, unseen).unmasked();
        Ok(Self { ring: CompletionRing::new(parts, depth)?, record })
    }
}

/// Writes the `index`th `T` of a ring.
fn set<T: IntoBytes + Immutable>(ring: &Mapping, index: usize, value: &T) -> Result<()> {
    ring.bytes().write(index * size_of::<T>() % ring.len(), value.as_bytes())
}

impl RawQueue {
    /// Creates a queue pair, with CQs as deep as its send ring.
    ///
    /// # Safety
    ///
    /// The device must refuse SGEs outside registered memory, as `soft` does when it is
    /// `registered_only`. While the queue lives, all memory that is registered with the device or
    /// its peers may change, so no plain reference may cover any of it, a [`Buffer`](crate::Buffer)'s
    /// included.
    #[expect(unsafe_code, reason = "ring bytes can aim a device at any registered memory")]
    pub unsafe fn new(device: &Device, spec: JettySpec) -> Result<Self> {
        let depth = spec.send_depth;
        let cqs = GroupSpec { send_depth: depth, receive_depth: depth, events: false };
        let GroupParts { send, receive, control: mut group } =
            device.provider().create_group(cqs)?;
        let cqs = [RawCq::new(send, depth)?, RawCq::new(receive, depth)?];
        let (jetty, info) = (group.create_jetty(spec)?, device.info());
        let address =
            QueueAddress { device: info.id, eid: info.eid, id: jetty.id, token: spec.token };
        Ok(Self { jetty, cqs, _group: group, device: device.clone(), address })
    }

    /// Where messages reach it.
    pub fn address(&self) -> QueueAddress {
        self.address
    }

    /// Writes one block of the send ring.
    pub fn write_block(&mut self, at: Counter, block: Block) -> Result<()> {
        set(&self.jetty.send.ring, at.0 as usize, &block)
    }

    /// Rings the send doorbell.
    pub fn ring(&mut self, pi: Counter) {
        self.jetty.send.doorbell.ring(pi);
    }

    /// Stores a block in the direct-WQE window, if the device has one.
    pub fn push_direct(&mut self, block: Block) {
        self.jetty.send.direct.iter_mut().for_each(|window| window.push(&block));
    }

    fn receive(&mut self) -> Result<&mut ReceiveParts> {
        self.jetty.receive.as_mut().ok_or(Error::NoReceiveRing { queue: self.address.id })
    }

    /// Writes the SGEs from the start of a receive slot on, and the slot's number at `at` in the
    /// index ring.
    pub fn write_receive(&mut self, at: Counter, slot: u32, sges: &[Sge]) -> Result<()> {
        let first = slot as usize * usize::from(self.device.info().max_receive_sges.get());
        let ReceiveParts { slots, indices, .. } = self.receive()?;
        (first..).zip(sges).try_for_each(|(index, sge)| set(slots, index, sge))?;
        set(indices, at.0 as usize, &slot)
    }

    /// Rings the receive doorbell.
    pub fn ring_receive(&mut self, pi: Counter) -> Result<()> {
        self.receive().map(|parts| parts.record.produced(pi))
    }

    /// Takes the next CQE, if there is one, and tells the device so.
    pub fn pop(&mut self, direction: Direction) -> Option<Cqe> {
        let RawCq { ring, record } = &mut self.cqs[direction as usize];
        record.starved();
        ring.pop().inspect(|_| record.consumed(Counter(ring.ci().0 & CQ_INDEX_MASK)))
    }

    /// Tells the device of any consumer index.
    pub fn claim_consumed(&mut self, direction: Direction, ci: Counter) {
        self.cqs[direction as usize].record.consumed(ci);
    }

    /// Moves the queue to the error state.
    pub fn stop(&mut self) -> Result<()> {
        self.jetty.control.stop()
    }

    /// Makes a stopped queue ready again, with its counters at 0.
    pub fn restart(&mut self) -> Result<()> {
        self.jetty.control.restart()
    }
}

impl Drop for RawQueue {
    fn drop(&mut self) {
        if let Err(error) = self.jetty.control.destroy() {
            tracing::error!(queue = %self.address.id, %error, "cannot destroy the queue");
        }
    }
}
