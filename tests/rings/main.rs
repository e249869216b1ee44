//! The driver's end of the rings, against a device that is only memory and is worked by hand.
#![allow(unsafe_code, reason = "raw posts are under test")]

#[macro_use]
#[path = "../support/expect.rs"]
mod expect;

mod bad_input;
mod completions;
mod ending;
mod model;
mod posting;
mod receiving;
#[path = "../support/mod.rs"]
mod support;
mod vendor_faults;

use std::time::Duration;

use udma::cq::{Arrival, Cqe, Entry, InlineData, Side};
use udma::sqe::{Counter, Eid, Id, Request};
use udma::{
    Completion, Device, GroupConfig, Peer, QueueAddress, QueueConfig, QueueGroup, QueuePair,
    RemoteSegment, Result, Rights, SegmentDescriptor, Status,
};

use crate::support::plain::{Plain, Settings};

const DEPTH: u32 = 64;
const REMOTE_ADDR: u64 = 0x10_0000;
const REMOTE_LEN: usize = 1 << 20;
/// Starts that put each narrower copy of a counter just short of its wrap.
const STARTS: [u32; 5] = [0, (1 << 16) - 3, (1 << 22) - 3, (1 << 24) - 3, u32::MAX - 2];

/// Nothing arrives while a test waits, so its waits can be short.
fn config() -> QueueConfig {
    QueueConfig { send_depth: DEPTH, timeout: Duration::from_millis(5), ..QueueConfig::default() }
}

fn starting_at(first: u32) -> Settings {
    Settings { first: Counter(first), ..Settings::default() }
}

/// A peer and a segment of its, neither of which exists.
fn far_side(device: &Device) -> (Peer, RemoteSegment) {
    let (id, token, device_id) = (Id::new(9).unwrap(), None, device.info().id);
    let peer = device.connect(&QueueAddress { device: device_id, eid: Eid(2), id, token }).unwrap();
    let (addr, len, rights) = (REMOTE_ADDR, REMOTE_LEN as u64, Rights::All);
    let descriptor = SegmentDescriptor { device: device_id, id, token, addr, len, rights };
    let remote = peer.import(&descriptor).unwrap();
    (peer, remote)
}

/// A group with the smallest CQs that serve two queues.
fn group_of_two(device: &Device) -> (QueueGroup, [Id; 2]) {
    let depths = GroupConfig { send_depth: 4 * DEPTH, receive_depth: 4 * DEPTH, events: true };
    let mut group = device.queue_group(&depths).unwrap();
    let ids = [(); 2].map(|()| group.add(&config()).unwrap());
    (group, ids)
}

/// One queue pair, and the device's side of it.
struct Rig {
    device: Device,
    plain: Plain,
    pair: QueuePair,
    peer: Peer,
    remote: RemoteSegment,
}

impl Rig {
    fn new() -> Self {
        Self::with(Settings::default(), &config())
    }

    fn with(settings: Settings, config: &QueueConfig) -> Self {
        let (device, plain) = Plain::open(settings);
        let (peer, remote) = far_side(&device);
        Self { pair: device.queue_pair(config).unwrap(), device, plain, peer, remote }
    }

    fn post_raw(&mut self, id: u64, request: Request) -> Result<()> {
        // SAFETY: this device never follows an SGE, and nor does the driver's send side.
        unsafe { self.pair.post_raw(id, request) }
    }

    fn doorbell(&self) -> u32 {
        self.plain.hardware().queues[0].doorbell()
    }

    fn blocks(&self, first: u32, count: u32) -> Vec<u8> {
        self.plain.hardware().queues[0].blocks(Counter(first), count)
    }

    /// Ends the WQE that holds the block before `end`.
    fn complete(&self, end: u32, status: Status) {
        self.plain.hardware().complete(0, Counter(end), status);
    }

    /// The CQE of a message of `len` bytes for a slot.
    fn message(&self, slot: u16, arrival: Arrival, len: u32, inline: Option<&[u8]>) -> Cqe {
        let inline = inline.map(|bytes| InlineData::new(arrival, bytes).unwrap());
        let entry = self.plain.hardware().queues[0].completion(Counter(0), Status::Success);
        let side = Side::Receive { arrival, inline };
        Entry { side, entry_idx: slot, byte_count: len, ..entry }.encode()
    }

    fn deliver(&self, cqe: Cqe) {
        self.plain.hardware().cqs[1].push(cqe);
    }

    fn post_receive(&mut self, id: u64, len: usize) {
        self.pair.post_receive(id, self.device.buffer(len).unwrap()).unwrap();
    }

    fn polled(&mut self) -> Vec<Completion> {
        let mut all = Vec::new();
        while self.pair.poll(16, |completion| all.push(completion)).unwrap() != 0 {}
        all
    }

    /// The id and status of every completion that is ready.
    fn ends(&mut self) -> Vec<(u64, Status)> {
        self.polled().iter().map(|completion| (completion.id, completion.status)).collect()
    }
}

/// The `len`-byte little-endian field at `offset` of a WQE.
fn field(wqe: &[u8], offset: usize, len: usize) -> u64 {
    wqe[offset..][..len].iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn asks_for_cqe(wqe: &[u8]) -> bool {
    wqe[2] & 0x20 != 0
}

/// The local memory that the first SGE of a plain write or read names.
///
/// # Safety
///
/// It must still be mapped.
unsafe fn source_of(wqe: &[u8]) -> Vec<u8> {
    let start = std::ptr::with_exposed_provenance(field(wqe, 56, 8) as usize);
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start, field(wqe, 48, 4) as usize) }.to_vec()
}
