//! Two devices that know each other, and the memory that they act on.

use std::ops::{Deref, Range};
use std::thread;
use std::time::{Duration, Instant};

use udma::device::soft::Config;
use udma::sqe::Limits;
use udma::{
    Access, Buffer, Completion, Device, Message, Peer, QueueAddress, QueueConfig, QueuePair,
    RemoteSegment, Rights, SegmentDescriptor, SharedBytes, Work,
};

use crate::setups::each_setup;

/// A bound that only a hang reaches.
pub const LONG: Duration = Duration::from_secs(20);
pub const DEPTH: u32 = 64;

pub fn queue() -> QueueConfig {
    QueueConfig { send_depth: DEPTH, timeout: LONG, ..QueueConfig::default() }
}

/// Bytes that differ with their seed and do not repeat.
pub fn noise(seed: usize, len: usize) -> Vec<u8> {
    let mut state = seed as u64;
    let mut next = || {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        (state >> 56) as u8
    };
    (0..len).map(|_| next()).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Allocated,
    InPlace,
}

pub const KINDS: [Kind; 2] = [Kind::Allocated, Kind::InPlace];

/// A segment of either kind.
pub struct Memory {
    segment: Box<dyn Deref<Target = SharedBytes>>,
    pub descriptor: SegmentDescriptor,
}

impl Memory {
    /// At least `len` zeroed bytes, aligned for any atomic.
    pub fn new(device: &Device, kind: Kind, len: usize, access: impl Into<Access>) -> Self {
        let words = len.div_ceil(16);
        if kind == Kind::Allocated {
            let segment = device.allocate(16 * words, access).unwrap();
            Self { descriptor: segment.descriptor(), segment: Box::new(segment) }
        } else {
            let segment = device.register(vec![0_u128; words], access).unwrap();
            Self { descriptor: segment.descriptor(), segment: Box::new(segment) }
        }
    }

    pub fn get(&self, offset: usize, len: usize) -> Vec<u8> {
        self.range(offset, len).unwrap().to_vec()
    }

    pub fn word(&self, offset: usize) -> u64 {
        u64::from_le_bytes(self.get(offset, 8).try_into().unwrap())
    }
}

impl Deref for Memory {
    type Target = SharedBytes;

    fn deref(&self) -> &SharedBytes {
        &self.segment
    }
}

/// A device with one queue pair.
pub struct End {
    pub device: Device,
    pub pair: QueuePair,
}

impl End {
    pub fn open(config: &Config, queue: &QueueConfig) -> Self {
        let device = Device::soft(config.clone()).unwrap();
        Self { pair: device.queue_pair(queue).unwrap(), device }
    }

    pub fn limits(&self) -> Limits {
        self.device.info().limits
    }

    pub fn holding(&self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.device.buffer(bytes.len()).unwrap();
        buffer.copy_from_slice(bytes);
        buffer
    }

    /// Any bytes, even none, as the first part of a buffer.
    pub fn part(&self, bytes: &[u8]) -> (Buffer, Range<usize>) {
        (self.holding(&[bytes, &[0xee]].concat()), 0..bytes.len())
    }

    /// Posts a request and waits for its end.
    pub fn run(&mut self, work: Work) -> Completion {
        self.pair.post(work).unwrap();
        self.pair.wait(LONG).unwrap()
    }

    /// Runs a request that must succeed, and returns what is then in its buffer.
    pub fn ok(&mut self, work: Work) -> Vec<u8> {
        self.run(work).ok().unwrap().buffer.as_deref().unwrap_or_default().to_vec()
    }

    pub fn offer(&mut self, id: u64, len: usize) {
        self.pair.post_receive(id, self.device.buffer(len).unwrap()).unwrap();
    }

    pub fn message(&mut self) -> Message {
        self.pair.wait_message(LONG).unwrap()
    }

    pub fn card(&self, memory: &Memory) -> Card {
        Card(self.pair.address(), memory.descriptor)
    }
}

pub fn body(message: &Message) -> &[u8] {
    &message.buffer.as_ref().unwrap()[..message.len]
}

/// All that it takes to reach a queue and a segment.
#[derive(Clone, Copy)]
pub struct Card(pub QueueAddress, pub SegmentDescriptor);

impl Card {
    pub fn to_bytes(self) -> Vec<u8> {
        [self.0.to_bytes(), self.1.to_bytes()].concat()
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (queue, segment) = bytes.split_at(QueueAddress::LEN);
        Self(
            QueueAddress::from_bytes(queue).unwrap(),
            SegmentDescriptor::from_bytes(segment).unwrap(),
        )
    }

    pub fn reach(self, device: &Device) -> (Peer, RemoteSegment) {
        let peer = device.connect(&self.0).unwrap();
        let remote = peer.import(&self.1).unwrap();
        (peer, remote)
    }
}

/// The near end posts; the far end is its target.
pub struct Rig {
    pub near: End,
    pub far: End,
    pub peer: Peer,
}

impl Rig {
    pub fn new(config: &Config) -> Self {
        Self::with(config, &queue())
    }

    pub fn with(config: &Config, queue: &QueueConfig) -> Self {
        let (near, far) = (End::open(config, queue), End::open(config, queue));
        Self { peer: near.device.connect(&far.pair.address()).unwrap(), near, far }
    }

    /// Memory at the far end, and the near end's way to it.
    pub fn expose(&self, kind: Kind, len: usize) -> (Memory, RemoteSegment) {
        self.expose_with(kind, len, Rights::All)
    }

    pub fn expose_with(
        &self,
        kind: Kind,
        len: usize,
        access: impl Into<Access>,
    ) -> (Memory, RemoteSegment) {
        let memory = Memory::new(&self.far.device, kind, len, access);
        let remote = self.peer.import(&memory.descriptor).unwrap();
        (memory, remote)
    }
}

/// Runs `test` on a fresh rig for each setup.
pub fn each_rig(test: impl Fn(Rig)) {
    each_setup(|config| test(Rig::new(config)));
}

/// Runs `test` on a fresh rig for each setup and kind of memory.
pub fn each_memory(test: impl Fn(Rig, Kind)) {
    each_setup(|config| {
        for kind in KINDS {
            println!("with {kind:?} memory");
            test(Rig::new(config), kind);
        }
    });
}

/// Waits until `done`, which must not take [`LONG`].
pub fn eventually(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < LONG, "it never happened");
        thread::yield_now();
    }
}
