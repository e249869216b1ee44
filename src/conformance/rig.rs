//! What each case starts with: a fresh queue and segment, and the way to the next rank's.

use std::time::Duration;

use super::queue::Queue;
use super::ranks::Ranks;
use super::stop::{Step, same_bytes};
use crate::provider::DeviceInfo;
use crate::sqe::{Depth, Limits};
use crate::{
    Access, Buffer, Device, Peer, QueueAddress, QueueConfig, QueuePair, RemoteSegment, Rights,
    Segment, SegmentDescriptor,
};

/// The length of a rig's segment: whole pages of any size, so that a grant ends where it does.
pub(super) const SEGMENT_BYTES: usize = 512 << 10;
/// The depth of both of a rig's rings: the least, so that they wrap soonest.
pub(super) const DEPTH: usize = Depth::MIN as usize;

pub(super) struct Rig<'a> {
    /// Declared before the segment, which its receives may name.
    pub(super) queue: Queue,
    /// The next rank's queue.
    pub(super) peer: Peer,
    /// The previous rank's queue, which sends to ours.
    pub(super) sender: QueueAddress,
    /// Zeroed memory for the previous rank to reach.
    pub(super) segment: Segment,
    /// The next rank's segment.
    pub(super) remote: RemoteSegment,
    pub(super) device: &'a Device,
    /// What every rank's device can do.
    pub(super) info: &'a DeviceInfo,
    pub(super) limits: Limits,
    /// The settings of `queue`.
    pub(super) config: QueueConfig,
    /// What the case is doing, to go before a failure.
    pub(super) trying: String,
    ranks: &'a Ranks<'a>,
}

impl<'a> Rig<'a> {
    pub(super) fn new(device: &'a Device, ranks: &'a Ranks<'a>, timeout: Duration) -> Step<Self> {
        let (send_depth, receive_depth) = (DEPTH as u32, DEPTH as u32);
        let config = QueueConfig { send_depth, receive_depth, timeout, ..QueueConfig::default() };
        let queue = Queue::new(device, &config)?;
        let segment = device.allocate(SEGMENT_BYTES, Rights::All)?;
        let [sender, next] = ranks.trade(queue.address().to_bytes())?;
        let peer = device.connect(&QueueAddress::from_bytes(&next)?)?;
        let [_, next] = ranks.trade(segment.descriptor().to_bytes())?;
        Ok(Self {
            remote: peer.import(&SegmentDescriptor::from_bytes(&next)?)?,
            sender: QueueAddress::from_bytes(&sender)?,
            queue,
            peer,
            segment,
            device,
            info: &ranks.common,
            limits: ranks.common.limits,
            config,
            trying: String::new(),
            ranks,
        })
    }

    /// Waits for every rank to get here.
    pub(super) fn meet(&self) -> Step {
        self.ranks.trade([0; _]).map(drop)
    }

    /// Meets, and returns the address of the next rank's counterpart of `queue`.
    pub(super) fn next_queue(&self, queue: &QueuePair) -> Step<QueueAddress> {
        Ok(QueueAddress::from_bytes(&self.ranks.trade(queue.address().to_bytes())?[1])?)
    }

    /// Meets, and returns the descriptor of the next rank's counterpart of `segment`.
    pub(super) fn next_segment<M>(&self, segment: &Segment<M>) -> Step<SegmentDescriptor> {
        Ok(SegmentDescriptor::from_bytes(&self.ranks.trade(segment.descriptor().to_bytes())?[1])?)
    }

    /// Another segment, and the next rank's counterpart. Meet before dropping it.
    pub(super) fn expose(
        &self,
        len: usize,
        access: impl Into<Access>,
    ) -> Step<(Segment, RemoteSegment)> {
        let segment = self.device.allocate(len, access)?;
        let remote = self.peer.import(&self.next_segment(&segment)?)?;
        Ok((segment, remote))
    }

    /// A registered copy of `bytes`.
    pub(super) fn buffer(&self, bytes: &[u8]) -> Step<Buffer> {
        let mut buffer = self.device.buffer(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Writes `bytes` at the start of the segment, and waits until every rank has.
    pub(super) fn prepare(&self, bytes: &[u8]) -> Step {
        self.segment.write(0, bytes)?;
        self.meet()
    }

    /// Waits for every rank, and checks what the previous one has left at the segment's start.
    pub(super) fn landed(&self, expected: &[u8]) -> Step {
        self.meet()?;
        same_bytes("the segment", &self.segment.range(0, expected.len())?.to_vec(), expected)
    }

    /// Posts `count` receives of `len` bytes, numbered from 0, and waits until every rank has:
    /// hardware soon gives up on a send that finds none.
    pub(super) fn offer(&mut self, count: usize, len: usize) -> Step {
        for (id, buffer) in (0..).zip(self.device.buffers(count, len)?) {
            self.queue.post_receive(id, buffer)?;
        }
        self.meet()
    }

    /// Checks that the queue carries data to the peer and back.
    pub(super) fn still_works(&mut self) -> Step {
        self.trying = "afterwards".into();
        let (written, mut read) = (*b"it works", [0; 8]);
        let end = self.remote.at(SEGMENT_BYTES - written.len());
        self.queue.put(&written, end)?;
        self.queue.get(&mut read, end)?;
        same_bytes("what was read back", &read, &written)
    }

    /// The length of a transfer that should take a while, within the device's limit.
    pub(super) fn slow_len(&self) -> usize {
        self.limits.max_transfer.min(64 << 10) as usize / 8 * 8
    }
}
